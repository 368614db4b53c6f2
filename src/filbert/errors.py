"""The exceptions that filbert raises on purpose."""

from collections.abc import Sequence
from typing import Any

_MOST_LISTED = 8


class FilbertError(Exception):
    """Base of every error that names a fault in a model, a config, an input or the environment."""


class ModelError(FilbertError, ValueError):
    """A model is missing, damaged or past a stated limit."""


class UnsupportedModelError(ModelError):
    """A sound model uses something that filbert cannot answer exactly."""


class ConfigError(FilbertError, ValueError):
    """An option or a Triton config is invalid, or disagrees with its model."""


class InputError(FilbertError, ValueError):
    """The rows do not fit the model."""


class EngineError(FilbertError, RuntimeError):
    """An engine cannot start or finish its work on this machine."""


class EngineUnusableError(EngineError):
    """An engine cannot run this model on this machine at all, so the next one may be tried."""


class EngineAbsentError(EngineUnusableError):
    """The machine simply lacks the engine's hardware, which is no cause for a warning."""


def listed(items: Sequence[Any]) -> str:
    """For a message: the first few items, quoted."""
    shown = ", ".join(f"{item!r:.60}" for item in items[:_MOST_LISTED])
    return f"{shown} and {len(items) - _MOST_LISTED} more" if len(items) > _MOST_LISTED else shown
