"""SciPy's sparse matrices as engine-ready blocks."""

from typing import Any

import numpy as np

from filbert.inputs.blocks import Blocks, block_slices
from filbert.inputs.faults import derived
from filbert.inputs.matrices import REAL_KINDS, check_matrix, column_dtypes
from filbert.model import Model
from filbert.model.ensemble import ZERO_BAND


def sparse_blocks(matrix: Any, model: Model) -> Blocks:
    n_features, rules = model.features.n_inputs, model.features
    check_matrix(matrix, n_features, REAL_KINDS)
    matrix = matrix.tocsr()
    absent = np.nan if rules.absent_is_missing else 0.0
    dense, dtypes = None, column_dtypes(matrix, model)
    for rows in block_slices(matrix.shape[0], rules.widest):
        part = matrix[rows]
        part.sum_duplicates()
        values = model.features.matrix_as_floats(part.data)
        if rules.stored_cells_skip_zero_band and not model.ensemble.columns.zero_is_missing.any():
            # Of all tiny values, only this one then takes another branch than zero does.
            values = np.where(values == -ZERO_BAND, np.nextafter(values, values.dtype.type(-1)), values)
        if rules.derivation is not None:
            # The sign tells a stored zero from an absent cell.
            values = np.where(values == 0, values.dtype.type(-0.0), values)
        if dense is None:
            dense = np.full(part.shape, absent, values.dtype)
        block = dense[: part.shape[0]]
        stored = np.repeat(np.arange(len(block)), np.diff(part.indptr)), part.indices
        block[stored] = values
        yield derived(rules, rules.matrix_with_codes(block, block), dtypes, rows.start, is_sparse=True)
        # Wiping only what was written keeps the cost of wide, empty rows low.
        block[stored] = absent
