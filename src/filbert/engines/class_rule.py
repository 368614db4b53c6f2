"""Picks classes from an engine's margins wherever rounding cannot change the pick.

`cpu/answers/classes.py` and `gpu/kernels/classes.cu` apply the same rule in kernels.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from filbert.model.ensemble import Doubles


class Criterion(IntEnum):
    """What is compared. Kernels switch on these numbers."""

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
    if it lies between those two, and leads the next by more than `lead`. NaN is never certain.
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
    """What stays of it if the trees are added in the library's own order and precision."""
    error_per_base: float
    """More, for each unit of the row's largest finite base margin."""
    error_per_cell: Doubles | None
    """More, for each unit of each feature, if the leaves are linear."""
    counts_votes: bool = False
    """Whether, with no base margin, outputs with equal margins have equal ones in the training library too."""

    def classes(self, margins: NDArray[Any], rows: NDArray[Any], base: Doubles | None) -> Classes:
        signed = margins if self.sign > 0 else -margins
        if self.comparison is Criterion.EACH and base is None and self.error_per_cell is None:
            # Comparisons raise no warning, and silencing NumPy costs as much as one row's trees.
            chosen, certain = self._side(signed, self.error)
        else:
            with np.errstate(over="ignore", invalid="ignore"):
                decide = self._largest if self.comparison is Criterion.LARGEST else self._side
                chosen, certain = decide(signed, self._row_error(rows, base))
        is_settled: Any = certain if self.n_targets == 1 else certain.all(axis=1)
        return Classes(chosen, (~is_settled).nonzero()[0])

    def _row_error(self, rows: NDArray[Any], base: Doubles | None) -> Any:
        error: Any = self.error
        if base is not None:
            error += self.error_per_base * np.abs(base).max(axis=1, keepdims=True, where=np.isfinite(base), initial=0)
        if self.error_per_cell is not None:
            error += np.nansum(np.abs(rows) * self.error_per_cell, axis=1, keepdims=True)
        return error

    def _side(self, margins: NDArray[Any], error: Any) -> tuple[NDArray[Any], NDArray[Any]]:
        margins = margins.astype(np.float64)
        if self.comparison is Criterion.SECOND:
            margins = margins[:, 1:]
        elif self.comparison is Criterion.DIFFERENCE:
            margins, error = margins[:, 1:] - margins[:, :1], 2 * error
        above = margins > self.high + error
        return above.astype(np.int64), above | (margins < self.low - error)

    def _largest(self, margins: NDArray[Any], error: Any) -> tuple[NDArray[Any], NDArray[Any]]:
        by_target = margins.reshape(len(margins), self.n_targets, margins.shape[1] // self.n_targets)
        top = by_target.max(axis=2).astype(np.float64)
        contenders = (by_target >= (top - (2 * error + self.lead))[:, :, None]).sum(axis=2)
        return by_target.argmax(axis=2), (contenders == 1) & (top > self.low + error) & (top < self.high - error)
