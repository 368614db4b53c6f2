"""From a model's values to its classes, as the training library decides them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.engines.protocol import Array
from filbert.links import apply_link
from filbert.model import Model, Task

TIE_WIDTH = 1e-4
"""Values this close to a decision boundary could fall either way by the order of summation alone."""


def class_indexes(model: Model, values: Array, threshold: float) -> Array:
    """(rows, targets) class indexes. Uses array methods alone, so it serves device arrays too."""
    if _is_thresholded(model):
        return (values > threshold).astype(np.int64)
    return _by_target(model, values).argmax(axis=2)


def near_ties(model: Model, values: Array, threshold: float) -> Array:
    """The rows whose class rounding could change."""
    if _is_thresholded(model):
        return (abs(values - threshold) <= TIE_WIDTH).any(axis=1).nonzero()[0]
    grouped = _by_target(model, values)
    contenders = (grouped >= grouped.max(axis=2, keepdims=True) - TIE_WIDTH).sum(axis=2)
    return (contenders > 1).any(axis=1).nonzero()[0]


def settle_ties(model: Model, per_tree: NDArray[Any], base: NDArray[Any], threshold: float) -> NDArray[np.int64]:
    """Class indexes from (rows, trees, width) leaf values, summed in the training library's order and precision."""
    ensemble, response = model.ensemble, model.ensemble.response
    dtype = np.float32 if response.sums_in_float32 else np.float64
    margins = np.array(np.broadcast_to(base, (len(per_tree), ensemble.n_outputs)), dtype)
    for first in np.unique(ensemble.trees.output):
        outputs = slice(first, first + ensemble.leaf_width)
        start = (margins[:, None, outputs] * response.divisor[outputs]).astype(dtype)
        terms = np.concatenate([start, per_tree[:, ensemble.trees.output == first].astype(dtype)], axis=1)
        margins[:, outputs] = terms.cumsum(axis=1)[:, -1] / response.divisor[outputs]
    return class_indexes(model, apply_link(response.link, response.link_scale, margins), threshold)


def labels_of(model: Model, indexes: NDArray[np.int64]) -> NDArray[Any]:
    """What the training library's `predict` gives for (rows, targets) class indexes."""
    labels = [classes[indexes[:, target]] for target, classes in enumerate(model.classes)]
    return labels[0] if len(labels) == 1 else np.stack(labels, axis=1)


def _is_thresholded(model: Model) -> bool:
    return model.task is Task.BINARY or model.ensemble.n_outputs == 1


def _by_target(model: Model, values: Array) -> Array:
    n_targets = max(1, len(model.classes))
    return values.reshape(len(values), n_targets, values.shape[1] // n_targets)
