"""The bit-sliced kernel, for many rows: every node is evaluated for a whole block, at one bit per row.

`conditions/` gives a bitmap of rows for each distinct condition. `leaf_numbers.py` turns those into a byte or two for
each row and tree, with which `leaf_sums.py` looks up the leaves' values.
"""

from typing import Any

import numpy as np

from filbert.engines.cpu.conditions.kernel import meet_conditions
from filbert.engines.cpu.conditions.layout import Conditions
from filbert.engines.cpu.conditions.ranks import rank_rows
from filbert.engines.cpu.response.kernel import clear_sums, respond
from filbert.engines.cpu.response.layout import LEAVES, SUM_LANES
from filbert.engines.cpu.simd.bitmaps import put
from filbert.engines.cpu.simd.blocks import at_address, next_block
from filbert.engines.cpu.simd.jit import as_int, inline
from filbert.engines.cpu.simd.memory import open_plan, pointer_to
from filbert.engines.cpu.simd.shapes import BROAD_ROWS, NARROW_ROWS
from filbert.engines.cpu.simd.vectors import convert, load, splat, store
from filbert.engines.cpu.sliced.layout import ALWAYS, BUNDLE, BY_SHUFFLE, BY_TWO_BYTES, NEVER, Sliced
from filbert.engines.cpu.sliced.leaf_numbers import find_leaves
from filbert.engines.cpu.sliced.leaf_sums import add_bundle
from filbert.engines.cpu.sliced.small_trees import tally_bundle

_NARROW_WORDS, _BROAD_WORDS = NARROW_ROWS // 64, BROAD_ROWS // 64
_JOINED_ROWS = 32
_BUNDLE_BYTES = BUNDLE * BROAD_ROWS


@inline
def _meet(conditions: Conditions, ranks: Any, met: Any, none: Any) -> None:
    put(met, as_int(NEVER), none)
    put(met, as_int(ALWAYS), none ^ -1)
    meet_conditions(conditions, ranks, met, none)


@inline
def _join_bytes(apart: Any, n_rows: int, two_bytes: bool, shorts: Any) -> None:
    for row in range(0, n_rows, _JOINED_ROWS):
        joined = convert(np.int16, load(apart + row, _JOINED_ROWS)) & 0xFF
        if two_bytes:
            joined |= convert(np.int16, load(apart + (_BUNDLE_BYTES + row), _JOINED_ROWS)) << 8
        store(shorts + row, joined)


@inline
def _find_bundle(plan: Sliced, bundle: int, scratch: Any, n_rows: int) -> None:
    """Leaves BROAD_ROWS indexes for each tree, of one byte or two."""
    starts, indexes = plan.bundles.tree_start + bundle, scratch + plan.indexes_at
    is_joined = plan.bundles.method[bundle] == BY_TWO_BYTES
    found = indexes + 2 * _BUNDLE_BYTES * is_joined
    two_bytes = find_leaves(plan, bundle, scratch + plan.met_at, scratch + plan.passed_at, n_rows, found)
    for place in range(0, (starts[1] - starts[0]) * BROAD_ROWS * is_joined, BROAD_ROWS):
        _join_bytes(found + place, n_rows, two_bytes, pointer_to(np.uint16, indexes) + place)


@inline
def _write_leaves(plan: Sliced, bundle: int, indexes: Any, n_rows: int, out: Any) -> None:
    trees, first = plan.trees, plan.bundles.tree_start[bundle]
    for tree in range(first, plan.bundles.tree_start[bundle + 1]):
        place, leaves, own = (tree - first) * BROAD_ROWS, trees.leaf + trees.leaf_start[tree], out + trees.number[tree]
        if plan.bundles.method[bundle] == BY_TWO_BYTES:
            for row in range(n_rows):
                own[row * trees.n_trees] = leaves[pointer_to(np.uint16, indexes)[place + row]]
        else:
            for row in range(n_rows):
                own[row * trees.n_trees] = leaves[indexes[place + row]]


def sliced_kernel(words: Any, scratch: Any, rows: Any, n_rows: int, form: int, base: Any, out: Any, cursor: Any) -> int:
    plan = open_plan(Sliced, words)
    ranks, met, row_step = scratch + plan.ranks_at, scratch + plan.met_at, plan.response.row_step
    indexes, sums = scratch + plan.indexes_at, pointer_to(np.float64, scratch + plan.sums_at)
    start = next_block(cursor, as_int(0), as_int(BROAD_ROWS))
    while start < n_rows:
        n = min(BROAD_ROWS, n_rows - start)
        block_rows = NARROW_ROWS if n <= NARROW_ROWS else BROAD_ROWS
        # A power of two would put all of a row's outputs in one set of the cache.
        stride = block_rows + SUM_LANES if row_step == 1 else 1
        if form != LEAVES:
            clear_sums(plan.response, sums, stride, n)
        for part in range(plan.n_parts):
            conditions = open_plan(Conditions, at_address(plan.conditions[part]))
            rank_rows(conditions, rows, start, n, scratch, ranks, block_rows)
            if block_rows == NARROW_ROWS:
                _meet(conditions, ranks, met, splat(np.uint64, _NARROW_WORDS, 0))
            else:
                _meet(conditions, ranks, met, splat(np.uint64, _BROAD_WORDS, 0))
            for bundle in range(plan.part_start[part], plan.part_start[part + 1]):
                _find_bundle(plan, bundle, scratch, n)
                own_sums = sums + plan.bundles.output[bundle] * stride
                if form == LEAVES:
                    _write_leaves(plan, bundle, indexes, n, pointer_to(np.int32, out) + start * plan.trees.n_trees)
                elif plan.bundles.method[bundle] == BY_SHUFFLE:
                    tally_bundle(
                        plan.bundles, bundle, indexes, n, pointer_to(np.uint16, scratch + plan.tally_at), own_sums
                    )
                else:
                    add_bundle(plan.bundles, bundle, indexes, n, own_sums, row_step)
        if form != LEAVES:
            respond(plan.response, sums, stride, start, n, form, base, out)
        start = next_block(cursor, start + n, as_int(BROAD_ROWS))
    return 0
