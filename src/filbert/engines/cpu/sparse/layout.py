"""The plan of the sparse walk, and what the selecting kernel writes."""

from typing import NamedTuple

import numpy as np

from filbert.engines.cpu.keys import Cells
from filbert.engines.cpu.plans import Bytes, Float64s, Int32s, Int64s
from filbert.engines.cpu.response.plan import ResponsePlan

CELL = np.dtype([("column", np.int64), ("value", np.float64)])
SOUND, REPEATED, MALFORMED = range(3)
"""What the selecting kernel makes of a matrix."""

BLOCK_ROWS = 512


class SparseWalk(NamedTuple):
    cells: Cells
    response: ResponsePlan
    is_compact: bool
    """Whether keys have 32 bits and not 64. The walk waits on the processor's cache, so every byte counts."""
    absent_keys: Int64s
    """What fills the three parts of a row's keys.

    Two are runs of all columns: a missing cell has the lowest key in one, and the last in the other. Then comes one
    lowest key, for leaves.
    """
    nodes: Bytes
    """Each is its threshold's key and, in half as many bits each, the row's key's place and the left child's distance.

    A leaf compares its index in the Ensemble's leaves with the lowest key, and has a distance of 0.
    """
    n_trees: int
    group_trees: int
    """So many take a block's rows before the next do, so that their nodes stay in the cache."""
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
