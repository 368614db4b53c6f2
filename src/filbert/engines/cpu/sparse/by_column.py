"""Spreads a CSC matrix, of which it trusts nothing, into blocks of rows. SciPy's way to CSR misses the cache."""

from typing import Any

import numpy as np

from filbert.engines.cpu.simd.jit import inline
from filbert.engines.cpu.simd.memory import is_null, pointer_to


@inline
def _is_in_order(spans: Any, n_columns: int, rows: Any, n_stored: int, n_rows: int) -> bool:
    for column in range(n_columns):
        first, end = spans[2 * column], spans[2 * column + 1]
        if not 0 <= first <= end <= n_stored:
            return False
        is_unsorted = False
        for i in range(first + 1, end):
            is_unsorted |= rows[i] <= rows[i - 1]
        if is_unsorted or (first < end and (rows[first] < 0 or rows[end - 1] >= n_rows)):
            return False
    return True


@inline
def _spread(spans: Any, n_columns: int, rows: Any, values: Any, start: int, stop: int, out: Any) -> None:
    for column in range(n_columns):
        i, end = spans[2 * column], spans[2 * column + 1]
        while i < end and start <= rows[i] < stop:
            out[(rows[i] - start) * n_columns + column] = values[i]
            i += 1
        spans[2 * column] = i


def by_column_kernel(
    cells: Any, n_columns: int, indices: Any, values: Any, n_stored: int, doubles: int, start: int, stop: int, out: Any
) -> int:
    """`cells` has each column's first and end, and is moved past the rows that are written.

    With no `out`, it only says whether every column's rows are ascending and below `stop`.
    """
    spans, rows = pointer_to(np.int64, cells), pointer_to(np.int32, indices)
    if is_null(out):
        return 1 if _is_in_order(spans, n_columns, rows, n_stored, stop) else 0
    if doubles:
        _spread(spans, n_columns, rows, pointer_to(np.float64, values), start, stop, pointer_to(np.float64, out))
    else:
        _spread(spans, n_columns, rows, pointer_to(np.float32, values), start, stop, pointer_to(np.float32, out))
    return 1
