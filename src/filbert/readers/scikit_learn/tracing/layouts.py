"""Calls that only move columns. Each is run on numbered cells, which then show where every column went."""

from collections.abc import Callable
from itertools import islice
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from filbert.model.formulas.algebra import make
from filbert.model.formulas.formula import Formula
from filbert.readers.scikit_learn.tracing.conversions import as_converted, as_number, dtype_for
from filbert.readers.scikit_learn.tracing.dummies import dummy_for, with_unlisted
from filbert.readers.scikit_learn.tracing.holders import (
    HAS_VIEWS,
    N_ROWS,
    dtypes_of,
    has_rows,
    is_transposed,
    is_view,
    series_in,
)
from filbert.readers.scikit_learn.tracing.journal import BY_BATCH, Untraceable, journal
from filbert.readers.scikit_learn.tracing.selections import look_up
from filbert.readers.scikit_learn.tracing.stand_ins import (
    RULES,
    CellStandIn,
    Invocation,
    Lane,
    RowStandIn,
    StandIn,
    as_cell,
    column_of,
    invoke,
    reals,
    row_count,
    rule,
    substituted,
    traced_in,
)
from filbert.readers.scikit_learn.tracing.variants import FLOAT, Variants, Varying, is_gap, just, truth_of

_FIRST_NUMBER, _SPAN = 1 << 48, 1 << 10
_ALIGNING = (".join", "pandas.concat", "pandas.DataFrame", "operator.setitem", ".copy")
_METHODS = (
    *("drop", "rename", "reindex", "filter", "add_prefix", "add_suffix", "set_axis", "copy", "to_frame", "squeeze"),
    *("reset_index", "join", "get", "values", "array", "to_numpy", "T", "transpose", "reshape", "ravel", "flatten"),
    *("rename_axis", "set_index", "sort_index", "to_dict", "take"),
)
_FUNCTIONS = (
    *("array", "asarray", "asanyarray", "ascontiguousarray", "asfortranarray", "copy", "hstack", "vstack", "stack"),
    *("column_stack", "concatenate", "append", "delete", "insert", "reshape", "ravel", "squeeze", "expand_dims"),
    *("transpose", "atleast_1d", "atleast_2d", "take", "tile"),
)


@rule(
    *(f".{name}" for name in _METHODS),
    *(f"numpy.{name}" for name in _FUNCTIONS),
    "pandas.concat",
    "copy.copy",
    "copy.deepcopy",
)
@rule("pandas.DataFrame", "pandas.Series", "DataFrame.from_dict", "DataFrame.from_records", "numpy.c_")
def moved(call: Invocation, *args: Any, dtype: Any = None, **kwargs: Any) -> Any:
    if not call.stand_ins and call.name == "pandas.Series":
        cells = args[0] if args else kwargs["data"]
        return RowStandIn(
            dict(cells)
            if isinstance(cells, dict)
            else dict(zip(kwargs.get("index", range(len(cells))), cells, strict=True))
        )
    if not call.stand_ins and call.name in ("numpy.array", "numpy.asarray") and dtype is None and not args[1:]:
        return RULES["array of cells"](*args, **kwargs)
    if call.name == ".join" and "on" in kwargs:
        return RULES[".merge"](call, *args, how=kwargs.get("how", "left"), left_on=kwargs["on"], right_index=True)
    # Numbered cells do not show what a call does that goes by the rows' values.
    given = [
        each
        for own in (*args, *kwargs.values())
        for each in (own if type(own) is list else own.values() if type(own) is dict else [own])
    ]
    is_aligned = call.name == ".sort_index" or any(isinstance(each, pd.Series | pd.DataFrame) for each in given)
    if (is_aligned and any(each.labels is not None for each in call.stand_ins)) or (call.name == ".join" and args[2:]):
        raise Untraceable("it lines rows up by an index that is made from a column", "Use map or merge")
    if args[1:] and call.name in ("numpy.array", "numpy.asarray", ".to_numpy"):
        args, dtype = args[:1], args[-1]
    if not has_rows(call.real) or "na_value" in kwargs:
        raise Untraceable("it takes rows apart, or picks them by their place in the batch", BY_BATCH)
    sources = _sources(call.function, args, kwargs)
    dummies = {start: column for each in call.stand_ins for start, column in each.dummies.items()}
    labels = getattr(call.real, "columns", [None] * len(sources))

    def column(source: Any, label: Any) -> Variants:
        if isinstance(source, tuple):
            own = source[0].held[source[1]]
            return own if isinstance(call.real, list) else own._replace(is_stored=None)
        is_filler = label is not None and (is_gap(source) or source == 0)
        return (is_filler and dummy_for(label, dummies)) or just(source)

    is_learned = (isinstance(each, pd.Series | pd.DataFrame) and len(each) for each in given)
    if call.name in _ALIGNING and any(is_learned) and not all(isinstance(each, tuple) for each in sources):
        raise Untraceable("it lines a learned table up with the batch's index", "Send that in a column, and use map")
    columns = with_unlisted(list(map(column, sources, labels)), labels)
    if dtype is not None:
        before = StandIn(call.function(*reals(args), **reals(kwargs)), list(map(Lane, columns)))
        columns = as_converted(before, [dtype_for(dtype)] * len(columns))
    result = call.result(columns)
    for place, source in enumerate(sources):
        if isinstance(source, tuple) and is_view(call.real, place, source[0].real, source[1]):
            result.lanes[place] = source[0].lanes[source[1]]
            journal().borrowed += [result.lanes[place]] * (isinstance(source[0].real, pd.Series) and not HAS_VIEWS)
    return result


def _sources(function: Callable[..., Any], args: Any, kwargs: Any) -> list[Any]:
    """For each column of the result: a stand-in and the place of its column, or else a constant."""
    known: list[tuple[StandIn, int]] = []

    def numbered(rows: Any) -> Any:
        if not isinstance(rows, StandIn):
            return reals(rows)
        real, first = rows.real, _FIRST_NUMBER + len(known) * _SPAN
        known.extend((rows, place) for place in range(len(rows.lanes)))
        cells = (first + np.arange(N_ROWS)[:, None] + np.arange(len(rows.lanes)) * _SPAN).astype(object)
        if isinstance(real, list):
            return pd.DataFrame(cells, columns=pd.DataFrame(real).columns).to_dict("records")
        if hasattr(real, "toarray"):
            raise Untraceable("of a sparse matrix, only toarray and hstack are compiled")
        if isinstance(real, pd.DataFrame):
            return pd.DataFrame(cells[: len(real)], real.index, real.columns)
        if isinstance(real, pd.Series):
            return pd.Series(cells[:, 0], real.index, name=real.name)
        if isinstance(real, pd.Index):
            return pd.Index(cells[:, 0], object, name=real.name)
        return (cells.T if rows.is_transposed else cells).reshape(real.shape)

    result = function(*substituted(args, numbered), **substituted(kwargs, numbered))
    cells = np.asarray(pd.DataFrame(result) if isinstance(result, list) else result, object)
    sources = []
    for column in (cells if is_transposed(cells) else cells.reshape(len(cells), -1).T).tolist():
        first = column[0]
        if (
            isinstance(first, Real)
            and float(first) >= _FIRST_NUMBER
            and (place := (int(float(first)) - _FIRST_NUMBER) // _SPAN) < len(known)
        ):
            source: Any = known[place]
            is_sound = column == list(range(_FIRST_NUMBER + place * _SPAN, _FIRST_NUMBER + place * _SPAN + N_ROWS))
        else:
            source, is_sound = first, len(set(map(repr, column))) == 1 and not isinstance(first, tuple)
        if not is_sound:
            raise Untraceable("it moves values between rows, or numbers the rows", BY_BATCH)
        sources.append(source)
    return sources


@rule(".select_dtypes", "._get_numeric_data")
def _by_label(call: Invocation, rows: StandIn, *args: Any, **kwargs: Any) -> Any:
    return call.result([rows.held[rows.real.columns.get_loc(label)] for label in call.real.columns])


@rule("numpy.zeros_like", "numpy.ones_like", "numpy.full_like", "numpy.empty_like")
def _like(call: Invocation, rows: StandIn, *args: Any, **kwargs: Any) -> Any:
    return call.result([just(0.0 if "empty" in call.name else cells[0]) for cells in series_in(call.real)])


@rule(".toarray", ".todense")
def _dense(call: Invocation, rows: StandIn) -> Any:
    call.real = np.asarray(call.real)
    return call.result([column._replace(is_stored=None) for column in rows.held])


@rule("scipy.hstack", "scipy.csr_matrix", "scipy.csr_array", ".tocsr")
def stacked(call: Invocation, blocks: Any, *args: Any, **kwargs: Any) -> Any:
    """A sparse matrix that is made of dense columns leaves their zeros out."""
    columns = [column for block in traced_in(blocks) if isinstance(block, StandIn) for column in block.held]
    if not hasattr(call.real, "toarray"):
        return call.result([column._replace(is_stored=None) for column in columns])
    numbers = list(map(as_number, columns))
    pairs = zip(columns, numbers, strict=True)
    return call.result(
        [just(Varying(x, FLOAT))._replace(is_stored=own.is_stored or make("not_equal", x, 0)) for own, x in pairs]
    )


@rule("operator.getitem", ".loc.getitem", ".iloc.getitem")
def _getitem(call: Invocation, rows: Any, key: Any) -> Any:
    if isinstance(rows, CellStandIn):
        lists = [each for each in rows.column.options if isinstance(each, Varying) and each.is_list]
        if lists and isinstance(key, slice):
            is_early = key.stop is not None and min(key.start or 0, key.stop, key.step or 1) >= 0
            return list(islice(rows, key.stop if is_early else None))[key]
        if lists and lists[0].finds_all and key < 0:
            return as_cell(
                column_of(items[key] if len(items := list(rows)) >= -key else IndexError("index out of range"))
            )
        return invoke("cell.getitem", call.function, rows, key)
    if rows is np.c_:
        return moved(call, rows, key)
    if not isinstance(rows, StandIn):
        return look_up(call, rows, key)
    mask, whole = mask_in(key, rows, call.name != "operator.getitem")
    if mask is None:
        return moved(call, rows, key)
    result, picked = (
        invoke(call.name, call.function, rows, whole),
        pd.Series(np.ravel(mask.real)).fillna(False).to_numpy(bool),
    )
    if rows.chosen_rows or len(mask.lanes) > 1:
        raise Untraceable("it picks rows that have been picked already, or single cells")
    real, order = result.real, np.where(picked | ~picked.any(), np.arange(N_ROWS), picked.argmax())
    real = real.iloc[order].set_axis(real.index) if hasattr(real, "iloc") else real[order]
    return StandIn(real, list(map(Lane, result.held)), (condition_of(mask), picked))


def condition_of(mask: StandIn) -> Formula:
    """As a mask, pandas.NA is false."""
    x = as_number(mask.held[0])
    return make("equal", x, 1) if getattr(mask.real.dtype, "na_value", None) is pd.NA else truth_of(x)


def mask_in(key: Any, rows: StandIn, is_by_axis: bool) -> tuple[StandIn | None, Any]:
    """The condition on rows that a key has, if any, and the key for all rows."""
    is_frame = isinstance(rows.real, pd.DataFrame)
    first = key[0] if isinstance(key, tuple) and key and (is_by_axis or not is_frame) else key
    if isinstance(first, slice) and first != slice(None) and not rows.is_transposed:
        raise Untraceable("it picks rows by their place in the batch", BY_BATCH)
    if not isinstance(first, StandIn):
        return None, key
    if not all(pd.api.types.is_bool_dtype(dtype) for dtype in dtypes_of(first.real)):
        raise Untraceable("it picks rows by the values of a column", BY_BATCH)
    return first, slice(None) if first is key else (slice(None), *key[1:])


def length_of(rows: Any) -> Any:
    if isinstance(rows, RowStandIn):
        return len(rows.cells)
    if isinstance(rows, StandIn):
        return len(rows.lanes) if rows.is_transposed else row_count(rows)
    return invoke("cell.len" if isinstance(rows, CellStandIn) else "builtins.len", len, rows)
