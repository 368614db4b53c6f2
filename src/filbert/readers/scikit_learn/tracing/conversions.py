"""From one type to another: `astype`, `to_numeric`, `float`, `int`, `str` and `bool`."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial, reduce
from string import Formatter
from typing import Any

import numpy as np
import pandas as pd

from filbert.model.formulas.algebra import NO, make, named, rounded
from filbert.model.formulas.formula import Formula, in_order
from filbert.readers.scikit_learn.tracing.cellwise import (
    Operand,
    as_series,
    cellwise,
    one_by_one,
    operands_in,
    together,
)
from filbert.readers.scikit_learn.tracing.holders import dtypes_of
from filbert.readers.scikit_learn.tracing.journal import BY_BATCH, Untraceable, journal
from filbert.readers.scikit_learn.tracing.stand_ins import (
    RULES,
    Batchwide,
    CellStandIn,
    Invocation,
    StandIn,
    column_of,
    invoke,
    rule,
    substituted,
    traced_in,
)
from filbert.readers.scikit_learn.tracing.variants import (
    BOOLEAN,
    FLOAT,
    INTEGER,
    OBJECT,
    TEXT,
    Ask,
    Variants,
    Varying,
    chosen,
    combined,
    example_of,
    expanded,
    formula_like,
    is_gap,
    just,
    looked_up,
    numpy_dtype,
    refined,
    text_formula,
    truth_of,
    typed,
)

_NUMBER_TYPES = ("float64", "float32", "int64", "int32", "int16", "int8", "uint8")


def converted(ask: Ask, column: Variants, dtype: Any, is_python: bool = False) -> Variants:
    """As `astype` does it. `dtype` may be `str`."""
    if isinstance(dtype, pd.CategoricalDtype):
        if dtype.categories is None:
            return column._replace(finds_categories=True)
        return looked_up(ask, column, dtype.categories)
    if dtype is str or isinstance(dtype, pd.StringDtype) or getattr(dtype, "kind", None) == "U":
        width = dtype.itemsize // 4 if getattr(dtype, "kind", None) == "U" else 0

        def cut(text: Varying) -> Varying:
            return replace(text, formula=Formula("slice", [text_formula(text)], 0, width))

        column = combined([_to_spell(column)], ask, _spelt)
        return combined([column], one_by_one(lambda text: text[:width]), cut) if width else column
    if (own := numpy_dtype(dtype)) == OBJECT:
        return column._replace(finds_categories=False)
    if own.kind == "M" and hasattr(dtype, "tz") and any(getattr(each, "dtype", 0) == TEXT for each in column.options):
        raise Untraceable("astype does not say in which zone dates are written", "Use pandas.to_datetime")
    takes_gaps = getattr(dtype, "na_value", None) is pd.NA
    return combined([column], ask, partial(_converted, Varying(NO, own, is_python, takes_gaps)))


def as_number(column: Variants) -> Formula:
    """As scikit-learn reads a column that is to hold numbers."""
    ask = one_by_one(lambda value: np.nan if value is None or value is pd.NA else float(value))
    formula = formula_like(typed(converted(ask, column, FLOAT), FLOAT).options[0], Varying(NO, FLOAT))
    assert formula is not None
    return formula


def _converted(like: Varying, option: Varying) -> Any:
    x, own = option.formula, like.dtype
    if option.split or x.kind == "match":
        raise Untraceable("a list or a match is not converted")
    if option.dtype == TEXT and own.kind != "b":
        if own in ("M8[ns]", "M8[us]"):
            return RULES["ISO date"](option, own)
        if own.kind in "Mm":
            raise Untraceable("astype does not say how dates are written", "Use pandas.to_datetime")
        return _parsed(option, "float" if own.kind == "f" else "int", like)
    if own.kind == "b":
        x = Formula("length", [text_formula(option)]) if option.dtype == TEXT else x
        return replace(like, formula=x if x.is_truth else make("not_equal", x, 0))
    if "M" in (kinds := own.kind + option.dtype.kind).upper():
        unit = np.timedelta64(1, np.datetime_data(own if own.kind in "Mm" else option.dtype)[0])  # type: ignore[call-overload]
        if kinds not in ("MM", "mm", "iM", "im") or option.is_today or unit.dtype in ("m8[Y]", "m8[M]"):
            raise Untraceable(f"{option.dtype} is not converted to {own}")
        size = unit / np.timedelta64(1, "us")
        count = make("multiply", x, round(1 / size)) if size < 1 else make("floor_divide", x, size)
        if own.kind in "Mm":
            return replace(option, dtype=own, formula=make("multiply", count, size) if size > 1 else x)
        x = count
    if own.kind == "f":
        return replace(like, formula=rounded(x, own))
    whole = _whole(x)
    limits, is_gap = np.iinfo(own), make("isnan", x)
    if x.values is None or (np.abs(x.values) > limits.max).any() or (x.values < limits.min).any():
        is_past = make("bitwise_or", make("less", whole, limits.min), make("greater_equal", whole, limits.max + 1))
        journal().refuse(is_past, f"a value that overflows {own}")
    if like.is_nullable:
        journal().refuse(make("less", make("floor", x), x), f"a fraction, which {own} does not hold")
        return replace(like, formula=x)
    return chosen(is_gap, [replace(like, formula=whole), ValueError("a missing value cannot be an integer")])


def _parsed(text: Varying, parser: str, like: Varying, otherwise: Any = None) -> Variants:
    number = replace(like, formula=rounded(Formula("number", [source := text_formula(text)], parser), like.dtype))
    if otherwise is not None and otherwise != otherwise:
        return chosen(NO, [number])
    return chosen(Formula("is number", [source], parser), [ValueError("the text is no number"), number])


def _to_spell(column: Variants) -> Variants:
    formulas = [each.formula for each in column.options if isinstance(each, Varying) and each.dtype.kind in "iu"]
    for formula in journal().widened.keys() & in_order(formulas):
        journal().refuse(journal().widened[formula], "a float, beside which pandas writes integers differently")
    return refined(column, ())


def _spelt(option: Varying) -> Any:
    if option.dtype == TEXT and not option.is_list:
        return option
    if option.dtype.kind not in "biuf":
        if option.is_date:
            return RULES["written date"](option, "%Y-%m-%d")
        raise Untraceable(f"a {type(option.example).__name__} is not turned into text", "Take its parts")
    if option.dtype == BOOLEAN:
        return chosen(truth_of(option.formula), ["False", "True"])
    if option.dtype.kind != "f":
        journal().refuse(
            make("less", make("floor", option.formula), option.formula), "a fraction where training had integers"
        )
    journal().spelt |= option.formula.inputs
    return _spelling(option.formula, option.dtype)


def _spelling(x: Formula, dtype: np.dtype[Any]) -> Any:
    """Text is made before any number is computed, so an integer is taken apart into constants and inputs."""
    is_cut = x.kind == "named" and x.facts[0] == "int"
    inner = x.operands[1] if is_cut else x
    if dtype.kind != "f" and inner.kind == "select":
        condition, *branches = inner.operands
        return chosen(condition, [_spelling(_whole(each) if is_cut else each, dtype) for each in branches[::-1]])
    if dtype.kind != "f" and inner.kind == "named" and inner.facts[0].endswith("year"):
        journal().refuse(
            make("greater", make("absolute", make("subtract", x, 2000)), 100), "a year outside 1900 to 2100"
        )
        x = named("year", make("minimum", make("maximum", x, 1900), 2100), x, span=(1900, 2100))
    if dtype.kind != "f" and x.values is not None:
        column = expanded(just(Varying(x, dtype)))
        return chosen(column.index, list(map(str, column.options)))
    return Varying(Formula("spelt", [x], dtype.name), TEXT)


def _whole(x: Formula) -> Formula:
    return x if x.is_truth else named("int", make("add", make("trunc", x), 0), x)


def as_converted(rows: StandIn, dtypes: Any) -> list[Variants]:
    """Each column in its dtype, where that is not None."""
    return [
        part.column
        if dtype is None
        else converted(together(lambda cells, own=dtype: cells.astype(own), [part]), part.column, dtype)
        for part, dtype in zip(operands_in(rows), dtypes, strict=True)
    ]


def dtype_for(given: Any) -> Any:
    return str if given is str or (isinstance(given, str) and given == "str") else pd.api.types.pandas_dtype(given)


@rule(".astype")
def _astype(call: Invocation, rows: Any, dtype: Any, copy: Any = None, errors: str = "raise") -> Any:
    if errors != "raise":
        raise Untraceable(
            "with errors='ignore', one row decides the type of all", "Use pandas.to_numeric(errors='coerce')"
        )
    labels = getattr(rows.real, "columns", [getattr(rows.real, "name", None)] * len(rows.lanes))
    wanted = [dtype.get(label) if isinstance(dtype, Mapping | pd.Series) else dtype for label in labels]
    dtypes = [None if each is None else dtype_for(each) for each in wanted]
    for place, own in enumerate(dtypes_of(rows.real)):
        if isinstance(own, pd.CategoricalDtype) and isinstance(wanted[place], str) and wanted[place] == "category":
            dtypes[place] = None
    for part, own in zip(operands_in(rows), dtypes, strict=True):
        if own is str or isinstance(own, pd.StringDtype):
            _refuse_telling_gaps(part, own)
    return call.result(as_converted(rows, dtypes))


def _refuse_telling_gaps(part: Operand, dtype: Any) -> None:
    """One gap makes "3.0" of every other row's 3. A frame whose own column has one is refused by its dtype."""
    usual = next(each for each in (*part.column.options, 0) if not is_gap(each))
    if isinstance(usual, Varying) and (usual.formula.kind == "input" or usual.dtype == TEXT):
        return
    usual = example_of(usual)
    if len({as_series(cells, part.dtype).astype(dtype)[0] for cells in ([usual], [usual, np.nan])}) > 1:
        gaps = looked_up(one_by_one(is_gap), part.column, ())
        journal().refuse(truth_of(gaps), "a gap, beside which pandas writes the other rows' values differently")


@rule("pandas.Categorical")
def _categorical(call: Invocation, values: Any, categories: Any = None, ordered: Any = None) -> Any:
    return call.result(as_converted(values, [pd.CategoricalDtype(categories, ordered)]))


@rule(".infer_objects", ".cat.as_ordered", ".cat.as_unordered")
def _unchanged(call: Invocation, rows: StandIn, copy: Any = None) -> Any:
    return call.result(rows.held)


@rule("pandas.to_numeric")
def _to_numeric(call: Invocation, arg: Any, errors: str = "raise", downcast: Any = None) -> Any:
    if errors == "ignore" or downcast is not None:
        raise Untraceable("with downcast or errors='ignore', other rows decide a row's type", BY_BATCH)
    # Before 3.1, its parser can miss the nearest double.
    parser = "pandas" if pd.to_numeric(pd.Series(["0.000000000000000012345"]))[0] == 1.2345e-17 else "early pandas"

    def parsed(option: Varying) -> Any:
        if option.dtype.kind in "Mm":
            return _converted(Varying(NO, INTEGER), option)
        if option.dtype == TEXT and parser != "pandas":
            has_digits = make("greater", Formula("count", [text_formula(option)], "[0-9]", 0), 0)
            is_infinite = make("isinf", Formula("number", [text_formula(option)], parser))
            journal().refuse(make("bitwise_and", has_digits, is_infinite), "a number that overflows a float64")
        return (
            _parsed(option, parser, Varying(NO, FLOAT), np.nan if errors == "coerce" else None)
            if option.dtype == TEXT
            else option
        )

    return cellwise(call, lambda ask, column: combined([column], ask, parsed), arg)


@rule("builtins.float", "builtins.int", *(f"numpy.{name}" for name in _NUMBER_TYPES))
def _as_type(call: Invocation, x: Any) -> Any:
    if isinstance(x, StandIn) and call.name.startswith("builtins"):
        raise Untraceable("it takes one number from a whole column", BY_BATCH)
    return cellwise(
        call, partial(converted, dtype=dtype_for(call.function), is_python=call.function in (float, int)), x
    )


@rule("builtins.bool")
def _bool(call: Invocation, x: CellStandIn) -> Any:
    def truth(option: Varying) -> Any:
        if option.is_list:
            return column_of(invoke("cell.len", len, CellStandIn(just(option))) > 0)
        if option.formula.kind == "match" or option.dtype.kind == "M":
            return True
        return _converted(Varying(NO, BOOLEAN), replace(option, dtype=FLOAT) if option.dtype.kind == "m" else option)

    result = cellwise(call, lambda ask, column: combined([column], ask, truth), x)
    return (
        CellStandIn(just(Varying(truth_of(result.column), BOOLEAN, True)))
        if isinstance(result, CellStandIn)
        else result
    )


@rule("builtins.str", "builtins.format")
def _str(call: Invocation, x: Any, spec: Any = "") -> Any:
    if isinstance(x, StandIn):
        raise Untraceable("it turns a whole column into one text", "Use astype(str)")

    def spelt(option: Varying) -> Any:
        if not spec:
            return _spelt(option)
        if option.dtype.kind not in "iu" or not (found := re.fullmatch(r"0([0-9]{1,2})d?", spec)):
            raise Untraceable(f"the format {spec!r} is not compiled")
        padded = lambda text: Varying(Formula("zfill", [text_formula(text)], int(found[1])), TEXT)  # noqa: E731
        return combined([just(_spelt(option))], one_by_one(lambda text: text.zfill(int(found[1]))), padded)

    return cellwise(call, lambda ask, column: combined([_to_spell(column)], ask, spelt), x)


def joined(separator: Any, parts: Any) -> Any:
    if batchwide := [each for each in traced_in(parts) if isinstance(each, Batchwide)]:
        return Batchwide("", batchwide[0].fault)
    return reduce(lambda text, part: text + separator + part if separator else text + part, parts) if parts else ""


def formatted(template: str, *args: Any, **kwargs: Any) -> Any:
    parts, automatic = [], iter(args)
    for text, name, spec, conversion in Formatter().parse(template):
        parts.append(text)
        if name is not None:
            if conversion or not (name.isidentifier() or name.isdigit() or not name):
                raise Untraceable(f"the field {name!r} is not compiled", "Use an f-string")
            value = args[int(name)] if name.isdigit() else kwargs[name] if name else next(automatic)
            parts.append(
                invoke("builtins.format", format, value, spec)
                if any(True for _ in traced_in(value))
                else format(value, spec or "")
            )
    return joined("", parts)


@rule("builtins.isinstance", "builtins.type", "operator.is_")
def _by_type(call: Invocation, *args: Any) -> Any:
    if call.stand_ins and call.stand_ins[0].is_list and call.name != "operator.is_":
        return call.function([], *args[1:])
    if call.stand_ins:
        return args[0] is args[1] if call.name == "operator.is_" else call.real
    cells = [each for each in args if isinstance(each, CellStandIn)]

    def ask_example(ask: Ask, *options: Any) -> Any:
        if call.name == "operator.is_" and any(isinstance(each, bool) for each in options):
            truth = next(each for each in options if isinstance(each, Varying))
            if truth.dtype == BOOLEAN and truth.is_python:
                return chosen(truth_of(truth.formula), [True not in options, True in options])
        examples = map(example_of, options)
        return call.name != "operator.is_" and ask([tuple(examples)])[0]

    def with_gaps(column: Variants) -> Variants:
        """NaT and NA are one object each, of a type of their own."""
        varying = [each for each in column.options if isinstance(each, Varying)]
        return refined(column, ()) if any(each.dtype.kind in "Mm" or each.is_nullable for each in varying) else column

    return cellwise(
        call,
        lambda ask, *own: combined(list(map(with_gaps, own)), ask, partial(ask_example, ask)),
        *args[: 2 if call.name == "operator.is_" else len(cells)],
    )


@rule(*(f"pandas.{name}" for name in dir(pd.api.types) if name.endswith("_dtype")), "numpy.ndim", "scipy.issparse")
@rule("sklearn._check_feature_names", "sklearn._check_n_features", "numpy.iscomplexobj", "numpy.isscalar")
def _about_the_columns(call: Invocation, *args: Any, **kwargs: Any) -> Any:
    if not call.stand_ins:
        raise call.unsupported()
    return call.real


@rule("numpy.iscomplex")
def _is_complex(call: Invocation, x: StandIn) -> Any:
    return call.result([just(False)] * len(x.lanes))


@rule("any cell")
def _of_few_values(call: Invocation, *args: Any, **kwargs: Any) -> Any:
    """Any function at all is compiled for cells that have only a few values, by asking it about each."""
    cells = list(traced_in((args, kwargs)))

    def function(*values: Any) -> Any:
        given = iter(values)
        own_args, own_kwargs = substituted((args, kwargs), lambda _: next(given))
        return call.function(*own_args, **own_kwargs)

    def refuse(*_: Any) -> Any:
        raise call.unsupported()

    return call.result([combined([expanded(column_of(cell)) for cell in cells], one_by_one(function), refuse)])
