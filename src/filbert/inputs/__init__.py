"""Turns whatever holds the user's rows into the float matrices that engines read."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.errors import InputError
from filbert.model import Model

BLOCK_CELLS = 1 << 22


def reads_matrices_directly(model: Model) -> bool:
    """Whether a float matrix of the right width is already what the model's splits read."""
    return True


def row_blocks(source: Any, model: Model) -> tuple[int, Iterator[NDArray[Any]]]:
    """The number of rows, and the rows as engine-ready blocks of one dtype: at least one, each of bounded size."""
    matrix = np.asarray(source)
    n_features = model.ensemble.n_features
    if matrix.ndim != 2 or matrix.shape[1] != n_features:
        raise InputError(f"the rows have shape {matrix.shape}; expected (rows, {n_features})")
    dtype = np.float32 if matrix.dtype == np.float32 else np.float64
    step = max(1, BLOCK_CELLS // n_features)
    starts = range(0, max(1, len(matrix)), step)
    return len(matrix), (np.require(matrix[start : start + step], dtype, "CAE") for start in starts)
