"""Forests with the shapes of commonly trained ones, grown without a training library.

Every split cuts the range that is left of its feature, so the rows of `uniform_rows` reach every
leaf, about as unevenly as real data reaches a trained tree's.
"""

from typing import NamedTuple

import numpy as np

from filbert.model.assembly import NodeTable, assemble
from filbert.model.ensemble import CategorySets, Reading, Response
from filbert.model.links import Link

N_CATEGORIES = 22
_DISTINCT_ROWS = 1 << 16


class Shape(NamedTuple):
    trees: int
    leaves: int
    depth: int
    features: int
    greed: float
    """A leaf's odds of splitting next are its share of the rows to this power, times `lean` for each level down."""
    lean: float
    link: Link = Link.SIGMOID
    outputs: int = 1
    vector_leaves: bool = False
    category_share: float = 0.0


SHAPES = {
    "lgb_default": Shape(100, 31, 16, 28, 0.5, 1.25),
    "xgb_depth6": Shape(500, 40, 6, 28, 2.0, 1.0),
    "xgb_depth10": Shape(500, 188, 10, 28, 2.0, 1.2),
    "lgb_255": Shape(500, 255, 33, 28, 1.5, 1.33),
    "xgb_wide": Shape(500, 70, 7, 500, 1.5, 1.0),
    "xgb_10class": Shape(1000, 16, 6, 64, 0.4, 1.0, Link.SOFTMAX, 10),
    "random_forest": Shape(100, 965, 30, 28, 1.0, 1.2, Link.IDENTITY, 2, vector_leaves=True),
    "nyc_taxi": Shape(100, 31, 14, 5, 2.0, 1.2, Link.IDENTITY),
    "mtpl2": Shape(1000, 31, 18, 15, -0.5, 0.7, Link.IDENTITY, category_share=0.27),
}


def uniform_rows(shape, n_rows):
    rows = np.random.default_rng(1).random((min(n_rows, _DISTINCT_ROWS), shape.features), np.float32)
    if shape.category_share:
        rows[:, 0] = np.floor(rows[:, 0] * N_CATEGORIES)
    return np.resize(rows, (n_rows, shape.features))


def grow(shape):
    """All the trees at once, a split at a time. Feature 0 is the categorical one, if any is."""
    rng, tree, size = np.random.default_rng(0), np.arange(shape.trees), 2 * shape.leaves - 1
    left, parent, feature = np.full((3, shape.trees, size), -1)
    depth, threshold, weight = np.zeros((3, shape.trees, size))
    odds = np.zeros((shape.trees, size))
    weight[:, 0] = odds[:, 0] = 1
    by_category = rng.random((shape.trees, size)) < shape.category_share
    for child in range(1, size, 2):
        cumulative = odds[:, :child].cumsum(axis=1)
        node = (cumulative > cumulative[:, -1:] * rng.random((shape.trees, 1))).argmax(axis=1)
        numeric = rng.integers(shape.category_share > 0, shape.features, shape.trees)
        chosen = np.where(by_category[tree, node], 0, numeric)
        low, high = _range_left(node, chosen, left, parent, feature, threshold)
        cut = np.where(by_category[tree, node], 0.5, rng.uniform(0.03, 0.97, shape.trees))
        left[tree, node], feature[tree, node], odds[tree, node] = child, chosen, 0
        threshold[tree, node] = (low + cut * (high - low)).astype(np.float32)
        for side, share in ((child, cut), (child + 1, 1 - cut)):
            parent[:, side], depth[:, side] = node, depth[tree, node] + 1
            weight[:, side] = weight[tree, node] * share
            odds[:, side] = (
                weight[:, side] ** shape.greed * shape.lean ** depth[:, side] * (depth[:, side] < shape.depth)
            )

    n_nodes, width = shape.trees * size, shape.outputs if shape.vector_leaves else 1
    values = rng.dirichlet(np.ones(width), n_nodes) if shape.vector_leaves else rng.normal(0, 0.05, (n_nodes, 1))
    members = np.concatenate([rng.permutation(N_CATEGORIES)[: N_CATEGORIES // 2] for _ in range(256)])
    table = NodeTable(
        tree_size=np.full(shape.trees, size),
        tree_output=tree % (shape.outputs // width),
        left=left.ravel(),
        right=left.ravel() + 1,
        feature=feature.ravel(),
        threshold=threshold.ravel(),
        missing_right=rng.random(n_nodes) < 0.5,
        value=values.astype(np.float32),
        weight=weight.ravel(),
        category_set=np.where(by_category.ravel(), rng.integers(256, size=n_nodes), -1),
        category_sets=CategorySets(np.arange(257) * (N_CATEGORIES // 2), members),
    )
    divisor = np.full(shape.outputs, float(shape.trees if shape.vector_leaves else 1))
    response = Response(np.zeros(shape.outputs), divisor, shape.link, sums_in_float32=not shape.vector_leaves)
    return assemble(table, shape.features, Reading(float32=True), response)


def _range_left(node, chosen, left, parent, feature, threshold):
    """Per tree, the values of the chosen feature that can reach its node."""
    tree, low, high = np.arange(len(node)), np.zeros(len(node)), np.ones(len(node))
    while node.any():
        above = parent[tree, node].clip(0)
        cuts, at = (node > 0) & (feature[tree, above] == chosen), threshold[tree, above]
        high = np.where(cuts & (node == left[tree, above]), np.minimum(high, at), high)
        low = np.where(cuts & (node != left[tree, above]), np.maximum(low, at), low)
        node = above
    return low, high
