"""Reads a block's rows by columns, and gives each cell its rank among its column's cuts."""

from typing import Any

import numpy as np

from filbert.engines.cpu.cell_layout import CellLayout
from filbert.engines.cpu.conditions.layout import TILE_FEATURES, TILE_ROWS, Conditions
from filbert.engines.cpu.conditions.searches import SEARCHED_ROWS, as_searched, search
from filbert.engines.cpu.plans import CACHE_LINE
from filbert.engines.cpu.simd.cells import is_missing
from filbert.engines.cpu.simd.hints import stay_a_call
from filbert.engines.cpu.simd.jit import inline, routine
from filbert.engines.cpu.simd.memory import pointer_to, prefetch
from filbert.engines.cpu.simd.planes import mask_bytes, place_of_row
from filbert.engines.cpu.simd.shapes import IN_HALVES, LANES
from filbert.engines.cpu.simd.shuffles import load_columns, load_columns_apart
from filbert.engines.cpu.simd.vectors import convert, load, load_like, store

_ROWS_AT_ONCE = max(8, LANES // 4)


@inline
def _rank_cells(
    plan: Conditions, column: int, cells: Any, high: Any, low: Any, wide: bool, ranks: Any, stride: int
) -> None:
    lists, values = range(plan.cut_list_start[column], plan.cut_list_start[column + 1]), load(cells, SEARCHED_ROWS)
    is_nan = mask_bytes(values != values)
    for cut_list in lists:
        store(ranks + cut_list * stride, search(plan, cut_list, high, low, wide) | is_nan)
    missing_value, zero_band = plan.cells.missing_value, plan.cells.zero_band[column]
    # This is kept apart, since LLVM takes a mask of two registers to pieces where two branches meet.
    for row in range(0, SEARCHED_ROWS if missing_value == missing_value or zero_band >= 0 else 0, LANES):
        missing = mask_bytes(is_missing(load(cells + row, LANES), missing_value, zero_band))
        for cut_list in lists:
            store(ranks + (cut_list * stride + row), load_like(ranks + (cut_list * stride + row), missing) | missing)


@inline
def _rank_column(plan: Conditions, column: int, values: Any, wide: bool, ranks: Any, stride: int) -> None:
    if wide:
        bits = load(pointer_to(np.int64, values), SEARCHED_ROWS)
        high, low = as_searched(convert(np.int32, bits >> 32), convert(np.int32, bits))
    else:
        words = load(pointer_to(np.int32, values), SEARCHED_ROWS)
        high, low = as_searched(words, words)
    _rank_cells(plan, column, values, high, low, wide, ranks, stride)


@inline
def _put_columns(tile: Any, columns: Any) -> None:
    for i in range(TILE_FEATURES):
        store(tile + i * TILE_ROWS, convert(tile, columns[i]))


@inline
def _gather_tile(cells: CellLayout, corner: Any, n_rows: int, tile: Any) -> None:
    """Copies neighbouring features of some rows into the tile, one after another."""
    width = cells.n_features
    n_whole = 0 if width < TILE_FEATURES else n_rows & -(4 if IN_HALVES else _ROWS_AT_ONCE)
    for place in range(0, TILE_ROWS, _ROWS_AT_ONCE):
        # The inverse of `place_of_row`.
        row = (place & -32 | (place & 31) >> 1) if IN_HALVES else place
        if row >= n_whole:
            break
        if IN_HALVES:
            _put_columns(
                tile + place, load_columns_apart(corner + row * width, width, 16 * width * (row + 16 < n_whole))
            )
        else:
            _put_columns(tile + place, load_columns(corner + row * width, width, _ROWS_AT_ONCE))
    for row in range(n_whole, n_rows):
        for i in range(min(TILE_FEATURES, width)):
            tile[i * TILE_ROWS + place_of_row(row)] = corner[row * width + i]


def _ranker(cell_type: Any, key_type: Any) -> Any:
    """Each kind of row has its own, since loops that share a function take each other's registers."""
    cell_bytes, wide = np.dtype(cell_type).itemsize, key_type is np.float64

    def rank(plan: Conditions, rows: Any, n_rows: int, scratch: Any, ranks: Any, stride: int) -> None:
        stay_a_call()
        cells, tile = plan.cells, pointer_to(key_type, scratch)
        for first_row in range(0, n_rows, TILE_ROWS):
            n, own_rows = min(TILE_ROWS, n_rows - first_row), pointer_to(cell_type, rows) + first_row * cells.n_features
            upcoming, column = pointer_to(np.uint8, own_rows + TILE_ROWS * cells.n_features), 0
            while column < cells.n_columns:
                first = max(0, min(cells.feature[column], cells.n_features - TILE_FEATURES))
                _gather_tile(cells, own_rows + first, n, tile)
                while column < cells.n_columns and cells.feature[column] < first + TILE_FEATURES:
                    # Reading by columns defeats the processor's own prefetching, so the next rows are fetched here.
                    for _ in range(cell_bytes * TILE_ROWS // CACHE_LINE):
                        prefetch(upcoming)
                        upcoming += CACHE_LINE
                    for row in range(0, TILE_ROWS if SEARCHED_ROWS == TILE_ROWS else n, SEARCHED_ROWS):
                        values = tile + ((cells.feature[column] - first) * TILE_ROWS + row)
                        _rank_column(plan, column, values, wide, ranks + (first_row + row), stride)
                    column += 1

    return routine(rank)


_rank_floats, _rank_doubles = _ranker(np.float32, np.float32), _ranker(np.float64, np.float64)
_rank_rounded = _ranker(np.float64, np.float32)


@inline
def rank_rows(plan: Conditions, rows: Any, start: int, n_rows: int, tile: Any, ranks: Any, stride: int) -> None:
    """Fills `ranks[cut_list * stride + row]` for the rows from `start` on."""
    rows += start * plan.cells.n_features * (8 if plan.cells.double_rows else 4)
    if plan.cells.wide_keys:
        _rank_doubles(plan, rows, n_rows, tile, ranks, stride)
    elif plan.cells.double_rows:
        _rank_rounded(plan, rows, n_rows, tile, ranks, stride)
    else:
        _rank_floats(plan, rows, n_rows, tile, ranks, stride)
