"""How `filbert serve` learns that a worker died: each keeps a file, named for its process, while it serves."""

import os
from contextlib import suppress
from pathlib import Path

FOLDER_VARIABLE = "FILBERT_ROLL_CALL"
_RESTORABLE, _OTHER_CONFIG = ".restorable", ".other-config"


def sign_in(model_name: str, is_restorable: bool) -> None:
    """It is restorable if loading it from the repository would give it the same config."""
    if folder := os.environ.get(FOLDER_VARIABLE):
        suffix = _RESTORABLE if is_restorable else _OTHER_CONFIG
        Path(folder, f"{os.getpid()}{suffix}").write_text(model_name, "utf-8")


def sign_out() -> None:
    if folder := os.environ.get(FOLDER_VARIABLE):
        for entry in Path(folder).glob(f"{os.getpid()}.*"):
            entry.unlink(missing_ok=True)


def models(folder: Path) -> dict[str, bool]:
    """Those that have a worker signed in, and whether each is restorable."""
    found: dict[str, bool] = {}
    for entry in folder.iterdir():
        with suppress(FileNotFoundError):  # It has just signed out.
            if name := entry.read_text("utf-8"):
                found[name] = found.get(name, True) and entry.suffix == _RESTORABLE
    return found


def dead_workers(folder: Path) -> dict[int, str]:
    """The model of each worker that has died without Triton noticing, by process id."""
    dead = {}
    for entry in folder.iterdir():
        try:
            state = Path("/proc", entry.stem, "stat").read_text().rpartition(")")[2].split()[0]
            if state == "Z":
                dead[int(entry.stem)] = entry.read_text("utf-8")
        except (FileNotFoundError, ProcessLookupError):
            # It has just signed out, or Triton ended it on purpose and knows.
            entry.unlink(missing_ok=True)
    return dead
