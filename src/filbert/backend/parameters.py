"""The `parameters` section of a config, which holds only text, as typed values."""

import logging
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, Literal

from filbert.errors import ConfigError
from filbert.readers.formats import MODEL_FILES

logger = logging.getLogger("filbert")

IGNORED = (
    # FIL's tuning hints, current and retired. None changes an answer, and the engines tune themselves.
    "layout",
    "chunk_size",
    "algo",
    "storage_type",
    "threads_per_tree",
    "blocks_per_sm",
    "use_experimental_optimizations",
    # Harmless unknown fields never stop a load.
    "xgboost_allow_unknown_field",
    # Read by Triton's Python backend.
    "EXECUTION_ENV_PATH",
    "FORCE_CPU_ONLY_INPUT_TENSORS",
)
_BOOLEANS = dict.fromkeys(("true", "1", "yes", "on"), True) | dict.fromkeys(("false", "0", "no", "off"), False)


@dataclass(frozen=True)
class Parameters:
    model_type: str | None = None
    is_classifier: bool = False
    predict_proba: bool = False
    threshold: float | None = None
    """Unset, the training library's own rule decides: for most, strictly above 0.5."""
    cpu_nthread: int = -1
    transfer_threshold: int = 0
    iteration_limit: int | Literal["best"] | None = None
    missing_value: float | None = None


def parameter_texts(config: Mapping[str, Any]) -> dict[str, str]:
    """The parameters that a config sets. An empty one counts as unset, as it does in FIL."""
    texts = {name: value.get("string_value", "").strip() for name, value in config.get("parameters", {}).items()}
    return {name: text for name, text in texts.items() if text}


def read_parameters(config: Mapping[str, Any]) -> Parameters:
    values: dict[str, Any] = {}
    for name, text in parameter_texts(config).items():
        if name in _PARSERS:
            parse, expected = _PARSERS[name]
            try:
                values[name] = parse(text.lower())
            except (KeyError, ValueError):
                raise ConfigError(f"parameter {name} is {text!r}; expected {expected}") from None
    if "output_class" in values:
        values["is_classifier"] = values.pop("output_class")
    return Parameters(**values)


def warn_of_unknown_parameters(config: Mapping[str, Any]) -> None:
    """They cannot be refused: FIL lets them pass, and people keep notes in them."""
    known = [*_PARSERS, *IGNORED]
    for name in sorted(parameter_texts(config).keys() - known):
        hint = "".join(f"; did you mean {match}?" for match in get_close_matches(name, known, 1))
        logger.warning("ignoring the unknown parameter %r%s", name, hint)


def _model_type(text: str) -> str:
    if text not in MODEL_FILES:
        raise ValueError
    return text


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError
    return number


def _at_least(least: int, text: str) -> int:
    if (number := int(text)) < least:
        raise ValueError
    return number


_BOOLEAN = (_BOOLEANS.__getitem__, "true or false")
_PARSERS: dict[str, tuple[Callable[[str], Any], str]] = {
    "model_type": (_model_type, f"one of {', '.join(MODEL_FILES)}"),
    "is_classifier": _BOOLEAN,
    "output_class": _BOOLEAN,
    "predict_proba": _BOOLEAN,
    "threshold": (_finite, "a number"),
    "cpu_nthread": (int, "a whole number, or -1 for all cores"),
    "transfer_threshold": (lambda text: _at_least(0, text), "a number of rows, from 0 up"),
    "iteration_limit": (lambda text: text if text == "best" else _at_least(1, text), "best, or a number from 1 up"),
    "missing_value": (float, "a number"),
}
