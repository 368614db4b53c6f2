"""The arithmetic of one split in the SHAP kernel, with either rows or quadrature points in the vector lanes.

Opening a split multiplies the path's product by each child's ratio. Closing it weighs the children's
subtree sums by their credits. Both depend on the row only through three cases: it takes the child,
it takes the other one, or it left the path at an earlier split on the same feature.
"""

from typing import Any, NamedTuple

import numpy as np

from filbert.engines.cpu.shap.layout import (
    CREDIT_LEFT_OUT,
    CREDIT_TAKEN,
    LEFT_FRACTION,
    POINTS,
    RATIO_LEFT_OUT,
    RATIO_TAKEN,
    SHARE,
    SIDE_FACTORS,
)
from filbert.engines.cpu.simd.jit import inline
from filbert.engines.cpu.simd.vectors import (
    bits_as_signs,
    convert,
    lanes_of,
    load,
    load_like,
    splat_like,
    store,
    total,
    where,
)


class OpenSplit(NamedTuple):
    """Where one split's numbers are. A slab holds a number for each row and point."""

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
def factor(split: OpenSplit, side: int, kind: int) -> Any:
    return split.factors + (side * SIDE_FACTORS + kind) * split.stride


@inline
def row_factor(split: OpenSplit, side: int, left_out_kind: int, row: int) -> Any:
    """That factor or, if the row takes the child, the one before it."""
    return factor(split, side, left_out_kind - (split.follows[side] >> row & 1))


@inline
def is_on_path(split: OpenSplit, row: int) -> int:
    return (split.follows[0] | split.follows[1]) >> row & 1


@inline
def work_out_factors(split: OpenSplit, reals: Any, values: Any, points: Any, weights: Any, by_point: Any) -> None:
    one = splat_like(by_point, 1)
    for i in range(0, split.n_points, POINTS):
        p, weight = convert(one, load(points + i, POINTS)), convert(one, load(weights + i, POINTS))
        rest = one - p
        over_before = one / (rest * reals[SHARE] + p)
        slope_before = over_before * (1 - reals[SHARE])
        left_out_credit = (one / rest + slope_before) * weight * -1
        for side in range(2):
            share = reals[SHARE] * reals[LEFT_FRACTION + side]
            taken, scale = rest * share + p, over_before * values[side]
            store(factor(split, side, RATIO_TAKEN) + i, taken * scale)
            store(factor(split, side, RATIO_LEFT_OUT) + i, rest * share * scale)
            store(factor(split, side, CREDIT_TAKEN) + i, (splat_like(one, 1 - share) / taken - slope_before) * weight)
            store(factor(split, side, CREDIT_LEFT_OUT) + i, left_out_credit)


@inline
def open_by_row(split: OpenSplit, off_path_ratio: Any, n_rows: int, by_row: Any) -> None:
    lanes = lanes_of(by_row)
    for row in range(0, n_rows, lanes):
        takes = bits_as_signs(split.follows[0] >> row, by_row), bits_as_signs(split.follows[1] >> row, by_row)
        for point in range(split.n_points):
            place = row * split.n_points + point * lanes
            product = load_like(split.slab + place, by_row)
            for side in range(2):
                ratio = splat_like(by_row, off_path_ratio[side])
                ratio = where(takes[1 - side] < 0, factor(split, side, RATIO_LEFT_OUT)[point], ratio)
                ratio = where(takes[side] < 0, factor(split, side, RATIO_TAKEN)[point], ratio)
                store(split.children + (side * split.slab_size + place), product * ratio)


@inline
def close_by_row(split: OpenSplit, credits: Any, n_rows: int, by_row: Any) -> None:
    lanes = lanes_of(by_row)
    for row in range(0, n_rows, lanes):
        if_left = if_right = by_row
        for point in range(split.n_points):
            place, left_out = row * split.n_points + point * lanes, factor(split, 0, CREDIT_LEFT_OUT)[point]
            left = load_like(split.children + place, by_row)
            right = load_like(split.children + (split.slab_size + place), by_row)
            if_left += left * factor(split, 0, CREDIT_TAKEN)[point] + right * left_out
            if_right += right * factor(split, 1, CREDIT_TAKEN)[point] + left * left_out
            store(split.slab + place, left + right)
        credit = where(bits_as_signs(split.follows[1] >> row, by_row) < 0, if_right, by_row)
        credit = convert(np.float64, where(bits_as_signs(split.follows[0] >> row, by_row) < 0, if_left, credit))
        store(credits + row, load_like(credits + row, credit) + credit)


@inline
def open_by_point(split: OpenSplit, off_path_ratio: Any, row: int, by_point: Any) -> None:
    on_path, place = splat_like(by_point, is_on_path(split, row)), row * split.stride
    for side in range(2):
        ratios = row_factor(split, side, RATIO_LEFT_OUT, row)
        for i in range(0, split.n_points, POINTS):
            ratio = where(on_path > 0, load_like(ratios + i, by_point), splat_like(by_point, off_path_ratio[side]))
            product = load_like(split.slab + (place + i), by_point)
            store(split.children + (side * split.slab_size + place + i), product * ratio)


@inline
def close_by_point(split: OpenSplit, row: int, by_point: Any) -> float:
    """The row's credit, which is also left by point in the left child's slab."""
    of_left, of_right = row_factor(split, 0, CREDIT_LEFT_OUT, row), row_factor(split, 1, CREDIT_LEFT_OUT, row)
    credit, on_path = by_point, is_on_path(split, row)
    for i in range(0, split.n_points, POINTS):
        place = row * split.stride + i
        left = load_like(split.children + place, by_point)
        right = load_like(split.children + (split.slab_size + place), by_point)
        part = (left * load_like(of_left + i, by_point) + right * load_like(of_right + i, by_point)) * on_path
        store(split.slab + place, left + right)
        store(split.children + place, part)
        credit += part
    return total(credit)
