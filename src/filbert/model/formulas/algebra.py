"""Makes formulas, each in the simplest form that is easy to see."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from filbert.model.formulas.formula import EXACT, INEXACT, Formula, in_order
from filbert.model.formulas.sheet import computed

Operand = Formula | float
_FOLDED = (*EXACT, *INEXACT, "rounded", "select", "bins", "place", "named", "hot")


def constant(value: Any) -> Formula:
    return value if isinstance(value, Formula) else Formula("constant", (), float(value))


NO, YES, NAN = constant(0), constant(1), constant(np.nan)


def make(kind: str, *given: Operand, facts: Sequence[Any] = ()) -> Formula:
    operands = list(map(constant, given))
    varying = [each for each in operands if each.kind != "constant"]
    match kind, operands:
        case "table", [index]:
            return table(index, facts[0])
        case "dot", _ if len(varying) < len(operands):
            weights = np.array([weight for weight, each in zip(facts[0], operands, strict=True) if each in varying])
            rest = sum(
                weight * each.facts[0] for weight, each in zip(facts[0], operands, strict=True) if not each.inputs
            )
            return make("add", Formula(kind, varying, weights), rest) if varying else constant(rest)
        case "select", [condition, one, other] if condition.kind == "constant" or one is other:
            return other if condition is NO else one
        case "select", [condition, one, other] if {one, other} == {YES, NO}:
            return condition if one is YES else make("invert", condition)
        case "select", [condition, one, other] if one is NAN and condition is make("isnan", other):
            return other
        case "select", [condition, one, other] if condition.kind == "invert":
            return make(kind, condition.operands[0], other, one)
        case "select", [condition, one, other] if other.kind == kind and other.operands[0] is condition:
            return make(kind, condition, one, other.operands[2])
        case "bitwise_and" | "bitwise_or", [one, other] if len(set(varying)) < 2:
            decisive = NO if kind == "bitwise_and" else YES
            return decisive if decisive in operands else (varying or operands)[0]
        case "invert", [one] if one.kind == kind:
            return one.operands[0]
        case "isnan" | "isinf", [one] if one.values is not None and not getattr(np, kind)(one.values).any():
            return NO
        case "named", [one, *_] if not one.operands or one.kind == "table":
            return one
    indexes = {each.operands[0] if each.kind == "table" else None for each in varying}
    if kind in _FOLDED and operands and len(indexes) < 2 and None not in indexes and not (kind == "hot" and varying):
        return _folded(kind, operands, tuple(facts), indexes.pop() if varying else None)
    return Formula(kind, operands, *facts)


def _folded(kind: str, operands: list[Formula], facts: tuple[Any, ...], index: Formula | None) -> Formula:
    """Whatever is done to tables of one index is done to their entries instead."""
    size = min((len(each.facts[0]) for each in operands if each.kind == "table"), default=1)
    cells = [np.resize(each.facts[0], (size, 1)) for each in operands]
    if kind in INEXACT and facts[0] != "C":
        with np.errstate(all="ignore"):
            return table(index or NO, getattr(np, kind)(*(each.astype(facts[0]) for each in cells)))
    return table(index or NO, computed(kind, cells, facts))


def table(index: Formula, entries: Any) -> Formula:
    entries = np.array(entries, np.float64).ravel()
    reached = entries if index.values is None else entries[index.values[index.values < len(entries)].astype(int)]
    if len(set(map(repr, reached[:2]))) == 1 and len(np.unique(reached.view(np.int64))) == 1:
        return constant(reached[0])
    if index.kind == "table":
        return table(index.operands[0], entries[index.facts[0].astype(int)])
    if np.array_equal(entries, np.arange(len(entries))) and not np.signbit(entries[0]):
        return index
    if index.kind == "select" and index.operands[1].values is not None and index.operands[2].values is not None:
        return _in_each_branch(index, lambda branch: table(branch, entries))
    return make("select", index, entries[1], entries[0]) if index.is_truth else Formula("table", [index], entries)


def _in_each_branch(choice: Formula, change: Callable[[Formula], Formula]) -> Formula:
    """Nested choices share branches, so each is changed only once."""
    new: dict[Formula, Formula] = {}
    for each in in_order([choice], lambda own: own.operands[1:] if own.kind == "select" else ()):
        is_choice = each.kind == "select"
        new[each] = (
            make("select", each.operands[0], *map(new.__getitem__, each.operands[1:])) if is_choice else change(each)
        )
    return new[choice]


def picked(index: Formula, choices: Sequence[Formula]) -> Formula:
    """The one at that place."""
    if index.kind == "constant":
        return choices[int(index.facts[0])]
    if index.kind == "select":
        return _in_each_branch(index, lambda branch: picked(branch, choices))
    fixed = [choice.facts[0] if choice.kind == "constant" else None for choice in choices]
    varying = [choice for choice in dict.fromkeys(choices) if choice.kind != "constant"]
    filler = next((value for value in fixed if value is not None), None)
    result = varying.pop() if filler is None else table(index, [filler if value is None else value for value in fixed])
    for formula in varying:
        result = make("select", table(index, [choice is formula for choice in choices]), formula, result)
    return result


def named(label: str, formula: Formula, *arguments: Operand, span: tuple[int, int] = (0, 0)) -> Formula:
    """For a reader, who is shown `label(arguments)` in place of how it is computed."""
    return make("named", formula, *arguments, facts=(label, *span))


def rounded(formula: Operand, dtype: np.dtype[Any]) -> Formula:
    formula = constant(formula)
    is_rounded = formula.kind in ("rounded", *INEXACT) and formula.facts == (dtype.name,)
    if dtype.kind != "f" or dtype.itemsize >= 8 or formula.is_truth or is_rounded:
        return formula
    return make("rounded", formula, facts=[dtype.name])


def all_of(conditions: Iterable[Formula]) -> Formula:
    return reduce(lambda one, other: make("bitwise_and", one, other), conditions, YES)


def any_of(conditions: Iterable[Formula]) -> Formula:
    return reduce(lambda one, other: make("bitwise_or", one, other), conditions, NO)


def rewritten(formulas: Sequence[Formula], change: Callable[[Formula, Formula], Formula]) -> list[Formula]:
    """`change` is given each formula that they need, as it was and with its new operands."""
    new: dict[Formula, Formula] = {}
    for old in in_order(formulas):
        operands = tuple(new[operand] for operand in old.operands)
        new[old] = change(old, old if operands == old.operands else make(old.kind, *operands, facts=old.facts))
    return [new[formula] for formula in formulas]


def replaced(formulas: Sequence[Formula], changes: Mapping[Formula, Formula]) -> list[Formula]:
    return rewritten(formulas, lambda old, new: changes.get(old, changes.get(new, new)))
