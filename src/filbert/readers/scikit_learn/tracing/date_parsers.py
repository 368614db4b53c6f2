"""Making dates and durations, of text or of numbers."""

import calendar
import datetime
import re
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from filbert.model.formulas.algebra import NAN, NO, YES, any_of, constant, make, named
from filbert.model.formulas.formula import Formula
from filbert.readers.scikit_learn.tracing.calendars import (
    DAY,
    HOUR,
    MINUTE,
    SECOND,
    days_to,
    is_outside,
    remainder,
    total_of,
)
from filbert.readers.scikit_learn.tracing.cellwise import cellwise
from filbert.readers.scikit_learn.tracing.conversions import as_number, converted
from filbert.readers.scikit_learn.tracing.journal import BY_BATCH, Untraceable, journal
from filbert.readers.scikit_learn.tracing.stand_ins import Invocation, StandIn, column_of, rule
from filbert.readers.scikit_learn.tracing.strings import match_of, matching, substituted_in, took_part
from filbert.readers.scikit_learn.tracing.variants import (
    DURATION,
    MOMENT,
    TEXT,
    Ask,
    Variants,
    Varying,
    chosen,
    combined,
    just,
    number_like,
    place_of_text,
    text_formula,
)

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
_END_OF_9999 = 253402300800 * SECOND
_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ].*)?")


def _from_fields(fields: dict[str, Formula]) -> Formula:
    """NaN for a day that its month lacks."""
    year, month, day = fields.get("Y", constant(1900)), fields.get("m", YES), fields.get("d", YES)
    days = days_to(year, month, day)
    is_sound = make("bitwise_and", make("less", days, days_to(year, make("add", month, 1))), make("greater", year, 0))
    times = [
        (size, fields[code]) for code, size in (("H", HOUR), ("M", MINUTE), ("S", SECOND), ("f", 1)) if code in fields
    ]
    return make("select", is_sound, total_of((DAY, days), *times), NAN)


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
            journal().refuse(make("greater", remainder(fields[code], 1), 0), "a time that is finer than a microsecond")
        else:
            fields[code] = Formula("number", [group], "int")
    if "y" in fields:
        fields["Y"] = total_of((1, fields["y"]), (100, make("less", fields["y"], 69)), (1, 1900))
    if "I" in fields:
        fields["H"] = total_of((1, remainder(fields["I"], 12)), (12, fields.get("p", NO)))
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
            moment = Varying(total_of((size, option.formula), (1, start)), MOMENT, zone=zone)
            is_far = make("greater", make("absolute", moment.formula), _END_OF_9999 if size >= SECOND else 2**53)
            journal().refuse(is_far, f"too large a count for the unit {unit!r}")
        else:
            text = converted(lambda rows: [np.nan] * len(rows), just(option), str)
            return combined([text], ask, parsed_text)
        return in_range(moment)

    def in_range(moment: Varying) -> Varying:
        if years:
            journal().refuse(is_outside(moment.formula, *years), "a date at the edge of what nanoseconds reach")
        return moment

    def parsed_text(text: Varying) -> Any:
        if is_guess and format in (None, "mixed", "ISO8601"):
            if dayfirst:
                raise Untraceable("with dayfirst, to_datetime guesses each text's format", "Give it the format")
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


@rule("ISO date")
def _from_iso(text: Varying, dtype: np.dtype[Any]) -> Variants:
    read = Formula("date", [text_formula(text)], "no zone")
    formula = named("date", make("select", make("isinf", read), NAN, read), text_formula(text))
    journal().refuse(is_outside(formula, "1678", "2262"), "a date at the edge of what nanoseconds reach")
    return _or_error(Varying(formula, dtype), "raise", text)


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
def _to_timedelta(call: Invocation, arg: Any, unit: str | None = None, errors: str = "raise") -> Any:
    def duration(count: Varying) -> Any:
        if count.dtype.kind == "m" and not count.is_clock:
            return count
        if count.dtype == TEXT and call.stand_ins:
            match = match_of(count, r"\A([0-9]{1,2}):([0-5][0-9]):([0-5][0-9])\Z")
            fields = [Formula("number", [Formula("group", [match], at)], "int") for at in (1, 2, 3)]
            total = total_of(*zip((HOUR, MINUTE, SECOND), fields, strict=True))
            made = Varying(named("duration", total, text_formula(count)), DURATION)
            return chosen(took_part(match), [ValueError("only HH:MM:SS is compiled"), made])
        x = as_number(just(count))
        return Varying(make("multiply", x, _size_of(unit, x)), DURATION)

    return cellwise(call, lambda ask, column: combined([column], ask, duration), arg)
