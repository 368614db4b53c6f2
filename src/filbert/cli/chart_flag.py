"""The flag `--chart`, which several commands share."""

import argparse
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from filbert.errors import ConfigError

CHART_HELP = "draw a .png, .svg or .pdf file; needs filbert[chart]"
_SUFFIXES = (".png", ".svg", ".pdf")


def chart_file(text: str) -> Path:
    if Path(text).suffix.lower() not in _SUFFIXES:
        raise argparse.ArgumentTypeError(f"{text!r} does not end in {', '.join(_SUFFIXES)}")
    return Path(text)


@contextmanager
def charting(path: Path | None) -> Iterator[Callable[[Any], None] | None]:
    """Gives what saves a figure. Whatever would keep it from being written is found before any row is read."""
    if path is None:
        yield None
        return
    if not find_spec("matplotlib"):
        raise ConfigError("--chart needs matplotlib; install it, or the extra filbert[chart]")
    from filbert.comparisons import chart
    from filbert.tables.writers import replacing

    with replacing(path) as file:
        yield lambda figure: chart.save(figure, file, path.suffix)
