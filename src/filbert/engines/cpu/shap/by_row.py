"""A block's SHAP values, with rows in the vector lanes.

Every row visits every split, in preorder, so the lanes never diverge. Each node on the current path has a slot,
`2 * depth + side`, with a slab of numbers by row and point. Opening a split multiplies the path's product by each
child's ratio, into the children's slabs. Closing it reads their subtrees' sums from the same slabs, weighs them by
their credits, and leaves their total in its own. Both depend on the row only through three cases: it takes the
child, it takes the other one, or it left the path at an earlier split on the same feature.
"""

from typing import Any, NamedTuple

import numpy as np

from filbert.engines.cpu.shap import layout
from filbert.engines.cpu.shap.layout import (
    CREDIT_LEFT_OUT,
    CREDIT_TAKEN,
    POINTS,
    RATIO_LEFT_OUT,
    RATIO_TAKEN,
    SIDE_FACTORS,
    SLOT,
    SPLIT_INTEGERS,
    Shap,
)
from filbert.engines.cpu.simd.bitmaps import in_row_order
from filbert.engines.cpu.simd.jit import inline, routine
from filbert.engines.cpu.simd.memory import pointer_to
from filbert.engines.cpu.simd.shapes import NARROW_ROWS
from filbert.engines.cpu.simd.vectors import (
    bits_as_signs,
    convert,
    lanes_of,
    load,
    load_like,
    splat,
    splat_like,
    store,
    where,
)


class _OpenSplit(NamedTuple):
    """Where one split's numbers are."""

    slab: Any
    children: Any
    """The left child's slab, and `slab_size` further on the right child's."""
    slab_size: int
    follows: Any
    """For each child, a bit for each row that takes it and has followed every earlier split on its feature."""
    factors: Any
    """(2 sides, SIDE_FACTORS, stride)"""
    stride: int
    n_points: int


@inline
def _open_split(plan: Shap, scratch: Any, tree: int, slot: int, real: Any) -> _OpenSplit:
    stride, n_points, below = plan.most_points, plan.n_points[tree], (slot | 1) + 1
    slabs, size = pointer_to(real, scratch + plan.slabs_at), NARROW_ROWS * n_points
    follows = pointer_to(np.int64, scratch + plan.follows_at) + below
    factors = pointer_to(real, scratch + plan.factors_at) + (slot >> 1) * 2 * SIDE_FACTORS * stride
    return _OpenSplit(slabs + slot * size, slabs + below * size, size, follows, factors, stride, n_points)


@inline
def _factor(split: _OpenSplit, side: int, kind: int) -> Any:
    return split.factors + (side * SIDE_FACTORS + kind) * split.stride


@inline
def _work_out_factors(
    split: _OpenSplit, before: float, fractions: Any, values: Any, points: Any, weights: Any, one: Any
) -> None:
    for i in range(0, split.n_points, POINTS):
        p, weight = convert(one, load(points + i, POINTS)), convert(one, load(weights + i, POINTS))
        rest = one - p
        over_before = one / (rest * before + p)
        slope_before = over_before * (1 - before)
        left_out_credit = (one / rest + slope_before) * weight * -1
        for side in range(2):
            share = before * fractions[side]
            taken, scale = rest * share + p, over_before * values[side]
            store(_factor(split, side, RATIO_TAKEN) + i, taken * scale)
            store(_factor(split, side, RATIO_LEFT_OUT) + i, rest * share * scale)
            store(_factor(split, side, CREDIT_TAKEN) + i, (splat_like(one, 1 - share) / taken - slope_before) * weight)
            store(_factor(split, side, CREDIT_LEFT_OUT) + i, left_out_credit)


@inline
def _open(split: _OpenSplit, off_path_ratio: Any, n_rows: int, zeros: Any) -> None:
    lanes = lanes_of(zeros)
    for row in range(0, n_rows, lanes):
        takes = bits_as_signs(split.follows[0] >> row, zeros), bits_as_signs(split.follows[1] >> row, zeros)
        for point in range(split.n_points):
            place = row * split.n_points + point * lanes
            product = load_like(split.slab + place, zeros)
            for side in range(2):
                ratio = splat_like(zeros, off_path_ratio[side])
                ratio = where(takes[1 - side] < 0, _factor(split, side, RATIO_LEFT_OUT)[point], ratio)
                ratio = where(takes[side] < 0, _factor(split, side, RATIO_TAKEN)[point], ratio)
                store(split.children + (side * split.slab_size + place), product * ratio)


@inline
def _close(split: _OpenSplit, credits: Any, n_rows: int, zeros: Any) -> None:
    lanes = lanes_of(zeros)
    for row in range(0, n_rows, lanes):
        if_left = if_right = zeros
        for point in range(split.n_points):
            place, left_out = row * split.n_points + point * lanes, _factor(split, 0, CREDIT_LEFT_OUT)[point]
            left = load_like(split.children + place, zeros)
            right = load_like(split.children + (split.slab_size + place), zeros)
            if_left += left * _factor(split, 0, CREDIT_TAKEN)[point] + right * left_out
            if_right += right * _factor(split, 1, CREDIT_TAKEN)[point] + left * left_out
            store(split.slab + place, left + right)
        credit = where(bits_as_signs(split.follows[1] >> row, zeros) < 0, if_right, zeros)
        credit = convert(np.float64, where(bits_as_signs(split.follows[0] >> row, zeros) < 0, if_left, credit))
        store(credits + row, load_like(credits + row, credit) + credit)


@routine
def explain_block(plan: Shap, scratch: Any, n_rows: int, trees: Any, values: Any, real: Any, zeros: Any) -> None:
    """Leaves NARROW_ROWS credits for each used feature, from the trees in `range(trees[0], trees[1])`."""
    met, follows = pointer_to(np.int64, scratch + plan.met_at), pointer_to(np.int64, scratch + plan.follows_at)
    opened, credits = pointer_to(np.int64, scratch + plan.opened_at), pointer_to(np.float64, scratch + plan.credits_at)
    follows[0], one = -1, splat(real, POINTS, 1)
    for place in range(plan.n_used * NARROW_ROWS):
        credits[place] = 0
    for tree in range(trees[0], trees[1]):
        points, weights = plan.points + plan.rule_start[tree], plan.weights + plan.rule_start[tree]
        for i in range(0, NARROW_ROWS * plan.n_points[tree], POINTS):
            store(pointer_to(real, scratch + plan.slabs_at) + i, one)
        for split in range(plan.split_start[tree], plan.split_start[tree + 1]):
            own = plan.integers + split * SPLIT_INTEGERS
            fractions, child_values = pointer_to(real, plan.fractions) + 2 * split, values + 2 * split
            depth, current = own[SLOT] >> 1, _open_split(plan, scratch, tree, own[SLOT], real)
            opened[depth] = split * SPLIT_INTEGERS
            followed, right = follows[own[layout.PREVIOUS_SLOT]], in_row_order(met[own[layout.CONDITION]])
            current.follows[0], current.follows[1] = followed & ~right, followed & right
            _work_out_factors(current, plan.shares[split], fractions, child_values, points, weights, one)
            _open(current, (fractions[0] * child_values[0], fractions[1] * child_values[1]), n_rows, zeros)
            # The next tree's root, or the spare split after the last, has depth 0 and so closes everything.
            while depth >= own[SPLIT_INTEGERS + SLOT] >> 1:
                closing = plan.integers + opened[depth]
                current = _open_split(plan, scratch, tree, closing[SLOT], real)
                _close(current, credits + closing[layout.FEATURE] * NARROW_ROWS, n_rows, zeros)
                depth -= 1
