"""Finds the stretches of a chain that the sparse walk takes in one step.

A row follows a chain of splits for as long as its cells are absent. Where those are rare words, it is quicker to go
from its few stored cells to the splits that read them, and note the first at which it leaves.
"""

from typing import NamedTuple

import numpy as np

from filbert.model.ensemble import Bools, Ensemble, Offsets

LOOK_COST, JUMP_COST = 0.5, 3.0
"""For a stored cell to look at a split, and for a row to jump. In steps, which mostly stay in one cache line."""
LEAST_GAIN = 0.05
"""Of each jump, in steps a row, since every row pays for setting it."""
LEAST_SAVING = 0.4
"""The share of all steps that jumps must save, since they make each step slower."""


class Jumps(NamedTuple):
    """In the order of their trees. Each stands for `length` splits from the `first`, among those in chains."""

    first: Offsets
    length: Offsets


def find_jumps(ensemble: Ensemble, splits: Offsets, absent_right: Bools, most: int) -> Jumps:
    """`splits` are in chains, and `absent_right` is for each of them."""
    nodes = ensemble.nodes
    if nodes.weight is None:
        return Jumps(splits[:0], splits[:0])
    left, column = nodes.child[splits], nodes.column[splits]
    with np.errstate(all="ignore"):
        share = np.nan_to_num(nodes.weight / nodes.weight[ensemble.trees.start[ensemble.node_trees()]], posinf=0)
    # At least so many of training's rows stored a column as left a chain by it.
    stored = np.zeros(len(ensemble.columns.feature))
    np.maximum.at(stored, column, share[left + ~absent_right])
    gain = share[splits] - LOOK_COST * stored[column]
    is_rare = gain > 0
    goes_on = is_rare[:-1] & is_rare[1:] & (splits[1:] == (left + absent_right)[:-1])
    first = np.flatnonzero(np.append(True, ~goes_on))
    length = np.diff(first, append=len(splits))
    gains = np.add.reduceat(gain, first) - JUMP_COST * share[splits[first]]
    useful = np.flatnonzero(gains > LEAST_GAIN)
    best = np.sort(useful[np.argsort(-gains[useful], kind="stable")[: max(0, most)]])
    if gains[best].sum() < LEAST_SAVING * share[splits].sum():
        best = best[:0]
    return Jumps(first[best], length[best])
