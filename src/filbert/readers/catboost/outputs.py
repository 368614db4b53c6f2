"""What a model's sums mean, from the metadata that both formats hold: its loss, classes and best iteration."""

import json
import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.model import Adjustment, Answers, Decision, Task
from filbert.model.assembly import NodeTable, check_dimensions, require
from filbert.model.ensemble import Doubles
from filbert.model.links import Link
from filbert.readers.catboost.layout import FeatureLayout
from filbert.readers.draft import Draft, default_classes, even_rounds, summed

Document = dict[str, Any]

_LOSSES = {
    **dict.fromkeys(("Poisson", "Tweedie"), (Link.EXP, Task.REGRESSION)),
    **dict.fromkeys(("Logloss", "CrossEntropy", "MultiLogloss", "MultiCrossEntropy"), (Link.SIGMOID, Task.BINARY)),
    "MultiClass": (Link.SOFTMAX, Task.MULTICLASS),
    "MultiClassOneVsAll": (Link.SIGMOID, Task.MULTICLASS),
}
_LABEL_TYPES = {"Integer": np.int64, "Float": np.float64, "Boolean": np.bool_, "String": object}


def drafted(layout: FeatureLayout, table: NodeTable, scale: float, base: Doubles, info: Document) -> Draft:
    width = table.value.shape[1] if len(table.tree_size) else max(1, len(base))
    # Older exports have one bias for all outputs, or none.
    require(len(base) in (0, 1, width), f"it has {len(base)} biases for {width} outputs")
    base, value = np.broadcast_to(base if len(base) else 0.0, width), table.value.reshape(-1, width) * float(scale)

    loss, labelling = loss_of(info), _labelling(info)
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
        layout.features,
        replace(table, value=value),
        replace(summed(base, link), adds_base_last=True),
        answers,
        even_rounds(len(table.tree_size), 1),
        best_rounds=_best_rounds(info, len(table.tree_size)),
        needs_unused_columns=layout.features.needed is not None,
        input_thresholds=layout.input_thresholds,
    )


def transforms_margins(info: Document) -> bool:
    """Whether the loss in this `model_info` answers with anything but raw scores."""
    return loss_of(info) in (*_LOSSES, "RMSEWithUncertainty")


def loss_of(info: Document) -> str | None:
    return parsed(parsed(info.get("params", {})).get("loss_function") or info.get("loss_function", {})).get("type")


def parsed(part: Any) -> Document:
    """Parts of `model_info` are objects or, depending on the release, JSON inside a string."""
    return json.loads(part or "{}") if isinstance(part, str) else part


def _labelling(info: Document) -> Document:
    if stated := info.get("class_params") or info.get("multiclass_params"):
        return parsed(stated)
    # With a custom loss, only the training parameters show that there are classes.
    names = parsed(info.get("params", {})).get("data_processing_options", {}).get("class_names")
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
    best = parsed(info.get("training", {})).get("metrics", {}).get("best_iteration")
    return best + 1 if isinstance(best, int) and 0 <= best < n_trees else None
