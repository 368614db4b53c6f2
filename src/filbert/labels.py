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
from filbert.ensemble import Doubles, Ensemble, Ints
from filbert.errors import ConfigError
from filbert.links import Link, apply_link
from filbert.model import Decision, Model, Task

TIE_WIDTH = 1e-4
"""Scores this close to a decision boundary could fall either way by the order of summation alone."""


class _Threshold(Decision):
    """A caller's own boundary, which also applies to the second of two class probabilities."""


class LeafFinder:
    """From the leaf numbers that an engine reports back to the leaves' values, unrounded."""

    def __init__(self, ensemble: Ensemble) -> None:
        self._values = ensemble.leaves.value
        self._tree_keys = np.arange(ensemble.n_trees, dtype=np.int64) << 32
        keys = np.repeat(self._tree_keys, np.diff(ensemble.leaf_start)) + ensemble.leaves.number
        self._order = np.argsort(keys, kind="stable").astype(np.int32)
        self._keys = keys[self._order]

    def values(self, numbers: Ints) -> Doubles:
        """(rows, trees, width) values for (rows, trees) numbers."""
        return self._values[self._order[np.searchsorted(self._keys, self._tree_keys + numbers)]]


def decision_for(model: Model, threshold: float | None) -> Decision:
    """The model's own rule, unless a threshold is given and the model has two classes to put it between."""
    if threshold is None:
        return model.decision
    if not isinstance(threshold, Real) or math.isnan(threshold):
        raise ConfigError(f"threshold is {threshold!r}; expected a number")
    has_two_columns = [len(labels) for labels in model.classes] == [2]
    return _Threshold(boundary=float(threshold)) if _has_lone_scores(model) or has_two_columns else model.decision


def class_indexes(model: Model, scores: Array, decision: Decision) -> Array:
    """(rows, targets) class indexes. Uses array methods alone, so it serves device arrays too."""
    lone = _lone_scores(model, scores, decision)
    if lone is None:
        return _by_target(model, scores).argmax(axis=2)
    return (lone >= decision.boundary if decision.inclusive else lone > decision.boundary).astype(np.int64)


def largest_margin(ensemble: Ensemble) -> float:
    """A bound on the size of any sum of the base and the plain leaves."""
    per_tree = ensemble.largest_leaves()
    return float(np.abs(ensemble.response.base).max() + per_tree.sum() / ensemble.response.divisor.min())


def regression_tie_width(ensemble: Ensemble, largest: float, boundary: float) -> float:
    """A regressor's values may have any size, and float32's rounding grows with the sums, up to `largest`."""
    share = 2.0**-22 * math.sqrt(ensemble.n_trees + 1)
    if ensemble.response.link is Link.IDENTITY:
        return max(TIE_WIDTH, share * (largest + abs(boundary)))
    return max(TIE_WIDTH, share * (largest + 1) * max(1, abs(boundary)))


def near_ties(model: Model, scores: Array, decision: Decision, width: float) -> Array:
    """The rows whose class a rounding error of this width could change."""
    lone = _lone_scores(model, scores, decision)
    if lone is not None:
        return (abs(lone - decision.boundary) <= width).any(axis=1).nonzero()[0]
    grouped = _by_target(model, scores)
    contenders = (grouped >= grouped.max(axis=2, keepdims=True) - width).sum(axis=2)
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
    if as_margins:
        return margins
    if response.sums_in_float32 and response.link in (Link.SIGMOID, Link.SOFTMAX, Link.EXP):
        return _float32_values(response.link, margins * np.float32(response.link_scale))
    return apply_link(response.link, response.link_scale, margins)


def labels_of(model: Model, indexes: NDArray[np.int64]) -> NDArray[Any]:
    """What the training library's `predict` gives for (rows, targets) class indexes."""
    labels = [classes[indexes[:, target]] for target, classes in enumerate(model.classes)]
    return labels[0] if len(labels) == 1 else np.stack(labels, axis=1)


def _float32_values(link: Link, margins: NDArray[np.float32]) -> NDArray[np.float32]:
    """As C computes them. NumPy's float32 `exp` is a bit or two less exact, which is enough to move a tie."""
    exponents = -margins if link is Link.SIGMOID else margins
    if link is Link.SOFTMAX:
        exponents = margins - margins.max(axis=1, keepdims=True)
    with np.errstate(over="ignore"):
        powers = np.exp(exponents, dtype=np.float64).astype(np.float32)
    if link is Link.EXP:
        return powers
    if link is Link.SIGMOID:
        return np.float32(1) / (np.float32(1) + powers)
    return powers / powers.sum(axis=1, keepdims=True, dtype=np.float64).astype(np.float32)


def _has_lone_scores(model: Model) -> bool:
    return model.task is Task.BINARY or (model.ensemble.n_outputs == 1 and model.task is not Task.MULTICLASS)


def _lone_scores(model: Model, scores: Array, decision: Decision) -> Array | None:
    """The scores to compare with the boundary, or None where the largest wins."""
    if _has_lone_scores(model):
        return scores
    return scores[:, 1:] if isinstance(decision, _Threshold) else None


def _by_target(model: Model, scores: Array) -> Array:
    n_targets = max(1, len(model.classes))
    return scores.reshape(len(scores), n_targets, scores.shape[1] // n_targets)
