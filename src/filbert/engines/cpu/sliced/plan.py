"""Packs an Ensemble for the bit-sliced kernel."""

from itertools import pairwise, starmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.engines.cpu.bound_kernel import BoundKernel, Scratch
from filbert.engines.cpu.conditions.layout import SPARE_BITMAPS, TILE_BYTES, Conditions
from filbert.engines.cpu.conditions.plan import plan_conditions
from filbert.engines.cpu.leaves.plan import pack_leaf_values
from filbert.engines.cpu.native import kernels
from filbert.engines.cpu.plans import PackedPlan, round_up
from filbert.engines.cpu.response.layout import SUM_LANES
from filbert.engines.cpu.response.plan import plan_response
from filbert.engines.cpu.simd.shapes import BITMAP_BYTES, BROAD_ROWS, SPAN, WORD_SPAN, pack_chunks
from filbert.engines.cpu.sliced import layout as sliced
from filbert.engines.cpu.sliced.digits import leaf_steps
from filbert.engines.cpu.sliced.levels import number_by_levels
from filbert.engines.cpu.sliced.tree_order import Grouping, group_trees
from filbert.model.ensemble import Doubles, Ensemble, Ints, Offsets, ragged_take, starts_of


def bind_sliced(ensemble: Ensemble, dtype: np.dtype[Any]) -> BoundKernel:
    steps = leaf_steps(ensemble, dtype)
    grouping = group_trees(ensemble, steps)
    parts, trees = _pack_trees(ensemble, dtype, grouping)
    response = plan_response(ensemble, dtype, by_row=ensemble.leaf_width > 1)
    n_conditions = max((part.cut_start[-1] + part.n_sets for part in parts), default=0)
    scratch, n_turns = Scratch(TILE_BYTES), np.diff(trees.turn_start).max(initial=0)
    plan = sliced.Sliced(
        n_parts=len(parts),
        part_start=grouping.part_start,
        conditions=[PackedPlan(part).address for part in parts],
        response=response,
        trees=trees,
        bundles=_pack_bundles(ensemble, dtype, grouping, trees, steps[grouping.order]),
        ranks_at=scratch.take(BROAD_ROWS * max((part.n_cut_lists for part in parts), default=0)),
        met_at=scratch.take(BITMAP_BYTES * (n_conditions + SPARE_BITMAPS), before=BITMAP_BYTES * -sliced.ALWAYS),
        passed_at=scratch.take(BITMAP_BYTES * n_turns, before=BITMAP_BYTES * sliced.ENCODER_BITMAPS),
        indexes_at=scratch.take(4 * sliced.BUNDLE * BROAD_ROWS),
        tally_at=scratch.take(8 * BROAD_ROWS),
        sums_at=scratch.take(8 * (BROAD_ROWS + SUM_LANES) * max(response.n_outputs, response.row_step)),
    )
    return BoundKernel(kernels.SLICED, PackedPlan(plan), scratch.size)


def _pack_trees(
    ensemble: Ensemble, dtype: np.dtype[Any], grouping: Grouping
) -> tuple[list[Conditions], sliced.SlicedTrees]:
    nodes, order, is_symmetric = ensemble.nodes, grouping.order, grouping.is_symmetric
    n_leaves, depth, first_leaf = (
        np.diff(ensemble.leaf_start)[order],
        ensemble.trees.depth[order],
        ensemble.leaf_ranges()[0],
    )
    n_turns = _largest_in_bundle(grouping, np.where(is_symmetric, depth.clip(1), n_leaves))
    turn_start = starts_of(round_up(n_turns, 8))

    splits = ragged_take(ensemble.trees.start, order)[1]
    splits, tree = splits[nodes.column[splits] >= 0], np.repeat(np.arange(len(order), dtype=np.int32), n_leaves - 1)
    # Of a symmetric tree's splits, the first of each level stands for all.
    is_kept = ~is_symmetric[tree] | (first_leaf[splits] == 0)
    splits, tree = splits[is_kept], tree[is_kept]
    bit, number = number_by_levels(ensemble, is_symmetric[np.argsort(order)], first_leaf)
    turn = turn_start[tree] + np.where(is_symmetric[tree], bit[splits], first_leaf[nodes.child[splits] + 1])

    low, condition = (
        np.zeros(turn_start[-1], np.int32),
        np.full(turn_start[-1] + sliced.TURNS_AHEAD, sliced.NEVER, np.int32),
    )
    low[turn], condition[turn_start[:-1][~is_symmetric]] = first_leaf[splits], sliced.ALWAYS
    spans = list(starmap(slice, pairwise(np.searchsorted(tree, grouping.bundle_start[grouping.part_start]))))
    parts = plan_conditions(ensemble, dtype, (splits[span] for span in spans))
    for span, (_, own_conditions) in zip(spans, parts, strict=True):
        condition[turn[span]] = own_conditions
    leaf_start = starts_of(n_leaves)
    leaf = _leaves_by_number(ensemble, order, leaf_start, number)
    broad = turn_start, 8 * low, BITMAP_BYTES * condition
    narrow = _in_lanes(grouping, turn_start, 8 * low, 8 * condition)
    trees = sliced.SlicedTrees(ensemble.n_trees, order, *broad, *narrow, leaf_start, leaf)
    return [part for part, _ in parts], trees


def _in_lanes(grouping: Grouping, turn_start: Offsets, low: Ints, condition: Ints) -> tuple[Offsets, Ints, Ints]:
    n_turns, first_trees, n_trees = np.diff(turn_start), grouping.bundle_start[:-1], np.diff(grouping.bundle_start)
    bundle_start = starts_of(sliced.BUNDLE * n_turns[first_trees])
    start, lane = np.repeat(bundle_start[:-1], n_trees), np.arange(len(n_turns)) - np.repeat(first_trees, n_trees)
    place = sliced.BUNDLE * np.arange(len(low)) + np.repeat(start + lane - sliced.BUNDLE * turn_start[:-1], n_turns)
    lane_low, lane_condition = (
        np.zeros(bundle_start[-1], np.int32),
        np.full(bundle_start[-1], 8 * sliced.NEVER, np.int32),
    )
    lane_low[place], lane_condition[place] = low, condition[: len(low)]
    return start, lane_low, lane_condition


def _largest_in_bundle(grouping: Grouping, sizes: Offsets) -> Offsets:
    """For each tree. A bundle's last is its largest."""
    return np.repeat(sizes[grouping.bundle_start[1:] - 1], np.diff(grouping.bundle_start))


def _leaves_by_number(ensemble: Ensemble, order: Offsets, leaf_start: Offsets, number: Ints) -> Ints:
    """The Ensemble's index for each leaf, with the trees in the given order."""
    is_leaf = ensemble.nodes.column < 0
    start_by_tree_number = leaf_start[np.argsort(order)]
    place = start_by_tree_number[ensemble.node_trees()[is_leaf]] + number[is_leaf]
    leaf = np.empty(leaf_start[-1], np.int32)
    leaf[place] = ensemble.nodes.child[is_leaf]
    return leaf


def _pack_bundles(
    ensemble: Ensemble, dtype: np.dtype[Any], grouping: Grouping, trees: sliced.SlicedTrees, steps: Doubles
) -> sliced.Bundles:
    tree_start, first_trees = grouping.bundle_start, grouping.bundle_start[:-1]
    values = ensemble.leaves.value[trees.leaf]
    leaves = pack_leaf_values(ensemble, values, dtype)
    members = np.minimum(first_trees[:, None] + np.arange(sliced.BUNDLE), trees.n_trees)
    most_leaves = _largest_in_bundle(grouping, np.diff(trees.leaf_start))
    permuted = np.maximum(WORD_SPAN, 1 << np.frexp(most_leaves - 1)[1]) * (grouping.method == sliced.BY_PERMUTE)
    shuffled = round_up(most_leaves, SPAN) * (grouping.method == sliced.BY_SHUFFLE)
    word_start, words = _word_tables(values[:, 0], trees.leaf_start, permuted, leaves.in_float32)
    plane_start, planes = _digit_tables(values[:, 0], steps, trees.leaf_start, shuffled, tree_start)
    output, method = ensemble.trees.output[trees.number[first_trees]], grouping.method[first_trees]
    kind, bundle = 4 * output.astype(np.int64) + method, np.arange(len(method))
    run_start = bundle - (bundle - np.searchsorted(kind, kind)) % sliced.MOST_TALLIED_BUNDLES
    return sliced.Bundles(
        tree_start=tree_start,
        output=output,
        is_symmetric=grouping.is_symmetric[first_trees],
        method=method,
        leaves=leaves,
        leaf_start=np.where(members < tree_start[1:, None], trees.leaf_start[members], len(values)),
        table_start=np.where(permuted, word_start[:-1], len(words) + plane_start[:-1])[first_trees],
        n_entries=(permuted + shuffled)[first_trees],
        tables=np.concatenate([words, planes]),
        n_tallied=tree_start[1:] - first_trees[run_start],
        step=steps[first_trees] * (np.diff(run_start, append=-1) != 0),
    )


def _padded(values: Doubles, leaf_start: Offsets, n_entries: Offsets) -> Doubles:
    """The leaves of the trees that have entries, filled up with zeros to so many."""
    trees = np.flatnonzero(n_entries)
    start, leaves = ragged_take(leaf_start, trees)
    entries = np.zeros(n_entries.sum())
    entries[np.arange(len(leaves)) + np.repeat(starts_of(n_entries)[trees] - start[:-1], np.diff(start))] = values[
        leaves
    ]
    return entries


def _word_tables(
    values: Doubles, leaf_start: Offsets, n_entries: Offsets, in_float32: bool
) -> tuple[Offsets, NDArray[np.uint8]]:
    """The byte at which each tree's table starts, and the tables."""
    entries, start = _padded(values, leaf_start, n_entries), starts_of(n_entries)
    if in_float32:
        return 4 * start, entries.astype(np.float32).view(np.uint8)
    words, low = np.empty(2 * len(entries), np.int32), np.arange(len(entries)) + np.repeat(start[:-1], n_entries)
    words[low], words[low + np.repeat(n_entries, n_entries)] = entries.view(np.int32).reshape(-1, 2).T
    return 8 * start, words.view(np.uint8)


def _digit_tables(
    values: Doubles, steps: Doubles, leaf_start: Offsets, n_entries: Offsets, bundle_start: Offsets
) -> tuple[Offsets, NDArray[np.uint8]]:
    """Likewise. A table of zeros follows a bundle with an odd number of trees."""
    n_padded = n_entries.copy()
    n_padded[bundle_start[1:] - 1] *= 1 + np.diff(bundle_start) % 2
    start, tree = starts_of(n_padded), np.repeat(np.arange(len(steps)), n_padded)
    table, place = np.divmod(np.arange(start[-1]) - start[tree], n_entries[tree])
    counts = (np.rint(_padded(values, leaf_start, n_padded) / steps[tree]).astype(np.int64) + sliced.MOST_STEPS) * (
        table == 0
    )
    words = sum((counts >> sliced.DIGIT_BITS * digit) % (1 << sliced.DIGIT_BITS) << 8 * digit for digit in range(4))
    return 4 * start, pack_chunks(np.reshape(words, (-1, SPAN)), place[::SPAN] > 0).ravel()
