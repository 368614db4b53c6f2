"""From a model's scores to its classes and labels, as the training library decides them."""

import math
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.errors import ConfigError
from filbert.model import Decision, Model, Task


class Threshold(Decision):
    """A caller's own boundary, which also applies to the second of two class probabilities."""


def decision_for(model: Model, threshold: float | None) -> Decision:
    """The model's own rule, unless a threshold is given and the model has two classes to put it between."""
    if threshold is None:
        return model.decision
    if not isinstance(threshold, Real) or math.isnan(threshold):
        raise ConfigError(f"threshold is {threshold!r}; expected a number")
    has_two_columns = [len(labels) for labels in model.classes] == [2]
    return Threshold(boundary=float(threshold)) if has_lone_scores(model) or has_two_columns else model.decision


def has_lone_scores(model: Model) -> bool:
    """Whether each score is compared with a boundary, and not with the others."""
    return model.task is Task.BINARY or (model.ensemble.n_outputs == 1 and model.task is not Task.MULTICLASS)


def class_indexes(model: Model, scores: NDArray[Any], decision: Decision) -> NDArray[np.int64]:
    """(rows, targets) class indexes for the training library's own scores."""
    if not has_lone_scores(model):
        if not isinstance(decision, Threshold):
            return scores.reshape(len(scores), max(1, len(model.classes)), -1).argmax(axis=2)
        scores = scores[:, 1:]
    with np.errstate(over="ignore"):
        boundary = scores.dtype.type(decision.boundary)
    return (scores >= boundary if decision.inclusive else scores > boundary).astype(np.int64)


def labels_of(model: Model, indexes: NDArray[np.int64]) -> NDArray[Any]:
    """What the training library's `predict` gives for (rows, targets) class indexes."""
    labels = [classes[indexes[:, target]] for target, classes in enumerate(model.classes)]
    return labels[0] if len(labels) == 1 else np.stack(labels, axis=1)
