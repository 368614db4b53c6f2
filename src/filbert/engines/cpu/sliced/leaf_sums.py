"""The last part of the bit-sliced kernel: from each row's leaves in a bundle of trees to its sums."""

from typing import Any

import numpy as np

from filbert.engines.cpu.leaves.kernel import add_to
from filbert.engines.cpu.response.layout import SUM_LANES, WIDE_LANES
from filbert.engines.cpu.simd.hints import opaque, stay_a_call
from filbert.engines.cpu.simd.jit import as_int, inline, routine
from filbert.engines.cpu.simd.memory import local_integers, pointer_to
from filbert.engines.cpu.simd.shapes import BROAD_ROWS
from filbert.engines.cpu.simd.vectors import lanes_of, load_like, splat, vector_of
from filbert.engines.cpu.sliced.layout import BUNDLE, BY_BYTE, BY_PERMUTE, Bundles
from filbert.engines.cpu.sliced.small_trees import permute_bundle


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
def _add_scalars(values: Any, starts: Any, indexes: Any, bits: int, n_rows: int, sums: Any, real: Any) -> None:
    """Loads are what limits this, so several rows' indexes, of so many bits, come in one."""
    own, words = local_integers(BUNDLE), pointer_to(np.int64, indexes)
    for tree in range(BUNDLE):
        own[tree] = starts[tree]
    for eight in range((n_rows + 7) >> 3):
        zero, first = real(-0.0), words + eight * (bits >> 3)
        part = _add_four_trees((zero, zero, zero, zero, zero, zero, zero, zero), values, own, first, bits)
        a, b, c, d, e, f, g, h = _add_four_trees(part, values, own + 4, first + BROAD_ROWS // 16 * bits, bits)
        add_to(sums + 8 * eight, vector_of((a, b, c, d)))
        add_to(sums + (8 * eight + 4), vector_of((e, f, g, h)))


@inline
def _add_four_trees(part: Any, values: Any, starts: Any, words: Any, bits: int) -> Any:
    """LLVM would not unroll a loop so long."""
    step = BROAD_ROWS // 64 * bits
    part = _add_eight_rows(part, values + starts[0], words, bits)
    part = _add_eight_rows(part, values + starts[1], words + step, bits)
    part = _add_eight_rows(part, values + starts[2], words + 2 * step, bits)
    return _add_eight_rows(part, values + starts[3], words + 3 * step, bits)


@inline
def _add_eight_rows(part: Any, leaves: Any, words: Any, bits: int) -> Any:
    a, b, word = _add_two_rows(part[0], part[1], leaves, words[0], bits)
    c, d, word = _add_two_rows(part[2], part[3], leaves, word, bits)
    e, f, word = _add_two_rows(part[4], part[5], leaves, word if bits == 8 else words[1], bits)
    g, h, word = _add_two_rows(part[6], part[7], leaves, word, bits)
    return a, b, c, d, e, f, g, h


@inline
def _add_two_rows(first: Any, second: Any, leaves: Any, word: int, bits: int) -> Any:
    """An x86 reads either of a register's two low bytes in one step, and a higher byte in three."""
    mask = (1 << bits) - 1
    return first + leaves[word & mask], second + leaves[word >> bits & mask], opaque(word >> 2 * bits)


@inline
def _add_in(real: Any, bundles: Bundles, bundle: int, indexes: Any, n_rows: int, sums: Any, row_step: int) -> None:
    starts, shorts = bundles.leaf_start + bundle * BUNDLE, pointer_to(np.uint16, indexes)
    values = pointer_to(real, bundles.leaves.values)
    if bundles.method[bundle] == BY_BYTE:
        _add_scalars(values, starts, indexes, as_int(8), n_rows, sums, real)
    elif bundles.leaves.width == 1:
        _add_scalars(values, starts, indexes, as_int(16), n_rows, sums, real)
    elif bundles.leaves.width == 2:
        _add_vectors(bundles, starts, shorts, n_rows, sums, row_step, splat(real, 2, 0))
    elif bundles.leaves.width == SUM_LANES:
        _add_vectors(bundles, starts, shorts, n_rows, sums, row_step, splat(real, SUM_LANES, 0))
    else:
        _add_vectors(bundles, starts, shorts, n_rows, sums, row_step, splat(real, WIDE_LANES, 0))


@routine
def add_bundle(bundles: Bundles, bundle: int, indexes: Any, n_rows: int, sums: Any, row_step: int) -> None:
    """`sums` are those of the bundle's first output. It may overwrite the indexes of spare places."""
    stay_a_call()
    n_trees, method = bundles.tree_start[bundle + 1] - bundles.tree_start[bundle], bundles.method[bundle]
    if method == BY_PERMUTE:
        permute_bundle(bundles, bundle, n_trees, indexes, n_rows, sums)
    else:
        tree_bytes = BROAD_ROWS if method == BY_BYTE else 2 * BROAD_ROWS
        for i in range(n_trees * tree_bytes, BUNDLE * tree_bytes):
            indexes[i] = 0
        if bundles.leaves.in_float32:
            _add_in(np.float32, bundles, bundle, indexes, n_rows, sums, row_step)
        else:
            _add_in(np.float64, bundles, bundle, indexes, n_rows, sums, row_step)
