"""The last part of the bit-sliced kernel: from each row's leaves in a bundle of trees to its sums."""

from typing import Any

import numpy as np

from filbert.engines.cpu.leaves.kernel import add_to
from filbert.engines.cpu.plans import CACHE_LINE
from filbert.engines.cpu.response.plan import SUM_LANES, WIDE_LANES
from filbert.engines.cpu.simd.jit import as_int, inline, routine
from filbert.engines.cpu.simd.memory import local_integers, pointer_to, prefetch
from filbert.engines.cpu.simd.planes import floats_from_planes, in_row_order, look_up
from filbert.engines.cpu.simd.shapes import BROAD_ROWS, CHUNK_BYTES, LANES, PERMUTES_WORDS, SPAN, WORD_SPAN
from filbert.engines.cpu.simd.shuffles import zip_fours, zip_pairs
from filbert.engines.cpu.simd.vectors import convert, lanes_of, load, load_like, reinterpret, splat, vector_of
from filbert.engines.cpu.simd.words import look_up_words
from filbert.engines.cpu.sliced.layout import BUNDLE, BY_BYTE, BY_PERMUTE, BY_SHUFFLE, Bundles, Sliced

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
def _add_by_permute(in_float32: int, tables: Any, n_spans: int, n_trees: int, indexes: Any, n: int, sums: Any) -> None:
    if in_float32:
        _permute_floats(tables, n_spans, n_trees, indexes, n, sums)
    else:
        _permute_doubles(tables, n_spans, n_trees, indexes, n, sums)


@inline
def _add_by_shuffle(tables: Any, n_chunks: int, n_trees: int, indexes: Any, n_rows: int, sums: Any) -> None:
    for row in range(0, n_rows, LANES):
        part = splat(np.float32, LANES, 0)
        for tree in range(n_trees):
            index = load(pointer_to(np.int8, indexes + (tree * BROAD_ROWS + row)), LANES)
            part += floats_from_planes(look_up(tables + tree * n_chunks * CHUNK_BYTES, n_chunks, index))
        add_to(sums + row, in_row_order(part))


@inline
def _add_vectors(bundles: Bundles, starts: Any, indexes: Any, n_rows: int, sums: Any, row_step: int, like: Any) -> None:
    """Always a whole BUNDLE, whose spare places hold the spare leaf."""
    lanes, values, own = lanes_of(like), pointer_to(like, bundles.leaves.values), local_integers(BUNDLE)
    width = lanes if lanes < WIDE_LANES else bundles.leaves.width
    for tree in range(BUNDLE):
        own[tree] = starts[tree] * width
    for row in range(n_rows):
        for k in range(0, width, lanes):
            part = load_like(values + own[0] + (indexes[row] * width + k), like)
            for tree in range(1, BUNDLE):
                part += load_like(values + own[tree] + (indexes[tree * BROAD_ROWS + row] * width + k), like)
            add_to(sums + (row * row_step + k), part)


@inline
def _add_scalars(values: Any, starts: Any, fours: Any, bits: int, n_rows: int, sums: Any, real: Any) -> None:
    """Loads are what limits this, so four rows' indexes, of so many bits, come in one."""
    own, mask = local_integers(BUNDLE), (1 << bits) - 1
    for tree in range(BUNDLE):
        own[tree] = starts[tree]
    for four in range((n_rows + 3) >> 2):
        a = b = c = d = real(-0.0)
        for tree in range(BUNDLE):
            leaves, word = values + own[tree], fours[tree * (BROAD_ROWS // 4) + four]
            a, b = a + leaves[word & mask], b + leaves[word >> bits & mask]
            c, d = c + leaves[word >> 2 * bits & mask], d + leaves[word >> 3 * bits & mask]
        add_to(sums + 4 * four, vector_of((a, b, c, d)))


@inline
def _add_in(real: Any, bundles: Bundles, bundle: int, indexes: Any, n_rows: int, sums: Any, row_step: int) -> None:
    starts, shorts = bundles.leaf_start + bundle * BUNDLE, pointer_to(np.uint16, indexes)
    values = pointer_to(real, bundles.leaves.values)
    if bundles.method[bundle] == BY_BYTE:
        _add_scalars(values, starts, pointer_to(np.uint32, indexes), as_int(8), n_rows, sums, real)
    elif bundles.leaves.width == 1:
        _add_scalars(values, starts, pointer_to(np.int64, indexes), as_int(16), n_rows, sums, real)
    elif bundles.leaves.width == 2:
        _add_vectors(bundles, starts, shorts, n_rows, sums, row_step, splat(real, 2, 0))
    elif bundles.leaves.width == SUM_LANES:
        _add_vectors(bundles, starts, shorts, n_rows, sums, row_step, splat(real, SUM_LANES, 0))
    else:
        _add_vectors(bundles, starts, shorts, n_rows, sums, row_step, splat(real, WIDE_LANES, 0))


@inline
def prefetch_leaves(plan: Sliced, bundle: int, n_rows: int) -> None:
    """Where rows will read nearly every line of them, and in no order."""
    bundles, leaf_start = plan.bundles, plan.trees.leaf_start
    first, end = bundles.tree_start[bundle], bundles.tree_start[bundle + 1]
    leaf_bytes = bundles.leaves.width * (4 if bundles.leaves.in_float32 else 8)
    start, stop = leaf_start[first] * leaf_bytes, leaf_start[end] * leaf_bytes
    if bundles.method[bundle] >= BY_BYTE and 3 * (stop - start) <= CACHE_LINE * n_rows * (end - first):
        for at in range(start, stop, CACHE_LINE):
            prefetch(bundles.leaves.values + at)


@routine
def add_bundle(bundles: Bundles, bundle: int, indexes: Any, n_rows: int, sums: Any, row_step: int) -> None:
    """`sums` are those of the bundle's first output. It may overwrite the indexes of spare places."""
    n_trees, method = bundles.tree_start[bundle + 1] - bundles.tree_start[bundle], bundles.method[bundle]
    tables, n_entries = bundles.tables + bundles.table_start[bundle], bundles.n_entries[bundle]
    # A constant unrolls the look-up.
    if PERMUTES_WORDS and method == BY_PERMUTE:
        if n_entries == WORD_SPAN:
            _add_by_permute(bundles.leaves.in_float32, tables, as_int(1), n_trees, indexes, n_rows, sums)
        else:
            _add_by_permute(bundles.leaves.in_float32, tables, n_entries >> 5, n_trees, indexes, n_rows, sums)
    elif method == BY_SHUFFLE:
        if n_entries == SPAN:
            _add_by_shuffle(tables, as_int(1), n_trees, indexes, n_rows, sums)
        elif n_entries == 2 * SPAN:
            _add_by_shuffle(tables, as_int(2), n_trees, indexes, n_rows, sums)
        elif n_entries == 4 * SPAN:
            _add_by_shuffle(tables, as_int(4), n_trees, indexes, n_rows, sums)
        else:
            _add_by_shuffle(tables, n_entries // SPAN, n_trees, indexes, n_rows, sums)
    else:
        tree_bytes = BROAD_ROWS if method == BY_BYTE else 2 * BROAD_ROWS
        for i in range(n_trees * tree_bytes, BUNDLE * tree_bytes):
            indexes[i] = 0
        if bundles.leaves.in_float32:
            _add_in(np.float32, bundles, bundle, indexes, n_rows, sums, row_step)
        else:
            _add_in(np.float64, bundles, bundle, indexes, n_rows, sums, row_step)
