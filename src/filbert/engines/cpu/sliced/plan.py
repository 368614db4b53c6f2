"""Packs an Ensemble for the bit-sliced kernel."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.engines.cpu.answers import float32_suffices, plan_response
from filbert.engines.cpu.conditions import kernel as conditions
from filbert.engines.cpu.conditions.plan import plan_conditions
from filbert.engines.cpu.program import Program
from filbert.engines.cpu.simd.bitmaps import BROAD_ROWS
from filbert.engines.cpu.simd.memory import PackedPlan, carve
from filbert.engines.cpu.simd.planes import CHUNK_BYTES, MOST_ENTRIES, SPAN, pack_chunks
from filbert.engines.cpu.sliced import kernel as sliced
from filbert.model.ensemble import Ensemble, Ints, ragged_take, starts_of

MOST_LEAVES = 8191
MOST_SHUFFLED_LEAVES = min(MOST_ENTRIES, 5 * SPAN)


def sliced_program(ensemble: Ensemble, dtype: np.dtype[Any]) -> Program:
    conditions_plan, condition = plan_conditions(ensemble, dtype)
    n_leaves = np.diff(ensemble.leaf_start)
    order = np.lexsort((n_leaves, ensemble.trees.output))
    trees = _pack_trees(ensemble, order, condition)
    n_conditions = conditions_plan.cut_start[-1] + conditions_plan.n_sets
    bitmap_bytes = BROAD_ROWS // 8
    _, *starts, scratch_bytes = carve(
        conditions.TILE_BYTES,
        conditions_plan.n_cut_lists * BROAD_ROWS,
        (n_conditions + conditions.SPARE_BITMAPS) * bitmap_bytes,
        (n_leaves.max(initial=0) + conditions.SPARE_BITMAPS) * bitmap_bytes,
        2 * sliced.BUNDLE * BROAD_ROWS,
        8 * BROAD_ROWS * ensemble.n_outputs,
    )
    bundles = _pack_bundles(ensemble, trees, float32_suffices(ensemble, dtype))
    plan = sliced.Sliced(conditions_plan, plan_response(ensemble, dtype), trees, bundles, *starts)
    return Program(sliced.sliced_kernel, PackedPlan(plan), scratch_bytes)


def leaf_ranges(ensemble: Ensemble) -> tuple[Ints, Ints]:
    """For each node, its first leaf and how many it has, counting its tree's leaves from left to right."""
    levels = list(ensemble.split_levels())
    first, count = np.zeros(ensemble.n_nodes, np.int32), np.ones(ensemble.n_nodes, np.int32)
    for level, left in reversed(levels):
        count[level] = count[left] + count[left + 1]
    for level, left in levels:
        first[left], first[left + 1] = first[level], first[level] + count[left]
    return first, count


def _pack_trees(ensemble: Ensemble, order: NDArray[Any], condition: NDArray[Any]) -> sliced.Trees:
    nodes = ensemble.nodes
    first, count = leaf_ranges(ensemble)
    is_leaf = nodes.column < 0
    node_start, picked = ragged_take(ensemble.trees.start - ensemble.leaf_start, order)
    inner = np.flatnonzero(~is_leaf)[picked]
    ranges = np.stack([first[inner], first[inner] + count[inner], first[nodes.child[inner] + 1]], axis=1)
    leaf_start = node_start + np.arange(len(node_start))
    leaf = np.empty(leaf_start[-1], np.int32)
    leaf[leaf_start[np.argsort(order)][ensemble.node_trees()[is_leaf]] + first[is_leaf]] = nodes.child[is_leaf]
    return sliced.Trees(ensemble.n_trees, order, node_start, 8 * ranges, 8 * condition[picked], leaf_start, leaf)


def _pack_bundles(ensemble: Ensemble, trees: sliced.Trees, may_shuffle: bool) -> sliced.Bundles:
    n_leaves, output = np.diff(trees.leaf_start), ensemble.trees.output[trees.number]
    shuffled = may_shuffle & (n_leaves <= MOST_SHUFFLED_LEAVES)
    method = np.select([shuffled, n_leaves <= 256], [sliced.BY_SHUFFLE, sliced.BY_BYTE], sliced.BY_TWO_BYTES)
    kind = 3 * output + method
    first_tree = np.flatnonzero((np.arange(len(kind)) - np.searchsorted(kind, kind)) % sliced.BUNDLE == 0)
    values = ensemble.leaves.value[trees.leaf].T

    n_chunks = np.where(shuffled, -(-n_leaves // SPAN), 0)
    chunk_start = starts_of(n_chunks)
    tree = np.repeat(np.arange(len(n_leaves)), n_leaves)
    leaves = np.flatnonzero(shuffled[tree])
    entries = np.zeros((ensemble.leaf_width, chunk_start[-1] * SPAN), np.float32)
    entries[:, (chunk_start * SPAN - trees.leaf_start)[tree[leaves]] + leaves] = values[:, leaves]
    continues = np.arange(chunk_start[-1]) != np.repeat(chunk_start[:-1], n_chunks)
    return sliced.Bundles(
        n_bundles=len(first_tree),
        tree_start=np.append(first_tree, len(kind)),
        output=output[first_tree],
        method=method[first_tree],
        leaf_width=ensemble.leaf_width,
        n_leaves=len(trees.leaf),
        values=values,
        table_start=chunk_start * CHUNK_BYTES,
        n_table_bytes=chunk_start[-1] * CHUNK_BYTES,
        tables=pack_chunks(entries.reshape(-1, SPAN), np.tile(continues, ensemble.leaf_width)),
    )
