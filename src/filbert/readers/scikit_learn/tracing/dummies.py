"""`get_dummies`, whose columns are open until the code sets them to those of training."""

import operator
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from filbert.model.formulas.algebra import NO, make
from filbert.readers.scikit_learn.tracing.cellwise import one_by_one, operands_in
from filbert.readers.scikit_learn.tracing.conversions import as_number, converted
from filbert.readers.scikit_learn.tracing.journal import Untraceable, journal
from filbert.readers.scikit_learn.tracing.stand_ins import (
    CellStandIn,
    Invocation,
    StandIn,
    column_of,
    invoke,
    rule,
    shown,
)
from filbert.readers.scikit_learn.tracing.variants import (
    BOOLEAN,
    TEXT,
    Variants,
    Varying,
    combined,
    is_gap,
    just,
    looked_up,
    text_formula,
    truth_of,
)

_REINDEX = "Reindex them to those of training with fill_value=0 first, or use OneHotEncoder"
_BY_SPELLING = (".filter", ".add_prefix", ".add_suffix", ".set_axis")


@rule("pandas.get_dummies")
def _get_dummies(
    call: Invocation,
    data: StandIn,
    prefix: Any = None,
    prefix_sep: str = "_",
    dummy_na: bool = False,
    columns: Any = None,
    drop_first: bool = False,
    dtype: Any = None,
) -> Any:
    """It makes a column for each value in the batch, so code goes on to add the others that training had."""
    real, is_frame = data.real, isinstance(data.real, pd.DataFrame)
    labels = list(real.columns) if is_frame else [None]
    encoded = [label for label in labels if label not in call.real.columns] if columns is None else list(columns)
    if not is_frame or prefix is None:
        prefix = encoded if prefix is None else [prefix]
    prefixes = (
        [prefix.get(label) for label in encoded]
        if isinstance(prefix, Mapping)
        else np.resize(np.array(prefix, object), len(encoded))
    )
    spell = one_by_one(lambda value: ("nan" if dummy_na else np.nan) if is_gap(value) else str(value))
    known, dummies = dict[str, Variants](), dict[str, Variants]()
    for label, start in zip(encoded, prefixes, strict=True):
        part = operands_in(data)[labels.index(label)]
        is_fixed = isinstance(part.dtype, pd.CategoricalDtype) and not part.column.finds_categories
        if drop_first and not is_fixed:
            raise Untraceable("get_dummies drops the first value that the batch happens to have", "Use OneHotEncoder")
        (known if is_fixed else dummies)["" if start is None else f"{start}{prefix_sep}"] = converted(
            spell, part.column, str
        )
    journal().suspects |= {_open_fault().blocker: None} if dummies else {}
    kept = {label: column for label, column in zip(labels, data.held, strict=True) if label not in encoded}
    result = call.result([kept.get(label) or dummy_for(label, known | dummies) for label in call.real.columns])
    result.dummies = result.dummies | dummies
    journal().dummies |= dummies
    return result


@rule(".str.get_dummies")
def _dummies_of_parts(call: Invocation, rows: StandIn, sep: str = "|", dtype: Any = None) -> Any:
    def split(text: Varying) -> Varying:
        if text.dtype != TEXT:
            raise call.unsupported()
        return Varying(text_formula(text), TEXT, split=(sep, -1, False))

    dummies = {"": combined(rows.held, one_by_one(lambda text: [] if is_gap(text) else str(text).split(sep)), split)}
    journal().suspects[_open_fault().blocker] = None
    result = call.result([dummy_for(label, dummies) for label in call.real.columns])
    result.dummies = dummies
    journal().dummies |= dummies
    return result


def _open_fault() -> Untraceable:
    return Untraceable("get_dummies makes columns for the values that the batch happens to have", _REINDEX)


def dummy_for(label: Any, dummies: Mapping[str, Variants]) -> Any:
    """None unless `get_dummies` makes a column of that label for some value."""
    starts = [start for start in dummies if str(label).startswith(start)]
    found = NO
    for start in starts:
        value = str(label).removeprefix(start)
        if any(isinstance(each, list) or getattr(each, "is_list", False) for each in dummies[start].options):
            is_hot = column_of(invoke("cell.contains", operator.contains, CellStandIn(dummies[start]), value))
        else:
            is_hot = looked_up(lambda rows: [text == value for (text,) in rows], dummies[start], [value])  # noqa: B023
        found = make("bitwise_or", found, truth_of(is_hot))
    return just(Varying(found, BOOLEAN)) if starts else None


def with_unlisted(columns: list[Variants], labels: Iterable[Any]) -> list[Variants]:
    """Code that goes through the labels of `get_dummies` leaves zeros for the values that only other batches have."""
    numbers = [getattr(own.options[0], "formula", NO if own.options == (0,) else None) for own in columns]
    if not journal().has_listed_dummies or NO not in numbers:
        return columns
    dummies = [None if label is None else dummy_for(label, journal().dummies) for label in labels]
    if not any(dummy and x is NO for dummy, x in zip(dummies, numbers, strict=True)):
        return columns
    starts = tuple(filter(None, journal().dummies))
    for label, dummy, x in zip(labels, dummies, numbers, strict=True):
        if dummy and str(label).startswith(starts) and x not in (NO, as_number(dummy)):
            raise used_too_soon("a loop over the labels")
    return [dummy if dummy and x is NO else own for own, dummy, x in zip(columns, dummies, numbers, strict=True)]


def used_too_soon(what: str) -> Untraceable:
    return Untraceable(f"{what} works on the columns that get_dummies has made for the batch's own values", _REINDEX)


@rule("open dummies")
def _after(call: Invocation, made: Any) -> Any:
    """Whatever was done to the sample's columns must hold for those of values that it lacks, too."""
    if call.name == "own step" or call.name.endswith(".transform") or isinstance(made, bool):
        return made
    if not isinstance(made, StandIn):
        raise used_too_soon(shown(call.name))
    if _picks_labels(call):
        made.dummies = {}
        return made
    renames = call.name == ".rename" and any(map(callable, (*call.args[1:], *call.kwargs.values())))
    if not isinstance(made.real, pd.DataFrame) or renames or call.name in _BY_SPELLING:
        raise used_too_soon(shown(call.name))
    after = dict(zip(made.real.columns, made.held, strict=True))
    for source in (each for each in call.stand_ins if each.dummies):
        for label, column in zip(getattr(source.real, "columns", ()), source.held, strict=False):
            dummy = dummy_for(label, source.dummies)
            is_dummy = dummy is not None and getattr(column.options[0], "formula", None) is as_number(dummy)
            if is_dummy and label in after and as_number(after[label]) is not as_number(column):
                raise used_too_soon(shown(call.name))
    return made


def _picks_labels(call: Invocation) -> bool:
    if call.name not in ("operator.getitem", ".loc.getitem"):
        return call.name == ".reindex"
    key = call.args[1][-1] if isinstance(call.args[1], tuple) else call.args[1]
    if isinstance(key, StandIn | slice) or np.asarray(key).dtype == bool:
        return False
    kept = (own[0] for own in journal().watched.values() if own and not isinstance(own[0], dict))
    is_learned = isinstance(key, str) or any(list(map(str, own)) == list(map(str, np.ravel(key))) for own in kept)
    return is_learned or not journal().has_listed_dummies
