"""Features that are looked up by a hash of several cells, as CatBoost's counters and one-hot splits are.

A combination's elements are the hashes of some categories, then the outcomes of some tests as 0 or 1. Its key starts
at 0, and takes each element `v` as `key = M * (key + M * v)`, modulo 2**64. That is a weighted sum of the elements.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from filbert.ir.program import COUNTERS
from filbert.ir.values import Cells, Value
from filbert.model.derivation import Credits, Dtypes
from filbert.model.ensemble import Reading

Keys = NDArray[np.uint64]

MULTIPLIER = 0x4906BA494954CB65
NO_KEY = np.uint64(2**64 - 1)
"""No table holds it."""
NO_HASH = 1 << 40
"""Stands for a missing category, which is then like one that training never saw."""


class Hash(NamedTuple):
    """The signed 32-bit hash that is an input's code."""

    input: int

    def read(self, cells: NDArray[Any]) -> NDArray[Any]:
        return np.where(np.isnan(cells), NO_HASH, cells).astype(np.int64)


class Equals(NamedTuple):
    input: int
    code: int

    def read(self, cells: NDArray[Any]) -> NDArray[Any]:
        return cells == self.code


class Above(NamedTuple):
    """Compares in float32."""

    input: int
    border: float
    if_missing: bool

    def read(self, cells: NDArray[Any]) -> NDArray[Any]:
        return np.where(np.isnan(cells), self.if_missing, cells.astype(np.float32) > np.float32(self.border))


Element = Hash | Equals | Above


@dataclass(frozen=True, eq=False)
class Lookup:
    elements: tuple[Element, ...]
    keys: Keys
    """Ascending, and ending in NO_KEY."""
    values: NDArray[np.float32]
    """(keys, features). The last row is for every key that the table lacks."""
    features: tuple[int, ...]
    """The feature that each column of values adds to."""

    @property
    def categorical_inputs(self) -> tuple[int, ...]:
        return tuple(element.input for element in self.elements if isinstance(element, Hash))

    def read(self, inputs: NDArray[Any]) -> NDArray[np.float32]:
        key = np.zeros(len(inputs), np.uint64)
        for element, weight in zip(self.elements, weights(len(self.elements)), strict=True):
            key += element.read(inputs[:, element.input]).astype(np.uint64) * weight
        return self.values_for(key)

    def values_for(self, keys: Keys) -> NDArray[np.float32]:
        place = np.searchsorted(self.keys, keys)
        return self.values[np.where(self.keys[place] == keys, place, -1)]


@dataclass(frozen=True, eq=False)
class Counters:
    """The matrix that splits read: some inputs as they are, then the features that look-ups add up to."""

    numbers: tuple[int, ...]
    lookups: tuple[Lookup, ...]
    """Those that add to one feature have the same categorical inputs."""
    n_features: int

    @property
    def reading(self) -> Reading:
        return Reading(float32=True)

    @property
    def credits(self) -> Credits:
        """CatBoost shares a combination's SHAP value among its categories, and gives none of it to its tests."""
        inputs = {feature: lookup.categorical_inputs for lookup in self.lookups for feature in lookup.features}
        return Credits.evenly([*((number,) for number in self.numbers), *map(inputs.__getitem__, sorted(inputs))])

    @property
    def needed(self) -> tuple[int, ...]:
        return tuple(sorted({*self.numbers, *(part.input for lookup in self.lookups for part in lookup.elements)}))

    def derive(self, rows: Cells, dtypes: Dtypes, misfits: Cells | None = None) -> Cells:
        if isinstance(rows, Value):
            return Value.of(COUNTERS, self.n_features, np.float64, rows, counters=self)
        features = np.zeros((self.n_features, len(rows)), np.float32)
        with np.errstate(over="ignore"):
            features[: len(self.numbers)] = rows[:, self.numbers].T
            for lookup in self.lookups:
                for feature, values in zip(lookup.features, lookup.read(rows).T, strict=True):
                    features[feature] += values
        return np.ascontiguousarray(features.T, np.float64)


def weights(n_elements: int) -> Keys:
    return np.array([pow(MULTIPLIER, n_elements + 1 - place, 2**64) for place in range(n_elements)], np.uint64)


def keys_of_hashes(hashes: NDArray[Any]) -> Keys:
    """For a combination of one category and nothing else."""
    return hashes.astype(np.int64).astype(np.uint64) * weights(1)


def hashes_of_keys(keys: Keys) -> NDArray[np.int64]:
    """The inverse of `keys_of_hashes`."""
    return (keys * np.uint64(pow(MULTIPLIER, -2, 2**64))).astype(np.int64)
