"""What is kept on disk between processes: compiled kernels, and timings of a card.

An entry is its content after the SHA-256 of its name and content. One that is damaged counts as absent.
"""

import hashlib
import logging
import os
import sys
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

if sys.platform != "win32":
    import fcntl

FOLDER_VARIABLE = "NUMBA_CACHE_DIR"
_DIGEST_BYTES = 32

logger = logging.getLogger("filbert")


def read_or_make(name: str, make: Callable[[], bytes]) -> bytes:
    """Of the processes that lack an entry at the same time, one makes it and the others wait."""
    if (content := read_entry(name, warn=False)) is not None:
        return content
    with _lock_on(name):
        if (content := read_entry(name)) is None:
            write_entry(name, content := make())
    return content


def read_entry(name: str, warn: bool = True) -> bytes | None:
    for path in (folder / name for folder in _folders()):
        try:
            stored = path.read_bytes()
        except OSError:
            continue
        if (content := unsealed(name, stored)) is not None:
            return content
        if warn:
            logger.warning("the cache entry %s is damaged, and will be made again", path)
    return None


def write_entry(name: str, content: bytes) -> None:
    for folder in _folders():
        try:
            _replace(folder / name, sealed(name, content))
            return
        except OSError as error:
            reason = error
    logger.warning("every start will be slow until %s names a writable folder (%s)", FOLDER_VARIABLE, reason)


def sealed(name: str, content: bytes) -> bytes:
    return hashlib.sha256(name.encode() + content).digest() + content


def unsealed(name: str, stored: bytes) -> bytes | None:
    content = stored[_DIGEST_BYTES:]
    return content if stored == sealed(name, content) else None


def _folders() -> list[Path]:
    if named := os.environ.get(FOLDER_VARIABLE):
        return [Path(named, "filbert")]
    # Unlike Path's, this expanduser does not raise for a user without a home.
    own = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return [folder for folder in (Path(__file__).parent / "__pycache__", Path(own, "filbert")) if folder.is_absolute()]


@contextmanager
def _lock_on(name: str) -> Iterator[None]:
    """A POSIX lock, which ends with its process and passes to no child. Without one, work is merely repeated."""
    with ExitStack() as held:
        if sys.platform != "win32":
            for folder in _folders():
                with suppress(OSError):
                    folder.mkdir(parents=True, exist_ok=True)
                    fcntl.lockf(held.enter_context((folder / f".{name}.lock").open("ab")), fcntl.LOCK_EX)
                    break
        yield


def _replace(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    fresh = path.with_name(f".{uuid.uuid4().hex}")
    try:
        fresh.write_bytes(content)
        fresh.replace(path)
    finally:
        fresh.unlink(missing_ok=True)
