"""CatBoost's counters ("CTRs"): from the counts that training kept to the value that splits see for each key."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from filbert.errors import UnsupportedModelError
from filbert.model.assembly import require
from filbert.model.counters import NO_KEY, Keys

KINDS = ("Borders", "Buckets", "BinarizedTargetMeanValue", "FloatTargetMeanValue", "Counter", "FeatureFreq")
"""In the order that the binary format numbers them."""
MEANS, FREQUENCIES = KINDS[2:4], KINDS[4:]


class Combination(NamedTuple):
    """Features go by their index among those of their own type."""

    categories: tuple[int, ...]
    borders: tuple[tuple[int, float], ...] = ()
    """(float feature, border)"""
    one_hot_values: tuple[tuple[int, int], ...] = ()
    """(categorical feature, hash)"""


class Counted(NamedTuple):
    """What a table counts. Counters that differ only in their priors or target border share a table."""

    combination: Combination
    kind: str
    binarization: int = 0
    """Which of the model's ways to cut the target into classes."""


@dataclass(frozen=True, eq=False)
class Counter:
    counted: Counted
    target_border: int
    prior_numerator: float
    prior_denominator: float
    shift: float
    scale: float
    borders: NDArray[np.float32]

    @property
    def settings(self) -> tuple[float, ...]:
        return self.target_border, self.prior_numerator, self.prior_denominator, self.shift, self.scale


@dataclass(frozen=True, eq=False)
class CountTable:
    keys: Keys
    counts: NDArray[Any]
    """For each key: a sum and a count for MEANS, one count for FREQUENCIES, or else a count for each class."""
    denominator: int
    """For FREQUENCIES."""


def check_kind(kind: Any) -> str:
    if kind not in KINDS:
        raise UnsupportedModelError(f"CatBoost's counters of type {kind!r:.40} are not supported")
    return str(kind)


def tabulate(table: CountTable, counters: list[Counter]) -> tuple[Keys, NDArray[np.float32]]:
    """The keys of a `Lookup` for counters that share a table, and the (counters, keys) values."""
    order = np.argsort(table.keys)
    keys = np.append(table.keys[order], NO_KEY)
    require((keys[:-1] < keys[1:]).all(), "a counter's table holds a key twice")
    counts = np.zeros((len(keys), table.counts.shape[1]), table.counts.dtype)
    counts[:-1] = table.counts.take(order, axis=0)
    values = np.empty((len(counters), len(keys)), np.float32)
    with np.errstate(all="ignore"):
        for place, counter in enumerate(counters):
            good, total = (np.float32(part) for part in _good_and_total(counter, counts, table.denominator))
            share = (good + np.float32(counter.prior_numerator)) / (total + np.float32(counter.prior_denominator))
            values[place] = (share + np.float32(counter.shift)) * np.float32(counter.scale)
    return keys, values


def _good_and_total(counter: Counter, counts: NDArray[Any], denominator: int) -> tuple[Any, Any]:
    kind, border, width = counter.counted.kind, counter.target_border, counts.shape[1]
    if kind in MEANS or kind in FREQUENCIES:
        require(width == (2 if kind in MEANS else 1), f"the table of a {kind} counter has {width} numbers for a key")
        return counts[:, 0], counts[:, 1] if kind in MEANS else denominator
    require(0 <= border < width, f"a {kind} counter has target border {border}, for {width} classes")
    # These are matrix products because NumPy is slow to sum short rows.
    total = counts @ np.ones(width, counts.dtype)
    if kind == "Buckets":
        return counts[:, border], total
    require(width >= 2, "the table of a Borders counter has one class")
    return counts @ (np.arange(width) > (border if width > 2 else 0)).astype(counts.dtype), total
