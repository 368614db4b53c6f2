"""The bit-sliced kernel, for many rows: every node is evaluated for a whole block, at one bit per row.

The technique is bit slicing. Number a tree's leaves from left to right, and let `from[k]` be the bitmap of rows
whose leaf is at least `k`. A node over the leaves `low` to `high - 1`, whose right child starts at `middle`, gives

    from[middle] = from[high] | (from[low] & rows that meet its condition)

Bit `j` of a row's leaf is then the XOR of `from[k]` over the multiples `k` of `2**j`, and a transpose
turns those bitmaps into a byte per row, which looks up the leaf's value.

A symmetric tree needs none of that: the bitmap of each level's condition is already a bit of the leaf.
"""

from typing import Any

import numpy as np

from filbert.engines.cpu.conditions.kernel import meet_conditions, rank_rows
from filbert.engines.cpu.plans import CACHE_LINE
from filbert.engines.cpu.response.kernel import clear_sums, respond
from filbert.engines.cpu.response.plan import LEAVES, SUM_LANES
from filbert.engines.cpu.simd.bitmaps import get, put, transpose
from filbert.engines.cpu.simd.blocks import next_block
from filbert.engines.cpu.simd.jit import as_int, inline
from filbert.engines.cpu.simd.memory import open_plan, pointer_to, prefetch
from filbert.engines.cpu.simd.shapes import BROAD_ROWS, NARROW_ROWS
from filbert.engines.cpu.simd.vectors import convert, load, load_like, size_of, splat, store
from filbert.engines.cpu.sliced.adding import add_bundle
from filbert.engines.cpu.sliced.layout import BUNDLE, BY_BYTE, BY_TWO_BYTES, Sliced, Trees

_NARROW_WORDS, _BROAD_WORDS = NARROW_ROWS // 64, BROAD_ROWS // 64
_JOINED_ROWS = 32


@inline
def _xor_multiples(from_leaf: Any, step: int, n_leaves: int, none: Any) -> Any:
    bit, leaf = none, step
    while leaf < n_leaves:
        bit ^= get(from_leaf, leaf, none)
        leaf += step
    return bit


@inline
def _low_bits(trees: Trees, tree: int, met: Any, from_leaf: Any, none: Any) -> Any:
    """Fills `from_leaf` on the way."""
    first, end, unit = trees.node_start[tree], trees.node_start[tree + 1], size_of(none) // 8
    n = end - first + 1
    put(from_leaf, 0, none ^ -1)
    for i in range(8):
        put(from_leaf, n + i, none)
    for node in range(first, end):
        low = load_like(from_leaf + trees.ranges[3 * node] * unit, none)
        high = load_like(from_leaf + trees.ranges[3 * node + 1] * unit, none)
        right = load_like(met + trees.condition[node] * unit, none)
        store(from_leaf + trees.ranges[3 * node + 2] * unit, high | (low & right))
    odd = twos = fours = none
    for leaf in range(0, n, 8):
        eight = from_leaf + leaf * size_of(none)
        odd ^= get(eight, 1, none) ^ get(eight, 3, none) ^ get(eight, 5, none) ^ get(eight, 7, none)
        twos ^= get(eight, 2, none) ^ get(eight, 6, none)
        fours ^= get(eight, 4, none)
    bit3, bit4 = _xor_multiples(from_leaf, 8, n, none), _xor_multiples(from_leaf, 16, n, none)
    bit5, bit6 = _xor_multiples(from_leaf, 32, n, none), _xor_multiples(from_leaf, 64, n, none)
    bit2, bit7 = bit3 ^ fours, _xor_multiples(from_leaf, 128, n, none)
    return bit2 ^ twos ^ odd, bit2 ^ twos, bit2, bit3, bit4, bit5, bit6, bit7


@inline
def _high_bits(from_leaf: Any, n: int, none: Any) -> Any:
    bit8, bit9 = _xor_multiples(from_leaf, 256, n, none), _xor_multiples(from_leaf, 512, n, none)
    bit10, bit11 = _xor_multiples(from_leaf, 1024, n, none), _xor_multiples(from_leaf, 2048, n, none)
    return bit8, bit9, bit10, bit11, _xor_multiples(from_leaf, 4096, n, none), none, none, none


@inline
def _level(conditions: Any, level: int, met: Any, none: Any) -> Any:
    return load_like(met + conditions[level] * (size_of(none) // 8), none) if level >= 0 else none


@inline
def _symmetric_bits(conditions: Any, last: int, met: Any, none: Any) -> Any:
    """From the level `last` up."""
    return (
        *(_level(conditions, last, met, none), _level(conditions, last - 1, met, none)),
        *(_level(conditions, last - 2, met, none), _level(conditions, last - 3, met, none)),
        *(_level(conditions, last - 4, met, none), _level(conditions, last - 5, met, none)),
        *(_level(conditions, last - 6, met, none), _level(conditions, last - 7, met, none)),
    )


@inline
def _put_bytes(out: Any, bits: Any) -> None:
    rows = transpose(bits)
    for i in range(8):
        put(out, i, rows[i])


@inline
def _find_leaves(trees: Trees, tree: int, met: Any, from_leaf: Any, indexes: Any, two_bytes: bool, none: Any) -> None:
    """Writes the low byte of each row's leaf to `indexes`, and the high byte BROAD_ROWS further on if asked."""
    conditions = trees.condition + trees.node_start[tree]
    n_nodes = trees.node_start[tree + 1] - trees.node_start[tree]
    if trees.is_symmetric[tree]:
        for byte in range(2 if two_bytes else 1):
            _put_bytes(indexes + byte * BROAD_ROWS, _symmetric_bits(conditions, n_nodes - 1 - 8 * byte, met, none))
        return
    _put_bytes(indexes, _low_bits(trees, tree, met, from_leaf, none))
    if two_bytes:
        _put_bytes(indexes + BROAD_ROWS, _high_bits(from_leaf, n_nodes + 1, none))


@inline
def _join_bytes(apart: Any, n_rows: int, two_bytes: bool, shorts: Any) -> None:
    for row in range(0, n_rows, _JOINED_ROWS):
        joined = convert(np.int16, load(apart + row, _JOINED_ROWS)) & 0xFF
        if two_bytes:
            joined |= convert(np.int16, load(apart + (BROAD_ROWS + row), _JOINED_ROWS)) << 8
        store(shorts + row, joined)


@inline
def _find_bundle(plan: Sliced, bundle: int, scratch: Any, n_rows: int) -> None:
    """Leaves BROAD_ROWS indexes for each tree, of one byte or two."""
    trees, first, indexes = plan.trees, plan.bundles.tree_start[bundle], scratch + plan.indexes_at
    met, from_leaf, is_joined = (
        scratch + plan.met_at,
        scratch + plan.from_at,
        plan.bundles.method[bundle] == BY_TWO_BYTES,
    )
    for tree in range(first, plan.bundles.tree_start[bundle + 1]):
        place, two_bytes = (tree - first) * BROAD_ROWS, trees.leaf_start[tree + 1] - trees.leaf_start[tree] > 256
        found = indexes + (2 * BUNDLE * BROAD_ROWS if is_joined else place)
        if n_rows <= NARROW_ROWS:
            _find_leaves(trees, tree, met, from_leaf, found, two_bytes, splat(np.uint64, _NARROW_WORDS, 0))
        else:
            _find_leaves(trees, tree, met, from_leaf, found, two_bytes, splat(np.uint64, _BROAD_WORDS, 0))
        if n_rows > NARROW_ROWS and plan.bundles.method[bundle] == BY_BYTE:
            leaf_bytes = 4 if plan.bundles.leaves.in_float32 else 8
            for at in range(trees.leaf_start[tree] * leaf_bytes, trees.leaf_start[tree + 1] * leaf_bytes, CACHE_LINE):
                prefetch(plan.bundles.leaves.values + at)
        if is_joined:
            _join_bytes(found, n_rows, two_bytes, pointer_to(np.uint16, indexes) + place)


@inline
def _write_leaves(plan: Sliced, bundle: int, indexes: Any, n_rows: int, out: Any) -> None:
    trees, first = plan.trees, plan.bundles.tree_start[bundle]
    two_bytes = plan.bundles.method[bundle] == BY_TWO_BYTES
    for row in range(n_rows):
        for tree in range(first, plan.bundles.tree_start[bundle + 1]):
            place = (tree - first) * BROAD_ROWS + row
            leaf = pointer_to(np.uint16, indexes)[place] if two_bytes else indexes[place]
            out[row * trees.n_trees + trees.number[tree]] = trees.leaf[trees.leaf_start[tree] + leaf]


def sliced_kernel(words: Any, scratch: Any, rows: Any, n_rows: int, form: int, base: Any, out: Any, cursor: Any) -> int:
    plan = open_plan(Sliced, words)
    ranks, met, row_step = scratch + plan.ranks_at, scratch + plan.met_at, plan.response.row_step
    indexes, sums = scratch + plan.indexes_at, pointer_to(np.float64, scratch + plan.sums_at)
    start = next_block(cursor, as_int(0), as_int(BROAD_ROWS))
    while start < n_rows:
        n = min(BROAD_ROWS, n_rows - start)
        block_rows = NARROW_ROWS if n <= NARROW_ROWS else BROAD_ROWS
        rank_rows(plan.conditions, rows, start, n, scratch, ranks, block_rows)
        if block_rows == NARROW_ROWS:
            meet_conditions(plan.conditions, ranks, met, splat(np.uint64, _NARROW_WORDS, 0))
        else:
            meet_conditions(plan.conditions, ranks, met, splat(np.uint64, _BROAD_WORDS, 0))
        # A power of two would put all of a row's outputs in one set of the cache.
        stride = block_rows + SUM_LANES if row_step == 1 else 1
        if form != LEAVES:
            clear_sums(plan.response, sums, stride, n)
        for bundle in range(plan.bundles.n_bundles):
            _find_bundle(plan, bundle, scratch, n)
            if form == LEAVES:
                _write_leaves(plan, bundle, indexes, n, pointer_to(np.int32, out) + start * plan.trees.n_trees)
            else:
                add_bundle(plan.bundles, bundle, indexes, n, sums + plan.bundles.output[bundle] * stride, row_step)
        if form != LEAVES:
            respond(plan.response, sums, stride, start, n, form, base, out)
        start = next_block(cursor, start + n, as_int(BROAD_ROWS))
    return 0
