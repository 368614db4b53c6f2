"""A rough model of each kernel's time, which picks the kernel and the number of threads for a batch.

Times are nanoseconds, fitted to one Zen 3 core. Only their ratios matter, and near a crossing point
either choice costs about the same.
"""

import math
from typing import NamedTuple

import numpy as np

from filbert.engines.cpu.conditions.plan import TABLED_SET_EDGES
from filbert.engines.cpu.simd.shapes import BROAD_ROWS, NARROW_ROWS
from filbert.engines.cpu.sliced.grouping import MOST_LEAVES, MOST_SYMMETRIC_LEAVES, count_conditions
from filbert.engines.cpu.walk.layout import GROUP
from filbert.engines.cpu.walk.plan import MOST_BLOCK_ROWS
from filbert.engines.symmetry import symmetric_trees
from filbert.model.ensemble import Ensemble

WORK_PER_THREAD = 250_000
"""Less work than this does not repay waking a thread."""
WORK_BETWEEN_SIGNALS = 100_000_000
"""Python sees Ctrl-C only between kernel calls, so a thread gets about this much work a call."""
CACHED_NODES = 1 << 20
MOST_CONDITIONS = 1 << 20
"""Caps the bit-sliced kernel's scratch at 64 MiB a thread."""


class Schedule(NamedTuple):
    n_threads: int
    rows_per_call: int


class Costs:
    def __init__(self, ensemble: Ensemble, threads: int) -> None:
        n_leaves, n_columns = np.diff(ensemble.leaf_start), len(ensemble.columns.feature)
        n_splits, n_conditions = int(n_leaves.sum()) - ensemble.n_trees, count_conditions(ensemble)
        steps = np.minimum(ensemble.trees.depth, 1.5 * np.log2(n_leaves) + 1)
        trees_per_output = np.bincount(ensemble.trees.output)
        padding = (np.ceil(trees_per_output / GROUP) * GROUP).sum() / max(1, ensemble.n_trees)
        is_symmetric = symmetric_trees(ensemble)
        n_sliced = int(np.where(is_symmetric, ensemble.trees.depth, n_leaves - 1).sum())
        lookups = ensemble.n_trees * (1 + ensemble.leaf_width // 3)
        set_sizes = np.diff(ensemble.category_sets.start)
        n_edges = int(np.minimum(2 * set_sizes, TABLED_SET_EDGES).sum())
        answers = 3 * ensemble.n_outputs

        self._threads = threads
        self._walk_row = padding * (steps.sum() * (1 if ensemble.n_nodes < CACHED_NODES else 2) + 0.3 * lookups)
        self._walk_row += 20 + n_columns + answers
        self._sliced_row = 0.25 * lookups + 1.5 * n_columns + 0.004 * n_conditions + answers
        self._narrow_block = 1.3 * n_sliced + 30 * ensemble.n_trees + 2 * n_conditions + 60 * n_columns + 0.3 * n_edges
        self._broad_block = 2.8 * n_sliced + 35 * ensemble.n_trees + 5 * n_conditions + 60 * n_columns + 0.6 * n_edges
        if (
            n_leaves > np.where(is_symmetric, MOST_SYMMETRIC_LEAVES, MOST_LEAVES)
        ).any() or n_conditions > MOST_CONDITIONS:
            self._sliced_row = math.inf
        self._shap_row = 2.0 * n_splits * ensemble.leaf_width
        self.few_rows = next((n for n in range(1, NARROW_ROWS) if not self._walks_alone(n)), NARROW_ROWS)
        """Smaller batches than this all take the walk, on one thread."""

    @property
    def ever_slices(self) -> bool:
        return (
            self._narrow_block + NARROW_ROWS * self._sliced_row < NARROW_ROWS * self._walk_row
            or self._broad_block + BROAD_ROWS * self._sliced_row < BROAD_ROWS * self._walk_row
        )

    def choose(self, n_rows: int) -> tuple[bool, Schedule]:
        """Whether to use the bit-sliced kernel, and how to run it or the walk."""
        blocks, rest = divmod(n_rows, BROAD_ROWS)
        last_block = self._broad_block if rest > NARROW_ROWS else self._narrow_block if rest else 0
        sliced = blocks * self._broad_block + last_block + n_rows * self._sliced_row
        walk = n_rows * self._walk_row
        walk_threads = self._threads_for(walk, -(-n_rows // MOST_BLOCK_ROWS))
        if sliced < walk:
            sliced_threads = self._threads_for(sliced, (n_rows + BROAD_ROWS // 2) // BROAD_ROWS)
            # More threads must win clearly, since other callers may want the cores.
            if sliced / sliced_threads < 2 * walk / walk_threads:
                return True, _schedule(sliced_threads, sliced / n_rows, BROAD_ROWS)
        return False, _schedule(walk_threads, self._walk_row, MOST_BLOCK_ROWS)

    def short_choices(self, most_rows: int) -> list[bool]:
        """Whether each batch size from 0 on is sliced, for as long as a batch is one call on one thread."""
        choices = [False]
        for n_rows in range(1, most_rows + 1):
            is_sliced, schedule = self.choose(n_rows)
            if schedule.n_threads > 1 or n_rows > schedule.rows_per_call:
                break
            choices.append(is_sliced)
        return choices

    def shap_schedule(self, n_rows: int) -> Schedule:
        n_threads = self._threads_for(n_rows * self._shap_row, -(-n_rows // NARROW_ROWS))
        return _schedule(n_threads, self._shap_row, NARROW_ROWS)

    def interaction_schedule(self, n_rows: int) -> Schedule:
        row = 8 * self._shap_row
        return _schedule(self._threads_for(n_rows * row, n_rows), row, 1)

    def _walks_alone(self, n_rows: int) -> bool:
        is_sliced, schedule = self.choose(n_rows)
        return not is_sliced and schedule.n_threads == 1

    def _threads_for(self, work: float, n_blocks: int) -> int:
        return max(1, min(self._threads, n_blocks, int(work // WORK_PER_THREAD)))


def _schedule(n_threads: int, row_work: float, block_rows: int) -> Schedule:
    """Calls take whole blocks, so where they begin and end changes no bit of an answer."""
    return Schedule(n_threads, n_threads * block_rows * (1 + int(WORK_BETWEEN_SIGNALS / (1 + row_work * block_rows))))
