"""The reference engine and fallback: what a forest means, in plain vectorised NumPy."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.engines.numpy.population import PopulationExplainer
from filbert.engines.numpy.shap import Explainer
from filbert.engines.numpy.splits import Splits, read_cells
from filbert.engines.protocol import MARGIN, PAIR
from filbert.model.ensemble import Doubles, Ensemble, Ints, ragged_take
from filbert.model.links import apply_link
from filbert.process.first_use import prepared_property

BLOCK_CELLS = 1 << 18


class NumpyEngine:
    name = "numpy"

    def __init__(self, ensemble: Ensemble) -> None:
        self.ensemble = ensemble
        self._splits = Splits(ensemble)

    def scores(self, rows: NDArray[Any], form: int, base_margin: Doubles | None) -> NDArray[Any]:
        ensemble, response = self.ensemble, self.ensemble.response
        out = np.empty((len(rows), 2 if form == PAIR else ensemble.n_outputs), rows.dtype)
        for block in self._blocks(rows):
            values = self._leaf_values(rows[block])
            totals = np.zeros((len(values), ensemble.n_outputs))
            for first in np.unique(ensemble.trees.output):
                totals[:, first : first + ensemble.leaf_width] += values[:, ensemble.trees.output == first].sum(axis=1)
            result = (response.base if base_margin is None else base_margin[block]) + totals / response.divisor
            if form != MARGIN:
                result = apply_link(response.link, response.link_scale, result)
            with np.errstate(over="ignore"):
                out[block] = np.hstack([1 - result, result]) if form == PAIR else result
        return out

    def leaves(self, rows: NDArray[Any]) -> Ints:
        out = np.empty((len(rows), self.ensemble.n_trees), np.int32)
        for block in self._blocks(rows):
            out[block] = self.ensemble.leaves.number[self._walk(rows[block])]
        return out

    def per_tree(self, rows: NDArray[Any]) -> NDArray[Any]:
        out = np.empty((len(rows), self.ensemble.n_trees, self.ensemble.leaf_width), rows.dtype)
        for block in self._blocks(rows):
            out[block] = self._leaf_values(rows[block])
        return out

    def shap(self, rows: NDArray[Any]) -> NDArray[Any]:
        return (self._explainer if self.ensemble.population is None else self._population_explainer).explain(rows)

    def interactions(self, rows: NDArray[Any]) -> NDArray[Any]:
        return self._explainer.explain_pairs(rows)

    def warm_up(self, dtype: np.dtype[Any], shap: bool) -> None:
        if shap:
            self.shap(np.empty((0, self.ensemble.n_features), dtype))

    @prepared_property
    def _explainer(self) -> Explainer:
        return Explainer(self.ensemble, self._splits)

    @prepared_property
    def _population_explainer(self) -> PopulationExplainer:
        return PopulationExplainer(self.ensemble, self._splits)

    def _blocks(self, rows: NDArray[Any]) -> Iterator[slice]:
        ensemble = self.ensemble
        cells = ensemble.n_trees * ensemble.leaf_width + len(ensemble.columns.feature) + ensemble.n_outputs
        step = max(1, BLOCK_CELLS // cells)
        return (slice(start, start + step) for start in range(0, len(rows), step))

    def _walk(self, rows: NDArray[Any]) -> Ints:
        """(rows, trees) indexes into the leaf table."""
        nodes, n_trees = self.ensemble.nodes, self.ensemble.n_trees
        values = self._splits.read_columns(rows)
        at = np.tile(self.ensemble.trees.start[:-1], len(rows))
        walking = np.arange(len(at))
        while len(walking := walking[nodes.column[at[walking]] >= 0]):
            node = at[walking]
            at[walking] = nodes.child[node] + self._splits.goes_right(
                node, values[walking // n_trees, nodes.column[node]]
            )
        return nodes.child[at].reshape(len(rows), n_trees)

    def _leaf_values(self, rows: NDArray[Any]) -> Doubles:
        leaf = self._walk(rows)
        values = self.ensemble.leaves.value[leaf]
        linear = self.ensemble.leaves.linear
        if linear is None:
            return values
        start, term = ragged_take(linear.start, leaf.ravel())
        owner = np.repeat(np.arange(leaf.size), np.diff(start))
        cells = read_cells(self.ensemble.reading, rows[owner // self.ensemble.n_trees, linear.feature[term]])
        fitted = linear.constant[leaf.ravel()]
        with np.errstate(over="ignore", invalid="ignore"):
            # In LightGBM's order, the constant first, since ties are settled from these values.
            np.add.at(fitted, owner, cells * linear.coefficient[term])
        any_missing = np.bincount(owner, np.isnan(cells), leaf.size) > 0
        return np.where(any_missing, values.ravel(), fitted).reshape(values.shape)
