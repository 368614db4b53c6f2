"""Rows are converted a block at a time, so that memory does not grow with their number."""

from collections.abc import Iterator
from typing import Any

from numpy.typing import NDArray

BLOCK_CELLS = 1 << 22
BLOCK_ROWS = 1 << 17
"""For narrow rows, whose answers can be far wider than they are."""

Blocks = Iterator[NDArray[Any]]


def rows_per_block(n_features: int) -> int:
    return max(1, min(BLOCK_CELLS // n_features, BLOCK_ROWS))


def block_slices(n_rows: int, n_features: int) -> Iterator[slice]:
    """At least one, so that even no rows get an answer of the right shape."""
    step = rows_per_block(n_features)
    return (slice(start, min(start + step, n_rows)) for start in range(0, max(1, n_rows), step))
