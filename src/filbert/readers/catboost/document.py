"""CatBoost's JSON export."""

import json
import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.errors import UnsupportedModelError
from filbert.model import Adjustment, Answers, Decision, Features, Task
from filbert.model.assemble import check_dimensions, require
from filbert.model.ensemble import Reading
from filbert.model.links import Link
from filbert.readers.catboost.trees import FloatFeatures, nested_table, symmetric_table
from filbert.readers.checks import numbers
from filbert.readers.draft import Draft, default_classes, even_rounds, summed

Document = dict[str, Any]

_REFUSED_FEATURES = {
    "ctrs": "categorical",
    "text_features": "text",
    "embedding_features": "embedding",
    "estimated_features": "text and embedding",
}
_LOSSES = {
    **dict.fromkeys(("Poisson", "Tweedie"), (Link.EXP, Task.REGRESSION)),
    **dict.fromkeys(("Logloss", "CrossEntropy", "MultiLogloss", "MultiCrossEntropy"), (Link.SIGMOID, Task.BINARY)),
    "MultiClass": (Link.SOFTMAX, Task.MULTICLASS),
    "MultiClassOneVsAll": (Link.SIGMOID, Task.MULTICLASS),
}
_LABEL_TYPES = {"Integer": np.int64, "Float": np.float64, "Boolean": np.bool_, "String": object}


def read_json(data: bytes) -> Draft:
    document = json.loads(data)
    info = document.get("model_info", {})
    features, names = _features(document["features_info"])
    scale, bias = document["scale_and_bias"]
    base = numbers(np.ravel(bias), np.float64, "scale_and_bias")
    check_dimensions(features.count, max(1, len(base)))
    if "oblivious_trees" in document:
        table = symmetric_table(document["oblivious_trees"], features)
    else:
        table = nested_table(document["trees"], features)
    width = table.value.shape[1] if len(table.tree_size) else max(1, len(base))
    # Older exports have one bias for all outputs, or none.
    require(len(base) in (0, 1, width), f"it has {len(base)} biases for {width} outputs")
    base, value = np.broadcast_to(base if len(base) else 0.0, width), table.value.reshape(-1, width) * float(scale)

    loss, labelling = _loss(info), _labelling(info)
    link, task = _link_and_task(loss, bool(labelling), width)
    classes = default_classes(task, width)
    if labelling and (task is Task.MULTICLASS or width == 1):
        labels, seen = _labels(labelling)
        classes = (labels,)
        if task is Task.MULTICLASS and len(labels) > width:
            base, value = _with_unseen_classes(base, value, seen, len(labels))
    answers = Answers(
        len(base),
        task,
        classes,
        Decision() if task is Task.REGRESSION else Decision(on_margin=True, boundary=_boundary(info)),
        Adjustment.VARIANCE if loss == "RMSEWithUncertainty" and width == 2 else None,
        adds_base_margin=True,
    )
    return Draft(
        "CatBoost",
        Features(features.count, Reading(float32=True), names),
        replace(table, value=value),
        summed(base, link),
        answers,
        even_rounds(len(table.tree_size), 1),
        best_rounds=_best_rounds(info, len(table.tree_size)),
        needs_unused_columns=False,
    )


def with_width(data: bytes, n_features: int) -> bytes:
    """An export in which the last of so many features is listed, even if it was dropped as unused."""
    document = json.loads(data)
    info = document["features_info"]
    floats, others = info["float_features"], info.get("categorical_features") or []
    if all(feature["flat_feature_index"] != n_features - 1 for feature in floats + others):
        is_named = all(feature.get("feature_id") for feature in floats)
        last = {"borders": [], "has_nans": False, "nan_value_treatment": "AsIs", "flat_feature_index": n_features - 1}
        number = floats[-1]["feature_index"] + 1 if floats else 0
        floats.append(last | {"feature_index": number, "feature_id": str(n_features - 1) if is_named else ""})
    return json.dumps(document).encode()


def transforms_margins(info: Document) -> bool:
    """Whether the loss in this `model_info` answers with anything but raw scores."""
    return _loss(info) in (*_LOSSES, "RMSEWithUncertainty")


def _loss(info: Document) -> str | None:
    return _parsed(_parsed(info.get("params", {})).get("loss_function") or info.get("loss_function", {})).get("type")


def _parsed(part: Any) -> Document:
    """Parts of `model_info` are objects or, depending on the release, JSON inside a string."""
    return json.loads(part) if isinstance(part, str) else part


def _features(info: Document) -> tuple[FloatFeatures, tuple[str, ...] | None]:
    for key, kind in _REFUSED_FEATURES.items():
        if info.get(key):
            raise UnsupportedModelError(f"CatBoost's {kind} features are not supported")
    floats = info["float_features"] or []
    # Dropping unused features leaves gaps. A categorical one does no harm as long as no split reads it.
    listed = [*floats, *(info.get("categorical_features") or ())]
    places = numbers([feature["flat_feature_index"] for feature in listed], np.int32, "flat_feature_index")
    float_numbers = numbers([feature["feature_index"] for feature in floats], np.int32, "feature_index")
    in_order = (np.diff(float_numbers, prepend=-1) > 0).all() and (np.diff(places[: len(floats)], prepend=-1) > 0).all()
    require(
        in_order and len(set(places)) == len(places) and (places >= 0).all(), "its features are not numbered in order"
    )
    count = int(places.max(initial=-1)) + 1
    check_dimensions(count, 1)
    treatments = {"AsIs": False, "AsFalse": False, "AsTrue": True}
    nan_right = np.zeros(count, np.bool_)
    nan_right[places[: len(floats)]] = [treatments[each["nan_value_treatment"]] and each["has_nans"] for each in floats]
    name_at = {place: feature.get("feature_id", "") for place, feature in zip(places.tolist(), listed, strict=True)}
    # CatBoost too calls a feature without a name by its number.
    names = tuple(name_at.get(place, str(place)) for place in range(count)) if all(name_at.values()) else None
    return FloatFeatures(nan_right, dict(zip(float_numbers.tolist(), places.tolist(), strict=False))), names


def _labelling(info: Document) -> Document:
    if stated := info.get("class_params") or info.get("multiclass_params"):
        return _parsed(stated)
    # With a custom loss, only the training parameters show that there are classes.
    names = _parsed(info.get("params", {})).get("data_processing_options", {}).get("class_names")
    if not names:
        return {}
    label_type = {"i": "Integer", "f": "Float", "b": "Boolean"}.get(np.array(names).dtype.kind, "String")
    return {"class_names": names, "class_label_type": label_type, "class_to_label": list(range(len(names)))}


def _link_and_task(loss: str | None, has_classes: bool, width: int) -> tuple[Link, Task]:
    """CatBoost answers with raw scores unless the loss is one of a few, or the model has classes."""
    if loss in _LOSSES:
        return _LOSSES[loss]
    if not has_classes:
        return Link.IDENTITY, Task.REGRESSION
    return _LOSSES["Logloss" if width == 1 else "MultiClass"]


def _labels(labelling: Document) -> tuple[NDArray[Any], NDArray[Any]]:
    """All the classes that the user declared, and the places among them of those that training saw."""
    seen = np.array([int(place) for place in labelling["class_to_label"]], np.int64)
    if labelling["class_names"]:
        return np.array(labelling["class_names"], _LABEL_TYPES[labelling.get("class_label_type", "String")]), seen
    declared = labelling["classes_count"]
    check_dimensions(1, declared or 1)
    return np.arange(declared) if declared else seen, seen


def _with_unseen_classes(
    base: NDArray[Any], value: NDArray[Any], seen: NDArray[Any], n_classes: int
) -> tuple[NDArray[Any], NDArray[Any]]:
    """A class that was declared but never seen has a margin of minus infinity."""
    check_dimensions(1, n_classes, len(value), n_classes)
    require(len(np.unique(seen)) == len(base) and seen.min() >= 0, "its classes do not fit its outputs")
    all_base, all_values = np.full(n_classes, -np.inf), np.zeros((len(value), n_classes))
    all_base[seen], all_values[:, seen] = base, value
    return all_base, all_values


def _boundary(info: Document) -> float:
    probability = float(info.get("binclass_probability_threshold", 0.5))
    if probability in (0, 1):
        return math.inf if probability else -math.inf
    return -math.log(1 / probability - 1) + 0.0


def _best_rounds(info: Document, n_trees: int) -> int | None:
    best = _parsed(info.get("training", {})).get("metrics", {}).get("best_iteration")
    return best + 1 if isinstance(best, int) and 0 <= best < n_trees else None
