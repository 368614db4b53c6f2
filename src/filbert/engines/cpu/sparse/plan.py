"""Packs an Ensemble for the sparse walk."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from filbert.engines.cpu.bound_kernel import BoundKernel, Scratch
from filbert.engines.cpu.keys import plan_cells, threshold_keys
from filbert.engines.cpu.native import kernels
from filbert.engines.cpu.plans import PackedPlan
from filbert.engines.cpu.response.plan import plan_response
from filbert.engines.cpu.sparse.layout import (
    AT_ONCE,
    BLOCK_ROWS,
    LANES,
    LOOK_WORDS,
    LOOKS_AT_ONCE,
    RareSplits,
    SparseWalk,
)
from filbert.engines.cpu.sparse.rare_columns import Rarity
from filbert.model.ensemble import Ensemble, Offsets, starts_of

GROUP_BYTES, FEWEST_IN_GROUP, MOST_IN_GROUP = 1 << 18, 20, 256
MOST_COMPACT_DISTANCE = 0xFFFF
LEAST_CROWN_SHARE = 0.07
"""A split takes all lanes about as long as a step takes one walker."""


class _Contraction(NamedTuple):
    """The trees without their rare splits. Node 0 is a spare leaf."""

    node: Offsets
    """The Ensemble's, for each."""
    distance: Offsets
    roots: Offsets
    rare: Offsets
    """The Ensemble's nodes that were left out."""
    entry: Offsets
    """For each of those, the node that a row reaches by turning off there."""
    before: Offsets
    """For each of the Ensemble's nodes, the position just before its first leaf."""


def can_walk(ensemble: Ensemble) -> bool:
    """It reads every column alike, as a number."""
    return not ensemble.columns.categorical.any() and len(np.unique(ensemble.columns.zero_is_missing)) == 1


def bind_sparse(ensemble: Ensemble, rarity: Rarity, dtype: np.dtype[Any]) -> BoundKernel:
    nodes, cells, n_common = ensemble.nodes, plan_cells(ensemble, dtype), int((~rarity.is_rare).sum())
    is_leaf, column = nodes.column < 0, np.argsort(np.argsort(rarity.is_rare, kind="stable"))
    column_of = np.full(ensemble.n_features, cells.n_columns)
    column_of[ensemble.columns.feature] = column
    trees, n_places = _contract(ensemble, rarity), 2 * n_common + 3
    is_compact = not cells.wide_keys and trees.distance.max() <= MOST_COMPACT_DISTANCE
    key_type, half_type, sign = ("u4", "u2", 1 << 31) if is_compact else ("u8", "u4", -(1 << 63))
    thresholds = (threshold_keys(nodes.threshold, wide=not is_compact) + sign).astype(key_type)

    keys = np.where(is_leaf, (trees.before + 1).astype(key_type), thresholds - 1 - nodes.missing_right)
    places = LANES * np.where(is_leaf, n_places - 1, 2 * column[nodes.column] + nodes.missing_right)
    packed = np.zeros(len(trees.node), [("key", key_type), ("place", half_type), ("distance", half_type)])
    packed["key"], packed["place"], packed["distance"] = keys[trees.node], places[trees.node], trees.distance
    crown = np.flatnonzero((trees.distance > 0) & (rarity.share[trees.node] >= LEAST_CROWN_SHARE))
    crowns = crown, packed["key"][crown], packed["place"][crown], 1 + trees.distance[crown]

    common_bytes = 2 * packed.itemsize * int(np.count_nonzero(trees.distance))
    n_groups = max(1, min(common_bytes // GROUP_BYTES, ensemble.n_trees // FEWEST_IN_GROUP))
    group_trees = min(-(-ensemble.n_trees // n_groups), MOST_IN_GROUP)
    rare = _list_rare_splits(ensemble, rarity, trees, column, thresholds, group_trees)
    leaf = nodes.child[is_leaf][np.argsort(trees.before[is_leaf])]
    scratch = Scratch(8 * BLOCK_ROWS * ensemble.n_outputs)
    plan = SparseWalk(
        cells=cells,
        response=plan_response(ensemble, dtype),
        is_compact=is_compact,
        n_common=n_common,
        column_of=column_of,
        absent_key=0 if rarity.absent_is_missing else sign,
        nodes=packed.view(np.uint8),
        rare=rare,
        n_trees=ensemble.n_trees,
        group_trees=group_trees,
        roots=trees.roots,
        crown_start=crown.searchsorted([*trees.roots, len(packed)]),
        crowns=np.stack(crowns, axis=1, dtype=key_type, casting="unsafe").view(np.uint8),
        tree_output=ensemble.trees.output,
        leaf_width=ensemble.leaf_width,
        leaf=leaf,
        leaf_values=ensemble.leaves.value[leaf],
        keys_at=scratch.take(8 * n_places * LANES),
        rare_cells_at=scratch.take(32 * (LOOKS_AT_ONCE + cells.n_columns - n_common)),
        looks_at=scratch.take(4 * LOOK_WORDS * (LOOKS_AT_ONCE + np.diff(rare.start[:: cells.n_columns]).max())),
        walkers_at=scratch.take(8 * (group_trees * LANES + AT_ONCE)),
        positions_at=scratch.take(4 * group_trees * LANES, before=4),
    )
    return BoundKernel(kernels.SPARSE, PackedPlan(plan), scratch.size)


def _list_rare_splits(
    ensemble: Ensemble, rarity: Rarity, trees: _Contraction, column: Offsets, thresholds: NDArray[Any], group_trees: int
) -> RareSplits:
    nodes, rare, n_lists = ensemble.nodes, trees.rare, -(-ensemble.n_trees // group_trees) * len(column)
    group, tree = np.divmod(ensemble.node_trees()[rare].astype(np.int64), group_trees)
    owner, absent_right = group * len(column) + column[nodes.column[rare]], rarity.absent_right[rare]
    # Keys wrap around, so a missing cell's comes after those that go right, and before those that go left.
    right, left = thresholds[rare], nodes.missing_right[rare].astype(thresholds.dtype)
    first, end = np.where(absent_right, (left, right), (right, left))
    looks = tree * LANES, trees.before[rare], trees.before[nodes.child[rare] + ~absent_right], trees.entry
    splits = np.column_stack([first, end - first, np.stack(looks, axis=1, dtype=np.int32).view(thresholds.dtype)])
    start = starts_of(np.bincount(owner, minlength=n_lists))
    return RareSplits(start, splits[owner.argsort(kind="stable")].view(np.uint8))


def _contract(ensemble: Ensemble, rarity: Rarity) -> _Contraction:
    """Each tree has its root, then its entries, then its splits' children in pairs.

    A split's pair is followed by that of the child that an absent cell leads to, since rows mostly go that way.
    """
    nodes, levels, absent_right = ensemble.nodes, list(ensemble.split_levels()), rarity.absent_right
    is_rare = (nodes.column >= 0) & rarity.is_rare[nodes.column]
    chain, stand_in = np.arange(ensemble.n_nodes), np.arange(ensemble.n_nodes)
    for splits, left in levels:
        chain[left + absent_right[splits]] = chain[splits]
    for splits, left in reversed(levels):
        stand_in[splits] = np.where(is_rare[splits], stand_in[left + absent_right[splits]], splits)
    rare, common = np.flatnonzero(is_rare), np.flatnonzero((nodes.column >= 0) & ~is_rare)
    common = common[np.argsort(chain[common], kind="stable")]
    turned, pairs = nodes.child[rare] + ~absent_right[rare], nodes.child[common, None] + (0, 1)
    listed = np.concatenate([ensemble.trees.start[:-1], turned, pairs.ravel()])
    listed = listed[np.argsort(ensemble.node_trees()[listed], kind="stable")]
    place = np.zeros(ensemble.n_nodes, np.int64)
    place[listed] = 1 + np.arange(len(listed))
    node = np.append(np.argmin(nodes.column), stand_in[listed])
    distance = np.where(nodes.column[node] < 0, 0, place[nodes.child[node]] - np.arange(len(node)))
    before = 2 * (ensemble.leaf_ranges(absent_right)[0] + ensemble.leaf_start[ensemble.node_trees()])
    return _Contraction(node, distance, place[ensemble.trees.start[:-1]], rare, place[turned], before)
