"""Calls on one row, which is a series or an array of cells."""

from collections.abc import Callable
from functools import partial
from numbers import Real
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from filbert.readers.scikit_learn.tracing.calls import call
from filbert.readers.scikit_learn.tracing.journal import Untraceable
from filbert.readers.scikit_learn.tracing.stand_ins import RowStandIn, column_of, rule, traced_in, unsupported
from filbert.readers.scikit_learn.tracing.variants import example_of

_REDUCTIONS = ("sum", "mean", "min", "max", "prod", "std", "var", "median")
_OPERATORS = ("add", "sub", "mul", "truediv", "pow", "neg", "abs", "lt", "le", "gt", "ge", "eq", "ne")
_GAP_TESTS = ("isna", "isnull", "notna", "notnull")


def attribute_of(row: RowStandIn, name: str) -> Any:
    cells = row.cells
    if not hasattr(np.ndarray if row.is_array else pd.Series, name):
        named = {} if row.is_array else {str(label): cell for label, cell in cells.items()}
        return getattr(SimpleNamespace(**named), name)
    if name in _REDUCTIONS:
        return partial(_reduced, row, name, not row.is_array, int(not row.is_array))
    if name in _GAP_TESTS:
        return partial(call, getattr(pd, name), row)
    match name:
        case "get" | "keys" | "items":
            return getattr(cells, name)
        case "any" | "all" if all(isinstance(each, bool | np.bool_) for each in _examples(row)):
            return lambda: _reduced(row, "sum", False) >= (1 if name == "any" else len(cells))
        case "loc" | "at":
            return row
        case "iloc" | "values":
            return RowStandIn(dict(enumerate(row)), name == "values", is_window=True)
        case "index":
            return list(cells)
        case "copy":
            return lambda: RowStandIn(dict(cells), row.is_array)
        case "tolist" | "to_dict":
            return lambda: list(row) if name == "tolist" else dict(cells)
    raise Untraceable(f"of a row, {name} is not compiled", "Call it on the frame, with axis=1")


def _examples(*values: Any) -> list[Any]:
    """One for each option of each cell."""
    cells = (cell for value in values for cell in (value if isinstance(value, RowStandIn) else [value]))
    return [example_of(each) for cell in cells for each in column_of(cell).options]


def _are_numbers(*values: Any) -> bool:
    return all(isinstance(each, Real | np.bool_) for each in _examples(*values))


def _reduced(row: RowStandIn, name: str, skips_gaps: bool, ddof: int = 0) -> Any:
    if any(isinstance(each, str) for each in _examples(row)):
        raise Untraceable(f"{name} across a row is compiled only for numbers")
    options = {"ddof": ddof} if name in ("std", "var") else {}
    return call(getattr(np, "nan" * skips_gaps + name), list(row), **options)


@rule("of a row")
def _of_row(name: str, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    row = next(each for each in traced_in((args, kwargs)) if isinstance(each, RowStandIn))
    package, _, method = name.rpartition(".")
    is_alone = len(args) == 1 and args[0] is row
    if kwargs:
        raise unsupported(name, True)
    if name == "pandas.Series" and is_alone:
        return RowStandIn(dict(row.cells), is_window=True)
    if name == "operator.contains" and args[0] is row:
        return any(cell == args[1] for cell in row) if row.is_array else args[1] in row.cells
    if package == "numpy" and is_alone and (plain := method.removeprefix("nan")) in _REDUCTIONS:
        # NumPy leaves all but the median to a series' own method.
        return _reduced(row, plain, plain != method or not (row.is_array or plain == "median"))
    is_arithmetic = isinstance(function, np.ufunc) or (package in ("operator", "builtins") and method in _OPERATORS)
    is_test = (package == "pandas" and method in _GAP_TESTS) or (method in ("eq", "ne") and isinstance(args[-1], str))
    rows = [each for each in args if isinstance(each, RowStandIn)]
    if not (is_test or (is_arithmetic and _are_numbers(*args))) or any(each.keys() != row.keys() for each in rows):
        raise unsupported(name, True)
    cells = {
        label: call(function, *(each.cells[label] if isinstance(each, RowStandIn) else each for each in args))
        for label in row.cells
    }
    return RowStandIn(cells, all(each.is_array for each in rows))


@rule("array of cells")
def _array_of(cells: Any) -> RowStandIn:
    if not _are_numbers(*cells) or not any(all(isinstance(each, float) for each in _examples(own)) for own in cells):
        raise Untraceable("an array of a row's cells is compiled only if it holds floats", "Use a list")
    return RowStandIn({place: call(np.float64, cell) for place, cell in enumerate(cells)}, True)
