"""`apply`, `map` and their like, which call a function for each cell, row or column."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from filbert.readers.scikit_learn.tracing import reductions
from filbert.readers.scikit_learn.tracing.branches import by_row
from filbert.readers.scikit_learn.tracing.calls import MACROS, call
from filbert.readers.scikit_learn.tracing.cellwise import cellwise, one_by_one
from filbert.readers.scikit_learn.tracing.conversions import converted, formatted, joined
from filbert.readers.scikit_learn.tracing.holders import dtypes_of, has_rows
from filbert.readers.scikit_learn.tracing.journal import Untraceable, journal
from filbert.readers.scikit_learn.tracing.loops import frame_loop, items_of
from filbert.readers.scikit_learn.tracing.selections import by_key, gaps_in, keys_in, stepwise
from filbert.readers.scikit_learn.tracing.stand_ins import (
    RULES,
    Invocation,
    RowStandIn,
    StandIn,
    as_cell,
    column_of,
    lanes_seen_by_row,
    rule,
    standing_for,
    traced_in,
)
from filbert.readers.scikit_learn.tracing.variants import (
    OBJECT,
    Ask,
    Several,
    Variants,
    Varying,
    chosen,
    example_of,
    just,
    typed,
)


def _of_cells(function: Callable[..., Any], *columns: Variants) -> Variants:
    result = by_row(lambda: [column_of(call(function, *(as_cell(typed(column, OBJECT)) for column in columns)))])
    return result[0] if result else just(np.nan)


@rule(".map", ".applymap")
def _map(invocation: Invocation, rows: StandIn, arg: Any = None, na_action: Any = None, func: Any = None) -> Any:
    function = func if arg is None else arg
    if isinstance(edges := getattr(function, "index", None), pd.IntervalIndex) and rows.real.dtype.kind in "iuf":
        return cellwise(invocation, partial(stepwise, edges=np.append(edges.left, edges.right)), rows)
    if isinstance(function, Mapping | pd.Series):
        return cellwise(invocation, partial(by_key, keys=keys_in(function)), rows)

    def mapped(dtype: Any, ask: Ask, column: Variants) -> Variants:
        if na_action is None and not isinstance(dtype, pd.CategoricalDtype):
            return _of_cells(function, column)
        # pandas says what becomes of the gaps that it may skip.
        is_missing = gaps_in(column)
        result = by_row(
            lambda: (
                [just(ask([(np.nan,)])[0])]
                if as_cell(chosen(is_missing, [False, True]))
                else [_of_cells(function, column)]
            )
        )
        return result[0] if result else just(np.nan)

    dtypes = iter(dtypes_of(rows.real))
    return cellwise(invocation, lambda ask, column: mapped(next(dtypes), ask, column), rows)


@rule("numpy.vectorize")
def _vectorize(invocation: Invocation, function: Any, *operands: Any) -> Any:
    def mapped(_: Ask, *columns: Variants) -> Variants:
        column = _of_cells(function.pyfunc, *columns)
        if function.otypes is not None:
            return converted(one_by_one(invocation.real.dtype.type), column, invocation.real.dtype)
        if len(_kinds_in(column)) > 1 and not _are_whole(column):
            raise Untraceable("numpy.vectorize takes the type of all results from the batch's first", "Give it otypes")
        return column

    return cellwise(invocation, mapped, *operands)


def _kinds_in(column: Variants) -> set[str]:
    return {np.asarray(example_of(each)).dtype.kind for each in column.options}


def _are_whole(column: Variants) -> bool:
    return all(type(each) in (int, float) and each % 1 == 0 for each in column.options)


@rule(".apply", ".transform", ".agg", ".aggregate")
def _apply(
    invocation: Invocation, rows: StandIn, func: Any, axis: Any = 0, args: Sequence[Any] = (), **kwargs: Any
) -> Any:
    def kept(argument: Any) -> Any:
        return journal().watch(argument, "an argument of apply") if journal().decide else argument

    raw, _ = kwargs.pop("raw", False), kwargs.pop("result_type", None)
    if axis in (1, "columns") and all(_reduction_in(each) for each in np.ravel([func])):
        parts = [call(call(getattr, rows, _reduction_in(each)), axis=1) for each in np.ravel([func])]
        return invocation.result([part.held[0] for part in parts])
    if isinstance(func, str) and isinstance(getattr(np, func, None), np.ufunc):
        func = getattr(np, func)
    if not callable(func):
        raise invocation.unsupported()
    function = partial(lambda own: call(func, own, *map(kept, args), **{key: kept(kwargs[key]) for key in kwargs}))
    if isinstance(func, np.ufunc):
        return invocation.result(function(rows).held)
    if isinstance(rows.real, pd.Series) and np.ndim(invocation.real) == 2:
        return _of_rows(invocation, rows, lambda row: function(row[0]), True)
    if isinstance(rows.real, pd.Series):
        return _map(invocation, rows, function)
    if axis in (1, "columns"):
        return _of_rows(invocation, rows, function, raw)
    parts = [
        function(call(operator.getitem, call(getattr, rows, "iloc"), (slice(None), at)))
        for at in range(len(rows.lanes))
    ]
    if not has_rows(invocation.real) and np.ndim(invocation.real) == 1 and next(traced_in(parts), None) is None:
        return pd.Series(parts, invocation.real.index)
    if not all(isinstance(part, StandIn) for part in parts):
        raise next((part.fault for part in parts if hasattr(part, "fault")), invocation.unsupported())
    return invocation.result([part.held[0] for part in parts])


def _reduction_in(function: Any) -> str:
    name = function if isinstance(function, str) else ""
    return str(name) if name in reductions.NAMES else ""


@rule("numpy.apply_along_axis")
def _along_axis(invocation: Invocation, func1d: Any, axis: int, arr: StandIn) -> Any:
    if axis not in (1, -1) or arr.is_transposed:
        raise invocation.unsupported()
    return _of_rows(invocation, arr, partial(call, func1d), True)


def _of_rows(invocation: Invocation, rows: StandIn, function: Callable[[Any], Any], is_raw: bool) -> Any:
    """A row has the dtype that all its columns have in common."""
    columns = [typed(column, np.asarray(rows.real).dtype) for column in rows.held]
    labels = range(len(columns)) if is_raw else rows.real.columns
    lanes = lanes_seen_by_row(rows, labels)

    def run() -> list[Variants]:
        result = function(RowStandIn(dict(zip(labels, map(as_cell, columns), strict=True)), is_raw, lanes))
        if np.ndim(invocation.real) == 1:
            return [column_of(result)]
        if hasattr(result, "keys") and not getattr(result, "is_array", False):
            if set(result.keys()) != set(invocation.real.columns):
                raise Untraceable("the function gives some rows other columns than others", "Give each row all of them")
            result = [result[label] for label in invocation.real.columns]
        return list(map(column_of, result))

    made = by_row(run) or [just(np.nan)] * len(dtypes_of(invocation.real))
    kinds = [_kinds_in(column) for column in made] if invocation.name == "numpy.apply_along_axis" else []
    if {"f"} not in kinds and any("U" in own or len(own) > 1 for own in kinds) and not all(map(_are_whole, made)):
        raise Untraceable("apply_along_axis takes the type of all results from the batch's first", "Return floats")
    return invocation.result(made)


def _as_list(rows: StandIn) -> Any:
    if (matrix := items_of(rows)) is not None:
        return matrix
    boxed = call(call(getattr, rows, "astype"), object)
    is_flat = boxed.real.ndim == 1 and not rows.chosen_rows
    return replace(standing_for(np.array(boxed.real), boxed.held) if is_flat else boxed, is_list=True)


def _of_lists(of_text: Any, function: Callable[..., Any], invocation: Invocation, rows: StandIn, *args: Any) -> Any:
    """For a method of `.str` that also takes lists. `of_text` is its rule otherwise."""
    options, is_slice = rows.held[0].options, any(isinstance(each, slice) for each in args)
    is_split = any(isinstance(each, Varying) and each.is_list for each in options) and (is_slice or not of_text)
    if is_split or any(isinstance(each, Several) for each in options):
        return _map(
            invocation,
            rows,
            lambda items: (
                function(items, *args) if items is not None and call(isinstance, items, list | tuple | str) else np.nan
            ),
        )
    if of_text is None:
        raise invocation.unsupported()
    return of_text(invocation, rows, *args)


def _item_or_gap(items: Any, key: Any) -> Any:
    return items[key] if isinstance(key, slice) or -len(items) <= key < len(items) else np.nan


_OF_LISTS: dict[str, Callable[..., Any]] = {
    ".str.getitem": _item_or_gap,
    ".str.len": len,
    ".str.join": lambda items, separator: joined(separator, list(items)),
}
RULES.update({name: partial(_of_lists, RULES.get(name), function) for name, function in _OF_LISTS.items()})


MACROS |= {
    "str.join": joined,
    "str.format": formatted,
    ".iterrows": partial(frame_loop, as_tuples=False),
    ".itertuples": partial(frame_loop, as_tuples=True),
    **dict.fromkeys((".tolist", ".to_list"), _as_list),
}
