"""The abreast kernel, for few rows: each lane of a vector is a tree, and all go through their splits in turn.

The row is first ranked among each column's cuts, a byte each, so that a byte shuffle fetches every tree's cell at once.
A tree's state is a slot. The root has slot 0, a left child keeps its parent's, and the right child of split `k` has
slot `k + 1`. So a step is

    slot = k + 1 where slot is that of split k and the row's rank is above its cut

and no load depends on the row until the last slot names the leaf. A symmetric tree takes one step a level.

Large trees would take too many steps, so a slot may stand for a sprig: a subtree of up to 16 leaves. Its splits fill
the lanes instead, and the row's leaf is the rightmost of those whose right turns it all takes.
"""

from typing import Any

import numpy as np

from filbert.engines.cpu.abreast.layout import (
    BIAS,
    BYTE_STEPS,
    CUT,
    CUT_LIST,
    FAN,
    LIST_KEYS,
    PARENT,
    SPRIG,
    SPRIG_FIELDS,
    STEP_FIELDS,
    Abreast,
)
from filbert.engines.cpu.leaves.kernel import add_vector_leaves
from filbert.engines.cpu.leaves.layout import GROUP
from filbert.engines.cpu.plans import CACHE_LINE
from filbert.engines.cpu.response.kernel import clear_sums, respond
from filbert.engines.cpu.response.layout import LEAVES
from filbert.engines.cpu.simd.bits import lane_bits, lowest_bit
from filbert.engines.cpu.simd.blocks import next_block
from filbert.engines.cpu.simd.hints import stay_a_call
from filbert.engines.cpu.simd.jit import as_int, inline, routine
from filbert.engines.cpu.simd.masks import count_lanes, load_mask
from filbert.engines.cpu.simd.memory import local_integers, open_plan, pointer_to, prefetch
from filbert.engines.cpu.simd.planes import look_up_bytes
from filbert.engines.cpu.simd.shapes import ADDS_CHUNKS, LANES, SPAN
from filbert.engines.cpu.simd.shuffles import joined
from filbert.engines.cpu.simd.vectors import choose, convert, load, reinterpret, splat, store, where
from filbert.engines.cpu.walk.layout import KEY_LANES, MOST_BLOCK_ROWS, TOP_BIT
from filbert.engines.cpu.walk.row_keys import stage_row

_SPRIGS_AHEAD = 16


@inline
def _rank_row(plan: Abreast, words: Any, keys: Any, shift: int, ranks: Any) -> None:
    for cut_list in range(plan.cuts.n_lists):
        word, own = words[plan.cuts.place[cut_list]], keys + cut_list * LIST_KEYS
        key = choose(word == 0, plan.cuts.missing_key[cut_list], (word ^ TOP_BIT) >> shift)
        rank = FAN * count_lanes(load(own, FAN) < key)
        ranks[cut_list] = rank + count_lanes(load(own + (FAN + rank), FAN) < key) - BIAS
    for first in range((plan.cuts.n_lists - 1) & -SPAN if ADDS_CHUNKS else 0, 0, -SPAN):
        store(ranks + first, load(ranks + first, SPAN) - load(ranks + (first - SPAN), SPAN))


@inline
def _meet_sets(plan: Abreast, words: Any, in_sets: Any) -> None:
    row_keys, bitmaps, n_bytes = plan.row_keys, plan.sets.bitmaps, plan.sets.n_bytes
    for at in range(0, n_bytes, CACHE_LINE):
        store(in_sets + at, splat(np.uint8, CACHE_LINE, 0))
    for i in range(row_keys.n_categorical):
        own = bitmaps + words[KEY_LANES + row_keys.categorical[i]] * n_bytes
        for at in range(0, n_bytes, CACHE_LINE):
            store(in_sets + at, load(in_sets + at, CACHE_LINE) | load(own + at, CACHE_LINE))
        bitmaps += (row_keys.edge_start[i + 1] - row_keys.edge_start[i] + 2) * n_bytes


@inline
def _field(plan: Abreast, step: int, field: int) -> Any:
    return load(pointer_to(np.int8, plan.steps) + (step * STEP_FIELDS + field) * LANES, LANES)


@inline
def _goes_right(plan: Abreast, step: int, ranks: Any, n_chunks: int, in_sets: Any, has_sets: bool) -> Any:
    right = look_up_bytes(ranks, n_chunks, _field(plan, step, as_int(CUT_LIST))) > _field(plan, step, as_int(CUT))
    return right | load_mask(in_sets + step * (LANES // 8), LANES) if has_sets else right


@inline
def _level_bits(plan: Abreast, first: int, end: int, ranks: Any, n_chunks: int, in_sets: Any, has_sets: bool) -> Any:
    bits = splat(np.int8, LANES, 0)
    for step in range(first, end):
        bits += bits - convert(np.int8, _goes_right(plan, step, ranks, n_chunks, in_sets, has_sets))
    return bits


@inline
def _slots(plan: Abreast, group: int, ranks: Any, n_chunks: int, in_sets: Any, has_sets: bool) -> Any:
    """Their low bytes, their high ones, and whether there are any of those."""
    first, end = plan.step_start[group], plan.step_start[group + 1]
    if plan.is_symmetric:
        middle = max(first, end - 8)
        high = _level_bits(plan, first, middle, ranks, n_chunks, in_sets, has_sets)
        return _level_bits(plan, middle, end, ranks, n_chunks, in_sets, has_sets), high, middle > first
    # With the low byte inverted, no tree is yet in the slot of 0. So a step waits only for a comparison and a choice.
    low = number = splat(np.int8, LANES, -1)
    for step in range(first, min(end, first + BYTE_STEPS)):
        number -= 1
        right = convert(np.int8, _goes_right(plan, step, ranks, n_chunks, in_sets, has_sets))
        low = where(low == _field(plan, step, as_int(PARENT)) & right, number, low)
    high, high_parents = splat(np.int8, LANES, 0), pointer_to(np.int8, plan.high_parents)
    for k in range(BYTE_STEPS, end - first):
        moves = _goes_right(plan, first + k, ranks, n_chunks, in_sets, has_sets)
        moves &= low == _field(plan, first + k, as_int(PARENT))
        moves &= high == load(high_parents + (plan.high_start[group] + k - BYTE_STEPS) * LANES, LANES)
        low, high = where(moves, ~(k + 1), low), where(moves, (k + 1) >> 8, high)
    return low ^ -1, high, end - first > BYTE_STEPS


@inline
def _find_in(plan: Abreast, scratch: Any, n_chunks: int, has_sets: bool) -> None:
    ranks, in_sets, found = scratch + plan.ranks_at, scratch + plan.in_sets_at, scratch + plan.found_at
    for group in range((plan.n_trees + LANES - 1) // LANES):
        low, high, has_high = _slots(plan, group, ranks, n_chunks, in_sets, has_sets)
        slots = (convert(np.int32, low) & 0xFF) + load(plan.slot_start + group * LANES, LANES)
        if has_high:
            slots += (convert(np.int32, high) & 0xFF) << 8
        store(found + 4 * group * LANES, slots)


@inline
def _sprig(plan: Abreast, slot: int) -> Any:
    """Its first leaf, its lists, its cuts and its right turns."""
    start = plan.sprig_start[slot]
    size, own = plan.sprig_start[slot + 1] - start, pointer_to(np.int8, plan.sprigs) + SPRIG_FIELDS * start
    return start, load(own, SPRIG), load(own + size, SPRIG), load(pointer_to(np.int16, own + 2 * size), SPRIG)


@inline
def _leaf_in(sprig: Any, goes_right: int) -> int:
    """The leftmost leaf has no right turn, so the lanes past it count for nothing."""
    is_reached = convert(np.int16, sprig[3] & ~goes_right == 0)
    return sprig[0] + (lowest_bit(lane_bits(reinterpret(np.int8, is_reached) < 0)) >> 1)


@inline
def _find_in_sprigs(plan: Abreast, ranks: Any, n_chunks: int, found: Any) -> None:
    for tree in range(0, plan.n_trees, 4):
        own, ahead = found + tree, found + min(tree + _SPRIGS_AHEAD, (plan.n_trees - 1) & -4)
        for i in range(4):
            upcoming = plan.sprigs + SPRIG_FIELDS * plan.sprig_start[ahead[i]]
            prefetch(upcoming)
            prefetch(upcoming + (SPRIG_FIELDS * SPRIG * 3 // 4 - 1))
        a, b, c, d = _sprig(plan, own[0]), _sprig(plan, own[1]), _sprig(plan, own[2]), _sprig(plan, own[3])
        bits = lane_bits(
            look_up_bytes(ranks, n_chunks, joined((a[1], b[1], c[1], d[1]))) > joined((a[2], b[2], c[2], d[2]))
        )
        own[0], own[1] = _leaf_in(a, bits), _leaf_in(b, bits >> SPRIG)
        own[2], own[3] = _leaf_in(c, bits >> 2 * SPRIG), _leaf_in(d, bits >> 3 * SPRIG)


@inline
def _find_by(plan: Abreast, scratch: Any, n_chunks: int) -> None:
    if plan.row_keys.n_categorical:
        _find_in(plan, scratch, n_chunks, True)
    else:
        _find_in(plan, scratch, n_chunks, False)
    if plan.has_sprigs:
        _find_in_sprigs(plan, scratch + plan.ranks_at, n_chunks, pointer_to(np.int32, scratch + plan.found_at))


@routine
def _find(words: Any, rows: Any, row: int, scratch: Any) -> None:
    """Fills `found`. A constant number of chunks keeps the ranks in registers."""
    stay_a_call()
    plan = open_plan(Abreast, words)
    _stage(plan, rows, row, scratch)
    if plan.cuts.n_lists <= SPAN:
        _find_by(plan, scratch, as_int(1))
    elif plan.cuts.n_lists <= 2 * SPAN:
        _find_by(plan, scratch, as_int(2))
    elif plan.cuts.n_lists <= 4 * SPAN or not ADDS_CHUNKS:
        _find_by(plan, scratch, as_int(4))
    else:
        _find_by(plan, scratch, as_int(8))


@inline
def _sum_of(values: Any, found: Any, n_trees: int) -> float:
    total = 0.0
    for eight in range(n_trees >> 3):
        at = found + 8 * eight
        part = (values[at[0]] + values[at[1]]) + (values[at[2]] + values[at[3]])
        total += part + ((values[at[4]] + values[at[5]]) + (values[at[6]] + values[at[7]]))
    for tree in range(n_trees & -8, n_trees):
        total += values[found[tree]]
    return total


@inline
def _add_leaves(plan: Abreast, found: Any, sums: Any) -> None:
    leaves = local_integers(GROUP)
    for output in range(plan.response.n_outputs):
        first, end = plan.output_start[output], plan.output_start[output + 1]
        if plan.leaves.width > 1:
            for start in range(first, end, GROUP):
                for i in range(GROUP):
                    leaves[i] = found[start + i] if start + i < end else plan.spare_slot
                add_vector_leaves(plan.leaves, leaves, sums + output)
        elif plan.leaves.in_float32:
            sums[output] += _sum_of(pointer_to(np.float32, plan.leaves.values), found + first, end - first)
        else:
            sums[output] += _sum_of(pointer_to(np.float64, plan.leaves.values), found + first, end - first)


@inline
def _stage(plan: Abreast, rows: Any, row: int, scratch: Any) -> None:
    words, ranks = pointer_to(np.int64, scratch + plan.keys_at), scratch + plan.ranks_at
    stage_row(plan.row_keys, rows, row, scratch, words)
    if plan.row_keys.cells.wide_keys:
        _rank_row(plan, words, pointer_to(np.int64, plan.cuts.keys), as_int(0), ranks)
    else:
        _rank_row(plan, words, pointer_to(np.int32, plan.cuts.keys), as_int(32), ranks)
    _meet_sets(plan, words, scratch + plan.in_sets_at)


def abreast_kernel(
    words: Any, scratch: Any, rows: Any, n_rows: int, form: int, base: Any, out: Any, cursor: Any
) -> int:
    plan = open_plan(Abreast, words)
    found, sums = pointer_to(np.int32, scratch + plan.found_at), pointer_to(np.float64, scratch + plan.sums_at)
    start = next_block(cursor, as_int(0), as_int(MOST_BLOCK_ROWS))
    while start < n_rows:
        n = min(MOST_BLOCK_ROWS, n_rows - start)
        if form != LEAVES:
            clear_sums(plan.response, sums, as_int(1), n)
        for row in range(start, start + n):
            _find(words, rows, row, scratch)
            for tree in range(plan.n_trees if form == LEAVES else 0):
                pointer_to(np.int32, out)[row * plan.n_trees + plan.tree_number[tree]] = plan.leaf[found[tree]]
            if form != LEAVES:
                _add_leaves(plan, found, sums + (row - start) * plan.response.row_step)
        if form != LEAVES:
            respond(plan.response, sums, as_int(1), start, n, form, base, out)
        start = next_block(cursor, start + n, as_int(MOST_BLOCK_ROWS))
    return 0
