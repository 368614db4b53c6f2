"""Calls that give each row one of several values, by a condition, a table or a range."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from filbert.model.formulas.algebra import make, named, table
from filbert.model.formulas.formula import Formula
from filbert.readers.scikit_learn.tracing.calls import call as follow
from filbert.readers.scikit_learn.tracing.cellwise import Operand, cellwise, one_by_one, operands_in, together
from filbert.readers.scikit_learn.tracing.conversions import as_number, converted
from filbert.readers.scikit_learn.tracing.holders import dtypes_of
from filbert.readers.scikit_learn.tracing.journal import BY_BATCH, Untraceable, journal
from filbert.readers.scikit_learn.tracing.purity import is_followed
from filbert.readers.scikit_learn.tracing.stand_ins import (
    RULES,
    Batchwide,
    CellStandIn,
    Invocation,
    StandIn,
    column_of,
    invoke,
    rule,
    standing_for,
)
from filbert.readers.scikit_learn.tracing.strings import matching, substituted_in
from filbert.readers.scikit_learn.tracing.variants import (
    BOOLEAN,
    FLOAT,
    INTEGER,
    TEXT,
    Ask,
    Several,
    Variants,
    Varying,
    chosen,
    combined,
    is_gap,
    is_same,
    just,
    looked_up,
    questions_for,
    refined,
    settled,
    truth_of,
)


def scalars_in(value: Any) -> Iterator[Any]:
    """Of keys and values alike."""
    if isinstance(value, Mapping | pd.Series):
        value = [*value.keys(), *(value if isinstance(value, pd.Series) else value.values())]
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        for item in value:
            yield from scalars_in(item)
    else:
        yield value


def keys_in(learned: Any) -> list[Any]:
    if isinstance(learned, list | tuple | np.ndarray):
        return list(range(-len(learned), len(learned)))
    own = (getattr(type(learned), name, None) for name in ("__missing__", "__getitem__", "__contains__", "get"))
    if any(map(is_followed, own)):
        raise Untraceable(f"a {type(learned).__name__} has a look-up of its own", "Call a function of the value")
    return list(learned.keys() if hasattr(learned, "keys") else learned)


def gaps_in(column: Variants) -> Formula:
    return truth_of(looked_up(lambda rows: [is_gap(value) for (value,) in rows], column, ()))


@rule(".isna", ".isnull", ".notna", ".notnull", "pandas.isna", "pandas.notna")
def _gaps(call: Invocation, obj: Any) -> Any:
    is_negated = "not" in call.name
    return cellwise(call, lambda _, column: chosen(gaps_in(column), [is_negated, not is_negated]), obj)


@rule(".isin", "numpy.isin", "numpy.in1d")
def _isin(call: Invocation, rows: Any, values: Any, invert: bool = False) -> Any:
    return cellwise(call, partial(looked_up, keys=list(scalars_in(values))), rows, in_frames=call.name == ".isin")


@rule(".fillna", ".combine_first")
def _fillna(call: Invocation, rows: StandIn, value: Any, downcast: Any = None) -> Any:
    by_column = value.values() if isinstance(value, Mapping) and isinstance(rows.real, pd.DataFrame) else [value]
    if isinstance(value, pd.DataFrame) or (
        (rows.real.ndim == 1 or isinstance(value, Mapping))
        and any(isinstance(x, Mapping | pd.Series) for x in by_column)
    ):
        raise Untraceable("it fills gaps by the batch's index", "Use map")
    if not isinstance(value, StandIn):
        return cellwise(call, partial(looked_up, keys=()), rows, in_frames=True)
    return cellwise(call, lambda _, own, other: chosen(gaps_in(own), [own, other]), rows, value)


@rule("numpy.nan_to_num")
def _nan_to_num(call: Invocation, x: Any, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    return cellwise(call, partial(looked_up, keys=[np.inf, -np.inf]), x)


@rule(".replace")
def _replace(call: Invocation, rows: StandIn, to_replace: Any = None, value: Any = ..., regex: Any = False) -> Any:
    if not regex:
        if value is ... and not isinstance(to_replace, Mapping | pd.Series):
            raise Untraceable("replace with no value takes it from the row before", BY_BATCH)
        if any(isinstance(key, re.Pattern) for key in scalars_in(to_replace)):
            raise Untraceable("replace is compiled for a pattern only with regex=True")
        return cellwise(call, partial(looked_up, keys=list(scalars_in(to_replace))), rows, in_frames=True)
    patterns = to_replace if regex is True else regex
    pairs = list(patterns.items()) if value is ... else [(each, value) for each in np.ravel([patterns]).tolist()]
    if not all(isinstance(old, str) and np.ndim(new) == 0 and not isinstance(new, Mapping) for old, new in pairs):
        raise Untraceable("replace is compiled with regex=True only for patterns and single values")

    def replaced(option: Varying) -> Any:
        """Each pattern is tried on what the earlier ones left, but only if it matched the text as it came."""
        if option.dtype != TEXT:
            return option
        column = just(option)
        for old, new in pairs:
            changed = _substituted(column, old, new)
            is_alone = len(pairs) == 1 and isinstance(new, str)
            column = changed if is_alone else chosen(matching(option, old), [column, changed])
        return column

    def rule(ask: Ask, column: Variants) -> Variants:
        # pandas 2 fails on a column that has nothing but gaps.
        return combined([column], one_by_one(lambda cell: cell if is_gap(cell) else ask([(cell,)])[0]), replaced)

    return cellwise(call, rule, rows, in_frames=True)


def _substituted(column: Variants, pattern: str, new: Any) -> Variants:
    def fixed(text: Any) -> Any:
        if not (isinstance(text, str) and re.search(pattern, text)):
            return text
        return re.sub(pattern, new, text) if isinstance(new, str) else new

    def varying(text: Varying) -> Any:
        return (
            substituted_in(text, pattern, new) if isinstance(new, str) else chosen(matching(text, pattern), [text, new])
        )

    return combined([column], one_by_one(fixed), varying)


@rule("dict.get", "NDFrame.get", "Series.get")
def _get(call: Invocation, mapping: Any, key: Any, default: Any = None) -> Any:
    absent = object()
    found = _found(lambda own: mapping.get(own, absent), keys_in(mapping), key)
    return call.result(
        [chosen(found.index, [column_of(default) if each is absent else each for each in found.options])]
    )


@rule("list.index", "tuple.index", "Index.get_loc", "list.count")
def _place(call: Invocation, items: Any, item: Any) -> Any:
    return call.result([_found(partial(call.function, items), list(items), item)])


@rule("builtins.ord")
def _ord(call: Invocation, letter: Any) -> Any:
    column = _found(ord, list(map(chr, range(256))), letter)
    return call.result(
        [
            settled(
                chosen(
                    column.index,
                    [
                        ValueError("it is no letter of Latin-1") if isinstance(each, Exception) else each
                        for each in column.options
                    ],
                )
            )
        ]
    )


def _found(find: Callable[[Any], Any], keys: Iterable[Any], key: Any) -> Variants:
    """For a key that is one cell, or a tuple of them."""
    if not isinstance(key, tuple):
        return looked_up(one_by_one(find), column_of(key), keys)

    def answer(*values: Any) -> Any:
        try:
            return find(values)
        except (LookupError, TypeError):
            return KeyError("training never saw it")

    return _by_parts(one_by_one(answer), list(map(column_of, key)), keys)


def _by_parts(ask: Ask, columns: Sequence[Variants], keys: Iterable[Any]) -> Variants:
    """One stranger stands for all the values that are part of no key."""
    parts = list(scalars_in(keys))
    known = [refined(column, parts) for column in columns]
    known = [own._replace(options=tuple(questions_for(just(each), parts)[0] for each in own.options)) for own in known]
    return combined(known, ask, ask)


def by_key(ask: Ask, column: Variants, keys: Iterable[Any]) -> Variants:
    """As `looked_up`, but the column may hold tuples."""
    [first, *others] = column.options
    if others or not isinstance(first, Several) or first.kind is not tuple:
        return looked_up(ask, column, keys)
    return _by_parts(lambda rows: ask([(row,) for row in rows]), first.items, keys)


@rule("Series.reindex", "DataFrame.reindex", "Index.get_indexer", "MultiIndex.get_indexer")
def look_up(call: Invocation, container: Any, key: Any, fill_value: Any = None) -> Any:
    """`container[key]`, for a table that was learned."""
    learned = getattr(container, "obj", container)
    size = max(getattr(learned, "shape", [0]))
    labels = [*learned.index, *learned.columns] if isinstance(learned, pd.DataFrame) else keys_in(learned)
    keys = [*labels, *range(-size, size)]
    if not call.stand_ins:
        return call.result([_found(partial(call.function, container, **call.kwargs), keys, key)])
    if not (isinstance(key, StandIn) and key.real.ndim == 1 and np.ndim(call.real) in (1, 2)):
        raise Untraceable(f"this {type(learned).__name__} is not indexed by the rows", "Use map or merge")

    def column(place: int) -> Variants:
        def found(cells: Any) -> Any:
            return pd.DataFrame(call.function(container, cells, **call.kwargs)).iloc[:, place]

        index = None if str(getattr(container, "name", "")) == "iloc" else getattr(learned, "index", learned)
        if isinstance(index, pd.IntervalIndex):
            ask = together(found, [Operand(key.held[0], FLOAT, key.real)])
            return stepwise(ask, key.held[0], np.append(index.left, index.right))
        return by_key(together(found, operands_in(key)), key.held[0], keys)

    return call.result(list(map(column, range(len(dtypes_of(call.real))))))


@rule("MultiIndex.from_frame")
def _as_tuples(call: Invocation, _: Any, rows: StandIn) -> Any:
    return call.result([just(Several(tuple, rows.held))])


@rule("operator.contains")
def _contains(call: Invocation, container: Any, item: Any) -> Any:
    if isinstance(container, StandIn) and isinstance(container.real, pd.DataFrame):
        return call.real
    if isinstance(container, CellStandIn):
        if isinstance(item, CellStandIn) and any(getattr(each, "is_list", False) for each in container.column.options):
            return any(part == item for part in container)
        return invoke("cell.contains", call.function, container, item)
    if call.stand_ins:
        raise Untraceable("`in` looks through a whole column", "Use isin")
    if isinstance(container, list | tuple) and any(isinstance(each, CellStandIn) for each in container):
        # To `in`, a gap is itself if it is the same object.
        journal().refuse(gaps_in(column_of(item)), "a gap to look for among other cells")
        return any(each == item for each in container)
    if isinstance(container, pd.Interval):
        ask = one_by_one(container.__contains__)
        return call.result([stepwise(ask, column_of(item), [container.left, container.right])])
    if isinstance(container, str):
        keys = [container[a:b] for b in range(len(container) + 1) for a in range(b + 1)]
    else:
        keys = keys_in(container) if hasattr(container, "keys") else list(container)
    return call.result([_found(lambda own: own in container, keys, item)])


@rule("numpy.where")
def _numpy_where(call: Invocation, condition: Any, *choices: Any) -> Any:
    if choices:
        return cellwise(call, partial(_choice, call), condition, *choices)
    fault = Untraceable("it uses the places of rows in the batch", "Use the mask itself")
    return Batchwide(call.real, fault, mask=standing_for(np.asarray(condition.real), condition.held))


def _choice(call: Invocation, _: Ask, condition: Variants, x: Variants, y: Variants) -> Variants:
    holds = truth_of(converted(lambda rows: [bool(value) for (value,) in rows], condition, BOOLEAN))
    column = chosen(holds, [y, x])
    is_text = getattr(call.real, "dtype", FLOAT).kind == "U"
    return converted(lambda rows: [str(value) for (value,) in rows], column, str) if is_text else column


@rule("numpy.select")
def _select(call: Invocation, condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    def selected(ask: Ask, column: Variants, *pairs: Variants) -> Variants:
        for condition, choice in list(zip(pairs[: len(condlist)], pairs[len(condlist) :], strict=True))[::-1]:
            column = _choice(call, ask, condition, choice, column)
        return column

    return cellwise(call, selected, default, *condlist, *choicelist)


@rule(".where", ".mask")
def _where(call: Invocation, rows: StandIn, cond: Any, other: Any = np.nan, axis: Any = None) -> Any:
    if callable(cond) or callable(other):
        given = (follow(each, rows) if callable(each) else each for each in (cond, other))
        return invoke(call.name, call.function, rows, *given, axis=axis)
    order = 1 if call.name == ".mask" else -1
    by_rows = axis in (0, "index") or not isinstance(other, StandIn) or other.real.ndim == 2
    return cellwise(
        call,
        lambda _, own, holds, new: chosen(truth_of(holds), [own, new][::order]),
        rows,
        cond,
        other,
        by_rows=by_rows,
    )


@rule(".case_when")
def _case_when(call: Invocation, rows: StandIn, caselist: Any) -> Any:
    result = rows
    for pair in caselist[::-1]:
        given = (follow(each, rows) if callable(each) else each for each in pair)
        result = invoke(".mask", pd.Series.mask, result, *given)
    return call.result(result.held)


@rule(".between")
def _between(call: Invocation, rows: StandIn, left: Any, right: Any, inclusive: str = "both") -> Any:
    above = rows >= left if inclusive in ("both", "left") else rows > left
    return call.result((above & (rows <= right if inclusive in ("both", "right") else rows < right)).held)


@rule(".clip", "numpy.clip")
def _clip(call: Invocation, rows: Any, lower: Any = None, upper: Any = None, axis: Any = None, **bounds: Any) -> Any:
    if bounds.keys() - {"min", "max", "a_min", "a_max"}:
        raise Untraceable("clip is not compiled with these arguments")
    lower, upper = bounds.get("min", bounds.get("a_min", lower)), bounds.get("max", bounds.get("a_max", upper))
    is_pandas = isinstance(call.real, pd.Series | pd.DataFrame)
    if is_pandas and np.isscalar(lower) and np.isscalar(upper) and lower > upper:  # type: ignore[operator]
        lower, upper = upper, lower

    def clipped(_: Ask, *columns: Variants) -> Variants:
        x, low, high = map(as_number, columns)
        formula = x
        for bound, given, kind, beyond in (low, lower, "maximum", "less"), (high, upper, "minimum", "greater"):
            if given is not None:
                # pandas takes a missing bound for none.
                formula = (
                    make("select", make(beyond, x, bound), bound, formula) if is_pandas else make(kind, formula, bound)
                )
        shown = (
            np.inf * side if given is None else bound for bound, given, side in ((low, lower, -1), (high, upper, 1))
        )
        return just(Varying(named("clip", formula, x, *shown), FLOAT))

    return cellwise(call, clipped, rows, lower, upper, by_rows=axis in (0, "index"))


def stepwise(ask: Ask, column: Variants, edges: Any) -> Variants:
    """For an operation on numbers whose result changes only at these, on either side."""
    x, edges = as_number(column), np.append(np.asarray(edges, np.float64), [-np.inf, np.inf])
    if x.values is not None:
        return looked_up(ask, just(Varying(x, FLOAT)), ())
    cuts = np.unique(np.concatenate([edges, np.nextafter(edges, np.inf), [np.finfo(float).max, np.nan]]))
    answers = ask([(cut,) for cut in cuts])
    changes = [at for at in range(1, len(cuts)) if np.isnan(cuts[at]) or not is_same(answers[at - 1], answers[at])]
    return chosen(make("bins", x, facts=[cuts[changes]]), [answers[at] for at in (0, *changes)])


@rule("pandas.cut", "numpy.digitize")
def _cut(call: Invocation, x: Any, bins: Any, *args: Any, retbins: bool = False, **options: Any) -> Any:
    if np.ndim(bins) == 0:
        raise Untraceable("with a number of bins, cut spreads them over the batch's range", BY_BATCH)
    edges = np.append(bins.left, bins.right) if isinstance(bins, pd.IntervalIndex) else np.asarray(bins)
    if call.name == "numpy.digitize" and isinstance(x, CellStandIn):
        return _among_edges(call, x, edges, lambda cell: call.function(cell, *call.args[1:], **call.kwargs))
    if edges.dtype.kind not in "iuf" or not isinstance(x, StandIn):
        raise call.unsupported()
    function = lambda cells: call.function(cells, *call.args[1:], **call.kwargs)  # noqa: E731
    return call.result([stepwise(together(function, [Operand(own, FLOAT, x.real)]), own, edges) for own in x.held])


def _among_edges(call: Invocation, cell: CellStandIn, edges: Any, function: Callable[[Any], Any]) -> Any:
    def placed(number: Varying) -> Variants:
        if np.asarray(edges).dtype.kind not in "iuf" or number.dtype not in (FLOAT, INTEGER):
            raise call.unsupported()
        return stepwise(one_by_one(function), just(number), edges)

    return call.result([combined([cell.column], one_by_one(function), placed)])


@rule("bisect.bisect_left", "bisect.bisect_right")
def _bisect(call: Invocation, a: Any, x: CellStandIn) -> Any:
    return _among_edges(call, x, a, partial(call.function, a))


@rule("numpy.searchsorted", "ndarray.searchsorted")
def _searchsorted(call: Invocation, a: Any, v: Any, side: str = "left") -> Any:
    if isinstance(v, CellStandIn):
        return _among_edges(call, v, a, partial(call.function, a, side=side))
    ask = lambda rows: list(np.searchsorted(a, np.ravel(rows), side))  # type: ignore[call-overload]  # noqa: E731
    return call.result([stepwise(ask, column, a) for column in v.held])


@rule("numpy.interp")
def _interp(call: Invocation, x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    xp, fp = np.asarray(xp, float), np.asarray(fp, float)
    slopes = np.append(np.diff(fp) / np.diff(xp), 0)

    def line(own: Formula) -> Variants:
        piece = make("bins", own, facts=[xp[1:]])
        rise = make("multiply", table(piece, slopes), make("subtract", own, table(piece, xp)))
        formula = make(
            "select",
            make("greater", own, xp[-1]),
            fp[-1] if right is None else right,
            make("add", rise, table(piece, fp)),
        )
        formula = make("select", make("less", own, xp[0]), fp[0] if left is None else left, formula)
        return just(Varying(named("interp", formula, own), FLOAT))

    return call.result([line(as_number(column)) for column in (x.held if call.stand_ins else [x.column])])


@rule(".cat.codes")
def _codes(call: Invocation, rows: StandIn) -> Any:
    return call.result([codes_of(rows.held[0], rows.real.dtype)])


def codes_of(column: Variants, dtype: Any) -> Variants:
    if column.finds_categories:
        raise Untraceable(
            "it numbers the categories that the batch happens to have",
            "Give pandas.CategoricalDtype the categories of training",
        )
    places = {value: place for place, value in enumerate(dtype.categories)}
    unseen = ValueError("it is none of the column's categories")
    return settled(
        looked_up(
            lambda rows: [-1 if is_gap(value) else places.get(value, unseen) for (value,) in rows], column, places
        )
    )


@rule(".cat.add_categories", ".cat.remove_categories", ".cat.set_categories", ".cat.reorder_categories")
def _categories(call: Invocation, rows: StandIn, *args: Any, ordered: Any = None, **named: Any) -> Any:
    result = cellwise(call, partial(looked_up, keys=list(scalars_in((args, list(named.values()))))), rows)
    still_found = rows.held[0].finds_categories and call.name != ".cat.set_categories"
    result.lanes[0].column = result.held[0]._replace(finds_categories=still_found)
    return result


@rule(".merge", "pandas.merge")
def _merge(call: Invocation, left: Any, right: Any, how: str = "inner", on: Any = None, **options: Any) -> Any:
    """With a table that was learned, which has each key once."""
    if isinstance(right, StandIn) and options.get("left_index") and options.get("right_index"):
        return RULES["pandas.concat"](call, *call.args, **call.kwargs)
    keys = options.get("left_on", on) or [
        label for label in left.real.columns if label in getattr(right, "columns", ())
    ]
    keys = keys if isinstance(keys, list) else [keys]
    if not isinstance(left, StandIn) or isinstance(right, StandIn) or how != "left" or options.get("sort"):
        raise Untraceable("merge is compiled only with how='left' and a table that was learned in fit")
    theirs = (
        right.index.to_frame()
        if options.get("right_index")
        else pd.DataFrame(right).reset_index()[np.ravel([options.get("right_on", keys)])]
    )
    if theirs.duplicated().any():
        raise Untraceable("the table has a key twice, so merge repeats rows", "Drop its duplicates in fit")
    parts = [operands_in(left)[left.real.columns.get_loc(key)] for key in keys]
    columns = [refined(part.column, values) for part, (_, values) in zip(parts, theirs.items(), strict=True)]

    def merged(place: int, *cells: Any) -> Any:
        frame = left.real.iloc[[0] * len(cells[0])].reset_index(drop=True)
        for key, own in zip(keys, cells, strict=True):
            frame[key] = own
        return call.function(frame, *call.args[1:], **call.kwargs).iloc[:, place]

    added = range(len(left.lanes), call.real.shape[1])
    return call.result(
        [*left.held, *(combined(columns, together(partial(merged, at), parts), lambda *_: np.nan) for at in added)]
    )
