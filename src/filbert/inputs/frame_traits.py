"""Refuses a pandas frame for which a traced pipeline would itself compute otherwise than its formulas do."""

from typing import Any

import numpy as np

from filbert.errors import InputError
from filbert.inputs.names import match_columns
from filbert.model import Features
from filbert.model.steps.frame_traits import OF_COLUMN, OF_FRAME, trait_of


def check_traits(frame: Any, features: Features) -> None:
    """Code that was written for pandas has no answer of its own for rows in another form."""
    traits = features.steps.frame_traits if features.steps else ()
    if not (traits and hasattr(type(frame), "iloc") and frame.ndim == 2):
        return
    places = match_columns(frame.columns.tolist(), features)
    for kind, feature, value in traits:
        if kind in OF_FRAME:
            if not _is_as_in_sample(kind, frame, places):
                raise InputError(OF_FRAME[kind])
        elif (place := places[feature]) is not None and trait_of(kind, frame.iloc[:, place].dtype) != value:
            raise features.fault_in(feature, OF_COLUMN[kind].format(value))


def _is_as_in_sample(kind: str, frame: Any, places: list[int | None]) -> bool:
    if kind == "order":
        return places == list(range(len(places)))
    if kind == "other columns":
        return None not in places and len(places) == frame.shape[1]
    return np.array_equal(frame.index, np.arange(len(frame)))
