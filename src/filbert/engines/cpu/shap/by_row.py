"""A block's SHAP values, with rows in the vector lanes.

Every row visits every split, in preorder, so the lanes never diverge. Each node on the current path has a slot,
`2 * depth + side`, with a slab of numbers by row and point. Opening a split multiplies the path's product by each
child's ratio, into the children's slabs. Closing it reads their subtrees' sums from the same slabs, weighs them by
their credits, and leaves their total in its own. Both depend on the row only through three cases: it takes the
child, it takes the other one, or it left the path at an earlier split on the same feature.
A split with two leaves is opened and closed in one step. A tree with over POINTS points takes several passes.
For interactions, a split that closes also shares its credit with each edge above it.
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
    SLAB_GAP,
    SLOT,
    SPLIT_INTEGERS,
    Shap,
)
from filbert.engines.cpu.simd.bitmaps import in_row_order
from filbert.engines.cpu.simd.hints import stay_a_call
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

_POINT_STEP = 2 * NARROW_ROWS
"""The slabs of two siblings alternate, a point at a time."""


class _OpenSplit(NamedTuple):
    """Where one split's numbers are."""

    slab: Any
    children: Any
    follows: Any
    """For each child, a bit for each row that takes it and has followed every earlier split on its feature."""
    factors: Any
    """(2 sides, SIDE_FACTORS, POINTS)"""
    n_points: int


@inline
def _open_split(plan: Shap, scratch: Any, n_points: int, slot: int, real: Any) -> _OpenSplit:
    depth, size = slot >> 1, n_points * _POINT_STEP + SLAB_GAP
    slabs = pointer_to(real, scratch + plan.slabs_at) + depth * size
    follows = pointer_to(np.int64, scratch + plan.follows_at) + 2 * (depth + 1)
    factors = pointer_to(real, scratch + plan.factors_at) + depth * 2 * SIDE_FACTORS * POINTS
    return _OpenSplit(slabs + (slot & 1) * NARROW_ROWS, slabs + size, follows, factors, n_points)


@inline
def _factor(split: _OpenSplit, side: int, kind: int) -> Any:
    return split.factors + (side * SIDE_FACTORS + kind) * POINTS


@inline
def _work_out_factors(split: _OpenSplit, before: float, fractions: Any, values: Any, p: Any, weight: Any) -> None:
    one = splat_like(p, 1)
    rest = one - p
    over_before = one / (rest * before + p)
    slope_before = over_before * (1 - before)
    left_out_credit = (one / rest + slope_before) * weight * -1
    for side in range(2):
        share = before * fractions[side]
        taken, scale = rest * share + p, over_before * values[side]
        store(_factor(split, side, RATIO_TAKEN), taken * scale)
        store(_factor(split, side, RATIO_LEFT_OUT), rest * share * scale)
        store(_factor(split, side, CREDIT_TAKEN), (splat_like(one, 1 - share) / taken - slope_before) * weight)
        store(_factor(split, side, CREDIT_LEFT_OUT), left_out_credit)


@inline
def _open(split: _OpenSplit, off_path_ratio: Any, n_rows: int, zeros: Any) -> None:
    follows = split.follows[0], split.follows[1]
    for row in range(0, n_rows, lanes_of(zeros)):
        takes = bits_as_signs(follows[0] >> row, zeros), bits_as_signs(follows[1] >> row, zeros)
        for point in range(split.n_points):
            place = point * _POINT_STEP + row
            product = load_like(split.slab + place, zeros)
            for side in range(2):
                ratio = splat_like(zeros, off_path_ratio[side])
                ratio = where(takes[1 - side] < 0, _factor(split, side, RATIO_LEFT_OUT)[point], ratio)
                ratio = where(takes[side] < 0, _factor(split, side, RATIO_TAKEN)[point], ratio)
                store(split.children + (side * NARROW_ROWS + place), product * ratio)


@inline
def _add_credits(credits: Any, takes: Any, if_left: Any, if_right: Any, zeros: Any) -> None:
    credit = convert(np.float64, where(takes[0] < 0, if_left, where(takes[1] < 0, if_right, zeros)))
    store(credits, load_like(credits, credit) + credit)


@inline
def _close(split: _OpenSplit, credits: Any, n_rows: int, zeros: Any) -> None:
    follows = split.follows[0], split.follows[1]
    for row in range(0, n_rows, lanes_of(zeros)):
        takes = bits_as_signs(follows[0] >> row, zeros), bits_as_signs(follows[1] >> row, zeros)
        if_left = if_right = zeros
        for point in range(split.n_points):
            place, left_out = point * _POINT_STEP + row, _factor(split, 0, CREDIT_LEFT_OUT)[point]
            left = load_like(split.children + place, zeros)
            right = load_like(split.children + (NARROW_ROWS + place), zeros)
            if_left = if_left + left * _factor(split, 0, CREDIT_TAKEN)[point] + right * left_out
            if_right = if_right + right * _factor(split, 1, CREDIT_TAKEN)[point] + left * left_out
            store(split.slab + place, left + right)
        _add_credits(credits + row, takes, if_left, if_right, zeros)


@inline
def _open_and_close(split: _OpenSplit, off_path_ratio: float, credits: Any, n_rows: int, zeros: Any) -> None:
    """The two leaves' factors are first joined into those of the side that a row takes."""
    for side in range(2):
        taken = load(_factor(split, side, RATIO_TAKEN), POINTS)
        other = load(_factor(split, 1 - side, RATIO_LEFT_OUT), POINTS)
        credit = taken * load(_factor(split, side, CREDIT_TAKEN), POINTS)
        store(_factor(split, side, CREDIT_TAKEN), credit + other * load(_factor(split, 0, CREDIT_LEFT_OUT), POINTS))
        store(_factor(split, side, RATIO_TAKEN), taken + other)
    follows = split.follows[0], split.follows[1]
    for row in range(0, n_rows, lanes_of(zeros)):
        takes = bits_as_signs(follows[0] >> row, zeros), bits_as_signs(follows[1] >> row, zeros)
        if_left = if_right = zeros
        for point in range(split.n_points):
            own = split.slab + (point * _POINT_STEP + row)
            product, ratio = load_like(own, zeros), splat_like(zeros, off_path_ratio)
            if_left += product * _factor(split, 0, CREDIT_TAKEN)[point]
            if_right += product * _factor(split, 1, CREDIT_TAKEN)[point]
            for side in range(2):
                ratio = where(takes[side] < 0, _factor(split, side, RATIO_TAKEN)[point], ratio)
            store(own, product * ratio)
        _add_credits(credits + row, takes, if_left, if_right, zeros)


@inline
def _credit_by_point(split: _OpenSplit, scales: Any, n_rows: int, zeros: Any) -> None:
    """Leaves a closed split's credits in its left child's slab, each point's times its scale."""
    follows = split.follows[0], split.follows[1]
    for row in range(0, n_rows, lanes_of(zeros)):
        takes = bits_as_signs(follows[0] >> row, zeros), bits_as_signs(follows[1] >> row, zeros)
        for point in range(split.n_points):
            own, left_out = split.children + (point * _POINT_STEP + row), _factor(split, 0, CREDIT_LEFT_OUT)[point]
            left, right = load_like(own, zeros), load_like(own + NARROW_ROWS, zeros)
            if_left = left * _factor(split, 0, CREDIT_TAKEN)[point] + right * left_out
            if_right = right * _factor(split, 1, CREDIT_TAKEN)[point] + left * left_out
            store(own, where(takes[0] < 0, if_left, where(takes[1] < 0, if_right, zeros)) * scales[point])


@inline
def _share_credit(above: _OpenSplit, side: int, credits: Any, pairs: Any, n_rows: int, zeros: Any) -> None:
    """With the edge that leaves a split above it on one side."""
    follows, taken = (above.follows[side], above.follows[1 - side]), _factor(above, side, CREDIT_TAKEN)
    for row in range(0, n_rows, lanes_of(zeros)):
        if_taken = if_left_out = zeros
        for point in range(above.n_points):
            credit = load_like(credits + (point * _POINT_STEP + row), zeros)
            if_taken += credit * taken[point]
            if_left_out += credit * _factor(above, 0, CREDIT_LEFT_OUT)[point]
        takes = bits_as_signs(follows[0] >> row, zeros), bits_as_signs(follows[1] >> row, zeros)
        _add_credits(pairs + row, takes, if_taken, if_left_out, zeros)


@routine
def _credit_pairs(
    plan: Shap, scratch: Any, n_rows: int, n_points: int, depth: int, pairs: Any, real: Any, zeros: Any
) -> None:
    """For the split that was just closed at this depth."""
    stay_a_call()
    opened, width = pointer_to(np.int64, scratch + plan.opened_at), plan.conditions.cells.n_features + 1
    own = plan.integers + opened[depth]
    split, feature = _open_split(plan, scratch, n_points, own[SLOT], real), plan.used_feature[own[layout.FEATURE]]
    _credit_by_point(split, pointer_to(real, scratch + plan.scales_at), n_rows, zeros)
    for level in range(depth):
        above, side = plan.integers + opened[level], plan.integers[opened[level + 1] + SLOT] & 1
        other = plan.used_feature[above[layout.FEATURE]]
        if other != feature:
            cell = pairs + (feature * width + other) * NARROW_ROWS
            _share_credit(
                _open_split(plan, scratch, n_points, above[SLOT], real), side, split.children, cell, n_rows, zeros
            )


@inline
def _explain_tree(
    plan: Shap,
    scratch: Any,
    n_rows: int,
    tree: int,
    first_point: int,
    values: Any,
    pairs: Any,
    pair_scale: float,
    real: Any,
    zeros: Any,
) -> None:
    met, follows = pointer_to(np.int64, scratch + plan.met_at), pointer_to(np.int64, scratch + plan.follows_at)
    opened, credits = pointer_to(np.int64, scratch + plan.opened_at), pointer_to(np.float64, scratch + plan.credits_at)
    rule, n_points = plan.rule_start[tree] + first_point, min(POINTS, plan.n_points[tree] - first_point)
    p, weight = convert(real, load(plan.points + rule, POINTS)), convert(real, load(plan.weights + rule, POINTS))
    # Both edges' credits hold a point's weight.
    store(pointer_to(real, scratch + plan.scales_at), splat_like(weight, pair_scale) / weight)
    for point in range(n_points):
        store(pointer_to(real, scratch + plan.slabs_at) + point * _POINT_STEP, splat(real, NARROW_ROWS, 1))
    for split in range(plan.split_start[tree], plan.split_start[tree + 1]):
        own = plan.integers + split * SPLIT_INTEGERS
        fractions, child_values = pointer_to(real, plan.fractions) + 2 * split, values + 2 * split
        current = _open_split(plan, scratch, n_points, own[SLOT], real)
        followed, right = follows[own[layout.PREVIOUS_SLOT]], in_row_order(met[own[layout.CONDITION]])
        current.follows[0], current.follows[1] = followed & ~right, followed & right
        _work_out_factors(current, plan.shares[split], fractions, child_values, p, weight)
        off_path = fractions[0] * child_values[0], fractions[1] * child_values[1]
        # The next tree's root, or the spare split after the last, has depth 0 and so closes everything.
        depth, next_depth = own[SLOT] >> 1, own[SPLIT_INTEGERS + SLOT] >> 1
        if next_depth > depth or pair_scale:
            opened[depth] = split * SPLIT_INTEGERS
            _open(current, off_path, n_rows, zeros)
        else:
            _open_and_close(
                current, off_path[0] + off_path[1], credits + own[layout.FEATURE] * NARROW_ROWS, n_rows, zeros
            )
            depth -= 1
        for above in range(depth, next_depth - 1, -1):
            closing = plan.integers + opened[above]
            current = _open_split(plan, scratch, n_points, closing[SLOT], real)
            _close(current, credits + closing[layout.FEATURE] * NARROW_ROWS, n_rows, zeros)
            if pair_scale:
                _credit_pairs(plan, scratch, n_rows, n_points, above, pairs, real, zeros)


@routine
def explain_block(
    plan: Shap, scratch: Any, n_rows: int, trees: Any, values: Any, pairs: Any, pair_scale: float, real: Any, zeros: Any
) -> None:
    """Leaves NARROW_ROWS credits for each used feature, from the trees in `range(trees[0], trees[1])`."""
    pointer_to(np.int64, scratch + plan.follows_at)[0] = -1
    for place in range(plan.n_used * NARROW_ROWS):
        pointer_to(np.float64, scratch + plan.credits_at)[place] = 0
    for tree in range(trees[0], trees[1]):
        for first_point in range(0, plan.n_points[tree], POINTS):
            _explain_tree(plan, scratch, n_rows, tree, first_point, values, pairs, pair_scale, real, zeros)
