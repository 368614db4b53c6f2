"""The plan of the kernel that decides classes."""

from typing import NamedTuple

from filbert.engines.cpu.plans import Callee, Float64s, Int32s

UNSETTLED = -1
"""The class index of a near tie that only the link function's own rounding can settle."""


class Rule(NamedTuple):
    """The fields are those of `ClassRule`."""

    comparison: int
    n_targets: int
    n_classes: int
    """Margins a target."""
    sign: float
    low: float
    high: float
    lead: float
    error: float
    error_in_order: float
    error_per_base: float
    error_per_cell: Float64s
    counts_votes: bool


class LibrarySums(NamedTuple):
    """What it takes to add one row's leaves as the training library does."""

    by_row: Callee
    in_float32: bool
    adds_base_last: bool
    n_trees: int
    tree_output: Int32s
    tree_start: Int32s
    trees: Int32s
    """Where leaves have one value, each output's trees in order."""
    leaf_width: int
    leaf_values: int
    """The address of the Ensemble's own (leaves, width) doubles, which may be too many to copy."""
    base: Float64s
    divisor: Float64s
    leaves_at: int
    totals_at: int
    contenders_at: int
    """A count, and then the outputs that could still win."""


class Decider(NamedTuple):
    scorer: Callee
    linear: Callee
    """For linear leaves, which the scorer then only finds."""
    n_features: int
    n_outputs: int
    double_rows: bool
    """Its margins are of the same type."""
    rule: Rule
    library: LibrarySums
    block_rows: int
    leaves_at: int
    scores_at: int
