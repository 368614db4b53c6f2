"""Cells and thresholds as keys: signed integers in the order of the floats they stand for.

Keys have 32 bits, or 64 for float64 rows on a model that does not round them. A NaN threshold,
which no value reaches, is the largest key. A set of categories is a list of thresholds, its edges:
a value is in the set if it reaches an odd number of them.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.engines.cpu.cell_layout import LAST_KEY32, LAST_KEY64, CellLayout
from filbert.model.ensemble import ZERO_BAND, Bools, Doubles, Ensemble, Offsets, float32_thresholds, starts_of


def plan_cells(ensemble: Ensemble, dtype: np.dtype[Any]) -> CellLayout:
    columns, double_rows = ensemble.columns, dtype == np.float64
    wide_keys = double_rows and not ensemble.reading.float32
    with np.errstate(over="ignore"):
        missing_value = float((np.float64 if wide_keys else np.float32)(ensemble.reading.missing_value))
    zero_band = np.where(columns.zero_is_missing, ZERO_BAND, -1)
    return CellLayout(
        ensemble.n_features, len(columns.feature), columns.feature, zero_band, missing_value, double_rows, wide_keys
    )


def threshold_keys(thresholds: Doubles, wide: bool) -> NDArray[np.int64]:
    """Keys for which `key of x >= key` means `x >= threshold`."""
    floats = thresholds if wide else float32_thresholds(thresholds)
    bits, last = floats.view(np.int64 if wide else np.int32).astype(np.int64), LAST_KEY64 if wide else LAST_KEY32
    keys = np.where(bits < 0, bits ^ last, bits)
    # Both zeros must reach a threshold of zero, so it takes the key of -0.0.
    return np.where(np.isnan(floats), last, np.where(keys == 0, -1, keys))


def set_edges(ensemble: Ensemble, wide: bool) -> tuple[Offsets, NDArray[np.int64]]:
    """Where each category set's edges start, and their ascending keys."""
    sets = ensemble.category_sets
    members = sets.members.astype(np.int64)
    owner = np.repeat(np.arange(len(sets.start) - 1), np.diff(sets.start))
    bounds = np.stack([members, members + 1], axis=1)
    keys = threshold_keys(np.where(bounds == 0, ensemble.reading.category_floor, bounds), wide)
    # Past 2**24 there are categories that no float32 falls in. Neighbours that touch have no edge between them.
    is_reached = keys[:, 0] < keys[:, 1]
    keys, owner = keys[is_reached], owner[is_reached]
    is_edge = np.ones(keys.shape, np.bool_)
    is_edge[1:, 0] = is_edge[:-1, 1] = (keys[1:, 0] != keys[:-1, 1]) | (np.diff(owner) != 0)
    return starts_of(is_edge.sum(axis=1))[starts_of(is_reached)[sets.start]], keys[is_edge]


def sets_by_rank(
    edge_set: Offsets, edge_rank: Offsets, takes_missing: Bools, n_ranks: int, word: type[np.unsignedinteger]
) -> NDArray[np.unsignedinteger]:
    """(ranks, words): a bit for each set, if it holds a value that reaches so many edges. The last rank is missing."""
    bits, missing_sets = 8 * np.dtype(word).itemsize, np.flatnonzero(takes_missing)
    members = np.zeros((n_ranks, -(-len(takes_missing) // bits)), word)
    np.bitwise_xor.at(members, (edge_rank + 1, edge_set // bits), word(1) << (edge_set % bits).astype(word))
    np.bitwise_xor.accumulate(members[:-1], axis=0, out=members[:-1])
    np.bitwise_xor.at(members[-1], missing_sets // bits, word(1) << (missing_sets % bits).astype(word))
    return members


def distinct(*fields: NDArray[Any]) -> tuple[Offsets, Offsets]:
    """One place for each distinct combination of the fields, in sorted order, and each place's combination."""
    order = np.lexsort(fields[::-1])
    is_new = np.arange(len(order)) == 0
    for field in fields:
        is_new[1:] |= field[order[1:]] != field[order[:-1]]
    combination = np.empty(len(order), np.int64)
    combination[order] = np.cumsum(is_new) - 1
    return order[is_new], combination
