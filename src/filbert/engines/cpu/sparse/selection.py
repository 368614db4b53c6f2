"""Picks the cells that splits read out of a CSR matrix, of which it trusts nothing.

Where speculation is restricted, a load waits for every earlier store's address. So look-ups are made ahead of stores.
"""

from typing import Any

import numpy as np

from filbert.engines.cpu.simd.jit import inline
from filbert.engines.cpu.simd.memory import is_null, pointer_to
from filbert.engines.cpu.sparse.layout import MALFORMED, REPEATED, SOUND

_FULL = -1
"""Of a row that has every column in turn, as files of dense data in a sparse format give."""


@inline
def _check(features: Any, n_cells: int, n_features: int, column_of: Any, n_columns: int, seen: Any, mark: int) -> int:
    is_outside, is_unsorted = False, False
    for i in range(n_cells):
        is_outside |= bool(np.uint32(features[i]) >= np.uint32(n_features))
    if is_outside:
        return MALFORMED
    for i in range(1, n_cells):
        is_unsorted |= features[i] <= features[i - 1]
    for i in range(n_cells if is_unsorted else 0):
        column = column_of[features[i]]
        if (seen[column] == mark) & (column < n_columns):
            return REPEATED
        seen[column] = mark
    return _FULL if n_cells == n_features == n_columns and not is_unsorted else SOUND


@inline
def _spread(features: Any, values: Any, n_cells: int, column_of: Any, n_columns: int, absent: Any, row: Any) -> None:
    for column in range(n_columns):
        row[column] = absent
    for i in range(0, n_cells - 3, 4):
        a, b = column_of[features[i]], column_of[features[i + 1]]
        c, d = column_of[features[i + 2]], column_of[features[i + 3]]
        row[a], row[b], row[c], row[d] = values[i], values[i + 1], values[i + 2], values[i + 3]
    for i in range(n_cells & ~3, n_cells):
        row[column_of[features[i]]] = values[i]


def selecting_kernel(
    column_of: Any,
    n_features: int,
    n_columns: int,
    row_start: Any,
    n_rows: int,
    features: Any,
    values: Any,
    n_stored: int,
    double_values: int,
    absent_is_missing: int,
    last_row: Any,
    out: Any,
) -> int:
    """Fills `out`, unless that is null, with a matrix and a spare cell.

    `column_of` a feature that no split reads is `n_columns`. `last_row` is zeroed scratch, an int32 for each of those.
    """
    columns, starts = pointer_to(np.int32, column_of), pointer_to(np.int64, row_start)
    absent, is_repeated = np.nan if absent_is_missing else 0.0, False
    for row in range(n_rows):
        first, n = starts[row], starts[row + 1] - starts[row]
        if not 0 <= first <= starts[row + 1] <= n_stored:
            return MALFORMED
        own = pointer_to(np.int32, features) + first
        verdict = _check(own, n, n_features, columns, n_columns, pointer_to(np.int32, last_row), row + 1)
        if verdict == MALFORMED:
            return MALFORMED
        is_repeated |= verdict == REPEATED
        floats, doubles = pointer_to(np.float32, values) + first, pointer_to(np.float64, values) + first
        if is_null(out):
            continue
        if verdict == _FULL:
            words = 2 if double_values else 1
            for i in range(n * words):
                pointer_to(np.int32, out)[row * n * words + i] = pointer_to(np.int32, values)[first * words + i]
        elif double_values:
            _spread(own, doubles, n, columns, n_columns, absent, pointer_to(np.float64, out) + row * n_columns)
        else:
            _spread(own, floats, n, columns, n_columns, absent, pointer_to(np.float32, out) + row * n_columns)
    return REPEATED if is_repeated else SOUND
