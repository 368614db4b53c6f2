"""What each operation on text means, for one row. `runtime/texts.c` has them again."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from functools import cache
from numbers import Real
from typing import Any

import numpy as np

from filbert.model.ensemble import Doubles
from filbert.model.formulas.formula import Formula, in_order
from filbert.model.formulas.moments import moment_in
from filbert.model.hash_coder import hashes_of

ABSENT = object()
"""In place of the value of a key that a record lacks."""
CASES = ("lower", "upper", "title", "capitalize")
PARSERS = ("float", "int", "pandas", "early pandas")
MOST_CHARACTERS = 10_000
"""Of a cell that text operations read."""
TESTS = ("isspace", "isalpha", "isalnum", "isdecimal", "isdigit", "isnumeric")

_SPACE = " \t\n\v\f\r"
_DECIMAL = re.compile(r"([-+]?)(?=\.?[0-9])([0-9]*)\.?([0-9]*)(?:[eE]([-+]?[0-9]{1,9}))?")
_PANDAS_DIGITS = 17


def read_texts(readings: Sequence[Formula], cells: Mapping[int, Sequence[Any]]) -> Doubles:
    """(readings, rows) numbers, from the values in each input. What is no text counts as an empty one."""
    made: dict[Formula, Sequence[Any]] = {}
    n_rows = len(next(iter(cells.values())))
    for formula in in_order(readings):
        statement, facts = STATEMENTS[formula.kind], formula.facts
        if formula.kind == "literal":
            made[formula] = facts * n_rows
        elif not formula.operands:
            made[formula] = list(map(statement, cells[facts[0]]))
        else:
            facts = (_places(facts[0]),) if formula.kind == "find" else facts
            rows = list(zip(*map(made.get, formula.operands), strict=True))
            results = {row: statement(*row, *facts) for row in set(rows)}
            made[formula] = list(map(results.get, rows))
    return np.array([made[reading] for reading in readings], np.float64)


def case(text: str, method: str, characters: str, others: str) -> str:
    """pandas may leave case to Arrow, which gives others for these characters and never looks at their neighbours."""
    if not characters or text.isascii():
        return getattr(text, method)()
    return "".join(others[at] if (at := characters.find(each)) >= 0 else getattr(each, method)() for each in text)


def _digits(cell: Any) -> str:
    number = float(cell) if isinstance(cell, Real | Decimal) else math.nan
    return str(int(number)) if abs(number) < 2**53 else ""


def _strip(text: str, method: str, characters: str, test: str) -> str:
    """Of the characters given, and of those that pass a test such as `isspace`."""
    return getattr(text, method)(characters + "".join(filter(getattr(str, test), set(text)) if test else ()))


def _part(text: str, separator: str, most_splits: int, place: int) -> str:
    parts = text.split(separator, most_splits)
    return parts[place] if -len(parts) <= place < len(parts) else ""


def _number(text: str, parser: str) -> float | None:
    """As `float`, `int` or `pandas.to_numeric` reads it. None where that raises."""
    try:
        return _as_pandas_does(text, parser) if "pandas" in parser else float(int(text) if parser == "int" else text)
    except (ValueError, OverflowError):
        return None


def _as_pandas_does(text: str, parser: str) -> float:
    """Early releases gather digits in a double, and so can miss the nearest one."""
    if not text or text.lower() in ("inf", "+inf", "-inf", "infinity", "+infinity", "-infinity"):
        return float(text or "nan")
    if (found := _DECIMAL.fullmatch(text.strip(_SPACE))) is None:
        raise ValueError(text)
    if parser == "pandas":
        return float(text)
    sign, whole, fraction, power = found.groups()
    number, kept = 0.0, (whole + fraction)[:_PANDAS_DIGITS]
    for digit in kept:
        number = number * 10 + int(digit)
    exponent = int(power or 0) + len(whole) - len(kept)
    if exponent < -308:
        number, exponent = number / float(f"1e{min(-308 - exponent, 309)}"), -308
    scale = float(f"1e{abs(exponent)}")
    return math.copysign(
        (number * scale if exponent > 0 else number / scale) if number else 0, -1 if sign == "-" else 1
    )


def _places(keys: tuple[str, ...]) -> dict[str, int]:
    return {key: place for place, key in enumerate(keys)}


_compiled = cache(re.compile)

STATEMENTS: dict[str, Callable[..., Any]] = {
    "text": lambda cell: cell if isinstance(cell, str) else "",
    "digits": _digits,
    "is absent": lambda cell: cell is ABSENT,
    "literal": str,
    "case": case,
    "strip": _strip,
    "slice": lambda text, start, stop: text[start:stop],
    "reverse": lambda text: text[::-1],
    "zfill": str.zfill,
    "concatenate": str.__add__,
    "part": _part,
    "substitute": lambda text, pattern, flags, new, most: _compiled(pattern, flags).sub(lambda _: new, text, most),
    "match": lambda text, pattern, flags: _compiled(pattern, flags).search(text),
    "group": lambda match, number: (match and match[number]) or "",
    "start": lambda match, number: match.start(number) if match else -1,
    "find": lambda text, places: places.get(text, len(places)),
    "length": len,
    "compare": lambda one, other: (one > other) - (one < other),
    "count": lambda text, pattern, flags: len(_compiled(pattern, flags).findall(text)),
    "number": lambda text, parser: math.nan if (number := _number(text, parser)) is None else number,
    "is number": lambda text, parser: _number(text, parser) is not None,
    "date": moment_in,
    "hash": lambda text: hashes_of([text.encode(errors="surrogatepass")])[0],
}
