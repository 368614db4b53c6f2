"""TreeSHAP by quadrature; `filbert.shapley` gives the method.

Every row visits every split, in preorder, so rows fill the vector lanes without diverging; for a
few rows the quadrature points fill them instead. Each node on the current path has a slot,
`2 * depth + side`, with a slab of numbers by row and point. Opening a split writes the path's
product to its children's slabs. Closing it reads their subtrees' sums from the same slabs, credits
its feature, and leaves their total in its own.
"""

from typing import Any, NamedTuple

import numpy as np

from filbert.engines.cpu.bitmaps import NARROW_ROWS, in_row_order
from filbert.engines.cpu.conditions import Conditions, meet_conditions, rank_rows
from filbert.engines.cpu.jit import as_int, inline, routine
from filbert.engines.cpu.memory import Float64s, Int32s, Int64s, open_plan, pointer_to
from filbert.engines.cpu.program import next_block
from filbert.engines.cpu.vectors import (
    bits_as_signs,
    convert,
    lanes_of,
    load,
    load_like,
    splat,
    splat_like,
    store,
    total,
    where,
)

VALUES, INTERACTIONS = 0, 1
POINTS = 8
"""Quadrature points are stored and read this many at a time, padded with points of no weight."""
FEW_ROWS = 4

# A split's integers, its reals, and the factors that opening it works out for each point.
SLOT, PREVIOUS, CONDITION, FEATURE, SPLIT_INTEGERS = range(5)
SHARE, LEFT_FRACTION, RIGHT_FRACTION, SPLIT_REALS = range(4)
_RATIO_TAKEN, _RATIO_LEFT_OUT, _CREDIT_TAKEN, _CREDIT_LEFT_OUT, SIDE_FACTORS = range(5)


class Shap(NamedTuple):
    conditions: Conditions
    n_outputs: int
    n_used: int
    used_feature: Int32s
    n_passes: int
    pass_output: Int32s
    """A pass explains one output, by one place in the leaves of a run of trees."""
    pass_place: Int32s
    pass_trees: Int32s
    bias: Float64s
    divisor: Float64s
    split_start: Int64s
    n_splits: int
    integers: Int32s
    reals: Float64s
    child_values: Float64s
    """(leaf width, splits, 2): each child's value if it is a leaf, else 1."""
    n_points: Int32s
    rule_start: Int64s
    points: Float64s
    weights: Float64s
    block_rows: int
    most_points: int
    ranks_at: int
    met_at: int
    follows_at: int
    opened_at: int
    factors_at: int
    slabs_at: int
    credits_at: int


@inline
def _work_out_factors(plan: Shap, split: int, tree: int, values: Any, factors: Any, by_point: Any) -> None:
    """For each child: what the product is multiplied by, and what its subtree's sum earns, by whether it is taken."""
    reals, stride, one = plan.reals + split * SPLIT_REALS, plan.most_points, splat_like(by_point, 1)
    for i in range(0, plan.n_points[tree], POINTS):
        p = convert(by_point, load(plan.points + (plan.rule_start[tree] + i), POINTS))
        weight = convert(by_point, load(plan.weights + (plan.rule_start[tree] + i), POINTS))
        rest = one - p
        over_before = one / (rest * reals[SHARE] + p)
        slope_before = over_before * (1 - reals[SHARE])
        left_out_credit = (one / rest + slope_before) * weight * -1
        for side in range(2):
            share, out = reals[SHARE] * reals[LEFT_FRACTION + side], factors + (side * SIDE_FACTORS * stride + i)
            taken, scale = rest * share + p, over_before * values[side]
            store(out + _RATIO_TAKEN * stride, taken * scale)
            store(out + _RATIO_LEFT_OUT * stride, rest * share * scale)
            store(out + _CREDIT_TAKEN * stride, (splat_like(one, 1 - share) / taken - slope_before) * weight)
            store(out + _CREDIT_LEFT_OUT * stride, left_out_credit)


@inline
def _open_by_row(
    slab: Any,
    children: Any,
    size: int,
    follows: Any,
    factors: Any,
    stride: int,
    astray: Any,
    n_points: int,
    n_rows: int,
    by_row: Any,
) -> None:
    lanes, right = lanes_of(by_row), factors + SIDE_FACTORS * stride
    for row in range(0, n_rows, lanes):
        goes_left, goes_right = bits_as_signs(follows[0] >> row, by_row), bits_as_signs(follows[1] >> row, by_row)
        for point in range(n_points):
            place = row * n_points + point * lanes
            product = load_like(slab + place, by_row)
            ratio = where(goes_right < 0, factors[_RATIO_LEFT_OUT * stride + point], splat_like(by_row, astray[0]))
            store(children + place, product * where(goes_left < 0, factors[point], ratio))
            ratio = where(goes_left < 0, right[_RATIO_LEFT_OUT * stride + point], splat_like(by_row, astray[1]))
            store(children + (size + place), product * where(goes_right < 0, right[point], ratio))


@inline
def _close_by_row(
    slab: Any,
    children: Any,
    size: int,
    follows: Any,
    factors: Any,
    stride: int,
    credits: Any,
    n_points: int,
    n_rows: int,
    by_row: Any,
) -> None:
    lanes, taken = lanes_of(by_row), factors + _CREDIT_TAKEN * stride
    for row in range(0, n_rows, lanes):
        if_left = if_right = by_row
        for point in range(n_points):
            place, left_out = row * n_points + point * lanes, factors[_CREDIT_LEFT_OUT * stride + point]
            left, right = load_like(children + place, by_row), load_like(children + (size + place), by_row)
            if_left += left * taken[point] + right * left_out
            if_right += right * taken[SIDE_FACTORS * stride + point] + left * left_out
            store(slab + place, left + right)
        credit = where(bits_as_signs(follows[1] >> row, by_row) < 0, if_right, by_row)
        credit = convert(np.float64, where(bits_as_signs(follows[0] >> row, by_row) < 0, if_left, credit))
        store(credits + row, load_like(credits + row, credit) + credit)


@inline
def _open_by_point(
    slab: Any,
    children: Any,
    size: int,
    follows: Any,
    factors: Any,
    stride: int,
    astray: Any,
    n_points: int,
    row: int,
    by_point: Any,
) -> None:
    on_path = splat_like(by_point, (follows[0] | follows[1]) >> row & 1)
    for side in range(2):
        ratios = factors + (side * SIDE_FACTORS + _RATIO_LEFT_OUT - (follows[side] >> row & 1)) * stride
        for i in range(0, n_points, POINTS):
            ratio = where(on_path > 0, load_like(ratios + i, by_point), splat_like(by_point, astray[side]))
            store(children + (side * size + row * stride + i), load_like(slab + (row * stride + i), by_point) * ratio)


@inline
def _credit_factors(follows: Any, factors: Any, stride: int, side: int, row: int) -> Any:
    return factors + (side * SIDE_FACTORS + _CREDIT_LEFT_OUT - (follows[side] >> row & 1)) * stride


@inline
def _close_by_point(
    slab: Any, children: Any, size: int, follows: Any, factors: Any, stride: int, n_points: int, row: int, by_point: Any
) -> float:
    """Also leaves the credit by point in the left child's slab."""
    of_left, of_right = (
        _credit_factors(follows, factors, stride, 0, row),
        _credit_factors(follows, factors, stride, 1, row),
    )
    credit, on_path = by_point, (follows[0] | follows[1]) >> row & 1
    for i in range(0, n_points, POINTS):
        place = row * stride + i
        left, right = load_like(children + place, by_point), load_like(children + (size + place), by_point)
        part = (left * load_like(of_left + i, by_point) + right * load_like(of_right + i, by_point)) * on_path
        store(slab + place, left + right)
        store(children + place, part)
        credit += part
    return total(credit)


@inline
def _credit_pairs(
    plan: Shap, scratch: Any, factors: Any, credit: Any, tree: int, depth: int, pairs: Any, scale: float
) -> None:
    """Shares the credit of the split at `depth` with each split above it, for a block of one row."""
    opened, follows = pointer_to(np.int64, scratch + plan.opened_at), pointer_to(np.int64, scratch + plan.follows_at)
    stride, width, weights = (
        plan.most_points,
        plan.conditions.cells.n_features + 1,
        plan.weights + plan.rule_start[tree],
    )
    feature = plan.used_feature[plan.integers[opened[depth] + FEATURE]]
    for point in range(plan.n_points[tree]):
        credit[point] /= weights[point]
    for above in range(depth):
        other, children = plan.used_feature[plan.integers[opened[above] + FEATURE]], follows + 2 * (above + 1)
        if other != feature and (children[0] | children[1]) & 1:
            side, shared = plan.integers[opened[above + 1] + SLOT] & 1, 0.0
            slopes = _credit_factors(children, factors + above * 2 * SIDE_FACTORS * stride, stride, side, 0)
            for point in range(plan.n_points[tree]):
                shared += slopes[point] * credit[point]
            pairs[feature * width + other] += shared * scale


@routine
def _explain_tree(
    plan: Shap,
    scratch: Any,
    factors: Any,
    slabs: Any,
    tree: int,
    values: Any,
    n_rows: int,
    pairs: Any,
    scale: float,
    by_row: Any,
    by_point: Any,
) -> None:
    met, follows = pointer_to(np.int64, scratch + plan.met_at), pointer_to(np.int64, scratch + plan.follows_at)
    opened, credits = pointer_to(np.int64, scratch + plan.opened_at), pointer_to(np.float64, scratch + plan.credits_at)
    stride, n_points, end = plan.most_points, plan.n_points[tree], plan.split_start[tree + 1]
    few = n_rows < FEW_ROWS
    size = n_rows * stride if few else NARROW_ROWS * n_points
    follows[0] = -1
    for i in range(0, size, POINTS):
        store(slabs + i, by_point + 1)
    for split in range(plan.split_start[tree], end):
        integers, reals = plan.integers + split * SPLIT_INTEGERS, plan.reals + split * SPLIT_REALS
        depth, followed, right = (
            integers[SLOT] >> 1,
            follows[integers[PREVIOUS]],
            in_row_order(met[integers[CONDITION]]),
        )
        below, own_factors = 2 * (depth + 1), factors + depth * 2 * SIDE_FACTORS * stride
        opened[depth], follows[below], follows[below + 1] = split * SPLIT_INTEGERS, followed & ~right, followed & right
        _work_out_factors(plan, split, tree, values + 2 * split, own_factors, by_point)
        astray = reals[LEFT_FRACTION] * values[2 * split], reals[RIGHT_FRACTION] * values[2 * split + 1]
        slab, children = slabs + integers[SLOT] * size, slabs + below * size
        if few:
            for row in range(n_rows):
                _open_by_point(
                    slab, children, size, follows + below, own_factors, stride, astray, n_points, row, by_point
                )
        else:
            _open_by_row(slab, children, size, follows + below, own_factors, stride, astray, n_points, n_rows, by_row)
        # The next tree's root, or the spare split after the last, has depth 0 and so closes everything.
        while depth >= integers[SPLIT_INTEGERS + SLOT] >> 1:
            closing, below = plan.integers + opened[depth], 2 * (depth + 1)
            slab, children = slabs + closing[SLOT] * size, slabs + below * size
            own_factors, own_credits = (
                factors + depth * 2 * SIDE_FACTORS * stride,
                credits + closing[FEATURE] * plan.block_rows,
            )
            if few:
                for row in range(n_rows):
                    own_credits[row] += _close_by_point(
                        slab, children, size, follows + below, own_factors, stride, n_points, row, by_point
                    )
                if scale:
                    _credit_pairs(plan, scratch, factors, children, tree, depth, pairs, scale)
            else:
                _close_by_row(
                    slab, children, size, follows + below, own_factors, stride, own_credits, n_points, n_rows, by_row
                )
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
    factors, slabs = pointer_to(real, scratch + plan.factors_at), pointer_to(real, scratch + plan.slabs_at)
    credits, cells = pointer_to(np.float64, scratch + plan.credits_at), plan.conditions.cells
    block_rows, width = 1 if form == INTERACTIONS else plan.block_rows, cells.n_features + 1
    start = next_block(cursor, as_int(0), block_rows)
    while start < n_rows:
        n = min(block_rows, n_rows - start)
        rank_rows(plan.conditions, rows, start, n, scratch, scratch + plan.ranks_at, as_int(NARROW_ROWS))
        meet_conditions(plan.conditions, scratch + plan.ranks_at, scratch + plan.met_at, splat(np.uint64, 1, 0))
        for i in range(plan.n_passes):
            output, values = plan.pass_output[i], plan.child_values + plan.pass_place[i] * 2 * plan.n_splits
            pairs = pointer_to(np.float64, out) + (start * plan.n_outputs + output) * width * width
            scale = 0.5 / plan.divisor[output] if form == INTERACTIONS else 0.0
            for place in range(plan.n_used * plan.block_rows):
                credits[place] = 0
            for tree in range(plan.pass_trees[2 * i], plan.pass_trees[2 * i + 1]):
                _explain_tree(
                    plan, scratch, factors, slabs, tree, values, n, pairs, scale, by_row, splat(real, POINTS, 0)
                )
            for row in range(n):
                for used in range(plan.n_used):
                    credit = credits[used * plan.block_rows + row] / plan.divisor[output]
                    _add_to_answer(plan, form, out, start + row, output, plan.used_feature[used], credit)
        for row in range(start, start + n):
            for output in range(plan.n_outputs):
                _add_to_answer(plan, form, out, row, output, width - 1, plan.bias[output])
        start = next_block(cursor, start + n, block_rows)


def float32_kernel(words: Any, scratch: Any, rows: Any, n_rows: int, form: int, _: Any, out: Any, cursor: Any) -> None:
    """Adds to `out`: the VALUES, or for INTERACTIONS the float64 input of `shapley.complete_interactions`."""
    _explain(words, scratch, rows, n_rows, form, out, cursor, np.float32, splat(np.float32, 16, 0))


def float64_kernel(words: Any, scratch: Any, rows: Any, n_rows: int, form: int, _: Any, out: Any, cursor: Any) -> None:
    _explain(words, scratch, rows, n_rows, form, out, cursor, np.float64, splat(np.float64, 8, 0))
