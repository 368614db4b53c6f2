"""Path-dependent TreeSHAP by exact quadrature in float64. `filbert.model.shapley` gives the method."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from filbert.engines.numpy.splits import Splits
from filbert.model.ensemble import Doubles, Ensemble, Ints
from filbert.model.shapley import complete_interactions, exact_points, quadrature, trace_paths

BLOCK_CELLS = 1 << 20


class Edges(NamedTuple):
    """The edge into each node of one tree. The root's, at 0, means nothing."""

    parent: Ints
    feature: Ints
    change: Doubles
    """(nodes, rows, points): the edge's change to `(o - z) / f`."""
    credit: Doubles
    """(nodes, rows, points, leaf width): that, times the subtree's sum and the point's weight."""


class Explainer:
    def __init__(self, ensemble: Ensemble, splits: Splits) -> None:
        self._ensemble, self._splits, self._paths = ensemble, splits, trace_paths(ensemble)

    def explain(self, rows: NDArray[Any]) -> NDArray[Any]:
        width = self._ensemble.n_features + 1
        out = np.empty((len(rows), self._ensemble.n_outputs, width), rows.dtype)
        for block, totals in self._totals(rows, (width,), self._credit_features):
            totals[..., -1] = self._paths.bias
            out[block] = totals
        return out

    def explain_pairs(self, rows: NDArray[Any]) -> NDArray[Any]:
        width = self._ensemble.n_features + 1
        out = np.empty((len(rows), self._ensemble.n_outputs, width, width), rows.dtype)
        for block, totals in self._totals(rows, (width, width), self._credit_pairs):
            totals[..., -1, -1] = self._paths.bias
            out[block] = complete_interactions(totals)
        return out

    def _totals(
        self, rows: NDArray[Any], shape: tuple[int, ...], credit: Callable[[Edges, Doubles], None]
    ) -> Iterator[tuple[slice, Doubles]]:
        """Blocks of rows, each with the (rows, outputs, *shape) sum of what `credit` adds for every tree."""
        ensemble = self._ensemble
        largest_tree = int(np.diff(ensemble.trees.start).max(initial=1))
        points = exact_points(int(self._paths.tree_features.max(initial=0)))
        cells = largest_tree * points * ensemble.leaf_width + math.prod(shape) * ensemble.n_outputs
        step = max(1, BLOCK_CELLS // cells)
        for start in range(0, len(rows), step):
            values = self._splits.read_columns(rows[start : start + step]).T
            totals = np.zeros((*shape, values.shape[1], ensemble.n_outputs))
            for tree in np.flatnonzero(ensemble.trees.depth).tolist():
                first = ensemble.trees.output[tree]
                credit(self._edges(tree, values), totals[..., first : first + ensemble.leaf_width])
            yield slice(start, start + step), np.moveaxis(totals / ensemble.response.divisor, (-2, -1), (0, 1))

    @staticmethod
    def _credit_features(edges: Edges, totals: Doubles) -> None:
        np.add.at(totals, edges.feature[1:], edges.credit[1:].sum(axis=2))

    @staticmethod
    def _credit_pairs(edges: Edges, totals: Doubles) -> None:
        np.add.at(totals, (edges.feature[1:], edges.feature[1:]), edges.credit[1:].sum(axis=2))
        edge = np.flatnonzero(edges.parent > 0)
        above = edges.parent[edge]
        while len(edge):
            differ = edges.feature[edge] != edges.feature[above]
            lower, upper = edge[differ], above[differ]
            shared = np.einsum("nrp,nrpw->nrw", edges.change[upper], edges.credit[lower]) / 2
            np.add.at(totals, (edges.feature[lower], edges.feature[upper]), shared)
            going_on = edges.parent[above] > 0
            edge, above = edge[going_on], edges.parent[above[going_on]]

    def _edges(self, tree: int, values: Doubles) -> Edges:
        """One tree's edges, for (columns, rows) values."""
        ensemble, nodes, paths = self._ensemble, self._ensemble.nodes, self._paths
        root, end = ensemble.trees.start[tree : tree + 2]
        points, weights = quadrature(exact_points(paths.tree_features[tree]))
        parent, n_rows = paths.parent[root:end] - root, values.shape[1]
        # The root stands in for "no previous edge": its factor is 1 and its slope 0.
        previous = np.maximum(paths.previous[root:end] - root, 0)
        levels = np.split(np.arange(end - root), np.flatnonzero(np.diff(nodes.depth[root:end])) + 1)[1:]

        follows = np.ones((end - root, n_rows), np.bool_)
        factor, product = np.ones((2, end - root, n_rows, len(points)))
        slope = np.zeros_like(factor)
        for level in levels:
            split = np.repeat(root + parent[level, None], n_rows, axis=1)
            chosen = nodes.child[split] + self._splits.goes_right(split, values[nodes.column[split[:, 0]]])
            followed = follows[previous[level]]
            follows[level] = followed & (chosen == root + level[:, None])
            share, follow = paths.share[root + level, None, None], follows[level, :, None]
            factor[level] = share + (follow - share) * points
            # Once a row has left the path its factor is z * (1 - p), so the ratios hold no z, which may be 0.
            ratio = np.broadcast_to(paths.fraction[root + level, None, None], factor[level].shape).copy()
            np.divide(factor[level], factor[previous[level]], out=ratio, where=followed[:, :, None])
            product[level] = product[parent[level]] * ratio
            slope[level] = np.where(follow, (1 - share) / (share + (1 - share) * points), -1 / (1 - points))

        below = np.zeros((*product.shape, ensemble.leaf_width))
        leaves = np.flatnonzero(nodes.column[root:end] < 0)
        below[leaves] = product[leaves, ..., None] * ensemble.leaves.value[nodes.child[root + leaves], None, None]
        for level in reversed(levels):
            below[parent[level[::2]]] = below[level[::2]] + below[level[1::2]]
        change, feature = slope - slope[previous], ensemble.columns.feature[nodes.column[paths.parent[root:end]]]
        return Edges(parent, feature, change, (change * weights)[..., None] * below)
