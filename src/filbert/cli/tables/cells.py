"""What the cells of a CSV file mean to a model."""

import logging
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from filbert.cli.tables.columns import Places
from filbert.model import Model
from filbert.model.categories import Coder

logger = logging.getLogger("filbert")

# Arrow reads "nan" as a number, which leaves a plain way to write a row with every value missing.
MISSING = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "None")
_VALUE = re.compile(r"[-+]?([\d.,]+(e[-+]?\d+)?|nan|inf|infinity)|true|false", re.IGNORECASE)


def spellings(*words: str) -> list[str]:
    """Arrow trims numbers, but not the words that it looks up."""
    return [f"{before}{word}{after}" for word in words for before in ("", " ") for after in ("", " ")]


TRUE, FALSE = spellings("1", "true", "True", "TRUE"), spellings("0", "false", "False", "FALSE")


def is_cell(text: str) -> bool:
    """Whether a column's name could as well be its first value."""
    return text in MISSING or _VALUE.fullmatch(text) is not None


def column_types(guessed: pa.Schema, places: Places, model: Model) -> dict[str, pa.DataType]:
    """Arrow's guess from the first rows would turn the id 007 into 7, and fail on a later fraction."""
    types = dict.fromkeys(guessed.names, pa.binary()) | {guessed[place].name: pa.string() for place in places.kept}
    coders, needed = model.features.coder_of_input, model.features.needed_inputs
    for feature, place in enumerate(places.features):
        if place is None or feature not in needed:
            continue
        field = guessed[place]
        is_text = field.type == pa.string() if coders is None else feature in coders and coders[feature].is_text
        types[field.name] = pa.string() if is_text else pa.bool_() if field.type == pa.bool_() else pa.float64()
    return types


def is_empty_row(batch: pa.RecordBatch) -> NDArray[np.bool_]:
    empty = np.ones(len(batch), np.bool_)
    for column in batch.columns:
        is_text = column.type in (pa.string(), pa.binary())
        cells = pc.equal(pc.binary_length(column), 0) if is_text else column.is_null()
        empty &= cells.to_numpy(zero_copy_only=False)
        if not empty.any():
            break
    return empty


class Categories:
    """Tidies columns of text. What training saw stays as it is, even "NA"; the rest is trimmed, and may be missing."""

    def __init__(self, model: Model, also_missing: Sequence[str]) -> None:
        coders, categories = model.features.coder_of_input, model.features.categories
        self._known = {feature: _texts([coder]) for feature, coder in (coders or {}).items()}
        self._known_anywhere = _texts(model.features.coders)
        self._missing = pa.array([*MISSING, "nan", "NaN", *also_missing])
        self._warns = categories is not None and not categories.unseen_is_error
        self._warned: set[str] = set()

    def tidy(self, feature: int, name: str, cells: pa.Array) -> pa.Array:
        if cells.type != pa.string():
            return cells
        known = self._known.get(feature, self._known_anywhere)
        cells = pc.if_else(pc.is_in(cells, known), cells, pc.utf8_trim_whitespace(cells))
        is_known = pc.is_in(cells, known)
        is_understood = pc.or_(is_known, pc.is_in(cells, self._missing))
        if self._warns and name not in self._warned and is_understood.false_count:
            example = cells.filter(pc.invert(is_understood))[0].as_py()
            logger.warning("column %r: values that training never saw, such as %.60r, count as missing", name, example)
            self._warned.add(name)
        return pc.if_else(pc.and_not(is_understood, is_known), None, cells)


def _texts(coders: Sequence[Coder]) -> pa.Array:
    return pa.array([value for coder in coders for value in coder.spellings], pa.string())
