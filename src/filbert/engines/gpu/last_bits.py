"""Makes a Program safe for a card, whose `exp`, `log` and their kin differ from the host's in a double's last bit.

That is mere rounding until something jumps on it: a split, a bin or a class. Where something could, the rest of the
Program is taken twice more, with each such result nudged one way and then the other by far more than its last bit.
A row whose answer moves is doubtful, and so goes to the host.
"""

from dataclasses import replace

import numpy as np

from filbert.engines.cpu.step_table import INEXACT, NeedsNumpyError
from filbert.ir import program as ir
from filbert.ir.operations import Lists, doubt, look_up
from filbert.ir.values import Value

_ROUNDINGS = ("floor", "ceil", "trunc", "rint", "sign", "floor_divide", "remainder", "leaders", "strongest")
_SAME_BITS, _LAST_BIT_DIFFERS, _MAY_JUMP = range(3)
_NUDGE = 2.0**-42
"""A thousand times the last bit. Each column has its own multiple of it, so that no two cancel."""
_RELATIVE_MOVE, _ABSOLUTE_MOVE = 2.0**-26, 2.0**-36
"""A score may move by so much under a nudge, and so by a thousandth of it under the last bit."""


def safe_from_last_bits(program: ir.Program) -> Value:
    """Its answer. Raises NeedsNumpyError if it needs the last bit of a float32, which only `exp` can give."""
    # Outside the exact Program, error bounds already allow for NumPy's own functions.
    kinds = ("in_c", *INEXACT) if program.is_exact else ("in_c",)
    functions = [value for value in program.values if value.kind in kinds]
    if any(value.itemsize < 8 and value.attributes.get("name") != "exp" for value in functions):
        raise NeedsNumpyError("the last bit of a float32")
    differing = {value for value in functions if value.itemsize == 8}
    return _doubting(program.answer, differing) if _may_jump(program, differing) else program.answer


def _may_jump(program: ir.Program, differing: set[Value]) -> bool:
    """SHAP values are not exact to begin with, so for reasons only the leaves must be the same."""
    explains, states = any(value.kind == ir.SHAP for value in program.values), dict[Value, int]()
    for value in program.values:
        operands = value.operands[:1] if value.kind in ("guard", "doubt") else value.operands
        state = max((states[each] for each in operands if isinstance(each, Value)), default=_SAME_BITS)
        is_stepwise = value.dtype.kind != "f" or value.kind in _ROUNDINGS
        if state and ("forest" in value.attributes or (is_stepwise and not explains)):
            state = _MAY_JUMP
        states[value] = max(state, _LAST_BIT_DIFFERS) if value in differing else state
    return states[program.answer] == _MAY_JUMP


def _doubting(answer: Value, differing: set[Value]) -> Value:
    if answer.kind == ir.CLASSES and (labels := answer.attributes["labels"]) is not None:
        indexes = Value.of(
            ir.CLASSES, answer.shape[1], np.int64, *answer.operands, **{**answer.attributes, "labels": None}
        )
        answer = look_up(indexes, lists=Lists(labels))
    if answer.kind in ("look_up", "cast"):
        return replace(answer, operands=(_doubting(answer.operands[0], differing),))
    room = np.abs(answer) * _RELATIVE_MOVE + _ABSOLUTE_MOVE
    low, high = (np.abs(_nudged(answer, differing, way).astype(np.float64) - answer) <= room for way in (-1, 1))
    return doubt(answer, ~(low & high))


def _nudged(answer: Value, differing: set[Value], way: int) -> Value:
    random, made = np.random.default_rng(0), dict[Value, Value]()
    for value in ir.Program(answer).values:
        if any(isinstance(each, Value) and each in made for each in value.operands):
            operands = (made.get(each, each) if isinstance(each, Value) else each for each in value.operands)
            made[value] = replace(value, operands=tuple(operands))
        if value in differing:
            made[value] = made.get(value, value) * (1 + way * _NUDGE * random.uniform(1, 2, value.shape[1]))
    return made.get(answer, answer)
