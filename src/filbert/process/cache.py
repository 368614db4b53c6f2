"""What is kept on disk between processes: the timings of a card.

An entry is its content after the SHA-256 of its name and content. One that is damaged counts as absent.
"""

import hashlib
import logging
import os
import uuid
from pathlib import Path

FOLDER_VARIABLE = "FILBERT_CACHE_DIR"
_DIGEST_BYTES = 32

logger = logging.getLogger("filbert")


def read_entry(name: str) -> bytes | None:
    try:
        stored = (_folder() / name).read_bytes()
    except (OSError, RuntimeError):
        return None
    content = stored[_DIGEST_BYTES:]
    return content if stored == _sealed(name, content) else None


def write_entry(name: str, content: bytes) -> None:
    try:
        _replace(_folder() / name, _sealed(name, content))
    except (OSError, RuntimeError) as error:
        logger.warning("every start will time the card until %s names a writable folder (%s)", FOLDER_VARIABLE, error)


def _sealed(name: str, content: bytes) -> bytes:
    return hashlib.sha256(name.encode() + content).digest() + content


def _folder() -> Path:
    """For a user without a home, it raises RuntimeError."""
    if named := os.environ.get(FOLDER_VARIABLE):
        return Path(named)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "filbert")


def _replace(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    fresh = path.with_name(f".{uuid.uuid4().hex}")
    try:
        fresh.write_bytes(content)
        fresh.replace(path)
    finally:
        fresh.unlink(missing_ok=True)
