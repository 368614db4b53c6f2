"""Rows are converted a block at a time, so that memory does not grow with their number."""

from collections.abc import Iterator
from typing import Any

from numpy.typing import NDArray

BLOCK_CELLS = 1 << 22

Blocks = Iterator[NDArray[Any]]


def block_slices(n_rows: int, n_features: int) -> Iterator[slice]:
    """At least one, so that even no rows get an answer of the right shape."""
    step = max(1, BLOCK_CELLS // n_features)
    return (slice(start, min(start + step, n_rows)) for start in range(0, max(1, n_rows), step))
