"""SHAP values against a population; `filbert.model.population` gives the method.

A leaf at a time, each row of a block gets its pattern. That picks the players' shares from the leaf's table or, on a
long path, has them summed over those of the population's patterns that have no bit in common with it. Neither fits a
cache, so patterns are found some leaves ahead, and what they will read is fetched meanwhile.
"""

from typing import Any

import numpy as np

from filbert.engines.cpu.conditions.kernel import meet_conditions
from filbert.engines.cpu.conditions.ranks import rank_rows
from filbert.engines.cpu.plans import CACHE_LINE
from filbert.engines.cpu.population.layout import (
    COUNT_START,
    FIRST_CREDIT,
    FIRST_WORD,
    LEAF_INTEGERS,
    MOST_AHEAD,
    N_PATTERNS,
    N_PLAYERS,
    SEARCHED,
    START,
    WORD_BITS,
    Shares,
)
from filbert.engines.cpu.simd.bitmaps import in_row_order
from filbert.engines.cpu.simd.bits import count_bits, lane_bits, lowest_bit
from filbert.engines.cpu.simd.blocks import at_address, next_block
from filbert.engines.cpu.simd.jit import as_int, inline
from filbert.engines.cpu.simd.memory import open_plan, pointer_to, prefetch
from filbert.engines.cpu.simd.shapes import NARROW_ROWS
from filbert.engines.cpu.simd.shuffles import joined, transpose_lanes
from filbert.engines.cpu.simd.vectors import bits_as_signs, convert, load, splat, store, where


@inline
def _n_bitmaps(n: int) -> int:
    return (n + NARROW_ROWS - 1) // NARROW_ROWS


@inline
def _n_words(leaf: Any) -> int:
    return (leaf[N_PLAYERS] + WORD_BITS - 1) // WORD_BITS


@inline
def _find_words(plan: Shares, scratch: Any, word: int, n: int, factor: int, found: Any) -> None:
    """That word of each row's pattern, times the factor."""
    edges, last = plan.edges + 2 * plan.edge_start[word], 2 * (plan.edge_start[word + 1] - plan.edge_start[word])
    if n == 1:
        fails, bits = pointer_to(np.int8, scratch + plan.failed_at), 0
        for edge in range(0, last, 2):
            bits |= fails[edges[edge]] & edges[edge + 1]
        found[0] = bits * factor
        return
    row_bits, stride = load(plan.row_bits, WORD_BITS), _n_bitmaps(n) * (NARROW_ROWS // WORD_BITS)
    for group in range((n + WORD_BITS - 1) // WORD_BITS):
        failed, words = pointer_to(np.uint16, scratch + plan.failed_at) + group, splat(np.uint16, WORD_BITS, 0)
        for edge in range(0, last, 2):
            is_failed = (row_bits & failed[edges[edge] * stride]) == row_bits
            words |= convert(np.uint16, is_failed) & pointer_to(np.uint16, edges + (edge + 1))[0]
        store(found + group * WORD_BITS, (convert(np.int32, words) & 0xFFFF) * factor)


@inline
def _fetch(start: Any, n_bytes: int) -> None:
    for offset in range(0, n_bytes, CACHE_LINE):
        prefetch(pointer_to(np.uint8, start) + offset)


@inline
def _find_entries(plan: Shares, scratch: Any, leaf: Any, n: int, found: Any) -> None:
    table, n_players = pointer_to(np.float64, at_address(plan.tables)) + leaf[START], leaf[N_PLAYERS]
    _find_words(plan, scratch, leaf[FIRST_WORD], n, n_players, found)
    if n > 1 and 8 * n_players << n_players <= n * CACHE_LINE:
        _fetch(table, 8 * n_players << n_players)
    else:
        for row in range(n):
            prefetch(table + found[row])
            prefetch(table + (found[row] + n_players - 1))


@inline
def _find_patterns(plan: Shares, scratch: Any, leaf: Any, n: int, found: Any, step: int) -> None:
    for word in range(_n_words(leaf)):
        _find_words(plan, scratch, leaf[FIRST_WORD] + word, n, as_int(1), found + word * step)
    _fetch(pointer_to(np.uint16, at_address(plan.words)) + leaf[START], as_int(2 * SEARCHED + CACHE_LINE))
    _fetch(pointer_to(np.int32, at_address(plan.counts)) + leaf[COUNT_START], as_int(4 * SEARCHED))


@inline
def _sum_shares(plan: Shares, leaf: Any, n_words: int, own: Any, step: int, shares: Any) -> int:
    """For one row, whose own words lie a step apart. Gives 0 if no pattern reaches the leaf with it."""
    n_patterns, n_failed, is_reached, zeros = leaf[N_PATTERNS], 0, 0, splat(np.float64, WORD_BITS, 0)
    words = pointer_to(np.uint16, at_address(plan.words)) + leaf[START]
    counts = pointer_to(np.int32, at_address(plan.counts)) + leaf[COUNT_START]
    for word in range(n_words):
        n_failed += count_bits(own[word * step])
    weights = plan.weights + 2 * n_failed * (plan.most_players + 1)
    for credited in range(n_words):
        gains, loss = zeros, 0.0
        for first in range(0, n_patterns, SEARCHED):
            in_common = splat(np.uint16, SEARCHED, 0)
            for word in range(n_words):
                in_common |= load(words + (word * n_patterns + first), SEARCHED) & own[word * step]
            reaching = lane_bits(in_common == 0) & ((2 << min(n_patterns - first - 1, SEARCHED - 1)) - 1)
            is_reached |= reaching
            while reaching:
                pattern, n_taken = first + lowest_bit(reaching), 0
                reaching &= reaching - 1
                for word in range(n_words):
                    n_taken += count_bits(words[word * n_patterns + pattern])
                taken = words[credited * n_patterns + pattern]
                ones = joined((load(plan.byte_bits + 8 * (taken & 255), 8), load(plan.byte_bits + 8 * (taken >> 8), 8)))
                gains += ones * (counts[pattern] * weights[2 * n_taken])
                loss += counts[pattern] * weights[2 * n_taken + 1]
        is_failed = bits_as_signs(own[credited * step], zeros) < 0
        store(shares + credited * WORD_BITS, where(is_failed, -loss, gains))
    return is_reached


@inline
def _credit_two(a: Any, b: Any, c: Any, d: Any, value: float, first: Any, second: Any) -> None:
    """Adds two players' shares, from the entries of four rows, to each player's own four sums."""
    columns = transpose_lanes((joined((load(a, 2), load(c, 2))), joined((load(b, 2), load(d, 2)))))
    store(first, load(first, 4) + columns[0] * value)
    store(second, load(second, 4) + columns[1] * value)


@inline
def _credit_pairs(table: Any, entry: Any, n: int, value: float, credits: Any, chosen: Any, n_pairs: int) -> None:
    sums = credits + chosen[0] * n, credits + chosen[1] * n, credits + chosen[2] * n, credits + chosen[3] * n
    for row in range(0, n - 3, 4):
        a, b, c, d = table + entry[row], table + entry[row + 1], table + entry[row + 2], table + entry[row + 3]
        _credit_two(a, b, c, d, value, sums[0] + row, sums[1] + row)
        if n_pairs > 1:
            _credit_two(a + 2, b + 2, c + 2, d + 2, value, sums[2] + row, sums[3] + row)


@inline
def _credit(plan: Shares, leaf: Any, table: Any, entry: Any, n: int, value: float, credits: Any) -> None:
    """Adds each row's entry, times the value, to the (credits, rows)."""
    chosen, n_players = plan.credits + leaf[FIRST_CREDIT], leaf[N_PLAYERS]
    if n >= 4:
        for player in range(0, n_players - 2, 4):
            _credit_pairs(table + player, entry, n, value, credits, chosen + player, as_int(2))
        if (n_players - 1) & 2 == 0:
            player = (n_players - 1) & -4
            _credit_pairs(table + player, entry, n, value, credits, chosen + player, as_int(1))
    for row in range(n & -4, n):
        shares = table + entry[row]
        for player in range(n_players):
            # As vectors, these round just as the others do.
            own = credits + (chosen[player] * n + row)
            store(own, load(own, 1) + load(shares + player, 1) * value)


@inline
def _explain_leaves(plan: Shares, scratch: Any, n: int, first: int, last: int, have_tables: int) -> None:
    ring, credits = pointer_to(np.int32, scratch + plan.found_at), pointer_to(np.float64, scratch + plan.credits_at)
    ahead, step = MOST_AHEAD if n < WORD_BITS else 1, 1 if n == 1 else _n_bitmaps(n) * NARROW_ROWS
    size = step if have_tables else step * plan.most_words
    for number in range(first - ahead, last):
        later = number + ahead
        if later < last:
            leaf, found = plan.integers + later * LEAF_INTEGERS, ring + (later & ahead) * size
            if have_tables:
                _find_entries(plan, scratch, leaf, n, found)
            else:
                _find_patterns(plan, scratch, leaf, n, found, step)
        if number < first:
            continue
        leaf, found = plan.integers + number * LEAF_INTEGERS, ring + (number & ahead) * size
        table, entry = pointer_to(np.float64, at_address(plan.tables)) + leaf[START], found
        if not have_tables:
            table, entry = pointer_to(np.float64, scratch + plan.shares_at), plan.row_entries
            is_reached = 0
            for row in range(n):
                if leaf[N_PLAYERS] <= WORD_BITS:
                    is_reached |= _sum_shares(plan, leaf, as_int(1), found + row, step, table + entry[row])
                else:
                    is_reached |= _sum_shares(plan, leaf, _n_words(leaf), found + row, step, table + entry[row])
            if not is_reached:
                continue
        for k in range(plan.leaf_width):
            _credit(plan, leaf, table, entry, n, plan.values[number * plan.leaf_width + k], credits + k * n)


@inline
def _explain_block(plan: Shares, scratch: Any, n: int) -> None:
    _explain_leaves(plan, scratch, n, as_int(0), plan.n_tables, as_int(1))
    _explain_leaves(plan, scratch, n, plan.n_tables, plan.n_leaves, as_int(0))


@inline
def _meet(plan: Shares, scratch: Any, rows: Any, start: int, n: int) -> None:
    met, failed = pointer_to(np.int64, scratch + plan.met_at), pointer_to(np.int64, scratch + plan.failed_at)
    for part in range(_n_bitmaps(n)):
        first, size = start + part * NARROW_ROWS, min(NARROW_ROWS, n - part * NARROW_ROWS)
        rank_rows(plan.conditions, rows, first, size, scratch, scratch + plan.ranks_at, as_int(NARROW_ROWS))
        meet_conditions(plan.conditions, scratch + plan.ranks_at, scratch + plan.met_at, splat(np.uint64, 1, 0))
        for condition in range(plan.n_conditions):
            if n == 1:
                pointer_to(np.uint16, failed)[condition] = 0x00FF if met[condition] & 1 else 0xFF00
            else:
                own, going_right = failed + (2 * condition * _n_bitmaps(n) + part), in_row_order(met[condition])
                own[0], own[_n_bitmaps(n)] = going_right, ~going_right


@inline
def _write(plan: Shares, out: Any, place: int, value: float) -> None:
    if plan.conditions.cells.double_rows:
        pointer_to(np.float64, out)[place] = value
    else:
        pointer_to(np.float32, out)[place] = value


def shares_kernel(words: Any, scratch: Any, rows: Any, n_rows: int, form: int, _: Any, out: Any, cursor: Any) -> int:
    """Leaves the cells of `out` alone whose features no split reads."""
    plan = open_plan(Shares, words)
    credits, width = pointer_to(np.float64, scratch + plan.credits_at), plan.conditions.cells.n_features + 1
    start = next_block(cursor, as_int(0), plan.block_rows)
    while start < n_rows:
        n = min(plan.block_rows, n_rows - start)
        _meet(plan, scratch, rows, start, n)
        for cell in range((plan.n_used + 1) * plan.n_outputs * n):
            credits[cell] = 0.0
        if n == 1:
            _explain_block(plan, scratch, as_int(1))
        else:
            _explain_block(plan, scratch, n)
        for row in range(n):
            for output in range(plan.n_outputs):
                first = ((start + row) * plan.n_outputs + output) * width
                for used in range(plan.n_used):
                    credit = credits[(used * plan.n_outputs + output) * n + row]
                    _write(plan, out, first + plan.used_feature[used], credit)
                _write(plan, out, first + width - 1, plan.bias[output])
        start = next_block(cursor, start + n, plan.block_rows)
    return 0
