"""The values of linear leaves, once another kernel has found the leaves."""

from typing import Any

import numpy as np

from filbert.engines.cpu.linear.layout import PER_TREE, Linear
from filbert.engines.cpu.response.kernel import respond
from filbert.engines.cpu.response.layout import SUM_LANES
from filbert.engines.cpu.simd.jit import as_int, inline
from filbert.engines.cpu.simd.memory import open_plan, pointer_to


@inline
def _leaf_value(plan: Linear, rows: Any, offset: int, leaf: int) -> float:
    value = plan.constant[leaf]
    for term in range(plan.start[leaf], plan.start[leaf + 1]):
        place = offset + plan.feature[term]
        cell = pointer_to(np.float64, rows)[place] if plan.cells.double_rows else pointer_to(np.float32, rows)[place]
        if not plan.cells.wide_keys:
            cell = np.float32(cell)
        if cell != cell or cell == plan.cells.missing_value:
            return plan.plain_value[leaf]
        value += plan.coefficient[term] * cell
    return value


def linear_kernel(words: Any, scratch: Any, rows: Any, n_rows: int, form: int, base: Any, out: Any, leaves: Any) -> int:
    """Takes the rows' leaves where other kernels take a shared cursor."""
    plan, sums = open_plan(Linear, words), pointer_to(np.float64, scratch)
    for start in range(0, n_rows, SUM_LANES):
        n = min(SUM_LANES, n_rows - start)
        for i in range(SUM_LANES * plan.response.n_outputs):
            sums[i] = 0
        for row in range(start, start + n):
            for tree in range(plan.n_trees):
                leaf = pointer_to(np.int32, leaves)[row * plan.n_trees + tree]
                value = _leaf_value(plan, rows, row * plan.cells.n_features, leaf)
                if form == PER_TREE:
                    pointer_to(np.float64, out)[row * plan.n_trees + tree] = value
                else:
                    sums[plan.tree_output[tree] * SUM_LANES + row - start] += value
        if form != PER_TREE:
            respond(plan.response, sums, as_int(SUM_LANES), start, n, form, base, out)
    return 0
