"""Chooses which bit of a leaf's number each level of a symmetric tree gives.

The levels that send nearly all rows one way take the high bits. Rows then read fewer cache lines of leaves.
"""

import numpy as np

from filbert.model.ensemble import Bools, Ensemble, Ints, starts_of


def number_by_levels(ensemble: Ensemble, is_symmetric: Bools, first_leaf: Ints) -> tuple[Ints, Ints]:
    """For each node, the bit that its level gives and its leftmost leaf's number. Other trees keep `first_leaf`."""
    if not is_symmetric.any():
        return np.zeros_like(first_leaf), first_leaf
    nodes, tree = ensemble.nodes, ensemble.node_trees()
    n_levels, splits = ensemble.trees.depth * is_symmetric, np.flatnonzero(is_symmetric[tree] & (nodes.column >= 0))
    start = starts_of(n_levels)
    level, level_tree = start[tree[splits]] + nodes.depth[splits], np.repeat(np.arange(len(n_levels)), n_levels)
    weight, left = np.zeros(ensemble.n_nodes) if nodes.weight is None else nodes.weight, nodes.child[splits]
    skew = np.abs(np.bincount(level, weight[left + 1] - weight[left], start[-1]))
    bit, number = np.zeros((2, ensemble.n_nodes), np.int32)
    bit[splits] = (np.argsort(np.lexsort((skew, level_tree))) - start[level_tree])[level]
    for parents, left in ensemble.split_levels():
        number[left], number[left + 1] = number[parents], number[parents] | 1 << bit[parents]
    return bit, np.where(is_symmetric[tree], number, first_leaf)
