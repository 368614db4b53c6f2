"""How a sample's cells were spread in each column, and how far other rows have drifted from that."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

MOST_MARKS = 12
LEAST_SHARE = 0.001
"""A smaller share counts as this, so that an empty bin has a finite PSI. `ops/alerts.yaml` has the same."""


@dataclass(frozen=True)
class Distribution:
    """One input's bins. The last holds the missing cells."""

    place: int
    is_category: bool
    marks: tuple[float, ...]
    """For numbers, the rising edge at which each bin after the first starts.

    For categories, the code that each of those bins holds. The first then holds all the others.
    """
    counts: tuple[int, ...]
    n_rare: int = 0
    """The cells whose category was unseen or came only once. By Good and Turing, about as many new ones are unseen."""

    def count(self, cells: NDArray[np.float64]) -> NDArray[np.int64]:
        """Of numbers or codes, with NaN for what is missing. `backend/native/tally.c` does the same."""
        ordered = np.sort(cells)
        starts = ordered.searchsorted([*self.marks, np.nan])
        ends = ordered.searchsorted(self.marks, "right") if self.is_category else starts[1:]
        marked = ends - starts[:-1]
        return np.array([starts[-1] - marked.sum(), *marked, len(cells) - starts[-1]], np.int64)

    def shares_beside(self, counts: NDArray[Any], n_unseen: int = 0) -> NDArray[np.float64]:
        """(2, bins): the sample's and other rows'. Any unseen cells leave the first bin for a further one."""
        shares = np.array([shares_of(self.counts), shares_of(counts)])
        if not n_unseen:
            return shares
        unseen = n_unseen / np.sum(counts)
        shares = np.column_stack([shares, [min(unseen, self.n_rare / sum(self.counts)), unseen]])
        shares[:, 0] -= shares[:, -1]
        return shares


Baseline = tuple[Distribution, ...]
"""The columns that trees split on most often come first."""


def shares_of(counts: Any) -> NDArray[np.float64]:
    return np.divide(counts, np.sum(counts))


def psi_terms(shares: NDArray[np.float64]) -> NDArray[np.float64]:
    """Each bin's part of the population stability index."""
    expected, actual = np.maximum(shares, LEAST_SHARE)
    return (actual - expected) * np.log(actual / expected)
