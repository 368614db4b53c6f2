"""Which inputs hold categories, by what rule, and the recipes that start from their codes."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from filbert.errors import UnsupportedModelError
from filbert.model.categories import NA, CategoryRule, Coder, read_na_as
from filbert.model.steps.operations import Operation
from filbert.model.steps.recipes import CodedInput, Recipe
from filbert.readers.scikit_learn.steps.columns import TracedColumn
from filbert.readers.scikit_learn.steps.value_maps import (
    REFUSED,
    AsNumber,
    AsText,
    Encode,
    Fill,
    Flag,
    NumberOf,
    Valuewise,
    is_nan,
    is_too_fine,
    plain_number,
)

Run = tuple[Valuewise, ...]
_STRANGER = object()


class Coding:
    """For the columns that the last step needs, by feature, and those that only had to pass a check.

    `hashed` has the last step's features that take raw values by an open-ended coder of their own.
    """

    def __init__(
        self, columns: Mapping[int, TracedColumn], checked: Iterable[TracedColumn], hashed: Mapping[int, Coder]
    ) -> None:
        every = (*checked, *columns.values())
        encoders = {(one, column.input) for column in every for one in column.valuewise if isinstance(one, Encode)}
        self.objects = {place for one, place in encoders if one.takes_objects}
        """The inputs that were Python objects when an encoder was fitted."""
        self._texts = {place for one, place in encoders if any(isinstance(value, str) for value in one.numbers)}
        runs: dict[int, dict[Run, None]] = defaultdict(dict)
        for column in every:
            runs[column.input][self._run(column)] = None
        as_numbers = {column.input for at, column in columns.items() if at not in hashed and not _ends_values(column)}
        self.coded = {
            place: _listed(list(own), place in as_numbers)
            for place, own in sorted(runs.items())
            if any(isinstance(one, Encode) for run in own for one in run)
        }
        self._hashed = {columns[feature].input: coder for feature, coder in hashed.items()}
        gappy = {columns[at].input for at in hashed if is_nan(_fold(columns[at].valuewise, np.nan))}
        for feature, coder in hashed.items():
            place = columns[feature].input
            if place in as_numbers or (place in self.coded and self.coded[place].coded_as is None):
                raise UnsupportedModelError(
                    f"its last step takes input {place} as a category, and a step before it encodes or scales the same"
                )
            self.coded[place] = CodedInput((), replace(coder.rule, missing_is_error=place in gappy), coded_as=feature)
        self._starts: dict[tuple[int, Run], tuple[Operation, ...]] = {}
        numbers = (place for place in runs if place not in self.coded or self.coded[place].stays_number)
        self.refuse_none = tuple(sorted(place for place in numbers if any(map(_tells_none, runs[place]))))
        """The inputs in which NaN would have to stand for both None and itself."""

    def _run(self, column: TracedColumn) -> Run:
        """pandas leaves objects as they are unless there is text among them."""
        return tuple(one for one in column.valuewise if type(one) is not AsText or column.input in self._texts)

    def can_follow(self, column: TracedColumn) -> bool:
        """Whether the matrix has what the column needs: neither a code nor text can be read as a number."""
        coded = self.coded.get(column.input)
        if coded is None or coded.stays_number:
            return all(plain_number(one.value) is not None for one in column.valuewise if isinstance(one, Fill))
        return _ends_values(column)

    def recipe(self, column: TracedColumn) -> Recipe:
        if (key := (column.input, column.valuewise)) not in self._starts:
            self._starts[key] = tuple(self._start(column.input, self._run(column)))
        return Recipe(column.input, self._starts[key] + column.operations)

    def _start(self, place: int, run: Run) -> list[Operation]:
        coded = self.coded.get(place)
        if coded is not None and not coded.stays_number and coded.coded_as is None:
            values = [_fold(run, value) for value in (np.nan, _STRANGER, *coded.known)]
            # The coder refuses these, unless the caller has it read them as missing.
            lenient = run[-1].unseen if isinstance(run[-1], Encode) else 0.0
            return [Operation("table", arrays=(np.array([lenient if v is REFUSED else v for v in values], "f8"),))]
        number_of = _hash_by(self._hashed[place]) if place in self._hashed else plain_number
        return [
            operation
            for one in run
            for operation in (
                one.operations(number_of, False) if isinstance(one, Encode) else one.operations(number_of)
            )
        ]


def _hash_by(coder: Coder) -> NumberOf:
    return lambda value: None if value is None else float(coder.code_values([value])[0])


def _ends_values(column: TracedColumn) -> bool:
    return bool(column.valuewise) and isinstance(column.valuewise[-1], Encode | Flag)


def _fold(run: Run, value: Any) -> Any:
    for one in run:
        if (value := one(np.nan if value is NA and _takes_any_gap(one) else value)) is REFUSED:
            break
    return value


def _takes_any_gap(one: Valuewise) -> bool:
    return isinstance(one, AsText | AsNumber) or (isinstance(one, Fill | Flag) and len(one.gaps.values) > 1)


def _tells_none(run: Run) -> bool:
    """Whether it makes another number of None than of NaN. An imputer of the most frequent value leaves None alone."""
    of_none, of_nan = _fold(run, None), _fold(run, np.nan)
    return of_nan is not REFUSED and repr(np.nan if of_none is None else of_none) != repr(of_nan)


def _listed(runs: list[Run], is_number_too: bool) -> CodedInput:
    def fate(value: Any) -> str:
        return repr([_fold(run, value) for run in runs if run and isinstance(run[-1], Encode | Flag)])

    def is_refused(value: Any) -> bool:
        return any(_fold(run, value) is REFUSED for run in runs)

    def finds_category_nan(value: Any) -> bool:
        ends = ((run[-1], run[:-1]) for run in runs if run)
        return any(
            isinstance(one, Encode) and one.missing is not None and is_nan(_fold(run, value)) for one, run in ends
        )

    steps = list(dict.fromkeys(one for run in runs for one in run))
    encoders, fills = [one for one in steps if isinstance(one, Encode)], [one for one in steps if isinstance(one, Fill)]
    gaps = [
        gap for one in steps if isinstance(one, Fill | Flag) for gap in one.gaps.values if len(one.gaps.values) == 1
    ]
    seen = dict.fromkeys([*(value for encoder in encoders for value in encoder.numbers), *gaps])
    known = [value for value in seen if not is_nan(value) and not is_refused(value)]
    is_numeric = all(plain_number(value) is not None for value in known)
    if is_number_too and not is_numeric:
        what = "text" if any(isinstance(value, str) for value in known) else "None"
        raise UnsupportedModelError(f"{encoders[0].step} encodes {what} in a column that is also read as numbers")
    if is_number_too and any(float(value) != value for value in known):
        raise UnsupportedModelError(
            f"{encoders[0].step} encodes integers that no double holds, in a column that is also read as numbers"
        )
    # A table cannot tell what float32 rows make of such numbers.
    stays_number = is_number_too or (is_numeric and any(map(is_too_fine, [*known, *(one.value for one in fills)])))
    tells_none = None in seen or (not stays_number and fate(None) != fate(np.nan))
    if tells_none and None not in seen and fate(None) != fate(_STRANGER) and not is_refused(None):
        known.append(None)
    rule = CategoryRule(
        unseen_is_error=is_refused(_STRANGER),
        keeps_unseen=True,
        missing_is_error=is_refused(np.nan),
        tells_none_from_nan=tells_none,
        refuser=next((encoder.step for encoder in encoders if encoder.refuses_unseen), "its pipeline"),
        null_is_none=None in seen or finds_category_nan(None),
    )
    refuses_na = not stays_number and fate(NA) != fate(read_na_as(known, rule))
    return CodedInput(tuple(known), replace(rule, refuses_na=refuses_na), stays_number)
