"""Models as people have them: in folders and archives, and as stored estimators.

These are opened before the readers see them, and the backend never comes here, so a server runs no model's code.
"""

import logging
import os
from pathlib import Path
from typing import Any

from filbert.backend.parameters import Parameters
from filbert.errors import ConfigError
from filbert.readers.notes import Saved
from filbert.readers.sources import Opened, naming_faults
from filbert.sources.folders import open_path
from filbert.sources.triton import Configured

__all__ = ["open_configured", "open_source"]

logger = logging.getLogger("filbert")


def open_source(source: Any, *, pickle: bool = False) -> Any:
    """What `read_model` should be given. With `pickle`, files that can run code are opened too."""
    opened, parameters = open_configured(source, pickle)
    if (threshold := parameters.threshold) not in (None, 0.5):
        logger.warning("labels here follow the model's own rule, not the config's threshold of %s", threshold)
    return opened


def open_configured(source: Any, pickle: bool) -> tuple[Any, Parameters]:
    """The same, with the parameters of its Triton config if it has one."""
    if not isinstance(pickle, bool):
        raise ConfigError(f"pickle is {pickle!r}; expected True or False")
    if not isinstance(source, str | os.PathLike):
        return source, Parameters()
    with naming_faults(source) as name:
        found = open_path(Path(source), pickle)
    parameters = found.parameters if isinstance(found, Configured) else Parameters()
    return Opened(name, found) if isinstance(found, Saved) else found, parameters
