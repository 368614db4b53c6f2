"""Calls that combine the columns of each row, and those that ask whether any row of the batch meets a test."""

import operator
from dataclasses import replace
from functools import reduce
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pandas as pd

from filbert.model.formulas.algebra import NAN, NO, YES, all_of, any_of, constant, make, named, picked, rounded
from filbert.model.formulas.formula import Formula
from filbert.readers.scikit_learn.tracing.arithmetic import function_of
from filbert.readers.scikit_learn.tracing.conversions import as_number
from filbert.readers.scikit_learn.tracing.holders import dtypes_of
from filbert.readers.scikit_learn.tracing.journal import Untraceable, journal
from filbert.readers.scikit_learn.tracing.selections import gaps_in
from filbert.readers.scikit_learn.tracing.stand_ins import Batchwide, Invocation, StandIn, column_of, rule
from filbert.readers.scikit_learn.tracing.variants import FLOAT, Varying, chosen, just, numpy_dtype, truth_of

NAMES = ("sum", "mean", "min", "max", "prod", "std", "var", "median", "any", "all", "count", "argmax", "argmin", "norm")
_OF_CELLS = ("sum", "mean", "min", "max", "prod", "std", "var", "median")
_OPPOSITES = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt"}
_LONG_SUM = 8
"""From so many terms on, NumPy's order depends on how the batch lies in memory."""


@rule(
    *(f"{owner}{name}" for owner in (".", "numpy.", "numpy.nan") for name in NAMES),
    "numpy.amax",
    "numpy.amin",
    ".product",
    ".idxmax",
    ".idxmin",
)
def reduced(
    call: Invocation,
    rows: Any,
    axis: Any = None,
    skipna: bool = True,
    ddof: Any = None,
    keepdims: bool = False,
    numeric_only: bool = False,
    min_count: int = 0,
) -> Any:
    name = call.name.rpartition(".")[2]
    skips = name.startswith("nan") or (skipna and isinstance(call.real, pd.Series))
    name = name.removeprefix("nan").replace("amax", "max").replace("amin", "min").replace("product", "prod")
    is_across = axis == 0 and (isinstance(rows, list | tuple) or rows.is_transposed)
    columns = [column for each in call.stand_ins for column in each.held]
    if not call.stand_ins and isinstance(rows, list | tuple) and axis is None and name in _OF_CELLS:
        terms = [as_number(column_of(cell)) for cell in rows]
        return call.result([just(Varying(named(name, across(name, terms, FLOAT, skips, ddof or 0), *terms), FLOAT))])
    if not call.stand_ins or (isinstance(rows, list | tuple) and len(columns) != len(rows)):
        raise call.unsupported()
    if not (is_across or (axis in (1, -1, "columns") and len(rows.real.shape) == 2 and not rows.is_transposed)):
        return _over_rows(call, name, rows)
    if numeric_only:
        columns = [
            own for own, dtype in zip(columns, dtypes_of(rows.real), strict=True) if numpy_dtype(dtype).kind in "biuf"
        ]
    dtype = numpy_dtype(dtypes_of(call.real)[0])
    if name == "count":
        return call.result(
            [just(Varying(summed([make("invert", gaps_in(column)) for column in columns], FLOAT), FLOAT))]
        )
    if dtype.kind in "Mm" and name in ("min", "max"):
        times = [each for column in columns for each in column.options]
        formula = across(name, [each.formula for each in times], FLOAT, skips)
        return call.result([just(replace(times[0], formula=formula, is_today=any(each.is_today for each in times)))])
    if dtype.kind not in "biuf" and not name.startswith("idx"):
        raise Untraceable(f"{name} across columns is compiled only for numbers")
    terms = list(map(as_number, columns))
    ddof = int(isinstance(call.real, pd.Series) and call.name.startswith(".")) if ddof is None else ddof
    formula = named(name, across(name, terms, dtype, skips, ddof), *terms)
    if min_count:
        count = summed([make("invert", make("isnan", term)) for term in terms], FLOAT)
        formula = make("select", make("less", count, min_count), NAN, formula)
    if name.startswith("idx"):
        return call.result([chosen(formula, [*rows.real.columns, ValueError("every value is missing")])])
    return call.result([just(Varying(formula, dtype))])


def across(name: str, terms: list[Formula], dtype: np.dtype[Any], skips_gaps: bool, ddof: int = 0) -> Formula:
    gaps = [make("isnan", term) if skips_gaps else NO for term in terms]
    count = summed([make("invert", gap) for gap in gaps], FLOAT)

    def filled(values: list[Formula], value: float) -> list[Formula]:
        return [make("select", gap, value, each) for gap, each in zip(gaps, values, strict=True)]

    match name:
        case "any" | "all":
            truths = [each if each.is_truth else make("not_equal", each, 0) for each in filled(terms, name == "all")]
            return any_of(truths) if name == "any" else all_of(truths)
        case "sum":
            return summed(filled(terms, 0), dtype)
        case "prod":
            return reduce(lambda x, y: rounded(make("multiply", x, y), dtype), filled(terms, 1))
        case "mean":
            return rounded(make("divide", summed(filled(terms, 0), dtype), count), dtype)
        case "min" | "max":
            return reduce(lambda x, y: function_of(f"f{name}" if skips_gaps else f"{name}imum", [x, y], dtype), terms)
        case "norm":
            return rounded(make("sqrt", summed([function_of("square", [each], dtype) for each in terms], dtype)), dtype)
        case "var" | "std":
            mean = across("mean", terms, FLOAT, skips_gaps)
            squares = filled([function_of("square", [make("subtract", each, mean)], FLOAT) for each in terms], 0)
            variance = make("divide", summed(squares, FLOAT), make("subtract", count, ddof))
            variance = rounded(make("select", make("greater", count, ddof), variance, NAN), dtype)
            return variance if name == "var" else rounded(make("sqrt", variance), dtype)
        case "median":
            ranked = filled(terms, np.inf)
            for top in range(len(ranked)):
                for at in range(top, 0, -1):
                    ranked[at - 1 : at + 1] = (make(kind, *ranked[at - 1 : at + 1]) for kind in ("minimum", "maximum"))
            pairs = [(ranked[(n - 1) // 2], ranked[n // 2]) for n in range(1, len(terms) + 1)]
            middles = [low if low is high else across("mean", [low, high], dtype, False) for low, high in pairs]
            return picked(count, [NAN, *middles])
    best, place = across(name[3:], terms, FLOAT, skips_gaps), constant(len(terms))
    for at in reversed(range(len(terms))):
        is_best = make("bitwise_or", make("equal", terms[at], best), NO if skips_gaps else make("isnan", terms[at]))
        place = make("select", is_best, at, place)
    return place


def summed(terms: list[Formula], dtype: np.dtype[Any]) -> Formula:
    if len(terms) >= _LONG_SUM and dtype.kind == "f" and any(term.values is None for term in terms):
        return weighted(terms, np.ones(len(terms)), dtype)
    return reduce(lambda x, y: rounded(make("add", x, y), dtype), terms)


def weighted(terms: list[Formula], weights: Any, dtype: np.dtype[Any]) -> Formula:
    if dtype.kind == "f" and dtype != FLOAT:
        raise Untraceable(
            f"the last bits of a long sum in {dtype} depend on the batch, and a split can tell", "Compute it in float64"
        )
    return make("dot", *terms, facts=[np.array(weights, np.float64)])


def _over_rows(call: Invocation, name: str, rows: StandIn) -> Any:
    fault = call.unsupported()

    def compared(method: str, bound: Any) -> Any:
        """The lowest value is below a bound just if some row's is."""
        # To NumPy, one gap makes it a gap.
        is_numpy = isinstance(rows.real, np.ndarray) and ".nan" not in call.name
        for column in rows.held if is_numpy or not call.kwargs.get("skipna", True) else ():
            journal().refuse(gaps_in(column), f"a gap, which changes the batch's {name}", True)
        is_any = (name == "min") == method.startswith("l")
        flags = _over_rows(call, "any", getattr(operator, method if is_any else _OPPOSITES[method])(rows, bound)).flags
        return Batchwide(None, fault, flags=flags, is_all=not is_any)

    if name in ("min", "max") and not np.ndim(call.real):
        return Batchwide(call.real, fault, compared=compared)
    if name not in ("any", "all", "sum") or not all(map(pd.api.types.is_bool_dtype, dtypes_of(rows.real))):
        raise fault
    is_picked = rows.chosen_rows[0] if rows.chosen_rows else YES
    truths = (make("invert", truth_of(column)) if name == "all" else truth_of(column) for column in rows.held)
    flags = [make("bitwise_and", is_picked, truth) for truth in truths]
    return Batchwide(call.real, fault, flags=flags if np.ndim(call.real) else [any_of(flags)], is_all=name == "all")


@rule(".unique", "numpy.unique", "pandas.unique")
def _unique(call: Invocation, rows: StandIn) -> Any:
    return Batchwide(call.real, call.unsupported(), distinct=rows if isinstance(rows.real, pd.Series) else None)


@rule(".diff", ".cumsum", ".ffill", ".bfill")
def _along_each_row(call: Invocation, rows: StandIn, *, axis: Any = 0) -> Any:
    if axis not in (1, "columns") or not isinstance(rows.real, pd.DataFrame):
        raise call.unsupported()
    if call.name.endswith("fill"):
        order = -1 if call.name == ".bfill" else 1
        filled = accumulate(rows.held[::order], lambda last, own: chosen(gaps_in(own), [own, last]))
        return call.result(list(filled)[::order])
    terms, dtype = list(map(as_number, rows.held)), numpy_dtype(dtypes_of(call.real)[-1])
    if call.name == ".diff":
        made = [NAN, *(rounded(make("subtract", x, last), dtype) for last, x in pairwise(terms))]
    else:
        sums = (across("sum", terms[: at + 1], dtype, True) for at in range(len(terms)))
        made = [make("select", make("isnan", x), x, total) for x, total in zip(terms, sums, strict=True)]
    return call.result([just(Varying(x, FLOAT)) for x in made])


@rule("operator.matmul", "numpy.matmul", "numpy.dot", ".dot")
def _product(call: Invocation, rows: Any, matrix: Any) -> Any:
    if len(call.stand_ins) > 1 or not isinstance(rows, StandIn) or len(rows.real.shape) != 2 or rows.is_transposed:
        raise Untraceable("a product is compiled only of the rows and a matrix that was learned")
    is_labelled = hasattr(rows.real, "columns") and hasattr(matrix, "index") and not isinstance(matrix, list | tuple)
    weights = np.asarray(matrix.loc[rows.real.columns] if is_labelled else matrix).reshape(len(rows.lanes), -1)
    terms, dtype = list(map(as_number, rows.held)), numpy_dtype(dtypes_of(call.real)[0])
    return call.result([just(Varying(weighted(terms, own, dtype), FLOAT)) for own in weights.T])
