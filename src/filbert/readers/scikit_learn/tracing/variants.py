"""What a traced column holds: in each row, one of a few options.

An option is a Python value, or else it varies and has a formula. Whatever is done to a value is done by the real
pandas or Python, so gaps, categories and errors need no rules here. Only the options that vary do.
"""

import datetime
import itertools
import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from filbert.model.formulas.algebra import NO, all_of, constant, make, picked, rounded, table
from filbert.model.formulas.formula import Formula
from filbert.readers.scikit_learn.tracing.journal import Untraceable, journal, refused_with

TEXT, FLOAT, INTEGER, BOOLEAN, OBJECT = map(np.dtype, ("U", "f8", "i8", "?", "O"))
MOMENT, DURATION = np.dtype("M8[us]"), np.dtype("m8[us]")
_MOST_COMBINATIONS = 1 << 17
_FEW_KEYS = 3

Ask = Callable[[list[tuple[Any, ...]]], list[Any]]
"""The real operation's result, or its exception, for each tuple of operands."""


@dataclass(frozen=True)
class Varying:
    """A text, which is never missing, or a number or a time, which is NaN where it is."""

    formula: Formula
    dtype: np.dtype[Any]
    is_python: bool = False
    """Whether it is Python's own number, and not NumPy's."""
    is_nullable: bool = False
    zone: Any = None
    """Of a moment, whose formula is in UTC."""
    is_today: bool = False
    """Of a time that pandas has given today's date."""
    is_date: bool = False
    """Whether a moment is a `datetime.date`, which equals no Timestamp."""
    is_clock: bool = False
    """Whether a duration since midnight is a `datetime.time`."""
    split: tuple[str, int, bool] | None = None
    """Makes a text a list: the separator, the most splits, and whether they are counted from the right."""
    finds_all: bool = False
    """Makes a match the list that `findall` gives."""

    @property
    def is_list(self) -> bool:
        return bool(self.split) or self.finds_all

    def value(self, number: float) -> Any:
        """The object that a result of its formula stands for."""
        if self.dtype.kind in "Mm":
            if number != number:
                return pd.NaT
            if self.is_clock:
                return pd.Timestamp(int(number), unit="us").time()
            if self.dtype.kind == "m":
                return pd.Timedelta(int(number), "us")
            moment = pd.Timestamp(int(number), unit="us", tz=self.zone)
            return moment.date() if self.is_date else moment
        if number != number:
            return pd.NA if self.is_nullable else np.nan
        held = self.dtype.type(number) if self.dtype.kind == "f" or _fits(number, self.dtype) else np.float64(number)
        return held.item() if self.is_python else held

    def ticks(self, microseconds: Formula) -> Formula:
        """NumPy divides durations as floats of their unit, and rounds a count of nanoseconds to get one."""
        return make("multiply", microseconds, 1000) if self.dtype.name.endswith("[ns]") else microseconds

    @property
    def example(self) -> Any:
        if self.formula.kind == "match" and not self.finds_all:
            raise Untraceable("of a regular expression's match, only its truth and its groups are compiled")
        return (
            ["1"] if self.is_list else "1" if self.dtype == TEXT else self.value(1e6 if self.dtype.kind in "Mm" else 1)
        )


class Variants(NamedTuple):
    index: Formula  # type: ignore[assignment]
    options: tuple[Any, ...]
    finds_categories: bool = False
    """Whether pandas takes its categories from each batch."""
    is_stored: Formula | None = None
    """In a sparse matrix."""


@dataclass(eq=False)
class Several:
    """A list or a tuple of cells, which a function has returned for one row."""

    kind: type
    items: list[Variants]


def packed(column: Variants) -> Variants:
    """With one option for all the lists of a length."""
    options = [
        Several(type(each), list(map(just, each))) if type(each) in (list, tuple) else each for each in column.options
    ]
    shapes = [(each.kind, len(each.items)) if isinstance(each, Several) else None for each in options]

    def merged(shape: Any) -> Several:
        alike = [
            each if own == shape else options[shapes.index(shape)] for each, own in zip(options, shapes, strict=True)
        ]
        return Several(
            shape[0], [chosen(column.index, own) for own in zip(*(each.items for each in alike), strict=True)]
        )

    made = {shape: merged(shape) for shape in dict.fromkeys(filter(None, shapes))}
    return (
        chosen(column.index, [made[shape] if shape else each for shape, each in zip(shapes, options, strict=True)])
        if made
        else column
    )


def just(option: Any) -> Variants:
    if isinstance(option, Varying) and option.formula.kind == "constant":
        option = option.value(option.formula.facts[0])
    return option if isinstance(option, Variants) else Variants(NO, (option,))


def chosen(index: Formula, branches: Sequence[Any]) -> Variants:
    """In each row, the column or option at that index."""
    reached = range(len(branches)) if index.values is None else set(index.values.tolist())
    places: dict[Any, int] = {}
    options, indexes = [], []
    for at, branch in enumerate(map(just, branches)):
        own = []
        for option in branch.options if at in reached else ():
            key = _identity_of(option)
            options += [option] * (key not in places)
            own.append(places.setdefault(key, len(places)))
        indexes.append(table(branch.index, own) if len(own) > 1 else constant(own[0] if own else 0))
    return Variants(picked(index, indexes), tuple(options))


def _identity_of(option: Any) -> Any:
    """Objects that are written alike need not be alike."""
    if isinstance(option, Varying | Several):
        return option
    if type(option) in (list, tuple):
        return type(option), *map(_identity_of, option)
    return (
        (type(option), repr(option)) if isinstance(option, Exception) or pd.api.types.is_scalar(option) else id(option)
    )


def combined(columns: Sequence[Variants], ask: Ask, rule: Callable[..., Any]) -> Variants:
    """Of an operation on each row. `rule` is for the operands among which any varies."""
    if math.prod(len(column.options) for column in columns) > _MOST_COMBINATIONS:
        raise Untraceable(f"its operands have over {_MOST_COMBINATIONS:,} combinations of values")
    if any(isinstance(option, Several) for column in columns for option in column.options):
        raise _listed_fault()
    index = columns[0].index
    for before, column in enumerate(columns[1:], 1):
        count, n_before = len(column.options), math.prod(len(each.options) for each in columns[:before])
        if n_before <= _FEW_KEYS:
            index = picked(index, [table(column.index, np.arange(count) + at * count) for at in range(n_before)])
        elif count > 1:
            index = make("add", table(index, np.arange(n_before) * count), column.index)
    rows = list(itertools.product(*(column.options for column in columns)))
    reached = range(len(rows)) if index.values is None else index.values.astype(int).tolist()
    fixed = [at for at in reached if not any(isinstance(option, Varying) for option in rows[at])]
    results: list[Any] = [None] * len(rows)
    fixed = [at for at in fixed if _error_in(rows[at]) is None]
    for at in sorted(set(reached).difference(fixed)):
        results[at] = _error_in(rows[at]) or rule(*rows[at])
    for at, result in zip(fixed, ask([rows[at] for at in fixed]) if fixed else (), strict=True):
        if isinstance(result, datetime.date | np.datetime64) and any(map(is_clock_word, rows[at])):
            raise Untraceable("pandas reads the clock for 'now' and 'today'", "Send the date in a column")
        results[at] = result
    return chosen(index, results)


def is_clock_word(value: Any) -> bool:
    return isinstance(value, str) and value in ("now", "today")


def _listed_fault() -> Untraceable:
    return Untraceable("of a column of lists, only the items are compiled", "Take them with apply or .str")


def _error_in(options: Iterable[Any]) -> Exception | None:
    return next((option for option in options if isinstance(option, Exception)), None)


def expanded(column: Variants) -> Variants:
    """With every number that has only a few values as those."""

    def expand(option: Any) -> Any:
        if isinstance(option, Several):
            raise _listed_fault()
        if not isinstance(option, Varying) or (values := option.formula.values) is None:
            return option
        return chosen(_place_among(option.formula, values, is_whole=True), list(map(option.value, values)))

    return chosen(column.index, list(map(expand, column.options)))


def refined(column: Variants, keys: Iterable[Any]) -> Variants:
    """With an option for each of these values and for a gap, so that what still varies is none of them."""
    keys = list(keys)

    def refine(option: Any) -> Any:
        if not isinstance(option, Varying):
            return option
        if option.dtype == TEXT:
            if any(isinstance(key, pd.Timestamp | pd.Timedelta | pd.Period) for key in keys):
                raise Untraceable("pandas may parse a text that it looks up among dates", "Use to_datetime first")
            texts = sorted({plain_text(key) for key in keys if isinstance(key, str)})
            return chosen(place_of_text(option, texts), [*texts, option])
        if any(isinstance(key, pd.Interval | pd.Period) for key in keys):
            raise Untraceable("intervals and periods are not looked up by a value that they hold", "Use pandas.cut")
        numbers = np.array([number for key in keys if (number := _key_like(key, option)) is not None] + [np.nan])
        with np.errstate(over="ignore"):
            numbers = np.unique(numbers.astype(option.dtype if option.dtype.kind == "f" else FLOAT).astype(FLOAT))
        if option.dtype.kind in "iu":
            refuse_long_integers(constant(np.abs(numbers[np.isfinite(numbers)]).max(initial=0)), option.formula)
        return chosen(_place_among(option.formula, numbers), [*map(option.value, numbers), option])

    column = expanded(column)
    return chosen(column.index, list(map(refine, column.options)))


def _key_like(key: Any, like: Varying) -> float | None:
    """pandas may take a text for the time that it spells."""
    if isinstance(key, str) and like.dtype.kind in "Mm":
        key = (pd.to_datetime if like.dtype.kind == "M" else pd.to_timedelta)(key, errors="coerce")
    return number_like(float(key) if isinstance(key, Decimal) else key, like)


def looked_up(ask: Ask, column: Variants, keys: Iterable[Any]) -> Variants:
    """For an operation that singles out these values and gaps, and either keeps all others or gives them one result."""
    column = refined(column, keys := list(keys))
    return answered(column, questions := questions_for(column, keys), ask([(value,) for value in questions]))


def questions_for(column: Variants, keys: Sequence[Any]) -> list[Any]:
    """Its values, and two strangers for each option that varies."""

    def strangers(option: Varying) -> list[Any]:
        if option.dtype == TEXT:
            return ["unseen text", "another unseen text"]
        if option.dtype == BOOLEAN:
            return [2.0, 3.0]
        taken, unit = (
            {_key_like(key, option) for key in keys},
            86400e6 if option.dtype.kind in "Mm" and not option.is_clock else 1,
        )
        numbers = (number for size in itertools.count(101) if (number := size * unit) not in taken)
        return [option.value(next(numbers)) for _ in range(2)]

    return [value for each in column.options for value in (strangers(each) if isinstance(each, Varying) else [each])]


def answered(column: Variants, questions: Sequence[Any], answers: Iterable[Any]) -> Variants:
    pairs, results = zip(questions, answers, strict=True), []
    for option in column.options:
        question, answer = next(pairs)
        if isinstance(option, Varying):
            other, its_answer = next(pairs)
            if isinstance(answer, Exception):
                answer = type(answer)("training never saw it") if type(answer) in (KeyError, ValueError) else answer
            elif is_same(question, answer) and is_same(other, its_answer):
                answer = option
            elif not is_same(answer, its_answer):
                raise Untraceable("it gives each unseen value a result of its own")
        results.append(_error_in([option]) or answer)
    return chosen(column.index, results)


def place_of_text(text: Varying, keys: Sequence[str]) -> Formula:
    """Among the keys, or else their count."""
    if text.is_list:
        raise Untraceable("of a list, only its items and their number are compiled")
    if text.formula.kind == "literal":
        return constant([*keys, text.formula.facts[0]].index(text.formula.facts[0]))
    if text.formula.kind == "joined":
        return _place_of_joined(text.formula.operands, keys)
    if text.formula.kind != "spelt":
        return Formula("find", [text.formula], tuple(keys)) if keys else NO
    (number,), dtype = text.formula.operands, np.dtype(text.formula.facts[0])
    parsed = pd.to_numeric(pd.Series(keys, dtype=object), errors="coerce")
    spelt = {key: at for at, key in enumerate(keys) if _spells(key, parsed[at], dtype)}
    of_negative_zero = spelt.pop("-0.0", len(keys))
    places = {float(dtype.type(float(key))): at for key, at in spelt.items()}
    place = table(_place_among(number, np.array(sorted(places))), [*map(places.get, sorted(places)), len(keys)])
    if dtype.kind != "f":
        refuse_long_integers(constant(max(map(abs, places), default=0)), number)
    if dtype.kind != "f" or of_negative_zero == places.get(0, len(keys)):
        return place
    is_negative_zero = all_of([make("equal", number, 0), make("less", make("divide", 1, number), 0)])
    return make("select", is_negative_zero, of_negative_zero, place)


def joined_texts(*texts: Any) -> Varying:
    """One that has a number in it is kept in pieces, since it can be looked up even if that cannot be written."""
    parts = [each.formula if _has_number(each) else text_formula(each) for each in texts]
    return Varying(Formula("joined" if any(map(_has_number, texts)) else "concatenate", parts), TEXT)


def _has_number(text: Any) -> bool:
    return isinstance(text, Varying) and text.formula.kind in ("spelt", "joined")


def _place_of_joined(parts: tuple[Formula, ...], keys: Sequence[str]) -> Formula:
    """Each key is cut in every way that the two parts could make it."""
    left, right = (re.compile(_pattern_of(part), re.DOTALL).fullmatch for part in parts)
    cuts = [(key[:at], key[at:], place) for place, key in enumerate(keys) for at in range(len(key) + 1)]
    cuts = [cut for cut in cuts if left(cut[0]) and right(cut[1])]
    starts, ends = ({piece: at for at, piece in enumerate(sorted({str(cut[side]) for cut in cuts}))} for side in (0, 1))
    first, last = (
        place_of_text(Varying(part, TEXT), list(own)) for part, own in zip(parts, (starts, ends), strict=True)
    )
    places = {starts[start] * (len(ends) + 1.0) + ends[end]: place for start, end, place in cuts}
    pair = make("add", make("multiply", first, len(ends) + 1), last)
    return table(_place_among(pair, np.array(sorted(places))), [*map(places.get, sorted(places)), len(keys)])


def _pattern_of(text: Formula) -> str:
    if text.kind in ("joined", "concatenate"):
        return "".join(map(_pattern_of, text.operands))
    return re.escape(text.facts[0]) if text.kind == "literal" else "[-+.0-9einf]+" if text.kind == "spelt" else ".*"


def plain_text(text: str) -> str:
    """`str` would give an enum's name."""
    return str.__str__(text)


def text_formula(text: Any) -> Formula:
    if isinstance(text, str):
        return Formula("literal", (), plain_text(text))
    if text.split or text.formula.kind == "match":
        raise Untraceable("of a list or a match, only the parts are compiled")
    if text.formula.kind == "joined":
        return Formula("concatenate", [text_formula(Varying(part, TEXT)) for part in text.formula.operands])
    if text.formula.kind != "spelt":
        return text.formula
    number = text.formula.operands[0]
    number = number.operands[1] if number.kind == "named" and number.facts[0] == "int" else number
    if number.kind in ("rint", "floor", "ceil"):
        journal().refuse(
            make("less", make("floor", number := number.operands[0]), number), "a fraction to round and spell"
        )
    if number.kind != "input" or np.dtype(text.formula.facts[0]).kind == "f":
        raise Untraceable("as text, a float or a computed number is only looked up", "Use // and % on the number")
    refuse_long_integers(number)
    return Formula("digits", (), *number.facts)


def refuse_long_integers(*numbers: Formula) -> None:
    """Rows in which all of these are too long for a double to keep their last digits."""
    are_long = all_of(make("greater_equal", make("absolute", each), 2**53) for each in numbers)
    journal().refuse(are_long, "an integer of 2**53 or more, whose last digits are lost; send it as text")


def truth_of(column: Variants | Formula) -> Formula:
    """For what is to be true or false in every row."""
    x = column if isinstance(column, Formula) else formula_like(typed(column, FLOAT).options[0], Varying(NO, FLOAT))
    if x is None:
        raise Untraceable("it takes text for a truth")
    if x.is_truth:
        return x
    truth = make("not_equal", x, 0)
    journal().refuse(make("not_equal", x, truth), "a value that is neither true nor false")
    return truth


def _spells(key: str, number: float, dtype: np.dtype[Any]) -> bool:
    return number == number and (dtype.kind == "f" or _fits(number, dtype)) and str(dtype.type(float(key))) == key


def _place_among(number: Formula, keys: Any, is_whole: bool = False) -> Formula:
    """With `is_whole`, it is always one of them."""
    if number.kind == "table":
        return table(number.operands[0], np.searchsorted(keys, number.facts[0]))
    if is_whole and np.array_equal(keys, np.arange(len(keys))):
        return number
    if len(keys) > _FEW_KEYS:
        return make("bins", number, facts=[keys[1:]]) if is_whole else make("place", number, facts=[keys])
    place = constant(len(keys) - is_whole)
    for at in reversed(range(len(keys) - is_whole)):
        place = make(
            "select", make("isnan", number) if np.isnan(keys[at]) else make("equal", number, keys[at]), at, place
        )
    return place


def settled(column: Variants) -> Variants:
    """Refuses the rows for which an operation on a whole column raises an error."""
    errors = [option for option in column.options if isinstance(option, Exception)]
    for error in errors:
        journal().refuse(table(column.index, [option is error for option in column.options]), refused_with(error))
    other = next((option for option in column.options if not isinstance(option, Exception)), np.nan)
    options = [other if isinstance(option, Exception) else option for option in column.options]
    return chosen(column.index, options)._replace(finds_categories=column.finds_categories) if errors else column


def typed(column: Variants, dtype: Any) -> Variants:
    """As a column of that dtype holds it. A column of numbers has just one option, unless a row can hold text."""
    own, no_time = numpy_dtype(dtype), ValueError("a missing date cannot be an integer")
    is_lost = [isinstance(each, Integral) and each == pd.NaT.value for each in column.options]
    column = settled(
        column._replace(
            options=tuple(no_time if lost else each for lost, each in zip(is_lost, column.options, strict=True))
        )
    )
    if own.kind not in "biufMm":
        return column._replace(options=tuple(_as_held(option, own, dtype) for option in column.options))
    like = Varying(NO, own, is_nullable=getattr(dtype, "na_value", None) is pd.NA, zone=getattr(dtype, "tz", None))
    formulas = [formula_like(option, like) for option in column.options]
    # Beside truths, pandas keeps None as it is.
    if None in formulas or (own.kind == "b" and not like.is_nullable and any(each is None for each in column.options)):
        return column
    formula = rounded(picked(column.index, [each for each in formulas if each]), own)
    is_float = [isinstance(getattr(each, "example", each), float) and not is_gap(each) for each in column.options]
    # Values that are all floats may be integers that pandas gave beside a gap.
    are_mixed = any(isinstance(each, Integral | Varying) for each in column.options) and not all(is_float)
    if own.kind in "iu" and any(is_float) and are_mixed:
        journal().widened[formula] = table(column.index, is_float)
    is_today = any(getattr(option, "is_today", False) for option in column.options)
    return just(replace(like, formula=formula, is_today=is_today))._replace(is_stored=column.is_stored)


def _as_held(option: Any, own: np.dtype[Any], dtype: Any) -> Any:
    if isinstance(option, Varying):
        is_boxed = option.dtype.kind in "biuf" and dtype == OBJECT
        wide = {"b": BOOLEAN, "f": FLOAT}.get(option.dtype.kind, INTEGER)
        return replace(option, dtype=wide, is_python=True) if is_boxed else option
    if own.kind == "U":
        return str(option)
    if isinstance(option, np.number | np.bool_ | np.str_) and dtype == OBJECT:
        return option.item()
    return getattr(dtype, "na_value", np.nan) if is_gap(option) and dtype != OBJECT else option


def numpy_dtype(dtype: Any) -> np.dtype[Any]:
    if isinstance(dtype, pd.DatetimeTZDtype):
        return np.dtype(f"M8[{dtype.unit}]")
    own = dtype if isinstance(dtype, np.dtype) else getattr(dtype, "numpy_dtype", OBJECT)
    return own if isinstance(dtype, np.dtype) or own.kind in "biufMm" else OBJECT


def formula_like(option: Any, like: Varying) -> Formula | None:
    """None unless it is a number, a moment or a duration, as the other is."""
    if isinstance(option, Varying):
        kinds = option.dtype.kind + like.dtype.kind
        return option.formula if kinds in ("MM", "mm") or set(kinds) <= set("biuf") else None
    return None if (number := number_like(option, like)) is None else constant(number)


def number_like(value: Any, like: Varying) -> float | None:
    if is_gap(value):
        return math.nan
    if like.dtype.kind == "M" and isinstance(value, datetime.date | np.datetime64):
        return _microseconds(pd.Timestamp(value).to_datetime64(), MOMENT)
    if like.dtype.kind == "m" and isinstance(value, datetime.timedelta | np.timedelta64):
        return _microseconds(pd.Timedelta(value).to_timedelta64(), DURATION)
    if like.dtype.kind == "m" and isinstance(value, datetime.time) and value.tzinfo is None:
        return ((value.hour * 60 + value.minute) * 60 + value.second) * 1e6 + value.microsecond
    is_number = isinstance(value, Real | np.bool_) and not isinstance(value, np.timedelta64)
    return float(value) if is_number and like.dtype.kind in "biuf" else None


def _microseconds(time: Any, dtype: np.dtype[Any]) -> float:
    if time.astype(dtype) != time:
        raise Untraceable(f"{time} is finer than a microsecond")
    return float(time.astype(dtype).astype(np.int64))


def example_of(option: Any) -> Any:
    return option.example if isinstance(option, Varying) else option


def is_gap(value: Any) -> bool:
    return not isinstance(value, Varying) and pd.isna(value) is True


def is_same(one: Any, other: Any) -> bool:
    return is_gap(one) and is_gap(other) if is_gap(one) or is_gap(other) else bool(one == other)


def _fits(number: float, dtype: np.dtype[Any]) -> bool:
    lowest, highest = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return lowest <= number <= highest and number % 1 == 0
