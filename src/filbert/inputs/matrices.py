"""Arrays, lists and sparse matrices as engine-ready blocks."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.errors import InputError
from filbert.inputs.blocks import Blocks, block_slices
from filbert.model import Model
from filbert.model.ensemble import ZERO_BAND

_REAL_KINDS = "biuf"


def to_matrix(source: Any, model: Model) -> NDArray[Any]:
    """A 2-D array of the model's width, of numbers or, where there is text or None among them, of objects."""
    n_features = model.features.n_inputs
    try:
        matrix = source if isinstance(source, np.ma.MaskedArray) else np.asarray(source)
        if matrix.dtype.kind in "UT":
            # Among text, NumPy would turn the numbers into text as well.
            matrix = np.array(source, object)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"the rows do not form a matrix of {n_features} columns: {error}") from error
    if matrix.shape == (0,):
        return matrix.reshape(0, n_features)
    if matrix.ndim == 0:
        raise InputError(
            f"the rows are a {type(source).__name__}; expected an array, a list, a frame or a sparse matrix"
        )
    _check(matrix, n_features, _REAL_KINDS + "O")
    return matrix


def holds_text(matrix: NDArray[Any]) -> bool:
    return matrix.dtype == object and any(issubclass(kind, str | bytes) for kind in set(map(type, matrix.flat)))


def matrix_blocks(matrix: NDArray[Any], model: Model) -> Blocks:
    for rows in block_slices(*matrix.shape):
        part = matrix[rows]
        cells = np.asarray(part) if part.dtype != object else _objects_as_numbers(np.asarray(part))
        block = model.features.matrix_as_floats(cells)
        if isinstance(part, np.ma.MaskedArray):
            masked = np.ma.getmaskarray(part)
            block, cells = np.where(masked, block.dtype.type(np.nan), block), np.where(masked, np.nan, cells)
        yield np.require(model.features.matrix_with_codes(block, cells), requirements=["C", "A"])


def sparse_blocks(matrix: Any, model: Model) -> Blocks:
    n_features, rules = model.features.n_inputs, model.features
    _check(matrix, n_features, _REAL_KINDS)
    matrix = matrix.tocsr()
    absent = np.nan if rules.absent_is_missing else 0.0
    dense = None
    for rows in block_slices(*matrix.shape):
        part = matrix[rows]
        part.sum_duplicates()
        values = model.features.matrix_as_floats(part.data)
        if rules.stored_cells_skip_zero_band and not model.ensemble.columns.zero_is_missing.any():
            # Of all tiny values, only this one then takes another branch than zero does.
            values = np.where(values == -ZERO_BAND, np.nextafter(values, values.dtype.type(-1)), values)
        if dense is None:
            dense = np.full(part.shape, absent, values.dtype)
        block = dense[: part.shape[0]]
        stored = np.repeat(np.arange(len(block)), np.diff(part.indptr)), part.indices
        block[stored] = values
        yield model.features.matrix_with_codes(block, block)
        # Wiping only what was written keeps the cost of wide, empty rows low.
        block[stored] = absent


def read_base_margin(given: Any, n_rows: int, model: Model) -> NDArray[np.float64]:
    """The (rows, outputs) margins that the trees add to, in place of the model's own base."""
    shape = (n_rows, model.ensemble.n_outputs)
    try:
        if np.ma.is_masked(given):
            raise ValueError("some are masked")
        margins = np.asarray(given)
        if margins.dtype.kind not in _REAL_KINDS + "O":
            raise TypeError(f"it has dtype {margins.dtype}")
        margins = np.require(margins, np.float64, ["C", "A"])
    except (TypeError, ValueError) as error:
        raise InputError(f"base_margin must hold real numbers: {error}") from error
    if margins.shape != shape and not (shape[1] == 1 and margins.shape == (n_rows,)):
        raise InputError(f"base_margin has shape {margins.shape}; expected {shape}")
    margins = margins.reshape(shape)
    return margins + model.ensemble.response.base if model.answers.adds_base_margin else margins


def _check(matrix: Any, n_features: int, kinds: str) -> None:
    if matrix.shape[1:] != (n_features,):
        hint = "; put a single row in a list" if matrix.shape == (n_features,) else ""
        raise InputError(f"the rows have shape {matrix.shape}; expected (rows, {n_features}){hint}")
    if matrix.dtype.kind not in kinds:
        raise InputError(f"the rows have dtype {matrix.dtype}; expected real numbers")


def _objects_as_numbers(objects: NDArray[Any]) -> NDArray[np.float64]:
    null = getattr(sys.modules.get("pandas"), "NA", None)
    try:
        cells = (np.nan if cell is None or cell is null else float(cell) for cell in objects.flat)
        return np.fromiter(cells, np.float64, objects.size).reshape(objects.shape)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"the rows must hold real numbers: {error}") from error
