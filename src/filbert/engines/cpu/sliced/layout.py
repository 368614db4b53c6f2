"""The plan of the bit-sliced kernel."""

from typing import NamedTuple

from filbert.engines.cpu.conditions.layout import Conditions
from filbert.engines.cpu.leaves.plan import LeafValues
from filbert.engines.cpu.plans import Bytes, Int32s, Int64s, Shorts
from filbert.engines.cpu.response.plan import ResponsePlan

BUNDLE = 8
"""The most trees whose leaves are added to the sums in one pass."""
BY_SHUFFLE, BY_BYTE, BY_TWO_BYTES = 0, 1, 2
"""How leaves are looked up. Those of several values always take two bytes."""


class Trees(NamedTuple):
    """Trees are ordered by output and size. Bitmap numbers are stored times 8, to suit address arithmetic."""

    n_trees: int
    number: Int32s
    is_symmetric: Bytes
    node_start: Int64s
    """Of a symmetric tree's nodes, only the first of each level is kept."""
    ranges: Shorts
    """Per inner node, parents first: low, high, middle."""
    condition: Int32s
    leaf_start: Int64s
    leaf: Int32s
    """The Ensemble's index for each leaf, left to right."""


class Bundles(NamedTuple):
    n_bundles: int
    tree_start: Int32s
    output: Int32s
    method: Int32s
    leaves: LeafValues
    """Left to right."""
    leaf_start: Int64s
    """BUNDLE to a bundle."""
    table_start: Int64s
    n_chunks: Int32s
    """Of each tree in the bundle."""
    tables: Bytes
    """The leaves as float32 planes, for trees that are added BY_SHUFFLE."""


class Sliced(NamedTuple):
    conditions: Conditions
    response: ResponsePlan
    trees: Trees
    bundles: Bundles
    ranks_at: int
    met_at: int
    from_at: int
    indexes_at: int
    sums_at: int
