"""The last part of the bit-sliced kernel: from each row's leaves in a bundle of trees to its sums."""

from typing import Any

import numpy as np

from filbert.engines.cpu.leaves.kernel import add_to
from filbert.engines.cpu.plans import CACHE_LINE
from filbert.engines.cpu.response.layout import SUM_LANES, WIDE_LANES
from filbert.engines.cpu.simd.hints import opaque, stay_a_call
from filbert.engines.cpu.simd.jit import as_int, inline, routine
from filbert.engines.cpu.simd.memory import local_integers, pointer_to, prefetch
from filbert.engines.cpu.simd.shapes import BROAD_ROWS
from filbert.engines.cpu.simd.vectors import lanes_of, load_like, splat, vector_of
from filbert.engines.cpu.sliced.layout import BUNDLE, BY_BYTE, Bundles, Sliced
from filbert.engines.cpu.sliced.small_trees import add_small_trees


@inline
def _add_vectors(bundles: Bundles, starts: Any, indexes: Any, n_rows: int, sums: Any, row_step: int, like: Any) -> None:
    """Always a whole BUNDLE, whose spare places hold the spare leaf."""
    lanes, values, own = lanes_of(like), pointer_to(like, bundles.leaves.values), local_integers(BUNDLE)
    width = lanes if lanes < WIDE_LANES else bundles.leaves.width
    at, first_step = local_integers(BUNDLE), width if lanes < SUM_LANES else 0
    for tree in range(BUNDLE):
        own[tree] = starts[tree]
    for row in range(n_rows):
        for tree in range(BUNDLE):
            index = indexes[tree * BROAD_ROWS + row]
            at[tree] = (index if lanes < SUM_LANES else bundles.leaves.entry[own[tree] + index]) * width
        for k in range(0, width, lanes):
            part = load_like(values + own[0] * first_step + (at[0] + k), like)
            for tree in range(1, BUNDLE):
                part += load_like(values + own[tree] * first_step + (at[tree] + k), like)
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
            # An x86 reads either of a register's two low bytes in one step, and a higher byte in three.
            word = opaque(word >> 2 * bits)
            c, d = c + leaves[word & mask], d + leaves[word >> bits & mask]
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
    is_loaded = bundles.method[bundle] >= BY_BYTE and bundles.leaves.width < SUM_LANES
    if is_loaded and 3 * (stop - start) <= CACHE_LINE * n_rows * (end - first):
        for at in range(start, stop, CACHE_LINE):
            prefetch(bundles.leaves.values + at)


@routine
def add_bundle(bundles: Bundles, bundle: int, indexes: Any, n_rows: int, sums: Any, row_step: int) -> None:
    """`sums` are those of the bundle's first output. It may overwrite the indexes of spare places."""
    stay_a_call()
    n_trees, method = bundles.tree_start[bundle + 1] - bundles.tree_start[bundle], bundles.method[bundle]
    if method < BY_BYTE:
        add_small_trees(bundles, bundle, n_trees, indexes, n_rows, sums)
    else:
        tree_bytes = BROAD_ROWS if method == BY_BYTE else 2 * BROAD_ROWS
        for i in range(n_trees * tree_bytes, BUNDLE * tree_bytes):
            indexes[i] = 0
        if bundles.leaves.in_float32:
            _add_in(np.float32, bundles, bundle, indexes, n_rows, sums, row_step)
        else:
            _add_in(np.float64, bundles, bundle, indexes, n_rows, sums, row_step)
