"""Finds and packs a forest's sprigs: the largest subtrees of up to SPRIG leaves, which take no steps."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from filbert.engines.cpu.abreast.layout import SPRIG, SPRIG_FIELDS
from filbert.engines.cpu.simd.shapes import LANES
from filbert.model.ensemble import Bools, Ensemble, Ints, Offsets, starts_of

STEPS_A_SPRIG = 2.5 * min(LANES, 32)
"""Sprigs pay where they hold more splits a tree than this, each of which would be a step."""


class Lanes(NamedTuple):
    start: Offsets
    """For each slot, its first leaf."""
    place: Offsets
    """For each node, that of its leftmost leaf, if both lie in one slot."""
    slot: Offsets


def splits_in_sprigs(ensemble: Ensemble) -> Bools:
    """For each node. There are none unless they spare enough steps. A split by category is in none."""
    nodes, is_split = ensemble.nodes, ensemble.nodes.column >= 0
    if np.count_nonzero(is_split) <= STEPS_A_SPRIG * ensemble.n_trees:
        return np.zeros_like(is_split)
    size = np.where(nodes.category_set >= 0, SPRIG, ~is_split)
    for parents, left in reversed(list(ensemble.split_levels())):
        size[parents] += size[left] + size[left + 1]
    in_sprig: Bools = is_split & (size <= SPRIG)
    return in_sprig & (np.count_nonzero(in_sprig) > STEPS_A_SPRIG * ensemble.n_trees)


def place_leaves(ensemble: Ensemble, in_sprig: Bools, slot: Offsets) -> Lanes:
    """`slot` counts through all trees. The leaves of a slot go from right to left."""
    leaves = np.flatnonzero(ensemble.nodes.column < 0)
    start = starts_of(np.bincount(slot[leaves]))
    place = start[slot]
    if in_sprig.any():
        first_leaf, last = ensemble.leaf_ranges()[0], np.zeros(len(start), np.int32)
        np.maximum.at(last, slot[leaves], first_leaf[leaves])
        place += last[slot] - first_leaf
    return Lanes(start, place, slot)


def pack_sprigs(ensemble: Ensemble, in_sprig: Bools, lanes: Lanes, cut_list: Ints, cut: Ints) -> NDArray[np.uint8]:
    """The last two are given for each node."""
    nodes, lane = ensemble.nodes, lanes.place - lanes.start[lanes.slot]
    needs = np.zeros(ensemble.n_nodes, np.int64)
    for parents, left in ensemble.split_levels():
        parents, left = parents[in_sprig[parents]], left[in_sprig[parents]]
        needs[left], needs[left + 1] = needs[parents], needs[parents] | 1 << lane[left + 1]
    splits = np.flatnonzero(in_sprig)
    right = nodes.child[splits] + 1
    first, size = SPRIG_FIELDS * lanes.start[lanes.slot[right]], np.diff(lanes.start)[lanes.slot[right]]
    packed = np.zeros(SPRIG_FIELDS * (lanes.start[-1] + SPRIG), np.uint8)
    packed[first + lane[right]], packed[first + size + lane[right]] = cut_list[splits], cut[splits]
    packed.view(np.uint16)[first // 2 + size + lane[right]] = needs[right]
    return packed
