"""What a server remembers from one load of a model to the next, in whichever process each takes place."""

import hashlib
import os
import uuid
from pathlib import Path

from filbert.backend import roll_call

_texts: dict[str, str] = {}
"""For a server with no `filbert serve` around it, and so no folder of its own."""


def remember(key: str, text: str, past_restarts: bool) -> None:
    if (path := _path_of(key, past_restarts)) is None:
        _texts[key] = text
    else:
        (fresh := path.with_name(f"fresh-{uuid.uuid4().hex}")).write_text(text, "utf-8")
        fresh.replace(path)


def recall(key: str, past_restarts: bool) -> str | None:
    if (path := _path_of(key, past_restarts)) is None:
        return _texts.get(key)
    return path.read_text("utf-8") if path.exists() else None


def _path_of(key: str, past_restarts: bool) -> Path | None:
    """The roll call starts afresh with each restart, and the folder that holds it does not."""
    if not (folder := os.environ.get(roll_call.FOLDER_VARIABLE)):
        return None
    name = f"memory-{hashlib.sha256(os.fsencode(key)).hexdigest()}"
    return Path(folder).with_name(name) if past_restarts else Path(folder, name)
