"""Removes what a server leaves behind. Also a program, which does so for a `filbert serve` that was killed.

As a program it imports nothing of filbert's. It reads the server's process group from standard input, a line
each time that changes, and sets to work when the pipe closes, as it does however its writer ends.
"""

import os
import shutil
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

SHARED_MEMORY = Path("/dev/shm")
NO_GROUP = 0


def region_prefix(run_folder: Path) -> str:
    """Triton lets no client register shared memory whose name starts with its own prefix, so this extends that."""
    return f"triton_python_backend_shm_region_{run_folder.name}_"


def kill_group(group: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(group, signal.SIGKILL)


def remove_regions(run_folder: Path) -> None:
    for region in SHARED_MEMORY.glob(f"{region_prefix(run_folder)}*"):
        region.unlink(missing_ok=True)


def main(run_folder: Path) -> None:
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, signal.SIG_IGN)
    group = [NO_GROUP, *map(int, sys.stdin)][-1]
    if group != NO_GROUP:
        kill_group(group)
        # A system call that was under way may still make a region.
        time.sleep(0.2)
    remove_regions(run_folder)
    shutil.rmtree(run_folder, ignore_errors=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
