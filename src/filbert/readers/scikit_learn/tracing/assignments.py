"""Calls that change a frame or an array in place."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from filbert.readers.scikit_learn.tracing.calls import MACROS, call
from filbert.readers.scikit_learn.tracing.conversions import as_converted
from filbert.readers.scikit_learn.tracing.holders import dtypes_of
from filbert.readers.scikit_learn.tracing.journal import Untraceable, journal
from filbert.readers.scikit_learn.tracing.layouts import (
    condition_of,
    length_of,
    mask_in,
    moved,
)
from filbert.readers.scikit_learn.tracing.loop_indices import is_at_loop_index, write_at_loop_index
from filbert.readers.scikit_learn.tracing.stand_ins import (
    Accessor,
    Batchwide,
    ByColumn,
    Invocation,
    Lane,
    RowStandIn,
    StandIn,
    invoke,
    reals,
    rule,
    spoil,
    standing_for,
    with_masks,
)
from filbert.readers.scikit_learn.tracing.variants import chosen, just, truth_of


def _setitem(target: Any, key: Any, value: Any) -> None:
    if isinstance(target, RowStandIn):
        target[key] = value
        return
    if is_at_loop_index(key):
        if (
            isinstance(target, Accessor)
            and target.name in ("loc", "at")
            and isinstance(key, tuple)
            and key[1] not in target.owner.real
        ):
            _setitem(target.owner, key[1], None if isinstance(value, str) else np.nan)
        write_at_loop_index(target, key, value)
        return
    if isinstance(value, ByColumn):
        for place, own in enumerate(value):
            _setitem(target, (with_masks(key)[:, place], place), own)
        return
    accessor, rows = (target.name, target.owner) if isinstance(target, Accessor) else ("", target)
    if not isinstance(rows, StandIn):
        raise Untraceable(
            f"it puts the rows' values into a {type(rows).__name__} of its own", "Start from a copy of the rows"
        )
    key = with_masks(key)
    picked, is_pandas = getattr(value, "chosen_rows", None), isinstance(rows.real, pd.Series | pd.DataFrame)

    def assign(real: Any, key: Any, value: Any, only: Any = picked and picked[1]) -> Any:
        (getattr(real, accessor) if accessor else real)[key] = value if only is None else value[only]
        return real

    mask, whole = mask_in(key, rows, bool(accessor))
    if picked:
        is_aligned = mask is not None and condition_of(mask) is picked[0]
        if not (is_aligned or (is_pandas and hasattr(value.real, "index"))):
            raise Untraceable("it assigns one selection of rows to another")
        value = StandIn(
            value.real, [Lane(own if is_aligned else chosen(picked[0], [np.nan, own])) for own in value.held]
        )

    @rule("operator.setitem")
    def assigned(call: Invocation, *_: Any) -> Any:
        if mask is not None and mask.real.ndim == 2:
            if isinstance(value, StandIn):
                raise Untraceable("it assigns an array to single cells", "Use where")
            return call.result(
                [chosen(truth_of(holds), [own, value]) for holds, own in zip(mask.held, rows.held, strict=True)]
            )
        every = Invocation(
            call.name, lambda real, key, value: assign(real.copy(), key, value, None), call.args, {}, call.real
        )
        columns = moved(every, rows, whole, value).held
        if not is_pandas:
            columns = as_converted(StandIn(call.real.astype(object), list(map(Lane, columns))), dtypes_of(call.real))
        if mask is not None:
            pairs = zip([*rows.held, *[just(np.nan)] * len(columns)], columns, strict=False)
            columns = [
                old
                if old[:2] == new[:2]
                else chosen(condition_of(mask), [old, new])._replace(finds_categories=old.finds_categories)
                for old, new in pairs
            ]
        return call.result(columns)

    result = invoke("operator.setitem", lambda real, key, value: assign(real.copy(), key, value), rows, key, value)
    assign(*reals((rows, key, value)))
    _adopt(rows, result, bool(accessor) or mask is not None or not isinstance(rows.real, pd.DataFrame))


def _adopt(rows: StandIn, result: Any, is_written: bool) -> None:
    """After a change in place. What is written into a column is seen through its views; a new column is not."""
    if not isinstance(result, StandIn):
        rows.lanes = standing_for(rows.real, [just(np.nan)] * len(dtypes_of(rows.real))).lanes
        if isinstance(result, Batchwide):
            result.used()
        return
    old = {(lane.column.index, *map(repr, lane.column.options)): lane for lane in rows.lanes}
    if is_written and len(result.lanes) >= len(rows.lanes):
        for lane, column in zip(rows.lanes, result.held, strict=False):
            if not isinstance(rows.real, np.ndarray) and column[:2] != lane.column[:2]:
                # Whether pandas copies the column first depends on what else refers to it.
                views = [own for own in journal().borrowed if own not in rows.lanes and own.column == lane.column]
                spoil(views, "it changes a column whose array it has kept")
            lane.column = column
        rows.lanes = rows.lanes + result.lanes[len(rows.lanes) :]
    else:
        rows.lanes = [old.pop((own.index, *map(repr, own.options)), Lane(own)) for own in result.held]
    rows.dummies = result.dummies


def _in_place(name: str, function: Callable[..., Any], rows: StandIn, *args: Any, **kwargs: Any) -> None:
    result = invoke(name, function, rows, *args, **kwargs)
    function(*reals((rows, *args)), **reals(kwargs), inplace=True)
    _adopt(rows, result, name not in (".drop", ".rename", ".sort_index"))


def _augmented(name: str, target: Any, value: Any) -> Any:
    if isinstance(target, RowStandIn):
        raise Untraceable("it changes a whole row in place")
    result = getattr(operator, f"__{name}__")(target, value)
    if not isinstance(target, StandIn):
        return result
    target.real = getattr(operator, f"__i{name}__")(target.real, reals(value))
    _adopt(target, standing_for(target.real, result.held), True)
    return target


def _change(method: str, rows: StandIn, *args: Any, **kwargs: Any) -> Any:
    """For a method that changes a frame's columns."""

    def changed(real: Any, *args: Any, **kwargs: Any) -> Any:
        getattr(real := real.copy(), method)(*args, **kwargs)
        return real

    taken = rows[args[0]] if method == "pop" else None
    result = invoke(".copy", changed, rows, *args, **kwargs)
    getattr(rows.real, method)(*reals(args), **reals(kwargs))
    _adopt(rows, result, False)
    return taken


def _assign(rows: StandIn, /, **columns: Any) -> StandIn:
    rows = rows.duplicate()
    for label, value in columns.items():
        _setitem(rows, label, call(value, rows) if callable(value) else value)
    return rows


def _set_index(rows: StandIn, keys: Any, drop: bool = True, inplace: bool = False) -> Any:
    if isinstance(keys, Batchwide | list):
        made = invoke(".set_index", pd.DataFrame.set_index, rows, keys, drop=drop)
        if inplace:
            raise Untraceable("set_index is compiled in place only for one column")
        if isinstance(keys, list) and len(keys) > 1 and not rows.chosen_rows:
            made.labels = call(pd.MultiIndex.from_frame, rows[keys])
        return made
    rows, is_label = rows if inplace else rows.duplicate(), not isinstance(keys, StandIn)
    call(setattr, rows, "index", (_change("pop", rows, keys) if drop else rows[keys]) if is_label else keys)
    return None if inplace else rows


def _dropna(rows: StandIn, *args: Any, **kwargs: Any) -> Any:
    if isinstance(rows.real, pd.Series) and not (args or kwargs):
        return rows[call(pd.notna, rows)]
    return invoke(".dropna", type(rows.real).dropna, rows, *args, **kwargs)


MACROS |= {
    ".dropna": _dropna,
    "inplace": _in_place,
    "operator.setitem": _setitem,
    "operator.delitem": partial(_change, "__delitem__"),
    **{
        f"operator.i{name}": partial(_augmented, name)
        for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or")
    },
    **{f".{method}": partial(_change, method) for method in ("insert", "pop")},
    ".assign": _assign,
    ".set_index": _set_index,
    ".items": lambda rows: [(label, rows[label]) for label in rows.real.columns],
    ".keys": StandIn.keys,
    ".info": lambda rows, *args, **kwargs: None,
    ".pipe": lambda rows, function, *args, **kwargs: call(function, rows, *args, **kwargs),
    "builtins.len": length_of,
}
