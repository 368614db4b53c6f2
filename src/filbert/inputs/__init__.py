"""Turns whatever holds the user's rows into the float matrices that engines read."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.errors import InputError
from filbert.inputs.blocks import Rows, rows_per_block
from filbert.inputs.grids import Gatherer
from filbert.inputs.matrices import (
    column_dtypes,
    holds_raw_categories,
    lists_are_numbers,
    matrix_blocks,
    read_base_margin,
    to_matrix,
)
from filbert.inputs.names import match_columns
from filbert.inputs.records import check_columns, record_blocks, records_as_columns
from filbert.inputs.sparse import is_sparse, sparse_blocks
from filbert.inputs.streams import is_frame
from filbert.model import Model
from filbert.model.features import FLOATS
from filbert.process.first_use import Prepared

__all__ = ["Rows", "is_untyped", "match_columns", "read_base_margin", "read_rows"]

# Frames need Arrow, which takes a while to import.
_MODULES, _FRAMES = Prepared(import_module), "filbert.inputs.frames"


def read_rows(source: Any, model: Model, gatherer: Gatherer | None = None) -> Rows:
    reader = model.for_untyped_rows if is_untyped(source) else model
    if gatherer and type(source) in (list, tuple) and lists_are_numbers(model):
        source = source if (matrix := gatherer.listed(source)) is None else matrix
    features = reader.features
    if features.cast is not None and features.unknown_dtypes:
        raise InputError(f"the rows carry no dtypes, and {features.unknown_dtypes}")
    return _rows(source, reader, gatherer)


def is_untyped(source: Any) -> bool:
    """Whether the rows are Python's own numbers, whose width says nothing of training's."""
    if isinstance(source, list | tuple):
        return not source or not hasattr(source[0], "dtype")
    if type(source) is np.ndarray or not isinstance(source, Mapping) or is_sparse(source):
        return False
    return not all(hasattr(cells, "dtype") or hasattr(cells, "type") for cells in source.values())


def _rows(source: Any, model: Model, gatherer: Gatherer | None) -> Rows:
    if type(source) is np.ndarray and _is_one_ready_block(source, model):
        return Rows(len(source), iter((source,)), model.features)
    if is_frame(source):
        return _MODULES[_FRAMES].frame_blocks(source, model, gatherer)
    is_list = isinstance(source, list | tuple)
    if is_list and source and (type(source[0]) is dict or isinstance(source[0], Mapping)):
        if model.features.coder_of_input is not None:
            return Rows(len(source), record_blocks(source, model), model.features)
        # Only whole columns can show which of them have categories.
        source, is_list = records_as_columns(source, model.features), False
    if is_sparse(source):
        blocks = sparse_blocks(source, model)
        return Rows(source.shape[0], blocks, model.features, column_dtypes(source, model), is_sparse=True)
    if isinstance(source, Mapping):
        if source:
            check_columns(source, model.features)
    else:
        if hasattr(type(source), "columns") and (model.features.names or model.features.categories):
            # As a matrix it would lose its names, and its categories would be taken for codes.
            raise InputError(
                f"the rows are a {type(source).__name__} from {type(source).__module__}, whose columns cannot be "
                "matched to the model's; expected a pandas, Polars or Arrow frame, or an array"
            )
        source = to_matrix(source, model)
        if not holds_raw_categories(source, model, is_list):
            return Rows(
                len(source), matrix_blocks(source, model, gatherer), model.features, column_dtypes(source, model)
            )

    return _MODULES[_FRAMES].frame_blocks(source, model, gatherer, is_list)


def _is_one_ready_block(matrix: NDArray[Any], model: Model) -> bool:
    """The common case of a small request, for which the general path would cost more than the trees."""
    n_features, flags = model.features.n_inputs, matrix.flags
    fits = matrix.shape[1:] == (n_features,) and len(matrix) <= rows_per_block(n_features)
    return (
        fits
        and matrix.dtype in FLOATS
        and flags.c_contiguous
        and flags.aligned
        and model.features.takes_matrices_as_they_are
    )
