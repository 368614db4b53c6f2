"""The plan of the counters' kernel."""

from typing import NamedTuple

from filbert.engines.cpu.plans import Float32s, Int32s, Int64s

BLOCK_ROWS = 128
BY_ROW, BY_COLUMN = 0, 1
HASH, EQUALS, ABOVE = range(3)


class Elements(NamedTuple):
    """Those of all searches, then those of all tables."""

    kind: Int32s
    column: Int32s
    """Among the block's floats for ABOVE, or else among its hashes."""
    weight: Int64s
    code: Int64s
    border: Float32s


class Lookups(NamedTuple):
    n_inputs: int
    n_features: int
    n_numbers: int
    number_input: Int32s
    n_floats: int
    float_input: Int32s
    float_if_missing: Float32s
    n_hashes: int
    hash_input: Int32s
    no_hash: int
    elements: Elements
    n_searches: int
    element_start: Int64s
    shift: Int32s
    directory_middle: Int64s
    """Keys are signed here, so their top bits count from the middle of a directory."""
    directory: Int32s
    key_start: Int64s
    keys: Int64s
    table_start: Int64s
    test_start: Int64s
    """Per table, as are the next three."""
    value_start: Int64s
    feature_start: Int64s
    values: Float32s
    feature: Int32s
    hashes_at: int
    keys_at: int
    places_at: int
    entries_at: int
    features_at: int
