"""The plan of the lockstep walk."""

from typing import NamedTuple

from filbert.engines.cpu.cell_layout import CellLayout
from filbert.engines.cpu.leaves.layout import LeafValues
from filbert.engines.cpu.plans import Bytes, Int32s, Int64s
from filbert.engines.cpu.response.layout import ResponsePlan

KEY_LANES = 8
TOP_BIT = -(2**63)
MOST_BLOCK_ROWS = 64

COMPACT, COMPACT_MASKS, WIDE, WIDE_TABLES = range(4)
"""Node layouts. A node holds a payload, the place of the row's key to compare it with, and its left child's distance.

COMPACT: one word; from the top, 32 bits of payload, 16 of distance and 16 of place. The row goes right if
    its staged word is above the node's, unsigned.
COMPACT_MASKS: the same after ANDing the node with the row's mask. A categorical node's payload is one bit, and its
    place is that of a mask with a bit for each of 32 sets, which is clear if the set holds the row's category.
WIDE: a word with 32 bits of distance and 32 of place, and the payload in `wide_keys`.
WIDE_TABLES: the same, but a categorical node's payload is the start of its bits in `membership`.

A leaf has place and distance 0, and for a payload its index in the Ensemble's leaves or, to spare a cache
miss where that is exact enough, its value as a float32.
"""


class RowKeys(NamedTuple):
    cells: CellLayout
    n_in_place: int
    """A multiple of KEY_LANES: so many leading columns are the row's own leading cells."""
    run: int
    """The number of columns, rounded up to KEY_LANES."""
    masks_at: int
    n_words: int
    n_categorical: int
    categorical: Int32s
    edge_start: Int64s
    edges: Int64s
    ranks_as_masks: bool
    """Whether a rank selects masks of sets, whose words are 1. Otherwise it is its column's word, with a mask of 0."""
    mask_start: Int32s
    """Per categorical column, the place of its first mask of sets."""
    set_masks: Int32s
    """For each of those columns, (ranks, masks)."""


class WalkNodes(NamedTuple):
    layout: int
    words: Int64s
    wide_keys: Int64s
    membership: Bytes
    """A bit for each rank of a categorical column. The first two bits are 0 and 1."""
    hold_values: bool
    leaf: Int32s
    """Where nodes hold values, each leaf's index."""


class Walk(NamedTuple):
    row_keys: RowKeys
    response: ResponsePlan
    nodes: WalkNodes
    n_trees: int
    n_groups: int
    takes_turns: bool
    depth: Int32s
    likely_depth: Int32s
    """The level from which a group looks whether it can stop."""
    output: Int32s
    roots: Int32s
    """GROUP to a group, like `tree_number`. Spare places hold a leaf whose value is 0, of tree number -1."""
    tree_number: Int32s
    leaves: LeafValues
    block_rows: int
    keys_at: int
    sums_at: int
