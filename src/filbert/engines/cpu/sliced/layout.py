"""The plan of the bit-sliced kernel."""

from typing import NamedTuple

from filbert.engines.cpu.leaves.layout import LeafValues
from filbert.engines.cpu.plans import Bytes, Float64s, Int32s, Int64s, Shorts
from filbert.engines.cpu.response.layout import ResponsePlan

BUNDLE = 8
"""The most trees whose leaves are added to the sums in one pass."""
MOST_LEAVES, MOST_SYMMETRIC_LEAVES = 8191, 1 << 16
BY_PERMUTE, BY_SHUFFLE, BY_BYTE, BY_TWO_BYTES = range(4)
"""How leaves are looked up, from small trees to large. Those of several values always take two bytes."""
DIGIT_BITS, MOST_STEPS = 7, 1 << 27
"""BY_SHUFFLE, a leaf is four digits that count steps from -MOST_STEPS on. Two trees' digits add up within a byte."""
MOST_TALLIED_BUNDLES = 32
"""So many bundles' digits add up within an int16."""
TURNS_AHEAD = 16
"""Bitmaps are fetched up to so far ahead, so as many spare conditions follow the last."""
NEVER, ALWAYS = -1, -2
"""Two more conditions, whose bitmaps lie before the others."""
ENCODER_BITMAPS = 16
"""Scratch before `passed_at`: eight for high bits, and eight for the rows in each eight leaves."""


class SlicedTrees(NamedTuple):
    """Trees are ordered by output and size. Leaves are stored times 8, and conditions as their bitmaps' offsets."""

    n_trees: int
    number: Int32s
    turn_start: Int64s
    """A tree has a turn for each leaf or, in a symmetric bundle, for each bit of a leaf's number.

    All trees of a bundle have as many, a multiple of 8. Spare turns are NEVER taken.
    """
    low: Shorts
    """Per turn, the leftmost leaf of the node at which the path to its leaf last turns right."""
    condition: Int32s
    lane_start: Int64s
    """Per tree, where its bundle starts in the next two."""
    lane_low: Shorts
    lane_condition: Int32s
    """The turns again for narrow blocks, as (turns, BUNDLE)."""
    leaf_start: Int64s
    leaf: Int32s
    """The Ensemble's index for each leaf: left to right, or as `levels.py` numbers them."""


class Bundles(NamedTuple):
    tree_start: Int32s
    output: Int32s
    is_symmetric: Bytes
    method: Int32s
    leaves: LeafValues
    """In the order of `SlicedTrees.leaf`."""
    leaf_start: Int64s
    """BUNDLE to a bundle."""
    table_start: Int64s
    n_entries: Int32s
    """In the table of each tree in the bundle."""
    tables: Bytes
    """BY_SHUFFLE, planes of digits for an even number of trees. BY_PERMUTE, floats, or doubles' low and high words."""
    n_tallied: Int32s
    """BY_SHUFFLE, the trees whose digits are in the tally once this bundle's are."""
    step: Float64s
    """What the tally counts, if it joins the sums after this bundle. Else 0."""


class Sliced(NamedTuple):
    n_parts: int
    """A part is a run of bundles with conditions of its own, so that their bitmaps stay in the cache."""
    part_start: Int32s
    conditions: Int64s
    """The address of each part's `Conditions`."""
    response: ResponsePlan
    trees: SlicedTrees
    bundles: Bundles
    ranks_at: int
    met_at: int
    passed_at: int
    indexes_at: int
    tally_at: int
    sums_at: int
