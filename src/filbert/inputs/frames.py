"""pandas, Polars and Arrow frames, dicts of columns, and matrices with text in them, as engine-ready blocks."""

from collections.abc import Iterator
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from filbert.errors import InputError
from filbert.inputs.blocks import Blocks, Rows, block_slices
from filbert.inputs.category_columns import coders_for
from filbert.inputs.column import FLOAT32, FLOAT64, Column
from filbert.inputs.columns import usual_dtypes
from filbert.inputs.faults import located
from filbert.inputs.grids import Gatherer, Grid
from filbert.inputs.layouts import Layout, layout_of
from filbert.model import Features, Model
from filbert.model.categories import Coder
from filbert.model.derivation import FOREIGN_FLOAT32


def frame_blocks(frame: Any, model: Model, gatherer: Gatherer | None, is_list: bool = False) -> Rows:
    layout = layout_of(frame, model.features, is_list)
    coders = coders_for(layout, model.features)
    if isinstance(frame, np.ndarray):
        _refuse_numbers_among_text(frame, coders)
    dtypes = None if model.features.derivation is None else _dtypes(layout, model.features)
    if model.features.formulas and not (layout.is_pandas or isinstance(frame, np.ndarray)):
        # Code that was written for pandas has no answer of its own for any other frame.
        dtypes = tuple(usual_dtypes(model.features))
    elif dtypes and isinstance(frame, pa.Table | pa.RecordBatch):
        # Arrow does not say whether a narrow column stands for NumPy's, or for one that scikit-learn widens.
        pairs = zip(dtypes, usual_dtypes(model.features), strict=True)
        dtypes = tuple(usual if usual == FOREIGN_FLOAT32 and np.can_cast(own, FLOAT32) else own for own, usual in pairs)
    return Rows(layout.n_rows, _blocks(layout, coders, model, gatherer), model.features, dtypes)


def _refuse_numbers_among_text(matrix: NDArray[Any], coders: dict[int, Coder]) -> None:
    """In a matrix with no text they would be codes, and a row's answer must not depend on its neighbours."""
    for place, coder in coders.items():
        could_be_codes = coder.is_mixed and not coder.is_open
        if could_be_codes and any(isinstance(cell, Real) and cell == cell for cell in matrix[:, place]):
            raise InputError(
                f"column {place} holds numbers, which could be its categories or their codes; "
                "pass a frame of categories, or a matrix of codes with no text in it"
            )


def _blocks(layout: Layout, coders: dict[int, Coder], model: Model, gatherer: Gatherer | None) -> Blocks:
    features = model.features
    dtype = FLOAT32 if features.derivation is None and _is_float32(layout) else FLOAT64
    # Such a model's float32 cells must be searched for that value as they are widened.
    gatherer = None if features.has_missing_value and not features.reading.float32 else gatherer
    for rows in block_slices(layout.n_rows, features.widest):
        n_rows, grids = rows.stop - rows.start, layout.grids(rows)
        singles = _singles(layout, coders, dtype, model, rows)
        if gatherer and gatherer.takes(n_rows) and (layout.columns or not _lies_by_row(grids, dtype)):
            grids += [Grid(slice(place, place + 1), np.asarray(cells, dtype)[None]) for place, cells in singles]
            yield from gatherer.blocks(grids, n_rows, dtype, features.reading.float32)
            continue
        by_column = _joined(grids, n_rows, dtype, features)
        for place, cells in singles:
            by_column[place] = cells
        if features.derivation is None:
            block = np.ascontiguousarray(by_column.T, dtype)
            yield block if block.flags.aligned else block.copy()
        else:
            block = by_column.T.astype(dtype, copy=False)
            yield features.with_readings(block, partial(_values_in, layout, coders, rows, block))


def _values_in(layout: Layout, coders: dict[int, Coder], rows: slice, block: NDArray[Any], place: int) -> list[Any]:
    if place not in coders:
        return block[:, place].tolist()
    values, places = layout.columns[place][1].values(rows, coders[place])
    return values if places is None else np.array(values, object)[places].tolist()


def _singles(
    layout: Layout, coders: dict[int, Coder], dtype: np.dtype[Any], model: Model, rows: slice
) -> Iterator[tuple[int, Any]]:
    """The inputs that are in no grid, with their numbers or codes."""
    for place, (label, column) in layout.columns.items():
        try:
            yield place, _read(column, coders.get(place), place, dtype, model, rows)
        except InputError as error:
            read = partial(_read, column, coders.get(place), place, dtype, model)
            raise located(error, read, rows, label) from None


def _lies_by_row(grids: list[Grid], dtype: np.dtype[Any]) -> bool:
    """As in a frame made of a matrix, which needs no copy."""
    return all(
        cells.dtype == dtype and len(cells) > 1 and isinstance(within, slice) and cells[within].flags.f_contiguous
        for _, cells, within in grids
    )


def _joined(grids: list[Grid], n_rows: int, dtype: np.dtype[Any], features: Features) -> NDArray[Any]:
    """(inputs, rows), with zeros for the inputs that are in none."""
    read = [(inputs, _as_read(cells[within], dtype, features)) for inputs, cells, within in grids]
    if read and len(read[0][1]) == features.n_inputs:
        return read[0][1]
    by_column = np.zeros((features.n_inputs, n_rows), dtype)
    for inputs, cells in read:
        by_column[inputs] = cells
    return by_column


def _is_float32(layout: Layout) -> bool:
    return layout.grids_are_float32 and all(column.is_float32 for _, column in layout.columns.values())


def _dtypes(layout: Layout, features: Features) -> tuple[np.dtype[Any], ...]:
    dtypes = list(layout.grid_dtypes or usual_dtypes(features))
    for place, dtype in layout.spare_dtypes.items():
        dtypes[place] = dtype
    for place, (_, column) in layout.columns.items():
        dtypes[place] = column.dtype
    return tuple(dtypes)


def _read(column: Column, coder: Coder | None, place: int, dtype: np.dtype[Any], model: Model, rows: slice) -> Any:
    if place in model.features.refuse_none and column.has_null_objects(rows):
        raise InputError("holds None or pandas.NA among objects, which a step does not take for a gap; use NaN")
    try:
        if coder is not None:
            return column.codes(rows, coder, place, model)
        return _as_read(column.numbers(rows, model.features), dtype, model.features)
    except (pa.ArrowException, OverflowError) as error:
        raise InputError(f"cannot be read: {error}") from error


def _as_read(cells: NDArray[Any], dtype: np.dtype[Any], features: Features) -> NDArray[Any]:
    """Cells that keep their dtype are read as a matrix's are, by the engine."""
    return cells if cells.dtype == dtype else features.column_as_read(cells)
