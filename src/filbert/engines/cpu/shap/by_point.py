"""One row's SHAP values and interactions, with quadrature points in the vector lanes.

Each edge of a tree keeps two vectors. One is the path's product. The other is `known = o * p / f` for the edge's
feature, in the terms of `filbert.model.shapley`: the chance that the feature is known, given the path. A split
multiplies the product by `fraction * (1 - known)`, plus `known` for the child that the row takes, and changes
`(o - z) / f` by the change in `known / (p * (1 - p))`. So no branch depends on the row or on the tree's shape.
"""

from typing import Any

import numpy as np

from filbert.engines.cpu.shap.layout import CONDITION, EDGE, FEATURE, POINTS, PREVIOUS_EDGE, SPLIT_INTEGERS, Shap
from filbert.engines.cpu.simd.jit import as_int, inline, routine
from filbert.engines.cpu.simd.memory import pointer_to
from filbert.engines.cpu.simd.vectors import convert, lanes_of, load_like, splat_like, store, total

_PRODUCT, _KNOWN = 0, 1
_TINY = 1e-30
"""Makes 0 of 0 / 0, and is lost in any other sum, since `known` is 0 or at least `p`."""


@inline
def _get(edges: Any, edge: int, kind: int, zeros: Any) -> Any:
    return load_like(edges + (2 * edge + kind) * lanes_of(zeros), zeros)


@inline
def _put(edges: Any, edge: int, kind: int, vector: Any) -> None:
    store(edges + (2 * edge + kind) * lanes_of(vector), vector)


@inline
def _carry_down(
    integers: Any, n_splits: int, fractions: Any, values: Any, met: Any, bit: int, edges: Any, zeros: Any
) -> None:
    for split in range(n_splits):
        own = integers + split * SPLIT_INTEGERS
        left, goes_right = 2 * split, met[own[CONDITION]] >> bit & 1
        product, known = _get(edges, own[EDGE], _PRODUCT, zeros), _get(edges, own[PREVIOUS_EDGE], _KNOWN, zeros)
        unknown, is_right = splat_like(zeros, 1) - known, splat_like(zeros, goes_right)
        is_left = splat_like(zeros, 1) - is_right
        known_after = known / (unknown * fractions[left + goes_right] + (known + _TINY))
        # No store's address waits for the row, which would hold up the loads after it.
        _put(edges, left + 2, _PRODUCT, product * ((unknown * fractions[left] + known * is_left) * values[left]))
        _put(
            edges, left + 3, _PRODUCT, product * ((unknown * fractions[left + 1] + known * is_right) * values[left + 1])
        )
        _put(edges, left + 2, _KNOWN, known_after * is_left)
        _put(edges, left + 3, _KNOWN, known_after * is_right)


@inline
def _sum_up(own: Any, split: int, edges: Any, zeros: Any) -> Any:
    """Leaves the sum over the split's leaves in place of its product, and gives its credit before any weights."""
    left, right = _get(edges, 2 * split + 2, _PRODUCT, zeros), _get(edges, 2 * split + 3, _PRODUCT, zeros)
    known = _get(edges, own[PREVIOUS_EDGE], _KNOWN, zeros)
    _put(edges, own[EDGE], _PRODUCT, left + right)
    of_left, of_right = _get(edges, 2 * split + 2, _KNOWN, zeros), _get(edges, 2 * split + 3, _KNOWN, zeros)
    return left * (of_left - known) + right * (of_right - known)


@inline
def _credit_pairs(plan: Shap, integers: Any, own: Any, credit: Any, edges: Any, pairs: Any) -> None:
    """Shares a split's credit with each edge above it."""
    feature, edge = plan.used_feature[own[FEATURE]], own[EDGE]
    of_feature = pairs + feature * (plan.conditions.cells.n_features + 1)
    # The diagonal is for SHAP values. Putting it back costs less than a branch.
    diagonal = of_feature[feature]
    while edge:
        above = integers + ((edge >> 1) - 1) * SPLIT_INTEGERS
        change = _get(edges, edge, _KNOWN, credit) - _get(edges, above[PREVIOUS_EDGE], _KNOWN, credit)
        of_feature[plan.used_feature[above[FEATURE]]] += total(change * credit)
        edge = above[EDGE]
    of_feature[feature] = diagonal


@routine
def explain_row(
    plan: Shap, scratch: Any, row: int, trees: Any, values: Any, pairs: Any, pair_scale: float, real: Any, zeros: Any
) -> None:
    """Leaves a credit for each used feature, POINTS apart, from the trees in `range(trees[0], trees[1])`."""
    met, bit = pointer_to(np.int64, scratch + plan.met_at), 8 * (row & 7) + (row >> 3)
    edges, credits = pointer_to(real, scratch + plan.edges_at), pointer_to(np.float64, scratch + plan.credits_at)
    one, wide_zeros = splat_like(zeros, 1), convert(np.float64, zeros)
    for used in range(plan.n_used):
        store(credits + used * POINTS, wide_zeros)
    for tree in range(trees[0], trees[1]):
        first, n_splits = plan.split_start[tree], plan.split_start[tree + 1] - plan.split_start[tree]
        integers, fractions = plan.integers + first * SPLIT_INTEGERS, pointer_to(real, plan.fractions) + 2 * first
        for point in range(plan.rule_start[tree], plan.rule_start[tree] + plan.n_points[tree], lanes_of(zeros)):
            p = convert(real, load_like(plan.points + point, wide_zeros))
            per_known = one / (p * (one - p))
            weight = convert(real, load_like(plan.weights + point, wide_zeros)) * per_known
            _put(edges, as_int(0), _PRODUCT, one)
            _put(edges, as_int(0), _KNOWN, p)
            _carry_down(integers, n_splits, fractions, values + 2 * first, met, bit, edges, zeros)
            for split in range(n_splits - 1, -1, -1):
                own = integers + split * SPLIT_INTEGERS
                credit, kept = _sum_up(own, split, edges, zeros) * weight, credits + own[FEATURE] * POINTS
                store(kept, load_like(kept, wide_zeros) + convert(np.float64, credit))
                if pair_scale:
                    _credit_pairs(plan, integers, own, credit * (per_known * pair_scale), edges, pairs)
    for used in range(plan.n_used):
        credits[used * POINTS] = total(load_like(credits + used * POINTS, wide_zeros))
