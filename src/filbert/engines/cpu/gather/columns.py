"""Copies columns, each with an address, a stride and a type of its own, into rows.

A tile of a few columns is converted on the stack, and transposed from there as vectors.
"""

from typing import Any

import numpy as np

from filbert.engines.cpu.gather import layout
from filbert.engines.cpu.gather.layout import ADDRESS, BAND, COLUMN_WORDS, KIND, STRIDE
from filbert.engines.cpu.simd.blocks import at_address, next_block
from filbert.engines.cpu.simd.jit import as_int, inline, routine
from filbert.engines.cpu.simd.memory import local_integers, pointer_to, prefetch
from filbert.engines.cpu.simd.shuffles import load_columns
from filbert.engines.cpu.simd.vectors import store

TILE_ROWS = 128
_TILE_CELLS = BAND * TILE_ROWS
_AHEAD_BYTES, _AHEAD_COLUMNS = 127, 4


@inline
def _convert(kind: Any, by_way_of: Any, cells: Any, stride: int, n: int, out: Any) -> None:
    typed = pointer_to(kind, cells)
    for row in range(n):
        out[row] = by_way_of(typed[row * stride])


@routine
def _read(column: Any, first: int, n: int, doubles: int, rounds: int, wide: Any) -> None:
    kind, stride = column[KIND], column[STRIDE]
    cells, floats = at_address(column[ADDRESS] + first * stride), pointer_to(np.float32, wide)
    if kind == layout.UNREAD:
        for place in range(2 * n if doubles else n):
            floats[place] = 0
    elif not doubles:
        _convert(np.float32, np.float32, cells, stride >> 2, n, floats)
    elif kind == layout.FLOAT64:
        _convert(np.float64, np.float64, cells, stride >> 3, n, wide)
    elif kind == layout.FLOAT32:
        _convert(np.float32, np.float32, cells, stride >> 2, n, wide)
    elif kind == layout.INT32 and rounds:
        _convert(np.int32, np.float32, cells, stride >> 2, n, wide)
    elif kind == layout.INT32:
        _convert(np.int32, np.float64, cells, stride >> 2, n, wide)
    elif rounds:
        _convert(np.int64, np.float32, cells, stride >> 3, n, wide)
    else:
        _convert(np.int64, np.float64, cells, stride >> 3, n, wide)


@inline
def _transpose(tile: Any, n: int, out: Any, width: int) -> None:
    for row in range(0, n - 3, 4):
        four = load_columns(tile + row, TILE_ROWS, BAND)
        for i in range(4):
            # A processor does not foresee stores that lie a row apart.
            prefetch(pointer_to(np.uint8, out + (row + i) * width) + _AHEAD_BYTES)
            store(out + (row + i) * width, four[i])
    for row in range(n & ~3, n):
        for i in range(BAND):
            out[row * width + i] = tile[i * TILE_ROWS + row]


@inline
def _foresee(table: Any, place: int, width: int, first: int) -> None:
    """Fetches a column's part of a tile, or past the last column, of the next tile."""
    column = table + COLUMN_WORDS * (place if place < width else place - width)
    cells = at_address(column[ADDRESS] + (first if place < width else first + TILE_ROWS) * column[STRIDE])
    for line in range(0 if column[KIND] == layout.UNREAD else TILE_ROWS * min(column[STRIDE], 8) >> 6):
        prefetch(cells + 64 * line)


@inline
def _is_unread(band: Any) -> bool:
    is_unread = True
    for i in range(BAND):
        is_unread &= band[COLUMN_WORDS * i + KIND] == layout.UNREAD
    return is_unread


def columns_kernel(
    columns: Any, width: int, first: int, n_rows: int, out: Any, doubles: int, rounds: int, cursor: Any
) -> int:
    """Writes their rows from `first` on, but for bands that are all UNREAD. There is one column, or a band at least.

    Unless `out` is of `doubles`, all are float32. With `rounds`, integers go by way of float32.
    """
    table, tile, size = pointer_to(np.int64, columns), pointer_to(np.uint8, local_integers(_TILE_CELLS)), 4 << doubles
    step = _TILE_CELLS if width == 1 else TILE_ROWS
    start = next_block(cursor, as_int(0), step)
    while start < n_rows:
        n = min(step, n_rows - start)
        if width == 1:
            _read(table, first + start, n, doubles, rounds, pointer_to(np.float64, out + start * size))
        for nominal in range(0, 0 if width == 1 else width, BAND):
            place = min(nominal, width - BAND)
            band, corner = table + COLUMN_WORDS * place, out + (start * width + place) * size
            if _is_unread(band):
                continue
            for i in range(BAND):
                _foresee(table, place + i + _AHEAD_COLUMNS, width, first + start)
                staged = pointer_to(np.float64, tile + i * TILE_ROWS * size)
                _read(band + COLUMN_WORDS * i, first + start, n, doubles, rounds, staged)
            if doubles:
                _transpose(pointer_to(np.float64, tile), n, pointer_to(np.float64, corner), width)
            else:
                _transpose(pointer_to(np.float32, tile), n, pointer_to(np.float32, corner), width)
        start = next_block(cursor, start + n, step)
    return 0
