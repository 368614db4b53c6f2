"""What a scoring kernel needs to finish its sums."""

from typing import NamedTuple

from filbert.engines.cpu.plans import Float64s

LEAVES = 3
"""A further form for the kernels: (rows, trees) int32 indexes into the Ensemble's leaves."""
SUM_LANES = 8
"""Sums are read this many at a time."""
WIDE_LANES = 16


class ResponsePlan(NamedTuple):
    n_outputs: int
    base: Float64s
    divisor: Float64s
    """Zeros follow the last output's."""
    link: int
    link_scale: float
    double_out: bool
    row_step: int
    """From a row's sums to the next row's: 1 where an output's sums lie together, and more where a row's do."""
