"""The first half of the bit-sliced kernel: for each distinct condition in the forest, the bitmap of rows that meet it.

A column's thresholds are sorted into ladders of at most 254 rungs. A vector binary search gives each
row its rank on a ladder as one byte, and the bitmaps for "rank > k" follow from the ranks' bits.
"""

from typing import Any, NamedTuple

import numpy as np

from filbert.engines.cpu.bitmaps import get, put, transpose
from filbert.engines.cpu.jit import inline, routine
from filbert.engines.cpu.keys import Cells, is_missing, narrow_keys, wide_keys
from filbert.engines.cpu.memory import Bytes, Int32s, Int64s, pointer_to
from filbert.engines.cpu.planes import CHUNK_BYTES, LANES, SPAN, look_up
from filbert.engines.cpu.vectors import any_bit, convert, load, size_of, splat, store

MOST_RUNGS = 254
MISSING_RANK = -1
TILE_ROWS, TILE_COLUMNS = 64, 16
TILE_BYTES = 8 * TILE_ROWS * TILE_COLUMNS
SPARE_BITMAPS = 8


class Conditions(NamedTuple):
    cells: Cells
    ladder_start: Int32s
    """Per column, its first ladder."""
    n_ladders: int
    levels: Int32s
    table_start: Int64s
    tables: Bytes
    """Each ladder's keys in heap order, as planes with every byte's top bit made a sign."""
    low_tables: Bytes
    """The same for the low halves of 64-bit keys."""
    rung_start: Int32s
    """Per ladder, the number of its first rung's condition."""
    missing_start: Int32s
    missing_right: Int32s
    """Per ladder, the conditions that a missing value meets."""
    n_sets: int
    edge_start: Int64s
    edges: Int32s
    """Set conditions come after all rungs. Each is the XOR of its edges' conditions."""


@inline
def _signed_planes(words: Any) -> Any:
    words ^= 0x808080
    return (
        convert(np.int8, words),
        convert(np.int8, words >> 8),
        convert(np.int8, words >> 16),
        convert(np.int8, words >> 24),
    )


@inline
def _is_below(key: Any, rung: Any, tie: Any) -> Any:
    """-1 in the lanes where `key < rung`, and `tie` where they are equal."""
    below = convert(np.int8, key[0] < rung[0]) | (convert(np.int8, key[0] == rung[0]) & tie)
    below = convert(np.int8, key[1] < rung[1]) | (convert(np.int8, key[1] == rung[1]) & below)
    below = convert(np.int8, key[2] < rung[2]) | (convert(np.int8, key[2] == rung[2]) & below)
    return convert(np.int8, key[3] < rung[3]) | (convert(np.int8, key[3] == rung[3]) & below)


@inline
def _search(plan: Conditions, ladder: int, high: Any, low: Any, wide: bool) -> Any:
    """How many rungs each lane's key reaches."""
    rank = splat(np.int8, LANES, 0)
    for level in range(plan.levels[ladder]):
        first = 1 << level
        table = plan.table_start[ladder] + first // SPAN * CHUNK_BYTES
        n_chunks, index, below = first // SPAN, rank + first % SPAN, splat(np.int8, LANES, 0)
        if wide:
            below = _is_below(low, look_up(plan.low_tables + table, n_chunks, index), below)
        rank += rank + 1 + _is_below(high, look_up(plan.tables + table, n_chunks, index), below)
    return rank


@inline
def _rank_column(plan: Conditions, column: int, values: Any, ranks: Any, stride: int) -> None:
    missing_value, zero_band = plan.cells.missing_value, plan.cells.zero_band[column]
    if plan.cells.wide_keys:
        doubles = load(pointer_to(np.float64, values), LANES)
        missing, keys = convert(np.int8, is_missing(doubles, missing_value, zero_band)), wide_keys(doubles)
        high, low = _signed_planes(convert(np.int32, keys >> 32)), _signed_planes(convert(np.int32, keys) ^ -(2**31))
        for ladder in range(plan.ladder_start[column], plan.ladder_start[column + 1]):
            store(ranks + ladder * stride, _search(plan, ladder, high, low, bool(1)) | missing)
    else:
        floats = load(pointer_to(np.float32, values), LANES)
        missing, high = (
            convert(np.int8, is_missing(floats, missing_value, zero_band)),
            _signed_planes(narrow_keys(floats)),
        )
        for ladder in range(plan.ladder_start[column], plan.ladder_start[column + 1]):
            store(ranks + ladder * stride, _search(plan, ladder, high, high, bool(0)) | missing)


@inline
def _gather_tile(cells: Cells, rows: Any, n_rows: int, first: int, n_columns: int, tile: Any) -> None:
    for column in range(n_columns):
        source, target = rows + cells.feature[first + column], tile + column * TILE_ROWS
        for row in range(n_rows):
            target[row] = source[row * cells.n_features]


@routine
def rank_rows(plan: Conditions, rows: Any, start: int, n_rows: int, tile: Any, ranks: Any, stride: int) -> None:
    """Fills `ranks[ladder * stride + row]` for the rows from `start` on."""
    cells, key_bytes = plan.cells, 8 if plan.cells.wide_keys else 4
    for first_row in range(0, n_rows, TILE_ROWS):
        n, offset = min(TILE_ROWS, n_rows - first_row), (start + first_row) * cells.n_features
        floats, doubles = pointer_to(np.float32, rows) + offset, pointer_to(np.float64, rows) + offset
        for first in range(0, cells.n_columns, TILE_COLUMNS):
            n_columns = min(TILE_COLUMNS, cells.n_columns - first)
            if cells.wide_keys:
                _gather_tile(cells, doubles, n, first, n_columns, pointer_to(np.float64, tile))
            elif cells.double_rows:
                _gather_tile(cells, doubles, n, first, n_columns, pointer_to(np.float32, tile))
            else:
                _gather_tile(cells, floats, n, first, n_columns, pointer_to(np.float32, tile))
            for column in range(n_columns):
                for row in range(0, n, LANES):
                    values = tile + (column * TILE_ROWS + row) * key_bytes
                    _rank_column(plan, first + column, values, ranks + (first_row + row), stride)


@inline
def _climb_ladder(plan: Conditions, ladder: int, ranks: Any, met: Any, none: Any) -> None:
    """Eight rungs at a time: a row passes all eight, or stands among them and passes by its rank's low bits."""
    bit0, bit1, bit2, bit3, bit4, bit5, bit6, bit7 = transpose(
        (
            *(get(ranks, 0, none), get(ranks, 1, none), get(ranks, 2, none), get(ranks, 3, none)),
            *(get(ranks, 4, none), get(ranks, 5, none), get(ranks, 6, none), get(ranks, 7, none)),
        )
    )
    missing = bit0 & bit1 & bit2 & bit3 & bit4 & bit5 & bit6 & bit7
    past, first = missing ^ -1, plan.rung_start[ladder]
    for rung in range(0, plan.rung_start[ladder + 1] - first, 8):
        elsewhere = (bit3 ^ -(rung >> 3 & 1)) | (bit4 ^ -(rung >> 4 & 1)) | (bit5 ^ -(rung >> 5 & 1))
        elsewhere |= (bit6 ^ -(rung >> 6 & 1)) | (bit7 ^ -(rung >> 7))
        at0, at8 = past, past & elsewhere
        at4 = at8 | (at0 & bit2)
        at2, at6 = at4 | (at0 & bit1), at8 | (at4 & bit1)
        out = met + (first + rung) * size_of(none)
        put(out, 0, at2 | (at0 & bit0))
        put(out, 1, at2)
        put(out, 2, at4 | (at2 & bit0))
        put(out, 3, at4)
        put(out, 4, at6 | (at4 & bit0))
        put(out, 5, at6)
        put(out, 6, at8 | (at6 & bit0))
        put(out, 7, at8)
        past = at8
    if any_bit(missing):
        for i in range(plan.missing_start[ladder], plan.missing_start[ladder + 1]):
            put(met, plan.missing_right[i], get(met, plan.missing_right[i], none) | missing)


@routine
def meet_conditions(plan: Conditions, ranks: Any, met: Any, none: Any) -> None:
    for ladder in range(plan.n_ladders):
        _climb_ladder(plan, ladder, ranks + ladder * 8 * size_of(none), met, none)
    for i in range(plan.n_sets):
        inside = none
        for edge in range(plan.edge_start[i], plan.edge_start[i + 1]):
            inside ^= get(met, plan.edges[edge], none)
        put(met, plan.rung_start[plan.n_ladders] + i, inside)
