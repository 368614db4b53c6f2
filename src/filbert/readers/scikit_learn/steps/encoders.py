"""Encoders are tables. Each is asked for every value that it knows, and for one that it does not."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from filbert.errors import UnsupportedModelError
from filbert.model.ensemble import Doubles
from filbert.model.steps.operations import Operation
from filbert.readers.scikit_learn.steps.columns import Column, Holder, Sheet, Trace, bare, dense_holder
from filbert.readers.scikit_learn.steps.valuewise import Encode, Refuse, is_nan, is_too_fine
from filbert.readers.stored import storable

_NONE_HOT = -1.0


class _Known(NamedTuple):
    values: list[Any]
    are_objects: bool


def through_one_hot(step: Any, sheet: Sheet, name: str, trace: Trace) -> Sheet:
    refuses = step.handle_unknown == "error"
    lenient = bare(
        step, sparse_output=True, dtype=np.float64, handle_unknown="ignore" if refuses else step.handle_unknown
    )
    lists = _categories(step, name)
    answers, columns, dtype = lenient.transform(_questions(lists)).tocsc(), [], trace.fixed(step.dtype)
    start = 0
    for column, known, width in zip(sheet.columns, lists, step._n_features_outs, strict=True):
        hot = answers[:, start : start + width] @ np.arange(1.0, width + 1) + _NONE_HOT
        encoded = _encoded(column, name, known, hot, refuses, trace).typed(dtype)
        columns += [encoded.then(Operation("one hot", (float(place),))) for place in range(width)]
        start += width
    return Sheet(columns, Holder.SPARSE if step.sparse_output else dense_holder(step))


def through_ordinal(step: Any, sheet: Sheet, name: str, trace: Trace) -> Sheet:
    refuses, lists = step.handle_unknown == "error", _categories(step, name)
    changes = {"handle_unknown": "use_encoded_value", "unknown_value": 0} if refuses else {}
    answers = bare(step, **changes).transform(_questions(lists)).astype(np.float64)
    if refuses:
        answers[-1] = np.nan
    columns = [
        _encoded(column, name, known, numbers, refuses, trace).typed(trace.fixed(step.dtype))
        for column, known, numbers in zip(sheet.columns, lists, answers.T, strict=True)
    ]
    return Sheet(columns, dense_holder(step))


def through_target(step: Any, sheet: Sheet, name: str, trace: Trace) -> Sheet:
    lists = _categories(step, name)
    answers = bare(step).transform(_questions(lists)).T
    columns = [
        _encoded(column, name, known, numbers, False, trace).typed(None)
        for column, known, by_class in zip(sheet.columns, lists, np.split(answers, len(lists)), strict=True)
        for numbers in by_class
    ]
    return Sheet(columns, dense_holder(step))


def _categories(step: Any, name: str) -> list[_Known]:
    if any(known.dtype.kind in "mM" for known in step.categories_):
        raise UnsupportedModelError(f"{name} has categories that are dates or durations, which are not supported")
    return [
        _Known(storable(each.tolist(), f"in {name}, categories"), each.dtype == object) for each in step.categories_
    ]


def _questions(lists: list[_Known]) -> NDArray[Any]:
    """A column of each list's values, and then of an unseen one."""
    questions = np.empty((max(len(known) for known, _ in lists) + 1, len(lists)), object)
    for place, (known, _) in enumerate(lists):
        questions[:, place] = next(strangers(known))
        questions[: len(known), place] = known
    return questions


def strangers(known: Any) -> Iterator[Any]:
    """Values of the same type as these, but not among them."""
    taken, is_text = set(known), any(isinstance(value, str) for value in known)
    return (value for n in range(len(taken) + 1) if (value := str(n) if is_text else n) not in taken)


def _encoded(column: Column, name: str, known: _Known, answers: Doubles, refuses: bool, trace: Trace) -> Column:
    pairs = list(zip(known.values, answers.tolist(), strict=False))
    numbers = {value: number for value, number in pairs if not is_nan(value)}
    missing = next((number for value, number in pairs if is_nan(value)), None)
    if any(map(is_too_fine, numbers)):
        # Whether a rounded cell still finds its category depends on NumPy's release, and on the rest of the batch.
        fine = np.sort([value for value in numbers if isinstance(value, float)])
        column = column.by_value(Refuse(Operation("refuse rounded", (), (fine,), column.dtype, step=name)))
    encoded = column.by_value(
        Encode(name, numbers, float(answers[-1]), refuses, missing, takes_objects=known.are_objects)
    )
    trace.checked.append(encoded)
    return encoded
