"""Calls a scoring kernel for a block of rows at a time, and finishes each block while it is in the cache."""

import math
from typing import Any

import numpy as np

from filbert.engines.cpu.answers.classes import decide
from filbert.engines.cpu.answers.layout import FLOAT32, FLOAT64, INT32, Answers
from filbert.engines.cpu.codes import MARGIN, PAIR, VALUE, Step
from filbert.engines.cpu.response.layout import LEAVES
from filbert.engines.cpu.simd.blocks import at_address, call, next_block
from filbert.engines.cpu.simd.jit import as_int, inline
from filbert.engines.cpu.simd.memory import is_null, open_plan, pointer_to

_PAIRS, _SECOND, _COMPLEMENT, _CLASSES = int(Step.PAIRS), int(Step.SECOND), int(Step.COMPLEMENT), int(Step.CLASSES)


@inline
def _widen(cells: Any, n_cells: int, missing_value: float, wide: Any) -> None:
    """As `Features.keep_missing` does."""
    for i in range(n_cells):
        wide[i] = math.nan if cells[i] == missing_value else cells[i]


@inline
def _score(plan: Answers, scratch: Any, rows: Any, n_rows: int, base: Any, scores: Any) -> None:
    form, nothing = MARGIN if plan.step == _CLASSES else PAIR if plan.step == _PAIRS else VALUE, at_address(0)
    if plan.linear.function:
        leaves = scratch + plan.leaves_at
        call(plan.scorer, scratch, rows, n_rows, as_int(LEAVES), nothing, leaves, nothing)
        call(plan.linear, scratch, rows, n_rows, form, base, scores, leaves)
    else:
        call(plan.scorer, scratch, rows, n_rows, form, base, scores, nothing)


@inline
def _copy(source: Any, count: int, out: Any) -> None:
    for i in range(count):
        out[i] = source[i]


@inline
def _write_floats(plan: Answers, source: Any, count: int, out: Any, place: int) -> None:
    if plan.out_type == FLOAT32:
        _copy(source, count, pointer_to(np.float32, out) + place)
    else:
        _copy(source, count, pointer_to(np.float64, out) + place)


@inline
def _write_indexes(plan: Answers, indexes: Any, count: int, out: Any, place: int) -> None:
    if plan.out_type == FLOAT32 or plan.out_type == FLOAT64:
        _write_floats(plan, indexes, count, out, place)
    elif plan.out_type == INT32:
        _copy(indexes, count, pointer_to(np.int32, out) + place)
    else:
        _copy(indexes, count, pointer_to(np.int64, out) + place)


@inline
def _finish(plan: Answers, scratch: Any, rows: Any, n_rows: int, base: Any, out: Any, first: int, real: Any) -> int:
    scores = pointer_to(real, scratch + plan.scores_at)
    if plan.step == _CLASSES:
        indexes = pointer_to(np.int64, scratch + plan.indexes_at)
        n_unsettled = decide(plan, scratch, pointer_to(real, rows), n_rows, base, scores, indexes)
        _write_indexes(plan, indexes, n_rows * plan.width, out, first * plan.width)
        return n_unsettled
    if plan.step == _SECOND:
        for row in range(n_rows):
            scores[row] = scores[2 * row + 1]
    elif plan.step == _COMPLEMENT:
        for row in range(n_rows - 1, -1, -1):
            scores[2 * row], scores[2 * row + 1] = real(1) - scores[row], scores[row]
    _write_floats(plan, scores, n_rows * plan.width, out, first * plan.width)
    return 0


def answers_kernel(words: Any, scratch: Any, rows: Any, n_rows: int, _: int, base: Any, out: Any, cursor: Any) -> int:
    """Counts the rows, of those that it took, whose classes it left unsettled."""
    plan, n_unsettled = open_plan(Answers, words), 0
    row_bytes = plan.n_features * (8 if plan.double_rows and not plan.widens else 4)
    start = next_block(cursor, as_int(0), plan.block_rows)
    while start < n_rows:
        n, block = min(plan.block_rows, n_rows - start), rows + start * row_bytes
        if plan.widens:
            floats, block = pointer_to(np.float32, block), scratch + plan.widened_at
            _widen(floats, n * plan.n_features, plan.missing_value, pointer_to(np.float64, block))
        block_base = base if is_null(base) else base + 8 * start * plan.n_outputs
        _score(plan, scratch, block, n, block_base, scratch + plan.scores_at)
        if plan.double_rows:
            n_unsettled += _finish(plan, scratch, block, n, block_base, out, start, np.float64)
        else:
            n_unsettled += _finish(plan, scratch, block, n, block_base, out, start, np.float32)
        start = next_block(cursor, start + n, plan.block_rows)
    return n_unsettled
