"""The engine for the sparse walk."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.engines.cpu.bound_kernel import BoundKernel
from filbert.engines.cpu.costs import WORK_BETWEEN_SIGNALS, WORK_PER_THREAD
from filbert.engines.cpu.native import kernels
from filbert.engines.cpu.native.library import load_kernel
from filbert.engines.cpu.response.layout import LEAVES
from filbert.engines.cpu.sparse.layout import BLOCK_ROWS, ROW_WORDS
from filbert.engines.cpu.sparse.plan import bind_sparse
from filbert.engines.cpu.sparse.rare_columns import Rarity
from filbert.engines.protocol import PAIR
from filbert.model.ensemble import Doubles, Ensemble, Ints, Offsets
from filbert.process.first_use import Prepared


class SparseEngine:
    """The part of an Engine that needs only leaves.

    Its rows are not cells, but a few words each that tell the kernel where the cells are. They are viewed as floats, so
    that they have the dtype of the answers and can be picked from, as any engine's rows can.
    """

    name = "cpu"

    def __init__(self, ensemble: Ensemble, rarity: Rarity, threads: int) -> None:
        self.ensemble, self._threads, self._row_work = ensemble, threads, rarity.row_work
        self._programs: Prepared[np.dtype[Any], BoundKernel] = Prepared(
            lambda dtype: bind_sparse(ensemble, rarity, dtype)
        )

    def rows_of(self, pointers: Offsets, features: Ints, values: NDArray[Any]) -> tuple[NDArray[Any], Any]:
        """For a sound CSR matrix; and the arrays that must outlive them."""
        rows, n_rows = np.empty((len(pointers) - 1, ROW_WORDS), np.int64), len(pointers) - 1
        cells = np.empty(len(features), np.int32), np.empty(len(features), np.int64)
        plan = self._programs[values.dtype].words
        load_kernel(kernels.SPARSE_CELLS).run(plan, pointers, n_rows, features, values, *cells, rows)
        return rows.view(values.dtype), cells

    def scores(self, rows: NDArray[Any], form: int, base_margin: Doubles | None) -> NDArray[Any]:
        out = np.empty((len(rows), 2 if form == PAIR else self.ensemble.n_outputs), rows.dtype)
        return self._run(rows, form, base_margin, out)

    def leaves(self, rows: NDArray[Any]) -> Ints:
        return self.ensemble.leaves.number.take(self._leaf_indexes(rows))

    def per_tree(self, rows: NDArray[Any]) -> NDArray[Any]:
        return self.ensemble.leaves.value.take(self._leaf_indexes(rows), axis=0).astype(rows.dtype, copy=False)

    def _leaf_indexes(self, rows: NDArray[Any]) -> Ints:
        return self._run(rows, LEAVES, None, np.empty((len(rows), self.ensemble.n_trees), np.int32))

    def _run(self, rows: NDArray[Any], form: int, base: Doubles | None, out: NDArray[Any]) -> NDArray[Any]:
        n_threads = max(
            1, min(self._threads, len(rows) // BLOCK_ROWS, int(len(rows) * self._row_work / WORK_PER_THREAD))
        )
        rows_per_call = n_threads * (BLOCK_ROWS + int(WORK_BETWEEN_SIGNALS / self._row_work))
        self._programs[rows.dtype].run_scheduled(rows, form, base, out, n_threads, rows_per_call)
        return out
