"""TreeSHAP by quadrature; `filbert.model.shapley` gives the method.

Every row visits every split, in preorder, so rows fill the vector lanes without diverging; for a
few rows the quadrature points fill them instead. Each node on the current path has a slot,
`2 * depth + side`, with a slab of numbers by row and point. Opening a split writes the path's
product to its children's slabs. Closing it reads their subtrees' sums from the same slabs, credits
its feature, and leaves their total in its own.
"""

from typing import Any, NamedTuple

import numpy as np

from filbert.engines.cpu.conditions.kernel import meet_conditions, rank_rows
from filbert.engines.cpu.shap import arithmetic, layout
from filbert.engines.cpu.shap.layout import (
    CONDITION,
    FEATURE,
    INTERACTIONS,
    POINTS,
    PREVIOUS,
    SLOT,
    SPLIT_INTEGERS,
    Shap,
)
from filbert.engines.cpu.simd.bitmaps import in_row_order
from filbert.engines.cpu.simd.blocks import next_block
from filbert.engines.cpu.simd.jit import as_int, inline, routine
from filbert.engines.cpu.simd.memory import open_plan, pointer_to
from filbert.engines.cpu.simd.shapes import NARROW_ROWS
from filbert.engines.cpu.simd.vectors import splat, store

FEW_ROWS = 4


class _TreeState(NamedTuple):
    """The scratch that one tree is explained in, for one block."""

    met: Any
    follows: Any
    opened: Any
    """By depth, the offset of the open split's integers."""
    factors: Any
    slabs: Any
    credits: Any
    n_rows: int
    by_row: Any
    by_point: Any
    """Two vectors of zeros, whose types set the kernel's precision."""


@inline
def _open_split(plan: Shap, state: _TreeState, tree: int, depth: int) -> arithmetic.OpenSplit:
    stride, n_points, below = plan.most_points, plan.n_points[tree], 2 * (depth + 1)
    size = state.n_rows * stride if state.n_rows < FEW_ROWS else NARROW_ROWS * n_points
    slab = state.slabs + plan.integers[state.opened[depth] + SLOT] * size
    factors = state.factors + depth * 2 * layout.SIDE_FACTORS * stride
    return arithmetic.OpenSplit(
        slab, state.slabs + below * size, size, state.follows + below, factors, stride, n_points
    )


@inline
def _credit_pairs(plan: Shap, state: _TreeState, tree: int, depth: int, credit: Any, pairs: Any, scale: float) -> None:
    """Shares the credit of the split at `depth` with each split above it, for a block of one row."""
    feature = plan.used_feature[plan.integers[state.opened[depth] + FEATURE]]
    for point in range(plan.n_points[tree]):
        credit[point] /= plan.weights[plan.rule_start[tree] + point]
    for above in range(depth):
        other, current = (
            plan.used_feature[plan.integers[state.opened[above] + FEATURE]],
            _open_split(plan, state, tree, above),
        )
        if other != feature and arithmetic.is_on_path(current, 0):
            side, shared = plan.integers[state.opened[above + 1] + SLOT] & 1, 0.0
            for point in range(current.n_points):
                shared += arithmetic.row_factor(current, side, layout.CREDIT_LEFT_OUT, 0)[point] * credit[point]
            pairs[feature * (plan.conditions.cells.n_features + 1) + other] += shared * scale


@routine
def _explain_tree(plan: Shap, state: _TreeState, tree: int, values: Any, pairs: Any, pair_scale: float) -> None:
    points, weights = plan.points + plan.rule_start[tree], plan.weights + plan.rule_start[tree]
    state.follows[0], state.opened[0] = -1, 0
    for i in range(0, _open_split(plan, state, tree, as_int(0)).slab_size, POINTS):
        store(state.slabs + i, state.by_point + 1)
    for split in range(plan.split_start[tree], plan.split_start[tree + 1]):
        integers, reals = plan.integers + split * SPLIT_INTEGERS, plan.reals + split * layout.SPLIT_REALS
        depth, child_values = integers[SLOT] >> 1, values + 2 * split
        state.opened[depth] = split * SPLIT_INTEGERS
        current = _open_split(plan, state, tree, depth)
        followed, right = state.follows[integers[PREVIOUS]], in_row_order(state.met[integers[CONDITION]])
        current.follows[0], current.follows[1] = followed & ~right, followed & right
        arithmetic.work_out_factors(current, reals, child_values, points, weights, state.by_point)
        off_path_ratio = (
            reals[layout.LEFT_FRACTION] * child_values[0],
            reals[layout.RIGHT_FRACTION] * child_values[1],
        )
        if state.n_rows < FEW_ROWS:
            for row in range(state.n_rows):
                arithmetic.open_by_point(current, off_path_ratio, row, state.by_point)
        else:
            arithmetic.open_by_row(current, off_path_ratio, state.n_rows, state.by_row)
        # The next tree's root, or the spare split after the last, has depth 0 and so closes everything.
        while depth >= integers[SPLIT_INTEGERS + SLOT] >> 1:
            current = _open_split(plan, state, tree, depth)
            credits = state.credits + plan.integers[state.opened[depth] + FEATURE] * plan.block_rows
            if state.n_rows < FEW_ROWS:
                for row in range(state.n_rows):
                    credits[row] += arithmetic.close_by_point(current, row, state.by_point)
                if pair_scale:
                    _credit_pairs(plan, state, tree, depth, current.children, pairs, pair_scale)
            else:
                arithmetic.close_by_row(current, credits, state.n_rows, state.by_row)
            depth -= 1


@inline
def _add_to_answer(plan: Shap, form: int, out: Any, row: int, output: int, feature: int, value: float) -> None:
    width = plan.conditions.cells.n_features + 1
    place = (row * plan.n_outputs + output) * width + feature
    if form == INTERACTIONS:
        pointer_to(np.float64, out)[place * width + feature] += value
    elif plan.conditions.cells.double_rows:
        pointer_to(np.float64, out)[place] += value
    else:
        pointer_to(np.float32, out)[place] += value


@inline
def _explain(
    words: Any, scratch: Any, rows: Any, n_rows: int, form: int, out: Any, cursor: Any, real: Any, by_row: Any
) -> None:
    plan = open_plan(Shap, words)
    credits, cells = pointer_to(np.float64, scratch + plan.credits_at), plan.conditions.cells
    block_rows, width = 1 if form == INTERACTIONS else plan.block_rows, cells.n_features + 1
    start = next_block(cursor, as_int(0), block_rows)
    while start < n_rows:
        n = min(block_rows, n_rows - start)
        rank_rows(plan.conditions, rows, start, n, scratch, scratch + plan.ranks_at, as_int(NARROW_ROWS))
        meet_conditions(plan.conditions, scratch + plan.ranks_at, scratch + plan.met_at, splat(np.uint64, 1, 0))
        state = _TreeState(
            pointer_to(np.int64, scratch + plan.met_at),
            pointer_to(np.int64, scratch + plan.follows_at),
            pointer_to(np.int64, scratch + plan.opened_at),
            pointer_to(real, scratch + plan.factors_at),
            pointer_to(real, scratch + plan.slabs_at),
            credits,
            n,
            by_row,
            splat(real, POINTS, 0),
        )
        for i in range(plan.n_passes):
            output, values = plan.pass_output[i], plan.child_values + plan.pass_place[i] * 2 * plan.n_splits
            pairs = pointer_to(np.float64, out) + (start * plan.n_outputs + output) * width * width
            scale = 0.5 / plan.divisor[output] if form == INTERACTIONS else 0.0
            for place in range(plan.n_used * plan.block_rows):
                credits[place] = 0
            for tree in range(plan.pass_trees[2 * i], plan.pass_trees[2 * i + 1]):
                _explain_tree(plan, state, tree, values, pairs, scale)
            for row in range(n):
                for used in range(plan.n_used):
                    credit = credits[used * plan.block_rows + row] / plan.divisor[output]
                    _add_to_answer(plan, form, out, start + row, output, plan.used_feature[used], credit)
        for row in range(start, start + n):
            for output in range(plan.n_outputs):
                _add_to_answer(plan, form, out, row, output, width - 1, plan.bias[output])
        start = next_block(cursor, start + n, block_rows)


def float32_kernel(words: Any, scratch: Any, rows: Any, n_rows: int, form: int, _: Any, out: Any, cursor: Any) -> int:
    """Adds to `out`: the VALUES, or for INTERACTIONS the float64 input of `shapley.complete_interactions`."""
    _explain(words, scratch, rows, n_rows, form, out, cursor, np.float32, splat(np.float32, 16, 0))
    return 0


def float64_kernel(words: Any, scratch: Any, rows: Any, n_rows: int, form: int, _: Any, out: Any, cursor: Any) -> int:
    _explain(words, scratch, rows, n_rows, form, out, cursor, np.float64, splat(np.float64, 8, 0))
    return 0
