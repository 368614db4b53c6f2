"""The sparse walk, for forests that split on far more columns than a row meets.

A table holds the key of every column. Only a row's own cells are written to it, and wiped after. A group of trees
descends together, with no branch on any one node. Each drops out at its leaf, since some go far deeper than others.
Long chains of splits on rare columns are taken in one step (`jumps.py`).
"""

from typing import Any

import numpy as np

from filbert.engines.cpu.cell_layout import LAST_KEY32, LAST_KEY64
from filbert.engines.cpu.response.kernel import respond
from filbert.engines.cpu.response.layout import LEAVES
from filbert.engines.cpu.simd.blocks import at_address, next_block
from filbert.engines.cpu.simd.jit import as_int, inline
from filbert.engines.cpu.simd.memory import open_plan, pointer_to, prefetch
from filbert.engines.cpu.simd.vectors import choose
from filbert.engines.cpu.sparse.layout import BLOCK_ROWS, TO_THE_END, SparseWalk

_NODES_AHEAD = 16
"""A row mostly follows a chain, whose nodes lie in order."""


@inline
def _write_keys(plan: SparseWalk, cells: Any, n_cells: int, keys: Any) -> None:
    last, zero_band = LAST_KEY32 if plan.is_compact else LAST_KEY64, plan.cells.zero_band[0]
    for i in range(n_cells):
        column, value = cells[2 * i], pointer_to(np.float64, cells)[2 * i + 1]
        if not plan.cells.wide_keys:
            value = np.float64(np.float32(value))
        is_missing = (value != value) | (value == plan.cells.missing_value) | (abs(value) <= zero_band)
        bits = as_int(np.float32(value).view(np.int32)) if plan.is_compact else as_int(np.float64(value).view(np.int64))
        key = bits ^ (bits >> 63 & last)
        keys[2 * column], keys[2 * column + 1] = choose(is_missing, ~last, key), choose(is_missing, last, key)


@inline
def _aim_jumps(plan: SparseWalk, cells: Any, n_cells: int, keys: Any, exits: Any, group: int) -> None:
    """Each is to lead to the first split at which a stored cell goes the other way than an absent one."""
    jumps, n_columns = plan.jumps, plan.cells.n_columns
    for jump in range(jumps.start[group], jumps.start[group + 1]):
        keys[2 * n_columns + 1 + jump] = jumps.whole[jump]
    for i in range(n_cells):
        start = jumps.exit_start + (group * n_columns + cells[2 * i])
        for split in range(start[0], start[1]):
            own = exits + 4 * split
            threshold, place, jump, way_out = own[0], own[1], own[2], own[3]
            is_leaving = as_int(keys[place] >= threshold) == way_out & 1
            keys[jump] = choose(is_leaving & (way_out < keys[jump]), way_out, keys[jump])


@inline
def _descend(plan: SparseWalk, scratch: Any, keys: Any, thresholds: Any, halves: Any, group: Any, leaves: Any) -> None:
    at, trees = pointer_to(np.int32, scratch + plan.nodes_at), pointer_to(np.int32, scratch + plan.trees_at)
    n_walking, lowest = group[1] - group[0], ~(LAST_KEY32 if plan.is_compact else LAST_KEY64)
    for i in range(n_walking):
        at[i], trees[i] = plan.roots[group[0] + i], group[0] + i
    while n_walking:
        for _ in range(plan.steps_at_once):
            for i in range(0 if plan.jumps.n_jumps else n_walking):
                node = at[i]
                at[i] = node + halves[4 * node + 3] + as_int(keys[halves[4 * node + 2]] >= thresholds[2 * node])
                prefetch(thresholds + 2 * (node + _NODES_AHEAD))
            for i in range(n_walking if plan.jumps.n_jumps else 0):
                node = at[i]
                key, threshold = keys[halves[4 * node + 2]], thresholds[2 * node]
                way = choose(threshold == lowest, key & (TO_THE_END - 1), as_int(key >= threshold))
                at[i] = node + halves[4 * node + 3] + way
        # This is kept out of the steps: where speculation is restricted, loads wait for earlier stores' addresses.
        n_left = 0
        for i in range(n_walking):
            node, tree = at[i], trees[i]
            leaf, is_inner = thresholds[2 * node], halves[4 * node + 3] != 0
            leaves[tree], at[n_left], trees[n_left] = leaf, node, tree
            n_left += is_inner
        n_walking = n_left


@inline
def _find_leaves(plan: SparseWalk, scratch: Any, span: Any, group: Any, leaves: Any, key: Any, half: Any) -> None:
    """The last two are the types of a node's parts."""
    cells, n_cells = pointer_to(np.int64, at_address(span[0])), span[1]
    keys, absent, run = pointer_to(key, scratch + plan.keys_at), plan.absent_keys, plan.cells.n_columns
    # Scratch starts as zeros, and is kept from call to call.
    if not keys[2 * run]:
        for place in range(2 * run):
            keys[place] = absent[place & 1]
        keys[2 * run] = absent[2]
    _write_keys(plan, cells, n_cells, keys)
    if plan.jumps.n_jumps:
        _aim_jumps(plan, cells, n_cells, keys, pointer_to(key, plan.jumps.exits), group[2])
    _descend(plan, scratch, keys, pointer_to(key, plan.nodes), pointer_to(half, plan.nodes), group, leaves)
    for i in range(n_cells):
        column = cells[2 * i]
        keys[2 * column], keys[2 * column + 1] = absent[0], absent[1]


@inline
def _add_leaves(plan: SparseWalk, group: Any, leaves: Any, sums: Any) -> None:
    if plan.response.n_outputs == 1:
        for part in range((group[1] - group[0] + plan.summed_trees - 1) // plan.summed_trees):
            first, total = group[0] + part * plan.summed_trees, 0.0
            for tree in range(first, min(first + plan.summed_trees, group[1])):
                total += plan.leaf_values[leaves[tree]]
            sums[0] += total
        return
    for tree in range(group[0], group[1]):
        values, own = plan.leaf_values + leaves[tree] * plan.leaf_width, sums + plan.tree_output[tree] * BLOCK_ROWS
        for k in range(plan.leaf_width):
            own[k * BLOCK_ROWS] += values[k]


def sparse_kernel(words: Any, scratch: Any, rows: Any, n_rows: int, form: int, base: Any, out: Any, cursor: Any) -> int:
    """A row is two int64: the address of its first CELL, and their number."""
    plan, spans = open_plan(SparseWalk, words), pointer_to(np.int64, rows)
    sums, start = pointer_to(np.float64, scratch), next_block(cursor, as_int(0), as_int(BLOCK_ROWS))
    while start < n_rows:
        n = min(BLOCK_ROWS, n_rows - start)
        for output in range(plan.response.n_outputs):
            for row in range(n):
                sums[output * BLOCK_ROWS + row] = 0
        for i in range((plan.n_trees + plan.group_trees - 1) // plan.group_trees):
            group = (i * plan.group_trees, min((i + 1) * plan.group_trees, plan.n_trees), i)
            for row in range(start, start + n):
                own = out + 4 * row * plan.n_trees if form == LEAVES else scratch + plan.leaves_at
                leaves = pointer_to(np.int32, own)
                if plan.is_compact:
                    _find_leaves(plan, scratch, spans + 2 * row, group, leaves, np.int32, np.uint16)
                else:
                    _find_leaves(plan, scratch, spans + 2 * row, group, leaves, np.int64, np.int32)
                if form != LEAVES:
                    _add_leaves(plan, group, leaves, sums + (row - start))
        if form != LEAVES:
            respond(plan.response, sums, as_int(BLOCK_ROWS), start, n, form, base, out)
        start = next_block(cursor, start + n, as_int(BLOCK_ROWS))
    return 0
