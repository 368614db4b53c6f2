"""Packs an Ensemble for the abreast kernel."""

from typing import Any, NamedTuple

import numpy as np

from filbert.engines.cpu.abreast import layout as abreast
from filbert.engines.cpu.abreast.layout import BIAS, BYTE_STEPS, FAN, MOST_CUTS
from filbert.engines.cpu.abreast.sprigs import pack_sprigs, place_leaves, splits_in_sprigs
from filbert.engines.cpu.bound_kernel import BoundKernel, Scratch
from filbert.engines.cpu.cell_layout import LAST_KEY32, LAST_KEY64
from filbert.engines.cpu.keys import distinct, plan_cells, threshold_keys
from filbert.engines.cpu.leaves.plan import pack_leaf_values
from filbert.engines.cpu.native import kernels
from filbert.engines.cpu.plans import CACHE_LINE, PackedPlan, round_up
from filbert.engines.cpu.response.plan import plan_response
from filbert.engines.cpu.simd.shapes import LANES, MOST_ENTRIES
from filbert.engines.cpu.walk.categories import CategoricalColumn, categorical_columns
from filbert.engines.cpu.walk.layout import KEY_LANES, MOST_BLOCK_ROWS
from filbert.engines.cpu.walk.plan import plan_row_keys, word_places
from filbert.engines.symmetry import symmetric_trees
from filbert.model.ensemble import Bools, Doubles, Ensemble, Ints, Offsets, starts_of

MOST_LEAVES = 1 << 16


class Groups(NamedTuple):
    order: Offsets
    is_symmetric: bool
    step_start: Offsets
    in_sprig: Bools
    """For each node."""
    n_slots: Offsets
    """For each tree, in the Ensemble's order."""


class Cuts(NamedTuple):
    """The distinct thresholds that steps and sprigs have, in lists of up to MOST_CUTS for one word of the row."""

    list_place: Offsets
    threshold: Doubles
    cut_list: Offsets
    number: Offsets
    """In its list."""
    splits: Offsets
    of_split: Offsets
    goes_right: Bools
    """Whether a missing cell does, at each cut."""


def group_trees(ensemble: Ensemble) -> Groups:
    is_symmetric = bool(symmetric_trees(ensemble).all())
    in_sprig = np.zeros(ensemble.n_nodes, np.bool_) if is_symmetric else splits_in_sprigs(ensemble)
    n_slots = np.diff(ensemble.leaf_start - starts_of(in_sprig)[ensemble.trees.start])
    order = np.lexsort((n_slots, ensemble.trees.output))
    n_steps = (ensemble.trees.depth if is_symmetric else n_slots - 1)[order]
    step_start = starts_of(np.maximum.reduceat(n_steps, np.arange(0, len(order), LANES)))
    return Groups(order, is_symmetric, step_start, in_sprig, n_slots)


def number_nodes(ensemble: Ensemble, groups: Groups) -> tuple[Ints, Ints]:
    """Each node's slot, and its step in its group or -1."""
    return _number_levels(ensemble, groups) if groups.is_symmetric else _number_splits(ensemble, groups)


def list_cuts(ensemble: Ensemble, groups: Groups, step: Ints) -> Cuts:
    """The kernel can take up to MOST_ENTRIES lists."""
    splits = np.flatnonzero(((step >= 0) | groups.in_sprig) & (ensemble.nodes.category_set < 0))
    place, threshold = word_places(ensemble)[splits], ensemble.nodes.threshold[splits]
    # If missing cells go as some number would, as LightGBM's go as zero, one list serves both of their ways.
    column, goes_right = ensemble.nodes.column[splits], ensemble.nodes.missing_right[splits]
    keys, n_columns = threshold_keys(threshold, wide=False), len(ensemble.columns.feature)
    last_right, first_left = np.full(n_columns, -LAST_KEY64), np.full(n_columns, LAST_KEY64)
    np.maximum.at(last_right, column[goes_right], keys[goes_right])
    np.minimum.at(first_left, column[~goes_right], keys[~goes_right])
    place = np.where((last_right < first_left)[column], KEY_LANES + column, place)
    sample, of_split = distinct(place, threshold_keys(threshold, wide=True))
    place = place[sample]
    number = (np.arange(len(place)) - np.searchsorted(place, place)) % MOST_CUTS
    cut_list = np.cumsum(number == 0) - 1
    return Cuts(place[number == 0], threshold[sample], cut_list, number, splits, of_split, goes_right[sample])


def bind_abreast(ensemble: Ensemble, dtype: np.dtype[Any]) -> BoundKernel:
    nodes, cells, groups = ensemble.nodes, plan_cells(ensemble, dtype), group_trees(ensemble)
    columns, n_steps = categorical_columns(ensemble, cells.wide_keys), np.diff(groups.step_start)
    slot, step = number_nodes(ensemble, groups)
    group, lane = (part[ensemble.node_trees()] for part in np.divmod(np.argsort(groups.order), LANES))
    splits, late = np.flatnonzero(step >= 0), np.flatnonzero(step >= BYTE_STEPS)
    own_step, cuts = groups.step_start[group] + step, list_cuts(ensemble, groups, step)
    cut_list, cut = np.zeros(ensemble.n_nodes, np.int32), np.full(ensemble.n_nodes, MOST_CUTS ^ BIAS, np.int32)
    cut_list[cuts.splits], cut[cuts.splits] = cuts.cut_list[cuts.of_split], cuts.number[cuts.of_split] ^ BIAS

    steps = np.zeros((groups.step_start[-1], abreast.STEP_FIELDS, LANES), np.uint8)
    steps[:, abreast.CUT] = MOST_CUTS ^ BIAS
    steps[own_step[splits], :, lane[splits]] = np.stack([cut_list[splits], cut[splits], ~slot[splits] & 0xFF], axis=1)
    high_start = starts_of((n_steps - BYTE_STEPS).clip(0))
    high_parents = np.zeros((high_start[-1], LANES), np.uint8)
    high_parents[high_start[group[late]] + step[late] - BYTE_STEPS, lane[late]] = slot[late] >> 8
    sets = _pack_sets(columns, np.where(step < 0, -1, own_step * LANES + lane), len(steps) * LANES)

    is_leaf, leaf = nodes.column < 0, np.empty(len(ensemble.leaves.value), np.int32)
    slot_start, has_sprigs = starts_of(groups.n_slots), bool(groups.in_sprig.any())
    lanes = place_leaves(ensemble, groups.in_sprig, slot_start[ensemble.node_trees()] + slot)
    leaf[lanes.place[is_leaf]] = nodes.child[is_leaf]
    row_keys, n_lanes = plan_row_keys(ensemble, cells, columns), len(n_steps) * LANES
    response = plan_response(ensemble, dtype, by_row=ensemble.n_outputs > 1)
    scratch = Scratch(8 * row_keys.run)
    plan = abreast.Abreast(
        row_keys=row_keys,
        response=response,
        cuts=_pack_cuts(cuts, cells.wide_keys),
        sets=sets,
        is_symmetric=groups.is_symmetric,
        n_trees=ensemble.n_trees,
        tree_number=groups.order,
        output_start=np.searchsorted(ensemble.trees.output[groups.order], np.arange(ensemble.n_outputs + 1)),
        step_start=groups.step_start,
        steps=steps,
        high_start=high_start,
        high_parents=high_parents,
        slot_start=np.pad(slot_start[groups.order], (0, n_lanes - ensemble.n_trees)),
        has_sprigs=has_sprigs,
        sprig_start=lanes.start if has_sprigs else [],
        sprigs=pack_sprigs(ensemble, groups.in_sprig, lanes, cut_list, cut) if has_sprigs else [],
        leaf=leaf,
        spare_slot=len(leaf),
        leaves=pack_leaf_values(ensemble, ensemble.leaves.value[leaf], dtype),
        keys_at=scratch.take(8 * row_keys.n_words),
        ranks_at=scratch.take(MOST_ENTRIES),
        in_sets_at=scratch.take(sets.n_bytes),
        found_at=scratch.take(4 * n_lanes),
        sums_at=scratch.take(8 * MOST_BLOCK_ROWS * response.row_step),
    )
    return BoundKernel(kernels.ABREAST, PackedPlan(plan), scratch.size)


def _number_splits(ensemble: Ensemble, groups: Groups) -> tuple[Ints, Ints]:
    """All of a sprig has one slot."""
    step = np.full(ensemble.n_nodes, -1, np.int32)
    step[(ensemble.nodes.column >= 0) & ~groups.in_sprig] = _counting_up(groups.n_slots - 1)
    slot = np.zeros(ensemble.n_nodes, np.int32)
    for parents, left in ensemble.split_levels():
        slot[left], slot[left + 1] = slot[parents], np.where(step[parents] < 0, slot[parents], step[parents] + 1)
    return slot, step


def _number_levels(ensemble: Ensemble, groups: Groups) -> tuple[Ints, Ints]:
    """A slot is a place in a level, and only the first has a step. Shallower trees begin later."""
    nodes, tree = ensemble.nodes, ensemble.node_trees()
    slot = _counting_up(np.diff(ensemble.trees.start)) + 1 - (1 << nodes.depth)
    delay = np.diff(groups.step_start)[np.argsort(groups.order) // LANES] - ensemble.trees.depth
    return slot, np.where((slot == 0) & (nodes.column >= 0), delay[tree] + nodes.depth, -1)


def _counting_up(sizes: Offsets) -> Ints:
    return (np.arange(sizes.sum()) - np.repeat(starts_of(sizes)[:-1], sizes)).astype(np.int32)


def _pack_cuts(cuts: Cuts, wide: bool) -> abreast.CutLists:
    last, n_lists = LAST_KEY64 if wide else LAST_KEY32, len(cuts.list_place)
    own, keys = threshold_keys(cuts.threshold, wide), np.full((n_lists, FAN * FAN), last, "i8" if wide else "i4")
    keys[cuts.cut_list, cuts.number] = own - 1
    missing_key = np.full(n_lists, -last - 1)
    np.maximum.at(missing_key, cuts.cut_list[cuts.goes_right], own[cuts.goes_right])
    both_steps = np.hstack([keys[:, FAN - 1 :: FAN], keys]).ravel().view(np.uint8)
    return abreast.CutLists(n_lists, cuts.list_place, both_steps, missing_key)


def _pack_sets(columns: list[CategoricalColumn], bit_of_node: Offsets, n_bits: int) -> abreast.Sets:
    n_bytes, bitmaps = round_up(n_bits // 8, CACHE_LINE) * bool(columns), [np.empty(0, np.uint8)]
    for column in columns:
        has_step = bit_of_node[column.splits] >= 0
        members = np.unpackbits(column.members(np.uint8), axis=1, bitorder="little")
        bits = np.zeros((column.n_ranks, 8 * n_bytes), np.uint8)
        bits[:, bit_of_node[column.splits[has_step]]] = members[:, column.set_of_split[has_step]]
        bitmaps.append(np.packbits(bits, bitorder="little"))
    return abreast.Sets(n_bytes, np.concatenate(bitmaps))
