"""Reading and setting attributes, of the rows and of the user's own objects."""

import inspect
import operator
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from filbert.model.formulas.algebra import table
from filbert.readers.scikit_learn.tracing.branches import decided
from filbert.readers.scikit_learn.tracing.calls import MACROS, call, dispatch
from filbert.readers.scikit_learn.tracing.dummies import used_too_soon
from filbert.readers.scikit_learn.tracing.holders import N_ROWS
from filbert.readers.scikit_learn.tracing.journal import BY_BATCH, Untraceable, journal
from filbert.readers.scikit_learn.tracing.purity import is_followed
from filbert.readers.scikit_learn.tracing.rows import attribute_of
from filbert.readers.scikit_learn.tracing.stand_ins import (
    RULES,
    Accessor,
    Batchwide,
    CellStandIn,
    RowStandIn,
    StandIn,
    Traced,
    as_cell,
    invoke,
    option_taken,
    reals,
    row_count,
    standing_for,
    traced_in,
)
from filbert.readers.scikit_learn.tracing.variants import BOOLEAN, Several, Varying, example_of, just

_UNSET = object()
_DESCRIPTIONS = ("columns", "dtypes", "dtype", "name", "ndim", "__class__")


class _Method:
    def __init__(self, name: str, owner: Traced, find: Callable[[Any], Any]) -> None:
        self._name, self._owner, self._find = name, owner, find

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        args = tuple(list(each) if isinstance(each, Iterator) else each for each in args)
        return dispatch(
            self._name, lambda real, *rest, **named: self._find(real)(*rest, **named), self._owner, *args, **kwargs
        )


def _attribute(owner: Any, name: str, *default: Any) -> Any:
    try:
        if isinstance(owner, RowStandIn):
            return attribute_of(owner, name)
        if isinstance(owner, CellStandIn) and not all(map(_is_value, owner.column.options)):
            return _attribute(as_cell(just(option_taken(owner.column))), name, *default)
        if isinstance(owner, CellStandIn) and default:
            examples = map(example_of, owner.column.options)
            if not decided(table(owner.column.index, [hasattr(each, name) for each in examples])):
                return default[0]
        if isinstance(owner, Traced):
            return _traced_attribute(owner, name)
        journal().attributes_read.add((id(owner), name))
        found = inspect.getattr_static(type(owner), name, None)
        if isinstance(found, property) and is_followed(found.fget):
            return call(found.fget, owner)
        is_kept = hasattr(owner, "fit") and (name in vars(owner) or not isinstance(found, property))
        return journal().watch(getattr(owner, name), name) if is_kept else getattr(owner, name)
    except AttributeError:
        # The rows that are carried along have an index of their own.
        if isinstance(owner, Batchwide) and owner.is_index:
            raise owner.fault from None
        if default:
            return default[0]
        raise


def _is_value(option: Any) -> bool:
    """The methods of any other object are followed, or checked, for each in turn."""
    kinds = Varying | Several | Exception | tuple | list | dict | np.ndarray | pd.Series
    return isinstance(option, kinds) or pd.api.types.is_scalar(option)


def _traced_attribute(owner: Any, name: str) -> Any:
    prefix, path = "", name
    if isinstance(owner, Accessor):
        owner, prefix, path = owner.owner, f".{owner.name}", f"{owner.name}.{name}"
    find = operator.attrgetter(path)
    found: Any
    if isinstance(owner, CellStandIn):
        values = [
            each.example if isinstance(each, Varying) and each.formula.kind != "match" else each
            for each in owner.column.options
        ]
        prefix, found = (
            "cell",
            next((find(each) for each in values if hasattr(each, name)), len if name.startswith("group") else None),
        )
    else:
        found = find(owner.real)
    if isinstance(owner, StandIn) and not prefix:
        if isinstance(owner.real, pd.DataFrame) and not hasattr(pd.DataFrame, name):
            return owner[name]
        if name not in ("loc", "iloc"):
            owner.refuse_wider()
        if name == "columns" and owner.dummies:
            journal().open_frames[id(found)] = found, owner
        if name == "empty" and owner.chosen_rows:
            return replace(count := row_count(owner), real=not count.real, is_all=True)
        if name in _DESCRIPTIONS or name == "empty":
            return found
        if name == "shape":
            is_rows = (at == owner.is_transposed and size == N_ROWS for at, size in enumerate(found))
            return tuple(row_count(owner) if own else size for own, size in zip(is_rows, found, strict=True))
        if name == "index" and owner.labels is not None:
            return owner.labels
        if name == "index":
            fault = Untraceable("it uses the batch's index", "Send that in a column")
            if owner.chosen_rows:
                holds, picked = owner.chosen_rows
                mask = standing_for(pd.Series(picked, found), [just(Varying(holds, BOOLEAN))])
                return Batchwide(found[picked], fault, mask=mask)
            return Batchwide(found, fault, is_index=True)
        if name in ("str", "dt", "cat", "loc", "iloc", "at", "iat"):
            return Accessor(owner, name)
        prefix = {pd.DatetimeIndex: ".dt", pd.TimedeltaIndex: ".dt", pd.Categorical: ".cat"}.get(type(owner.real), "")
        prefix = prefix if f"{prefix}.{name}" in RULES else ""
    return _Method(f"{prefix}.{name}", owner, find) if callable(found) else invoke(f"{prefix}.{name}", find, owner)


def _set_attribute(owner: Any, name: str, value: Any) -> None:
    if isinstance(owner, StandIn):
        if name == "columns" and owner.dummies:
            raise used_too_soon("renaming")
        if name in ("columns", "name") or (name == "index" and getattr(value, "is_index", False)):
            return setattr(owner.real, name, reals(value))
        if name == "index" and isinstance(value, StandIn) and not value.chosen_rows:
            owner.labels = standing_for(pd.Index(value.real), value.held)
            return None
        if isinstance(owner.real, pd.DataFrame) and name in owner.real.columns:
            return call(operator.setitem, owner, name, value)
    if isinstance(owner, Traced):
        raise Untraceable(f"it sets the rows' {name}")
    if journal().decide and hasattr(owner, "fit"):
        raise Untraceable(f"one row sets {name!r}, which the others then see", BY_BATCH)
    before = vars(owner).get(name, _UNSET)
    is_unchanged = next(traced_in(value), None) is None and repr(before) == repr(value)
    if (id(owner), name) in journal().attributes_read and before is not _UNSET and not is_unchanged:
        journal().block(
            Untraceable(f"it reads {name!r} and then changes it, so it remembers earlier batches", BY_BATCH)
        )
    undo = partial(vars(owner).pop, name, None) if before is _UNSET else partial(setattr, owner, name, before)
    journal().undo.append(undo)
    journal().watched.setdefault(id(value), None)
    return setattr(owner, name, value)


MACROS |= {
    "builtins.getattr": _attribute,
    "builtins.hasattr": lambda owner, name: _attribute(owner, name, _UNSET) is not _UNSET,
    "builtins.setattr": _set_attribute,
}
