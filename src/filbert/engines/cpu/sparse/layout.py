"""The plan of the sparse walk, and what the selecting kernel writes."""

from typing import NamedTuple

import numpy as np

from filbert.engines.cpu.cell_layout import CellLayout
from filbert.engines.cpu.plans import Bytes, Float64s, Int32s, Int64s
from filbert.engines.cpu.response.layout import ResponsePlan

CELL = np.dtype([("column", np.int64), ("value", np.float64)])
SOUND, REPEATED, MALFORMED = range(3)
"""What the selecting kernel makes of a matrix."""

BLOCK_ROWS = 512
TO_THE_END = 1 << 30
"""Marks the distance of a jump that no cell cuts short, so that any other is less."""


class JumpTables(NamedTuple):
    """A jump's key is how far past its first split's left child it leads."""

    n_jumps: int
    start: Int32s
    """Per group of trees, its first jump."""
    whole: Int32s
    """Per jump, its key for a row with no cells."""
    exit_start: Int32s
    """Per group and column."""
    exits: Bytes
    """Four keys for each split in a jump: its threshold, its cell's place, the jump's, and the way out.

    That is the jump's key if a row leaves there, and is odd if leaving is going right.
    """


class SparseWalk(NamedTuple):
    cells: CellLayout
    response: ResponsePlan
    is_compact: bool
    """Whether keys have 32 bits and not 64. The walk waits on the processor's cache, so every byte counts."""
    absent_keys: Int64s
    """What fills a row's keys: the two of each column, and the one after them all.

    A missing cell has the lowest key in one of its two, and the last in the other. Then comes one lowest key, for
    leaves. The keys of jumps follow.
    """
    nodes: Bytes
    """Each is its threshold's key and, in half as many bits each, the row's key's place and the left child's distance.

    A leaf compares its index in the Ensemble's leaves with the lowest key, and has a distance of 0.
    A jump stands in for its first split, and has the lowest key for a threshold.
    """
    jumps: JumpTables
    n_trees: int
    group_trees: int
    """So many take a block's rows before the next do, so that their nodes stay in the cache."""
    summed_trees: int
    """So many are added up apart, if there is one output."""
    roots: Int32s
    steps_at_once: int
    """Between two looks for the trees that have reached a leaf."""
    tree_output: Int32s
    leaf_width: int
    leaf_values: Float64s
    keys_at: int
    nodes_at: int
    trees_at: int
    leaves_at: int
