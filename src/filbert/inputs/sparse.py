"""SciPy's sparse matrices as engine-ready blocks."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.inputs.blocks import Blocks, block_slices
from filbert.inputs.matrices import REAL_KINDS, check_matrix
from filbert.model import Model
from filbert.model.ensemble import ZERO_BAND


def is_sparse(source: Any) -> bool:
    # Whoever passes a library's object has imported that library, so it is never imported here.
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and hasattr(type(source), "nnz") and sparse.issparse(source)


def absent_value(model: Model) -> float:
    return np.nan if model.features.absent_is_missing else 0.0


def stored_values(data: NDArray[Any], model: Model) -> NDArray[Any]:
    """Floats that, in a dense matrix, the model reads as it does these in a sparse one."""
    values = model.features.matrix_as_floats(data)
    if model.features.stored_cells_skip_zero_band:
        # Of all tiny values, only this one then takes another branch than zero does.
        at_edge = values == -ZERO_BAND
        if at_edge.any() and not model.ensemble.columns.zero_is_missing.any():
            return np.where(at_edge, np.nextafter(values, values.dtype.type(-1)), values)
    return values


def sparse_blocks(matrix: Any, model: Model) -> Blocks:
    """Rows at their full width. `engines/cpu/sparse` reads less, where it can."""
    check_matrix(matrix, model.features.n_inputs, REAL_KINDS)
    matrix, rules, absent = matrix.tocsr(), model.features, absent_value(model)
    dense = None
    for rows in block_slices(matrix.shape[0], rules.widest):
        part = matrix[rows]
        part.sum_duplicates()
        values = stored_values(part.data, model)
        if rules.derivation is not None:
            # The sign tells a stored zero from an absent cell.
            values = np.where(values == 0, values.dtype.type(-0.0), values)
        if dense is None:
            dense = np.full(part.shape, absent, values.dtype)
        block = dense[: part.shape[0]]
        stored = np.repeat(np.arange(len(block)), np.diff(part.indptr)), part.indices
        block[stored] = values
        yield rules.matrix_with_codes(block, block)
        # Wiping only what was written keeps the cost of wide, empty rows low.
        block[stored] = absent
