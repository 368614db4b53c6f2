"""The plan of a forest's distinct conditions."""

from typing import NamedTuple

from filbert.engines.cpu.keys import Cells
from filbert.engines.cpu.plans import Bytes, Int32s, Int64s

MOST_CUTS = 254
FEWEST_LEVELS = 4
TILE_ROWS, TILE_FEATURES = 64, 4
TILE_BYTES = 8 * TILE_ROWS * TILE_FEATURES
SPARE_BITMAPS = 8


class Conditions(NamedTuple):
    cells: Cells
    cut_list_start: Int32s
    """Per column, its first cut list."""
    n_cut_lists: int
    levels: Int32s
    table_start: Int64s
    tables: Bytes
    """Each cut list's keys in Eytzinger layout, as planes with every byte's top bit made a sign."""
    low_tables: Bytes
    """The same for the low halves of 64-bit keys."""
    cut_start: Int32s
    """Per cut list, the number of its first cut's condition."""
    missing_start: Int32s
    missing_right: Int32s
    """Per cut list, the conditions that a missing value meets."""
    n_sets: int
    edge_start: Int64s
    edges: Int32s
    """Set conditions come after all cuts. Each is the XOR of its edges' conditions."""
