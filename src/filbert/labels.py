"""From a model's scores to its classes, as the training library decides them.

Engines sum trees in any order, so a score can differ from the library's in its last bits. That must never change a
class: the few rows near a boundary are summed again, in the library's own order and precision.
"""

import math
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.engines.protocol import Array
from filbert.errors import ConfigError
from filbert.links import apply_link
from filbert.model import Decision, Model, Task

TIE_WIDTH = 1e-4
"""Scores this close to a decision boundary could fall either way by the order of summation alone."""


def decision_for(model: Model, threshold: float | None) -> Decision:
    """The model's own rule or, if it compares a lone value, that with the given threshold."""
    if threshold is None:
        return model.decision
    if not isinstance(threshold, Real) or math.isnan(threshold):
        raise ConfigError(f"threshold is {threshold!r}; expected a number")
    return Decision(boundary=float(threshold)) if _is_thresholded(model) else model.decision


def class_indexes(model: Model, scores: Array, decision: Decision) -> Array:
    """(rows, targets) class indexes. Uses array methods alone, so it serves device arrays too."""
    if not _is_thresholded(model):
        return _by_target(model, scores).argmax(axis=2)
    return (scores >= decision.boundary if decision.inclusive else scores > decision.boundary).astype(np.int64)


def near_ties(model: Model, scores: Array, decision: Decision) -> Array:
    """The rows whose class rounding could change."""
    if _is_thresholded(model):
        return (abs(scores - decision.boundary) <= TIE_WIDTH).any(axis=1).nonzero()[0]
    grouped = _by_target(model, scores)
    contenders = (grouped >= grouped.max(axis=2, keepdims=True) - TIE_WIDTH).sum(axis=2)
    return (contenders > 1).any(axis=1).nonzero()[0]


def exact_scores(model: Model, per_tree: NDArray[Any], base: NDArray[Any], as_margins: bool) -> NDArray[Any]:
    """Scores from (rows, trees, width) leaf values, by the training library's own arithmetic."""
    ensemble, response = model.ensemble, model.ensemble.response
    dtype = np.float32 if response.sums_in_float32 else np.float64
    totals: NDArray[Any] = np.empty((len(per_tree), ensemble.n_outputs), dtype)
    totals[:] = base * response.divisor
    for first in np.unique(ensemble.trees.output):
        outputs = slice(first, first + ensemble.leaf_width)
        terms = np.concatenate([totals[:, None, outputs], per_tree[:, ensemble.trees.output == first]], 1, dtype=dtype)
        totals[:, outputs] = terms.cumsum(axis=1)[:, -1]
    if model.isolation is not None and not as_margins:
        return 2 ** -(totals / (response.divisor * model.isolation.usual_depth))
    margins = totals / response.divisor.astype(dtype)
    return margins if as_margins else apply_link(response.link, response.link_scale, margins)


def labels_of(model: Model, indexes: NDArray[np.int64]) -> NDArray[Any]:
    """What the training library's `predict` gives for (rows, targets) class indexes."""
    labels = [classes[indexes[:, target]] for target, classes in enumerate(model.classes)]
    return labels[0] if len(labels) == 1 else np.stack(labels, axis=1)


def _is_thresholded(model: Model) -> bool:
    return model.task is Task.BINARY or (model.ensemble.n_outputs == 1 and model.task is not Task.MULTICLASS)


def _by_target(model: Model, scores: Array) -> Array:
    n_targets = max(1, len(model.classes))
    return scores.reshape(len(scores), n_targets, scores.shape[1] // n_targets)
