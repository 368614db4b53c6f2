"""Takes a block of rows through one search after another, so that a table stays in the cache.

A search sums each row's key, a vector at a time, and finds its place among ascending keys: the key's top bits index a
directory, which gives that place or one just before. Then each of the search's tables is read at that place, plus a
weight for each of the table's own tests that the row passes.
"""

from typing import Any, NamedTuple

import numpy as np

from filbert.engines.cpu.counters.layout import ABOVE, BLOCK_ROWS, BY_ROW, HASH, Elements, Lookups
from filbert.engines.cpu.simd.jit import inline
from filbert.engines.cpu.simd.memory import open_plan, pointer_to
from filbert.engines.cpu.simd.shuffles import load_columns
from filbert.engines.cpu.simd.vectors import choose, convert, load, splat, store

LANES = 8


class _Block(NamedTuple):
    """The scratch, in columns of BLOCK_ROWS."""

    n_rows: int
    floats: Any
    hashes: Any
    keys: Any
    places: Any
    entries: Any
    features: Any


@inline
def _read_block(plan: Lookups, block: _Block, corner: Any, row_step: int, input_step: int) -> None:
    for feature in range(plan.n_numbers):
        cells, out = corner + plan.number_input[feature] * input_step, block.features + feature * BLOCK_ROWS
        for row in range(block.n_rows):
            out[row] = np.float32(cells[row * row_step])
    for feature in range(plan.n_numbers, plan.n_features):
        for row in range(0, block.n_rows, LANES):
            store(block.features + (feature * BLOCK_ROWS + row), splat(np.float32, LANES, 0))
    for column in range(plan.n_floats):
        cells, out = corner + plan.float_input[column] * input_step, block.floats + column * BLOCK_ROWS
        if_missing = plan.float_if_missing[column]
        for row in range(block.n_rows):
            value = np.float32(cells[row * row_step])
            out[row] = value if value == value else if_missing
    for column in range(plan.n_hashes):
        cells, hashes = corner + plan.hash_input[column] * input_step, block.hashes + column * BLOCK_ROWS
        for row in range(block.n_rows):
            cell = cells[row * row_step]
            hashes[row] = np.int64(cell if cell == cell else plan.no_hash)


@inline
def _add_test(elements: Elements, test: int, block: _Block, sums: Any, out: Any) -> None:
    """`out` is `sums` plus the test's weight, in the rows that pass it."""
    weight, offset = elements.weight[test], elements.column[test] * BLOCK_ROWS
    if elements.kind[test] == ABOVE:
        floats, border = block.floats + offset, elements.border[test]
        for row in range(0, block.n_rows, LANES):
            store(out + row, load(sums + row, LANES) + (convert(out, load(floats + row, LANES) > border) & weight))
    else:
        hashes, code = block.hashes + offset, elements.code[test]
        for row in range(0, block.n_rows, LANES):
            store(out + row, load(sums + row, LANES) + (convert(out, load(hashes + row, LANES) == code) & weight))


@inline
def _search(plan: Lookups, search: int, block: _Block) -> None:
    elements, wanted = plan.elements, block.keys
    for row in range(0, block.n_rows, LANES):
        store(wanted + row, splat(np.int64, LANES, 0))
    for element in range(plan.element_start[search], plan.element_start[search + 1]):
        if elements.kind[element] == HASH:
            hashes, weight = block.hashes + elements.column[element] * BLOCK_ROWS, elements.weight[element]
            for row in range(0, block.n_rows, LANES):
                store(wanted + row, load(wanted + row, LANES) + load(hashes + row, LANES) * weight)
        else:
            _add_test(elements, element, block, wanted, wanted)

    directory, shift = plan.directory + plan.directory_middle[search], plan.shift[search]
    keys, last = plan.keys + plan.key_start[search], plan.key_start[search + 1] - plan.key_start[search] - 1
    for row in range(block.n_rows):
        key = wanted[row] ^ -(2**63)
        place = directory[key >> shift]
        # After one step without a branch, the loop seldom runs.
        place += keys[place] < key
        while keys[place] < key:
            place += 1
        block.places[row] = choose(keys[place] == key, place, last)


@inline
def _read_table(plan: Lookups, table: int, block: _Block) -> None:
    entries, first, stop = block.places, plan.test_start[table], plan.test_start[table + 1]
    for test in range(first, stop):
        _add_test(plan.elements, test, block, entries, block.entries)
        entries = block.entries
    width = plan.feature_start[table + 1] - plan.feature_start[table]
    for i in range(width):
        values = plan.values + (plan.value_start[table] + i)
        out = block.features + plan.feature[plan.feature_start[table] + i] * BLOCK_ROWS
        for row in range(block.n_rows):
            out[row] += values[entries[row] * width]


@inline
def _write_block(block: _Block, n_features: int, out: Any) -> None:
    row = 0
    while row + 4 <= block.n_rows and n_features >= 8:
        for feature in range(0, n_features, 8):
            first = min(feature, n_features - 8)
            rows = load_columns(block.features + (first * BLOCK_ROWS + row), BLOCK_ROWS, 8)
            for i in range(4):
                store(out + ((row + i) * n_features + first), convert(np.float64, rows[i]))
        row += 4
    while row < block.n_rows:
        for feature in range(n_features):
            out[row * n_features + feature] = block.features[feature * BLOCK_ROWS + row]
        row += 1


def counters_kernel(words: Any, scratch: Any, rows: Any, n_rows: int, form: int, _: Any, out: Any, __: Any) -> int:
    """The rows are float64, stored BY_ROW or BY_COLUMN."""
    plan = open_plan(Lookups, words)
    row_step, input_step = (plan.n_inputs, 1) if form == BY_ROW else (1, n_rows)
    for start in range(0, n_rows, BLOCK_ROWS):
        block = _Block(
            min(BLOCK_ROWS, n_rows - start),
            pointer_to(np.float32, scratch),
            pointer_to(np.int64, scratch + plan.hashes_at),
            pointer_to(np.int64, scratch + plan.keys_at),
            pointer_to(np.int32, scratch + plan.places_at),
            pointer_to(np.int32, scratch + plan.entries_at),
            pointer_to(np.float32, scratch + plan.features_at),
        )
        _read_block(plan, block, pointer_to(np.float64, rows) + start * row_step, row_step, input_step)
        for search in range(plan.n_searches):
            _search(plan, search, block)
            for table in range(plan.table_start[search], plan.table_start[search + 1]):
                _read_table(plan, table, block)
        _write_block(block, plan.n_features, pointer_to(np.float64, out) + start * plan.n_features)
    return 0
