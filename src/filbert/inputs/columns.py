"""One column of a frame in each of the ways that NumPy and pandas store it, and which way a column is."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from filbert.errors import InputError
from filbert.inputs.arrow_column import Arrow
from filbert.inputs.cells import (
    as_numbers,
    check_kinds,
    pandas_null,
    raw_codes,
    read_na,
    wrong_type,
)
from filbert.inputs.column import FEW_ROWS, FLOAT32, FLOAT64, OBJECT, Column, Values, spelt_out
from filbert.model import Features, Model
from filbert.model.categories import Coder
from filbert.model.formulas.moments import DateCoder

_PLAIN_CATEGORIES = ("string", "integer", "floating", "boolean")


class Numbers(Column):
    def __init__(self, cells: NDArray[Any]) -> None:
        self._cells, self.dtype, self.is_float32 = cells, cells.dtype, cells.dtype == FLOAT32

    def numbers(self, rows: slice, features: Features) -> NDArray[Any]:
        return self._cells[rows]

    def values(self, rows: slice, coder: Coder) -> Values:
        cells = self._cells[rows]
        distinct, places = np.unique(cells, return_inverse=True) if len(cells) > FEW_ROWS else (cells, None)
        return distinct.tolist(), places

    def in_arrow(self, rows: slice) -> Any:
        return pa.array(self._cells[rows]) if self.dtype.kind in "iu" and self.dtype.isnative else None


class Objects(Column):
    """In a "numpy" matrix or a "list" of rows, text may stand for a number among mixed categories, as in a file."""

    def __init__(self, cells: Any, holder: str = "list") -> None:
        self._cells, self._holder = cells, holder
        self._is_text: bool | None = None

    @property
    def is_text(self) -> bool:
        if self._is_text is None:
            self._is_text = any(isinstance(cell, str) for cell in self._cells)
        return self._is_text

    def numbers(self, rows: slice, features: Features) -> NDArray[Any]:
        return as_numbers(self._cells[rows].tolist())

    def values(self, rows: slice, coder: Coder) -> Values:
        values, na = self._cells[rows].tolist(), pandas_null()
        if type(na) in check_kinds(values, coder) and na is not None:
            instead = coder.null if self._holder == "list" else read_na(coder)
            values = [instead if value is na else value for value in values]
        if self._holder == "list" and not coder.is_text:
            values = [coder.null if value is None else value for value in values]
        return values if self._holder in ("pandas", "polars") else spelt_out(values, coder), None

    def has_null_objects(self, rows: slice) -> bool:
        kinds = set(map(type, self._cells[rows]))
        return self._holder != "list" and not kinds.isdisjoint((type(None), type(pandas_null())))

    def in_arrow(self, rows: slice) -> Any:
        try:
            return pa.array(self._cells[rows].tolist(), pa.large_string())
        except (pa.ArrowException, UnicodeError):  # Not all are text, so `values` will take them one by one.
            return None


class Raw(Objects):
    """A list in a dict of columns, which is read as the same values in a list of dicts are."""

    dtype = FLOAT64

    def numbers(self, rows: slice, features: Features) -> NDArray[Any]:
        return as_numbers(self._cells[rows])

    def values(self, rows: slice, coder: Coder) -> Values:
        return self._cells[rows], None

    def codes(self, rows: slice, coder: Coder, place: int, model: Model) -> Sequence[Any] | NDArray[Any]:
        return raw_codes(self._cells[rows], coder, place, model)


class Dates(Column):
    """Those with a time zone are held in UTC."""

    def __init__(self, cells: NDArray[np.datetime64], has_zone: bool, kind: Any) -> None:
        self._cells, self._has_zone, self._kind = cells, has_zone, kind

    def numbers(self, rows: slice, features: Features) -> NDArray[Any]:
        raise wrong_type(self._kind)

    def values(self, rows: slice, coder: Coder) -> Values:
        raise wrong_type(self._kind)

    def codes(self, rows: slice, coder: Coder, place: int, model: Model) -> Sequence[Any] | NDArray[Any]:
        if not isinstance(coder, DateCoder):
            raise wrong_type(self._kind)
        return coder.code_moments(self._cells[rows], self._has_zone)


class Categorical(Column):
    """Of pandas."""

    is_coded = True

    def __init__(self, cells: Any) -> None:
        self._cells, self.categories = cells.codes, cells.categories

    @property
    def is_text(self) -> bool:
        kind = self.categories.inferred_type
        return kind == "string" or (kind.startswith("mixed") and any(isinstance(v, str) for v in self.categories))

    def numbers(self, rows: slice, features: Features) -> NDArray[Any]:
        codes = self._cells[rows]
        if features.takes_pandas_codes:
            return np.where(codes < 0, np.nan, codes)
        used, places = np.unique(codes, return_inverse=True)
        return as_numbers(self._values_of(used))[places]

    def values(self, rows: slice, coder: Coder) -> Values:
        codes = self._cells[rows]
        is_few = 8 * len(codes) < len(self.categories)
        null = read_na(coder) if self.has_null_objects(rows) else np.nan
        values = self._values_of(codes, null) if is_few else [*index_values(self.categories), null]
        if self.categories.inferred_type not in _PLAIN_CATEGORIES:
            check_kinds([value for value in values if value is not null], coder)
        return values, None if is_few else codes

    def has_null_objects(self, rows: slice) -> bool:
        dtype = self.categories.dtype
        is_na = getattr(dtype, "na_value", np.nan) is pandas_null() and dtype.kind in "OU"
        return is_na and bool((self._cells[rows] < 0).any())

    def in_arrow(self, rows: slice) -> Any:
        codes = self._cells[rows]
        if len(codes) > 8 * len(self.categories) or codes.min() < 0 or self.categories.dtype.kind not in "OUiu":
            return None
        return column_of(self.categories.take(codes).values, "pandas").in_arrow(slice(0, len(codes)))

    def codes(self, rows: slice, coder: Coder, place: int, model: Model) -> Sequence[Any] | NDArray[Any]:
        if coder.has_cut_names and self.is_text and coder.could_be(self.categories.tolist()):
            return np.where(self._cells[rows] < 0, np.nan, self._cells[rows])
        return super().codes(rows, coder, place, model)

    def _values_of(self, codes: NDArray[Any], null: Any = np.nan) -> list[Any]:
        values = (null if code < 0 else self.categories[code] for code in codes.tolist())
        return [value.item() if isinstance(value, np.generic) else value for value in values]


def index_values(index: Any) -> list[Any]:
    """As pandas' `tolist` gives them, which for text that Arrow holds takes over three times as long."""
    is_arrow_text = getattr(index.dtype, "storage", None) == "pyarrow" and index.dtype.name in ("str", "string")
    if is_arrow_text and not (texts := index.array.__arrow_array__()).null_count:
        return texts.to_numpy().tolist()
    return index.tolist()


def column_of(cells: Any, holder: str) -> Column:
    """For a NumPy, pandas or Arrow array, or a Polars series."""
    if isinstance(cells, np.ndarray):
        if cells.dtype.kind in "biuf":
            return Numbers(cells)
        if cells.dtype.kind in "OUTS":
            return Objects(cells, holder)
        if cells.dtype.kind == "M":
            return Dates(cells, False, cells.dtype)
        raise wrong_type(cells.dtype)
    if isinstance(cells, pa.Array | pa.ChunkedArray):
        return _of_arrow(cells, holder)
    try:
        if holder == "polars":
            return _of_arrow(cells.to_arrow(), holder)
        if hasattr(cells, "__arrow_array__"):
            return _of_arrow(cells.__arrow_array__(), holder, cells.dtype.na_value)
        if getattr(cells, "tz", None) is not None:
            return Dates(np.asarray(cells.tz_convert(None)).ravel(), True, cells.dtype)
    except (InputError, pa.ArrowException, TypeError, OverflowError):
        raise wrong_type(cells.dtype) from None
    return Categorical(cells) if hasattr(cells, "categories") else column_of(np.asarray(cells), holder)


def _of_arrow(cells: Any, holder: str, na_value: Any = np.nan) -> Column:
    if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
        return Dates(cells.to_numpy(zero_copy_only=False), getattr(cells.type, "tz", None) is not None, cells.type)
    return Arrow(cells, holder, na_value)


def dtype_of(cells: Any, holder: str) -> np.dtype[Any]:
    """Also for a column of a type that is not taken."""
    if type(cells) is np.ndarray and cells.dtype.kind in "biuf":
        return cells.dtype
    try:
        return column_of(cells, holder).dtype
    except InputError:
        return OBJECT


def read_alone(features: Features) -> Collection[int]:
    """The inputs whose numbers may be categories."""
    if features.coder_of_input is None and features.categories and features.categories.clues:
        return set(features.categories.clues.declared)
    return features.coder_of_input or ()


def usual_dtypes(features: Features) -> list[np.dtype[Any]]:
    """For the inputs that a frame lacks."""
    return [FLOAT64 if dtype is None else dtype for dtype in features.dtypes or [None] * features.n_inputs]
