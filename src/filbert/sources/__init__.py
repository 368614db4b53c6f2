"""Models as people have them: in folders and archives, and as stored estimators.

These are opened before the readers see them, and the backend never comes here, so a server runs no model's code.
"""

import os
from pathlib import Path
from typing import Any

from filbert.errors import ConfigError
from filbert.readers.notes import Saved
from filbert.readers.sources import Opened, naming_faults
from filbert.sources.folders import open_path

__all__ = ["open_source"]


def open_source(source: Any, *, pickle: bool = False) -> Any:
    """What `read_model` should be given. With `pickle`, files that can run code are opened too."""
    if not isinstance(pickle, bool):
        raise ConfigError(f"pickle is {pickle!r}; expected True or False")
    if not isinstance(source, str | os.PathLike):
        return source
    with naming_faults(source) as name:
        found = open_path(Path(source), pickle)
    return Opened(name, found) if isinstance(found, Saved) else found
