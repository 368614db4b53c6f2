"""The plan of the SHAP kernel."""

from typing import NamedTuple

from filbert.engines.cpu.conditions.layout import Conditions
from filbert.engines.cpu.plans import Float64s, Int32s, Int64s

VALUES, INTERACTIONS = 0, 1
SLOT, PREVIOUS, CONDITION, FEATURE, SPLIT_INTEGERS = range(5)

POINTS = 8
"""Quadrature points are stored and read this many at a time, padded with points of no weight."""

SHARE, LEFT_FRACTION, RIGHT_FRACTION, SPLIT_REALS = range(4)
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
    """Per split: its slot, that of the previous edge on its feature, its condition and its place in `used_feature`."""
    reals: Float64s
    """Per split: its feature's share so far, and each child's fraction."""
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
