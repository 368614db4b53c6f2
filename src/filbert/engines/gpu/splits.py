"""Packs the split rule for rows of one dtype. `kernels/splits.cu` is the other half."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.engines.gpu.sources import Macros
from filbert.engines.gpu.tables import Fields
from filbert.model import limits
from filbert.model.ensemble import ZERO_BAND, CategorySets, Doubles, Ensemble, float32_thresholds

Words = NDArray[np.uint32]

_TOP_FLAG, _CATEGORICAL = np.uint32(1 << 31), np.uint32(1 << 30)
_LARGEST_BITSET_WORDS = 128
"""A set that would need more, and has fewer members than words, is stored as its members."""


class PackedSplits:
    """For every node of the ensemble, the `bound` and the `test` (flags and column) that the kernels compare."""

    def __init__(self, ensemble: Ensemble, dtype: np.dtype[Any]) -> None:
        self._ensemble, self._dtype = ensemble, dtype
        self.wide_keys = dtype == np.float64 and not ensemble.reading.float32
        self.key_bytes = 8 if self.wide_keys else 4
        nodes, sets = ensemble.nodes, ensemble.category_sets
        self._small_sets = sets.members.max(initial=0) < 30
        set_bounds, self._set_table = _masks(sets) if self._small_sets else _set_table(sets)

        by_category = nodes.category_set >= 0
        missing_left = ~nodes.missing_right & (nodes.column >= 0)
        # Keys are whole numbers, so `key >= t` is `key > t - 1`. The kernel adds `missing_left` to both sides.
        self.bound = self._threshold_keys(nodes.threshold) - ~missing_left
        self.bound[by_category] = set_bounds[nodes.category_set[by_category]]
        self.test: Words = (
            nodes.column.clip(0).astype(np.uint32) | missing_left * _TOP_FLAG | by_category * _CATEGORICAL
        )

    def macros(self) -> Macros:
        any_sets = self._ensemble.columns.categorical.any()
        return {
            "REAL": "float" if self._dtype == np.float32 else "double",
            "WIDE_KEYS": int(self.wide_keys),
            "SET_MASKS": int(any_sets and self._small_sets),
            "SET_TABLE": int(not self._small_sets),
        }

    def reader(self) -> Fields:
        """`Reader` in splits.cu, as the member `reader`."""
        columns, reading = self._ensemble.columns, self._ensemble.reading
        words = columns.feature.astype(np.uint32) | columns.zero_is_missing * _TOP_FLAG
        floor = max(reading.category_floor, np.nextafter(-1, 0))
        keys = self._threshold_keys(np.array([ZERO_BAND, floor, limits.MAX_CATEGORY + 1])).astype(np.uint64)
        return {
            "reader.columns": words | columns.categorical * _CATEGORICAL,
            "reader.sets": self._set_table,
            "reader.missing_value": np.uint64(self._keys(np.array([reading.missing_value]))[0]),
            "reader.zero_band": keys[0],
            "reader.category_floor": keys[1],
            "reader.category_stop": keys[2],
            "reader.n_features": np.uint32(self._ensemble.n_features),
            "reader.n_columns": np.uint32(len(words)),
        }

    def _threshold_keys(self, thresholds: Doubles) -> NDArray[np.unsignedinteger[Any]]:
        return self._keys(thresholds if self.wide_keys else float32_thresholds(thresholds))

    def _keys(self, values: NDArray[Any]) -> NDArray[np.unsignedinteger[Any]]:
        """As `key_of` makes them, but that NaN gets a key above every number's and below MISSING."""
        with np.errstate(over="ignore"):
            bits = values.astype(f"f{self.key_bytes}").view(f"u{self.key_bytes}")
        key = bits.dtype.type
        zero = key(1 << (8 * self.key_bytes - 1))
        magnitude = bits & ~zero
        return np.where(np.isnan(values), ~key(1), np.where(bits >= zero, zero - magnitude, zero + magnitude))


def _masks(sets: CategorySets) -> tuple[Words, Words]:
    """Each set as the mask that `goes_right` describes, and no table."""
    masks = np.full(len(sets.start) - 1, 2, np.uint32)
    owner = np.repeat(np.arange(len(masks)), np.diff(sets.start))
    np.bitwise_or.at(masks, owner, np.uint32(4) << sets.members.astype(np.uint32))
    return masks, np.empty(0, np.uint32)


def _set_table(sets: CategorySets) -> tuple[Words, Words]:
    """Each set's offset, and the table of them all."""
    sizes = np.diff(sets.start)
    owner = np.repeat(np.arange(len(sizes)), sizes)
    members = sets.members.astype(np.uint32)
    n_words = np.where(sizes > 0, members[sets.start[1:] - 1] // 32 + 1, 0)
    is_sorted = n_words > np.maximum(sizes, _LARGEST_BITSET_WORDS)
    lengths = np.where(is_sorted, sizes, n_words)
    offsets = np.cumsum(lengths + 1) - lengths - 1
    table = np.zeros((lengths + 1).sum(), np.uint32)
    table[offsets] = lengths.astype(np.uint32) | is_sorted * _TOP_FLAG
    listed = is_sorted[owner]
    place = np.where(listed, np.arange(len(members)) - sets.start[owner], members // 32)
    np.bitwise_or.at(table, offsets[owner] + 1 + place, np.where(listed, members, np.uint32(1) << members % 32))
    return offsets.astype(np.uint32), table
