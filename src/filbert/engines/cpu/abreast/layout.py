"""The plan of the abreast kernel."""

from typing import NamedTuple

from filbert.engines.cpu.leaves.layout import LeafValues
from filbert.engines.cpu.plans import Bytes, Int32s, Int64s
from filbert.engines.cpu.response.layout import ResponsePlan
from filbert.engines.cpu.walk.layout import RowKeys

FAN = 16
"""A list of cuts is searched in two steps, each among so many keys."""
MOST_CUTS = FAN * FAN - 1
LIST_KEYS = FAN + FAN * FAN
BYTE_STEPS = 255
"""After so many steps, a slot's number takes a second byte."""
BIAS = 128
"""Is taken from ranks and cuts' numbers, since more processors compare signed bytes."""
CUT_LIST, CUT, PARENT, STEP_FIELDS = range(4)
SPRIG, SPRIG_FIELDS = 16, 4
"""The most leaves in a sprig, and its bytes for each."""


class CutLists(NamedTuple):
    n_lists: int
    place: Int32s
    """Of the row's word that each list is for."""
    keys: Bytes
    """LIST_KEYS a list: the last of each FAN, then all. Each is one less than its cut's key, or else the last key."""
    missing_key: Int64s
    """For each list, what is ranked in place of a missing cell that lies below every key."""


class Sets(NamedTuple):
    n_bytes: int
    """Of a bitmap with a bit for each lane of each step."""
    bitmaps: Bytes
    """For each rank of each categorical column, the splits whose set holds it."""


class Abreast(NamedTuple):
    row_keys: RowKeys
    response: ResponsePlan
    cuts: CutLists
    sets: Sets
    is_symmetric: bool
    """Whether all trees are. A step is then a whole level."""
    n_trees: int
    tree_number: Int32s
    """Trees are ordered by output and size, and a group is LANES of them."""
    output_start: Int32s
    step_start: Int64s
    steps: Bytes
    """(steps, STEP_FIELDS, LANES). A split by category and a spare lane have a cut that no rank is above.

    A parent is the low byte of its slot, inverted.
    """
    high_start: Int64s
    high_parents: Bytes
    """(steps past a group's BYTE_STEPS, LANES)"""
    slot_start: Int32s
    """Per tree, filled up to whole groups."""
    has_sprigs: bool
    """Then each slot stands for a sprig, of one leaf or more. Otherwise it stands for a leaf."""
    sprig_start: Int32s
    """Per slot, among the leaves."""
    sprigs: Bytes
    """A sprig has a lane for each leaf, from right to left, with the split at which its path last turns right.

    First come the lanes' lists, then their cuts, and then 16 bits each for the lanes of all their right turns.
    """
    leaf: Int32s
    """The Ensemble's index for each leaf."""
    spare_slot: int
    leaves: LeafValues
    keys_at: int
    ranks_at: int
    in_sets_at: int
    found_at: int
    sums_at: int
