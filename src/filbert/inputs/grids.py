"""Numbers that lie by column, and what an engine may offer to make rows of them."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from filbert.inputs.blocks import Blocks

Selector = slice | NDArray[np.intp]


class Grid(NamedTuple):
    inputs: Selector
    cells: NDArray[Any]
    """(columns, rows), of any real dtype and with any strides."""
    within: Selector = slice(None)
    """The place of each input among those columns."""


class Gatherer(Protocol):
    """A quicker way than NumPy's to the same answers, for a model whose splits read its inputs."""

    def takes(self, n_rows: int) -> bool:
        """Whether to ask for `blocks` of so many rows."""

    def blocks(self, grids: Sequence[Grid], n_rows: int, dtype: np.dtype[Any], rounds: bool) -> Blocks:
        """With `rounds`, all but native float64 goes by way of float32. An input that no tree reads may be 0."""

    def listed(self, rows: Sequence[Any]) -> NDArray[np.float64] | None:
        """Lists of numbers as a matrix, or None to leave them to NumPy."""


def selector(places: list[int]) -> Selector:
    """A slice where one will do, since that copies nothing."""
    run = range(places[0], places[0] + len(places))
    return slice(run.start, run.stop) if places == list(run) else np.array(places, np.intp)
