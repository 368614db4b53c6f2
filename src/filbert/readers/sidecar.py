"""Notes as a versioned JSON file beside the one model file they were written for.

Every version ever written must stay readable. A change of meaning, or a new field, takes a new version. Only the
newest is written.
"""

import hashlib
import json
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.errors import ModelError, UnsupportedModelError
from filbert.model import Categories, Decision, Isolation, Task
from filbert.model.assembly import require
from filbert.readers.backgrounds import decode_populations, encode_populations
from filbert.readers.baselines import decode_baseline, encode_baseline
from filbert.readers.checks import PARSING_FAULTS
from filbert.readers.codecs import SCALARS, decode_dtypes, encode_dtypes, items, storable, typed
from filbert.readers.notes import Notes, with_options
from filbert.readers.scikit_learn.steps.storage import decode_steps, encode_steps
from filbert.readers.scikit_learn.wrappers.storage import decode_members, decode_wrapper, encode_members, encode_wrapper

VERSION = 3
SUFFIX = ".filbert.json"

_TASKS = {"regression": Task.REGRESSION, "binary": Task.BINARY, "multiclass": Task.MULTICLASS, "anomaly": Task.ANOMALY}
_FIRST_FIELDS = {
    *("library", "task", "classes", "feature_names", "categories", "decision", "isolation", "answers_margins"),
    *("best_rounds", "iteration_limit", "missing_value"),
}
"""All that version 1 can hold."""


def path_beside(model_path: Path) -> Path:
    return model_path.with_name(model_path.name + SUFFIX)


def encode(notes: Notes, model_data: bytes) -> bytes:
    fields = encode_notes(notes)
    checksums = {"model_sha256": hashlib.sha256(model_data).hexdigest(), "notes_sha256": _digest(fields)}
    return (json.dumps({"filbert_sidecar": VERSION, **checksums, **fields}, indent=1) + "\n").encode()


def encode_notes(notes: Notes) -> dict[str, Any]:
    return {name: _ENCODERS[name](value) if name in _ENCODERS else value for name, value in notes.to_store().items()}


def decode_notes(fields: dict[str, Any]) -> Notes:
    return Notes(**{name: _DECODERS[name](value) for name, value in typed(fields, dict).items()})


def _digest(fields: dict[str, Any]) -> str:
    """Of the content and not its layout. A changed digit in a table would otherwise be a wrong answer."""
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()


def decode(text: bytes, model_data: bytes, name: str) -> Notes:
    try:
        document = json.loads(text)
        version = typed(document.pop("filbert_sidecar"), int)
        if 1 <= version <= VERSION:
            digest = typed(document.pop("model_sha256"), str)
            if version == 1:
                require(document.keys() <= _FIRST_FIELDS, "it has a field that version 1 does not")
            else:
                require(document.pop("notes_sha256") == _digest(document), "its content does not match its checksum")
            notes = replace(decode_notes(document), predates_dtypes=version < 3)
    except PARSING_FAULTS as error:
        raise ModelError(f"its sidecar {name} is damaged ({type(error).__name__}: {error})") from error
    if not 1 <= version <= VERSION:
        raise UnsupportedModelError(
            f"its sidecar {name} has format version {version}, and this filbert reads up to {VERSION}: upgrade filbert"
        )
    require(
        digest == hashlib.sha256(model_data).hexdigest(),
        f"its sidecar {name} was written for a different file. The model is damaged or has been replaced: "
        "export it again, or delete the sidecar to use the file alone",
    )
    return notes


def _encode_classes(classes: tuple[NDArray[Any], ...]) -> list[dict[str, Any]]:
    return [{"dtype": labels.dtype.str, "values": storable(labels, "class labels")} for labels in classes]


def _encode_categories(categories: Categories) -> dict[str, Any]:
    plain = {name: getattr(categories, name) for name in ("features", "in_matrices", "unseen_is_error")}
    return {"values": [storable(values, "categories") for values in categories.values], **plain}


def _decode_labels(stored: dict[str, Any]) -> NDArray[Any]:
    dtype = np.dtype(typed(stored["dtype"], str))
    require(dtype.kind in "biufUO" and dtype.itemsize < 1 << 20, f"labels cannot have dtype {dtype}")
    return np.array(items(stored["values"], *SCALARS), dtype)


def _decode_categories(stored: dict[str, Any]) -> Categories:
    values = tuple(items(values, *SCALARS) for values in stored["values"])
    flags = (typed(stored[name], bool) for name in ("in_matrices", "unseen_is_error"))
    return Categories(values, items(stored["features"], int), *flags)


_ENCODERS: dict[str, Callable[[Any], Any]] = {
    "task": {task: name for name, task in _TASKS.items()}.__getitem__,
    "classes": _encode_classes,
    "categories": _encode_categories,
    "decision": asdict,
    "isolation": asdict,
    "baseline": encode_baseline,
    "populations": encode_populations,
    "dtypes": encode_dtypes,
    "steps": encode_steps,
    "wrapper": encode_wrapper,
    "members": lambda members: encode_members((replace(members[0], data=b""), *members[1:]), encode_notes),
    "finals": lambda finals: encode_members(finals, encode_notes),
}
_DECODERS: dict[str, Callable[[Any], Any]] = {
    "library": lambda stored: typed(stored, str),
    "task": _TASKS.__getitem__,
    "classes": lambda stored: tuple(map(_decode_labels, items(stored, dict))),
    "feature_names": lambda stored: items(stored, str),
    "required_columns": lambda stored: items(stored, str),
    "categories": _decode_categories,
    "decision": lambda stored: Decision(
        typed(stored["on_margin"], bool), typed(stored["boundary"], float), typed(stored["inclusive"], bool)
    ),
    "isolation": lambda stored: Isolation(typed(stored["usual_depth"], float), typed(stored["offset"], float)),
    "answers_margins": lambda stored: typed(stored, bool),
    "wrapper": decode_wrapper,
    **dict.fromkeys(("members", "finals"), lambda stored: decode_members(stored, decode_notes)),
    "best_rounds": lambda stored: typed(stored, int),
    "iteration_limit": lambda stored: with_options(Notes(), stored, None).iteration_limit,
    "missing_value": lambda stored: with_options(Notes(), None, stored).missing_value,
    "unseen": lambda stored: with_options(Notes(), None, None, stored).unseen,
    "baseline": decode_baseline,
    "reason_names": lambda stored: items(stored, str),
    "populations": decode_populations,
    "dtypes": decode_dtypes,
    "steps": decode_steps,
}
