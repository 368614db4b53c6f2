"""How `filbert serve` learns that a worker died: each keeps a file, named for its process, while it serves."""

import os
from contextlib import suppress
from pathlib import Path

FOLDER_VARIABLE = "FILBERT_ROLL_CALL"


def sign_in(model_name: str) -> None:
    if folder := os.environ.get(FOLDER_VARIABLE):
        Path(folder, str(os.getpid())).write_text(model_name, "utf-8")


def sign_out() -> None:
    if folder := os.environ.get(FOLDER_VARIABLE):
        Path(folder, str(os.getpid())).unlink(missing_ok=True)


def models(folder: Path) -> set[str]:
    """Those that have a worker signed in."""
    names = set()
    for entry in folder.iterdir():
        with suppress(FileNotFoundError):  # It has just signed out.
            names.add(entry.read_text("utf-8"))
    return names - {""}


def dead_workers(folder: Path) -> dict[int, str]:
    """The model of each worker that has died without Triton noticing, by process id."""
    dead = {}
    for entry in folder.iterdir():
        try:
            state = Path("/proc", entry.name, "stat").read_text().rpartition(")")[2].split()[0]
            if state == "Z":
                dead[int(entry.name)] = entry.read_text("utf-8")
        except (FileNotFoundError, ProcessLookupError):
            # It has just signed out, or Triton ended it on purpose and knows.
            entry.unlink(missing_ok=True)
    return dead
