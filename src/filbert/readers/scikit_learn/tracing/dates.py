"""Parsing dates, and their parts."""

import calendar
import datetime
import re
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from filbert.model.formulas.algebra import NAN, NO, YES, any_of, constant, make, named, table
from filbert.model.formulas.formula import Formula
from filbert.readers.scikit_learn.tracing.cellwise import cellwise, one_by_one
from filbert.readers.scikit_learn.tracing.conversions import as_number, converted
from filbert.readers.scikit_learn.tracing.journal import BY_BATCH, Untraceable, journal
from filbert.readers.scikit_learn.tracing.stand_ins import RULES, Invocation, StandIn, column_of, rule
from filbert.readers.scikit_learn.tracing.strings import match_of, matching, substituted_in, took_part
from filbert.readers.scikit_learn.tracing.variants import (
    BOOLEAN,
    DURATION,
    FLOAT,
    INTEGER,
    MOMENT,
    TEXT,
    Ask,
    Variants,
    Varying,
    chosen,
    combined,
    expanded,
    just,
    number_like,
    place_of_text,
    text_formula,
)

_SECOND, _MINUTE, _HOUR, _DAY = 1e6, 60e6, 3600e6, 86400e6
_MARCH_OF_YEAR_0 = 719468
"""In days before 1970. With years that start in March, a leap day is the last of its year."""
_YEARS = "1902", "2100"


def _over(x: Formula, size: float) -> Formula:
    return make("floor", make("divide", x, size))


def _within(x: Formula, size: float) -> Formula:
    return make("subtract", x, make("multiply", _over(x, size), size))


def _sum(*terms: tuple[float, Any]) -> Formula:
    total = NO
    for weight, term in terms:
        term = constant(term) if weight == 1 else make("multiply", term, weight)
        total = term if total is NO else total if term is NO else make("add", total, term)
    return total


def _civil(days: Formula) -> tuple[Formula, Formula, Formula]:
    """The year, the month and the day."""
    shifted = make("add", days, _MARCH_OF_YEAR_0)
    era, day = _over(shifted, 146097), _within(shifted, 146097)
    year = _over(_sum((1, day), (-1, _over(day, 1460)), (1, _over(day, 36524)), (-1, _over(day, 146096))), 365)
    day = _sum((1, day), (-365, year), (-1, _over(year, 4)), (1, _over(year, 100)))
    month = _over(_sum((5, day), (1, 2)), 153)
    is_next_year = make("greater_equal", month, 10)
    day = _sum((1, day), (-1, _over(_sum((153, month), (1, 2)), 5)), (1, 1))
    return _sum((1, year), (400, era), (1, is_next_year)), _sum((1, month), (-12, is_next_year), (1, 3)), day


def _days_to(year: Formula, month: Any, day: Any = 1) -> Formula:
    """The month may be 13."""
    is_early = make("less", month, 3)
    year, month = make("subtract", year, is_early), _sum((1, month), (12, is_early), (1, -3))
    leaps = (1, _over(year, 4)), (-1, _over(year, 100)), (1, _over(year, 400))
    return _sum((365, year), *leaps, (1, _over(_sum((153, month), (1, 2)), 5)), (1, day), (1, -1 - _MARCH_OF_YEAR_0))


def _is_outside(moment: Formula, *years: str) -> Formula:
    low, high = (pd.Timestamp(year).value / 1e3 for year in years)
    return make("bitwise_or", make("less", moment, low), make("greater_equal", moment, high))


def _local(moment: Varying) -> Formula:
    x, zone = moment.formula, moment.zone
    if zone is None or (offset := zone.utcoffset(None)) is not None:
        return make("add", x, offset.total_seconds() * _SECOND) if zone and offset else x
    changes, offsets = _changes_of(zone)
    journal().refuse(_is_outside(x, *_YEARS), f"a date in {zone} outside {' to '.join(_YEARS)}")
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
    return (before + 1) * _SECOND, offsets_at(np.append(days[0], before + 1)) * _SECOND


class _Calendar:
    """Each method is the part of that name, and its range."""

    def __init__(self, moment: Varying) -> None:
        self.time = _local(moment)
        self.days = _over(self.time, _DAY)
        self.year, self.month, self.day = _civil(self.days)
        self.weekday = _within(make("add", self.days, 3), 7)
        self.thursday = _sum((1, self.days), (-1, self.weekday), (1, 3))
        self.iso_year = _civil(self.thursday)[0]
        self.length = make("subtract", _days_to(self.year, make("add", self.month, 1)), _days_to(self.year, self.month))

    def starts(self, months: int) -> Formula:
        return make(
            "bitwise_and", make("equal", self.day, 1), make("equal", _within(make("add", self.month, -1), months), 0)
        )

    def ends(self, months: int) -> Formula:
        return make("bitwise_and", make("equal", self.day, self.length), make("equal", _within(self.month, months), 0))


_Part = tuple[Callable[[_Calendar], Formula], int, int]
_TIMES: dict[str, _Part] = {
    "hour": (lambda at: _over(_within(at.time, _DAY), _HOUR), 0, 23),
    "minute": (lambda at: _over(_within(at.time, _HOUR), _MINUTE), 0, 59),
    "second": (lambda at: _over(_within(at.time, _MINUTE), _SECOND), 0, 59),
    "microsecond": (lambda at: _within(at.time, _SECOND), 0, 0),
}
_PARTS: dict[str, _Part] = {
    **_TIMES,
    "year": (lambda at: at.year, 0, 0),
    "month": (lambda at: at.month, 1, 12),
    "day": (lambda at: at.day, 1, 31),
    "quarter": (lambda at: _over(make("add", at.month, 2), 3), 1, 4),
    **dict.fromkeys(("weekday", "dayofweek", "day_of_week"), (lambda at: at.weekday, 0, 6)),
    "isoweekday": (lambda at: make("add", at.weekday, 1), 1, 7),
    **dict.fromkeys(
        ("dayofyear", "day_of_year"), (lambda at: make("subtract", at.days, _days_to(at.year, 1, 0)), 1, 366)
    ),
    **dict.fromkeys(("days_in_month", "daysinmonth"), (lambda at: at.length, 28, 31)),
    "iso_year": (lambda at: at.iso_year, 0, 0),
    **dict.fromkeys(
        ("week", "weekofyear"),
        (lambda at: _over(make("subtract", at.thursday, _days_to(at.iso_year, 1, -6)), 7), 1, 53),
    ),
    "toordinal": (lambda at: make("add", at.days, datetime.date(1970, 1, 1).toordinal()), 0, 0),
    "is_leap_year": (lambda at: make("equal", make("subtract", _days_to(at.year, 3), _days_to(at.year, 2)), 29), 0, 0),
    **{
        f"is_{period}_{side}": (partial(test, months=months), 0, 0)
        for period, months in (("month", 1), ("quarter", 3), ("year", 12))
        for side, test in (("start", _Calendar.starts), ("end", _Calendar.ends))
    },
}
_OF_DURATIONS: dict[str, Callable[[Varying], Formula]] = {
    "days": lambda x: _over(x.formula, _DAY),
    "seconds": lambda x: _over(_within(x.formula, _DAY), _SECOND),
    "total_seconds": lambda x: make("divide", x.ticks(x.formula), x.ticks(constant(_SECOND))),
}


def _part(name: str, time: Varying) -> Varying:
    if name in _OF_DURATIONS and time.dtype.kind == "m":
        return Varying(named(name, _OF_DURATIONS[name](time), time.formula), FLOAT if "_" in name else INTEGER, True)
    if time.dtype.kind != "M" or name not in _PARTS:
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
        journal().refuse(_is_outside(time.formula, *_YEARS), f"a date outside {' to '.join(_YEARS)}")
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
        months, day = _sum((1, offset.n), (-(offset.n > 0), make("less", at.day, at.length))), constant(31)
    elif is_anchored:
        months, day = _sum((1, offset.n), (offset.n <= 0, make("greater", at.day, 1))), YES
    count = _sum((12, at.year), (1, at.month), (1, months), (1, -1))
    year, month = _over(count, 12), make("add", _within(count, 12), 1)
    days = make("minimum", _days_to(year, month, day), _days_to(year, make("add", month, 1), 0))
    rest = datetime.timedelta(**sizes) / datetime.timedelta(microseconds=1)
    return Varying(
        named(f"plus {offset}", _sum((_DAY, days), (1, _within(at.time, _DAY)), (1, rest)), time.formula), MOMENT
    )


@time_rule("timestamp")
def _timestamp(method: str, time: Varying) -> Any:
    """Of a Timestamp. Python's own would read the machine's time zone."""
    if time.is_python and time.zone is None:
        raise ValueError
    return Varying(named(method, make("divide", time.formula, _SECOND), time.formula), FLOAT, is_python=True)


@time_rule("date", "normalize", "floor", "ceil", "round")
def _floor(method: str, time: Varying, freq: str = "D") -> Any:
    size = pd.Timedelta(freq if freq[0].isdigit() else f"1{freq}") / pd.Timedelta(1, "us")
    if time.zone is not None and method != "date" and time.zone.utcoffset(None) != datetime.timedelta(0):
        raise ValueError
    count = make({"ceil": "ceil", "round": "rint"}.get(method, "floor"), make("divide", _local(time), size))
    time = replace(time, formula=named(method, make("multiply", count, size), time.formula))
    return replace(time, zone=None, is_date=True) if method == "date" else time


@time_rule("tz_convert", "tz_localize")
def _zone(method: str, time: Varying, tz: Any) -> Any:
    zone = pd.Timestamp(0, tz=tz).tzinfo
    if method == "tz_convert":
        return replace(time, zone=zone)
    if zone is None or (offset := zone.utcoffset(None)) is not None:
        x = make("subtract", _local(time), offset.total_seconds() * _SECOND) if zone and offset else _local(time)
        return replace(time, formula=x, zone=zone)
    # At each change, the clocks skip or repeat some times.
    (changes, offsets), x = _changes_of(zone), time.formula
    place = make("bins", x, facts=[np.sort([changes + offsets[:-1], changes + offsets[1:]], axis=None)])
    journal().refuse(_is_outside(x, *_YEARS), f"a date in {zone} outside {' to '.join(_YEARS)}")
    journal().refuse(table(place, np.arange(2 * len(changes) + 1) % 2), f"a time that {zone} skips or repeats")
    return replace(time, formula=make("subtract", x, table(place, np.repeat(offsets, 2)[:-1])), zone=zone)


_FIELDS = {
    **{"Y": r"\d\d\d\d", "y": r"\d\d", "m": "1[0-2]|0[1-9]|[1-9]", "d": r"3[01]|[12]\d|0[1-9]|[1-9]| [1-9]"},
    **{"H": r"2[0-3]|[01]\d|\d", "I": "1[0-2]|0[1-9]|[1-9]", "M": r"[0-5]\d|\d", "S": r"6[01]|[0-5]\d|\d"},
    **{"f": "[0-9]{1,9}", "p": "am|pm", "b": "|".join(calendar.month_abbr[1:]), "B": "|".join(calendar.month_name[1:])},
}
_CODES = {"year": "Y", "month": "m", "day": "d", "hour": "H", "minute": "M", "second": "S"}
_RANGES = {"Y": (1678, 2261), "m": (1, 12), "d": (1, 31), "H": (0, 23), "M": (0, 59), "S": (0, 59)}
_UNGUESSED = ("%b-%Y", "%b %Y", "%B %Y", "%H:%M", "%H:%M:%S", "%I:%M %p")
"""Formats that pandas leaves to dateutil."""
_NO_DATES = ("", "NaT", "nat", "NAT", "nan", "NaN", "NAN")
_WORDS_OF_DATES = r"\d|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|mon|tue|wed|thu|fri|sat|sun|now|today"
_LOOSE_DATES = r"\A\s|\s\Z|\A(?:now|today)\Z|\A-\d"
_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ].*)?")


def _from_fields(fields: dict[str, Formula]) -> Formula:
    """NaN for a day that its month lacks."""
    year, month, day = fields.get("Y", constant(1900)), fields.get("m", YES), fields.get("d", YES)
    days = _days_to(year, month, day)
    is_sound = make("bitwise_and", make("less", days, _days_to(year, make("add", month, 1))), make("greater", year, 0))
    times = [
        (size, fields[code])
        for code, size in (("H", _HOUR), ("M", _MINUTE), ("S", _SECOND), ("f", 1))
        if code in fields
    ]
    return make("select", is_sound, _sum((_DAY, days), *times), NAN)


def _from_numbers(fields: dict[str, Formula]) -> Formula:
    for code, x in fields.items():
        low, high = _RANGES[code]
        is_odd = any_of([make("less", x, low), make("greater", x, high), make("less", make("floor", x), x)])
        journal().refuse(is_odd, f"a part of a date that is no whole number from {low} to {high}")
    return named("date", _from_fields(fields), *fields.values())


@rule("datetime.datetime", "datetime.date")
def _from_cells(call: Invocation, *args: Any, **kwargs: Any) -> Any:
    cells = dict(zip(_CODES, args, strict=False)) | kwargs
    fields = {_CODES[name]: as_number(column_of(cell)) for name, cell in cells.items()}
    moment = Varying(_from_numbers(fields), MOMENT, is_python=True, is_date=call.function is datetime.date)
    return call.result([_or_error(moment, "raise")])


def _in_format(text: Varying, form: str) -> tuple[Formula, Formula]:
    """The moment, and whether the text is laid out so."""
    codes, pieces = re.findall("%(.)", form), re.split("%.", form)
    if not set(codes) <= _FIELDS.keys():
        raise Untraceable(f"of a format's fields, only %{', %'.join(_FIELDS)} are compiled")
    groups = [f"({_FIELDS[code]})" for code in codes] + ["((?s:.*))"]
    pattern = "".join(
        r"\s+".join(map(re.escape, re.split(r"\s+", piece))) + group
        for piece, group in zip(pieces, groups, strict=True)
    )
    match, fields = match_of(text, rf"\A{pattern}", re.IGNORECASE), {}
    for number, code in enumerate(codes, 1):
        group = Formula("group", [match], number)
        if code in "pbB":
            words = tuple(_FIELDS[code].lower().split("|"))
            place = Formula("find", [Formula("case", [group], "lower", "", "")], words)
            fields["p" if code == "p" else "m"] = place if code == "p" else make("add", place, 1)
        elif code == "f":
            nanoseconds = Formula("slice", [Formula("concatenate", [group, Formula("literal", (), "0" * 9)])], 0, 9)
            fields[code] = make("divide", Formula("number", [nanoseconds], "int"), 1000)
            journal().refuse(make("greater", _within(fields[code], 1), 0), "a time that is finer than a microsecond")
        else:
            fields[code] = Formula("number", [group], "int")
    if "y" in fields:
        fields["Y"] = _sum((1, fields["y"]), (100, make("less", fields["y"], 69)), (1, 1900))
    if "I" in fields:
        fields["H"] = _sum((1, _within(fields["I"], 12)), (12, fields.get("p", NO)))
    journal().refuse(make("greater", fields.get("S", NO), 59), "a leap second")
    fits = make(
        "bitwise_and", took_part(match), make("equal", Formula("length", [Formula("group", [match], len(groups))]), 0)
    )
    journal().refuse(make("bitwise_and", fits, make("equal", fields.get("Y", YES), 0)), "the year 0")
    label = Formula("literal", (), form)
    return named("date", make("select", fits, _from_fields(fields), NAN), text_formula(text), label), fits


def _format_of(texts: list[str], real: Any, dayfirst: bool) -> str:
    """pandas guesses it from a batch's first text. Only a guess that no other first text would change is compiled."""
    from pandas.tseries.api import guess_datetime_format

    if all(map(_ISO.fullmatch, texts)) and not dayfirst:
        return "ISO8601"
    guesses = {guess_datetime_format(text, dayfirst=dayfirst) for text in texts}
    is_forced = any(re.match("%m.?%d" if dayfirst else "%d.?%m", guess or "") for guess in guesses)
    if len({guess and guess.replace("%B", "%b") for guess in guesses}) == 1 and not is_forced:
        for form in _UNGUESSED if None in guesses else [min(guesses, key=lambda guess: "%B" in guess)]:
            if pd.to_datetime(pd.Series(texts), format=form, errors="coerce").notna().all():
                return str(form)
    raise Untraceable("to_datetime guesses the format from each batch's first row", "Give it the format")


@rule("pandas.to_datetime", "pandas.DatetimeIndex", "pandas.Timestamp")
def _to_datetime(
    call: Invocation,
    arg: Any,
    errors: str = "raise",
    dayfirst: bool = False,
    yearfirst: bool = False,
    utc: Any = None,
    format: str | None = None,
    unit: str | None = None,
    origin: Any = "unix",
    infer_datetime_format: bool = False,
    cache: bool = True,
) -> Any:
    if isinstance(arg, StandIn) and isinstance(arg.real, pd.DataFrame):
        fields = {
            _CODES[label.lower().removesuffix("s")]: as_number(own)
            for label, own in zip(arg.real, arg.held, strict=True)
        }
        return call.result([_or_error(Varying(_from_numbers(fields), MOMENT), errors)])
    if errors == "ignore":
        raise Untraceable("with errors='ignore', one row decides the type of all", BY_BATCH)
    zone = datetime.UTC if utc else getattr(getattr(call.real, "dtype", None), "tz", None)
    if isinstance(arg, StandIn) and format in (None, "mixed") and arg.real.dtype.kind in "OU":
        cells = zip(arg.real, pd.notna(call.real), strict=True)
        format = _format_of([text for text, is_date in cells if is_date and isinstance(text, str)], call.real, dayfirst)
        is_guess = True
    else:
        is_guess = format in (None, "mixed", "ISO8601")
    years = (
        ("1678", "2262")
        if getattr(getattr(call.real, "dtype", None), "unit", None) == "ns"
        or "[ns" in str(getattr(call.real, "dtype", ""))
        else None
    )

    def parsed(ask: Ask, option: Varying) -> Any:
        if option.dtype.kind == "M":
            return Varying(option.formula, MOMENT, zone=zone if utc else option.zone, is_today=option.is_today)
        if option.dtype != TEXT and format is None:
            size, start = (
                _size_of(unit, option.formula),
                0
                if isinstance(origin, str) and origin == "unix"
                else number_like(pd.Timestamp(origin), Varying(NO, MOMENT)),
            )
            moment = Varying(_sum((size, option.formula), (1, start)), MOMENT, zone=zone)
        else:
            text = converted(lambda rows: [np.nan] * len(rows), just(option), str)
            return combined([text], ask, parsed_text)
        return in_range(moment)

    def in_range(moment: Varying) -> Varying:
        if years:
            journal().refuse(_is_outside(moment.formula, *years), "a date at the edge of what nanoseconds reach")
        return moment

    def parsed_text(text: Varying) -> Any:
        if is_guess and format in (None, "mixed", "ISO8601"):
            if not utc and zone is not None and zone.utcoffset(None) != datetime.timedelta(0):
                raise Untraceable("the rows' own offsets decide the time zone", "Pass utc=True")
            in_words = isinstance(arg, StandIn) and any(str(each).endswith(" UTC") for each in arg.real)
            iso = substituted_in(text, r" UTC\Z", "Z") if in_words else text
            read = Formula("date", [text_formula(iso)], "zone or none" if utc else "UTC" if zone else "no zone")
            is_read = make("invert", make("isinf", read))
            formula = named("date", make("select", is_read, read, NAN), text_formula(text))
        else:
            formula, is_read = _in_format(text, str(format))
        # In a function of one cell, the code may catch the error.
        if errors == "coerce" or not call.stand_ins:
            could_be_date = matching(text, _WORDS_OF_DATES if is_guess else _LOOSE_DATES, re.IGNORECASE)
            journal().refuse(
                make("bitwise_and", make("invert", is_read), could_be_date),
                "text that may be a date in another format than training's",
            )
        is_today = is_guess and format in _UNGUESSED and "%M" in str(format)
        return _or_error(in_range(Varying(formula, MOMENT, zone=zone, is_today=is_today)), errors, text)

    return cellwise(call, lambda ask, column: combined([column], ask, partial(parsed, ask)), arg)


def _or_error(moment: Varying, errors: str, text: Varying | None = None) -> Variants:
    """Given the text, a few that mean no date are no error."""
    is_gap = make("less", place_of_text(text, _NO_DATES), len(_NO_DATES)) if text else NO
    is_wrong = make("bitwise_and", make("isnan", moment.formula), make("invert", is_gap))
    return chosen(
        NO if errors == "coerce" else is_wrong, [moment, ValueError("it is no date in the format of training")]
    )


def _size_of(unit: str | None, count: Formula) -> float:
    if (size := pd.Timedelta(1, unit or "ns") / pd.Timedelta(1, "us")) < 1:
        raise Untraceable("nanoseconds are not compiled", "Give a unit")
    journal().refuse(make("less", make("floor", count), count), f"a fraction of the unit {unit!r}")
    return float(size)


@rule("datetime.strptime")
def _strptime(call: Invocation, _: Any, text: Any, form: str) -> Any:
    def parsed(option: Varying) -> Any:
        return (
            _or_error(Varying(_in_format(option, form)[0], MOMENT, is_python=True), "raise")
            if option.dtype == TEXT
            else TypeError("expected text")
        )

    return cellwise(
        call,
        lambda ask, column: combined([column], ask, parsed),
        text,
        function=lambda own: datetime.datetime.strptime(own, form),
    )


@rule("pandas.to_timedelta")
def _to_timedelta(call: Invocation, arg: Any, unit: str) -> Any:
    def duration(count: Varying) -> Varying:
        x = as_number(just(count))
        return Varying(make("multiply", x, _size_of(unit, x)), DURATION)

    return cellwise(call, lambda ask, column: combined([column], ask, duration), arg)
