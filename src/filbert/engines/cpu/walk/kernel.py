"""The lockstep walk, for a few wide rows and for large trees.

A group of trees descends together with no branch on any one node, so the processor overlaps their
cache misses. A leaf leads to itself. Where all have likely reached one, the group looks whether it can stop.
Where a group has few trees and the block has many rows, a GROUP of rows descends each tree instead.
Where the nodes outgrow the core's own caches, several groups take turns, and each fetches its next nodes meanwhile.
"""

from typing import Any

import numpy as np

from filbert.engines.cpu.leaves.kernel import add_vector_leaves
from filbert.engines.cpu.leaves.layout import GROUP
from filbert.engines.cpu.response.kernel import clear_sums, respond
from filbert.engines.cpu.response.layout import LEAVES
from filbert.engines.cpu.simd.blocks import next_block
from filbert.engines.cpu.simd.hints import stay_a_call
from filbert.engines.cpu.simd.jit import as_int, inline, routine
from filbert.engines.cpu.simd.memory import local_integers, open_plan, pointer_to, prefetch
from filbert.engines.cpu.simd.vectors import choose
from filbert.engines.cpu.walk.layout import (
    COMPACT,
    COMPACT_MASKS,
    MOST_BLOCK_ROWS,
    WIDE,
    WIDE_TABLES,
    Walk,
    WalkNodes,
)
from filbert.engines.cpu.walk.row_keys import stage_row

_FEW_TREES, _BLOCK_WALKS = 8, MOST_BLOCK_ROWS * GROUP
_TURNS = 4


@inline
def _descend(
    nodes: WalkNodes, layout: int, first_keys: Any, masks_at: int, row_words: int, at: Any, ahead: bool
) -> None:
    """Moves a GROUP of walks one level down."""
    for walk in range(GROUP):
        word, keys = nodes.words[at[walk]], first_keys + walk * row_words
        masks = keys + masks_at
        if layout < WIDE:
            place, distance = word & 0xFFFF, (word & 0xFFFFFFFF) >> 16
            key = word & masks[place] if layout == COMPACT_MASKS else word
        else:
            place, distance, key = word & 0xFFFFFFFF, word >> 32, nodes.wide_keys[at[walk]]
        right = np.uint64(key) < np.uint64(keys[place])
        if layout == WIDE_TABLES:
            bit = choose(masks[place] < 0, right, key + keys[place])
            right = (nodes.membership[bit >> 3] >> (bit & 7)) & 1 != 0
        at[walk] += distance + right
        if ahead:
            prefetch(nodes.words + at[walk])
        if ahead and layout >= WIDE:
            prefetch(nodes.wide_keys + at[walk])


@inline
def _are_leaves(nodes: WalkNodes, at: Any) -> bool:
    """Only a leaf has 0 in its word's low half."""
    links = 0
    for walk in range(GROUP):
        links |= nodes.words[at[walk]]
    return links & 0xFFFFFFFF == 0


@inline
def _walk(plan: Walk, layout: int, group: int, first_keys: Any, row_words: int, at: Any) -> None:
    for level in range(plan.depth[group]):
        if level >= plan.likely_depth[group] and _are_leaves(plan.nodes, at):
            break
        _descend(plan.nodes, layout, first_keys, plan.row_keys.masks_at, row_words, at, False)


@inline
def _leaf_of(nodes: WalkNodes, layout: int, node: int) -> int:
    return nodes.words[node] >> 32 if layout < WIDE else nodes.wide_keys[node]


@inline
def _record_leaves(nodes: WalkNodes, layout: int, at: Any, tree_number: Any, out: Any) -> None:
    for tree in range(GROUP):
        if tree_number[tree] >= 0:
            out[tree_number[tree]] = nodes.leaf[at[tree]] if nodes.hold_values else _leaf_of(nodes, layout, at[tree])


@inline
def _sum_of(nodes: WalkNodes, layout: int, at: Any, values: Any) -> float:
    even = odd = 0.0
    for tree in range(0, GROUP, 2):
        even += values[_leaf_of(nodes, layout, at[tree])]
        odd += values[_leaf_of(nodes, layout, at[tree + 1])]
    return even + odd


@inline
def _add_leaves(plan: Walk, layout: int, at: Any, sums: Any) -> None:
    if layout < WIDE and plan.nodes.hold_values:
        held, part = pointer_to(np.float32, plan.nodes.words) + 1, 0.0
        for tree in range(0, GROUP, 4):
            part += (held[2 * at[tree]] + held[2 * at[tree + 1]]) + (held[2 * at[tree + 2]] + held[2 * at[tree + 3]])
        sums[0] += part
    elif plan.leaves.width > 1:
        leaves = local_integers(GROUP)
        for tree in range(GROUP):
            leaves[tree] = _leaf_of(plan.nodes, layout, at[tree])
        add_vector_leaves(plan.leaves, leaves, sums)
    elif layout >= WIDE and plan.leaves.in_float32:
        sums[0] += _sum_of(plan.nodes, layout, at, pointer_to(np.float32, plan.leaves.values))
    else:
        sums[0] += _sum_of(plan.nodes, layout, at, pointer_to(np.float64, plan.leaves.values))


@inline
def _walk_by_tree(plan: Walk, layout: int, group: int, keys: Any, n_rows: int, ends: Any) -> None:
    """Fills (rows, GROUP) nodes. The last rows overlap those before, since only staged rows can be read."""
    at, n_words = local_integers(GROUP), plan.row_keys.n_words
    for tree in range(GROUP):
        root = plan.roots[group * GROUP + tree]
        for nominal in range(0, n_rows, GROUP):
            first = min(nominal, n_rows - GROUP)
            for row in range(GROUP):
                at[row] = root
            if plan.tree_number[group * GROUP + tree] >= 0:
                _walk(plan, layout, group, keys + first * n_words, n_words, at)
            for row in range(GROUP):
                ends[(first + row) * GROUP + tree] = at[row]


@inline
def _take_turns(plan: Walk, layout: int, group: int, row: int, keys: Any, n_rows: int, ends: Any) -> None:
    """Fills (_TURNS, GROUP) nodes: for this group and row, and for the pairs that follow it."""
    key_starts, n_turns, depth, likely_depth = local_integers(_TURNS), 0, 0, plan.likely_depth[group]
    while n_turns < _TURNS and group < plan.n_groups:
        for tree in range(GROUP):
            ends[n_turns * GROUP + tree] = plan.roots[group * GROUP + tree]
        key_starts[n_turns], n_turns, depth = row * plan.row_keys.n_words, n_turns + 1, max(depth, plan.depth[group])
        group, row = (group, row + 1) if row + 1 < n_rows else (group + 1, 0)
    first_turn = 0
    for level in range(depth):
        while level >= likely_depth and first_turn < n_turns and _are_leaves(plan.nodes, ends + first_turn * GROUP):
            first_turn += 1
        if first_turn == n_turns:
            break
        for turn in range(first_turn, n_turns):
            row_keys, at = keys + key_starts[turn], ends + turn * GROUP
            _descend(plan.nodes, layout, row_keys, plan.row_keys.masks_at, as_int(0), at, True)


@routine
def _walk_in_turns(words: Any, group: int, row: int, keys: Any, n_rows: int, ends: Any) -> None:
    stay_a_call()
    plan = open_plan(Walk, words)
    if plan.nodes.layout == COMPACT:
        _take_turns(plan, as_int(COMPACT), group, row, keys, n_rows, ends)
    elif plan.nodes.layout == COMPACT_MASKS:
        _take_turns(plan, as_int(COMPACT_MASKS), group, row, keys, n_rows, ends)
    elif plan.nodes.layout == WIDE:
        _take_turns(plan, as_int(WIDE), group, row, keys, n_rows, ends)
    else:
        _take_turns(plan, as_int(WIDE_TABLES), group, row, keys, n_rows, ends)


@inline
def _walk_groups(words: Any, layout: int, keys: Any, n_rows: int, form: int, sums: Any, leaves: Any) -> None:
    plan, at, ends = open_plan(Walk, words), local_integers(GROUP), local_integers(_BLOCK_WALKS)
    for group in range(plan.n_groups):
        is_by_tree = not plan.takes_turns and n_rows >= 2 * GROUP and plan.tree_number[group * GROUP + _FEW_TREES] < 0
        if is_by_tree:
            _walk_by_tree(plan, layout, group, keys, n_rows, ends)
        for row in range(n_rows):
            row_keys = keys + row * plan.row_keys.n_words
            place = (group * n_rows + row) & (_TURNS - 1) if plan.takes_turns else row
            if plan.takes_turns and place == 0:
                _walk_in_turns(words, group, row, keys, n_rows, ends)
            has_ended = is_by_tree or plan.takes_turns != 0
            for tree in range(GROUP):
                at[tree] = ends[place * GROUP + tree] if has_ended else plan.roots[group * GROUP + tree]
            if not has_ended:
                _walk(plan, layout, group, row_keys, as_int(0), at)
            if form == LEAVES:
                _record_leaves(plan.nodes, layout, at, plan.tree_number + group * GROUP, leaves + row * plan.n_trees)
            else:
                _add_leaves(plan, layout, at, sums + (plan.output[group] + row * plan.response.row_step))


def walk_kernel(words: Any, scratch: Any, rows: Any, n_rows: int, form: int, base: Any, out: Any, cursor: Any) -> int:
    plan = open_plan(Walk, words)
    keys, sums = pointer_to(np.int64, scratch + plan.keys_at), pointer_to(np.float64, scratch + plan.sums_at)
    start = next_block(cursor, as_int(0), plan.block_rows)
    while start < n_rows:
        n = min(plan.block_rows, n_rows - start)
        for row in range(n):
            stage_row(plan.row_keys, rows, start + row, scratch, keys + row * plan.row_keys.n_words)
        if form != LEAVES:
            clear_sums(plan.response, sums, as_int(1), n)
        leaves = pointer_to(np.int32, out) + start * plan.n_trees
        # A constant layout gives each its own loop.
        if plan.nodes.layout == COMPACT:
            _walk_groups(words, as_int(COMPACT), keys, n, form, sums, leaves)
        elif plan.nodes.layout == COMPACT_MASKS:
            _walk_groups(words, as_int(COMPACT_MASKS), keys, n, form, sums, leaves)
        elif plan.nodes.layout == WIDE:
            _walk_groups(words, as_int(WIDE), keys, n, form, sums, leaves)
        else:
            _walk_groups(words, as_int(WIDE_TABLES), keys, n, form, sums, leaves)
        if form != LEAVES:
            respond(plan.response, sums, as_int(1), start, n, form, base, out)
        start = next_block(cursor, start + n, plan.block_rows)
    return 0
