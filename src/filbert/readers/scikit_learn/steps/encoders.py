"""Encoders are tables. Each is asked for every value that it knows, and for one that it does not."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from filbert.errors import UnsupportedModelError
from filbert.model.ensemble import Doubles
from filbert.model.steps.operations import Operation
from filbert.readers.codecs import storable
from filbert.readers.scikit_learn.steps.columns import Holder, Sheet, Trace, TracedColumn, bare, dense_holder
from filbert.readers.scikit_learn.steps.value_maps import Encode, Refuse, is_nan, is_too_fine

_NONE_HOT = -1.0
_FEW_VALUES = 64
_BY_COLUMN = (
    *("categories_", "encodings_", "drop_idx_", "_drop_idx_after_grouping", "_n_features_outs"),
    *("_infrequent_indices", "_default_to_infrequent_mappings"),
)


class _Known(NamedTuple):
    values: list[Any]
    are_objects: bool


def through_one_hot(step: Any, sheet: Sheet, name: str, trace: Trace) -> Sheet:
    refuses, lists, dtype = step.handle_unknown == "error", _categories(step, name), trace.fixed(step.dtype)
    changes = {"sparse_output": True, "dtype": np.float64, **({"handle_unknown": "ignore"} if refuses else {})}
    answers = _answers(bare(step, **changes), lists, step._n_features_outs)
    columns = []
    for column, known, own in zip(sheet.columns, lists, answers, strict=True):
        hot = own @ np.arange(1.0, own.shape[1] + 1) + _NONE_HOT
        encoded = _encoded(column, name, known, hot, refuses, trace).typed(dtype)
        columns += [encoded.then(Operation("one hot", (float(place),))) for place in range(own.shape[1])]
    return Sheet(columns, Holder.SPARSE if step.sparse_output else dense_holder(step))


def through_ordinal(step: Any, sheet: Sheet, name: str, trace: Trace) -> Sheet:
    refuses, lists = step.handle_unknown == "error", _categories(step, name)
    changes = {"handle_unknown": "use_encoded_value", "unknown_value": 0} if refuses else {}
    answers = _answers(bare(step, **changes), lists, [1] * len(lists))
    columns = []
    for column, known, own in zip(sheet.columns, lists, answers, strict=True):
        numbers = own[:, 0].astype(np.float64)
        if refuses:
            numbers[-1] = np.nan
        columns.append(_encoded(column, name, known, numbers, refuses, trace).typed(trace.fixed(step.dtype)))
    return Sheet(columns, dense_holder(step))


def through_target(step: Any, sheet: Sheet, name: str, trace: Trace) -> Sheet:
    lists = _categories(step, name)
    answers = _answers(bare(step), lists, [len(step.encodings_) // len(lists)] * len(lists))
    columns = [
        _encoded(column, name, known, numbers, False, trace).typed(None)
        for column, known, by_class in zip(sheet.columns, lists, answers, strict=True)
        for numbers in by_class.T
    ]
    return Sheet(columns, dense_holder(step))


def _answers(step: Any, lists: list[_Known], widths: Sequence[int]) -> list[Any]:
    """For each column, its outputs for each of its values, and last for an unseen one.

    Columns are asked together with those of a like size, or one long list would cost every column its length.
    """
    alike = defaultdict(list)
    for place, (values, _) in enumerate(lists):
        alike[(len(values) // _FEW_VALUES).bit_length()].append(place)
    answers = {}
    for places in alike.values():
        given = (step if len(alike) == 1 else _narrowed(step, places)).transform(
            _questions([lists[at] for at in places])
        )
        given, start = given.tocsc() if hasattr(given, "tocsc") else given, 0
        for place in places:
            answers[place] = given[:, start : start + widths[place]]
            start += widths[place]
    return [answers[place] for place in range(len(lists))]


def _narrowed(step: Any, places: list[int]) -> Any:
    """The encoder of these columns alone. The probe holds what it says to the whole one."""
    state, n_columns = vars(step), len(step.categories_)
    changes: dict[str, Any] = {"n_features_in_": len(places)}
    for name in _BY_COLUMN:
        if (each := state.get(name)) is not None:
            size = len(each) // n_columns
            kept = [place * size + part for place in places for part in range(size)]
            changes[name] = each[kept] if isinstance(each, np.ndarray) else [each[at] for at in kept]
    if (missing := state.get("_missing_indices")) is not None:
        changes["_missing_indices"] = {at: missing[place] for at, place in enumerate(places) if place in missing}
    return bare(step, **changes)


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


def _encoded(
    column: TracedColumn, name: str, known: _Known, answers: Doubles, refuses: bool, trace: Trace
) -> TracedColumn:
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
