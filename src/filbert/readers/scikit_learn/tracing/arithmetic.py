"""Operators and NumPy's and `math`'s functions, on numbers, times and texts."""

import datetime
import math
import operator
from dataclasses import replace
from enum import Enum
from functools import partial
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd

from filbert.model.formulas.algebra import NAN, NO, YES, all_of, any_of, constant, make, named, rounded
from filbert.model.formulas.formula import COMPARISONS, EXACT, INEXACT, Formula
from filbert.readers.scikit_learn.tracing.cellwise import cellwise
from filbert.readers.scikit_learn.tracing.conversions import as_number
from filbert.readers.scikit_learn.tracing.journal import Untraceable, journal
from filbert.readers.scikit_learn.tracing.stand_ins import (
    RULES,
    CellStandIn,
    Invocation,
    clock_fault,
    option_taken,
    rule,
)
from filbert.readers.scikit_learn.tracing.variants import (
    BOOLEAN,
    DURATION,
    FLOAT,
    INTEGER,
    MOMENT,
    TEXT,
    Ask,
    Variants,
    Varying,
    chosen,
    combined,
    example_of,
    formula_like,
    is_clock_word,
    is_gap,
    joined_texts,
    just,
    looked_up,
    place_of_text,
    plain_text,
    questions_for,
    refined,
    refuse_long_integers,
    text_formula,
    truth_of,
)

_OPERATORS = {
    **{"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "floordiv": "floor_divide"},
    **{"mod": "remainder", "pow": "power", "lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal"},
    **{"eq": "equal", "ne": "not_equal", "and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor"},
    **{"neg": "negative", "pos": "positive", "abs": "absolute", "invert": "invert"},
}
_LOGICAL = {
    "logical_and": "bitwise_and",
    "logical_or": "bitwise_or",
    "logical_not": "invert",
    "logical_xor": "bitwise_xor",
}
_ANGLES = {name: float(getattr(np, name)(1.0)) for name in ("radians", "deg2rad", "degrees", "rad2deg")}
_COMPOSED = (
    "positive",
    "fabs",
    "square",
    "reciprocal",
    "isfinite",
    "isposinf",
    "isneginf",
    "fmin",
    "fmax",
    "bitwise_xor",
)
_DIVISIONS = ("divide", "floor_divide", "remainder")
_SIMPLE_POWERS = {2: "square", 0.5: "sqrt", -1: "reciprocal", 1: "positive"}
"""NumPy computes these without `pow`."""
_IS_NAN_A_GAP = bool((pd.Series([0.0], dtype="Float64") / 0).isna().all())


def operated(name: str, ask: Ask, *columns: Variants) -> Variants:
    # pandas' own logic settles what NA does.
    has_na = any(getattr(each, "is_nullable", 0) and each.dtype == BOOLEAN for own in columns for each in own.options)
    return combined(
        [refined(own, [False, True]) for own in columns] if has_na and "bitwise" in name else columns,
        ask,
        partial(_operated, name, ask),
    )


def _operated(name: str, ask: Ask, *options: Any) -> Any:
    """Asking about an example settles the result's type, and what a value of another kind does to it."""
    examples = tuple(map(example_of, options))
    [typical] = ask([examples])
    varying = [option for option in options if isinstance(option, Varying)]
    if isinstance(typical, Exception):
        return typical
    if "bitwise" in name and any(map(is_gap, options)) and varying[0].dtype == BOOLEAN:
        sides = [ask([tuple(truth if each is varying[0] else each for each in options)])[0] for truth in (False, True)]
        return chosen(make("equal", varying[0].formula, 1), sides)
    if all(isinstance(each, str) for each in examples):
        return _of_texts(name, *options)
    time = next((each for each in varying if each.dtype.kind in "Mm"), None)
    if time is options[0] and type(options[-1]) in (pd.DateOffset, pd.offsets.MonthEnd, pd.offsets.MonthBegin):
        return RULES["shifted date"](time, options[1] * (-1 if name == "subtract" else 1))
    formulas = [_formula(option, time) for option in options]
    times = (each for each in examples if isinstance(each, datetime.date | datetime.time | datetime.timedelta))
    is_date = {type(each) in (datetime.date, datetime.time) for each in times if each is not pd.NaT}
    if None in formulas or (len(is_date) > 1 and name in COMPARISONS):
        is_unlike = name in ("equal", "not_equal") and _are_unlike(*examples)
        if is_unlike or (any(map(is_gap, options)) and (name in COMPARISONS or is_gap(typical))):
            return typical
        raise Untraceable(f"{name} of {' and '.join(type(each).__name__ for each in examples)} is not compiled")
    operands = [each for each in formulas if each]
    if name in ("equal", "not_equal") and time and any(isinstance(each, str) for each in options):
        # A column of dates reads the text, but one date does not.
        [spelt] = (time.value(each.facts[0]) for each in operands if each.kind == "constant")
        if ask([tuple(spelt if each is time else each for each in options)])[0] != (name == "equal"):
            return typical
    if name in COMPARISONS and any(each.dtype.kind in "iu" and each.formula.kind == "input" for each in varying):
        refuse_long_integers(*operands)
    if name in COMPARISONS:
        truth = Varying(make(name, *_as_compared(name, ask, options, operands)), BOOLEAN, type(typical) is bool)
        gaps = (make("isnan", each) for each in operands if any(option.is_nullable for option in varying))
        return chosen(any_of(gaps), [truth, pd.NA])
    if time is not None:
        return _of_times(name, options, operands, time, typical)
    if typical is pd.NA:
        return typical
    result = Varying(
        NO, np.asarray(typical).dtype, not isinstance(typical, np.generic), any(e.is_nullable for e in varying)
    )
    if result.dtype.kind not in "biuf":
        raise Untraceable(f"{name} gives a {type(typical).__name__}")
    if result.dtype == BOOLEAN and not name.startswith("is"):
        truths = [make("not_equal", x, 0) if name in _LOGICAL and not x.is_truth else truth_of(x) for x in operands]
        name = {**_LOGICAL, "add": "bitwise_or", "multiply": "bitwise_and"}.get(name, name)
        return replace(result, formula=function_of(name, truths, FLOAT))
    if name in ("bitwise_and", "bitwise_or", "bitwise_xor"):
        operands = list(map(truth_of, operands))
    formula = function_of(name, [rounded(each, result.dtype) for each in operands], result.dtype, result.is_python)
    if result.is_nullable and result.dtype.kind == "f" and not _IS_NAN_A_GAP:
        is_new = make("greater", make("isnan", formula), any_of(make("isnan", each) for each in operands))
        journal().refuse(is_new, "a NaN, which pandas keeps apart from NA")
    return _with_errors(
        name, ask, examples, operands, replace(result, formula=_checked(name, formula, operands, result.dtype))
    )


def _are_unlike(*values: Any) -> bool:
    """Whether no values of their kinds are equal. pandas may read a text that it compares with a time."""
    kinds = (str, Number | np.bool_, list, tuple, datetime.datetime, datetime.date, datetime.timedelta, Enum)
    places = {next((at for at, kind in enumerate(kinds) if isinstance(each, kind)), None) for each in values}
    return any(map(is_gap, values)) or (None not in places and len(places) > 1 and places not in ({0, 4}, {0, 6}))


def _formula(option: Any, time: Varying | None) -> Formula | None:
    if time is None or isinstance(option, Varying):
        return formula_like(option, option if time and option.dtype != TEXT else Varying(NO, FLOAT))
    if is_clock_word(option):
        raise clock_fault("a comparison")
    if isinstance(option, str):
        option = pd.Timestamp(option, tz=time.zone) if time.dtype.kind == "M" else pd.Timedelta(option)
    likes = (Varying(NO, np.dtype(kind)) for kind in ("M8[us]", "m8[us]", "f8"))
    return next((formula for like in likes if (formula := formula_like(option, like))), None)


def _as_compared(name: str, ask: Ask, options: Any, operands: list[Formula]) -> list[Formula]:
    """A narrow float may be compared with a constant that is first rounded as it is. Only one value can tell."""
    for at, option in enumerate(options):
        other = operands[1 - at]
        narrow = rounded(other, option.dtype) if isinstance(option, Varying) and other.kind == "constant" else other
        if narrow is not other:
            row = [*options[:at], option.value(narrow.facts[0]), *options[at + 1 :]]
            if ask([tuple(row)])[0] != getattr(np, name)(*map(float, row)):
                return [narrow if each is other else each for each in operands]
    return operands


def function_of(name: str, operands: list[Formula], dtype: np.dtype[Any], is_in_c: bool = False) -> Formula:
    x, y = operands[0], operands[-1]
    if name == "power" and y.kind == "constant" and not is_in_c and dtype.kind == "f":
        name, operands = _SIMPLE_POWERS.get(y.facts[0], name), operands[: 2 - (y.facts[0] in _SIMPLE_POWERS)]
    match name:
        case "positive":
            return x
        case "fabs":
            return make("absolute", x)
        case "square" | "reciprocal":
            return rounded(make("multiply", x, x) if name == "square" else make("divide", 1, x), dtype)
        case "isfinite":
            return named(name, make("less", make("absolute", x), np.inf), x)
        case "isposinf" | "isneginf":
            return make("equal", x, np.inf if name == "isposinf" else -np.inf)
        case "fmin" | "fmax":
            both = make(f"{name[1:]}imum", x, y)
            return named(name[1:], make("select", make("isnan", x), y, make("select", make("isnan", y), x, both)), x, y)
        case "bitwise_xor":
            return make("not_equal", x, y)
        case "invert" if dtype.kind in "iu":
            return make("subtract", -1, x)
        case _ if name in _ANGLES:
            return named(name, rounded(make("multiply", x, rounded(_ANGLES[name], dtype)), dtype), x)
        case _ if name in INEXACT:
            return make(name, *operands, facts=["C" if is_in_c or dtype.kind != "f" else dtype.name])
    return rounded(make(name, *operands), dtype)


def _checked(name: str, formula: Formula, operands: list[Formula], dtype: np.dtype[Any]) -> Formula:
    """Integers would wrap, or outgrow a double, and have no -0."""
    if dtype.kind not in "iu":
        return formula
    limits = np.iinfo(dtype)
    lowest, highest = max(limits.min, 1 - 2**53), min(limits.max, 2**53 - 1)
    grows = name in ("multiply", "power", "square") or (
        limits.min > -(2**53) and name in ("add", "subtract", "negative")
    )
    for each in [formula] * grows + [each for each in operands if each.kind == "input" and dtype.itemsize == 8]:
        if each.values is None or (each.values < lowest).any() or (each.values > highest).any():
            is_past = make("greater", make("absolute", each), highest) if lowest < 0 else make("less", each, 0)
            is_past = is_past if lowest < 0 else make("bitwise_or", is_past, make("greater", each, highest))
            journal().refuse(
                is_past,
                f"an integer that overflows {dtype if dtype.itemsize < 8 else 'a float64'}; convert it to float first",
            )
    return formula if name in ("add", "subtract", "absolute", "minimum", "maximum") else make("add", formula, 0)


def _with_errors(name: str, ask: Ask, examples: tuple[Any, ...], operands: list[Formula], result: Varying) -> Any:
    """Where Python raises an error, or NumPy's integers have no infinity."""
    if name in _DIVISIONS and operands[1].kind != "constant":
        [by_zero] = ask([(examples[0], examples[1] * 0)])
        if isinstance(by_zero, Exception | np.integer):
            return chosen(make("equal", operands[1], 0), [result, by_zero])
    elif result.is_python and name in (*INEXACT, "sqrt", "floor", "ceil", "trunc") and result.dtype != BOOLEAN:
        was_finite = [function_of("isfinite", [each], FLOAT) for each in operands if each.kind != "constant"]
        is_lost = make("invert", function_of("isfinite", [result.formula], FLOAT))
        if name.startswith(("log", "sqrt")):
            is_lost = make("less" if name == "sqrt" else "less_equal", operands[0], -1 if name == "log1p" else 0)
            return chosen(is_lost, [result, ValueError("math domain error")])
        was_sound = YES if result.dtype == INTEGER else all_of(was_finite)
        journal().refuse(
            make("bitwise_and", is_lost, was_sound), f"a value of which Python's {name} gives no real number"
        )
    return result


def _of_texts(name: str, *options: Any) -> Varying:
    if name == "add":
        return joined_texts(*options)
    if name not in COMPARISONS:
        raise Untraceable(f"{name} of text is not compiled")
    texts = sorted(options, key=lambda option: isinstance(option, str))
    if name in ("equal", "not_equal") and isinstance(texts[1], str):
        is_other = place_of_text(texts[0], [plain_text(texts[1])])
        return Varying(make("invert", is_other) if name == "equal" else is_other, BOOLEAN)
    return Varying(make(name, Formula("compare", map(text_formula, options)), 0), BOOLEAN)


def _of_times(name: str, options: Any, operands: list[Formula], time: Varying, typical: Any) -> Any:
    if any(getattr(option, "is_today", False) for option in options) and not (
        name == "subtract" and all(getattr(option, "is_today", False) for option in options)
    ):
        raise Untraceable("the text has no date, so pandas reads the clock for one", "Give to_datetime a format")
    if NAN in operands:
        return typical
    is_time = (
        isinstance(typical, pd.Timestamp | pd.Timedelta | np.datetime64 | np.timedelta64)
        or hasattr(typical, "days")
        or hasattr(typical, "year")
    )
    is_scaled = name == "multiply" and any(each.kind == "constant" and each.facts[0] % 1 == 0 for each in operands)
    if name in ("add", "subtract", "negative", "absolute", "minimum", "maximum") or is_scaled or (name == "remainder"):
        if is_time:
            is_moment = isinstance(typical, np.datetime64) or hasattr(typical, "year")
            zone, is_date = getattr(typical, "tzinfo", None), type(typical) is datetime.date
            for operand in operands if is_date else ():
                journal().refuse(
                    make("greater", make("remainder", operand, 86400e6), 0), "part of a day to add to a date"
                )
            return Varying(make(name, *operands), MOMENT if is_moment else DURATION, zone=zone, is_date=is_date)
    elif name in ("divide", "floor_divide") and not is_time:
        finest = next((each for each in options if str(getattr(each, "dtype", "")).endswith("[ns]")), time)
        ticks = map(replace(time, dtype=finest.dtype).ticks, operands) if name == "divide" else operands
        return Varying(make(name, *ticks), np.asarray(typical).dtype, not isinstance(typical, np.generic))
    raise Untraceable(f"{name} of these times is not compiled", "Take .dt.days or .dt.total_seconds() first")


def _with_learned_column(call: Invocation, name: str, operands: Any) -> Any:
    """For `table.sex == row.sex`. The code is followed for each value there, and for one that is not."""
    if name not in ("equal", "not_equal"):
        raise Untraceable("a cell and a column that was learned are compiled only with == and !=")
    cell, learned = sorted(operands, key=lambda each: not isinstance(each, CellStandIn))
    keys = list(pd.unique(np.ravel(learned)))
    return call.function(learned, questions_for(just(option_taken(refined(cell.column, keys))), keys)[0])


def _add_rules() -> None:
    def of_function(name: str) -> Any:
        def by_rule(call: Invocation, *operands: Any) -> Any:
            if len(operands) > getattr(getattr(np, name), "nin", 1):
                raise call.unsupported()
            if not call.stand_ins and any(isinstance(each, np.ndarray | pd.Series | pd.Index) for each in operands):
                return _with_learned_column(call, name, operands)
            return cellwise(call, partial(operated, name), *operands)

        return by_rule

    def of_method(name: str, function: Any, is_reflected: bool) -> Any:
        def by_rule(call: Invocation, own: Any, other: Any, axis: Any = "columns", fill_value: Any = None) -> Any:
            def filled(ask: Ask, *pair: Variants) -> Variants:
                """A gap is filled only if the other operand has none."""
                gaps = [make("isnan", as_number(each)) for each in pair]
                lone = (make("greater", gap, its) for gap, its in zip(gaps, gaps[::-1], strict=True))
                return operated(
                    name, ask, *(chosen(is_lone, [each, fill_value]) for is_lone, each in zip(lone, pair, strict=True))
                )

            pair, apply = (other, own) if is_reflected else (own, other), partial(operated, name)
            return cellwise(
                call, apply if fill_value is None else filled, *pair, function=function, by_rows=axis in (0, "index")
            )

        return by_rule

    for short, name in _OPERATORS.items():
        RULES[f"operator.{short}"] = of_function(name)
        for method in short, *{"truediv": ["div", "divide"], "mul": ["multiply"], "sub": ["subtract"]}.get(short, []):
            for prefix in "", "r":
                RULES[f".{prefix}{method}"] = of_method(name, getattr(operator, f"__{short}__"), bool(prefix))
    RULES[".abs"] = RULES["builtins.abs"] = RULES["operator.abs"]
    RULES["builtins.pow"] = RULES["operator.pow"]
    for name in (*EXACT, *INEXACT, *_LOGICAL, *_ANGLES, *_COMPOSED):
        RULES[f"numpy.{name}"] = of_function(name)
        if hasattr(math, own := INEXACT.get(name, name)) and name != "remainder":
            RULES[f"math.{own}"] = of_function(name)
    RULES["math.log"] = lambda call, x, *base: (
        RULES["math.log to a base"](call, x, *base) if base else cellwise(call, partial(operated, "log"), x)
    )


_add_rules()


@rule("numpy.isclose")
def _is_close(call: Invocation, a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8) -> Any:
    is_near = (abs(a - b) <= atol + rtol * abs(b)) & (abs(b) < np.inf) | (a == b)
    return call.result(is_near.held) if call.stand_ins else is_near


@rule(".round", "numpy.round", "numpy.around", "builtins.round")
def _round(call: Invocation, x: Any, decimals: Any = None, ndigits: Any = None) -> Any:
    places = decimals if ndigits is None else ndigits

    def rule(ask: Ask, number: Varying) -> Any:
        [typical] = ask([(number.example,)])
        if number.dtype.kind not in "iuf" or isinstance(typical, Exception):
            return typical if isinstance(typical, Exception) else number
        if not isinstance(places, int | None) or abs(places or 0) > 8:
            raise Untraceable("rounding is compiled only to one number of decimals, of at most 8")
        # A column of integers becomes one of floats for a row that has a fraction.
        if number.dtype.kind != "f" and (places or 0) >= 0 and number.formula.values is not None:
            return looked_up(ask, just(number), ())
        x, scale, result = number.formula, constant(10.0 ** abs(places or 0)), np.asarray(typical).dtype
        up, down = ("multiply", "divide") if (places or 0) >= 0 else ("divide", "multiply")
        scaled = rounded(make(up, x, scale), number.dtype) if places else x
        whole = make("rint", scaled)
        if places and number.is_python and call.name == "builtins.round":
            whole = _nearest(x, scale, scaled, whole, places > 0)
        formula = named("round", rounded(make(down, whole, scale), number.dtype), x, places) if places else whole
        if result.kind != "f" and call.name == "builtins.round" and places is None:
            journal().refuse(make("invert", function_of("isfinite", [x], FLOAT)), "a gap or an infinity to round")
            formula = make("add", formula, 0)
        return replace(number, formula=formula, dtype=result, is_python=not isinstance(typical, np.generic))

    return cellwise(call, lambda ask, column: combined([column], ask, partial(rule, ask)), x)


def _nearest(x: Formula, scale: Formula, scaled: Formula, whole: Formula, was_multiplied: bool) -> Formula:
    """Python rounds the exact product, so a tie is settled by what multiplying lost. Dekker's split finds that."""
    if was_multiplied:
        spread = make("multiply", x, 2.0**27 + 1)
        high = make("subtract", spread, make("subtract", spread, x))
        low = make("multiply", make("subtract", x, high), scale)
        lost = make("add", make("subtract", make("multiply", high, scale), scaled), low)
    else:
        lost = make("subtract", x, make("multiply", scaled, scale))
    is_tie = make("equal", make("absolute", make("subtract", scaled, whole)), 0.5)
    return make("select", is_tie, make("rint", make("add", scaled, make("divide", make("sign", lost), 4))), whole)
