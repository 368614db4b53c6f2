"""Answers for the rows that a model takes, where it would refuse the whole batch for the sake of the others."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, Generic, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from filbert.errors import InputError
from filbert.inputs.faults import RowError, located
from filbert.model import Features

Answer = TypeVar("Answer")
Places = NDArray[np.intp]

_STORED = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


@dataclass(frozen=True)
class Refusal:
    """Of the rows that hold one and the same cell."""

    rows: Places
    column: int | None
    fault: str


@dataclass(frozen=True)
class Sifted(Generic[Answer]):
    answers: list[tuple[Places, Answer]]
    refusals: list[Refusal]


def sift(rows: Any, features: Features, answer: Callable[[Any], Answer]) -> Sifted[Answer]:
    """For a matrix or an Arrow batch. Raises for a fault that is in no row, such as a wrong width.

    A cell is refused whatever else is in its row, so each distinct one has to be found only once.
    """
    sifted: Sifted[Answer] = Sifted([], [])
    is_refused, pending = np.zeros(len(rows), np.bool_), [np.arange(len(rows))]
    kinds_in = cache(lambda column: _kinds(rows, column))
    while pending:
        places = pending.pop()
        if not len(places := places[~is_refused[places]]) and len(rows):
            continue
        part = rows if len(places) == len(rows) else _take(rows, places)
        try:
            sifted.answers.append((places, answer(part)))
        except InputError as error:
            if not sifted.refusals:
                answer(rows[:0])
            row, fault = _first_at_fault(error, part, answer)
            column, alike = _column_in(fault, rows, features), places[row : row + 1]
            if column is not None:
                alike = np.flatnonzero((kinds_in(column) == kinds_in(column)[places[row]]) & ~is_refused)
            is_refused[alike] = True
            sifted.refusals.append(Refusal(alike, column, fault))
            # Halves keep the cost of each further refusal from growing with the batch.
            pending += np.array_split(places, 2)[::-1]
    return sifted


def _take(rows: Any, places: Places) -> Any:
    if isinstance(rows, np.ndarray):
        return rows[places]
    # Arrow cannot take from views.
    columns = [cells.cast(_STORED[cells.type]) if cells.type in _STORED else cells for cells in rows.columns]
    return pa.record_batch(columns, rows.column_names).take(places)


def _first_at_fault(error: InputError, rows: Any, answer: Callable[[Any], Any]) -> tuple[int, str]:
    if not isinstance(error, RowError):
        error = located(error, lambda some: answer(rows[some]), slice(0, len(rows)))
    if not isinstance(error, RowError):
        raise error
    return error.row, error.fault


def _column_in(fault: str, rows: Any, features: Features) -> int | None:
    """A fault names its column as the rows do, or as the model does."""
    labels = [*enumerate(getattr(rows, "column_names", ())), *enumerate(features.names or range(features.n_inputs))]
    named = {place for place, label in labels if fault.startswith(f"column {label!r} ")}
    return named.pop() if len(named) == 1 else None


def _kinds(rows: Any, column: int) -> NDArray[Any]:
    """A number for each cell, which equal cells share."""
    if isinstance(rows, np.ndarray):
        return np.unique(rows[:, column], return_inverse=True)[1]
    try:
        return rows.column(column).dictionary_encode().indices.cast(pa.int64()).fill_null(-1).to_numpy()
    except pa.ArrowNotImplementedError:  # Lists and the like, which Arrow does not compare.
        return np.arange(len(rows))
