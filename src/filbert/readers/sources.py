"""Reduces whatever `load` is given to a model file's content and Notes, and names it in every error."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from filbert.errors import FilbertError, ModelError, UnsupportedModelError
from filbert.model import limits
from filbert.model.assembly import require
from filbert.readers import formats, sidecar
from filbert.readers.catboost import estimator as catboost
from filbert.readers.checks import PARSING_FAULTS
from filbert.readers.estimators import check_release
from filbert.readers.lightgbm import estimator as lightgbm
from filbert.readers.notes import Saved, Signature
from filbert.readers.sample_categories import with_categories_of
from filbert.readers.scikit_learn import estimator as scikit_learn
from filbert.readers.scikit_learn import pipeline
from filbert.readers.xgboost import estimator as xgboost

# The boosters come first, since their estimators derive from scikit-learn's.
_CAPTURERS = {
    "xgboost": xgboost.capture,
    "lightgbm": lightgbm.capture,
    "catboost": catboost.capture,
    "sklearn": scikit_learn.capture,
}


@dataclass(frozen=True)
class Opened:
    """The model that `filbert.sources` found in a folder or an archive."""

    name: str
    saved: Saved


class Signed(NamedTuple):
    """A fitted object that was stored with a signature."""

    estimator: Any
    signature: Signature


def is_stored(source: Any) -> bool:
    """Whether it is a model file, and no object that could be asked for its own answers."""
    return isinstance(source, Opened | str | os.PathLike)


def capture(source: Any, as_booster: bool = False, sample: Any = None) -> Saved:
    if pipeline.is_pipeline(source):
        check_release("sklearn")
        return pipeline.capture(source, capture, sample)
    return with_categories_of(sample, _forest(source, as_booster))


def _forest(source: Any, as_booster: bool) -> Saved:
    if isinstance(source, Opened):
        return source.saved
    if isinstance(source, str | os.PathLike):
        return read_file(Path(source), as_booster)
    # An object's own classes say what it is, so no training library is ever imported just to ask.
    packages = {kind.__module__.partition(".")[0] for kind in type(source).__mro__}
    if package := next((package for package in _CAPTURERS if package in packages), None):
        check_release(package)
        return _CAPTURERS[package](source)
    if "treelite" in packages and hasattr(source, "serialize_bytes"):
        return Saved("treelite_checkpoint", source.serialize_bytes())
    raise UnsupportedModelError(
        "expected a path, a treelite.Model, or a fitted XGBoost, LightGBM, scikit-learn or CatBoost model"
    )


@contextmanager
def naming_faults(source: Any) -> Iterator[str]:
    """Gives the source's name, and turns whatever goes wrong in reading it into a FilbertError that carries it."""
    source = source.name if isinstance(source, Opened) else source
    is_file = isinstance(source, str | os.PathLike)
    name = f"{os.fspath(source)!s:.1000}" if is_file else type(source).__name__
    try:
        yield name
    except FilbertError as error:
        raise type(error)(f"cannot load {name}: {error}") from error.__cause__
    except OSError as error:
        raise ModelError(f"cannot load {name}: {error.strerror or error}") from error
    except MemoryError as error:
        raise ModelError(f"cannot load {name}: there is not enough memory") from error
    except PARSING_FAULTS as error:
        fault = f"{type(error).__name__}: {error!s:.200}"
        cause = "it is cut short or damaged" if is_file else "it is not laid out as filbert expects"
        raise ModelError(f"cannot load {name}: {cause} ({fault})") from error


def read_file(path: Path, as_booster: bool = False) -> Saved:
    """A standard model file and its sidecar. The server reads models by this alone, so it runs no code of theirs."""
    check_size(path, "it")
    with path.open("rb", buffering=0) as file:
        formats.check_head(file.read(formats.HEAD_BYTES))
        file.seek(0)
        data = file.read()
    beside = sidecar.path_beside(path)
    # An archive's member is no real path, and no link.
    if not (os.path.lexists(beside) if isinstance(beside, os.PathLike) else beside.exists()):
        bare = Saved(formats.identify(data), data)
        return bare if as_booster else xgboost.as_reloaded(bare)
    require(beside.exists(), f"its sidecar {beside.name} is a broken link")
    check_size(beside, f"its sidecar {beside.name}")
    return Saved(formats.identify(data), data, sidecar.decode(beside.read_bytes(), data, beside.name))


def check_size(path: Path, what: str, limit: int | None = None) -> None:
    status, limit = path.stat(), limit or limits.MAX_MODEL_BYTES
    require(stat.S_ISREG(status.st_mode), f"{what} is not a regular file; expected a file, not a folder or a pipe")
    require(status.st_size <= limit, f"{what} has {status.st_size:,} bytes; the limit is {limit:,}")
