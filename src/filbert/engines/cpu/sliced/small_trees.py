"""Adds the leaves of trees so small that one instruction looks up a whole vector of rows."""

from typing import Any

import numpy as np

from filbert.engines.cpu.leaves.kernel import add_to
from filbert.engines.cpu.simd.hints import stay_a_call
from filbert.engines.cpu.simd.jit import as_int, inline, routine
from filbert.engines.cpu.simd.memory import pointer_to
from filbert.engines.cpu.simd.planes import add_looked_up, look_up
from filbert.engines.cpu.simd.shapes import BROAD_ROWS, CHUNK_BYTES, LANES, PERMUTES_WORDS, SPAN, WORD_SPAN
from filbert.engines.cpu.simd.shuffles import joined, zip_fours, zip_pairs, zipped
from filbert.engines.cpu.simd.vectors import convert, load, reinterpret, splat, store
from filbert.engines.cpu.simd.words import look_up_words
from filbert.engines.cpu.sliced.layout import DIGIT_BITS, MOST_STEPS, Bundles

_HALF_LANES, _TALLY_LANES = LANES // 2, 4 * LANES


@inline
def _permute_floats(tables: Any, n_spans: int, n_trees: int, indexes: Any, n_rows: int, sums: Any) -> None:
    for row in range(0, n_rows, LANES):
        part = splat(np.float32, LANES, 0)
        for tree in range(n_trees):
            index = convert(np.int32, load(indexes + (tree * BROAD_ROWS + row), LANES))
            part += reinterpret(np.float32, look_up_words(tables + tree * n_spans * 4 * WORD_SPAN, n_spans, index))
        add_to(sums + row, part)


@inline
def _permute_doubles(tables: Any, n_spans: int, n_trees: int, indexes: Any, n_rows: int, sums: Any) -> None:
    for row in range(0, n_rows, LANES):
        first = second = splat(np.float64, _HALF_LANES, 0)
        for tree in range(n_trees):
            index = convert(np.int32, load(indexes + (tree * BROAD_ROWS + row), LANES))
            low, high = tables + 2 * tree * n_spans * 4 * WORD_SPAN, tables + (2 * tree + 1) * n_spans * 4 * WORD_SPAN
            halves = zip_fours(look_up_words(low, n_spans, index), look_up_words(high, n_spans, index))
            first, second = first + reinterpret(np.float64, halves[0]), second + reinterpret(np.float64, halves[1])
        add_to(sums + row, zip_pairs(first, second))


@inline
def _tally_plane(tally: Any, digits: Any) -> Any:
    """The sums of pairs of rows' digits, which overflow into each other; and those of the odd rows' alone."""
    pairs = reinterpret(np.uint16, digits)
    return tally[0] + pairs, tally[1] + (pairs >> 8)


@inline
def _load_plane(tally: Any, plane: int) -> Any:
    return load(tally + plane * LANES, _HALF_LANES), load(tally + (plane * LANES + _HALF_LANES), _HALF_LANES)


@inline
def _tally_digits(tables: Any, n_chunks: int, n_trees: int, indexes: Any, n_rows: int, tally: Any) -> None:
    for row in range(0, n_rows, LANES):
        own = tally + 4 * row
        a, b = _load_plane(own, as_int(0)), _load_plane(own, as_int(1))
        c, d = _load_plane(own, as_int(2)), _load_plane(own, as_int(3))
        for tree in range(0, n_trees, 2):
            table, index = (
                tables + tree * n_chunks * CHUNK_BYTES,
                pointer_to(np.int8, indexes + (tree * BROAD_ROWS + row)),
            )
            digits = look_up(table, n_chunks, load(index, LANES))
            digits = add_looked_up(digits, table + n_chunks * CHUNK_BYTES, n_chunks, load(index + BROAD_ROWS, LANES))
            a, b = _tally_plane(a, digits[0]), _tally_plane(b, digits[1])
            c, d = _tally_plane(c, digits[2]), _tally_plane(d, digits[3])
        store(own, joined((*a, *b, *c, *d)))


@inline
def _two_digits(tally: Any, plane: int) -> Any:
    low, high = _load_plane(tally, plane), _load_plane(tally, plane + 1)
    even = convert(np.int32, low[0] - (low[1] << 8)) + (convert(np.int32, high[0] - (high[1] << 8)) << DIGIT_BITS)
    return convert(np.float64, zipped(even, convert(np.int32, low[1]) + (convert(np.int32, high[1]) << DIGIT_BITS)))


@routine
def tally_bundle(bundles: Bundles, bundle: int, indexes: Any, n_rows: int, tally: Any, sums: Any) -> None:
    stay_a_call()
    tables, n_chunks = bundles.tables + bundles.table_start[bundle], bundles.n_entries[bundle] // SPAN
    n_trees, step = bundles.tree_start[bundle + 1] - bundles.tree_start[bundle], bundles.step[bundle]
    for row in range(0, n_rows if bundles.n_tallied[bundle] == n_trees else 0, LANES):
        store(tally + 4 * row, splat(np.uint16, _TALLY_LANES, 0))
    # A constant unrolls the look-up.
    if n_chunks == 1:
        _tally_digits(tables, as_int(1), n_trees, indexes, n_rows, tally)
    elif n_chunks == 2:
        _tally_digits(tables, as_int(2), n_trees, indexes, n_rows, tally)
    elif n_chunks == 3:
        _tally_digits(tables, as_int(3), n_trees, indexes, n_rows, tally)
    elif n_chunks == 4:
        _tally_digits(tables, as_int(4), n_trees, indexes, n_rows, tally)
    else:
        _tally_digits(tables, n_chunks, n_trees, indexes, n_rows, tally)
    least = -float(MOST_STEPS * bundles.n_tallied[bundle])
    for row in range(0, n_rows if step else 0, LANES):
        low, high = _two_digits(tally + 4 * row, as_int(0)), _two_digits(tally + 4 * row, as_int(2))
        store(sums + row, load(sums + row, LANES) + (high * (1 << 2 * DIGIT_BITS) + least + low) * step)


@inline
def _permute(bundles: Bundles, bundle: int, n_trees: int, indexes: Any, n_rows: int, sums: Any) -> None:
    tables, n_spans = bundles.tables + bundles.table_start[bundle], bundles.n_entries[bundle] // WORD_SPAN
    if bundles.leaves.in_float32 and n_spans == 1:
        _permute_floats(tables, as_int(1), n_trees, indexes, n_rows, sums)
    elif bundles.leaves.in_float32:
        _permute_floats(tables, n_spans, n_trees, indexes, n_rows, sums)
    elif n_spans == 1:
        _permute_doubles(tables, as_int(1), n_trees, indexes, n_rows, sums)
    else:
        _permute_doubles(tables, n_spans, n_trees, indexes, n_rows, sums)


@inline
def _never_needed(bundles: Bundles, bundle: int, n_trees: int, indexes: Any, n_rows: int, sums: Any) -> None:
    """Stands in where the instruction is lacking, and no plan asks for it."""


permute_bundle = _permute if PERMUTES_WORDS else _never_needed
