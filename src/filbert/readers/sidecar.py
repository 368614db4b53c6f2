"""Notes as a versioned JSON file beside the one model file they were written for.

Every version ever written must stay readable. A change of meaning, or a new field, takes a new version.
"""

import hashlib
import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.errors import ModelError, UnsupportedModelError
from filbert.model import Categories, Decision, Isolation, Task
from filbert.model.assemble import require
from filbert.readers.checks import PARSING_FAULTS
from filbert.readers.notes import Notes, with_options

VERSION = 1
SUFFIX = ".filbert.json"

_TASKS = {"regression": Task.REGRESSION, "binary": Task.BINARY, "multiclass": Task.MULTICLASS, "anomaly": Task.ANOMALY}
_SCALARS = (str, int, float, bool, type(None))


def path_beside(model_path: Path) -> Path:
    return model_path.with_name(model_path.name + SUFFIX)


def encode(notes: Notes, model_data: bytes) -> bytes:
    document = {"filbert_sidecar": VERSION, "model_sha256": hashlib.sha256(model_data).hexdigest()}
    for name, value in vars(notes).items():
        if value is not None:
            document[name] = _ENCODERS[name](value) if name in _ENCODERS else value
    return (json.dumps(document, indent=1) + "\n").encode()


def decode(text: bytes, model_data: bytes, name: str) -> Notes:
    try:
        document = json.loads(text)
        version = _typed(document.pop("filbert_sidecar"), int)
        if version == VERSION:
            digest = _typed(document.pop("model_sha256"), str)
            notes = Notes(**{key: _DECODERS[key](value) for key, value in document.items()})
    except PARSING_FAULTS as error:
        raise ModelError(f"its sidecar {name} is damaged ({type(error).__name__}: {error})") from error
    if version != VERSION:
        raise UnsupportedModelError(
            f"its sidecar {name} has format version {version}, and this filbert reads only {VERSION}: upgrade filbert"
        )
    require(
        digest == hashlib.sha256(model_data).hexdigest(),
        f"its sidecar {name} was written for a different file. The model is damaged or has been replaced: "
        "export it again, or delete the sidecar to use the file alone",
    )
    return notes


def _storable(values: Any, what: str) -> list[Any]:
    items = [item.item() if isinstance(item, np.number | np.bool_ | np.str_) else item for item in values]
    for item in items:
        if not isinstance(item, _SCALARS):
            raise UnsupportedModelError(f"{what} of type {type(item).__name__} cannot be stored; use numbers or text")
    return items


def _encode_classes(classes: tuple[NDArray[Any], ...]) -> list[dict[str, Any]]:
    return [{"dtype": labels.dtype.str, "values": _storable(labels, "class labels")} for labels in classes]


def _encode_categories(categories: Categories) -> dict[str, Any]:
    return {**vars(categories), "values": [_storable(values, "categories") for values in categories.values]}


def _typed(value: Any, *kinds: type) -> Any:
    require(type(value) in kinds, f"{value!r:.40} is not of type {kinds[0].__name__}")
    return value


def _items(values: Any, *kinds: type) -> tuple[Any, ...]:
    return tuple(_typed(value, *kinds) for value in _typed(values, list))


def _decode_labels(stored: dict[str, Any]) -> NDArray[Any]:
    dtype = np.dtype(_typed(stored["dtype"], str))
    require(dtype.kind in "biufUO" and dtype.itemsize < 1 << 20, f"labels cannot have dtype {dtype}")
    return np.array(_items(stored["values"], *_SCALARS), dtype)


def _decode_categories(stored: dict[str, Any]) -> Categories:
    values = tuple(_items(values, *_SCALARS) for values in stored["values"])
    flags = (_typed(stored[name], bool) for name in ("in_matrices", "unseen_is_error"))
    return Categories(values, _items(stored["features"], int), *flags)


_ENCODERS: dict[str, Callable[[Any], Any]] = {
    "task": {task: name for name, task in _TASKS.items()}.__getitem__,
    "classes": _encode_classes,
    "categories": _encode_categories,
    "decision": asdict,
    "isolation": asdict,
}
_DECODERS: dict[str, Callable[[Any], Any]] = {
    "library": lambda stored: _typed(stored, str),
    "task": _TASKS.__getitem__,
    "classes": lambda stored: tuple(map(_decode_labels, _items(stored, dict))),
    "feature_names": lambda stored: _items(stored, str),
    "categories": _decode_categories,
    "decision": lambda stored: Decision(
        _typed(stored["on_margin"], bool), _typed(stored["boundary"], float), _typed(stored["inclusive"], bool)
    ),
    "isolation": lambda stored: Isolation(_typed(stored["usual_depth"], float), _typed(stored["offset"], float)),
    "answers_margins": lambda stored: _typed(stored, bool),
    "best_rounds": lambda stored: _typed(stored, int),
    "iteration_limit": lambda stored: with_options(Notes(), stored, None).iteration_limit,
    "missing_value": lambda stored: with_options(Notes(), None, stored).missing_value,
}
