"""The plan of the kernel for SHAP values against a population."""

from typing import NamedTuple

from filbert.engines.cpu.conditions.layout import Conditions
from filbert.engines.cpu.plans import Float64s, Int32s, Shorts

WORD_BITS = 16
"""As in `model/population.py`. A vector has a pattern's word for as many rows."""
SEARCHED = 64
"""Patterns are compared so many at a time, which may run past a leaf's last."""
MOST_AHEAD = 15
"""In leaves. It is also the mask of a ring that holds their patterns."""

N_PLAYERS, FIRST_WORD, FIRST_CREDIT, START, N_PATTERNS, COUNT_START, LEAF_INTEGERS = range(7)
"""Of a leaf. START is that of its table if it has one, and else that of its words."""


class Shares(NamedTuple):
    """Leaves with tables come first, and those that are alike come together, which keeps branches predictable."""

    conditions: Conditions
    n_conditions: int
    n_tables: int
    n_leaves: int
    leaf_width: int
    integers: Int32s
    edge_start: Int32s
    """For each word of each leaf's patterns."""
    edges: Int32s
    """For each: its place among the sets of rows at `failed_at`, and its player's bit."""
    credits: Int32s
    """For each leaf's players: the credit for its first value. An odd one out is paired with one that nobody reads."""
    values: Float64s
    """What each leaf's shares are multiplied by."""
    tables: int
    """The address of doubles: for each pattern that a row can have, each player's share."""
    words: int
    counts: int
    """The addresses of the Population's, for the leaves that have no table."""
    weights: Float64s
    """(most players + 1, the same, 2): both of `shapley_weights`."""
    most_players: int
    most_words: int
    byte_bits: Float64s
    """Each byte's bits, as eight ones and zeros."""
    row_bits: Shorts
    row_entries: Int32s
    """Each row's place at `shares_at`."""
    n_outputs: int
    n_used: int
    used_feature: Int32s
    bias: Float64s
    block_rows: int
    ranks_at: int
    met_at: int
    failed_at: int
    """For each condition: bitmaps of the rows that fail its left side, and its right. A lone row fills a byte each."""
    found_at: int
    shares_at: int
    credits_at: int
