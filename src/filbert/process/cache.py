"""What is kept on disk between processes: compiled kernels, and timings of a card.

An entry is its content after the SHA-256 of its name and content. One that is damaged counts as absent.
"""

import hashlib
import logging
import os
import uuid
from pathlib import Path

FOLDER_VARIABLE = "NUMBA_CACHE_DIR"
_DIGEST_BYTES = 32

logger = logging.getLogger("filbert")


def read_entry(name: str) -> bytes | None:
    for path in (folder / name for folder in _folders()):
        try:
            stored = path.read_bytes()
        except OSError:
            continue
        if stored[:_DIGEST_BYTES] == _digest(name, content := stored[_DIGEST_BYTES:]):
            return content
        logger.warning("the cache entry %s is damaged, and will be made again", path)
    return None


def write_entry(name: str, content: bytes) -> None:
    for folder in _folders():
        try:
            _replace(folder / name, _digest(name, content) + content)
            return
        except OSError as error:
            reason = error
    logger.warning("every start will be slow until %s names a writable folder (%s)", FOLDER_VARIABLE, reason)


def _folders() -> list[Path]:
    if named := os.environ.get(FOLDER_VARIABLE):
        return [Path(named, "filbert")]
    # Unlike Path's, this expanduser does not raise for a user without a home.
    own = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return [folder for folder in (Path(__file__).parent / "__pycache__", Path(own, "filbert")) if folder.is_absolute()]


def _digest(name: str, content: bytes) -> bytes:
    return hashlib.sha256(name.encode() + content).digest()


def _replace(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    fresh = path.with_name(f".{uuid.uuid4().hex}")
    try:
        fresh.write_bytes(content)
        fresh.replace(path)
    finally:
        fresh.unlink(missing_ok=True)
