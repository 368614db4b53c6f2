"""Python objects as numbers and codes, whether they come from dicts or from a column of objects."""

import sys
from collections.abc import Sequence
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.errors import InputError, listed
from filbert.model import Model
from filbert.model.categories import NA, Coder

_PLAIN = frozenset((float, int, bool, type(None)))
_USUAL = _PLAIN | {str}
_NUMBERS = (Real, Decimal, np.bool_)


def pandas_null() -> Any:
    """`pandas.NA`, which no cell can be unless pandas has been imported."""
    return getattr(sys.modules.get("pandas"), "NA", None)


def is_gap(cell: Any) -> bool:
    return cell is None or cell is pandas_null() or type(cell) is type(NA) or (is_number(type(cell)) and cell != cell)


def as_numbers(cells: Sequence[Any]) -> NDArray[np.float64]:
    """An error's message follows the name of the column."""
    try:
        return np.array(cells if _PLAIN.issuperset(map(type, cells)) else list(map(_as_number, cells)), np.float64)
    except OverflowError:
        raise InputError("holds a number too large for a float64") from None


def is_number(kind: type) -> bool:
    """NumPy counts its durations among the integers."""
    return kind is not np.timedelta64 and issubclass(kind, _NUMBERS)


def check_kinds(values: Sequence[Any], coder: Coder) -> set[type]:
    """Refuses what no category can be, and gives the types that there are."""
    kinds = set(map(type, values))
    for kind in () if kinds <= _USUAL or coder.is_date else kinds - _USUAL - {type(pandas_null())}:
        if not (is_number(kind) or issubclass(kind, str) or (issubclass(kind, bytes) and takes_bytes(coder))):
            came = _described(next(value for value in values if type(value) is kind))
            raise InputError(f"holds {came}; expected text or numbers")
    return kinds


def read_na(coder: Coder) -> Any:
    """The value to look up for `pandas.NA`, in a column where scikit-learn finds it as it is."""
    if coder.rule.refuses_na:
        raise InputError("holds pandas.NA, which only some of its steps take for a gap; use NaN")
    return coder.na


def takes_bytes(coder: Coder) -> bool:
    """As CatBoost does."""
    return coder.is_open and coder.is_text


def _as_number(cell: Any) -> float | None:
    if is_number(type(cell)):
        return float(cell)
    if is_gap(cell):
        return None
    if isinstance(cell, str):
        raise InputError(f"holds text, {cell!r:.60}, but the model knows no categories for it; expected numbers")
    raise InputError(f"holds {_described(cell)}; expected numbers")


def raw_codes(cells: Sequence[Any], coder: Coder, place: int, model: Model) -> Sequence[Any] | NDArray[np.float64]:
    """For the values of dicts, each of which has a type of its own to get wrong."""
    kinds = set(map(type, cells))
    is_usual = kinds <= _USUAL and not (coder.has_large_integers and float in kinds)
    if is_usual and None not in (codes := list(map(coder.usual_codes.get, cells))):
        return codes
    check_kinds(cells, coder)
    null = pandas_null()
    values = [coder.null if cell is None or cell is null else cell for cell in cells]
    if others := {kind for kind in kinds if not (coder.is_date or issubclass(kind, _kinds_taken(coder)))}:
        for cell in cells:
            if type(cell) in others and not is_gap(cell):
                raise wrong_kind(_described(cell), coder)
    return model.features.settled(place, coder, coder.code_values(values), values.__getitem__, model.library)


def wrong_kind(came: str, coder: Coder) -> InputError:
    if coder.rule.is_free_text:
        return InputError(f"holds {came}; expected text, as in training")
    if not coder.known:
        return InputError(f"holds {came}; expected text or numbers")
    return InputError(f"holds {came}, but its categories in training were {listed(coder.known)}")


def takes_one_kind(coder: Coder) -> bool:
    """Whether its categories are all text, or all numbers."""
    if coder.is_open:
        return not coder.is_text
    return coder.rule.is_free_text or not (coder.is_mixed or all(map(is_gap, coder.known)))


def _kinds_taken(coder: Coder) -> tuple[type, ...]:
    if not takes_one_kind(coder):
        return (str, bytes, *_NUMBERS)
    return (str,) if coder.is_text else _NUMBERS


def _described(cell: Any) -> str:
    return f"the {type(cell).__name__} {cell!r:.60}"


def wrong_type(kind: Any) -> InputError:
    return InputError(f"has type {kind!s:.100}; expected numbers, text or categories of those")
