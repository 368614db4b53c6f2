"""The last part of the bit-sliced kernel: from each row's leaves in a bundle of trees to its sums."""

from typing import Any

import numpy as np

from filbert.engines.cpu.leaves.kernel import add_to
from filbert.engines.cpu.response.plan import SUM_LANES, WIDE_LANES
from filbert.engines.cpu.simd.jit import as_int, inline, routine
from filbert.engines.cpu.simd.memory import local_integers, pointer_to
from filbert.engines.cpu.simd.planes import floats_from_planes, in_row_order, look_up
from filbert.engines.cpu.simd.shapes import BROAD_ROWS, CHUNK_BYTES, LANES
from filbert.engines.cpu.simd.vectors import lanes_of, load, load_like, splat, vector_of
from filbert.engines.cpu.sliced.layout import BUNDLE, BY_BYTE, BY_SHUFFLE, Bundles


@inline
def _add_by_shuffle(tables: Any, n_chunks: int, n_trees: int, indexes: Any, n_rows: int, sums: Any) -> None:
    for row in range(0, n_rows, LANES):
        part = splat(np.float32, LANES, 0)
        for tree in range(n_trees):
            index = load(pointer_to(np.int8, indexes + (tree * BROAD_ROWS + row)), LANES)
            part += floats_from_planes(look_up(tables + tree * n_chunks * CHUNK_BYTES, n_chunks, index))
        add_to(sums + row, in_row_order(part))


@inline
def _add_by_index(
    bundles: Bundles, starts: Any, indexes: Any, n_rows: int, sums: Any, row_step: int, like: Any
) -> None:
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
def _add_by_byte(bundles: Bundles, starts: Any, indexes: Any, n_rows: int, sums: Any, real: Any) -> None:
    """Loads are what limits this, so four rows' indexes come in one."""
    values, own, fours = pointer_to(real, bundles.leaves.values), local_integers(BUNDLE), pointer_to(np.uint32, indexes)
    for tree in range(BUNDLE):
        own[tree] = starts[tree]
    for four in range((n_rows + 3) >> 2):
        a = b = c = d = real(-0.0)
        for tree in range(BUNDLE):
            leaves, word = values + own[tree], fours[tree * (BROAD_ROWS // 4) + four]
            a, b = a + leaves[word & 0xFF], b + leaves[word >> 8 & 0xFF]
            c, d = c + leaves[word >> 16 & 0xFF], d + leaves[word >> 24]
        add_to(sums + 4 * four, vector_of((a, b, c, d)))


@inline
def _add_in(real: Any, bundles: Bundles, bundle: int, indexes: Any, n_rows: int, sums: Any, row_step: int) -> None:
    starts, shorts = bundles.leaf_start + bundle * BUNDLE, pointer_to(np.uint16, indexes)
    if bundles.method[bundle] == BY_BYTE:
        _add_by_byte(bundles, starts, indexes, n_rows, sums, real)
    elif bundles.leaves.width == 1:
        _add_by_index(bundles, starts, shorts, n_rows, sums, as_int(1), splat(real, 1, 0))
    elif bundles.leaves.width == 2:
        _add_by_index(bundles, starts, shorts, n_rows, sums, row_step, splat(real, 2, 0))
    elif bundles.leaves.width == SUM_LANES:
        _add_by_index(bundles, starts, shorts, n_rows, sums, row_step, splat(real, SUM_LANES, 0))
    else:
        _add_by_index(bundles, starts, shorts, n_rows, sums, row_step, splat(real, WIDE_LANES, 0))


@routine
def add_bundle(bundles: Bundles, bundle: int, indexes: Any, n_rows: int, sums: Any, row_step: int) -> None:
    """`sums` are those of the bundle's first output. It may overwrite the indexes of spare places."""
    n_trees = bundles.tree_start[bundle + 1] - bundles.tree_start[bundle]
    if bundles.method[bundle] == BY_SHUFFLE:
        tables, n_chunks = bundles.tables + bundles.table_start[bundle], bundles.n_chunks[bundle]
        # A constant unrolls the look-up.
        if n_chunks == 1:
            _add_by_shuffle(tables, as_int(1), n_trees, indexes, n_rows, sums)
        elif n_chunks == 2:
            _add_by_shuffle(tables, as_int(2), n_trees, indexes, n_rows, sums)
        elif n_chunks == 4:
            _add_by_shuffle(tables, as_int(4), n_trees, indexes, n_rows, sums)
        else:
            _add_by_shuffle(tables, n_chunks, n_trees, indexes, n_rows, sums)
        return
    tree_bytes = BROAD_ROWS if bundles.method[bundle] == BY_BYTE else 2 * BROAD_ROWS
    for i in range(n_trees * tree_bytes, BUNDLE * tree_bytes):
        indexes[i] = 0
    if bundles.leaves.in_float32:
        _add_in(np.float32, bundles, bundle, indexes, n_rows, sums, row_step)
    else:
        _add_in(np.float64, bundles, bundle, indexes, n_rows, sums, row_step)
