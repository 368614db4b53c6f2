"""An MLflow model folder, answered as the object that its flavour's `load_model` gives."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from filbert.errors import ModelError, UnsupportedModelError, listed
from filbert.model import Features, Task
from filbert.readers.formats import parse
from filbert.readers.notes import Notes, Saved, Signature
from filbert.readers.sources import Signed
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
_HARMLESS = ("validate_features", "n_jobs", "num_threads", "thread_count", "verbose")
"""Parameters of `predict` that change no answer."""


def is_model(folder: Path) -> bool:
    return (folder / DESCRIPTION).is_file()


def open_model(folder: Path, pickle: bool) -> Any:
    description = _description(folder)
    flavours = description["flavors"]
    if (name := next((name for name in _FILE_KEYS if name in flavours), None)) is None:
        raise UnsupportedModelError(
            f"its MLflow flavours are {listed(list(flavours))}; expected {listed(list(_FILE_KEYS))}"
        )
    _check_plain(description)
    path = named_in(folder, flavours[name].get(_FILE_KEYS[name]))
    if name == "spark":
        return spark.open_model(path, pickle)
    found, signature = open_file(path, pickle), _signature(description)
    if not isinstance(found, Saved):
        return Signed(found, signature) if signature else found
    draft, notes = found.draft or parse(found.model_type, found.data), found.notes
    if name == "xgboost" and not (kind := flavours[name].get("model_class", "Booster")).endswith("Booster"):
        notes = estimator_notes(found, draft, is_classifier=kind.endswith("Classifier"))
    elif name == "xgboost":
        notes = Notes(library=notes.library)
    elif name == "catboost" and flavours[name].get("model_type") in ("CatBoost", "CatBoostRanker"):
        notes = Notes(task=Task.REGRESSION, answers_margins=True)
    return replace(found, notes=replace(notes, feature_names=_names(signature, draft.features), signature=signature))


def _description(folder: Path) -> Any:
    import yaml

    try:
        return yaml.safe_load(read_description(folder / DESCRIPTION))
    except yaml.YAMLError as error:
        raise ModelError(f"its {DESCRIPTION} is damaged: {error!s:.200}") from error


def _check_plain(description: Any) -> None:
    way_on = "which may change its rows or answers. To score the model alone, name its own file"
    loader = (description["flavors"].get("python_function") or {}).get("loader_module")
    if loader is not None and loader not in (f"mlflow.{name}" for name in _FILE_KEYS):
        raise UnsupportedModelError(f"MLflow serves it through the code in {loader!r:.60}, {way_on}")
    parameters = json.loads((description.get("signature") or {}).get("params") or "[]")
    if changing := [each["name"] for each in parameters if each.get("default") and each["name"] not in _HARMLESS]:
        raise UnsupportedModelError(f"its signature sets {listed(changing)}, {way_on}")


def _signature(description: Any) -> Signature:
    inputs = json.loads((description.get("signature") or {}).get("inputs") or "[]")
    return tuple(
        (None, each.get("tensor-spec", {}).get("dtype"))
        if each["type"] == "tensor"
        else (each.get("name"), each["type"])
        for each in inputs
    )


def _names(signature: Signature, features: Features) -> tuple[str, ...] | None:
    """MLflow puts a frame's columns in the signature's order, which names those of a model trained on an array."""
    names = [name for name, _ in signature if isinstance(name, str)]
    if features.names or len(names) != features.n_inputs:
        return None
    return tuple(map(features.spelling.of, names))
