"""How many of a list's cuts each of a vector of keys reaches.

Both searches are binary and free of branches, over the list in Eytzinger layout (breadth first, as in a heap). One
compares whole words. The other compares a byte of the keys at a time, since more processors can look bytes up.
Its last level is filled from the left, since each 16 entries cost a shuffle.
A wide key comes as two halves, the low one with its top bit made a sign.
"""

from typing import Any

import numpy as np

from filbert.engines.cpu.cell_layout import LAST_KEY32
from filbert.engines.cpu.conditions.layout import FEWEST_LEVELS, Conditions
from filbert.engines.cpu.simd.jit import as_int, inline
from filbert.engines.cpu.simd.planes import look_up, planes_of
from filbert.engines.cpu.simd.shapes import ADDS_CHUNKS, CHUNK_BYTES, LANES, PERMUTES_WORDS, SPAN
from filbert.engines.cpu.simd.vectors import convert, saturating_difference, splat, where
from filbert.engines.cpu.simd.words import look_up_few_words, look_up_words

SEARCHED_ROWS = LANES if PERMUTES_WORDS else 2 * LANES
"""Each level waits for the last, so several registers are searched at once."""


@inline
def _plane_keys(high: Any, low: Any) -> Any:
    """Every byte is made a signed one. They are inverted, so that a key is below the negated cuts that it reaches."""
    upper, lower = planes_of(high), planes_of(low)
    sign = convert(np.int8, upper[3] < 0)
    flip = sign ^ 0x7F
    return (
        (upper[0] ^ flip, upper[1] ^ flip, upper[2] ^ flip, upper[3] ^ (flip | -0x80)),
        (lower[0] ^ flip, lower[1] ^ flip, lower[2] ^ flip, lower[3] ^ flip),
    )


@inline
def _is_below(key: Any, cut: Any, tie: Any) -> Any:
    """-1 in the lanes where `key < cut`, and `tie` where they are equal."""
    below = convert(np.int8, saturating_difference(cut[0], key[0]) > tie)
    below = convert(np.int8, saturating_difference(cut[1], key[1]) > below)
    below = convert(np.int8, saturating_difference(cut[2], key[2]) > below)
    return convert(np.int8, saturating_difference(cut[3], key[3]) > below)


@inline
def _halve(plan: Conditions, table: int, n_chunks: int, index: Any, high: Any, low: Any, wide: bool) -> Any:
    below = splat(np.int8, SEARCHED_ROWS, 0)
    if wide:
        below = _is_below(low, look_up(plan.low_tables + table, n_chunks, index), below)
    return _is_below(high, look_up(plan.tables + table, n_chunks, index), below)


@inline
def _search_planes(plan: Conditions, cut_list: int, high: Any, low: Any, wide: bool) -> Any:
    """Every cut list has at least the levels that fit in 16 entries."""
    table, place = plan.table_start[cut_list], splat(np.int8, SEARCHED_ROWS, 1)
    for _ in range(FEWEST_LEVELS):
        place += place - _halve(plan, table, as_int(1), place, high, low, wide)
    rank = place - (1 << FEWEST_LEVELS)
    for level in range(FEWEST_LEVELS, plan.levels[cut_list]):
        first = np.uint64(1 << level)
        n_chunks, index = as_int(first // np.uint64(SPAN)), rank if ADDS_CHUNKS else rank + first % np.uint64(SPAN)
        rank += rank - _halve(plan, table + n_chunks * CHUNK_BYTES, n_chunks, index, high, low, wide)
    n_last = plan.n_last[cut_list]
    if n_last:
        table += max(1, (1 << plan.levels[cut_list]) // SPAN) * CHUNK_BYTES
        index = where(rank > n_last, n_last, rank)
        rank += index - _halve(plan, table, 1 + n_last // SPAN, index, high, low, wide)
    return rank


@inline
def _cuts_at(heap: Any, level: int, place: Any) -> Any:
    if level < 5:
        return look_up_few_words(heap + (64 if level == 4 else 0), place)
    return look_up_words(heap + (4 << level), 1 << (level - 5), place)


@inline
def _descend(plan: Conditions, table: int, level: int, place: Any, high: Any, low: Any, wide: bool) -> Any:
    # Only NaN has the lowest half that a borrow could overflow.
    if wide:
        high = where(low < _cuts_at(plan.low_tables + table, level, place), high - 1, high)
    # A constant 1 would be made from the mask, in three instructions for the one masked addition.
    doubled, one = place + place, min(plan.n_cut_lists, 1)
    return where(high >= _cuts_at(plan.tables + table, level, place), doubled + one, doubled)


@inline
def _search_words(plan: Conditions, cut_list: int, high: Any, low: Any, wide: bool) -> Any:
    table, n_levels, place = plan.table_start[cut_list], plan.levels[cut_list], splat(np.int32, LANES, 1)
    for level in range(FEWEST_LEVELS):
        place = _descend(plan, table, level, place, high, low, wide)
    for level in range(FEWEST_LEVELS, n_levels):
        place = _descend(plan, table, level, place, high, low, wide)
    return convert(np.int8, place) - (1 << n_levels)


@inline
def _word_keys(high: Any, low: Any) -> Any:
    sign = high >> 31
    return high ^ sign & LAST_KEY32, low ^ sign ^ -(2**31)


# From the halves of the cells' bits, `as_searched` makes those of their keys.
as_searched, search = (_word_keys, _search_words) if PERMUTES_WORDS else (_plane_keys, _search_planes)
