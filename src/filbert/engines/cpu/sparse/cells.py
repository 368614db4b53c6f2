"""Turns a sound matrix's cells into the columns and keys that the sparse walk reads for each group of trees."""

from typing import Any

import numpy as np

from filbert.engines.cpu.cell_layout import LAST_KEY64
from filbert.engines.cpu.simd.blocks import address_of
from filbert.engines.cpu.simd.jit import as_int, inline
from filbert.engines.cpu.simd.memory import open_plan, pointer_to
from filbert.engines.cpu.sparse.layout import ROW_WORDS, SparseWalk


@inline
def _write_keys(plan: SparseWalk, values: Any, n_cells: int, real: Any, is_compact: bool, keys: Any) -> None:
    """`real` is the type that the model reads cells as."""
    missing_value, zero_band = real(plan.cells.missing_value), real(plan.cells.zero_band[0])
    for i in range(n_cells):
        value = real(values[i])
        is_present = (value != missing_value) & (abs(value) > zero_band)
        if is_compact:
            bits = as_int(np.float32(value).view(np.int32))
            pointer_to(np.uint32, keys)[i] = (bits ^ (bits >> 31 | 1 << 31)) * is_present
        else:
            bits = as_int(np.float64(value).view(np.int64))
            pointer_to(np.int64, keys)[i] = (bits ^ (bits >> 63 | ~LAST_KEY64)) * is_present


def cells_kernel(
    words: Any, row_start: Any, n_rows: int, features: Any, values: Any, columns: Any, keys: Any, rows: Any
) -> int:
    plan, floats, doubles = open_plan(SparseWalk, words), pointer_to(np.float32, values), pointer_to(np.float64, values)
    starts, key_bytes = pointer_to(np.int64, row_start), 4 if plan.is_compact else 8
    for row in range(n_rows):
        own, first = pointer_to(np.int64, rows) + ROW_WORDS * row, starts[row]
        own[0], own[1], own[2] = (
            address_of(columns) + 4 * first,
            address_of(keys) + key_bytes * first,
            starts[row + 1] - first,
        )
    n_cells = starts[n_rows]
    for i in range(n_cells):
        pointer_to(np.int32, columns)[i] = plan.column_of[pointer_to(np.int32, features)[i]]
    if plan.cells.wide_keys:
        _write_keys(plan, doubles, n_cells, np.float64, False, keys)
    elif plan.cells.double_rows:
        _write_keys(plan, doubles, n_cells, np.float32, plan.is_compact != 0, keys)
    else:
        _write_keys(plan, floats, n_cells, np.float32, plan.is_compact != 0, keys)
    return 0
