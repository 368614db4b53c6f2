"""How `filbert serve` knows what is loaded, and that a worker has died: each keeps a file while it serves.

A worker's file is named for its process. Models in Triton's own process are numbered. One that has left keeps a
single file, since the server's own list is a second old by the time it crashes.
"""

import hashlib
import os
from contextlib import suppress
from itertools import count
from pathlib import Path

FOLDER_VARIABLE = "FILBERT_ROLL_CALL"
_RESTORABLE, _OTHER_CONFIG, _GONE = ".restorable", ".other-config", ".gone"
_numbers = count()


def sign_in(model_name: str, is_restorable: bool, is_worker: bool) -> Path | None:
    """It is restorable if loading it from the repository would give it the same config."""
    if not (folder := os.environ.get(FOLDER_VARIABLE)):
        return None
    stem = os.getpid() if is_worker else f"model-{next(_numbers)}"
    entry = Path(folder, f"{stem}{_RESTORABLE if is_restorable else _OTHER_CONFIG}")
    entry.write_text(model_name, "utf-8")
    return entry


def sign_out(entry: Path | None) -> None:
    if entry is not None:
        entry.replace(entry.with_name(f"model-{hashlib.sha256(entry.read_bytes()).hexdigest()}{_GONE}"))


def departed(folder: Path) -> set[str]:
    """The models that have signed out, and not in again."""
    return {entry.read_text("utf-8") for entry in folder.glob(f"*{_GONE}")} - models(folder).keys()


def models(folder: Path) -> dict[str, bool]:
    """Those that are signed in, and whether each is restorable."""
    found: dict[str, bool] = {}
    for entry in folder.iterdir():
        with suppress(FileNotFoundError):  # It has just signed out.
            if entry.suffix != _GONE and (name := entry.read_text("utf-8")):
                found[name] = found.get(name, True) and entry.suffix == _RESTORABLE
    return found


def dead_workers(folder: Path) -> dict[int, str]:
    """The model of each worker that has died without Triton noticing, by process id."""
    dead = {}
    # This runs ten times a second, and a Path for each of a thousand models would cost a tenth of a core.
    for entry in (folder / name for name in os.listdir(folder) if name[0].isdecimal()):  # noqa: PTH208
        try:
            state = Path("/proc", entry.stem, "stat").read_text().rpartition(")")[2].split()[0]
            if state == "Z":
                dead[int(entry.stem)] = entry.read_text("utf-8")
        except (FileNotFoundError, ProcessLookupError):
            # It has just signed out, or Triton ended it on purpose and knows.
            entry.unlink(missing_ok=True)
    return dead
