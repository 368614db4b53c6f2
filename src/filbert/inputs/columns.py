"""One column of a frame as numbers or as codes, in each of the ways that columns are stored."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from filbert.errors import InputError
from filbert.inputs.cells import (
    as_numbers,
    check_kinds,
    is_gap,
    pandas_null,
    raw_codes,
    read_na,
    takes_bytes,
    takes_one_kind,
    wrong_kind,
    wrong_type,
)
from filbert.model import Features, Model
from filbert.model.categories import Coder
from filbert.model.derivation import FOREIGN_FLOAT32
from filbert.model.hashing import HashCoder

OBJECT, FLOAT32, FLOAT64 = np.dtype(object), np.dtype(np.float32), np.dtype(np.float64)

_FEW_ROWS = 48
"""Looking each of these up costs less than finding the distinct ones."""
_TEXT_IDS = {pa.large_string().id, pa.string().id, pa.string_view().id}
_BYTES_IDS = {pa.large_binary().id, pa.binary().id, pa.binary_view().id}
_FLOAT_IDS = {pa.from_numpy_dtype(np.dtype(code)).id for code in "bhiqBHIQefd"}
"""With nulls among them, NumPy holds these as floats."""
_OTHER_IDS = {pa.bool_().id, pa.null().id}
_PLAIN_CATEGORIES = ("string", "integer", "floating", "boolean")
_NARROW_TYPES = {pa.float32(), pa.float16(), pa.int8(), pa.uint8(), pa.int16(), pa.uint16()}
"""NumPy computes with these in float32 at most."""

Values = tuple[list[Any], NDArray[Any] | None]
"""Values, and each row's place among them unless there is one for each row."""


class Column(ABC):
    """The message of an error follows the name of the column."""

    dtype: np.dtype[Any] = OBJECT
    """As NumPy would hold it."""
    is_float32 = False
    is_coded = False
    """Whether it is categorical, with codes of its own."""

    def __init__(self, cells: Any) -> None:
        self._cells = cells

    def __len__(self) -> int:
        return len(self._cells)

    @property
    def is_text(self) -> bool:
        return False

    def has_null_objects(self, rows: slice) -> bool:
        """Whether scikit-learn would find None or `pandas.NA` among the cells, and not just NaN."""
        return False

    @abstractmethod
    def numbers(self, rows: slice, features: Features) -> NDArray[Any]: ...

    @abstractmethod
    def values(self, rows: slice, coder: Coder) -> Values: ...

    def in_arrow(self, rows: slice) -> Any:
        """The cells as an Arrow array, if that is quick to make."""
        return None

    def codes(self, rows: slice, coder: Coder, place: int, model: Model) -> Sequence[Any] | NDArray[Any]:
        if rows.stop - rows.start > _FEW_ROWS and isinstance(coder, HashCoder) and coder.code_texts:
            cells = self.in_arrow(rows)
            if (texts := _as_texts(cells)) is not None and (codes := coder.code_texts(texts)) is not None:
                return model.features.settled(place, coder, codes, lambda row: cells[row].as_py(), model.library)
        values, places = self.values(rows, coder)
        if takes_one_kind(coder) and self.is_text != coder.is_text:
            used = values if places is None else map(values.__getitem__, np.unique(places))
            if not all(map(is_gap, used)):
                raise wrong_kind("text" if self.is_text else "numbers", coder)
        if places is None:
            return model.features.settled(place, coder, coder.code_values(values), values.__getitem__, model.library)
        return model.features.code_column(coder, values, places, model.library, place)


class Numbers(Column):
    def __init__(self, cells: NDArray[Any]) -> None:
        self._cells, self.dtype, self.is_float32 = cells, cells.dtype, cells.dtype == FLOAT32

    def numbers(self, rows: slice, features: Features) -> NDArray[Any]:
        return self._cells[rows]

    def values(self, rows: slice, coder: Coder) -> Values:
        cells = self._cells[rows]
        distinct, places = np.unique(cells, return_inverse=True) if len(cells) > _FEW_ROWS else (cells, None)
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
        return values if self._holder in ("pandas", "polars") else _spelt_out(values, coder), None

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
        values = self._values_of(codes, null) if is_few else [*self.categories.tolist(), null]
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


class Arrow(Column):
    """`holder` is the library whose column it is. With the type, that says what scikit-learn finds for a null."""

    def __init__(self, cells: Any, holder: str, na_value: Any = np.nan) -> None:
        self._cells, self._holder, kind = cells, holder, cells.type
        self.is_coded = isinstance(kind, pa.DictionaryType)
        self._held = held = kind.value_type if self.is_coded else kind
        self._is_text, self._is_bytes = held.id in _TEXT_IDS, held.id in _BYTES_IDS
        is_float = held.id in _FLOAT_IDS
        if not (is_float or self._is_text or self._is_bytes or held.id in _OTHER_IDS or pa.types.is_decimal(held)):
            raise wrong_type(kind)
        if holder == "polars":
            self._null = np.nan if is_float or pa.types.is_null(held) else None
        else:
            self._null = np.nan if not self.is_coded and (is_float or pa.types.is_boolean(held)) else na_value
        self.is_float32 = not self._is_text and kind == pa.float32()
        if holder == "arrow" and not self._is_text:
            self.dtype = _numpy_dtype(kind, has_nulls=cells.null_count > 0)
        elif not self._is_text and not self.is_coded:
            self.dtype = FOREIGN_FLOAT32 if kind in _NARROW_TYPES else FLOAT64

    @property
    def is_text(self) -> bool:
        return self._is_text

    def numbers(self, rows: slice, features: Features) -> NDArray[Any]:
        cells = self._rows(rows)
        if cells.null_count == len(cells):
            return np.full(len(cells), np.nan)
        if self.is_coded and self._holder == "pandas" and features.takes_pandas_codes:
            cells = _whole(cells).indices
        elif self.is_text:
            return as_numbers(cells.drop_null()[:1].to_pylist())
        elif self._is_bytes:
            raise wrong_type(self._held)
        elif self.is_coded:
            cells = cells.cast(cells.type.value_type)
        if pa.types.is_decimal(cells.type):
            # Arrow's direct cast can miss the nearest double, which its parser does not.
            cells = cells.cast(pa.string()).cast(pa.float64())
        elif pa.types.is_boolean(cells.type):
            cells = cells.cast(pa.int8())
        return cells.to_numpy(zero_copy_only=False)

    def values(self, rows: slice, coder: Coder) -> Values:
        cells, places = self._rows(rows), None
        null = self._null if self._holder in ("pandas", "polars") else coder.null
        if null is not None and null is pandas_null():
            null = read_na(coder) if cells.null_count else np.nan
        if self._is_bytes and not takes_bytes(coder):
            raise wrong_type(self._held)
        if self.is_coded and any(8 * len(part) < len(part.dictionary) for part in getattr(cells, "chunks", [cells])):
            # Joining or listing dictionaries would cost each block of rows all the categories.
            cells = pa.chunked_array(_decoded(part) for part in getattr(cells, "chunks", [cells]))
        if len(cells) <= _FEW_ROWS or cells.null_count == len(cells):
            values = [null if value is None else value for value in cells.to_pylist()]
        else:
            cells = _whole(cells if pa.types.is_dictionary(cells.type) else cells.dictionary_encode())
            values = [null if value is None else value for value in (*cells.dictionary.to_pylist(), None)]
            places = cells.indices
            places = (places.cast(pa.int64()).fill_null(-1) if places.null_count else places).to_numpy()
        return values if self._holder == "pandas" else _spelt_out(values, coder), places

    def has_null_objects(self, rows: slice) -> bool:
        return not isinstance(self._null, float) and self._rows(rows).null_count > 0

    def in_arrow(self, rows: slice) -> Any:
        return _whole(self._rows(rows))

    def _rows(self, rows: slice) -> Any:
        return self._cells if rows.stop - rows.start == len(self._cells) else self._cells[rows]


def column_of(cells: Any, holder: str) -> Column:
    """For a NumPy, pandas or Arrow array, or a Polars series."""
    if isinstance(cells, np.ndarray):
        if cells.dtype.kind in "biuf":
            return Numbers(cells)
        if cells.dtype.kind in "OUTS":
            return Objects(cells, holder)
        raise wrong_type(cells.dtype)
    if isinstance(cells, pa.Array | pa.ChunkedArray):
        return Arrow(cells, holder)
    try:
        if holder == "polars":
            return Arrow(cells.to_arrow(), holder)
        if hasattr(cells, "__arrow_array__"):
            return Arrow(cells.__arrow_array__(), holder, cells.dtype.na_value)
    except (InputError, pa.ArrowException, TypeError, OverflowError):
        raise wrong_type(cells.dtype) from None
    return Categorical(cells) if hasattr(cells, "categories") else column_of(np.asarray(cells), holder)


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


def _as_texts(cells: Any) -> Any:
    """Text or integers with no gaps, as a hashing kernel takes them. Otherwise None."""
    if cells is None or cells.null_count or not (cells.type.id in _TEXT_IDS or pa.types.is_integer(cells.type)):
        return None
    return cells.cast(pa.large_string())


def _spelt_out(values: list[Any], coder: Coder) -> list[Any]:
    """A column of one type can give numbers among text only by spelling them."""
    if not coder.is_mixed:
        return values
    return [coder.spellings.get(value, value) if isinstance(value, str) else value for value in values]


def _decoded(cells: Any) -> Any:
    """Arrow cannot take from an array of views, which is what Polars has."""
    is_views = cells.type.value_type == pa.string_view()
    return pa.array(cells.to_pylist(), pa.large_string()) if is_views else cells.dictionary_decode()


def _whole(cells: Any) -> Any:
    if isinstance(cells, pa.Array):
        return cells
    return cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()


def _numpy_dtype(kind: Any, has_nulls: bool) -> np.dtype[Any]:
    if pa.types.is_floating(kind):
        return np.dtype(f"f{kind.byte_width}")
    if pa.types.is_signed_integer(kind) or pa.types.is_unsigned_integer(kind):
        return FLOAT64 if has_nulls else np.dtype(str(kind))
    return np.dtype(bool) if pa.types.is_boolean(kind) and not has_nulls else OBJECT
