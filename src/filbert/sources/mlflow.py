"""An MLflow model folder, answered as the object that its flavour's `load_model` gives."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from filbert.errors import ModelError, UnsupportedModelError, listed
from filbert.model import Features, Task
from filbert.readers.formats import parse
from filbert.readers.notes import Notes, Saved
from filbert.sources import spark
from filbert.sources.files import named_in, open_file, read_description
from filbert.sources.xgboost import estimator_notes

DESCRIPTION = "MLmodel"
_FILE_KEYS = {
    "xgboost": "data",
    "lightgbm": "data",
    "catboost": "data",
    "sklearn": "pickled_model",
    "spark": "model_data",
}
"""The flavours that are read, and where each names its file."""


def is_model(folder: Path) -> bool:
    return (folder / DESCRIPTION).is_file()


def open_model(folder: Path, pickle: bool) -> Any:
    description = _description(folder)
    flavours = description["flavors"]
    if (name := next((name for name in _FILE_KEYS if name in flavours), None)) is None:
        raise UnsupportedModelError(
            f"its MLflow flavours are {listed(list(flavours))}; expected {listed(list(_FILE_KEYS))}"
        )
    path = named_in(folder, flavours[name].get(_FILE_KEYS[name]))
    if name == "spark":
        return spark.open_model(path, pickle)
    found = open_file(path, pickle)
    if not isinstance(found, Saved):
        return found
    draft, notes = found.draft or parse(found.model_type, found.data), found.notes
    if name == "xgboost" and not (kind := flavours[name].get("model_class", "Booster")).endswith("Booster"):
        notes = estimator_notes(found, draft, is_classifier=kind.endswith("Classifier"))
    elif name == "xgboost":
        notes = Notes(library=notes.library)
    elif name == "catboost" and flavours[name].get("model_type") in ("CatBoost", "CatBoostRanker"):
        notes = Notes(task=Task.REGRESSION, answers_margins=True)
    return replace(found, notes=replace(notes, feature_names=_signature_names(description, draft.features)))


def _description(folder: Path) -> Any:
    import yaml

    try:
        return yaml.safe_load(read_description(folder / DESCRIPTION))
    except yaml.YAMLError as error:
        raise ModelError(f"its {DESCRIPTION} is damaged: {error!s:.200}") from error


def _signature_names(description: Any, features: Features) -> tuple[str, ...] | None:
    """MLflow puts a frame's columns in the signature's order, which names those of a model trained on an array."""
    columns = json.loads((description.get("signature") or {}).get("inputs") or "[]")
    names = [column["name"] for column in columns if column["type"] != "tensor" and isinstance(column.get("name"), str)]
    if features.names or len(names) != features.n_inputs:
        return None
    return tuple(name.replace(" ", "_") if features.underscores_in_names else name for name in names)
