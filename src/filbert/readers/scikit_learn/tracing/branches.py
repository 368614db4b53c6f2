"""Code that branches on its rows is run once for each way through."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any, TypeVar

import numpy as np

from filbert.model.formulas.algebra import NO, YES, constant, make, replaced
from filbert.model.formulas.formula import Formula
from filbert.readers.scikit_learn.tracing.journal import BY_BATCH, Untraceable, journal, refused_with
from filbert.readers.scikit_learn.tracing.variants import Variants, Varying, chosen, packed

Result = TypeVar("Result")
MOST_WAYS, _MOST_CASES = 4096, 64
_LIST_LENGTHS, _MOST_WAYS_TO_TRY = (3, 6, 9, 24), 1100


def decided(condition: Formula) -> bool:
    """Whether it holds, on the way that is being followed."""
    if condition.kind == "constant":
        return condition is not NO
    if condition.kind == "invert":
        return not decided(condition.operands[0])
    if (decide := journal().decide) is None:
        raise Untraceable("it branches on a cell outside apply and map")
    journal().n_effects += 1
    return decide(condition)


def by_row(run: Callable[[], list[Variants]]) -> list[Variants] | None:
    """The columns that a function of one row gives. None if it raises an error for every row.

    A loop over a cell's parts is followed for as many as there is time for, and rows with more are refused.
    """
    own, before, result, refusals = journal(), journal().refusals, None, None
    if own.decide is not None:
        return _each_way(run, MOST_WAYS)
    for most_items in _LIST_LENGTHS:
        # What the step has made so far outlives each row.
        with own.changed(most_items=most_items, has_cut_a_list=False, refusals=dict(before), own_cells={}, watched={}):
            try:
                result, refusals = _each_way(run, MOST_WAYS if refusals is None else _MOST_WAYS_TO_TRY), own.refusals
            except _TooManyWays:
                if refusals is None:
                    raise
                break
            finally:
                own.block_changes()
            if not own.has_cut_a_list:
                break
    before.update(refusals or {})
    return result


class _TooManyWays(Untraceable):
    pass


def _each_way(run: Callable[[], list[Variants]], most_ways: int) -> list[Variants] | None:
    n_ways, outer = 0, journal().conditions

    def follow(start: dict[Formula, bool]) -> list[Variants] | None:
        nonlocal n_ways
        if (n_ways := n_ways + 1) > most_ways:
            raise _TooManyWays(f"the function has over {most_ways:,} ways through it", "Split it into several")
        way = _Way(start, outer)
        with journal().changed(decide=way.decide, conditions=way.conditions):
            try:
                result = run()
            except Exception as error:
                with journal().changed(lines=getattr(error, "traced_lines", journal().lines)):
                    journal().refuse(YES, refused_with(error))
                result = None
        for at, condition in reversed(list(enumerate(way.taken))[len(start) :]):
            other = follow(dict(islice(way.taken.items(), at)) | {condition: False})
            if result is not None and other is not None and len(result) != len(other):
                raise Untraceable("the function gives some rows more values than others")
            if result is None or other is None:
                result = other if result is None else result
            else:
                result = [packed(chosen(condition, pair)) for pair in zip(other, result, strict=True)]
        return result

    return follow({})


class _Way:
    """It starts as it is told to, and then takes every condition to hold."""

    def __init__(self, start: dict[Formula, bool], outer: list[Formula]) -> None:
        self.taken, self.conditions = dict[Formula, bool](), list(outer)
        self._possible: dict[Formula, Any] = {}
        for condition, is_met in start.items():
            self._take(condition, is_met)

    def decide(self, condition: Formula) -> bool:
        if condition in self.taken:
            return self.taken[condition]
        if condition.kind == "table":
            holds = condition.facts[0][self._possible.get(condition.operands[0], slice(None))] != 0
            if holds.all() or not holds.any():
                return bool(holds.any())
        self._take(condition, True)
        return True

    def _take(self, condition: Formula, is_met: bool) -> None:
        self.taken[condition] = is_met
        self.conditions.append(condition if is_met else make("invert", condition))
        if condition.kind == "table":
            index = condition.operands[0]
            self._possible[index] = self._possible.get(index, True) & ((condition.facts[0] != 0) == is_met)


def by_batch(run: Callable[[], Result], columns_of: Callable[[Result], list[Variants]]) -> Result:
    """For code that may ask whether any row meets a condition, as in `if X.isna().any()`.

    If it then raises an error, such rows are refused. Otherwise the other rows must come out the same either way.
    """
    own, never, before = journal(), dict[Formula, str](), dict(journal().refusals)

    def follow(unmet: Any) -> tuple[Result, dict[Formula, list[tuple[str, int]]]]:
        asked.clear()
        own.refusals = dict(before)

        def decide(condition: Formula) -> bool:
            if is_met := condition is not NO and condition not in unmet:
                asked.setdefault(condition, list(own.lines))
            return is_met

        with own.changed(decide_for_batch=decide, attributes_read=set()):
            return run(), dict(asked)

    asked: dict[Formula, list[tuple[str, int]]] = {}
    first_error = None
    while True:
        try:
            result, met = follow(never)
            break
        except Exception as error:
            # After a blocker, each run asks about new unknowns.
            if not asked or own.blockers:
                raise
            first_error = first_error or error
            never[condition := list(asked)[-1]] = refused_with(first_error)
            with own.changed(lines=asked[condition], refusals=before):
                own.refuse(condition, never[condition], True)
            first_error = first_error if len(asked) > 1 else None
    refusals, lines = own.refusals, dict(met)
    waiting = [[condition] for condition in met] + [list(met)] * (len(met) > 1)
    for count, unmet in enumerate(waiting):
        try:
            made, now_met = follow([*never, *unmet])
            other = columns_of(made)
        except Exception:
            other, now_met = [], {}
        # An `elif` asks what no earlier way did.
        waiting += [[*unmet, condition] for condition in now_met if condition not in met]
        lines = now_met | lines
        cases = _cases([(condition, NO) for condition in unmet], {}, _MOST_CASES)
        differs = (_assuming(facts, other) != _assuming(facts, columns_of(result)) for facts in cases)
        if not own.blockers and (count > len(met) + _MOST_CASES or any(differs)):
            with own.changed(lines=lines[unmet[-1]]):
                own.block(Untraceable("what it does to a row depends on whether other rows meet a test", BY_BATCH))
        if own.blockers and count >= len(met):
            break
    own.refusals = refusals
    return result


def _cases(given: list[tuple[Formula, Formula]], known: dict[Formula, Formula], most: int) -> Iterator[Any]:
    """What follows from the truths of these conditions, in each of at most so many cases."""
    facts, waiting = dict(known), list(given)
    while waiting:
        condition, truth = waiting.pop()
        if facts.setdefault(condition, condition if condition.kind == "constant" else truth) is not truth:
            return
        if condition.kind == "invert":
            waiting.append((condition.operands[0], make("invert", truth)))
        elif condition.kind == "table" and len(left := np.flatnonzero(condition.facts[0] == truth.facts[0])) == 1:
            facts[condition.operands[0]] = constant(left[0])
        elif condition.kind == ("bitwise_or" if truth is NO else "bitwise_and"):
            waiting += [(operand, truth) for operand in condition.operands]
        elif condition.kind == "select" and most > 1:
            test, one, other = condition.operands
            for side, branch in (YES, one), (NO, other):
                yield from _cases([*waiting, (branch, truth), (test, side)], facts, most // 2)
            return
    yield facts


def _assuming(facts: dict[Formula, Formula], columns: list[Variants]) -> list[Any]:
    """Equal for columns that agree wherever those hold."""

    def reduced(column: Variants) -> Any:
        options = [
            replace(o, formula=replaced([o.formula], facts)[0]) if isinstance(o, Varying) else o for o in column.options
        ]
        column = chosen(replaced([column.index], facts)[0], options)
        return column.index, [
            (o.formula, o.dtype.kind == "f") if isinstance(o, Varying) else repr(o) for o in column.options
        ]

    return list(map(reduced, columns))
