"""What every engine needs to know about a forest's paths to compute path-dependent TreeSHAP.

For one leaf, let `z[j]` be the share of training weight that follows its path's splits on feature
`j`, and `o[j]` be 1 if the row follows them all, else 0. With `f[j](p) = z[j] + (o[j] - z[j]) * p`,

    share of feature i = leaf value * integral over [0, 1] of (o[i] - z[i]) / f[i] * product of all f[j]

The integrand is a polynomial of degree below the number of distinct features on the path, so
Gauss-Legendre quadrature with half that many points is exact. Engines carry the product down each
tree, sum the leaves' products on the way up, and credit every edge with its subtree's sum times the
change it makes to `(o - z) / f`. The changes along a path telescope, so repeated features need no more.
"""

from dataclasses import dataclass

import numpy as np

from filbert.errors import UnsupportedModelError
from filbert.model.ensemble import Doubles, Ensemble, Ints


@dataclass(frozen=True, eq=False)
class Paths:
    """Per node, facts about the edge that leads into it. A root has fraction and share 1."""

    parent: Ints
    fraction: Doubles
    """The node's weight over its parent's."""
    previous: Ints
    """The nearest ancestor whose own edge tested the same feature as this node's edge, or -1."""
    share: Doubles
    """`z`: the product of `fraction` over this edge and the previous ones of its feature."""
    tree_features: Ints
    """Per tree, the most distinct features on one path."""
    bias: Doubles
    """Per output, the expected margin."""


def check_explainable(ensemble: Ensemble) -> None:
    if ensemble.leaves.linear is not None:
        raise UnsupportedModelError("SHAP values are not defined for a model with linear leaves")
    weight = ensemble.nodes.weight
    if weight is None:
        raise UnsupportedModelError("SHAP values need node weights (sample counts or hessians); this model has none")
    split_roots = ensemble.trees.start[:-1][ensemble.trees.depth > 0]
    if not (np.isfinite(weight).all() and (weight >= 0).all() and (weight[split_roots] > 0).all()):
        raise UnsupportedModelError(
            "SHAP values need node weights that are finite, not negative, and positive at every root"
        )


def trace_paths(ensemble: Ensemble) -> Paths:
    check_explainable(ensemble)
    nodes = ensemble.nodes
    assert nodes.weight is not None
    inner = np.flatnonzero(nodes.column >= 0).astype(np.int32)
    parent = np.full(ensemble.n_nodes, -1, np.int32)
    parent[nodes.child[inner]] = parent[nodes.child[inner] + 1] = inner
    below_root = np.flatnonzero(parent >= 0)

    # Below a node that no training row reached every split is even, which keeps the values summing to the margin.
    fraction = np.where(parent >= 0, 0.5, 1.0)
    np.divide(nodes.weight, nodes.weight[parent], out=fraction, where=(parent >= 0) & (nodes.weight[parent] > 0))

    edge_feature = np.full(ensemble.n_nodes, -1, np.int32)
    players = ensemble.columns.feature if ensemble.players is None else ensemble.players[ensemble.columns.feature]
    edge_feature[below_root] = players[nodes.column[parent[below_root]]]
    previous = np.full(ensemble.n_nodes, -1, np.int32)
    searching, ancestor = below_root, parent[below_root]
    while len(searching):
        found = edge_feature[ancestor] == edge_feature[searching]
        previous[searching[found]] = ancestor[found]
        going_on = ~found & (parent[ancestor] >= 0)
        searching, ancestor = searching[going_on], parent[ancestor[going_on]]

    share, reach, distinct = fraction.copy(), fraction.copy(), np.zeros(ensemble.n_nodes, np.int32)
    for _, left in ensemble.split_levels():
        level = np.concatenate([left, left + 1])
        repeated = previous[level] >= 0
        share[level] *= np.where(repeated, share[previous[level]], 1)
        reach[level] *= reach[parent[level]]
        distinct[level] = distinct[parent[level]] + ~repeated

    tree_features = np.zeros(ensemble.n_trees, np.int32)
    np.maximum.at(tree_features, ensemble.node_trees(), distinct)
    return Paths(parent, fraction, previous, share, tree_features, _expected_margin(ensemble, reach))


def complete_interactions(pairs: Doubles) -> Doubles:
    """Interaction matrices, from ones with SHAP values on the diagonal and each pair's term split over both sides.

    A pair's term is half the same integral as a feature's, with `(o - z) / f` for both features.
    """
    diagonal = np.arange(pairs.shape[-1])
    values, matrices = pairs[..., diagonal, diagonal], pairs + pairs.swapaxes(-1, -2)
    matrices[..., diagonal, diagonal] = 0
    matrices[..., diagonal, diagonal] = values - matrices.sum(axis=-1)
    return matrices


def quadrature(n_points: int) -> tuple[Doubles, Doubles]:
    """Gauss-Legendre points and weights on [0, 1]."""
    points, weights = np.polynomial.legendre.leggauss(n_points)
    return (points + 1) / 2, weights / 2


def exact_points(distinct_features: int) -> int:
    return max(1, (distinct_features + 1) // 2)


def _expected_margin(ensemble: Ensemble, reach: Doubles) -> Doubles:
    is_leaf = ensemble.nodes.column < 0
    outputs = ensemble.trees.output[ensemble.node_trees()[is_leaf]]
    total = np.zeros(ensemble.n_outputs)
    for k in range(ensemble.leaf_width):
        total += np.bincount(outputs + k, reach[is_leaf] * ensemble.leaves.value[:, k], ensemble.n_outputs)
    return ensemble.response.base + total / ensemble.response.divisor
