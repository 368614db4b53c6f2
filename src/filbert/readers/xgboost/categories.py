"""The categories of the training frame, which XGBoost's files carry from 3.1 on."""

from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np

from filbert.model.assembly import require
from filbert.model.categories import LOST_CHARACTER, Categories, CategoryClues
from filbert.readers.checks import numbers

# UBJSON has no wide unsigned types, so these come as signed ones, beside XGBoost's code for what they were.
_UNSIGNED = {12: np.uint16, 14: np.uint32, 16: np.uint64}


def read_categories(forest: dict[str, Any], version: tuple[int, ...]) -> Categories | None:
    known = {
        feature: _names(column, version) if "offsets" in column else _numbers(column)
        for feature, column in enumerate(forest.get("cats", {}).get("enc", []))
        if len(column["values"])
    }
    return Categories(tuple(known.values()), tuple(known), unseen_is_error=True) if known else None


def lost_categories(learner: dict[str, Any], version: tuple[int, ...]) -> Categories | None:
    """Earlier files keep only which features had them. Those of a model without names were a matrix's own numbers."""
    declared = tuple(place for place, kind in enumerate(learner.get("feature_types") or ()) if kind == "c")
    is_lost = declared and version < (3, 1) and len(learner.get("feature_names") or ()) > declared[-1]
    return Categories((), None, clues=CategoryClues(declared)) if is_lost else None


def _numbers(column: dict[str, Any]) -> tuple[Any, ...]:
    values = np.asarray(column["values"])
    require(values.ndim == 1 and values.dtype.kind in "iuf", "its categories are neither text nor numbers")
    return tuple(values.astype(_UNSIGNED.get(column["type"], values.dtype)).tolist())


def _names(column: dict[str, Any], version: tuple[int, ...]) -> tuple[str, ...]:
    encoded = numbers(column["values"], np.int16, "values").astype(np.uint8).tobytes()
    offsets = numbers(column["offsets"], np.int64, "offsets")
    in_order = offsets[0] == 0 and offsets[-1] == len(encoded) and (np.diff(offsets) >= 0).all()
    require(in_order, "the offsets of its category names are out of order")
    spans = [slice(start, end) for start, end in pairwise(offsets.tolist())]
    if version >= (3, 4):
        with suppress(UnicodeDecodeError):
            return tuple(encoded[span].decode() for span in spans)
    # Earlier releases count characters, but keep only that many bytes: beyond ASCII, the last names are cut short.
    text = encoded.decode(errors="ignore").ljust(len(encoded), LOST_CHARACTER)
    return tuple(text[span] for span in spans)
