"""The sparse walk, for forests that split on far more columns than a row meets.

Its trees have only the splits on common columns: at any other, a row is taken to go the way of an absent cell.
A small table holds the keys of those columns for a few rows. A *walker* for each of these rows and each tree of a group
descends with all the others, so none waits for the cache and no node takes a branch. Near the root, where many rows
meet the same splits, the rows are the lanes of one vector.

A cell in a rare column instead makes a *look* for each split that it would turn off at. If the row's leaf lies beneath
that split, it went the wrong way there, so it descends again from the first such split's other side.
"""

from typing import Any

import numpy as np

from filbert.engines.cpu.response.kernel import respond
from filbert.engines.cpu.response.layout import LEAVES
from filbert.engines.cpu.simd.blocks import at_address, next_block
from filbert.engines.cpu.simd.hints import stay_a_call
from filbert.engines.cpu.simd.jit import as_int, inline, routine
from filbert.engines.cpu.simd.memory import local_integers, open_plan, pointer_to, prefetch
from filbert.engines.cpu.simd.shuffles import lane_numbers, zipped
from filbert.engines.cpu.simd.vectors import choose, convert, load, load_like, size_of, splat, store, vector_of
from filbert.engines.cpu.sparse.layout import (
    AT_ONCE,
    BLOCK_ROWS,
    LANES,
    LOOK_WORDS,
    LOOKS_AT_ONCE,
    ROW_WORDS,
    SparseWalk,
)

_STEPS_AT_ONCE = 5


@routine
def _read_rows(plan: SparseWalk, rows: Any, most_rows: int, keys: Any, starts: Any, rare_cells: Any) -> tuple[int, int]:
    """Writes common cells' keys, and notes each rare one's key, lane and splits. Counts the rows and those cells."""
    stay_a_call()
    n_common, n_columns = plan.n_common, plan.cells.n_columns
    lane = n_rare = n_looks = as_int(0)
    while lane < most_rows and n_looks + n_rare < LOOKS_AT_ONCE:
        row, first = rows + ROW_WORDS * lane, n_rare
        columns, own_keys = pointer_to(np.int32, at_address(row[0])), pointer_to(keys, at_address(row[1]))
        for i in range(row[2]):
            column, key = columns[i], own_keys[i]
            own = keys + (2 * LANES * min(column, n_common) + lane)
            own[0], own[LANES], rare_cells[4 * n_rare] = key, key - 1, i
            n_rare += bool(np.uint64(column - n_common) < np.uint64(n_columns - n_common))
        for i in range(first, n_rare):
            cell = rare_cells + 4 * i
            key, start = own_keys[cell[0]], starts + columns[cell[0]]
            n_looks += start[1] - start[0]
            cell[0], cell[1], cell[2], cell[3] = key, lane, start[0], start[1]
            prefetch(plan.rare.splits + _split_bytes(keys) * start[0])
        lane += 1
    return lane, n_rare


@inline
def _split_bytes(keys: Any) -> int:
    return size_of(load(keys, 2)) + 4 * LOOK_WORDS


@routine
def _make_looks(rare_cells: Any, n_rare: int, splits: Any, looks: Any, key_type: Any) -> int:
    stay_a_call()
    n_looks = 0
    for i in range(n_rare):
        cell = rare_cells + 4 * i
        key, lane = cell[0], vector_of((np.int32(cell[1]), np.int32(0), np.int32(0), np.int32(0)))
        for split in range(cell[2], cell[3]):
            turning = pointer_to(key_type, splits + _split_bytes(rare_cells) * split)
            store(looks + LOOK_WORDS * n_looks, load_like(turning + 2, lane) + lane)
            n_looks += key_type(key - turning[0]) < key_type(turning[1])
    return n_looks


@routine
def _cross_crowns(plan: SparseWalk, group: Any, n_rows: int, keys: Any, walkers: Any) -> int:
    """Starts a walker for each row and tree, past the splits that all lanes can take at once. Returns their number."""
    stay_a_call()
    crowns, n_walkers = pointer_to(keys, plan.crowns), 0
    for tree in range(group[0], group[1]):
        at = splat(np.int32, LANES, plan.roots[tree])
        for split in range(plan.crown_start[tree], plan.crown_start[tree + 1] if 2 * n_rows > LANES else 0):
            own = crowns + 4 * split
            goes_left = convert(np.int32, load(keys + own[2], LANES) <= own[1])
            at += convert(np.int32, at == own[0]) & (goes_left + own[3])
        store(walkers + 2 * n_walkers, zipped(at, lane_numbers(at) + (tree - group[0]) * LANES))
        n_walkers += n_rows
    return n_walkers


@inline
def _step(nodes: Any, node: int, keys: Any) -> tuple[int, int, int]:
    """The next node, and this one's threshold and distance."""
    own = pointer_to(keys, nodes) + 2 * node
    threshold, word, half_bits = own[0], own[1], 2 * size_of(load(keys, 2))
    place, distance = word & ((1 << half_bits) - 1), word >> half_bits
    return node + distance + as_int(np.uint64(threshold) < np.uint64(keys[place])), threshold, distance


@routine
def _descend(nodes: Any, walkers: Any, n_walkers: int, keys: Any, positions: Any) -> None:
    """A walker is a node and a slot, in which it leaves its leaf's position."""
    stay_a_call()
    at, lane = local_integers(AT_ONCE), local_integers(AT_ONCE)
    while n_walkers:
        for spare in range(n_walkers, n_walkers + AT_ONCE - 1):
            walkers[2 * spare], walkers[2 * spare + 1] = 0, -1
        n_left = 0
        for first in range(0, n_walkers, AT_ONCE):
            own = walkers + 2 * first
            for i in range(AT_ONCE):
                at[i], lane[i] = own[2 * i], own[2 * i + 1] & (LANES - 1)
            for _ in range(_STEPS_AT_ONCE - 1):
                for i in range(AT_ONCE):
                    at[i] = _step(
                        nodes,
                        at[i],
                        keys + lane[i],
                    )[0]
            for i in range(AT_ONCE):
                slot = own[2 * i + 1]
                node, position, distance = _step(nodes, at[i], keys + lane[i])
                positions[slot], walkers[2 * n_left], walkers[2 * n_left + 1] = position, node, slot
                n_left += distance != 0
                prefetch(pointer_to(keys, nodes) + 2 * node)
        n_walkers = n_left


@routine
def _turn_off(looks: Any, n_looks: int, positions: Any, walkers: Any) -> tuple[int, int]:
    """Starts a walker for each row that missed a turn. Counts those, and the looks that may yet matter."""
    stay_a_call()
    # A later split's position lies beneath an earlier one's absent side, so the earliest wins in any order.
    for i in range(n_looks):
        look = looks + LOOK_WORDS * i
        position = positions[look[0]]
        positions[look[0]] = choose(look[1] < position, max(position, look[2]), position)
    n_walkers = n_left = 0
    for i in range(n_looks):
        look = looks + LOOK_WORDS * i
        slot, before, after, entry = look[0], look[1], look[2], look[3]
        position = positions[slot]
        walkers[2 * n_walkers], walkers[2 * n_walkers + 1] = entry, slot
        store(looks + LOOK_WORDS * n_left, load(look, LOOK_WORDS))
        n_walkers, n_left = n_walkers + (position == after), n_left + (as_int(position <= before) & ~position)
    return n_walkers, n_left


@inline
def _find_leaves(plan: SparseWalk, scratch: Any, rows: Any, most_rows: int, group: Any, key: Any) -> int:
    """For as many rows as it returns."""
    keys = pointer_to(key, scratch + plan.keys_at)
    walkers, looks = pointer_to(np.int32, scratch + plan.walkers_at), pointer_to(np.int32, scratch + plan.looks_at)
    positions, rare_cells = (
        pointer_to(np.int32, scratch + plan.positions_at),
        pointer_to(key, scratch + plan.rare_cells_at),
    )
    for column in range(plan.n_common):
        store(keys + 2 * LANES * column, splat(key, LANES, plan.absent_key))
        store(keys + (2 * column + 1) * LANES, splat(key, LANES, plan.absent_key - 1))
    starts = plan.rare.start + group[2] * plan.cells.n_columns
    n_rows, n_rare = _read_rows(plan, rows, most_rows, keys, starts, rare_cells)
    n_looks = _make_looks(rare_cells, n_rare, plan.rare.splits, looks, key)
    n_walkers = _cross_crowns(plan, group, n_rows, keys, walkers)
    while n_walkers:
        _descend(plan.nodes, walkers, n_walkers, keys, positions)
        n_walkers, n_looks = _turn_off(looks, n_looks, positions, walkers)
    return n_rows


@routine
def _use_leaves(plan: SparseWalk, positions: Any, group: Any, n_rows: int, form: int, sums: Any, out: Any) -> None:
    """`sums` and `out` are those of the first row."""
    stay_a_call()
    for tree in range(group[0], group[1]):
        own, own_sums = positions + (tree - group[0]) * LANES, sums + plan.tree_output[tree] * BLOCK_ROWS
        for row in range(n_rows if form == LEAVES else 0):
            out[row * plan.n_trees + tree] = plan.leaf[own[row] >> 1]
        for k in range(0 if form == LEAVES else plan.leaf_width):
            for row in range(n_rows):
                own_sums[k * BLOCK_ROWS + row] += plan.leaf_values[(own[row] >> 1) * plan.leaf_width + k]


def sparse_kernel(words: Any, scratch: Any, rows: Any, n_rows: int, form: int, base: Any, out: Any, cursor: Any) -> int:
    plan, sums = open_plan(SparseWalk, words), pointer_to(np.float64, scratch)
    positions, start = (
        pointer_to(np.int32, scratch + plan.positions_at),
        next_block(cursor, as_int(0), as_int(BLOCK_ROWS)),
    )
    while start < n_rows:
        n = min(BLOCK_ROWS, n_rows - start)
        for output in range(plan.response.n_outputs):
            for row in range(n):
                sums[output * BLOCK_ROWS + row] = 0
        for i in range((plan.n_trees + plan.group_trees - 1) // plan.group_trees):
            group, row = (i * plan.group_trees, min((i + 1) * plan.group_trees, plan.n_trees), i), 0
            while row < n:
                own, most_rows = pointer_to(np.int64, rows) + ROW_WORDS * (start + row), min(LANES, n - row)
                if plan.is_compact:
                    n_done = _find_leaves(plan, scratch, own, most_rows, group, np.uint32)
                else:
                    n_done = _find_leaves(plan, scratch, own, most_rows, group, np.uint64)
                leaves = pointer_to(np.int32, out) + (start + row) * plan.n_trees
                _use_leaves(plan, positions, group, n_done, form, sums + row, leaves)
                row += n_done
        if form != LEAVES:
            respond(plan.response, sums, as_int(BLOCK_ROWS), start, n, form, base, out)
        start = next_block(cursor, start + n, as_int(BLOCK_ROWS))
    return 0
