"""What every column of a frame gives, however it is stored: its numbers, or its codes."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from filbert.inputs.cells import (
    is_gap,
    takes_one_kind,
    wrong_kind,
)
from filbert.model import Features, Model
from filbert.model.categories import Coder
from filbert.model.hash_coder import HashCoder

OBJECT, FLOAT32, FLOAT64 = np.dtype(object), np.dtype(np.float32), np.dtype(np.float64)

FEW_ROWS = 48
"""Looking each of these up costs less than finding the distinct ones."""
TEXT_IDS = {pa.large_string().id, pa.string().id, pa.string_view().id}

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
        if rows.stop - rows.start > FEW_ROWS and isinstance(coder, HashCoder) and coder.code_texts:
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


def _as_texts(cells: Any) -> Any:
    """Text or integers with no gaps, as a hashing kernel takes them. Otherwise None."""
    if cells is None or cells.null_count or not (cells.type.id in TEXT_IDS or pa.types.is_integer(cells.type)):
        return None
    return cells.cast(pa.large_string())


def spelt_out(values: list[Any], coder: Coder) -> list[Any]:
    """A column of one type can give numbers among text only by spelling them."""
    if not coder.is_mixed:
        return values
    return [coder.spellings.get(value, value) if isinstance(value, str) else value for value in values]
