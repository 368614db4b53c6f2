"""Path-dependent TreeSHAP by exact quadrature in float64. `filbert.shapley` gives the method."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.engines.numpy.splits import Splits
from filbert.ensemble import Doubles, Ensemble
from filbert.shapley import exact_points, quadrature, trace_paths

BLOCK_CELLS = 1 << 20


class Explainer:
    def __init__(self, ensemble: Ensemble, splits: Splits) -> None:
        self._ensemble, self._splits, self._paths = ensemble, splits, trace_paths(ensemble)

    def explain(self, rows: NDArray[Any]) -> NDArray[Any]:
        ensemble = self._ensemble
        out = np.empty((len(rows), ensemble.n_outputs, ensemble.n_features + 1), rows.dtype)
        out[:, :, -1] = self._paths.bias
        largest_tree = int(np.diff(ensemble.trees.start).max(initial=1))
        points = exact_points(int(self._paths.tree_features.max(initial=0)))
        cells = largest_tree * points * ensemble.leaf_width + ensemble.n_features * ensemble.n_outputs
        step = max(1, BLOCK_CELLS // cells)
        for start in range(0, len(rows), step):
            values = self._splits.read_columns(rows[start : start + step]).T
            totals = np.zeros((ensemble.n_features, values.shape[1], ensemble.n_outputs))
            for tree, first in enumerate(ensemble.trees.output):
                self._credit_tree(tree, values, totals[:, :, first : first + ensemble.leaf_width])
            out[start : start + step, :, :-1] = (totals / ensemble.response.divisor).transpose(1, 2, 0)
        return out

    def _credit_tree(self, tree: int, values: Doubles, totals: Doubles) -> None:
        """Adds one tree's contributions, for (columns, rows) values, to (features, rows, width) totals."""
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
        credit = np.einsum("nrp,nrpw->nrw", (slope - slope[previous]) * weights, below)
        np.add.at(totals, ensemble.columns.feature[nodes.column[root + parent[1:]]], credit[1:])
