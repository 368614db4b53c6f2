"""Fast, exact inference for tree ensembles."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from filbert.errors import ConfigError, EngineError, FilbertError, InputError, ModelError, UnsupportedModelError

if TYPE_CHECKING:
    from filbert.forest import Forest
    from filbert.loader import load
    from filbert.repository.api import add

__all__ = [
    "ConfigError",
    "EngineError",
    "FilbertError",
    "Forest",
    "InputError",
    "ModelError",
    "UnsupportedModelError",
    "add",
    "load",
]

# NumPy and the readers load on first use, which keeps `filbert --help` instant.
_LAZY = {"Forest": "filbert.forest", "add": "filbert.repository.api", "load": "filbert.loader"}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("filbert")
    if name not in _LAZY:
        raise AttributeError(f"module 'filbert' has no attribute {name!r}")
    return getattr(import_module(_LAZY[name]), name)
