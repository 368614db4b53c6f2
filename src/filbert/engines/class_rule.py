"""Picks classes from an engine's margins wherever rounding cannot change the pick.

The rule is stated once, in the operations of a Program. `gpu/kernels/classes.cu` applies it in the launch that scores.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from filbert.ir.operations import join, largest, leaders, total
from filbert.ir.values import Cells
from filbert.model.ensemble import Doubles


class Criterion(IntEnum):
    """What is compared. The GPU's kernel switches on these numbers."""

    EACH = 0
    """Each margin with the boundary, for a target of its own."""
    SECOND = 1
    """The second of two margins with the boundary."""
    DIFFERENCE = 2
    """The second margin less the first, with the boundary."""
    LARGEST = 3
    """Each target's margins with each other."""


class Classes(NamedTuple):
    chosen: Any
    """(rows, targets), where the rows are."""
    near_ties: NDArray[Any]
    """The rows for which `chosen` means nothing."""


@dataclass(frozen=True, eq=False)
class ClassRule:
    """Margins are first multiplied by `sign`, and each may be off by the row's error.

    Against a boundary, class 0 is certain below `low` and class 1 above `high`. The LARGEST margin is certain to win
    if it lies between those two, and leads the next by `lead`. NaN is never certain.
    """

    comparison: Criterion
    n_targets: int
    sign: float
    low: float
    high: float
    lead: float
    error: float
    """Between an engine's margin and the training library's."""
    error_in_order: float
    """What stays of it once the GPU has added a row's trees in the library's own order and precision."""
    error_per_base: float
    """More, for each unit of the row's largest finite base margin."""
    error_per_cell: Doubles | None
    """More, for each unit of each feature, if the leaves are linear."""
    counts_votes: bool = False
    """Whether, with no base margin, an engine's margins are in just the same order as the training library's values."""

    def row_error(self, rows: Cells, base: Cells | None) -> Any:
        """Of each row's margins."""
        error: Any = self.error
        if base is not None:
            error = error + self.error_per_base * largest(np.where(np.isfinite(base), np.abs(base), 0))
        if self.error_per_cell is not None:
            error = error + total(np.fmax(np.abs(rows) * self.error_per_cell, 0))
        return error

    def decide(self, margins: Cells, rows: Cells, base: Cells | None) -> tuple[Cells, Cells]:
        """(rows, targets) class indexes, and whether each is in doubt."""
        error = 0.0 if self.counts_votes and base is None else self.row_error(rows, base)
        decide = self._largest if self.comparison is Criterion.LARGEST else self._side
        chosen, is_certain = decide(margins if self.sign > 0 else -margins, error)
        return chosen.astype(np.int64), ~is_certain

    def classes(self, margins: NDArray[Any], rows: NDArray[Any], base: Doubles | None) -> Classes:
        with np.errstate(over="ignore", invalid="ignore"):
            chosen, is_doubtful = self.decide(margins, rows, base)
        return Classes(chosen, np.flatnonzero(is_doubtful if self.n_targets == 1 else is_doubtful.any(axis=1)))

    def _side(self, margins: Cells, error: Any) -> tuple[Cells, Cells]:
        margins = margins.astype(np.float64)
        if self.comparison is Criterion.SECOND:
            margins = margins[:, 1:]
        elif self.comparison is Criterion.DIFFERENCE:
            margins, error = margins[:, 1:] - margins[:, :1], 2 * error
        above = margins > self.high + error
        return above, above | (margins < self.low - error)

    def _largest(self, margins: Cells, error: Any) -> tuple[Cells, Cells]:
        run = margins.shape[1] // self.n_targets
        found = join(*(leaders(margins[:, first : first + run]) for first in range(0, margins.shape[1], run)))
        place, top, second = (found[:, at::3] for at in range(3))
        return place, (top - second >= 2 * error + self.lead) & (top > self.low + error) & (top < self.high - error)
