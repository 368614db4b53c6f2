"""Replaces each logarithm, power or other curve by a table, wherever only the side of some thresholds matters.

Their last bits differ between releases and processors. The table is measured from the very function that training had.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from filbert.model.ensemble import Doubles
from filbert.model.formulas.algebra import NAN, make, named, rewritten, table
from filbert.model.formulas.formula import COMPARISONS, INEXACT, Formula, in_order
from filbert.model.formulas.sheet import computed
from filbert.readers.scikit_learn.steps.stairs import around, changes_of
from filbert.readers.scikit_learn.tracing.journal import journal
from filbert.readers.scikit_learn.tracing.variants import FLOAT

_CURVES = {"curve", *INEXACT} - {"sin", "cos", "tan", "arctan2", "hypot"}
_MONOTONE = {*_CURVES, "add", "subtract", "multiply", "divide", "minimum", "maximum", "negative", "absolute", "sqrt"}
_MONOTONE |= {"floor", "ceil", "trunc", "rint", "sign", "rounded"}
"""Between 0, 1 and infinity and their negatives, if any other operand is a constant."""

Cuts = Doubles | None
"""Ascending numbers between which a formula's values cannot be told apart. None if its very value counts."""


def with_stairs(formulas: list[Formula], thresholds: Mapping[Formula, Cuts]) -> list[Formula]:
    order, curved = list(in_order(formulas)), set[Formula]()
    for formula in order:
        if formula.kind in _CURVES or not curved.isdisjoint(formula.operands):
            curved.add(formula)
    cuts, stairs = dict(thresholds), {}
    for formula in reversed(order):
        if formula not in curved or formula not in cuts:
            continue
        own, varying = cuts[formula], [each for each in _read_by(formula) if each.kind != "constant"]
        if formula.kind == "curve" and varying[0].values is not None:
            starts = varying[0].values
        elif own is not None and formula.kind in _MONOTONE and len(varying) == 1 and not _alternates(formula):
            starts = changes_of(_function(formula), own, _precision(formula), journal().step)
        else:
            starts = None
        if starts is not None and formula.kind in _CURVES and formula.facts[0] != "C":
            stairs[formula] = starts.astype(np.float64), _function(formula)(starts.astype(_precision(formula)))
        needed = _cuts_before(formula, own) if starts is None else {varying[0]: starts[1:].astype(np.float64)}
        for operand, theirs in needed.items():
            before = cuts.get(operand, np.empty(0))
            cuts[operand] = None if before is None or theirs is None else np.union1d(before, theirs[~np.isnan(theirs)])

    def change(old: Formula, new: Formula) -> Formula:
        if old not in stairs or new.kind != old.kind:
            if old.kind == "curve" and old in cuts and new.operands[1] is NAN:
                journal().block(old.facts[3])
            return new.operands[1] if old.kind == "curve" else new
        (starts, values), shown = stairs[old], _read_by(new)
        x = next(each for each in shown if each.kind != "constant")
        formula = make("select", make("isnan", x), NAN, table(make("bins", x, facts=[starts[1:]]), values))
        return named(old.facts[0] if old.kind == "curve" else old.kind, formula, *shown)

    return rewritten(formulas, change)


def _read_by(formula: Formula) -> tuple[Formula, ...]:
    return formula.operands[:1] if formula.kind == "curve" else formula.operands


def _alternates(formula: Formula) -> bool:
    base = formula.operands[0]
    return formula.kind == "power" and base.kind == "constant" and base.facts[0] < 0


def _precision(formula: Formula) -> np.dtype[Any]:
    if formula.kind == "curve":
        return formula.facts[2]
    return np.dtype(formula.facts[0]) if formula.kind in INEXACT and formula.facts[0] != "C" else FLOAT


def _function(formula: Formula) -> Callable[[Any], Any]:
    if formula.kind == "curve":
        return lambda cells: formula.facts[1](cells.copy())

    def function(cells: Any) -> Any:
        operands = [
            cells.dtype.type(each.facts[0]) if each.kind == "constant" else cells[:, None] for each in formula.operands
        ]
        is_numpy = formula.kind in INEXACT and formula.facts[0] != "C"
        return np.ravel(
            getattr(np, formula.kind)(*operands) if is_numpy else computed(formula.kind, operands, formula.facts)
        )

    return function


def _cuts_before(formula: Formula, own: Cuts) -> dict[Formula, Cuts]:
    first, constants = formula.operands[0], [each.facts[0] for each in formula.operands if each.kind == "constant"]
    match formula.kind:
        case "named":
            return {first: own}
        case "curve":
            return {formula.operands[1]: own}
        case "select":
            return {**dict.fromkeys(formula.operands[1:], own), first: None}
        case "isnan":
            return {first: np.empty(0)}
        case "isinf":
            return {first: around([-np.inf, np.inf])}
        case "bins" | "place" | "hot":
            return {first: around(formula.facts[0])}
    return dict.fromkeys(formula.operands, around(constants) if formula.kind in COMPARISONS and constants else None)
