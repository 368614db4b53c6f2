"""The parts of dates and durations, and the calls that change them."""

import calendar
import datetime
import re
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from filbert.model.formulas.algebra import YES, constant, make, named, table
from filbert.model.formulas.formula import Formula
from filbert.readers.scikit_learn.tracing.calendars import (
    DAY,
    HOUR,
    MINUTE,
    SECOND,
    civil_date,
    days_to,
    is_outside,
    quotient,
    remainder,
    total_of,
)
from filbert.readers.scikit_learn.tracing.cellwise import cellwise, one_by_one
from filbert.readers.scikit_learn.tracing.journal import Untraceable, journal
from filbert.readers.scikit_learn.tracing.stand_ins import RULES, Invocation, StandIn, rule
from filbert.readers.scikit_learn.tracing.variants import (
    BOOLEAN,
    DURATION,
    FLOAT,
    INTEGER,
    MOMENT,
    Variants,
    Varying,
    combined,
    expanded,
    just,
    refined,
)

_YEARS = "1902", "2100"


def _local(moment: Varying) -> Formula:
    x, zone = moment.formula, moment.zone
    if zone is None or (offset := zone.utcoffset(None)) is not None:
        return make("add", x, offset.total_seconds() * SECOND) if zone and offset else x
    changes, offsets = _changes_of(zone)
    journal().refuse(is_outside(x, *_YEARS), f"a date in {zone} outside {' to '.join(_YEARS)}")
    return named(f"in {zone}", make("add", x, table(make("bins", x, facts=[changes]), offsets)), x)


@cache
def _changes_of(zone: Any) -> tuple[Any, Any]:
    def offsets_at(seconds: Any) -> Any:
        return (
            pd.to_datetime(seconds, unit="s", utc=True).tz_convert(zone).tz_localize(None).as_unit("s").asi8 - seconds
        )

    # Each change is found by its day, and then by halving that.
    days = pd.date_range(*_YEARS, unit="s").asi8
    before = days[:-1][np.diff(offsets_at(days)) != 0]
    for step in 2 ** np.arange(16, -1, -1):
        before = before + step * (offsets_at(before + step) == offsets_at(before))
    return (before + 1) * SECOND, offsets_at(np.append(days[0], before + 1)) * SECOND


class _Calendar:
    """Each method is the part of that name, and its range."""

    def __init__(self, moment: Varying) -> None:
        self.time = _local(moment)
        self.days = quotient(self.time, DAY)
        self.year, self.month, self.day = civil_date(self.days)
        self.weekday = remainder(make("add", self.days, 3), 7)
        self.thursday = total_of((1, self.days), (-1, self.weekday), (1, 3))
        self.iso_year = civil_date(self.thursday)[0]
        self.length = make("subtract", days_to(self.year, make("add", self.month, 1)), days_to(self.year, self.month))

    def starts(self, months: int) -> Formula:
        return make(
            "bitwise_and", make("equal", self.day, 1), make("equal", remainder(make("add", self.month, -1), months), 0)
        )

    def ends(self, months: int) -> Formula:
        return make(
            "bitwise_and", make("equal", self.day, self.length), make("equal", remainder(self.month, months), 0)
        )


_Part = tuple[Callable[[_Calendar], Formula], int, int]
_TIMES: dict[str, _Part] = {
    "hour": (lambda at: quotient(remainder(at.time, DAY), HOUR), 0, 23),
    "minute": (lambda at: quotient(remainder(at.time, HOUR), MINUTE), 0, 59),
    "second": (lambda at: quotient(remainder(at.time, MINUTE), SECOND), 0, 59),
    "microsecond": (lambda at: remainder(at.time, SECOND), 0, 0),
}
_PARTS: dict[str, _Part] = {
    **_TIMES,
    "year": (lambda at: at.year, 0, 0),
    "month": (lambda at: at.month, 1, 12),
    "day": (lambda at: at.day, 1, 31),
    "quarter": (lambda at: quotient(make("add", at.month, 2), 3), 1, 4),
    **dict.fromkeys(("weekday", "dayofweek", "day_of_week"), (lambda at: at.weekday, 0, 6)),
    "isoweekday": (lambda at: make("add", at.weekday, 1), 1, 7),
    **dict.fromkeys(
        ("dayofyear", "day_of_year"), (lambda at: make("subtract", at.days, days_to(at.year, 1, 0)), 1, 366)
    ),
    **dict.fromkeys(("days_in_month", "daysinmonth"), (lambda at: at.length, 28, 31)),
    "iso_year": (lambda at: at.iso_year, 0, 0),
    **dict.fromkeys(
        ("week", "weekofyear"),
        (lambda at: quotient(make("subtract", at.thursday, days_to(at.iso_year, 1, -6)), 7), 1, 53),
    ),
    "toordinal": (lambda at: make("add", at.days, datetime.date(1970, 1, 1).toordinal()), 0, 0),
    "is_leap_year": (lambda at: make("equal", make("subtract", days_to(at.year, 3), days_to(at.year, 2)), 29), 0, 0),
    **{
        f"is_{period}_{side}": (partial(test, months=months), 0, 0)
        for period, months in (("month", 1), ("quarter", 3), ("year", 12))
        for side, test in (("start", _Calendar.starts), ("end", _Calendar.ends))
    },
}
_OF_DURATIONS: dict[str, Callable[[Varying], Formula]] = {
    "days": lambda x: quotient(x.formula, DAY),
    "seconds": lambda x: quotient(remainder(x.formula, DAY), SECOND),
    "total_seconds": lambda x: make("divide", x.ticks(x.formula), x.ticks(constant(SECOND))),
}


def _part(name: str, time: Varying) -> Varying:
    if name in _OF_DURATIONS and time.dtype.kind == "m" and not time.is_clock:
        return Varying(named(name, _OF_DURATIONS[name](time), time.formula), FLOAT if "_" in name else INTEGER, True)
    if name not in (_PARTS if time.dtype.kind == "M" else _TIMES if time.is_clock else ()):
        raise Untraceable(f"{name} of a {type(time.example).__name__} is not compiled")
    if time.is_today and name not in _TIMES:
        raise Untraceable("the text has no date, so pandas reads the clock for one", "Give to_datetime a format")
    formula_of, *span = _PARTS[name]
    formula = named(name, formula_of(_Calendar(time)), time.formula, span=(span[0], span[1]))
    return Varying(formula, BOOLEAN if name.startswith("is_") else INTEGER, is_python=True)


def time_rule(*names: str) -> Callable[[Callable[..., Any]], Any]:
    """For a function of the method's name, one time that varies, and the other arguments."""

    def by_rule(method: Callable[..., Any], call: Invocation, subject: Any, *args: Any, **kwargs: Any) -> Any:
        def of_one(time: Varying) -> Any:
            if time.dtype.kind not in "Mm":
                raise call.unsupported()
            try:
                return method(call.name.rpartition(".")[2], time, *args, **kwargs)
            except (KeyError, TypeError, ValueError):
                raise call.unsupported() from None

        return cellwise(call, lambda ask, column: combined([column], ask, of_one), subject)

    return lambda method: RULES.update(
        {f"{owner}.{name}": partial(by_rule, method) for name in names for owner in (".dt", "cell")}
    )


time_rule(*_PARTS, *_OF_DURATIONS)(_part)


@rule(".dt.isocalendar")
def _isocalendar(call: Invocation, rows: StandIn) -> Any:
    return call.result(
        [
            combined(rows.held, lambda rows: [np.nan] * len(rows), partial(_part, name))
            for name in ("iso_year", "week", "isoweekday")
        ]
    )


_PARTS_OF_CODES = {
    **{"Y": "year", "y": "year", "m": "month", "b": "month", "B": "month", "d": "day", "H": "hour", "M": "minute"},
    **dict.fromkeys("aAwu", "weekday"),
}


def _by_parts(time: Varying, names: Collection[str], function: Callable[[Any], Any]) -> Variants:
    """For a function that looks only at these parts of a moment."""
    if "weekday" in names and {"year", "month", "day"}.intersection(names):
        raise ValueError
    columns = {name: _part(name, time) for name in names}
    if year := columns.get("year"):
        journal().refuse(is_outside(time.formula, *_YEARS), f"a date outside {' to '.join(_YEARS)}")
        within = make("minimum", make("maximum", year.formula, int(_YEARS[0])), int(_YEARS[1]))
        columns["year"] = replace(
            year, formula=named("year", within, time.formula, span=(int(_YEARS[0]), int(_YEARS[1])))
        )

    def answer(*values: Any) -> Any:
        if any(value != value for value in values):
            return np.nan
        parts = dict(zip(names, values, strict=True))
        # This leap year starts on a Monday.
        parts = {"year": 2024, "month": 1, "day": parts.pop("weekday", 0) + 1} | parts
        return (
            function(datetime.datetime(**parts))
            if parts["day"] <= calendar.monthrange(parts["year"], parts["month"])[1]
            else np.nan
        )

    return combined([expanded(just(each)) for each in columns.values()], one_by_one(answer), answer)


@time_rule("day_name", "month_name", "strftime")
def _name(method: str, time: Varying, date_format: str = "") -> Any:
    return _written(time, {"day_name": "%A", "month_name": "%B"}.get(method, date_format))


@rule("written date")
def _written(time: Varying, form: str) -> Variants:
    names = dict.fromkeys(_PARTS_OF_CODES[code] for code in re.findall("%(.)", form))
    return _by_parts(time, names, lambda moment: moment.strftime(form))


@time_rule("to_period")
def _period(method: str, time: Varying, freq: str) -> Any:
    names = {"M": ("year", "month"), "Q": ("year", "month"), "Y": ("year",)}[freq]
    return _by_parts(time, names, lambda moment: pd.Period(moment, freq))


@rule("shifted date")
def _shifted(time: Varying, offset: Any) -> Varying:
    """By months first, and to the last day of one that is too short."""
    at, is_anchored = _Calendar(time), type(offset) is not pd.DateOffset
    sizes = {} if is_anchored else {name: size * offset.n for name, size in (offset.kwds or {"days": 1}).items()}
    if time.zone is not None or offset.normalize or time.is_today or not all(name.endswith("s") for name in sizes):
        raise Untraceable("an offset is compiled only if it adds a length of time to dates with no zone")
    months, day = constant(12 * sizes.pop("years", 0) + sizes.pop("months", 0)), at.day
    if isinstance(offset, pd.offsets.MonthEnd):
        months, day = total_of((1, offset.n), (-(offset.n > 0), make("less", at.day, at.length))), constant(31)
    elif is_anchored:
        months, day = total_of((1, offset.n), (offset.n <= 0, make("greater", at.day, 1))), YES
    count = total_of((12, at.year), (1, at.month), (1, months), (1, -1))
    year, month = quotient(count, 12), make("add", remainder(count, 12), 1)
    days = make("minimum", days_to(year, month, day), days_to(year, make("add", month, 1), 0))
    rest = datetime.timedelta(**sizes) / datetime.timedelta(microseconds=1)
    return Varying(
        named(f"plus {offset}", total_of((DAY, days), (1, remainder(at.time, DAY)), (1, rest)), time.formula), MOMENT
    )


@time_rule("timestamp")
def _timestamp(method: str, time: Varying) -> Any:
    """Of a Timestamp. Python's own would read the machine's time zone."""
    if time.is_python and time.zone is None:
        raise ValueError
    return Varying(named(method, make("divide", time.formula, SECOND), time.formula), FLOAT, is_python=True)


@time_rule("date", "normalize", "floor", "ceil", "round")
def _floor(method: str, time: Varying, freq: str = "D") -> Any:
    size = pd.Timedelta(freq if freq[0].isdigit() else f"1{freq}") / pd.Timedelta(1, "us")
    if time.zone is not None and method != "date" and time.zone.utcoffset(None) != datetime.timedelta(0):
        raise ValueError
    count = make({"ceil": "ceil", "round": "rint"}.get(method, "floor"), make("divide", _local(time), size))
    time = replace(time, formula=named(method, make("multiply", count, size), time.formula))
    return replace(time, zone=None, is_date=True) if method == "date" else time


@time_rule("time")
def _time_of_day(method: str, time: Varying) -> Any:
    formula = named(method, remainder(_local(time), DAY), time.formula)
    return refined(just(Varying(formula, DURATION, is_clock=True)), ())


@time_rule("tz_convert", "tz_localize")
def _zone(method: str, time: Varying, tz: Any) -> Any:
    zone = pd.Timestamp(0, tz=tz).tzinfo
    if method == "tz_convert":
        return replace(time, zone=zone)
    if zone is None or (offset := zone.utcoffset(None)) is not None:
        x = make("subtract", _local(time), offset.total_seconds() * SECOND) if zone and offset else _local(time)
        return replace(time, formula=x, zone=zone)
    # At each change, the clocks skip or repeat some times.
    (changes, offsets), x = _changes_of(zone), time.formula
    place = make("bins", x, facts=[np.sort([changes + offsets[:-1], changes + offsets[1:]], axis=None)])
    journal().refuse(is_outside(x, *_YEARS), f"a date in {zone} outside {' to '.join(_YEARS)}")
    journal().refuse(table(place, np.arange(2 * len(changes) + 1) % 2), f"a time that {zone} skips or repeats")
    return replace(time, formula=make("subtract", x, table(place, np.repeat(offsets, 2)[:-1])), zone=zone)
