"""The plan of the sparse walk, and what the selecting kernel makes of a matrix."""

from typing import NamedTuple

from filbert.engines.cpu.cell_layout import CellLayout
from filbert.engines.cpu.plans import Bytes, Float64s, Int32s
from filbert.engines.cpu.response.layout import ResponsePlan

SOUND, REPEATED, MALFORMED = range(3)

ROW_WORDS = 3
"""A row is the address of its first cell's column, that of its key, and the number of its cells."""
BLOCK_ROWS, LANES = 512, 16
"""So many rows descend together. A row's *slot* in a tree of its group is `tree * LANES + lane`."""
LOOKS_AT_ONCE = 2048
"""No further row joins them once they have so many."""
AT_ONCE = 6
"""So many walkers take turns in the registers, so their list ends in some spare ones, whose slot is -1."""
LOOK_WORDS = 4
"""A look is a slot, the two positions between which a split's absent side lies, and the node on its other side."""


class RareSplits(NamedTuple):
    """Leaves are numbered depth first, an absent cell's side before the other. Leaf `k` is at position `2k + 1`.

    Position `2k` lies just before it, and stands for the split at which a row turns off toward the leaves from `k` on.
    """

    start: Int32s
    """Per group of trees and column."""
    splits: Bytes
    """Each is the first of the keys that turn off and their number, which may wrap around.

    Then comes its look for the first lane.
    """


class SparseWalk(NamedTuple):
    """Its keys are unsigned, and a missing cell's is 0.

    A common column also has each key less 1, which is the greatest for a missing cell, for splits that send it right.
    After those columns come one that takes all other cells, and zeros, which leaves read.
    """

    cells: CellLayout
    response: ResponsePlan
    is_compact: bool
    """Whether keys have 32 bits and not 64. The walk waits on the processor's cache, so every byte counts."""
    n_common: int
    column_of: Int32s
    """Per feature. The common columns come first, then the rare ones, then one for all that no split reads."""
    absent_key: int
    nodes: Bytes
    """Each is the greatest key that goes left and, in half as many bits each, its place and the left child's distance.

    A leaf has its position for that key, and a distance of 0.
    """
    rare: RareSplits
    n_trees: int
    group_trees: int
    """So many take a block's rows before the next do, so that their nodes stay in the cache."""
    roots: Int32s
    crown_start: Int32s
    crowns: Bytes
    """A tree's crown is the splits that many rows reach. Each is its node, key, place and right child's distance."""
    tree_output: Int32s
    leaf_width: int
    leaf: Int32s
    """The Ensemble's index for each."""
    leaf_values: Float64s
    keys_at: int
    rare_cells_at: int
    looks_at: int
    walkers_at: int
    positions_at: int
