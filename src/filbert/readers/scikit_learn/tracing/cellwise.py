"""Takes a rule for one column through a call on frames, arrays or cells, and gives it the real call to ask."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from filbert.readers.scikit_learn.tracing.holders import dtypes_of
from filbert.readers.scikit_learn.tracing.journal import Untraceable
from filbert.readers.scikit_learn.tracing.stand_ins import (
    Invocation,
    StandIn,
    as_cell,
    column_of,
    invoke,
    option_taken,
    shown,
    substituted,
    traced_in,
)
from filbert.readers.scikit_learn.tracing.variants import Ask, Variants, Varying, expanded, is_gap, is_same, just


class Operand(NamedTuple):
    column: Variants
    dtype: Any = None
    """None for a scalar."""
    holder: Any = None
    """The real object that it is a column of."""


def cellwise(
    call: Invocation,
    rule: Callable[..., Variants],
    *operands: Any,
    function: Callable[..., Any] | None = None,
    by_rows: bool = False,
    in_frames: bool = False,
) -> Any:
    """`rule` is given a way to ask `function`, and each operand's column. By default those are the first arguments.

    `by_rows` lets a series go with each column of a frame. With `in_frames`, a frame's column is asked as a frame.
    """
    if len(list(traced_in((call.args, call.kwargs)))) > len(list(traced_in(operands))):
        if not call.stand_ins and len(operands) == 1 and operands[0] is call.args[0]:
            rest, named = substituted(
                (call.args[1:], call.kwargs), lambda cell: option_taken(expanded(column_of(cell)))
            )
            if not any(isinstance(each, Varying) for each in (*rest, *named.values())):
                return invoke(call.name, call.function, operands[0], *rest, **named)
        raise Untraceable(f"{shown(call.name)} is compiled only with arguments that are the same for every row")
    function = function or (lambda *own: call.function(*own, *call.args[len(own) :], **call.kwargs))
    if not call.stand_ins:
        return as_cell(rule(one_by_one(function), *map(column_of, operands)))
    results = []
    for place, parts in enumerate(zip(*(_spread(each, call.real, by_rows) for each in operands), strict=True)):
        is_framed = in_frames and isinstance(call.real, pd.DataFrame)
        own = partial(_in_frame, function, call.real.columns[place]) if is_framed else function
        results.append(rule(together(own, parts), *(part.column for part in parts)))
    return call.result(results)


def _in_frame(function: Callable[..., Any], label: Any, cells: Any) -> Any:
    return function(cells.to_frame(label)).iloc[:, 0]


def operands_in(rows: StandIn) -> list[Operand]:
    return [Operand(*pair, rows.real) for pair in zip(rows.held, dtypes_of(rows.real), strict=True)]


def one_by_one(function: Callable[..., Any]) -> Ask:
    def answer(row: Sequence[Any]) -> Any:
        try:
            return function(*row)
        except Exception as error:
            return error

    return lambda rows: list(map(answer, rows))


def together(function: Callable[..., Any], operands: Sequence[Operand]) -> Ask:
    def answers(rows: list[tuple[Any, ...]]) -> list[Any]:
        given = (
            _held(values, operand, len(rows) == 1)
            for operand, values in zip(operands, zip(*rows, strict=True), strict=True)
        )
        result = function(*given)
        return list(getattr(result, "array", result))

    def apart(rows: list[tuple[Any, ...]]) -> list[Any]:
        """A gap can change how pandas holds its neighbours."""
        found: dict[int, Any] = {}
        for has_gap in False, True:
            if places := [at for at, row in enumerate(rows) if any(map(is_gap, row)) == has_gap]:
                found.update(zip(places, by_halves(answers, [rows[at] for at in places]), strict=True))
        return [found[at] for at in range(len(rows))]

    return apart


def by_halves(answers: Callable[[list[Any]], list[Any]], questions: list[Any]) -> list[Any]:
    """An error is the answer to just the questions that cause it."""
    try:
        return answers(questions)
    except Exception as error:
        half = len(questions) // 2
        return by_halves(answers, questions[:half]) + by_halves(answers, questions[half:]) if half else [error]


def as_series(values: Sequence[Any], dtype: Any, may_widen: bool = True) -> Any:
    """In that dtype if it holds them. Otherwise as pandas would make a column of them."""
    objects = pd.Series(list(values), dtype=object)
    try:
        series = objects.astype(object if getattr(dtype, "kind", None) == "U" else dtype)
        if dtype == np.dtype(object) or all(map(is_same, values, series.array)):
            return series
    except (TypeError, ValueError, OverflowError):
        pass
    if not may_widen:
        raise ValueError("its dtype does not hold them")
    if isinstance(dtype, pd.CategoricalDtype):
        added = [value for value in dict.fromkeys(values) if not is_gap(value) and value not in dtype.categories]
        return objects.astype(pd.CategoricalDtype([*dtype.categories, *added], dtype.ordered))
    return objects.infer_objects()


def _held(values: Sequence[Any], operand: Operand, is_alone: bool) -> Any:
    if operand.dtype is None:
        return values[0]
    series = as_series(values, operand.dtype, is_alone)
    if isinstance(operand.holder, pd.Series | pd.DataFrame):
        return series
    if isinstance(operand.holder, pd.Index):
        return pd.Index(series)
    return series.array if isinstance(operand.holder, pd.api.extensions.ExtensionArray) else series.to_numpy()


def _spread(operand: Any, result: Any, by_rows: bool) -> list[Operand]:
    """What goes with each column of the result."""
    width, labels = len(dtypes_of(result)), getattr(result, "columns", None)
    if isinstance(operand, StandIn):
        parts, own = operands_in(operand), getattr(operand.real, "columns", None)
        if labels is not None and own is not None and not own.equals(labels):
            return [parts[own.get_loc(label)] if label in own else Operand(just(np.nan)) for label in labels]
        is_across = len(result.shape) > len(operand.real.shape) and not (
            by_rows or operand.real.shape[0] != result.shape[0]
        )
        if len(parts) == width or (len(parts) == 1 and not is_across):
            return parts * (width // len(parts))
    elif labels is not None and isinstance(operand, Mapping | pd.Series):
        return [Operand(just(operand.get(label, np.nan))) for label in labels]
    elif not isinstance(operand, list | tuple | np.ndarray | pd.Index | pd.Series | pd.DataFrame):
        return [Operand(just(operand))] * width
    elif not isinstance(operand, pd.Series | pd.DataFrame) or isinstance(result, np.ndarray):
        cells = np.ravel(operand)
        if len(cells) in (1, width) and next(traced_in(operand), None) is None:
            return [Operand(just(cell), cells.dtype if np.ndim(operand) else None) for cell in np.resize(cells, width)]
    raise Untraceable("it lines the rows up with something that has a length of its own", "Use map or merge")
