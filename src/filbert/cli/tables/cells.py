"""What the cells of a CSV file mean to a model."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from filbert.cli.tables.categories import is_read_as_text
from filbert.cli.tables.columns import Places
from filbert.model import Model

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
    for feature, place in enumerate(places.features):
        if place is not None and feature in model.features.needed_inputs:
            types[guessed[place].name] = feature_type(feature, guessed[place].type, model)
    return types


def feature_type(feature: int, guessed: pa.DataType, model: Model) -> pa.DataType:
    """What to read its text as."""
    if (coders := model.features.coder_of_input) is None:
        return guessed if guessed in (pa.string(), pa.bool_()) else pa.float64()
    if (coder := coders.get(feature)) and is_read_as_text(coder):
        return pa.string()
    # The first rows of a column of booleans may all be empty.
    has_truths = coder is not None and guessed == pa.null() and any(isinstance(value, bool) for value in coder.known)
    return pa.bool_() if has_truths or guessed == pa.bool_() else pa.float64()


def is_empty_row(batch: pa.RecordBatch) -> NDArray[np.bool_]:
    empty = np.ones(len(batch), np.bool_)
    for column in batch.columns:
        is_text = column.type in (pa.string(), pa.binary())
        cells = pc.equal(pc.binary_length(column), 0) if is_text else column.is_null()
        empty &= cells.to_numpy(zero_copy_only=False)
        if not empty.any():
            break
    return empty
