"""Adds the leaves of trees so small that one instruction looks up a whole vector of rows."""

from typing import Any

import numpy as np

from filbert.engines.cpu.leaves.kernel import add_to
from filbert.engines.cpu.simd.jit import as_int, inline
from filbert.engines.cpu.simd.memory import pointer_to
from filbert.engines.cpu.simd.planes import floats_from_planes, in_row_order, look_up
from filbert.engines.cpu.simd.shapes import BROAD_ROWS, CHUNK_BYTES, LANES, PERMUTES_WORDS, SPAN, WORD_SPAN
from filbert.engines.cpu.simd.shuffles import zip_fours, zip_pairs
from filbert.engines.cpu.simd.vectors import convert, load, reinterpret, splat
from filbert.engines.cpu.simd.words import look_up_words
from filbert.engines.cpu.sliced.layout import BY_SHUFFLE, Bundles

_HALF_LANES = LANES // 2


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
def _shuffle_floats(tables: Any, n_chunks: int, n_trees: int, indexes: Any, n_rows: int, sums: Any) -> None:
    for row in range(0, n_rows, LANES):
        part = splat(np.float32, LANES, 0)
        for tree in range(n_trees):
            index = load(pointer_to(np.int8, indexes + (tree * BROAD_ROWS + row)), LANES)
            part += floats_from_planes(look_up(tables + tree * n_chunks * CHUNK_BYTES, n_chunks, index))
        add_to(sums + row, in_row_order(part))


@inline
def _by_shuffle(bundles: Bundles, bundle: int, n_trees: int, indexes: Any, n_rows: int, sums: Any) -> None:
    tables, n_chunks = bundles.tables + bundles.table_start[bundle], bundles.n_entries[bundle] // SPAN
    # A constant unrolls the look-up.
    if n_chunks == 1:
        _shuffle_floats(tables, as_int(1), n_trees, indexes, n_rows, sums)
    elif n_chunks == 2:
        _shuffle_floats(tables, as_int(2), n_trees, indexes, n_rows, sums)
    elif n_chunks == 3:
        _shuffle_floats(tables, as_int(3), n_trees, indexes, n_rows, sums)
    elif n_chunks == 4:
        _shuffle_floats(tables, as_int(4), n_trees, indexes, n_rows, sums)
    else:
        _shuffle_floats(tables, n_chunks, n_trees, indexes, n_rows, sums)


@inline
def _by_either(bundles: Bundles, bundle: int, n_trees: int, indexes: Any, n_rows: int, sums: Any) -> None:
    tables, n_spans = bundles.tables + bundles.table_start[bundle], bundles.n_entries[bundle] // WORD_SPAN
    if bundles.method[bundle] == BY_SHUFFLE:
        _by_shuffle(bundles, bundle, n_trees, indexes, n_rows, sums)
    elif bundles.leaves.in_float32 and n_spans == 1:
        _permute_floats(tables, as_int(1), n_trees, indexes, n_rows, sums)
    elif bundles.leaves.in_float32:
        _permute_floats(tables, n_spans, n_trees, indexes, n_rows, sums)
    elif n_spans == 1:
        _permute_doubles(tables, as_int(1), n_trees, indexes, n_rows, sums)
    else:
        _permute_doubles(tables, n_spans, n_trees, indexes, n_rows, sums)


add_small_trees = _by_either if PERMUTES_WORDS else _by_shuffle
