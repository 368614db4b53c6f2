"""pandas, Polars and Arrow frames, and matrices with text in them, as engine-ready blocks. Arrow reads them all."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from filbert.errors import InputError, listed
from filbert.inputs.blocks import Blocks, block_slices
from filbert.inputs.names import match_columns
from filbert.model import Model
from filbert.model.categories import Coder


@dataclass(frozen=True)
class _Column:
    name: Any
    cells: Any
    """An Arrow ChunkedArray or, for plain numbers, a NumPy array."""
    is_pandas: bool = False
    mixed_values: list[Any] | None = None
    """Values that no one Arrow type holds, such as numbers and text. The cells then give places in this list."""

    @property
    def is_coded(self) -> bool:
        return not isinstance(self.cells, np.ndarray) and pa.types.is_dictionary(self.cells.type)

    @property
    def is_text(self) -> bool:
        if isinstance(self.cells, np.ndarray):
            return False
        if self.mixed_values is not None:
            return any(isinstance(value, str) for value in self.mixed_values)
        kind = self.cells.type.value_type if self.is_coded else self.cells.type
        return kind in (pa.string(), pa.large_string(), pa.string_view())

    @property
    def is_float32(self) -> bool:
        return self.cells.dtype == np.float32 if isinstance(self.cells, np.ndarray) else self.cells.type == pa.float32()


def frame_blocks(frame: Any, model: Model) -> Blocks:
    labels, column_at = _columns_of(frame)
    places = match_columns(labels, model.features)
    present = [place for place in places if place is not None]
    if hasattr(type(frame), "iloc") and present == places and (dtype := _plain_dtype(frame, present, model)):
        return _plain_blocks(frame, present, dtype)
    columns = []
    for place in places:
        if place is None:
            columns.append(_Column(None, np.empty(0, np.float32)))
            continue
        with _naming(labels[place]):
            columns.append(column_at(place))
    coders = _coders(columns, model)
    if isinstance(frame, np.ndarray):
        _refuse_numbers_among_text(frame, coders)
    return _column_blocks(columns, coders, len(frame), model)


def _refuse_numbers_among_text(matrix: NDArray[Any], coders: dict[int, Coder]) -> None:
    """In a matrix with no text they would be codes, and a row's answer must not depend on its neighbours."""
    for place, coder in coders.items():
        if coder.is_mixed and any(isinstance(cell, Real) and cell == cell for cell in matrix[:, place]):
            raise InputError(
                f"column {place} holds numbers, which could be its categories or their codes; "
                "pass a frame of categories, or a matrix of codes with no text in it"
            )


def _plain_dtype(frame: Any, places: list[int], model: Model) -> type | None:
    """The dtype for a pandas frame that needs only a cast, which is far faster than going column by column."""
    dtypes = set(frame.dtypes.to_numpy()[places])
    if model.features.categories or not all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes):
        return None
    if np.dtype(np.float32) not in dtypes:
        return np.float64
    if len(dtypes) == 1:
        return np.float32
    return None if model.features.has_missing_value else np.float64


def _plain_blocks(frame: Any, places: list[int], dtype: type) -> Blocks:
    is_as_given = places == list(range(frame.shape[1]))
    for rows in block_slices(len(frame), len(places)):
        part = frame.iloc[rows] if is_as_given else frame.iloc[rows].iloc[:, places]
        yield np.require(part.to_numpy(dtype), requirements=["C", "A"])


def _column_blocks(columns: list[_Column], coders: dict[int, Coder], n_rows: int, model: Model) -> Blocks:
    is_narrow = all(column.is_float32 for column in columns)
    for rows in block_slices(n_rows, len(columns)):
        by_column = np.zeros((len(columns), rows.stop - rows.start), np.float32 if is_narrow else np.float64)
        for feature in model.features.needed_inputs:
            column, coder = columns[feature], coders.get(feature)
            with _naming(column.name):
                by_column[feature] = _codes(column, rows, coder, model) if coder else _numbers(column, rows, model)
        yield np.ascontiguousarray(by_column.T)


@contextmanager
def _naming(label: Any) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"column {label!r} {error}") from None
    except (pa.ArrowException, TypeError, OverflowError) as error:
        raise InputError(f"column {label!r} cannot be read: {error}") from error


def _columns_of(frame: Any) -> tuple[list[Any], Callable[[int], _Column]]:
    """The frame's labels, and a way to get at a column, so that those the model has no use for cost nothing."""
    if isinstance(frame, np.ndarray):
        return list(range(frame.shape[1])), lambda place: _from_objects(place, frame[:, place], is_pandas=False)
    if isinstance(frame, pa.Table | pa.RecordBatch):
        labels = frame.column_names
        return labels, lambda place: _Column(labels[place], _to_arrow(frame.column(place)))
    labels = list(frame.columns)
    if hasattr(type(frame), "to_series"):
        return labels, lambda place: _Column(labels[place], _to_arrow(frame.to_series(place).to_arrow()))
    return labels, lambda place: _from_pandas(labels[place], frame.iloc[:, place])


def _from_pandas(name: Any, series: Any) -> _Column:
    if hasattr(series.dtype, "fill_value"):
        series = series.sparse.to_dense()
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "biuf":
        return _Column(name, series.to_numpy(), is_pandas=True)
    if hasattr(series, "cat") and series.cat.categories.inferred_type in ("mixed", "mixed-integer"):
        return _mixed(name, series.cat.codes.to_numpy(), series.cat.categories.tolist(), is_pandas=True)
    return _from_objects(name, series, is_pandas=True)


def _from_objects(name: Any, cells: Any, is_pandas: bool) -> _Column:
    try:
        return _Column(name, _to_arrow(cells), is_pandas)
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        if cells.dtype != object:
            raise
    place_of: dict[Any, int] = {}
    null = getattr(sys.modules.get("pandas"), "NA", None)
    places = [place_of.setdefault(None if cell is null else cell, len(place_of)) for cell in cells]
    # Only a categorical column has codes of its own, which some models read.
    return _mixed(name, np.array(places), list(place_of), is_pandas=False)


def _mixed(name: Any, places: NDArray[Any], values: list[Any], is_pandas: bool) -> _Column:
    cells = pa.DictionaryArray.from_arrays(pa.array(places, mask=places < 0), np.arange(len(values)))
    return _Column(name, pa.chunked_array([cells]), is_pandas, values)


def _to_arrow(cells: Any) -> Any:
    if not isinstance(cells, pa.Array | pa.ChunkedArray):
        cells = pa.array(cells, from_pandas=True)
    return cells if isinstance(cells, pa.ChunkedArray) else pa.chunked_array([cells])


def _coders(columns: list[_Column], model: Model) -> dict[int, Coder]:
    categories = model.features.categories
    if categories is None:
        return {}
    features = categories.features
    coded = [feature for feature, column in enumerate(columns) if column.is_coded or column.is_text]
    pairs_in_order = model.features.pairs_categories_in_order and columns[0].is_pandas
    if len(coded) == len(categories.values) and (features is None or pairs_in_order):
        features = tuple(coded)
    if features is None:
        raise InputError(
            f"the frame has {len(coded)} categorical or text columns; expected {len(categories.values)}, as in training"
        )
    return dict(zip(features, model.features.coders, strict=True))


def _numbers(column: _Column, rows: slice, model: Model) -> NDArray[Any]:
    cells = column.cells[rows]
    if column.is_coded and column.is_pandas and model.features.takes_pandas_codes:
        cells = cells.combine_chunks().indices
    elif column.is_text and cells.null_count < len(cells):
        raise InputError("holds text, but the model knows no categories for it; expected numbers")
    elif column.mixed_values is not None:
        cells = pa.array(map(_as_number, column.mixed_values), pa.float64()).take(cells.combine_chunks().indices)
    elif column.is_coded:
        cells = cells.cast(cells.type.value_type)
    if not isinstance(cells, np.ndarray):
        cells = _arrow_numbers(cells)
    return model.features.column_as_read(cells)


def _as_number(value: Any) -> float | None:
    return None if value is None else float(value)


def _arrow_numbers(cells: Any) -> NDArray[Any]:
    if cells.null_count == len(cells):
        return np.full(len(cells), np.nan)
    if pa.types.is_decimal(cells.type):
        # Arrow's direct cast can miss the nearest double, which its parser does not.
        cells = cells.cast(pa.string()).cast(pa.float64())
    elif pa.types.is_boolean(cells.type):
        cells = cells.cast(pa.int8())
    elif not (pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)):
        raise InputError(f"has type {cells.type}; expected numbers")
    return cells.to_numpy(zero_copy_only=False)


def _codes(column: _Column, rows: slice, coder: Coder, model: Model) -> NDArray[np.float64]:
    cells = _to_arrow(column.cells[rows]).combine_chunks()
    if cells.null_count == len(cells):
        return coder.code_values([None]).repeat(len(cells))
    if column.is_text != coder.is_text and coder.known and not coder.is_mixed:
        came = "text" if column.is_text else "numbers"
        raise InputError(f"holds {came}, but its categories in training were {listed(coder.known)}")
    if not column.is_coded:
        cells = cells.dictionary_encode()
    values = [*(column.mixed_values or cells.dictionary.to_pylist()), None]
    if coder.is_mixed and column.is_text and not column.is_pandas and column.mixed_values is None:
        # A column of one type can give numbers among text only by spelling them.
        values = [coder.spellings.get(value, value) for value in values]
    place = cells.indices.cast(pa.int64()).fill_null(-1).to_numpy()
    if coder.has_cut_names and column.is_pandas and column.is_coded and coder.could_be(values[:-1]):
        return np.where(place < 0, np.nan, place)
    return model.features.code_column(coder, values, place, model.library)
