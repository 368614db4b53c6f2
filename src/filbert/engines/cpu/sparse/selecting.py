"""Picks the cells that splits read out of a CSR matrix, of which it trusts nothing."""

from typing import Any

import numpy as np

from filbert.engines.cpu.simd.memory import pointer_to
from filbert.engines.cpu.sparse.layout import MALFORMED, REPEATED, SOUND


def selecting_kernel(
    column_of: Any,
    n_features: int,
    row_start: Any,
    n_rows: int,
    features: Any,
    values: Any,
    n_stored: int,
    double_values: int,
    stride: int,
    last_row: Any,
    cells: Any,
    ends: Any,
) -> int:
    """Writes each CELL, with the place `row * stride + column`, and counts in `ends` those up to each row's last.

    `column_of` a feature is -1 if no split reads it. `last_row` is zeroed scratch, for the columns and one more.
    """
    starts, seen = pointer_to(np.int64, row_start), pointer_to(np.int32, last_row)
    places, kept_values = pointer_to(np.int64, cells), pointer_to(np.float64, cells) + 1
    count, is_repeated = 0, False
    for row in range(n_rows):
        first, n_cells = starts[row], starts[row + 1] - starts[row]
        if not 0 <= first <= starts[row + 1] <= n_stored:
            return MALFORMED
        # In two passes, so that no store's address waits for a look-up in the large table.
        own = 2 * count
        for i in range(n_cells):
            feature = pointer_to(np.int32, features)[first + i]
            if np.uint64(feature) >= np.uint64(n_features):
                return MALFORMED
            places[own + 2 * i] = pointer_to(np.int32, column_of)[feature]
        for i in range(n_cells):
            column, place = places[own + 2 * i], first + i
            value = pointer_to(np.float64, values)[place] if double_values else pointer_to(np.float32, values)[place]
            is_repeated |= (seen[column + 1] > row) & (column >= 0)
            seen[column + 1], places[2 * count], kept_values[2 * count] = row + 1, row * stride + column, value
            count += column >= 0
        pointer_to(np.int64, ends)[row] = count
    return REPEATED if is_repeated else SOUND
