"""Arrays and lists as engine-ready blocks."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.errors import InputError
from filbert.inputs.blocks import Blocks, block_slices
from filbert.inputs.cells import is_gap, is_number, pandas_null
from filbert.inputs.grids import Gatherer, Grid
from filbert.model import Features, Model
from filbert.model.category_pairs import are_own_codes
from filbert.model.derivation import Dtypes
from filbert.model.features import FLOATS

REAL_KINDS = "biuf"


def to_matrix(source: Any, model: Model) -> NDArray[Any]:
    """A 2-D array of the model's width, of numbers or, where there is text or None among them, of objects."""
    n_features = model.features.n_inputs
    try:
        matrix = source if isinstance(source, np.ma.MaskedArray) else np.asarray(source)
        # NumPy turns numbers among text into text, and integers among floats into floats.
        if matrix.dtype.kind in "UT" or (isinstance(source, list | tuple) and _has_no_codes(model)):
            matrix = np.array(source, object)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"the rows do not form a matrix of {n_features} columns: {error}") from error
    if matrix.shape == (0,):
        return matrix.reshape(0, n_features)
    if matrix.ndim == 0:
        raise InputError(
            f"the rows are a {type(source).__name__}; expected an array, a list, a frame, dicts or a sparse matrix"
        )
    check_matrix(matrix, n_features, REAL_KINDS + "O")
    return matrix


def holds_raw_categories(matrix: NDArray[Any], model: Model, is_list: bool) -> bool:
    """Whether it is to be read as a frame without names, which also names the column of a cell that is no number."""
    if matrix.dtype != object:
        return False
    kinds, nulls, features = set(map(type, matrix.flat)), {type(None), type(pandas_null())}, model.features
    if _has_no_codes(model) or not all(map(is_number, kinds - nulls)):
        return True
    if kinds.isdisjoint(nulls):
        return False
    if features.looks_up_matrices:
        # Floats cannot tell None from NaN. Where text is missing, no code can be meant.
        return not any(coder.is_text and coder.takes_codes for coder in features.coders)
    _refuse_raw_rows_without_text(matrix, features)
    return bool(features.refuse_none) and not is_list


def _refuse_raw_rows_without_text(matrix: NDArray[Any], features: Features) -> None:
    """With text among its cells it would hold values, and with none it holds codes."""
    coders = features.coder_of_input or {}
    texts = [place for place, coder in coders.items() if coder.is_text]
    numbers = [place for place, coder in coders.items() if not (coder.is_text or are_own_codes(coder.known))]
    if texts and all(map(is_gap, matrix[:, texts].flat)) and not all(map(is_gap, matrix[:, numbers].flat)):
        raise InputError(
            f"every text category in the rows is None, so the numbers in column {numbers[0]} could be its categories "
            "or their codes; pass dicts or a frame of categories, or a matrix of codes with NaN for what is missing"
        )


def lists_are_numbers(model: Model) -> bool:
    """Whether a list's numbers mean the same to it, be they integers or floats."""
    return model.features.takes_matrices_as_they_are and not _has_no_codes(model)


def _has_no_codes(model: Model) -> bool:
    """Whether it has categories, none of which a number could be the code of."""
    return bool(model.features.coders) and all(coder.is_open for coder in model.features.coders)


def matrix_blocks(matrix: NDArray[Any], model: Model, gatherer: Gatherer | None) -> Blocks:
    for rows in block_slices(len(matrix), model.features.widest):
        part = matrix[rows]
        if gatherer and _needs_only_a_copy(part, model.features) and gatherer.takes(len(part)):
            dtype = part.dtype if part.dtype in FLOATS else np.dtype(np.float64)
            yield from gatherer.blocks([Grid(slice(None), part.T)], len(part), dtype, model.features.rounds_integers)
            continue
        cells = np.asarray(part) if part.dtype != object else _objects_as_numbers(np.asarray(part))
        block = model.features.matrix_as_floats(cells)
        if isinstance(part, np.ma.MaskedArray):
            masked = np.ma.getmaskarray(part)
            block, cells = np.where(masked, block.dtype.type(np.nan), block), np.where(masked, np.nan, cells)
        block = model.features.matrix_with_codes(block, cells)
        yield block if block.flags.c_contiguous and block.flags.aligned else block.copy()


def _needs_only_a_copy(part: NDArray[Any], features: Features) -> bool:
    if type(part) is not np.ndarray or not features.takes_matrices_as_they_are:
        return False
    return part.dtype.kind in "biu" or (part.dtype in FLOATS and not part.flags.c_contiguous)


def read_base_margin(given: Any, n_rows: int, model: Model) -> NDArray[np.float64]:
    """The (rows, outputs) margins that the trees add to, in place of the model's own base."""
    shape = (n_rows, model.ensemble.n_outputs)
    try:
        if type(given) is not np.ndarray and np.ma.is_masked(given):
            raise ValueError("some are masked")
        margins = np.asarray(given)
        if margins.dtype.kind not in REAL_KINDS + "O":
            raise TypeError(f"it has dtype {margins.dtype}")
        margins = margins.astype(np.float64, "C", copy=not margins.flags.aligned)
    except (TypeError, ValueError) as error:
        raise InputError(f"base_margin must hold real numbers: {error}") from error
    if margins.shape != shape and not (shape[1] == 1 and margins.shape == (n_rows,)):
        raise InputError(f"base_margin has shape {margins.shape}; expected {shape}")
    margins = margins.reshape(shape)
    return margins + model.ensemble.response.base if model.answers.adds_base_margin else margins


def column_dtypes(matrix: Any, model: Model) -> Dtypes:
    is_plain = model.features.derivation is None or matrix.dtype == np.float64
    return None if is_plain else (matrix.dtype,) * model.features.n_inputs


def check_matrix(matrix: Any, n_features: int, kinds: str) -> None:
    if matrix.shape[1:] != (n_features,):
        hint = "; put a single row in a list" if matrix.shape == (n_features,) else ""
        raise InputError(f"the rows have shape {matrix.shape}; expected (rows, {n_features}){hint}")
    if matrix.dtype.kind not in kinds:
        raise InputError(f"the rows have dtype {matrix.dtype}; expected real numbers")


def _objects_as_numbers(objects: NDArray[Any]) -> NDArray[np.float64]:
    null = pandas_null()
    try:
        cells = (np.nan if cell is None or cell is null else float(cell) for cell in objects.flat)
        return np.fromiter(cells, np.float64, objects.size).reshape(objects.shape)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"the rows must hold real numbers: {error}") from error
