"""Calls a scoring kernel for a block of rows at a time, and picks each block's classes while it is in the cache."""

from typing import Any

import numpy as np

from filbert.engines.cpu.codes import MARGIN
from filbert.engines.cpu.decider.layout import Decider
from filbert.engines.cpu.decider.rules import decide
from filbert.engines.cpu.response.layout import LEAVES
from filbert.engines.cpu.simd.blocks import at_address, call, next_block
from filbert.engines.cpu.simd.jit import as_int, inline
from filbert.engines.cpu.simd.memory import is_null, open_plan, pointer_to


@inline
def _decide_block(plan: Decider, scratch: Any, rows: Any, n_rows: int, base: Any, indexes: Any, real: Any) -> int:
    margins, nothing = scratch + plan.scores_at, at_address(0)
    if plan.linear.function:
        leaves = scratch + plan.leaves_at
        call(plan.scorer, scratch, rows, n_rows, as_int(LEAVES), nothing, leaves, nothing)
        call(plan.linear, scratch, rows, n_rows, as_int(MARGIN), base, margins, leaves)
    else:
        call(plan.scorer, scratch, rows, n_rows, as_int(MARGIN), base, margins, nothing)
    return decide(plan, scratch, pointer_to(real, rows), n_rows, base, pointer_to(real, margins), indexes)


def decider_kernel(words: Any, scratch: Any, rows: Any, n_rows: int, _: int, base: Any, out: Any, cursor: Any) -> int:
    """Counts the rows, of those that it took, whose classes it left unsettled."""
    plan, n_unsettled = open_plan(Decider, words), 0
    row_bytes = plan.n_features * (8 if plan.double_rows else 4)
    start = next_block(cursor, as_int(0), plan.block_rows)
    while start < n_rows:
        n, block = min(plan.block_rows, n_rows - start), rows + start * row_bytes
        block_base = base if is_null(base) else base + 8 * start * plan.n_outputs
        indexes = pointer_to(np.int64, out) + start * plan.rule.n_targets
        if plan.double_rows:
            n_unsettled += _decide_block(plan, scratch, block, n, block_base, indexes, np.float64)
        else:
            n_unsettled += _decide_block(plan, scratch, block, n, block_base, indexes, np.float32)
        start = next_block(cursor, start + n, plan.block_rows)
    return n_unsettled
