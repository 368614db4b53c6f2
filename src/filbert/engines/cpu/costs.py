"""A rough model of each kernel's time in nanoseconds, which picks the kernel and the number of threads for a batch.

Only ratios matter, and near a crossing point either choice costs about the same.
"""

import copy
import math
from bisect import bisect_left
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from filbert.engines.cpu import work
from filbert.engines.cpu.plans import round_up
from filbert.engines.cpu.prices import PRICES
from filbert.engines.cpu.simd.shapes import BROAD_ROWS, LANES, NARROW_ROWS
from filbert.engines.cpu.simd.target import TARGET
from filbert.engines.cpu.sliced.tree_order import count_conditions
from filbert.engines.cpu.walk.layout import MOST_BLOCK_ROWS
from filbert.model.ensemble import Bools, Ensemble
from filbert.process.first_use import prepared_property

WORK_PER_THREAD = 250_000
"""Less work than this does not repay waking a thread."""
WORK_BETWEEN_SIGNALS = 100_000_000
"""Python sees Ctrl-C only between kernel calls, so a thread gets about this much work a call."""
WORK_UNDER_THE_GIL = 5_000
"""Less is done before another thread could have woken to take the GIL."""
MOST_SHORT_ROWS = 16384
"""Beside a larger batch, a call into Python costs next to nothing, even in a server whose caches it has left."""
CELL_WORK = 1.0
"""What an operation that is not on a forest takes for each cell."""
_KEPT_CHOICES = 64


class Schedule(NamedTuple):
    n_threads: int
    rows_per_call: int
    block_rows: int


class Costs:
    """A batch goes to the bit-sliced kernel or, row by row, to whichever of the other two suits the forest."""

    def __init__(self, ensemble: Ensemble, threads: int) -> None:
        prices, n_conditions = PRICES[TARGET], count_conditions(ensemble)
        abreast, sliced = work.count_abreast(ensemble), work.count_sliced(ensemble, n_conditions)
        walked_row = float(np.dot(work.count_walked(ensemble), prices.walked))
        abreast_row = float(np.dot(abreast, prices.abreast)) if abreast else math.inf
        self.goes_abreast = abreast_row < walked_row
        self._threads, self._lone_row = threads, min(abreast_row, walked_row)
        self._sliced_row = float(np.dot(sliced[0], prices.sliced)) if sliced else math.inf
        self._narrow_block = float(np.dot(sliced[1], prices.narrow)) if sliced else 0.0
        self._broad_block = float(np.dot(sliced[1], prices.broad)) if sliced else 0.0
        self._shap_row = float(ensemble.n_nodes - ensemble.n_trees) * ensemble.leaf_width
        self._shap_block = NARROW_ROWS if ensemble.population is None else BROAD_ROWS
        if ensemble.population is not None:
            self._shap_row += len(ensemble.population.counts) / 4
        self._explains = False
        self.choose = lru_cache(_KEPT_CHOICES)(self._choose)
        """Whether to use the bit-sliced kernel for so many rows, and how to run it or the other."""

    @property
    def ever_slices(self) -> bool:
        return any(self._sliced_time(n_rows) < n_rows * self._lone_row for n_rows in (NARROW_ROWS, BROAD_ROWS))

    @prepared_property
    def slicing(self) -> Bools:
        """Whether a block is sliced, by its number of rows."""
        return np.array([n > 1 and self._sliced_time(n) < n * self._lone_row for n in range(BROAD_ROWS + 1)])

    @property
    def rows_under_gil(self) -> int:
        return int(WORK_UNDER_THE_GIL / (1 + self._lone_row))

    @staticmethod
    def together(scored: Sequence["Costs"], explained: Sequence["Costs"], n_cells: int) -> "Costs":
        """Of a Program that scores some forests, explains some, and works out so many further cells a row."""
        if len(scored) == 1 and not explained and not n_cells:
            return scored[0]
        whole, others = copy.copy([*scored, *explained][0]), n_cells * CELL_WORK
        vars(whole).pop("slicing", None)
        whole._explains, whole._shap_row = bool(explained), others + sum(each._shap_row for each in explained)
        whole._lone_row = whole._shap_row + sum(each._lone_row for each in scored)
        sliced = [each for each in scored if each.ever_slices and not explained]
        whole._sliced_row = whole._lone_row + sum(each._sliced_row - each._lone_row for each in sliced)
        whole._narrow_block = sum(each._narrow_block for each in sliced)
        whole._broad_block = sum(each._broad_block for each in sliced)
        whole.choose = lru_cache(_KEPT_CHOICES)(whole._choose)
        return whole

    def most_short_rows(self, slices: bool) -> int:
        """The most rows that are best answered by one call on one thread, with or without the bit-sliced kernel."""
        most_work = 2 * WORK_PER_THREAD if self._threads > 1 else WORK_BETWEEN_SIGNALS

        def is_long(n_rows: int) -> bool:
            sliced, by_row = self._sliced_time(n_rows), n_rows * self._lone_row
            return min(sliced, by_row) >= most_work if slices else by_row >= most_work or sliced < by_row

        sizes = range(2, MOST_SHORT_ROWS + 1)
        if not slices and self.ever_slices:
            return next((n_rows for n_rows in sizes if is_long(n_rows)), sizes.stop) - 1
        # Threads take whole blocks of rows to explain.
        return max(1 + bisect_left(sizes, True, key=is_long), NARROW_ROWS * self._explains)

    def shap_schedule(self, n_rows: int) -> Schedule:
        n_threads = self._threads_for(n_rows * self._shap_row, -(-n_rows // NARROW_ROWS))
        block_rows = min(self._shap_block, round_up(1 + (n_rows - 1) // n_threads, NARROW_ROWS) or NARROW_ROWS)
        return _schedule(n_threads, self._shap_row, block_rows)

    def interaction_schedule(self, n_rows: int, block_rows: int) -> Schedule:
        row = (8 if block_rows == 1 else 2) * self._shap_row
        return _schedule(self._threads_for(n_rows * row, -(-n_rows // block_rows)), row, block_rows)

    def _choose(self, n_rows: int) -> tuple[bool, Schedule]:
        if self._explains:
            return False, self.shap_schedule(n_rows)
        sliced, by_row = self._sliced_time(n_rows), n_rows * self._lone_row
        by_row_threads = self._threads_for(by_row, -(-n_rows // MOST_BLOCK_ROWS))
        if n_rows > 1 and sliced < by_row:
            sliced_threads = self._threads_for(sliced, (n_rows + BROAD_ROWS // 2) // BROAD_ROWS)
            # More threads must win clearly, since other callers may want the cores.
            if sliced / sliced_threads < 2 * by_row / by_row_threads:
                return True, _schedule(sliced_threads, sliced / n_rows, BROAD_ROWS)
        return False, _schedule(by_row_threads, self._lone_row, MOST_BLOCK_ROWS)

    def _sliced_time(self, n_rows: int) -> float:
        blocks, rest = divmod(n_rows, BROAD_ROWS)
        if blocks:
            # A Program chooses again for each block, so the few rows after the full ones may go by row.
            last = min(self._sliced_time(rest), rest * self._lone_row) if rest else 0
            return blocks * (self._broad_block + BROAD_ROWS * self._sliced_row) + last
        block = self._broad_block if rest > NARROW_ROWS else self._narrow_block if rest else 0
        return block + round_up(rest, LANES) * self._sliced_row

    def _threads_for(self, work: float, n_blocks: int) -> int:
        return max(1, min(self._threads, n_blocks, int(work // WORK_PER_THREAD)))


def _schedule(n_threads: int, row_work: float, block_rows: int) -> Schedule:
    """Calls take whole blocks, so where they begin and end changes no bit of an answer."""
    return Schedule(
        n_threads, n_threads * block_rows * (1 + int(WORK_BETWEEN_SIGNALS / (1 + row_work * block_rows))), block_rows
    )
