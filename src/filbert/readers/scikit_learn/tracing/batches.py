"""Calls on a value of the whole batch, such as its length. A few of them ask only whether some row meets a test."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from filbert.model.formulas.algebra import any_of
from filbert.readers.scikit_learn.tracing.holders import has_rows, series_in
from filbert.readers.scikit_learn.tracing.stand_ins import (
    Batchwide,
    ByColumn,
    invoke,
    reals,
    row_count,
    rule,
    standing_for,
    traced_in,
    unsupported,
)
from filbert.readers.scikit_learn.tracing.variants import (
    just,
)

_SIZED = ("numpy.zeros", "numpy.ones", "numpy.full", "numpy.empty", "numpy.repeat", "pandas.DataFrame", "pandas.Series")


@rule("of a batch")
def _of_batch(name: str, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """A call on what is the same for every row of a batch."""
    given = [each for each in traced_in((args, kwargs)) if isinstance(each, Batchwide)]
    if len(given) < len(list(traced_in((args, kwargs)))):
        raise unsupported(name)
    if loop_index := next((each.fault for each in given if each.real is None), None):
        raise loop_index
    first, real, method = given[0], function(*reals(args), **reals(kwargs)), name.rpartition(".")[2]
    is_size = all(each.is_row_count or each.is_index for each in given)
    if is_size and name in _SIZED and has_rows(real):
        cells = [column.to_numpy() * (0 if method == "empty" else 1) for column in series_in(real)]
        if all(len(set(map(repr, column))) == 1 or method == "empty" for column in cells):
            return standing_for(real, [just(0.0 if method == "empty" else column[0]) for column in cells])
    if is_size and (name == "builtins.len" or method == "copy"):
        return row_count() if method == "len" else first
    # There is at least one row, and any count is at least one just if some row meets its condition.
    if method in ("gt", "ge", "lt", "le", "eq", "ne") and args[0] is first:
        if len(given) == 2 and all(each.is_row_count for each in given):
            return real
        if first.compared and len(given) == 1 and method not in ("eq", "ne"):
            return replace(first.compared(method, args[1]), real=real)
        is_count = type(args[1]) in (int, bool)
        outcomes = [function(count, args[1]) for count in (0, 1, max(args[1], 2), 10**12)] if is_count else [0, 1, 0]
        if first.is_row_count and len(set(outcomes[1:])) == 1:
            return outcomes[1]
        if first.flags and len(set(outcomes[1:])) == 1 and args[1] in (0, 1):
            if np.ndim(real) and outcomes[1] and not first.is_all:
                return Batchwide(real, first.fault, flags=first.flags)
            if not np.ndim(real):
                return outcomes[bool(first)]
    keeps_flags = method in (
        "values",
        "to_numpy",
        "int",
        "item",
        *["len", "list", "sorted"] * isinstance(first.real, set | list),
        *(["all"] if first.is_all else ["any", "sum", "max"]),
    )
    if keeps_flags and first.flags is not None and len(given) == 1:
        flags = first.flags if np.ndim(real) else [any_of(first.flags)]
        return Batchwide(real, first.fault, flags=flags, is_all=first.is_all)
    if method == "getitem" and first.flags is not None and args[1] is first:
        return function(args[0], first.used())
    if (rows := first.distinct) is not None and len(given) == 1 and args[0] is first:
        if method in ("set", "list", "tolist"):
            return replace(first, real=real)
        if method in ("sub", "difference", "le", "issubset") and isinstance(first.real, set):
            is_known = invoke(".isin", pd.Series.isin, rows, list(args[1]))
            flags = invoke(".all", pd.Series.all, is_known).flags
            return Batchwide(real, first.fault, flags=flags, is_all=isinstance(real, bool))
    if first.mask is not None and len(given) == 1 and method in ("getitem", "take"):
        # `np.where(mask)` has the rows' places, and then the columns'.
        if isinstance(first.real, tuple) and args[0] is first:
            return replace(first, real=real, is_of_columns=args[1] == 1)
        if first.is_of_columns and np.ndim(args[0]) == 1 and first.mask.real.shape[1:] == np.shape(args[0]):
            return ByColumn(args[0])
    if method == "bool":
        return bool(first)
    return Batchwide(real, first.fault)
