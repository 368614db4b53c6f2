"""The plan of the SHAP kernel."""

from typing import NamedTuple

from filbert.engines.cpu.conditions.layout import Conditions
from filbert.engines.cpu.plans import Bytes, Float64s, Int32s, Int64s

VALUES, INTERACTIONS, BLOCK_INTERACTIONS = range(3)
"""For the last, the answer has whole blocks of NARROW_ROWS rows, and within each a row is the last axis."""
SLOT, PREVIOUS_SLOT, EDGE, PREVIOUS_EDGE, CONDITION, FEATURE, SPLIT_INTEGERS = range(7)
"""Of a split: the edge into it and the previous one on its feature, its condition and its place in `used_feature`.

An edge goes by its slot in `by_row.py`, and by its number in `by_point.py`: the edges out of a tree's split `i` are
`2 * i + 2` and the next. Either way 0 is the root, and stands for no previous edge.
"""

POINTS = 8
"""Quadrature points are stored and read this many at a time, padded with points of no weight."""
SLAB_GAP = 16
"""Numbers between two depths' slabs, which would otherwise share their sets of the cache."""

RATIO_TAKEN, RATIO_LEFT_OUT, CREDIT_TAKEN, CREDIT_LEFT_OUT, SIDE_FACTORS = range(5)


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
    """(splits in preorder, SPLIT_INTEGERS)"""
    shares: Float64s
    """Per split, its feature's share so far."""
    fractions: Bytes
    """(splits, 2) floats of the kernel's precision: each child's fraction."""
    child_values: Bytes
    """(leaf width, splits, 2) of the same: each child's value if it is a leaf, else 1."""
    n_points: Int32s
    rule_start: Int64s
    points: Float64s
    weights: Float64s
    few_rows: int
    """Up to so many rows are explained one by one."""
    ranks_at: int
    met_at: int
    follows_at: int
    opened_at: int
    factors_at: int
    slabs_at: int
    scales_at: int
    edges_at: int
    credits_at: int
