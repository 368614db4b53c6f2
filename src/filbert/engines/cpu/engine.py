"""The compiled CPU engine: picks a kernel and threads for each batch."""

import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.engines.cpu.abreast.plan import bind_abreast
from filbert.engines.cpu.bound_kernel import BoundKernel
from filbert.engines.cpu.costs import Costs
from filbert.engines.cpu.linear.layout import PER_TREE
from filbert.engines.cpu.linear.plan import bind_linear
from filbert.engines.cpu.plans import round_up
from filbert.engines.cpu.population.plan import bind_population
from filbert.engines.cpu.response.layout import LEAVES
from filbert.engines.cpu.shap import layout as shap
from filbert.engines.cpu.shap.plan import bind_shap, interaction_lanes
from filbert.engines.cpu.sliced.plan import bind_sliced
from filbert.engines.cpu.walk.plan import bind_walk
from filbert.engines.protocol import PAIR
from filbert.model.ensemble import Doubles, Ensemble, Ints
from filbert.model.shapley import complete_interactions
from filbert.process.cores import usable_cores
from filbert.process.first_use import Prepared

BLOCK_CELLS = 1 << 21
_CACHED_CELLS = 1 << 13


def _programs(pack: Callable[[Ensemble, np.dtype[Any]], BoundKernel], ensemble: Ensemble) -> Prepared[int, BoundKernel]:
    """One kernel's programs by the rows' item size."""
    return Prepared(lambda itemsize: pack(ensemble, np.dtype(f"f{itemsize}")))


class CpuEngine:
    name = "cpu"

    def __init__(self, ensemble: Ensemble, threads: int | None) -> None:
        self.ensemble, self._n_outputs = ensemble, ensemble.n_outputs
        self.costs = Costs(ensemble, threads or usable_cores())
        self._is_linear = ensemble.leaves.linear is not None
        self._by_row = _programs(bind_abreast if self.costs.goes_abreast else bind_walk, ensemble)
        self._sliced = _programs(bind_sliced, ensemble)
        self._linear = _programs(bind_linear, ensemble)
        self._shap = _programs(bind_shap if ensemble.population is None else bind_population, ensemble)

    def scores(self, rows: NDArray[Any], form: int, base_margin: Doubles | None) -> NDArray[Any]:
        out = np.empty((len(rows), 2 if form == PAIR else self._n_outputs), rows.dtype)
        if not self._is_linear:
            self._run(rows, form, base_margin, out)
        else:
            for block, leaves in self._leaf_blocks(rows):
                base = None if base_margin is None else base_margin[block]
                self._linear[rows.itemsize].run(rows[block], form, base, out[block], leaves)
        return out

    def on_cpu(self, dtype: np.dtype[Any], shap: bool) -> tuple["CpuEngine", int]:
        """The engine that a Program's steps call, and the most rows that they may take."""
        return self, sys.maxsize

    def scorer(self, dtype: np.dtype[Any], is_sliced: bool) -> BoundKernel:
        return (self._sliced if is_sliced else self._by_row)[dtype.itemsize]

    def linear(self, dtype: np.dtype[Any]) -> BoundKernel:
        return self._linear[dtype.itemsize]

    def explainer(self, dtype: np.dtype[Any]) -> BoundKernel:
        return self._shap[dtype.itemsize]

    def leaves(self, rows: NDArray[Any]) -> Ints:
        out = np.empty((len(rows), self.ensemble.n_trees), np.int32)
        self._run(rows, LEAVES, None, out)
        for start in range(0, out.size, _CACHED_CELLS):
            leaves = out.reshape(-1)[start : start + _CACHED_CELLS]
            self.ensemble.leaves.number.take(leaves.astype(np.intp), out=leaves, mode="clip")
        return out

    def per_tree(self, rows: NDArray[Any]) -> NDArray[Any]:
        out = np.empty((len(rows), self.ensemble.n_trees, self.ensemble.leaf_width), rows.dtype)
        for block, leaves in self._leaf_blocks(rows):
            values = self.ensemble.leaves.value.take(leaves, axis=0)
            if self._is_linear:
                self._linear[rows.itemsize].run(rows[block], PER_TREE, None, values, leaves)
            out[block] = values
        return out

    def shap(self, rows: NDArray[Any]) -> NDArray[Any]:
        program = self._shap[rows.itemsize]
        out = np.zeros((len(rows), self._n_outputs, self.ensemble.n_features + 1), rows.dtype)
        program.run_scheduled(rows, shap.VALUES, None, out, *self.costs.shap_schedule(len(rows)))
        return out

    def interactions(self, rows: NDArray[Any]) -> NDArray[Any]:
        program, width = self._shap[rows.itemsize], self.ensemble.n_features + 1
        out = np.empty((len(rows), self._n_outputs, width, width), rows.dtype)
        lanes = interaction_lanes(self.ensemble, len(rows))
        form = shap.INTERACTIONS if lanes == 1 else shap.BLOCK_INTERACTIONS
        for block in _blocks(len(rows), self._n_outputs * width * width, lanes):
            n_rows = len(rows[block])
            pairs = np.zeros((round_up(n_rows, lanes), *out.shape[1:]))
            program.run_scheduled(rows[block], form, None, pairs, *self.costs.interaction_schedule(n_rows, lanes))
            by_row = np.moveaxis(pairs.reshape(-1, *out.shape[1:], lanes), -1, 1)
            out[block] = complete_interactions(by_row).reshape(pairs.shape)[:n_rows]
        return out

    def warm_up(self, dtype: np.dtype[Any], shap: bool) -> None:
        needed = [(self._by_row, True), (self._sliced, self.costs.ever_slices), (self._linear, self._is_linear)]
        for programs in (programs for programs, is_needed in needed if is_needed):
            programs[dtype.itemsize]
        if shap:
            self.shap(np.empty((0, self.ensemble.n_features), dtype))

    def _run(self, rows: NDArray[Any], form: int, base: Doubles | None, out: NDArray[Any]) -> None:
        is_sliced, schedule = self.costs.choose(len(rows))
        (self._sliced if is_sliced else self._by_row)[rows.itemsize].run_scheduled(rows, form, base, out, *schedule)

    def _leaf_blocks(self, rows: NDArray[Any]) -> Iterator[tuple[slice, Ints]]:
        """Blocks of rows with their (rows, trees) indexes into the Ensemble's leaves."""
        for block in _blocks(len(rows), self.ensemble.n_trees * self.ensemble.leaf_width):
            leaves = np.empty((len(rows[block]), self.ensemble.n_trees), np.int32)
            self._run(rows[block], LEAVES, None, leaves)
            yield block, leaves


def _blocks(n_rows: int, cells_per_row: int, multiple: int = 1) -> Iterator[slice]:
    step = round_up(max(1, BLOCK_CELLS // max(1, cells_per_row)), multiple)
    return (slice(start, start + step) for start in range(0, n_rows, step))
