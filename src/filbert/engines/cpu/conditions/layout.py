"""The plan of a forest's distinct conditions."""

from typing import NamedTuple

from filbert.engines.cpu.cell_layout import CellLayout
from filbert.engines.cpu.plans import Bytes, Int32s, Int64s
from filbert.engines.cpu.simd.shapes import PERMUTES_WORDS

MOST_CUTS = 254
FEWEST_LEVELS = 2 if PERMUTES_WORDS else 4
TILE_ROWS, TILE_FEATURES = 64, 4
TILE_BYTES = 8 * TILE_ROWS * TILE_FEATURES
SPARE_BITMAPS = 8
MISSING_RANK = 255
SETS_A_WORD = 64


class TabledSets(NamedTuple):
    """The columns whose sets are looked up by a row's rank among all the column's cuts."""

    n_columns: int
    column: Int32s
    n_words: Int32s
    n_ranks: Int32s
    members: Int64s
    """For each column, (words, ranks)."""


class Conditions(NamedTuple):
    cells: CellLayout
    cut_list_start: Int32s
    """Per column, its first cut list."""
    n_cut_lists: int
    levels: Int32s
    n_last: Int32s
    """Where tables are planes, the cuts in a further level that is not full. It starts a chunk."""
    table_start: Int64s
    tables: Bytes
    """Each cut list's keys in Eytzinger layout, as words or as negated planes. The top bit of each is a sign."""
    low_tables: Bytes
    """The same for the low halves of 64-bit keys."""
    cut_start: Int32s
    """Per cut list, the number of its first cut's condition."""
    missing_start: Int32s
    missing_right: Int32s
    """Per cut list, the conditions that a missing value meets."""
    n_sets: int
    """Set conditions come after all cuts: first the listed ones, then whole words of tabled ones."""
    n_listed_sets: int
    edge_start: Int64s
    edges: Int32s
    """A listed set is the XOR of its edges' conditions."""
    tabled: TabledSets
