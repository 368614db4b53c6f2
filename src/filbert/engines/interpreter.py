"""Runs a Program with NumPy, but for its operations on forests, which go to their engines."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from filbert.engines.class_rule import Classes, ClassRule
from filbert.engines.placement import device_of, like, to_host
from filbert.engines.protocol import MARGIN, Array, Engine
from filbert.ir import program as ir
from filbert.ir.values import STATEMENTS, Value
from filbert.model.counters import Counters
from filbert.model.ensemble import Doubles, Ensemble, Ints, Offsets, starts_of

_BLOCK_CELLS = 1 << 18
_NO_ROWS = np.empty(0, np.intp)
_LEAVES_BY_NUMBER: WeakKeyDictionary[Ensemble, tuple[Offsets, Ints]] = WeakKeyDictionary()


def interpret(
    program: ir.Program,
    inputs: Sequence[Array],
    engines: Sequence[Engine],
    count: Callable[[Counters, Doubles], Doubles],
) -> tuple[Array, NDArray[Any]]:
    """The answer, which lies where the first input does, and the numbers of its doubtful rows."""
    made: dict[Value, Array] = {}
    doubts = []
    with np.errstate(all="ignore"):
        for value in program.values:
            kind, facts = value.kind, value.attributes
            operands = [made[each] if type(each) is Value else each for each in value.operands]
            if ("forest" in facts or kind == ir.COUNTERS) and isinstance(operands[0], np.ndarray):
                operands[:] = [_readable(to_host(engines[0], each) if np.ndim(each) else each) for each in operands]
            if kind == ir.INPUT:
                result = inputs[facts["number"]]
            elif kind == ir.CLASSES:
                result, near_ties = _classes(engines[facts["forest"]], facts["rule"], facts["labels"], *operands)
                doubts.append(near_ties)
            elif "forest" in facts:
                result = _of_forest(value, engines[facts["forest"]], *operands)
            elif kind == ir.COUNTERS:
                result = count(facts["counters"], to_host(engines[0], *operands))
            else:
                operands = [to_host(engines[0], each) if np.ndim(each) else each for each in operands]
                result = STATEMENTS[kind](*operands, **facts)
                if kind == "doubt":
                    doubts.append(np.flatnonzero(operands[1].any(axis=1)))
            made[value] = result
            for each in value.operands:
                if type(each) is Value and program.last_use[each] is value:
                    made.pop(each, None)
    if isinstance(result, np.ndarray):
        result = like(engines[0], inputs[0], np.ascontiguousarray(result))
    return result, np.unique(np.concatenate(doubts)) if len(doubts) > 1 else doubts[0] if doubts else _NO_ROWS


def _readable(array: Array) -> Array:
    return (
        array.copy() if type(array) is np.ndarray and not (array.flags.c_contiguous and array.flags.aligned) else array
    )


def _classes(engine: Engine, rule: ClassRule, table: Any, rows: Array, base: Array | None, sides: Any) -> Classes:
    if sides is not None and len(sides):
        rule = _moved(rule, *sides[0].tolist())
    if engine.name == "gpu":
        return device_of(engine).classes(rows, rule, base, table)
    return rule.classes(engine.scores(rows, MARGIN, base), rows, base)


@lru_cache
def _moved(rule: ClassRule, low: float, high: float) -> ClassRule:
    """The same object each time, since a card keeps what it has packed of one."""
    return replace(rule, low=low, high=high)


def _of_forest(value: Value, engine: Engine, rows: Array, further: Array | None = None) -> Array:
    match value.kind:
        case ir.SCORES:
            return engine.scores(rows, value.attributes["form"], further)
        case ir.TOTALS:
            return _totals(
                engine, rows, np.array(np.broadcast_to(to_host(engine, further), (len(rows), value.shape[1])))
            )
        case ir.INTERACTIONS:
            rows = to_host(engine, rows)
    return getattr(engine, value.kind)(rows).reshape(len(rows), value.shape[1])


def _totals(engine: Engine, rows: Array, totals: NDArray[Any]) -> NDArray[Any]:
    """Adds each row's leaves to its start, in the order of the trees and in the precision of that start."""
    ensemble, totals = engine.ensemble, np.ascontiguousarray(totals)
    outputs = (ensemble.trees.output[:, None] + np.arange(ensemble.leaf_width)).ravel()
    step = max(1, _BLOCK_CELLS // (1 + len(outputs) + ensemble.n_features * (ensemble.leaves.linear is not None)))
    for start in range(0, len(rows), step):
        leaves, own = _leaf_values(engine, rows[start : start + step]), totals[start : start + step]
        places = np.arange(0, own.size, ensemble.n_outputs)[:, None] + outputs
        # Unlike a sum, this adds one term at a time.
        np.add.at(own.ravel(), places.ravel(), leaves.astype(own.dtype, copy=False).ravel())
    return totals


def _leaf_values(engine: Engine, rows: Array) -> Doubles:
    """(rows, trees, width) doubles, whatever the dtype of the rows."""
    ensemble = engine.ensemble
    if ensemble.leaves.linear is not None:
        rows = to_host(engine, rows)
        return engine.per_tree(ensemble.reading.keep_missing(rows.astype(np.float64), rows.dtype))
    if ensemble not in _LEAVES_BY_NUMBER:
        # Engines report leaves as the training library numbers them.
        number, leaf_start = ensemble.leaves.number, ensemble.leaf_start
        start = starts_of(np.maximum.reduceat(number, leaf_start[:-1]) + 1)
        table = np.zeros(start[-1], np.int32)
        table[np.repeat(start[:-1], np.diff(leaf_start)) + number] = np.arange(len(number))
        _LEAVES_BY_NUMBER[ensemble] = start[:-1], table
    tree_start, leaf_of_number = _LEAVES_BY_NUMBER[ensemble]
    return ensemble.leaves.value.take(leaf_of_number.take(tree_start + to_host(engine, engine.leaves(rows))), axis=0)
