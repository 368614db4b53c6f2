"""Packs an Ensemble for the bit-sliced kernel."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.engines.cpu.conditions import layout as conditions
from filbert.engines.cpu.conditions.plan import plan_conditions
from filbert.engines.cpu.native import kernels
from filbert.engines.cpu.plans import PackedPlan, carve
from filbert.engines.cpu.program import Program
from filbert.engines.cpu.response.plan import float32_suffices, plan_response
from filbert.engines.cpu.simd.shapes import BROAD_ROWS, CHUNK_BYTES, MOST_ENTRIES, SPAN, pack_chunks
from filbert.engines.cpu.sliced import layout as sliced
from filbert.model.ensemble import Bools, Doubles, Ensemble, Ints, Offsets, ragged_take, starts_of

MOST_LEAVES = 8191
MOST_SHUFFLED_LEAVES = min(MOST_ENTRIES, 5 * SPAN)


def sliced_program(ensemble: Ensemble, dtype: np.dtype[Any]) -> Program:
    conditions_plan, condition = plan_conditions(ensemble, dtype)
    trees = _pack_trees(ensemble, condition)
    _, ranks_at, met_at, from_at, indexes_at, sums_at, scratch_bytes = _carve_scratch(ensemble, conditions_plan)
    plan = sliced.Sliced(
        conditions=conditions_plan,
        response=plan_response(ensemble, dtype),
        trees=trees,
        bundles=_pack_bundles(ensemble, trees, float32_suffices(ensemble, dtype)),
        ranks_at=ranks_at,
        met_at=met_at,
        from_at=from_at,
        indexes_at=indexes_at,
        sums_at=sums_at,
    )
    return Program(kernels.SLICED, PackedPlan(plan), scratch_bytes)


def leaf_ranges(ensemble: Ensemble) -> tuple[Ints, Ints]:
    """For each node, its first leaf and how many it has, counting its tree's leaves from left to right."""
    levels = list(ensemble.split_levels())
    n_leaves = np.ones(ensemble.n_nodes, np.int32)
    for parents, left in reversed(levels):
        n_leaves[parents] = n_leaves[left] + n_leaves[left + 1]
    first_leaf = np.zeros(ensemble.n_nodes, np.int32)
    for parents, left in levels:
        first_leaf[left] = first_leaf[parents]
        first_leaf[left + 1] = first_leaf[parents] + n_leaves[left]
    return first_leaf, n_leaves


def _carve_scratch(ensemble: Ensemble, conditions_plan: conditions.Conditions) -> list[int]:
    n_conditions = conditions_plan.cut_start[-1] + conditions_plan.n_sets
    most_leaves = np.diff(ensemble.leaf_start).max(initial=0)
    bitmap_bytes = BROAD_ROWS // 8
    ranks_bytes = conditions_plan.n_cut_lists * BROAD_ROWS
    met_bytes = (n_conditions + conditions.SPARE_BITMAPS) * bitmap_bytes
    from_bytes = (most_leaves + conditions.SPARE_BITMAPS) * bitmap_bytes
    indexes_bytes = 2 * sliced.BUNDLE * BROAD_ROWS
    sums_bytes = 8 * BROAD_ROWS * ensemble.n_outputs
    return carve(conditions.TILE_BYTES, ranks_bytes, met_bytes, from_bytes, indexes_bytes, sums_bytes)


def _pack_trees(ensemble: Ensemble, condition: Offsets) -> sliced.Trees:
    nodes = ensemble.nodes
    order = np.lexsort((np.diff(ensemble.leaf_start), ensemble.trees.output))
    inner_start = ensemble.trees.start - ensemble.leaf_start
    node_start, inner_order = ragged_take(inner_start, order)
    inner = np.flatnonzero(nodes.column >= 0)[inner_order]

    first_leaf, n_leaves = leaf_ranges(ensemble)
    low = first_leaf[inner]
    high = low + n_leaves[inner]
    middle = first_leaf[nodes.child[inner] + 1]
    # Each tree has one more leaf than it has inner nodes.
    leaf_start = node_start + np.arange(len(node_start))
    return sliced.Trees(
        n_trees=ensemble.n_trees,
        number=order,
        node_start=node_start,
        ranges=8 * np.stack([low, high, middle], axis=1),
        condition=8 * condition[inner_order],
        leaf_start=leaf_start,
        leaf=_leaves_left_to_right(ensemble, order, leaf_start, first_leaf),
    )


def _leaves_left_to_right(ensemble: Ensemble, order: Offsets, leaf_start: Offsets, first_leaf: Ints) -> Ints:
    """The Ensemble's index for each leaf, with the trees in the given order."""
    is_leaf = ensemble.nodes.column < 0
    start_by_tree_number = leaf_start[np.argsort(order)]
    place = start_by_tree_number[ensemble.node_trees()[is_leaf]] + first_leaf[is_leaf]
    leaf = np.empty(leaf_start[-1], np.int32)
    leaf[place] = ensemble.nodes.child[is_leaf]
    return leaf


def _pack_bundles(ensemble: Ensemble, trees: sliced.Trees, may_shuffle: bool) -> sliced.Bundles:
    n_leaves, output = np.diff(trees.leaf_start), ensemble.trees.output[trees.number]
    is_shuffled = may_shuffle & (n_leaves <= MOST_SHUFFLED_LEAVES)
    method = np.select([is_shuffled, n_leaves <= 256], [sliced.BY_SHUFFLE, sliced.BY_BYTE], sliced.BY_TWO_BYTES)
    first_tree = _first_trees_of_bundles(output, method)
    values = ensemble.leaves.value[trees.leaf].T
    table_start, tables = _shuffle_tables(values, trees.leaf_start, is_shuffled)
    return sliced.Bundles(
        n_bundles=len(first_tree),
        tree_start=np.append(first_tree, trees.n_trees),
        output=output[first_tree],
        method=method[first_tree],
        leaf_width=ensemble.leaf_width,
        n_leaves=len(trees.leaf),
        values=values,
        table_start=table_start,
        n_table_bytes=table_start[-1],
        tables=tables,
    )


def _first_trees_of_bundles(output: Ints, method: NDArray[np.int64]) -> Offsets:
    """A bundle is up to BUNDLE trees of one output and method."""
    # Ascending, because trees are ordered by output and size, and the three methods by size.
    kind = 3 * output + method
    place_in_kind = np.arange(len(kind)) - np.searchsorted(kind, kind)
    return np.flatnonzero(place_in_kind % sliced.BUNDLE == 0)


def _shuffle_tables(values: Doubles, leaf_start: Offsets, is_shuffled: Bools) -> tuple[Offsets, NDArray[np.uint8]]:
    """The byte at which each tree's table starts, and the shuffled trees' leaf values as float32 planes."""
    leaf_width, n_leaves = len(values), np.diff(leaf_start)
    n_chunks = np.where(is_shuffled, -(-n_leaves // SPAN), 0)
    chunk_start = starts_of(n_chunks)

    tree_of_leaf = np.repeat(np.arange(len(n_leaves)), n_leaves)
    shuffled_leaves = np.flatnonzero(is_shuffled[tree_of_leaf])
    leaf_to_entry = chunk_start * SPAN - leaf_start
    entry = shuffled_leaves + leaf_to_entry[tree_of_leaf[shuffled_leaves]]
    entries = np.zeros((leaf_width, chunk_start[-1] * SPAN), np.float32)
    entries[:, entry] = values[:, shuffled_leaves]

    continues = np.arange(chunk_start[-1]) != np.repeat(chunk_start[:-1], n_chunks)
    return chunk_start * CHUNK_BYTES, pack_chunks(entries.reshape(-1, SPAN), np.tile(continues, leaf_width))
