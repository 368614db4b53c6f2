"""The first half of the bit-sliced kernel: for each distinct condition in the forest, the bitmap of rows that meet it.

A column's distinct thresholds are its cuts, sorted into cut lists of at most 254. A branch-free binary search over a
list in Eytzinger layout (breadth first, as in a heap) gives a vector of rows their ranks, a byte each. The bitmaps for
"rank > k" follow from the ranks' bits.
"""

from typing import Any

import numpy as np

from filbert.engines.cpu.conditions.layout import FEWEST_LEVELS, TILE_FEATURES, TILE_ROWS, Conditions
from filbert.engines.cpu.conditions.set_tables import meet_tabled_sets
from filbert.engines.cpu.keys import Cells
from filbert.engines.cpu.plans import CACHE_LINE
from filbert.engines.cpu.simd.bitmaps import get, put, transpose
from filbert.engines.cpu.simd.cells import is_missing, narrow_keys, wide_keys
from filbert.engines.cpu.simd.jit import as_int, inline, routine
from filbert.engines.cpu.simd.memory import pointer_to, prefetch
from filbert.engines.cpu.simd.planes import look_up
from filbert.engines.cpu.simd.shapes import CHUNK_BYTES, LANES, SPAN
from filbert.engines.cpu.simd.vectors import (
    any_bit,
    convert,
    load,
    load_columns,
    saturating_difference,
    size_of,
    splat,
    store,
)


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
def _is_below(key: Any, cut: Any, tie: Any) -> Any:
    """-1 in the lanes where `key < cut`, and `tie` where they are equal."""
    below = convert(np.int8, saturating_difference(cut[0], key[0]) > tie)
    below = convert(np.int8, saturating_difference(cut[1], key[1]) > below)
    below = convert(np.int8, saturating_difference(cut[2], key[2]) > below)
    return convert(np.int8, saturating_difference(cut[3], key[3]) > below)


@inline
def _halve(plan: Conditions, table: int, n_chunks: int, index: Any, high: Any, low: Any, wide: bool) -> Any:
    below = splat(np.int8, LANES, 0)
    if wide:
        below = _is_below(low, look_up(plan.low_tables + table, n_chunks, index), below)
    return _is_below(high, look_up(plan.tables + table, n_chunks, index), below)


@inline
def _search(plan: Conditions, cut_list: int, high: Any, low: Any, wide: bool) -> Any:
    """How many cuts each lane's key reaches. Every cut list has at least the levels that fit in 16 entries."""
    table, place = plan.table_start[cut_list], splat(np.int8, LANES, 1)
    for _ in range(FEWEST_LEVELS):
        place += place + 1 + _halve(plan, table, as_int(1), place, high, low, wide)
    rank = place - (1 << FEWEST_LEVELS)
    for level in range(FEWEST_LEVELS, plan.levels[cut_list]):
        first = np.uint64(1 << level)
        n_chunks, index = as_int(first // np.uint64(SPAN)), rank + first % np.uint64(SPAN)
        rank += rank + 1 + _halve(plan, table + n_chunks * CHUNK_BYTES, n_chunks, index, high, low, wide)
    return rank


@inline
def _rank_column(plan: Conditions, column: int, values: Any, ranks: Any, stride: int) -> None:
    missing_value, zero_band = plan.cells.missing_value, plan.cells.zero_band[column]
    if plan.cells.wide_keys:
        doubles = load(pointer_to(np.float64, values), LANES)
        missing, keys = convert(np.int8, is_missing(doubles, missing_value, zero_band)), wide_keys(doubles)
        high, low = _signed_planes(convert(np.int32, keys >> 32)), _signed_planes(convert(np.int32, keys) ^ -(2**31))
        for cut_list in range(plan.cut_list_start[column], plan.cut_list_start[column + 1]):
            store(ranks + cut_list * stride, _search(plan, cut_list, high, low, True) | missing)
    else:
        floats = load(pointer_to(np.float32, values), LANES)
        missing, high = (
            convert(np.int8, is_missing(floats, missing_value, zero_band)),
            _signed_planes(narrow_keys(floats)),
        )
        for cut_list in range(plan.cut_list_start[column], plan.cut_list_start[column + 1]):
            store(ranks + cut_list * stride, _search(plan, cut_list, high, high, False) | missing)


@inline
def _gather_tile(cells: Cells, corner: Any, n_rows: int, tile: Any) -> None:
    """Copies neighbouring features of some rows into the tile, one after another."""
    row = 0
    while row + 8 <= n_rows and cells.n_features >= TILE_FEATURES:
        columns = load_columns(corner + row * cells.n_features, cells.n_features)
        for i in range(TILE_FEATURES):
            store(tile + (i * TILE_ROWS + row), convert(tile, columns[i]))
        row += 8
    while row < n_rows:
        for i in range(min(TILE_FEATURES, cells.n_features)):
            tile[i * TILE_ROWS + row] = corner[row * cells.n_features + i]
        row += 1


@routine
def rank_rows(plan: Conditions, rows: Any, start: int, n_rows: int, tile: Any, ranks: Any, stride: int) -> None:
    """Fills `ranks[cut_list * stride + row]` for the rows from `start` on."""
    cells = plan.cells
    key_bytes, cell_bytes = 8 if cells.wide_keys else 4, 8 if cells.double_rows else 4
    for first_row in range(0, n_rows, TILE_ROWS):
        n, offset, column = min(TILE_ROWS, n_rows - first_row), (start + first_row) * cells.n_features, 0
        upcoming = rows + (offset + TILE_ROWS * cells.n_features) * cell_bytes
        while column < cells.n_columns:
            first = max(0, min(cells.feature[column], cells.n_features - TILE_FEATURES))
            corner = rows + (offset + first) * cell_bytes
            if cells.wide_keys:
                _gather_tile(cells, pointer_to(np.float64, corner), n, pointer_to(np.float64, tile))
            elif cells.double_rows:
                _gather_tile(cells, pointer_to(np.float64, corner), n, pointer_to(np.float32, tile))
            else:
                _gather_tile(cells, pointer_to(np.float32, corner), n, pointer_to(np.float32, tile))
            while column < cells.n_columns and cells.feature[column] < first + TILE_FEATURES:
                # Reading by columns defeats the processor's own prefetching, so the next rows are fetched here.
                for _ in range(cell_bytes * TILE_ROWS // CACHE_LINE):
                    prefetch(upcoming)
                    upcoming += CACHE_LINE
                for row in range(0, n, LANES):
                    values = tile + ((cells.feature[column] - first) * TILE_ROWS + row) * key_bytes
                    _rank_column(plan, column, values, ranks + (first_row + row), stride)
                column += 1


@inline
def _meet_cuts(plan: Conditions, cut_list: int, ranks: Any, met: Any, none: Any) -> None:
    """Eight cuts at a time: a row passes all eight, or stands among them and passes by its rank's low bits."""
    bit0, bit1, bit2, bit3, bit4, bit5, bit6, bit7 = transpose(
        (
            *(get(ranks, 0, none), get(ranks, 1, none), get(ranks, 2, none), get(ranks, 3, none)),
            *(get(ranks, 4, none), get(ranks, 5, none), get(ranks, 6, none), get(ranks, 7, none)),
        )
    )
    missing = bit0 & bit1 & bit2 & bit3 & bit4 & bit5 & bit6 & bit7
    past, first = missing ^ -1, plan.cut_start[cut_list]
    for cut in range(0, plan.cut_start[cut_list + 1] - first, 8):
        elsewhere = (bit3 ^ -(cut >> 3 & 1)) | (bit4 ^ -(cut >> 4 & 1)) | (bit5 ^ -(cut >> 5 & 1))
        elsewhere |= (bit6 ^ -(cut >> 6 & 1)) | (bit7 ^ -(cut >> 7))
        at0, at8 = past, past & elsewhere
        at4 = at8 | (at0 & bit2)
        at2, at6 = at4 | (at0 & bit1), at8 | (at4 & bit1)
        out = met + (first + cut) * size_of(none)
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
        for i in range(plan.missing_start[cut_list], plan.missing_start[cut_list + 1]):
            put(met, plan.missing_right[i], get(met, plan.missing_right[i], none) | missing)


@routine
def meet_conditions(plan: Conditions, ranks: Any, met: Any, none: Any) -> None:
    for cut_list in range(plan.n_cut_lists):
        _meet_cuts(plan, cut_list, ranks + cut_list * 8 * size_of(none), met, none)
    for i in range(plan.n_listed_sets):
        inside = none
        for edge in range(plan.edge_start[i], plan.edge_start[i + 1]):
            inside ^= get(met, plan.edges[edge], none)
        put(met, plan.cut_start[plan.n_cut_lists] + i, inside)
    meet_tabled_sets(plan, ranks, met, none)
