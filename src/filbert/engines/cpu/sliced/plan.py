"""Packs an Ensemble for the bit-sliced kernel."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.engines.cpu.conditions import layout as conditions
from filbert.engines.cpu.conditions.plan import plan_conditions
from filbert.engines.cpu.leaves.plan import pack_leaf_values
from filbert.engines.cpu.native import kernels
from filbert.engines.cpu.plans import PackedPlan, carve
from filbert.engines.cpu.program import Program
from filbert.engines.cpu.response.plan import SUM_LANES, ResponsePlan, plan_response
from filbert.engines.cpu.simd.shapes import BROAD_ROWS, CHUNK_BYTES, MOST_ENTRIES, SPAN, pack_chunks
from filbert.engines.cpu.sliced import layout as sliced
from filbert.engines.symmetry import symmetric_trees
from filbert.model.ensemble import Doubles, Ensemble, Ints, Offsets, ragged_take, starts_of

MOST_LEAVES, MOST_SYMMETRIC_LEAVES = 8191, 1 << 16
MOST_SHUFFLED_LEAVES = min(MOST_ENTRIES, 5 * SPAN)


def sliced_program(ensemble: Ensemble, dtype: np.dtype[Any]) -> Program:
    conditions_plan, condition = plan_conditions(ensemble, dtype)
    trees = _pack_trees(ensemble, condition)
    response = plan_response(ensemble, dtype, by_row=ensemble.leaf_width > 1)
    _, ranks_at, met_at, from_at, indexes_at, sums_at, scratch_bytes = _carve_scratch(conditions_plan, trees, response)
    plan = sliced.Sliced(
        conditions=conditions_plan,
        response=response,
        trees=trees,
        bundles=_pack_bundles(ensemble, trees, dtype),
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


def _carve_scratch(conditions_plan: conditions.Conditions, trees: sliced.Trees, response: ResponsePlan) -> list[int]:
    n_conditions = conditions_plan.cut_start[-1] + conditions_plan.n_sets
    most_leaves = np.diff(trees.node_start).max(initial=0) + 1
    bitmap_bytes = BROAD_ROWS // 8
    ranks_bytes = conditions_plan.n_cut_lists * BROAD_ROWS
    met_bytes = (n_conditions + conditions.SPARE_BITMAPS) * bitmap_bytes
    from_bytes = (most_leaves + conditions.SPARE_BITMAPS) * bitmap_bytes
    indexes_bytes = 2 * (sliced.BUNDLE + 1) * BROAD_ROWS
    sums_bytes = 8 * (BROAD_ROWS + SUM_LANES) * max(response.n_outputs, response.row_step)
    return carve(conditions.TILE_BYTES, ranks_bytes, met_bytes, from_bytes, indexes_bytes, sums_bytes)


def _pack_trees(ensemble: Ensemble, condition: Offsets) -> sliced.Trees:
    nodes = ensemble.nodes
    order = np.lexsort((np.diff(ensemble.leaf_start), ensemble.trees.output))
    is_symmetric, tree = symmetric_trees(ensemble), ensemble.node_trees()
    inner = np.flatnonzero(nodes.column >= 0)
    place = inner - ensemble.trees.start[tree[inner]]
    kept = np.flatnonzero(~is_symmetric[tree[inner]] | (place & (place + 1) == 0))
    node_start, kept_order = ragged_take(starts_of(np.bincount(tree[inner[kept]], minlength=len(order))), order)
    inner_order = kept[kept_order]
    inner = inner[inner_order]

    first_leaf, n_leaves = leaf_ranges(ensemble)
    low = first_leaf[inner]
    high = low + n_leaves[inner]
    middle = first_leaf[nodes.child[inner] + 1]
    leaf_start = starts_of(np.diff(ensemble.leaf_start)[order])
    return sliced.Trees(
        n_trees=ensemble.n_trees,
        number=order,
        is_symmetric=is_symmetric[order],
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


def _pack_bundles(ensemble: Ensemble, trees: sliced.Trees, dtype: np.dtype[Any]) -> sliced.Bundles:
    n_leaves, output = np.diff(trees.leaf_start), ensemble.trees.output[trees.number]
    values = ensemble.leaves.value[trees.leaf]
    leaves = pack_leaf_values(ensemble, values, dtype)
    takes_a_byte = (n_leaves <= 256) & (ensemble.leaf_width == 1)
    is_shuffled = takes_a_byte & leaves.in_float32 & (n_leaves <= MOST_SHUFFLED_LEAVES)
    method = np.select([is_shuffled, takes_a_byte], [sliced.BY_SHUFFLE, sliced.BY_BYTE], sliced.BY_TWO_BYTES)
    tree_start = np.append(_first_trees_of_bundles(output, method), trees.n_trees)
    members = np.minimum(tree_start[:-1, None] + np.arange(sliced.BUNDLE), trees.n_trees)
    # A bundle's last tree is its largest.
    n_chunks = np.where(is_shuffled, -(-n_leaves // SPAN), 0)[tree_start[1:] - 1]
    table_start, tables = _shuffle_tables(values[:, 0], trees.leaf_start, np.repeat(n_chunks, np.diff(tree_start)))
    return sliced.Bundles(
        n_bundles=len(members),
        tree_start=tree_start,
        output=output[tree_start[:-1]],
        method=method[tree_start[:-1]],
        leaves=leaves,
        leaf_start=np.where(members < tree_start[1:, None], trees.leaf_start[members], len(values)),
        table_start=table_start[tree_start],
        n_chunks=n_chunks,
        tables=tables,
    )


def _first_trees_of_bundles(output: Ints, method: NDArray[np.int64]) -> Offsets:
    """A bundle is up to BUNDLE trees of one output and method."""
    # Ascending, because trees are ordered by output and size, and the three methods by size.
    kind = 3 * output + method
    place_in_kind = np.arange(len(kind)) - np.searchsorted(kind, kind)
    return np.flatnonzero(place_in_kind % sliced.BUNDLE == 0)


def _shuffle_tables(values: Doubles, leaf_start: Offsets, n_chunks: Offsets) -> tuple[Offsets, NDArray[np.uint8]]:
    """The byte at which each tree's table starts, and the shuffled trees' leaf values as float32 planes."""
    n_leaves = np.diff(leaf_start)
    chunk_start = starts_of(n_chunks)

    tree_of_leaf = np.repeat(np.arange(len(n_leaves)), n_leaves)
    shuffled_leaves = np.flatnonzero(n_chunks[tree_of_leaf])
    leaf_to_entry = chunk_start * SPAN - leaf_start
    entry = shuffled_leaves + leaf_to_entry[tree_of_leaf[shuffled_leaves]]
    entries = np.zeros(chunk_start[-1] * SPAN, np.float32)
    entries[entry] = values[shuffled_leaves]

    continues = np.arange(chunk_start[-1]) != np.repeat(chunk_start[:-1], n_chunks)
    return chunk_start * CHUNK_BYTES, pack_chunks(entries.reshape(-1, SPAN), continues)
