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
class Routes:
    """Per node, facts about the edge that leads into it."""

    parent: Ints
    previous: Ints
    """The nearest ancestor whose own edge tested the same player as this node's edge, or -1."""
    place: Ints
    """Of the edge's player among those on its path, in the order of their first tests."""
    n_players: Ints
    """On the path down to the node."""


@dataclass(frozen=True, eq=False)
class Paths(Routes):
    """A root has fraction and share 1."""

    fraction: Doubles
    """The node's weight over its parent's."""
    share: Doubles
    """`z`: the product of `fraction` over this edge and the previous ones of its feature."""
    tree_features: Ints
    """Per tree, the most distinct features on one path."""
    bias: Doubles
    """Per output, the expected margin."""


def check_explainable(ensemble: Ensemble) -> None:
    if ensemble.leaves.linear is not None:
        raise UnsupportedModelError("SHAP values are not defined for a model with linear leaves")
    if ensemble.population is not None:
        return
    if (weight := ensemble.nodes.weight) is None:
        raise UnsupportedModelError(
            "SHAP values need node weights (sample counts or hessians) or a background; this model has none"
        )
    split_roots = ensemble.trees.start[:-1][ensemble.trees.depth > 0]
    if not (np.isfinite(weight).all() and (weight >= 0).all() and (weight[split_roots] > 0).all()):
        raise UnsupportedModelError(
            "SHAP values need node weights that are finite, not negative, and positive at every root"
        )


def trace_routes(ensemble: Ensemble) -> Routes:
    nodes = ensemble.nodes
    inner = np.flatnonzero(nodes.column >= 0).astype(np.int32)
    parent, player, previous = np.full((3, ensemble.n_nodes), -1, np.int32)
    parent[nodes.child[inner]] = parent[nodes.child[inner] + 1] = inner
    below_root = np.flatnonzero(parent >= 0)

    players = ensemble.columns.feature if ensemble.players is None else ensemble.players[ensemble.columns.feature]
    player[below_root] = players[nodes.column[parent[below_root]]]
    searching, ancestor = below_root, parent[below_root]
    while len(searching):
        found = player[ancestor] == player[searching]
        previous[searching[found]] = ancestor[found]
        going_on = ~found & (parent[ancestor] >= 0)
        searching, ancestor = searching[going_on], parent[ancestor[going_on]]

    place, n_players = np.zeros((2, ensemble.n_nodes), np.int32)
    for _, left in ensemble.split_levels():
        level = np.concatenate([left, left + 1])
        repeated = previous[level] >= 0
        place[level] = np.where(repeated, place[previous[level]], n_players[parent[level]])
        n_players[level] = n_players[parent[level]] + ~repeated
    return Routes(parent, previous, place, n_players)


def trace_paths(ensemble: Ensemble) -> Paths:
    check_explainable(ensemble)
    weight, routes = ensemble.nodes.weight, trace_routes(ensemble)
    parent, previous = routes.parent, routes.previous
    assert weight is not None
    # Below a node that no training row reached every split is even, which keeps the values summing to the margin.
    fraction = np.where(parent >= 0, 0.5, 1.0)
    np.divide(weight, weight[parent], out=fraction, where=(parent >= 0) & (weight[parent] > 0))

    share, reach = fraction.copy(), fraction.copy()
    for _, left in ensemble.split_levels():
        level = np.concatenate([left, left + 1])
        share[level] *= np.where(previous[level] >= 0, share[previous[level]], 1)
        reach[level] *= reach[parent[level]]

    tree_features = np.zeros(ensemble.n_trees, np.int32)
    np.maximum.at(tree_features, ensemble.node_trees(), routes.n_players)
    bias = expected_margin(ensemble, reach[ensemble.nodes.column < 0])
    return Paths(**vars(routes), fraction=fraction, share=share, tree_features=tree_features, bias=bias)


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


def expected_margin(ensemble: Ensemble, reach: Doubles) -> Doubles:
    """For the share of rows that reaches each leaf."""
    outputs = np.repeat(ensemble.trees.output, np.diff(ensemble.leaf_start))
    total = np.zeros(ensemble.n_outputs)
    for k in range(ensemble.leaf_width):
        total += np.bincount(outputs + k, reach * ensemble.leaves.value[:, k], ensemble.n_outputs)
    return ensemble.response.base + total / ensemble.response.divisor
