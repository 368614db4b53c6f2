"""Rows for checking and timing a forest when there are no real ones. Training puts thresholds where the data is."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.model.ensemble import Ensemble, ragged_take, starts_of

_DISTINCT_CELLS = 1 << 19
_LARGEST_THRESHOLD = 1e30
"""Libraries write larger ones to mean infinity."""


def plausible_rows(ensemble: Ensemble, n_rows: int, dtype: Any = np.float32) -> NDArray[Any]:
    """Each number lies between two neighbouring thresholds, and each category is one that a split names."""
    rng = np.random.default_rng(0)
    n_distinct = min(n_rows, max(1024, _DISTINCT_CELLS // ensemble.n_features))
    below, above = _neighbouring_thresholds(ensemble, n_distinct, rng)
    rows = _as_rows(ensemble, below + rng.random(below.shape) * (above - below), dtype, rng)
    return np.resize(rows, (n_rows, ensemble.n_features))


def probe_rows(ensemble: Ensemble, n_rows: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    """The likeliest to be misread: numbers just beside thresholds, and a share of missing and tiny cells."""
    rng = np.random.default_rng(0)
    thresholds = _neighbouring_thresholds(ensemble, n_rows, rng)[1].astype(dtype)
    sides = rng.choice([-np.inf, np.inf], thresholds.shape).astype(dtype)
    rows = _as_rows(ensemble, np.nextafter(thresholds, sides), dtype, rng)
    with np.errstate(over="ignore"):
        odd = np.array([np.nan, ensemble.reading.missing_value, 0.0, -0.0, 1e-45, -1e-45, -1.0]).astype(dtype)
    cells = rng.integers(rows.size, size=rows.size // 8)
    rows.flat[cells] = rng.choice(odd, len(cells))
    return rows


def _neighbouring_thresholds(ensemble: Ensemble, n_rows: int, rng: np.random.Generator) -> tuple[Any, Any]:
    """(rows, columns) ends of gaps, drawn evenly from each column's. Those before the first and past the last count."""
    nodes, n_columns = ensemble.nodes, len(ensemble.columns.feature)
    numeric = (nodes.column >= 0) & (np.abs(nodes.threshold) < _LARGEST_THRESHOLD)
    column, threshold = nodes.column[numeric], nodes.threshold[numeric]
    order = np.lexsort((threshold, column))
    is_new = (np.diff(column[order], prepend=-1) != 0) | (np.diff(threshold[order], prepend=0) != 0)
    counts, cuts = np.bincount(column[order][is_new], minlength=n_columns), np.append(threshold[order][is_new], 0)
    first = starts_of(counts)[:-1]
    last = first + np.maximum(counts - 1, 0)
    outer_gap = np.where(counts > 1, (cuts[last] - cuts[first]) / np.maximum(counts, 1), 1)
    gap = rng.integers(counts + 1, size=(n_rows, n_columns))
    below = np.where(gap == 0, cuts[first] - outer_gap, cuts[np.maximum(first + gap - 1, 0)])
    return below, np.where(gap == counts, cuts[last] + outer_gap, cuts[first + gap])


def _as_rows(ensemble: Ensemble, numbers: NDArray[Any], dtype: Any, rng: np.random.Generator) -> NDArray[Any]:
    nodes, columns, sets = ensemble.nodes, ensemble.columns, ensemble.category_sets
    rows = np.zeros((len(numbers), ensemble.n_features), dtype)
    rows[:, columns.feature] = numbers
    by_category = np.flatnonzero(nodes.category_set >= 0)
    for column in np.flatnonzero(columns.categorical):
        own_sets = np.unique(nodes.category_set[by_category[nodes.column[by_category] == column]])
        named = np.union1d(sets.members[ragged_take(sets.start, own_sets)[1]], [0])
        rows[:, columns.feature[column]] = rng.choice(named, len(rows))
    return rows
