"""The bit-sliced kernel, for many rows: every node is evaluated for a whole block, at one bit per row.

The technique is bit slicing. Number a tree's leaves from left to right, and let `from[k]` be the bitmap of rows
whose leaf is at least `k`. A node over the leaves `low` to `high - 1`, whose right child starts at `middle`, gives

    from[middle] = from[high] | (from[low] & rows that meet its condition)

Bit `j` of a row's leaf is then the XOR of `from[k]` over the multiples `k` of `2**j`, and a transpose
turns those bitmaps into a byte per row, which looks up the leaf's value.
"""

from typing import Any

import numpy as np

from filbert.engines.cpu.conditions.kernel import meet_conditions, rank_rows
from filbert.engines.cpu.response.kernel import respond
from filbert.engines.cpu.response.plan import LEAVES, SUM_LANES
from filbert.engines.cpu.simd.bitmaps import get, put, transpose
from filbert.engines.cpu.simd.blocks import next_block
from filbert.engines.cpu.simd.jit import as_int, inline, routine
from filbert.engines.cpu.simd.memory import open_plan, pointer_to
from filbert.engines.cpu.simd.planes import floats_from_planes, in_row_order, look_up
from filbert.engines.cpu.simd.shapes import BROAD_ROWS, CHUNK_BYTES, LANES, NARROW_ROWS
from filbert.engines.cpu.simd.vectors import convert, load, load_like, size_of, splat, store
from filbert.engines.cpu.sliced.layout import BUNDLE, BY_BYTE, BY_SHUFFLE, BY_TWO_BYTES, Sliced, Trees

_NARROW_WORDS, _BROAD_WORDS = NARROW_ROWS // 64, BROAD_ROWS // 64
_HIGH_BYTES = BUNDLE * BROAD_ROWS


@inline
def _xor_multiples(from_leaf: Any, step: int, n_leaves: int, none: Any) -> Any:
    bit, leaf = none, step
    while leaf < n_leaves:
        bit ^= get(from_leaf, leaf, none)
        leaf += step
    return bit


@inline
def _put_bytes(out: Any, bits: Any) -> None:
    rows = transpose(bits)
    for i in range(8):
        put(out, i, rows[i])


@inline
def _find_leaves(trees: Trees, tree: int, met: Any, from_leaf: Any, indexes: Any, two_bytes: bool, none: Any) -> None:
    """Writes the low byte of each row's leaf to `indexes`, and the high byte further on if asked."""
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
    _put_bytes(indexes, (bit2 ^ twos ^ odd, bit2 ^ twos, bit2, bit3, bit4, bit5, bit6, bit7))
    if two_bytes:
        bit8, bit9 = _xor_multiples(from_leaf, 256, n, none), _xor_multiples(from_leaf, 512, n, none)
        bit10, bit11 = _xor_multiples(from_leaf, 1024, n, none), _xor_multiples(from_leaf, 2048, n, none)
        bit12 = _xor_multiples(from_leaf, 4096, n, none)
        _put_bytes(indexes + _HIGH_BYTES, (bit8, bit9, bit10, bit11, bit12, none, none, none))


@inline
def _leaf_at(indexes: Any, place: int, two_bytes: bool) -> int:
    return indexes[place] | indexes[place + _HIGH_BYTES] << 8 if two_bytes else indexes[place]


@inline
def _add_by_shuffle(tables: Any, table_start: Any, n_trees: int, indexes: Any, n_rows: int, sums: Any) -> None:
    for row in range(0, n_rows, LANES):
        part = splat(np.float32, LANES, 0)
        for tree in range(n_trees):
            index = load(pointer_to(np.int8, indexes + (tree * BROAD_ROWS + row)), LANES)
            n_chunks = (table_start[tree + 1] - table_start[tree]) // CHUNK_BYTES
            part += floats_from_planes(look_up(tables + table_start[tree], n_chunks, index))
        store(sums + row, load(sums + row, LANES) + convert(np.float64, in_row_order(part)))


@inline
def _add_by_index(values: Any, start: Any, n_trees: int, indexes: Any, n_rows: int, sums: Any, two_bytes: bool) -> None:
    while n_trees >= 4:
        a, b, c, d = values + start[0], values + start[1], values + start[2], values + start[3]
        for row in range(n_rows):
            first = a[_leaf_at(indexes, row, two_bytes)] + b[_leaf_at(indexes, row + BROAD_ROWS, two_bytes)]
            first += c[_leaf_at(indexes, row + 2 * BROAD_ROWS, two_bytes)]
            sums[row] += first + d[_leaf_at(indexes, row + 3 * BROAD_ROWS, two_bytes)]
        start, indexes, n_trees = start + 4, indexes + 4 * BROAD_ROWS, n_trees - 4
    for tree in range(n_trees):
        leaves = values + start[tree]
        for row in range(n_rows):
            sums[row] += leaves[_leaf_at(indexes, row + tree * BROAD_ROWS, two_bytes)]


@routine
def _add_bundle(plan: Sliced, bundle: int, indexes: Any, n_rows: int, sums: Any, stride: int) -> None:
    bundles, first = plan.bundles, plan.bundles.tree_start[bundle]
    n_trees, leaf_start = bundles.tree_start[bundle + 1] - first, plan.trees.leaf_start + first
    for k in range(bundles.leaf_width):
        values, output_sums = bundles.values + k * bundles.n_leaves, sums + (bundles.output[bundle] + k) * stride
        if bundles.method[bundle] == BY_SHUFFLE:
            tables = bundles.tables + k * bundles.n_table_bytes
            _add_by_shuffle(tables, bundles.table_start + first, n_trees, indexes, n_rows, output_sums)
        elif bundles.method[bundle] == BY_BYTE:
            _add_by_index(values, leaf_start, n_trees, indexes, n_rows, output_sums, False)
        else:
            _add_by_index(values, leaf_start, n_trees, indexes, n_rows, output_sums, True)


@inline
def _write_leaves(plan: Sliced, bundle: int, indexes: Any, n_rows: int, out: Any) -> None:
    trees, first = plan.trees, plan.bundles.tree_start[bundle]
    two_bytes = plan.bundles.method[bundle] == BY_TWO_BYTES
    for row in range(n_rows):
        for tree in range(first, plan.bundles.tree_start[bundle + 1]):
            leaf = _leaf_at(indexes, (tree - first) * BROAD_ROWS + row, two_bytes)
            out[row * trees.n_trees + trees.number[tree]] = trees.leaf[trees.leaf_start[tree] + leaf]


def sliced_kernel(words: Any, scratch: Any, rows: Any, n_rows: int, form: int, base: Any, out: Any, cursor: Any) -> int:
    plan = open_plan(Sliced, words)
    ranks, met, from_leaf = scratch + plan.ranks_at, scratch + plan.met_at, scratch + plan.from_at
    indexes, sums = scratch + plan.indexes_at, pointer_to(np.float64, scratch + plan.sums_at)
    narrow, broad = splat(np.uint64, _NARROW_WORDS, 0), splat(np.uint64, _BROAD_WORDS, 0)
    start = next_block(cursor, as_int(0), as_int(BROAD_ROWS))
    while start < n_rows:
        n = min(BROAD_ROWS, n_rows - start)
        stride = NARROW_ROWS if n <= NARROW_ROWS else BROAD_ROWS
        rank_rows(plan.conditions, rows, start, n, scratch, ranks, stride)
        if stride == NARROW_ROWS:
            meet_conditions(plan.conditions, ranks, met, narrow)
        else:
            meet_conditions(plan.conditions, ranks, met, broad)
        for i in range(0, plan.response.n_outputs * stride, SUM_LANES):
            store(sums + i, splat(np.float64, SUM_LANES, 0))
        for bundle in range(plan.bundles.n_bundles):
            first, two_bytes = plan.bundles.tree_start[bundle], plan.bundles.method[bundle] == BY_TWO_BYTES
            for tree in range(first, plan.bundles.tree_start[bundle + 1]):
                tree_indexes = indexes + (tree - first) * BROAD_ROWS
                if stride == NARROW_ROWS:
                    _find_leaves(plan.trees, tree, met, from_leaf, tree_indexes, two_bytes, narrow)
                else:
                    _find_leaves(plan.trees, tree, met, from_leaf, tree_indexes, two_bytes, broad)
            if form == LEAVES:
                _write_leaves(plan, bundle, indexes, n, pointer_to(np.int32, out) + start * plan.trees.n_trees)
            else:
                _add_bundle(plan, bundle, indexes, n, sums, stride)
        if form != LEAVES:
            respond(plan.response, sums, stride, start, n, form, base, out)
        start = next_block(cursor, start + n, as_int(BROAD_ROWS))
    return 0
