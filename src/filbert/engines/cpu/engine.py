"""The compiled CPU engine: picks a kernel and threads for each batch."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.engines.class_rule import Classes, ClassRule
from filbert.engines.cpu.answers import LEAVES
from filbert.engines.cpu.costs import Costs
from filbert.engines.cpu.linear.kernel import PER_TREE, linear_kernel, linear_program
from filbert.engines.cpu.program import SIGNATURE, Program
from filbert.engines.cpu.shap import kernel as shap
from filbert.engines.cpu.shap.plan import shap_program
from filbert.engines.cpu.simd.jit import compile_kernel
from filbert.engines.cpu.sliced.kernel import sliced_kernel
from filbert.engines.cpu.sliced.plan import sliced_program
from filbert.engines.cpu.walk.kernel import walk_kernel
from filbert.engines.cpu.walk.plan import walk_program
from filbert.engines.protocol import MARGIN, PAIR
from filbert.model.ensemble import Doubles, Ensemble, Ints
from filbert.model.shapley import complete_interactions
from filbert.process.cores import usable_cores
from filbert.process.preparing import Prepared

BLOCK_CELLS = 1 << 21


def precompile() -> None:
    """Fills the kernel cache for this processor."""
    for kernel in (walk_kernel, sliced_kernel, linear_kernel, shap.float32_kernel, shap.float64_kernel):
        compile_kernel(kernel, SIGNATURE)


def _programs(pack: Callable[[Ensemble, np.dtype[Any]], Program], ensemble: Ensemble) -> Prepared[int, Program]:
    """One kernel's programs by the rows' item size."""
    return Prepared(lambda itemsize: pack(ensemble, np.dtype(f"f{itemsize}")))


class CpuEngine:
    name = "cpu"

    def __init__(self, ensemble: Ensemble, threads: int | None) -> None:
        self._ensemble, self._n_outputs = ensemble, ensemble.n_outputs
        self._costs = Costs(ensemble, threads or usable_cores())
        self._is_linear = ensemble.leaves.linear is not None
        self._few_rows = 0 if self._is_linear else self._costs.few_rows
        self._walk = _programs(walk_program, ensemble)
        self._sliced = _programs(sliced_program, ensemble)
        self._linear = _programs(linear_program, ensemble)
        self._shap = _programs(shap_program, ensemble)
        # Only compiling shows that Numba works here.
        compile_kernel(walk_kernel, SIGNATURE)

    def scores(self, rows: NDArray[Any], form: int, base_margin: Doubles | None) -> NDArray[Any]:
        n_rows = len(rows)
        out = np.empty((n_rows, 2 if form == PAIR else self._n_outputs), rows.dtype)
        if n_rows < self._few_rows:
            self._walk[rows.itemsize].run(rows, form, base_margin, out)
        elif not self._is_linear:
            self._run(rows, form, base_margin, out)
        else:
            for block, leaves in self._leaf_blocks(rows):
                base = None if base_margin is None else base_margin[block]
                self._linear[rows.itemsize].run(rows[block], form, base, out[block], leaves)
        return out

    def classes(self, rows: NDArray[Any], rule: ClassRule, base_margin: Doubles | None) -> Classes:
        return rule.classes(self.scores(rows, MARGIN, base_margin), rows, base_margin)

    def leaves(self, rows: NDArray[Any]) -> Ints:
        out = np.empty((len(rows), self._ensemble.n_trees), np.int32)
        for block, leaves in self._leaf_blocks(rows):
            self._ensemble.leaves.number.take(leaves, out=out[block], mode="clip")
        return out

    def per_tree(self, rows: NDArray[Any]) -> NDArray[Any]:
        out = np.empty((len(rows), self._ensemble.n_trees, self._ensemble.leaf_width), rows.dtype)
        for block, leaves in self._leaf_blocks(rows):
            values = self._ensemble.leaves.value.take(leaves, axis=0)
            if self._is_linear:
                self._linear[rows.itemsize].run(rows[block], PER_TREE, None, values, leaves)
            out[block] = values
        return out

    def shap(self, rows: NDArray[Any]) -> NDArray[Any]:
        program = self._shap[rows.itemsize]
        out = np.zeros((len(rows), self._n_outputs, self._ensemble.n_features + 1), rows.dtype)
        program.run_scheduled(rows, shap.VALUES, None, out, *self._costs.shap_schedule(len(rows)))
        return out

    def interactions(self, rows: NDArray[Any]) -> NDArray[Any]:
        program, width = self._shap[rows.itemsize], self._ensemble.n_features + 1
        out = np.empty((len(rows), self._n_outputs, width, width), rows.dtype)
        for block in _blocks(len(rows), self._n_outputs * width * width):
            pairs = np.zeros(out[block].shape)
            schedule = self._costs.interaction_schedule(len(pairs))
            program.run_scheduled(rows[block], shap.INTERACTIONS, None, pairs, *schedule)
            out[block] = complete_interactions(pairs)
        return out

    def warm_up(self, dtype: np.dtype[Any], shap: bool) -> None:
        needed = [(self._walk, True), (self._sliced, self._costs.ever_slices), (self._linear, self._is_linear)]
        for programs in (programs for programs, is_needed in needed if is_needed):
            programs[dtype.itemsize]
        if shap:
            self.shap(np.empty((0, self._ensemble.n_features), dtype))

    def _run(self, rows: NDArray[Any], form: int, base: Doubles | None, out: NDArray[Any]) -> None:
        is_sliced, schedule = self._costs.choose(len(rows))
        (self._sliced if is_sliced else self._walk)[rows.itemsize].run_scheduled(rows, form, base, out, *schedule)

    def _leaf_blocks(self, rows: NDArray[Any]) -> Iterator[tuple[slice, Ints]]:
        """Blocks of rows with their (rows, trees) indexes into the Ensemble's leaves."""
        for block in _blocks(len(rows), self._ensemble.n_trees * self._ensemble.leaf_width):
            leaves = np.empty((len(rows[block]), self._ensemble.n_trees), np.int32)
            self._run(rows[block], LEAVES, None, leaves)
            yield block, leaves


def _blocks(n_rows: int, cells_per_row: int) -> Iterator[slice]:
    step = max(1, BLOCK_CELLS // max(1, cells_per_row))
    return (slice(start, start + step) for start in range(0, n_rows, step))
