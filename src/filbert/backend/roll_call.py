"""How `filbert serve` knows what is loaded, and what only a restart mends: each instance keeps a file while it serves.

A worker's file is named for its process. Instances in Triton's own process are numbered. A model that has left keeps a
single file, since the server's own list is a second old by the time it crashes.
"""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from filbert.backend.instance_groups import Slot

FOLDER_VARIABLE = "FILBERT_ROLL_CALL"
_SERVING, _GONE, _LOST_CARD = ".serving", ".gone", "lost-card"
_numbers = count()


def sign_in(
    config: Mapping[str, Any], config_file: Path, version: str, slot: Slot, is_worker: bool, listing: Any = None
) -> Path | None:
    stem = os.getpid() if is_worker else f"instance-{next(_numbers)}"
    entry = {"config": config, "file": os.fspath(config_file), "version": version, "slot": slot, "listing": listing}
    return _write(f"{stem}{_SERVING}", json.dumps(entry))


def sign_out(entry: Path | None) -> None:
    if entry is not None:
        entry.replace(entry.with_name(f"model-{hashlib.sha256(_model_of(entry).encode()).hexdigest()}{_GONE}"))


def report_lost_card(reason: str) -> None:
    _write(_LOST_CARD, reason)


def lost_card(folder: Path) -> str | None:
    """What an instance has reported, if one has."""
    with suppress(FileNotFoundError):
        return (folder / _LOST_CARD).read_text("utf-8")
    return None


def departed(folder: Path) -> set[str]:
    """The models that have signed out, and not in again."""
    return set(map(_model_of, folder.glob(f"*{_GONE}"))) - {entry["config"]["name"] for entry in serving(folder)}


def entries(folder: Path) -> Iterator[Path]:
    """The file of each instance that is signed in. It never changes."""
    return folder.glob(f"*{_SERVING}")


def serving(folder: Path) -> Iterator[dict[str, Any]]:
    """What each instance that is signed in said of itself."""
    for entry in entries(folder):
        with suppress(FileNotFoundError):  # It has just signed out.
            yield json.loads(entry.read_bytes())


def dead_workers(folder: Path) -> dict[int, str]:
    """The model of each worker that has died without Triton noticing, by process id."""
    dead = {}
    # This runs ten times a second, and a Path for each of a thousand models would cost a tenth of a core.
    for entry in (folder / name for name in os.listdir(folder) if name[0].isdecimal()):  # noqa: PTH208
        try:
            state = Path("/proc", entry.stem, "stat").read_text().rpartition(")")[2].split()[0]
            if state == "Z":
                dead[int(entry.stem)] = _model_of(entry)
        except (FileNotFoundError, ProcessLookupError):
            # It has just signed out, or Triton ended it on purpose and knows.
            entry.unlink(missing_ok=True)
    return dead


def _write(name: str, text: str) -> Path | None:
    """All at once, since the writer may crash. With no `filbert serve` around the server, nothing is written."""
    if not (folder := os.environ.get(FOLDER_VARIABLE)):
        return None
    (fresh := Path(folder, f"fresh-{os.getpid()}-{next(_numbers)}")).write_text(text, "utf-8")
    return fresh.replace(Path(folder, name))


def _model_of(entry: Path) -> str:
    return json.loads(entry.read_bytes())["config"]["name"]
