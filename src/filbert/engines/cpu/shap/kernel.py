"""TreeSHAP by quadrature; `filbert.model.shapley` gives the method.

The rows of a block fill the vector lanes (`by_row.py`). For a few rows, the quadrature points fill them instead
(`by_point.py`).
"""

from typing import Any

import numpy as np

from filbert.engines.cpu.conditions.kernel import meet_conditions
from filbert.engines.cpu.conditions.ranks import rank_rows
from filbert.engines.cpu.shap.by_point import explain_row
from filbert.engines.cpu.shap.by_row import explain_block
from filbert.engines.cpu.shap.layout import BLOCK_INTERACTIONS, INTERACTIONS, POINTS, VALUES, Shap
from filbert.engines.cpu.simd.blocks import next_block
from filbert.engines.cpu.simd.jit import as_int, inline
from filbert.engines.cpu.simd.memory import open_plan, pointer_to
from filbert.engines.cpu.simd.shapes import NARROW_ROWS
from filbert.engines.cpu.simd.vectors import splat


@inline
def _add_to_answer(plan: Shap, form: int, out: Any, row: int, output: int, feature: int, value: float) -> None:
    width = plan.conditions.cells.n_features + 1
    place = (row * plan.n_outputs + output) * width + feature
    if form != VALUES:
        lanes = 1 if form == INTERACTIONS else NARROW_ROWS
        diagonal = ((row // lanes * plan.n_outputs + output) * width + feature) * width + feature
        pointer_to(np.float64, out)[diagonal * lanes + row % lanes] += value
    elif plan.conditions.cells.double_rows:
        pointer_to(np.float64, out)[place] += value
    else:
        pointer_to(np.float32, out)[place] += value


@inline
def _explain(
    words: Any,
    scratch: Any,
    rows: Any,
    n_rows: int,
    form: int,
    out: Any,
    cursor: Any,
    real: Any,
    by_row: Any,
    by_point: Any,
) -> None:
    """The last two are vectors of zeros, whose types set the lanes."""
    plan = open_plan(Shap, words)
    block_rows, width = 1 if form == INTERACTIONS else NARROW_ROWS, plan.conditions.cells.n_features + 1
    start = next_block(cursor, as_int(0), block_rows)
    while start < n_rows:
        n = min(block_rows, n_rows - start)
        rank_rows(plan.conditions, rows, start, n, scratch, scratch + plan.ranks_at, as_int(NARROW_ROWS))
        meet_conditions(plan.conditions, scratch + plan.ranks_at, scratch + plan.met_at, splat(np.uint64, 1, 0))
        for i in range(plan.n_passes):
            output, trees, is_by_row = (
                plan.pass_output[i],
                plan.pass_trees + 2 * i,
                n > plan.few_rows or form == BLOCK_INTERACTIONS,
            )
            values = pointer_to(real, plan.child_values) + plan.pass_place[i] * 2 * plan.n_splits
            pairs = pointer_to(np.float64, out) + (start * plan.n_outputs + output * block_rows) * width * width
            scale = 0.5 / plan.divisor[output] if form != VALUES else 0.0
            if is_by_row:
                explain_block(plan, scratch, n, trees, values, pairs, scale, real, by_row)
            for row in range(n):
                credits, stride = pointer_to(np.float64, scratch + plan.credits_at) + row, NARROW_ROWS
                if not is_by_row:
                    explain_row(plan, scratch, row, trees, values, pairs, scale, real, by_point)
                    credits, stride = credits + -row, POINTS
                for used in range(plan.n_used):
                    credit = credits[used * stride] / plan.divisor[output]
                    _add_to_answer(plan, form, out, start + row, output, plan.used_feature[used], credit)
        for row in range(start, start + n):
            for output in range(plan.n_outputs):
                _add_to_answer(plan, form, out, row, output, width - 1, plan.bias[output])
        start = next_block(cursor, start + n, block_rows)


def float32_kernel(words: Any, scratch: Any, rows: Any, n_rows: int, form: int, _: Any, out: Any, cursor: Any) -> int:
    """Adds to `out`: the VALUES, or for interactions the float64 input of `shapley.complete_interactions`."""
    by_row, by_point = splat(np.float32, 16, 0), splat(np.float32, POINTS, 0)
    _explain(words, scratch, rows, n_rows, form, out, cursor, np.float32, by_row, by_point)
    return 0


def float64_kernel(words: Any, scratch: Any, rows: Any, n_rows: int, form: int, _: Any, out: Any, cursor: Any) -> int:
    by_row, by_point = splat(np.float64, 8, 0), splat(np.float64, 4, 0)
    _explain(words, scratch, rows, n_rows, form, out, cursor, np.float64, by_row, by_point)
    return 0
