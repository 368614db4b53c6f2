"""How far scores move. A row's shift is the new score less the old, for whichever of its scores moves most."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Doubles = NDArray[np.float64]

PERCENTILES = (50, 90, 99)
_DROPPED_BITS = np.uint64(42)
"""A double's sign, its exponent and ten more bits are its bin, which is then within 0.1% of it at any scale."""


def differences(old: Doubles, new: Doubles) -> Doubles:
    """A score that stays NaN or infinite has not moved. One that becomes so, or stops being so, has without bound."""
    with np.errstate(invalid="ignore", over="ignore"):
        moved = np.where((old == new) | (np.isnan(old) & np.isnan(new)), 0.0, new - old)
    return np.where(np.isnan(moved), np.inf, moved)


class Shifts:
    """Of the rows that both models answer."""

    def __init__(self, names: Sequence[str], limit: float | None) -> None:
        self._names, self._limit = names, math.inf if limit is None else limit
        self.n_rows = self.n_moved = self.n_unbounded = self.n_past_limit = 0
        self._total = self._largest = 0.0
        # Only the pages that are counted in take memory.
        self._bins = np.zeros(1 << (64 - int(_DROPPED_BITS)), np.int64)
        self._n_finite, self._sums = np.zeros(len(names), np.int64), np.zeros((2, len(names)))
        self._largest_by_score = np.zeros(len(names))

    def add(self, old: Doubles, new: Doubles) -> tuple[NDArray[np.intp], Doubles]:
        """For (rows, scores). Gives the score that moves most in each row, and its shift."""
        moved = differences(old, new)
        most = np.abs(moved).argmax(axis=1)
        shifts = moved[np.arange(len(moved)), most]
        bounded = shifts[np.isfinite(shifts)]
        self.n_rows += len(shifts)
        self.n_moved += int(np.count_nonzero(shifts))
        self.n_unbounded += len(shifts) - len(bounded)
        self.n_past_limit += int(np.count_nonzero(np.abs(shifts) > self._limit))
        self._largest = float(np.abs(bounded).max(initial=self._largest))
        bins, counts = np.unique(bounded.view(np.uint64) >> _DROPPED_BITS, return_counts=True)
        self._bins[bins] += counts

        is_finite = np.isfinite(old) & np.isfinite(new)
        self._n_finite += is_finite.sum(axis=0)
        self._largest_by_score = np.maximum(self._largest_by_score, np.abs(moved).max(0, initial=0, where=is_finite))
        with np.errstate(over="ignore", invalid="ignore"):
            self._total += float(np.abs(bounded).sum())
            self._sums += [old.sum(axis=0, where=is_finite), new.sum(axis=0, where=is_finite)]
        return most, shifts

    @property
    def mean_size(self) -> float | None:
        """Of the finite shifts."""
        n_bounded = self.n_rows - self.n_unbounded
        return self._total / n_bounded if n_bounded else None

    def histogram(self) -> tuple[Doubles, NDArray[np.int64]]:
        """The finite shifts, rounded toward 0, and the rows with each."""
        bins = np.flatnonzero(self._bins)
        return (bins.astype(np.uint64) << _DROPPED_BITS).view(np.float64), self._bins[bins]

    def facts(self) -> dict[str, Any]:
        return {
            "rows": self.n_rows,
            "moved": self.n_moved,
            "unbounded": self.n_unbounded,
            "shift": None if self.mean_size is None else self._sizes(),
            "by_score": [self._of_score(score) for score in range(len(self._names))],
        }

    def _sizes(self) -> dict[str, Any]:
        shifts, counts = self.histogram()
        order = np.argsort(np.abs(shifts))
        sizes, ranks = np.abs(shifts)[order], counts[order].cumsum()
        percentiles = {f"p{each}": float(sizes[np.searchsorted(100 * ranks, each * ranks[-1])]) for each in PERCENTILES}
        return {"mean": self.mean_size, **percentiles, "max": self._largest}

    def _of_score(self, score: int) -> dict[str, Any]:
        n_rows = int(self._n_finite[score])
        old, new = (self._sums[:, score] / n_rows).tolist() if n_rows else (None, None)
        largest = float(self._largest_by_score[score]) if n_rows else None
        return {"score": self._names[score], "old_mean": old, "new_mean": new, "max_shift": largest}
