"""pandas, Polars and Arrow frames, dicts of columns, and matrices with text in them, as engine-ready blocks."""

from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from filbert.errors import InputError
from filbert.inputs.blocks import Blocks, block_slices
from filbert.inputs.columns import FLOAT32, FLOAT64, Column
from filbert.inputs.faults import derived, located
from filbert.inputs.layouts import Layout, layout_of
from filbert.model import Features, Model
from filbert.model.categories import Coder


def frame_blocks(frame: Any, model: Model) -> tuple[int, Blocks]:
    layout = layout_of(frame, model.features)
    coders = _coders(layout, model.features)
    if isinstance(frame, np.ndarray):
        _refuse_numbers_among_text(frame, coders)
    return layout.n_rows, _blocks(layout, coders, model)


def _refuse_numbers_among_text(matrix: NDArray[Any], coders: dict[int, Coder]) -> None:
    """In a matrix with no text they would be codes, and a row's answer must not depend on its neighbours."""
    for place, coder in coders.items():
        could_be_codes = coder.is_mixed and not coder.is_open
        if could_be_codes and any(isinstance(cell, Real) and cell == cell for cell in matrix[:, place]):
            raise InputError(
                f"column {place} holds numbers, which could be its categories or their codes; "
                "pass a frame of categories, or a matrix of codes with no text in it"
            )


def _coders(layout: Layout, features: Features) -> dict[int, Coder]:
    known = features.coder_of_input
    if known is None or (known and features.pairs_categories_in_order and layout.is_pandas):
        coded = [feature for feature, (_, column) in layout.columns.items() if column.is_coded or column.is_text]
        if len(coded) == len(features.coders):
            return dict(zip(coded, features.coders, strict=True))
    if known is None:
        raise InputError(
            f"the frame has {len(coded)} categorical or text columns; expected {len(features.coders)}, as in training"
        )
    return known


def _blocks(layout: Layout, coders: dict[int, Coder], model: Model) -> Blocks:
    features = model.features
    dtype = FLOAT32 if features.derivation is None and _is_float32(layout) else FLOAT64
    dtypes = None if features.derivation is None else _dtypes(layout, features)
    for rows in block_slices(layout.n_rows, features.widest):
        grids = [(inputs, _as_read(cells[within, rows], dtype, features)) for inputs, cells, within in layout.grids]
        if grids and len(grids[0][1]) == features.n_inputs:
            by_column = grids[0][1]
        else:
            by_column = np.zeros((features.n_inputs, rows.stop - rows.start), dtype)
            for inputs, cells in grids:
                by_column[inputs] = cells
        for place, (label, column) in layout.columns.items():
            try:
                by_column[place] = _read(column, coders.get(place), place, dtype, model, rows)
            except InputError as error:
                read = partial(_read, column, coders.get(place), place, dtype, model)
                raise located(error, read, rows, label) from None
        if features.derivation is None:
            block = np.ascontiguousarray(by_column.T, dtype)
            yield block if block.flags.aligned else block.copy()
        else:
            yield derived(features, by_column.T, dtypes, rows.start)


def _is_float32(layout: Layout) -> bool:
    in_grids = all(cells.dtype == FLOAT32 for _, cells, _ in layout.grids)
    return in_grids and all(column.is_float32 for _, column in layout.columns.values())


def _dtypes(layout: Layout, features: Features) -> tuple[np.dtype[Any], ...]:
    dtypes = list(layout.grid_dtypes or [FLOAT64] * features.n_inputs)
    for place, (_, column) in layout.columns.items():
        dtypes[place] = column.dtype
    return tuple(dtypes)


def _read(column: Column, coder: Coder | None, place: int, dtype: np.dtype[Any], model: Model, rows: slice) -> Any:
    try:
        if coder is not None:
            return column.codes(rows, coder, place, model)
        return _as_read(column.numbers(rows, model.features), dtype, model.features)
    except (pa.ArrowException, TypeError, OverflowError) as error:
        raise InputError(f"cannot be read: {error}") from error


def _as_read(cells: NDArray[Any], dtype: np.dtype[Any], features: Features) -> NDArray[Any]:
    """Cells that keep their dtype are read as a matrix's are, by the engine."""
    return cells if cells.dtype == dtype else features.column_as_read(cells)
