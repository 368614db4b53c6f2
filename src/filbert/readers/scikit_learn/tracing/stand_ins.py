"""The objects that a user's code is given in place of its rows, and the way from any call on them to its rule."""

import inspect
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from filbert.model.formulas.algebra import NO, make, table
from filbert.model.formulas.formula import Formula
from filbert.readers.scikit_learn.tracing.branches import decided
from filbert.readers.scikit_learn.tracing.holders import (
    HAS_VIEWS,
    N_ROWS,
    dtypes_of,
    has_rows,
    is_transposed,
    is_view,
)
from filbert.readers.scikit_learn.tracing.journal import BY_BATCH, REWRITE, Untraceable, journal
from filbert.readers.scikit_learn.tracing.variants import (
    FLOAT,
    TEXT,
    Several,
    Variants,
    Varying,
    chosen,
    is_clock_word,
    just,
    numpy_dtype,
    truth_of,
    typed,
)

RULES: dict[str, Callable[..., Any]] = {}
"""By the name of a function, such as "numpy.where", or of a method, such as ".fillna" or ".str.lower"."""
_OVER_ROWS = {
    *("mean", "median", "mode", "min", "max", "sum", "std", "var", "quantile", "percentile", "skew", "count", "unique"),
    *("nunique", "value_counts", "rank", "shift", "diff", "pct_change", "rolling", "expanding", "ewm", "groupby"),
    *("cumsum", "cumprod", "cummax", "cummin", "ffill", "bfill", "interpolate", "qcut", "factorize", "duplicated"),
    *("dropna", "drop_duplicates", "sort_values", "sort", "argsort", "head", "tail", "fit", "fit_transform", "zscore"),
    *("amin", "amax", "describe", "corr", "roll", "rankdata", "sample", "scale", "minmax_scale", "idxmax", "query"),
}
_KEEP_CATEGORIES = {
    *(".fillna", ".replace", ".where", ".mask", ".case_when", ".combine_first", ".map", ".ffill", ".bfill"),
    "feature_engine.RareLabelEncoder.transform",
}
_SERIALS, _signature_of = itertools.count(), cache(inspect.signature)


def rule(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """It is given the Invocation, and then the arguments. Those that it does not list are refused."""

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


class Traced:
    """Nothing can take its value, so a use that has no rule is refused, and never silently wrong."""

    __array_ufunc__, __pandas_priority__ = None, 10**6

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise Untraceable("it uses its rows in a way that is not compiled")

    __hash__ = __str__ = __format__ = __array__ = __float__ = __int__ = __index__ = _refuse

    def __iter__(self) -> Iterator[Any]:
        self._refuse()

    def __getitem__(self, key: Any) -> Any:
        return invoke("operator.getitem", operator.getitem, self, key)

    def __abs__(self) -> Any:
        return invoke("operator.abs", abs, self)


def _add_operators() -> None:
    def forward(name: str, function: Any, is_reflected: bool) -> Any:
        return lambda *pair: invoke(f"operator.{name}", function, *(pair[::-1] if is_reflected else pair))

    for name in ("lt", "le", "gt", "ge", "eq", "ne", "neg", "pos", "invert"):
        setattr(Traced, f"__{name}__", forward(name, getattr(operator, name), False))
    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor", "matmul"):
        for prefix in ("", "r"):
            setattr(Traced, f"__{prefix}{name}__", forward(name, getattr(operator, f"__{name}__"), bool(prefix)))


_add_operators()


@dataclass(eq=False)
class Lane:
    """A view shares it with what it is a view of."""

    column: Variants


def spoil(lanes: Sequence[Lane], reason: str) -> None:
    """For columns whose values are no longer known. That is a blocker only if they are then used."""
    for lane in lanes:
        like = next((each for each in lane.column.options if isinstance(each, Varying)), Varying(NO, FLOAT))
        formula = Formula("spoilt", (), -1, Untraceable(reason, "Work on a copy, and return that").blocker)
        lane.column = just(replace(like, formula=formula))._replace(is_stored=lane.column.is_stored)


@dataclass(eq=False, repr=False)
class StandIn(Traced):
    """For a frame, a series, an array or a sparse matrix. `real` is that object, for the rows of the sample."""

    real: Any
    lanes: list[Lane]
    chosen_rows: tuple[Formula, Any] | None = None
    """If it has only some rows: their condition, and their mask in the sample. `real` repeats one for the others."""
    dummies: dict[str, Variants] = field(default_factory=dict)
    """By the start of their labels, the columns that `get_dummies` has made as many of as the batch has values."""
    labels: "StandIn | None" = None
    """A column that has been made its index. `real` keeps the one that it had."""
    is_wider: Formula | None = None
    """The rows that would give it more columns than the sample does."""
    is_list: bool = False
    """Whether the code has a list, where `real` is an array."""

    @property
    def held(self) -> list[Variants]:
        return [lane.column for lane in self.lanes]

    @property
    def is_transposed(self) -> bool:
        return is_transposed(self.real)

    @property
    def is_by_column(self) -> bool:
        """Whether a loop over it goes through its columns, or their labels."""
        return isinstance(self.real, pd.DataFrame) or self.is_transposed

    def keys(self) -> Any:
        """For `**` and `dict`."""
        return self.real.columns if isinstance(self.real, pd.DataFrame) and not self.dummies else self._refuse()

    def duplicate(self) -> "StandIn":
        return StandIn(self.real.copy(), list(map(Lane, self.held)), self.chosen_rows, self.dummies, self.labels)

    def refuse_wider(self) -> None:
        if self.is_wider is not None:
            journal().refuse(self.is_wider, "a text with more parts than any in the sample", True)

    def __bool__(self) -> bool:
        raise Untraceable("it branches on a whole column", "Use np.where, or apply with a function of one row")

    def __iter__(self) -> Iterator[Any]:
        if isinstance(self.real, pd.DataFrame):
            self.refuse_wider()
            journal().has_listed_dummies |= bool(self.dummies)
            return iter(self.real)
        if self.is_transposed:
            return (self[place] for place in range(len(self.lanes)))
        raise Untraceable(
            "it goes through the rows in a way that is not compiled", "Use a list comprehension, or apply"
        )


@dataclass(eq=False, repr=False)
class CellStandIn(Traced):
    """For one value, in a function of one cell or one row."""

    column: Variants

    def __bool__(self) -> bool:
        [option, *others] = self.column.options
        is_truth = not others and isinstance(option, Varying) and option.formula.is_truth
        return (
            decided(option.formula) if is_truth else decided(truth_of(column_of(invoke("builtins.bool", bool, self))))
        )

    @property
    def has_keys(self) -> bool:
        """Whether it may be something whose items are not found by their place."""
        return any(hasattr(each, "keys") or isinstance(each, set | frozenset) for each in self.column.options)

    def __iter__(self) -> Iterator[Any]:
        if self.has_keys:
            yield from as_cell(just(option_taken(self.column)))
            return
        count, own = invoke("cell.len", len, self), journal()
        for place in itertools.count():
            if place == own.most_items:
                own.has_cut_a_list = True
                own.refuse(truth_of(column_of(count > place)), f"a text of over {place} parts to go through")
            if place == own.most_items or not count > place:
                return
            if (key := ("part", _identity_of(self), place)) not in own.remembered:
                own.remembered[key] = self[place], self
            yield own.remembered[key][0]


@dataclass(eq=False, repr=False)
class RowStandIn(Traced):
    """For the series or the array that `apply` or a loop makes of each row."""

    cells: dict[Any, Any]
    is_array: bool = False
    lanes: dict[Any, Lane] = field(default_factory=dict)
    """Of the rows that it is a view of."""
    is_window: bool = False
    """Whether a change in it would also change another row or array, which is not followed."""

    def __post_init__(self) -> None:
        journal().views += [self] * bool(self.lanes)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice) and not any(isinstance(end, str) for end in (key.start, key.stop)):
            labels = list(self.cells)[key]
        elif isinstance(key, list) and not any(isinstance(each, bool) for each in key):
            labels = key
        else:
            return self.cells[key] if isinstance(key, str) or key in self.cells else list(self)[key]
        cells = [self[label] for label in labels]
        labels = list(range(len(labels))) if self.is_array else labels
        return RowStandIn(dict(zip(labels, cells, strict=True)), self.is_array, is_window=isinstance(key, slice))

    def __setitem__(self, key: Any, value: Any) -> None:
        if self.is_window or self.is_array or not (isinstance(key, str) or key in self.cells):
            raise Untraceable("it writes into a row by place", "Assign to the frame or the matrix itself")
        spoil([self.lanes[key]] if key in self.lanes else [], "it changes the frame through one of its rows")
        self.cells[key] = value

    def __iter__(self) -> Iterator[Any]:
        return iter(self.cells.values())

    def keys(self) -> Any:
        return self.cells.keys()


@dataclass(eq=False, repr=False)
class Accessor(Traced):
    """Such as `.str` or `.loc`."""

    owner: StandIn
    name: str

    def __getitem__(self, key: Any) -> Any:
        return invoke(
            f".{self.name}.getitem", lambda real, key: getattr(real, self.name)[key], self.owner, with_masks(key)
        )


@dataclass(eq=False, repr=False)
class Batchwide(Traced):
    """A value that depends on the whole batch, or on the clock. It may be logged, and blocks any other use."""

    real: Any
    fault: Untraceable
    is_row_count: bool = False
    is_index: bool = False
    flags: list[Formula] | None = None
    """For a count, or a truth, or one for each column: it is not zero just if some row meets this condition."""
    is_all: bool = False
    """Whether it is zero just then, instead."""
    compared: Callable[[str, Any], Any] | None = None
    """For a column's lowest or highest value: what a comparison of it says of the rows."""
    mask: StandIn | None = None
    """For the index of some of the rows, or the places of some cells."""
    is_of_columns: bool = False
    distinct: StandIn | None = None
    """For the set of a column's values."""

    def used(self) -> Any:
        if self.flags is not None and np.asarray(self.real).dtype == bool and (decide := journal().decide_for_batch):
            truths = np.array(list(map(decide, self.flags))) != self.is_all
            return (
                pd.Series(truths, self.real.index)
                if isinstance(self.real, pd.Series)
                else truths.reshape(np.shape(self.real))
            )
        journal().block(self.fault)
        return self.real

    def __bool__(self) -> bool:
        if self.flags is not None and (decide := journal().decide_for_batch):
            return decide(self.flags[0]) != self.is_all
        return self.is_row_count or bool(self.used())

    def __iter__(self) -> Iterator[Any]:
        return iter(self.used())


class ByColumn(list[Any]):
    """What each column is to have, in the cells that a mask picks."""


@dataclass
class Invocation:
    name: str
    function: Callable[..., Any]
    """The real one."""
    args: Sequence[Any]
    kwargs: dict[str, Any]
    real: Any = None
    """Its result for the sample. There is none for cells."""

    @property
    def stand_ins(self) -> list[StandIn]:
        return [each for each in traced_in((self.args, self.kwargs)) if isinstance(each, StandIn)]

    def unsupported(self) -> Untraceable:
        return unsupported(self.name, self.kwargs.get("axis") in (1, -1, "columns"))

    def result(self, columns: Sequence[Variants]) -> Any:
        if not (sources := self.stand_ins):
            return as_cell(columns[0])
        if len({each.chosen_rows and each.chosen_rows[0] for each in sources}) > 1:
            raise Untraceable("it combines different selections of rows")
        made = standing_for(self.real, columns)
        if self.name in _KEEP_CATEGORIES or (self.name == ".apply" and sources[0].real.ndim == 1):
            for lane, before, dtype in zip(made.lanes, sources[0].held, dtypes_of(self.real), strict=False):
                is_found = before.finds_categories and isinstance(dtype, pd.CategoricalDtype)
                lane.column = lane.column._replace(finds_categories=is_found)
        if len(sources) == 1 and (isinstance(self.real, np.ndarray) or self.kwargs.get("copy") is False):
            for place, (lane, its) in enumerate(zip(made.lanes, sources[0].lanes, strict=False)):
                if lane.column[:2] == its.column[:2] and is_view(self.real, place, sources[0].real, place):
                    made.lanes[place] = its
        made.chosen_rows, made.dummies = sources[0].chosen_rows, {k: v for s in sources for k, v in s.dummies.items()}
        made.labels = None if self.name == ".reset_index" else sources[0].labels
        return made


def invoke(name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Each way through a function repeats the calls before its branches, so those on cells are remembered."""
    is_named = name in RULES or name.startswith("cell.")
    if kwargs or not is_named or not all(type(each) in (CellStandIn, str, int, float) for each in args):
        return _invoke(name, function, args, kwargs)
    own, key = journal(), (name, *map(_identity_of, args))
    if key in own.remembered:
        return own.remembered[key][0]
    n_effects, made = own.n_effects, _invoke(name, function, args, kwargs)
    if own.n_effects == n_effects and isinstance(made, CellStandIn):
        own.remembered[key] = made, args
    return made


def _identity_of(value: Any) -> Any:
    if not isinstance(value, CellStandIn):
        return repr(value)
    return value.column.index, *(each if isinstance(each, Varying) else id(each) for each in value.column.options)


def _invoke(name: str, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """After a blocker the code is followed further, on the real result, to find the others."""
    traced = list(traced_in((args, kwargs)))
    stand_ins = [each for each in traced if isinstance(each, StandIn)]
    if not stand_ins and any(isinstance(each, RowStandIn) for each in traced):
        return RULES["of a row"](name, function, args, kwargs)
    if not stand_ins and not any(isinstance(each, CellStandIn) for each in traced):
        return RULES["of a batch"](name, function, args, kwargs)
    args, kwargs = substituted((args, kwargs), partial(_as_argument, name))
    for each in () if _picks_a_column(name, args) else stand_ins:
        each.refuse_wider()
    call = Invocation(name, function, args, kwargs)
    if stand_ins:
        call.real = _run_for_real(call)
    rows = [each.chosen_rows[0] for each in stand_ins if each.chosen_rows]
    try:
        with journal().changed(conditions=journal().conditions + rows[:1] if rows else journal().conditions):
            return _by_rule(call, RULES.get(name) or (None if stand_ins else RULES["any cell"]))
    except Untraceable as fault:
        if not stand_ins:
            raise
        # A call that gives nothing, or one of its own arguments, is made for what it changes.
        if not any(call.real is each for each in (None, *args)) and not has_rows(call.real) and ".fit" not in name:
            return Batchwide(call.real, fault)
        journal().block(fault)
        return unknown(call.real)


_TAKE_AN_INDEX = ("pandas.DataFrame", "pandas.Series", ".set_axis", ".reindex", ".set_index")


def _as_argument(name: str, value: Any) -> Any:
    if not isinstance(value, Batchwide):
        return value
    is_harmless = value.is_index if name in _TAKE_AN_INDEX else value.is_row_count and name.endswith(".reshape")
    return value if is_harmless else value.used()


def _picks_a_column(name: str, args: Any) -> bool:
    if not name.endswith(".getitem"):
        return False
    key = args[-1][-1] if isinstance(args[-1], tuple) and args[-1] else args[-1]
    return all(type(at) is int and at >= 0 for at in (key if type(key) is list else [key]))


def _run_for_real(call: Invocation) -> Any:
    try:
        return call.function(*reals(call.args), **reals(call.kwargs))
    except ValueError as error:
        # Another batch might raise none, and so take another way through the code.
        error.traced_fault = Untraceable(  # type: ignore[attr-defined]
            f"whether it raises this error depends on the batch: {error!s:.100}",
            "Pass errors='coerce', or name the columns",
        )
        raise


def _by_rule(call: Invocation, found: Callable[..., Any] | None) -> Any:
    if found is None:
        raise unsupported(call.name)
    try:
        _signature_of(found).bind(call, *call.args, **call.kwargs)
    except TypeError:
        raise Untraceable(f"{shown(call.name)} is not compiled with these arguments") from None
    if names_the_clock(call.args, call.kwargs) and any(map(_has_moments, traced_in((call.args, call.kwargs)))):
        raise clock_fault(call.name)
    try:
        made = found(call, *call.args, **call.kwargs)
    except Exception as error:
        # Only a row's own error may reach the user's `except`.
        if hasattr(error, "traced_lines"):
            raise
        raise Untraceable(f"{shown(call.name)} is not compiled for these values") from error
    return RULES["open dummies"](call, made) if any(each.dummies for each in call.stand_ins) else made


def names_the_clock(args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    given = (*args, *kwargs.values())
    holders = (each for each in given if isinstance(each, list | tuple | pd.Series | pd.Index | np.ndarray))
    items = (item for own in holders for item in itertools.islice(getattr(own, "flat", own), 1000))
    return any(map(is_clock_word, (*given, *items)))


def clock_fault(name: str) -> Untraceable:
    return Untraceable(f"{shown(name)} reads the clock", "Send the date in a column, or fix it in fit")


def _has_moments(value: Traced) -> bool:
    columns = value.held if isinstance(value, StandIn) else [value.column] if isinstance(value, CellStandIn) else []
    return any(isinstance(each, Varying) and each.dtype.kind == "M" for own in columns for each in own.options)


def lanes_seen_by_row(rows: StandIn, labels: Iterable[Any]) -> dict[Any, Lane]:
    """Empty unless a row of it is a view."""
    real = rows.real
    is_frame_viewed = HAS_VIEWS and isinstance(real, pd.DataFrame) and np.may_share_memory(real.values, real.values)
    return dict(zip(labels, rows.lanes, strict=True)) if isinstance(real, np.ndarray) or is_frame_viewed else {}


def row_count(rows: StandIn | None = None) -> Batchwide:
    fault = Untraceable("it uses the number of rows in the batch", BY_BATCH)
    if rows is not None and rows.chosen_rows:
        return Batchwide(int(rows.chosen_rows[1].sum()), fault, flags=[rows.chosen_rows[0]])
    return Batchwide(N_ROWS, fault, is_row_count=True)


def shown(name: str) -> str:
    return name.removeprefix("builtins.").removeprefix("operator.").removeprefix(".")


def unsupported(name: str, is_by_row: bool = False) -> Untraceable:
    if not is_by_row and name.rpartition(".")[2].removeprefix("nan") in _OVER_ROWS:
        return Untraceable(f"{shown(name)} looks at the other rows of the batch", BY_BATCH)
    return Untraceable(f"{shown(name)} is not compiled", REWRITE)


def as_cell(column: Variants) -> Any:
    """The value itself, if it has only one. Where it is an error, that is raised."""
    while odd := next((option for option in column.options if isinstance(option, Exception | Several)), None):
        if decided(table(column.index, [option is odd for option in column.options])):
            if isinstance(odd, Several):
                return odd.kind(map(as_cell, odd.items))
            vars(odd).setdefault("traced_lines", list(journal().lines))
            raise odd
        other = next(option for option in column.options if option is not odd)
        column = chosen(column.index, [other if option is odd else option for option in column.options])
    is_fixed = len(column.options) == 1 and not isinstance(column.options[0], Varying)
    return column.options[0] if is_fixed else CellStandIn(column)


def column_of(value: Any) -> Variants:
    if isinstance(value, Batchwide):
        raise value.fault
    if isinstance(value, CellStandIn):
        return value.column
    if next(traced_in(value), None) is None:
        return just(value)
    if type(value) not in (list, tuple):
        raise Untraceable("it puts several cells, or a whole column, where one value is compiled")
    return just(Several(type(value), list(map(column_of, value))))


def option_taken(column: Variants) -> Any:
    """The code is followed once for each."""
    is_taken = (decided(table(column.index, [each is own for each in column.options])) for own in column.options[:-1])
    return column.options[next((at for at, taken in enumerate(is_taken) if taken), -1)]


def standing_for(real: Any, columns: Sequence[Variants]) -> StandIn:
    dtypes = dtypes_of(real)
    if len(dtypes) != len(columns):
        raise Untraceable(f"it gives {len(dtypes)} columns, and filbert counts {len(columns)}")
    return StandIn(real, [Lane(typed(column, dtype)) for column, dtype in zip(columns, dtypes, strict=True)])


def unknown(real: Any) -> Any:
    """Stands for a result that could not be traced."""
    if not has_rows(real):
        return real

    def column(dtype: Any) -> Variants:
        own = numpy_dtype(dtype)
        return just(Varying(Formula("unknown", (), -1, next(_SERIALS)), own if own.kind in "biufMm" else TEXT))

    made = standing_for(real, list(map(column, dtypes_of(real))))
    for lane in made.lanes if hasattr(real, "toarray") else ():
        lane.column = lane.column._replace(is_stored=make("not_equal", lane.column.options[0].formula, 0))
    return made


def traced_in(value: Any) -> Iterator[Traced]:
    if isinstance(value, Traced):
        yield value
    elif type(value) in (tuple, list, dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from traced_in(item)
    elif type(value) is slice:
        yield from traced_in((value.start, value.stop, value.step))


def substituted(value: Any, change: Callable[[Any], Any]) -> Any:
    """With each traced value in it changed."""
    if isinstance(value, Traced):
        return change(value)
    if next(traced_in(value), None) is None:
        return value
    if isinstance(value, dict):
        return {key: substituted(item, change) for key, item in value.items()}
    if isinstance(value, slice):
        return slice(*substituted((value.start, value.stop, value.step), change))
    return type(value)(substituted(item, change) for item in value)


def with_masks(key: Any) -> Any:
    """`X.loc[X[mask].index]` is `X.loc[mask]`."""

    def mask_for(each: Any) -> Any:
        is_mask = isinstance(each, Batchwide) and each.mask is not None
        return each.mask if is_mask and (each.mask.real.ndim == 1 or isinstance(each.real, tuple)) else each

    return substituted(key, mask_for)


def reals(value: Any) -> Any:
    return substituted(value, lambda each: each.real if isinstance(each, StandIn | Batchwide) else each._refuse())
