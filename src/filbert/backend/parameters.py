"""The `parameters` section of a config, which holds only text, as typed values."""

import json
import logging
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import pairwise
from typing import Any

from filbert.backend import like_fil
from filbert.errors import ConfigError
from filbert.model import Answers
from filbert.readers.formats import MODEL_FILES
from filbert.readers.notes import IterationLimit

logger = logging.getLogger("filbert")

ANY_COLUMN = "*"
MOST_BOUNDS = 31
_CHANGE_ANSWERS = (
    *("is_classifier", "output_class", "predict_proba", "threshold", "iteration_limit", "missing_value", "like_fil"),
    *("reason_direction", "reason_class", "reason_target", "reason_units"),
)
_LIKENESS = 0.85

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


@dataclass(frozen=True)
class Parameters:
    model_type: str | None = None
    is_classifier: bool = False
    predict_proba: bool = False
    threshold: float | None = None
    """Unset, the training library's own rule decides: for most, strictly above 0.5."""
    cpu_nthread: int = -1
    transfer_threshold: int | None = None
    iteration_limit: IterationLimit | None = None
    missing_value: float | None = None
    like_fil: bool = False
    """The config's own choice or else the server's."""
    ignored_columns: frozenset[str] = frozenset()
    reason_direction: str = "up"
    reason_class: str | None = None
    reason_target: int | None = None
    reason_units: str = "margin"
    n_reasons: int = 3
    """Not a parameter: the dims of the reasons' tensors say it."""
    metrics: bool = True
    score_buckets: tuple[float, ...] | None = None

    def threshold_for(self, answers: Answers) -> float | None:
        """Of two output columns FIL takes the larger, whatever its config says."""
        return None if self.like_fil and answers.has_two_columns else self.threshold


def parameter_texts(config: Mapping[str, Any]) -> dict[str, str]:
    """The parameters that a config sets. An empty one counts as unset, as it does in FIL."""
    texts = {name: value.get("string_value", "").strip() for name, value in config.get("parameters", {}).items()}
    return {name: text for name, text in texts.items() if text}


def read_parameters(config: Mapping[str, Any]) -> Parameters:
    texts = parameter_texts(config)
    is_like_fil = _parse("like_fil", texts["like_fil"]) if "like_fil" in texts else bool(like_fil.chosen_by_server())
    if is_like_fil and _fil_ignores_output_class(config):
        del texts["output_class"]
    values = {name: _parse(name, text) for name, text in texts.items() if name in _PARSERS}
    if "output_class" in values:
        values["is_classifier"] = values.pop("output_class")
    values["like_fil"] = is_like_fil
    return Parameters(**values)


def _fil_ignores_output_class(config: Mapping[str, Any]) -> bool:
    """It does unless that is spelt exactly `true` or `false`."""
    is_set = "output_class" in parameter_texts(config)
    return is_set and config["parameters"]["output_class"]["string_value"] not in ("true", "false")


def _parse(name: str, text: str) -> Any:
    parse, expected = _PARSERS[name]
    try:
        return parse(text if name in _IN_THEIR_OWN_CASE else text.lower())
    except (KeyError, ValueError, RecursionError):
        raise ConfigError(f"parameter {name} is {text!r}; expected {expected}") from None


def warn_of_unknown_parameters(config: Mapping[str, Any]) -> None:
    """Most cannot be refused: FIL lets them pass, and people keep notes in them."""
    known = [*_PARSERS, *IGNORED]
    for name in sorted(parameter_texts(config).keys() - known):
        hint = "".join(f"; did you mean {match}?" for match in get_close_matches(name, known, 1))
        logger.warning("ignoring the unknown parameter %r%s", name, hint)


def refuse_misspelt_parameters(config: Mapping[str, Any]) -> None:
    texts = parameter_texts(config)
    unset = [name for name in _CHANGE_ANSWERS if name not in texts]
    for name in sorted(texts.keys() - {*_PARSERS, *IGNORED}):
        for meant in get_close_matches(name.lower(), unset, 1, _LIKENESS):
            raise ConfigError(f"there is no parameter {name!r}; did you mean {meant}? If not, rename it")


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


def _names(text: str) -> frozenset[str]:
    names = [text] if text == ANY_COLUMN else json.loads(text)
    if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
        raise ValueError
    return frozenset(names)


def _bounds(text: str) -> tuple[float, ...]:
    bounds = tuple(map(_finite, text.strip("[]").split(",")))
    if len(bounds) > MOST_BOUNDS or any(low >= high for low, high in pairwise(bounds)):
        raise ValueError
    return bounds


_IN_THEIR_OWN_CASE = ("ignored_columns", "reason_class")
_BOOLEAN = (like_fil.BOOLEANS.__getitem__, "true or false")
_PARSERS: dict[str, tuple[Callable[[str], Any], str]] = {
    "model_type": (_model_type, f"one of {', '.join(MODEL_FILES)}"),
    "is_classifier": _BOOLEAN,
    "output_class": _BOOLEAN,
    "predict_proba": _BOOLEAN,
    "like_fil": _BOOLEAN,
    "threshold": (_finite, "a number"),
    "cpu_nthread": (int, "a whole number, or -1 for all cores"),
    "transfer_threshold": (lambda text: _at_least(0, text), "a number of rows, from 0 up"),
    "iteration_limit": (
        lambda text: text if text in ("best", "all") else _at_least(1, text),
        "best, all, or a number from 1 up",
    ),
    "missing_value": (float, "a number"),
    "ignored_columns": (_names, 'a JSON list of names, such as ["user", "time"], or * for any'),
    "reason_direction": ({"up": "up", "down": "down"}.__getitem__, "up or down"),
    "reason_class": (str, "a label"),
    "reason_target": (lambda text: _at_least(0, text), "the number of a target, from 0 up"),
    "reason_units": ({"margin": "margin", "probability": "probability"}.__getitem__, "margin or probability"),
    "metrics": _BOOLEAN,
    "score_buckets": (_bounds, f"up to {MOST_BOUNDS} rising numbers, with commas between them"),
}
