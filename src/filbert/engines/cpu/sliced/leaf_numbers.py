"""From the bitmaps of conditions to each row's leaf in a bundle of trees.

Number a tree's leaves from left to right. A row's leaf is the last of those for which it passes the condition of every
right turn on the way. If the path to leaf `k` last turns right at a node whose leftmost leaf is `low`, then

    passed[k] = passed[low] & rows that meet that node's condition

and a priority encoder gives the bits of the last `k`. A symmetric tree needs none of that: the bitmap of each level's
condition is already a bit of the leaf. Either way, a transpose turns the bits into a byte for each row.

A broad block takes a tree at a time. A narrow one has a lane for each tree of the bundle.
"""

from typing import Any

import numpy as np

from filbert.engines.cpu.plans import CACHE_LINE
from filbert.engines.cpu.simd.bitmaps import get, get_eight, put, transpose
from filbert.engines.cpu.simd.hints import stay_a_call
from filbert.engines.cpu.simd.jit import as_int, inline, routine
from filbert.engines.cpu.simd.memory import pointer_to, prefetch
from filbert.engines.cpu.simd.shapes import BITMAP_BYTES, BROAD_ROWS, LANES, NARROW_ROWS
from filbert.engines.cpu.simd.shuffles import transpose_lanes
from filbert.engines.cpu.simd.vectors import load_like, splat, store
from filbert.engines.cpu.sliced.layout import (
    BUNDLE,
    BY_BYTE,
    ENCODER_BITMAPS,
    MOST_LEAVES,
    NEVER,
    TURNS_AHEAD,
    Sliced,
    SlicedTrees,
)

_WORDS = LANES // 8
_FETCHED_BYTES = 1024
"""The leaves of a symmetric tree of depth 8, as float32."""


@inline
def _later_of(bit: Any, first: Any, second: Any) -> tuple[Any, Any]:
    """The bit cleared for the rows in `first`, then set for those in `second`; and the rows in either."""
    return bit & (first ^ -1) | second, first | second


@inline
def _last_of_eight(bits: Any, eight: Any) -> tuple[Any, Any]:
    """Three bits that name the last bitmap that has each row, unchanged for a row in none; and the rows in any."""
    ones, pair0 = _later_of(bits[0], eight[0], eight[1])
    ones, pair1 = _later_of(ones, eight[2], eight[3])
    twos, four0 = _later_of(bits[1], pair0, pair1)
    ones, pair2 = _later_of(ones, eight[4], eight[5])
    ones, pair3 = _later_of(ones, eight[6], eight[7])
    twos, four1 = _later_of(twos, pair2, pair3)
    fours, in_any = _later_of(bits[2], four0, four1)
    return (ones, twos, fours), in_any


@inline
def _pass_turn(low: int, condition: int, met: Any, passed: Any, own: Any) -> Any:
    none = splat(np.uint64, BUNDLE, 0)
    rows = load_like(passed + 8 * (low & 0xFFFF), none) & load_like(met + condition, none)
    store(own, rows)
    return rows


@inline
def _four_turns(trees: SlicedTrees, turn: int) -> tuple[int, int, int]:
    """Loads are what limits this, so several turns' numbers come in each."""
    conditions = pointer_to(np.int64, trees.condition + turn)
    return pointer_to(np.int64, trees.low + turn)[0], conditions[0], conditions[1]


@inline
def _fetch_two(trees: SlicedTrees, turn: int, met: Any) -> None:
    pair = pointer_to(np.int64, trees.condition + (turn + TURNS_AHEAD))[0]
    prefetch(met + (pair << 32 >> 32))
    prefetch(met + (pair >> 32))


@inline
def _pass_four(trees: SlicedTrees, turn: int, ahead: Any, is_large: bool, met: Any, passed: Any, own: Any) -> Any:
    """A large tree's numbers are read four turns ahead and its bitmaps further, so that no vector waits for long."""
    (lows, first, second), ahead = ahead if is_large else _four_turns(trees, turn), _four_turns(trees, turn + 4)
    if is_large:
        _fetch_two(trees, turn, met)
    a = _pass_turn(lows, first << 32 >> 32, met, passed, own)
    b = _pass_turn(lows >> 16, first >> 32, met, passed, own + BITMAP_BYTES)
    if is_large:
        _fetch_two(trees, turn + 2, met)
    c = _pass_turn(lows >> 32, second << 32 >> 32, met, passed, own + 2 * BITMAP_BYTES)
    d = _pass_turn(lows >> 48, second >> 32, met, passed, own + 3 * BITMAP_BYTES)
    return (a, b, c, d), ahead


@inline
def _pass_eight(trees: SlicedTrees, turn: int, ahead: Any, is_large: bool, met: Any, passed: Any, own: Any) -> Any:
    first, ahead = _pass_four(trees, turn, ahead, is_large, met, passed, own)
    second, ahead = _pass_four(trees, turn + 4, ahead, is_large, met, passed, own + 4 * BITMAP_BYTES)
    return (*first, *second), ahead


@inline
def _with_bit(bit: Any, rows: Any, number: int) -> Any:
    """Set to the number's lowest, for some rows."""
    return bit ^ (bit ^ -(number & 1)) & rows


@inline
def _get_some(bitmaps: Any, count: int, none: Any) -> Any:
    """Two, four or eight, and empty ones after them."""
    b0, b1, b2, b3, b4, b5, b6, b7 = get_eight(bitmaps, none)
    if count <= 4:
        b4 = b5 = b6 = b7 = none
    if count <= 2:
        b2 = b3 = none
    return b0, b1, b2, b3, b4, b5, b6, b7


@inline
def _leaf_bits(trees: SlicedTrees, first: int, n_leaves: int, most: int, met: Any, passed: Any, is_narrow: bool) -> Any:
    """The low eight; any higher go before `passed`. A narrow block has filled that already.

    `most` is a constant that `n_leaves` does not exceed. It spares the work on higher bits.
    """
    none, high_bits = splat(np.uint64, BUNDLE, 0), passed + -ENCODER_BITMAPS * BITMAP_BYTES
    low, middle, bit6, bit7, eights = (none, none, none), (none, none, none), none, none, high_bits + 8 * BITMAP_BYTES
    ahead = _four_turns(trees, first)
    for page in range(1 if most <= 64 else (n_leaves + 63) >> 6):
        n_eights = min(8, (n_leaves - 64 * page + 7) >> 3)
        for i in range(1 if most <= 64 else n_eights, min(8, most >> 3)):
            put(eights, i, none)
        for i in range(n_eights):
            leaf = 64 * page + 8 * i
            own = passed + leaf * BITMAP_BYTES
            if is_narrow:
                eight = get_eight(own, none)
            else:
                eight, ahead = _pass_eight(trees, first + leaf, ahead, most > 32, met, passed, own)
            low, in_any = _last_of_eight(low, eight)
            put(eights, i, in_any)
        middle, in_page = _last_of_eight(middle, _get_some(eights, most >> 3, none))
        bit6, bit7 = _with_bit(bit6, in_page, page), _with_bit(bit7, in_page, page >> 1)
        for bit in range(5 if most > 256 and page > 3 else 0):
            put(high_bits, bit, _with_bit(get(high_bits, bit, none), in_page, page >> (2 + bit)))
    return (*low, *middle, bit6, bit7)


@inline
def _level_bits(conditions: Any, met: Any, none: Any, has_six: bool) -> Any:
    """Most symmetric trees have six levels, and a transpose is shorter if it knows two bitmaps to be empty."""
    last_two = load_like(met + conditions[6], none), load_like(met + conditions[7], none)
    if has_six:
        last_two = none, none
    return (
        *(load_like(met + conditions[0], none), load_like(met + conditions[1], none)),
        *(load_like(met + conditions[2], none), load_like(met + conditions[3], none)),
        *(load_like(met + conditions[4], none), load_like(met + conditions[5], none)),
        *last_two,
    )


@inline
def _put_bytes(out: Any, bits: Any, is_narrow: bool) -> None:
    rows = transpose(bits)
    if is_narrow:
        rows = transpose_lanes(rows)
    for i in range(8):
        store(out + i * (BROAD_ROWS if is_narrow else BITMAP_BYTES), rows[i])


@inline
def _find(
    trees: SlicedTrees, first: int, n_leaves: int, most: int, met: Any, passed: Any, out: Any, is_narrow: bool
) -> None:
    none, high_bits = splat(np.uint64, BUNDLE, 0), passed + -ENCODER_BITMAPS * BITMAP_BYTES
    for bit in range(8 if most > 256 else 0):
        put(high_bits, bit, none)
    _put_bytes(out, _leaf_bits(trees, first, n_leaves, most, met, passed, is_narrow), is_narrow)
    if most > 256:
        _put_bytes(out + BUNDLE * BROAD_ROWS, get_eight(high_bits, none), is_narrow)


@inline
def _pass_lanes(trees: SlicedTrees, start: int, n_turns: int, met: Any, passed: Any, is_symmetric: bool) -> None:
    lows, conditions = pointer_to(np.int64, trees.lane_low + start), pointer_to(np.int64, trees.lane_condition + start)
    for turn in range(n_turns):
        for lane in range(0, BUNDLE, 2):
            low, pair = lows[2 * turn + (lane >> 2)] >> 16 * (lane & 2), conditions[4 * turn + (lane >> 1)]
            rows, other = pointer_to(np.int64, met + (pair << 32 >> 32))[0], pointer_to(np.int64, met + (pair >> 32))[0]
            if not is_symmetric:
                rows, other = rows & passed[lane + (low & 0xFFFF)], other & passed[lane + 1 + (low >> 16 & 0xFFFF)]
            passed[BUNDLE * turn + lane], passed[BUNDLE * turn + lane + 1] = rows, other


@routine
def _find_narrow(trees: SlicedTrees, span: tuple[int, int], is_symmetric: int, met: Any, passed: Any, out: Any) -> None:
    stay_a_call()
    first, none = trees.turn_start[span[0]], splat(np.uint64, BUNDLE, 0)
    n_turns = trees.turn_start[span[0] + 1] - first
    put(passed, as_int(0), none ^ -1)
    start, words = trees.lane_start[span[0]], pointer_to(np.int64, passed)
    if is_symmetric:
        _pass_lanes(trees, start, n_turns, met, words, True)
        for byte in range(n_turns >> 3):
            _put_bytes(out + byte * BUNDLE * BROAD_ROWS, get_eight(passed + byte * BROAD_ROWS, none), True)
        return
    _pass_lanes(trees, start, n_turns, met, words, False)
    if n_turns > 256:
        _find(trees, first, n_turns, as_int(MOST_LEAVES), met, passed, out, True)
    elif n_turns > 64:
        _find(trees, first, n_turns, as_int(256), met, passed, out, True)
    elif n_turns > 32:
        _find(trees, first, n_turns, as_int(64), met, passed, out, True)
    elif n_turns > 16:
        _find(trees, first, n_turns, as_int(32), met, passed, out, True)
    else:
        _find(trees, first, n_turns, as_int(16), met, passed, out, True)


def _broad_finder(most: int) -> Any:
    """Each size of tree has its own, since loops that share a function take each other's registers."""

    def find_broad(trees: SlicedTrees, span: tuple[int, int], met: Any, passed: Any, out: Any) -> None:
        stay_a_call()
        put(passed, as_int(0), splat(np.uint64, BUNDLE, -1))
        for tree in range(span[0], span[1]):
            n_leaves, own = trees.leaf_start[tree + 1] - trees.leaf_start[tree], out + (tree - span[0]) * BROAD_ROWS
            _find(trees, trees.turn_start[tree], n_leaves, as_int(most), met, passed, own, False)

    return routine(find_broad)


_find_16, _find_32, _find_64, _find_256, _find_any = map(_broad_finder, (16, 32, 64, 256, MOST_LEAVES))


@inline
def _put_levels(conditions: Any, met: Any, out: Any, has_six: bool, values: Any) -> None:
    """A register at a time, since a processor with short ones has too few for eight whole bitmaps."""
    for at in range(0, BITMAP_BYTES, LANES):
        # Adding the leaves is bound by loads, and this is not.
        for line in range(0, 0 if has_six else _FETCHED_BYTES * LANES // BITMAP_BYTES, CACHE_LINE):
            prefetch(values + (_FETCHED_BYTES // BITMAP_BYTES * at + line))
        rows = transpose(_level_bits(conditions, met + at, splat(np.uint64, _WORDS, 0), has_six))
        for i in range(8):
            store(out + (i * BITMAP_BYTES + at), rows[i])


@routine
def _find_symmetric(conditions: Any, n_trees: int, n_turns: int, met: Any, out: Any, values: Any, step: int) -> None:
    stay_a_call()
    for tree in range(n_trees):
        for byte in range(n_turns >> 3):
            own, own_bytes = conditions + (tree * n_turns + 8 * byte), out + (tree + byte * BUNDLE) * BROAD_ROWS
            for level in range(8):
                prefetch(met + own[8 + level])
            if own[6] == BITMAP_BYTES * NEVER:
                _put_levels(own, met, own_bytes, True, values)
            else:
                _put_levels(own, met, own_bytes, False, values + tree * step)


@inline
def find_leaves(plan: Sliced, bundle: int, met: Any, passed: Any, n_rows: int, out: Any) -> bool:
    """Writes a run of BROAD_ROWS low bytes for each tree. If it returns True, high bytes follow BUNDLE runs on."""
    trees, bundles = plan.trees, plan.bundles
    span, is_symmetric = (bundles.tree_start[bundle], bundles.tree_start[bundle + 1]), bundles.is_symmetric[bundle]
    first = trees.turn_start[span[0]]
    n_turns = trees.turn_start[span[0] + 1] - first
    two_bytes = n_turns > (8 if is_symmetric else 256)
    if n_rows <= NARROW_ROWS:
        _find_narrow(trees, span, is_symmetric, met, passed, out)
    elif is_symmetric:
        size = (4 if bundles.leaves.in_float32 else 8) * (bundles.method[bundle] == BY_BYTE)
        start, end = size * trees.leaf_start[span[0]], size * trees.leaf_start[span[0] + 1]
        values = pointer_to(np.uint8, bundles.leaves.values) + start
        _find_symmetric(trees.condition + first, span[1] - span[0], n_turns, met, out, values, end - start)
    elif n_turns > 256:
        _find_any(trees, span, met, passed, out)
    elif n_turns > 64:
        _find_256(trees, span, met, passed, out)
    elif n_turns > 32:
        _find_64(trees, span, met, passed, out)
    elif n_turns > 16:
        _find_32(trees, span, met, passed, out)
    else:
        _find_16(trees, span, met, passed, out)
    return two_bytes
