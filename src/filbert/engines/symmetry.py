"""Finds the symmetric trees of a forest, whichever library grew them."""

import numpy as np

from filbert.model.ensemble import Bools, Ensemble, ragged_take


def symmetric_trees(ensemble: Ensemble) -> Bools:
    """Per tree, whether it is full and has one split a level. Its splits' outcomes are then the bits of its leaf."""
    nodes, trees = ensemble.nodes, ensemble.trees
    is_symmetric: Bools = np.diff(ensemble.leaf_start) == np.exp2(trees.depth.clip(max=62))
    full = np.flatnonzero(is_symmetric)
    start, members = ragged_take(trees.start, full)
    tree = np.repeat(full, np.diff(start))
    is_split = nodes.column[members] >= 0
    splits, tree = members[is_split], tree[is_split]
    first_of_level = trees.start[tree] + (1 << nodes.depth[splits].astype(np.int64)) - 1
    for field in (nodes.column, nodes.threshold.view(np.int64), nodes.category_set, nodes.missing_right):
        is_symmetric[tree[field[splits] != field[first_of_level]]] = False
    return is_symmetric
