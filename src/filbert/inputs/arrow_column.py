"""A column that Arrow holds, for itself or for Polars or pandas."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from filbert.inputs.cells import (
    as_numbers,
    pandas_null,
    read_na,
    takes_bytes,
    wrong_type,
)
from filbert.inputs.column import FEW_ROWS, FLOAT64, OBJECT, TEXT_IDS, Column, Values, spelt_out
from filbert.model import Features
from filbert.model.categories import Coder
from filbert.model.derivation import FOREIGN_FLOAT32

_BYTES_IDS = {pa.large_binary().id, pa.binary().id, pa.binary_view().id}
_FLOAT_IDS = {pa.from_numpy_dtype(np.dtype(code)).id for code in "bhiqBHIQefd"}
"""With nulls among them, NumPy holds these as floats."""
_OTHER_IDS = {pa.bool_().id, pa.null().id}
_NARROW_TYPES = {pa.float32(), pa.float16(), pa.int8(), pa.uint8(), pa.int16(), pa.uint16()}
"""NumPy computes with these in float32 at most."""


class Arrow(Column):
    """`holder` is the library whose column it is. With the type, that says what scikit-learn finds for a null."""

    def __init__(self, cells: Any, holder: str, na_value: Any = np.nan) -> None:
        self._cells, self._holder, kind = cells, holder, cells.type
        self.is_coded = isinstance(kind, pa.DictionaryType)
        self._held = held = kind.value_type if self.is_coded else kind
        self._is_text, self._is_bytes = held.id in TEXT_IDS, held.id in _BYTES_IDS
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
        if len(cells) <= FEW_ROWS or cells.null_count == len(cells):
            values = [null if value is None else value for value in cells.to_pylist()]
        else:
            cells = _whole(cells if pa.types.is_dictionary(cells.type) else cells.dictionary_encode())
            values = [null if value is None else value for value in (*cells.dictionary.to_pylist(), None)]
            places = cells.indices
            places = (places.cast(pa.int64()).fill_null(-1) if places.null_count else places).to_numpy()
        return values if self._holder == "pandas" else spelt_out(values, coder), places

    def has_null_objects(self, rows: slice) -> bool:
        return not isinstance(self._null, float) and self._rows(rows).null_count > 0

    def in_arrow(self, rows: slice) -> Any:
        return _whole(self._rows(rows))

    def _rows(self, rows: slice) -> Any:
        return self._cells if rows.stop - rows.start == len(self._cells) else self._cells[rows]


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
