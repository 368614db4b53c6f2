"""Packs an Ensemble for the sparse walk."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.engines.cpu.bound_kernel import BoundKernel, Scratch
from filbert.engines.cpu.keys import plan_cells, threshold_keys
from filbert.engines.cpu.native import kernels
from filbert.engines.cpu.plans import PackedPlan
from filbert.engines.cpu.response.plan import plan_response
from filbert.engines.cpu.sparse.jumps import Jumps, find_jumps
from filbert.engines.cpu.sparse.layout import BLOCK_ROWS, TO_THE_END, JumpTables, SparseWalk
from filbert.model.ensemble import Bools, Ensemble, Offsets, starts_of

MOST_STEPS_AT_ONCE, MOST_STEPS_AMONG_JUMPS = 10, 3
GROUP_BYTES, FEWEST_IN_GROUP = 1 << 18, 20
GROUPS_AMONG_JUMPS = 4
"""Jumps leave most nodes unread, so this many groups of trees fit in the cache together."""
MOST_COMPACT_FIELD = 0xFFFF


def can_walk(ensemble: Ensemble) -> bool:
    """It reads every column alike, as a number."""
    return not ensemble.columns.categorical.any() and len(np.unique(ensemble.columns.zero_is_missing)) == 1


def bind_sparse(ensemble: Ensemble, absent: float, dtype: np.dtype[Any]) -> BoundKernel:
    nodes, cells, is_leaf = ensemble.nodes, plan_cells(ensemble, dtype), ensemble.nodes.column < 0
    largest_field = max(2 * cells.n_columns, np.diff(ensemble.trees.start).max())
    is_compact = not cells.wide_keys and largest_field <= MOST_COMPACT_FIELD
    key_type, half_type = ("i4", "u2") if is_compact else ("i8", "i4")
    lowest, last = np.iinfo(key_type).min, np.iinfo(key_type).max
    is_missing = np.isnan(absent) or absent == cells.missing_value or ensemble.columns.zero_is_missing[0]
    absent_keys = np.array([lowest, last, lowest] if is_missing else [0, 0, lowest])

    packed = np.zeros(ensemble.n_nodes, [("key", key_type), ("place", half_type), ("distance", half_type)])
    packed["key"] = np.where(is_leaf, nodes.child, threshold_keys(nodes.threshold, wide=not is_compact))
    packed["place"] = np.where(is_leaf, 2 * cells.n_columns, 2 * nodes.column + nodes.missing_right)
    absent_right = absent_keys[packed["place"] % 2] >= packed["key"]
    splits = _in_chains(ensemble, absent_right)
    # Each tree's root is followed by its splits' children, in pairs.
    left = 2 * np.arange(len(splits)) + ensemble.node_trees()[splits] + 1
    position = np.arange(ensemble.n_nodes)
    position[nodes.child[splits]], position[nodes.child[splits] + 1] = left, left + 1
    packed["distance"][splits] = left - position[splits]

    n_groups = max(1, min(packed.nbytes // GROUP_BYTES, ensemble.n_trees // FEWEST_IN_GROUP))
    summed_trees, n_keys = -(-ensemble.n_trees // n_groups), 2 * cells.n_columns + 1
    jumps = find_jumps(ensemble, splits, absent_right[splits], np.iinfo(half_type).max + 1 - n_keys)
    has_jumps = len(jumps.first) > 0
    group_trees = summed_trees * (GROUPS_AMONG_JUMPS if has_jumps else 1)
    tables = _jump_tables(ensemble, jumps, splits, absent_right, packed, group_trees)
    heads = splits[jumps.first]
    packed["key"][heads], packed["place"][heads] = lowest, n_keys + np.arange(len(heads))
    packed[position] = packed.copy()

    scratch = Scratch(8 * BLOCK_ROWS * ensemble.n_outputs)
    plan = SparseWalk(
        cells=cells,
        response=plan_response(ensemble, dtype),
        is_compact=is_compact,
        absent_keys=absent_keys,
        nodes=packed.view(np.uint8),
        jumps=tables,
        n_trees=ensemble.n_trees,
        group_trees=group_trees,
        summed_trees=summed_trees,
        roots=ensemble.trees.start[:-1],
        steps_at_once=min(ensemble.max_depth, MOST_STEPS_AMONG_JUMPS if has_jumps else MOST_STEPS_AT_ONCE),
        tree_output=ensemble.trees.output,
        leaf_width=ensemble.leaf_width,
        leaf_values=ensemble.leaves.value,
        keys_at=scratch.take(8 * (n_keys + len(heads))),
        nodes_at=scratch.take(4 * ensemble.n_trees),
        trees_at=scratch.take(4 * ensemble.n_trees),
        leaves_at=scratch.take(4 * ensemble.n_trees),
    )
    return BoundKernel(kernels.SPARSE, PackedPlan(plan), scratch.size)


def _jump_tables(
    ensemble: Ensemble, jumps: Jumps, splits: Offsets, absent_right: Bools, packed: NDArray[Any], group_trees: int
) -> JumpTables:
    """The children of a chain's splits lie in pairs, in the chain's order."""
    n_columns, n_groups = len(ensemble.columns.feature), -(-ensemble.n_trees // group_trees)
    group = ensemble.node_trees()[splits[jumps.first]] // group_trees
    jump = np.repeat(np.arange(len(group)), jumps.length)
    step = np.arange(len(jump)) - starts_of(jumps.length)[jump]
    nodes, last = splits[jumps.first[jump] + step], splits[jumps.first + jumps.length - 1]
    exits = packed["key"][nodes], packed["place"][nodes], 2 * n_columns + 1 + jump, 2 * step + ~absent_right[nodes]
    owner = group[jump].astype(np.int64) * n_columns + ensemble.nodes.column[nodes]
    return JumpTables(
        n_jumps=len(group),
        start=starts_of(np.bincount(group, minlength=n_groups)),
        whole=TO_THE_END + 2 * (jumps.length - 1) + absent_right[last],
        exit_start=starts_of(np.bincount(owner, minlength=n_groups * n_columns if len(jump) else 0)),
        exits=np.stack(exits, axis=1).astype(packed["key"].dtype)[owner.argsort(kind="stable")].view(np.uint8),
    )


def _in_chains(ensemble: Ensemble, absent_right: Bools) -> Offsets:
    """The inner nodes, each followed by the one that an absent cell leads to. A sparse row mostly walks such chains."""
    head = np.arange(ensemble.n_nodes)
    for level, left in ensemble.split_levels():
        head[left + absent_right[level]] = head[level]
    inner = np.flatnonzero(ensemble.nodes.column >= 0)
    return inner[np.argsort(head[inner], kind="stable")]
