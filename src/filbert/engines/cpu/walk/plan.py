"""Packs an Ensemble for the lockstep walk."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from filbert.engines.cpu.bound_kernel import BoundKernel, Scratch
from filbert.engines.cpu.cell_layout import CellLayout
from filbert.engines.cpu.keys import plan_cells, threshold_keys
from filbert.engines.cpu.leaves.layout import GROUP
from filbert.engines.cpu.leaves.plan import pack_leaf_values
from filbert.engines.cpu.native import kernels
from filbert.engines.cpu.plans import PackedPlan, round_up
from filbert.engines.cpu.response.layout import SUM_LANES
from filbert.engines.cpu.response.plan import float32_suffices, plan_response
from filbert.engines.cpu.walk import layout as walk
from filbert.engines.cpu.walk.categories import SETS_A_MASK, CategoricalColumn, categorical_columns
from filbert.engines.cpu.walk.layout import KEY_LANES, MOST_BLOCK_ROWS, TOP_BIT, RowKeys
from filbert.model.ensemble import Doubles, Ensemble, Ints, Offsets, starts_of

BLOCK_KEY_BYTES = 1 << 16
CACHED_NODE_BYTES = 3 << 17
MOST_COMPACT_FIELD = 0xFFFE
_SPREADS = 1.6
"""The largest of twelve draws lies about so many standard deviations above the mean."""


class _Groups(NamedTuple):
    """Trees that descend together. The fields are those of `walk.Walk`."""

    depth: Ints
    likely_depth: Ints
    output: Ints
    roots: Offsets
    tree_number: Offsets


def bind_walk(ensemble: Ensemble, dtype: np.dtype[Any]) -> BoundKernel:
    row_keys, nodes = pack_nodes(ensemble, dtype)
    groups = _group_trees(ensemble)
    block_rows = int(np.clip(BLOCK_KEY_BYTES // (8 * row_keys.n_words), 1, MOST_BLOCK_ROWS))
    # A lone row fills more lanes with its outputs than with rows.
    response = plan_response(ensemble, dtype, by_row=ensemble.n_outputs > 1)
    scratch = Scratch(8 * row_keys.run)
    values = ensemble.leaves.value[:0] if nodes.hold_values else ensemble.leaves.value
    plan = walk.Walk(
        row_keys=row_keys,
        response=response,
        nodes=nodes,
        n_trees=ensemble.n_trees,
        n_groups=len(groups.roots),
        takes_turns=takes_turns(nodes, groups),
        depth=groups.depth,
        likely_depth=groups.likely_depth,
        output=groups.output,
        roots=groups.roots,
        tree_number=groups.tree_number,
        leaves=pack_leaf_values(ensemble, values, dtype),
        block_rows=block_rows,
        keys_at=scratch.take(8 * block_rows * row_keys.n_words),
        sums_at=scratch.take(8 * round_up(block_rows, SUM_LANES) * response.row_step),
    )
    return BoundKernel(kernels.WALK, PackedPlan(plan), scratch.size)


def takes_turns(nodes: walk.WalkNodes, groups: _Groups) -> bool:
    """Groups with few trees do better to fill their places with rows."""
    is_cached = 8 * (len(nodes.words) + len(nodes.wide_keys)) <= CACHED_NODE_BYTES
    return not is_cached and (groups.tree_number >= 0).mean() >= 2 / 3


def pack_nodes(ensemble: Ensemble, dtype: np.dtype[Any]) -> tuple[RowKeys, walk.WalkNodes]:
    """Nodes keep their numbers. A spare leaf, whose value is 0, follows them."""
    cells = plan_cells(ensemble, dtype)
    run = round_up(cells.n_columns, KEY_LANES)
    place, distance = _places_and_distances(ensemble)
    columns = categorical_columns(ensemble, cells.wide_keys)
    mask_start = KEY_LANES + 2 * run + starts_of([column.n_masks for column in columns])
    compact = (
        not cells.wide_keys
        and max(mask_start[-1], distance.max()) <= MOST_COMPACT_FIELD
        # Staging a mask costs about half of what it saves at each step.
        and mask_start[-1] - mask_start[0] <= len(columns) + 2 * ensemble.trees.depth.sum()
    )
    if compact:
        hold_values = ensemble.leaf_width == 1 and float32_suffices(ensemble, dtype)
        nodes = _compact_nodes(ensemble, cells, columns, mask_start, (place, distance), hold_values)
    else:
        nodes = _wide_nodes(ensemble, cells, columns, distance << 32 | place)
    return plan_row_keys(ensemble, cells, columns, mask_start if compact else None), nodes


def _group_trees(ensemble: Ensemble) -> _Groups:
    """A group adds to one output. Its trees are of like depth, since all wait for the deepest."""
    trees = ensemble.trees
    order = np.lexsort((trees.depth, trees.output))
    output = trees.output[order]
    slot = (np.arange(len(order)) - np.searchsorted(output, output)) % GROUP
    group = np.cumsum(slot == 0) - 1
    first_tree = np.flatnonzero(slot == 0)

    shape, spare_leaf = (len(first_tree), GROUP), ensemble.n_nodes
    roots = np.full(shape, spare_leaf)
    roots[group, slot] = trees.start[order]
    tree_number = np.full(shape, -1)
    tree_number[group, slot] = order
    depth = np.maximum.reduceat(trees.depth[order], first_tree)
    likely_depth = np.bincount(group, longest_walks(ensemble)[order] - 1) / np.bincount(group)
    return _Groups(depth, likely_depth.astype(np.int32), output[first_tree], roots, tree_number)


def longest_walks(ensemble: Ensemble) -> Doubles:
    """Per tree, about the longest of a GROUP of walks like its own, which the others wait for."""
    nodes, first_leaves = ensemble.nodes, ensemble.leaf_start[:-1]
    guess = 1.5 * np.log2(np.diff(ensemble.leaf_start)) + 1
    if nodes.weight is None:
        return guess
    weight, depth = nodes.weight[nodes.column < 0], nodes.depth[nodes.column < 0].astype(np.float64)
    with np.errstate(all="ignore"):
        total, first, second = (np.add.reduceat(weight * depth**power, first_leaves) for power in range(3))
        mean = first / total
        longest = mean + _SPREADS * np.sqrt(abs(second / total - mean**2)) + 1
    return np.where(longest >= 1, longest, guess)


def word_places(ensemble: Ensemble) -> Offsets:
    """Per node, which of the row's words it reads."""
    nodes, run = ensemble.nodes, round_up(len(ensemble.columns.feature), KEY_LANES)
    return np.where(nodes.column < 0, 0, KEY_LANES + nodes.column + nodes.missing_right * run)


def _places_and_distances(ensemble: Ensemble) -> tuple[Offsets, Offsets]:
    """Per node and the spare leaf: its word's place, and how far on its left child is."""
    distance = np.where(ensemble.nodes.column < 0, 0, ensemble.nodes.child - np.arange(ensemble.n_nodes))
    return np.append(word_places(ensemble), 0), np.append(distance, 0)


def _compact_nodes(
    ensemble: Ensemble,
    cells: CellLayout,
    columns: list[CategoricalColumn],
    mask_start: Offsets,
    links: tuple[Offsets, Offsets],
    hold_values: bool,
) -> walk.WalkNodes:
    leaf_payloads, (place, distance) = _leaf_value_bits(ensemble) if hold_values else _leaf_indexes(ensemble), links
    payloads = _node_payloads(ensemble, cells, leaf_payloads << 32)
    for column, first_mask in zip(columns, mask_start[:-1], strict=True):
        mask, bit = np.divmod(column.set_of_split, SETS_A_MASK)
        place[column.splits], payloads[column.splits] = first_mask + mask, 1 << (32 + bit)
    return walk.WalkNodes(
        layout=walk.COMPACT_MASKS if columns else walk.COMPACT,
        words=payloads | distance << 16 | place,
        wide_keys=[],
        membership=[],
        hold_values=hold_values,
        leaf=ensemble.nodes.child if hold_values else [],
    )


def _wide_nodes(
    ensemble: Ensemble, cells: CellLayout, columns: list[CategoricalColumn], links: NDArray[np.int64]
) -> walk.WalkNodes:
    payloads = _node_payloads(ensemble, cells, _leaf_indexes(ensemble))
    # A numeric split looks up its own outcome, in the first two bits.
    membership, n_bytes = [np.array([0b10], np.uint8)], 1
    for column in columns:
        by_set = np.unpackbits(column.members(np.uint8).T, axis=0, count=len(column.takes_missing), bitorder="little")
        payloads[column.splits] = 8 * n_bytes + column.set_of_split * column.n_ranks
        membership.append(np.packbits(by_set, bitorder="little"))
        n_bytes += len(membership[-1])
    return walk.WalkNodes(
        layout=walk.WIDE_TABLES if columns else walk.WIDE,
        words=links,
        wide_keys=payloads,
        membership=np.concatenate(membership),
        hold_values=False,
        leaf=[],
    )


def _node_payloads(ensemble: Ensemble, cells: CellLayout, leaf_payloads: NDArray[np.int64]) -> NDArray[np.int64]:
    """What each node holds beside its link: a split its threshold, a leaf what is given for it."""
    nodes = ensemble.nodes
    payloads = np.append(_unsigned(threshold_keys(nodes.threshold, cells.wide_keys), cells), 0)
    payloads[np.append(nodes.column < 0, True)] = leaf_payloads
    return payloads


def _leaf_indexes(ensemble: Ensemble) -> NDArray[np.int64]:
    """Per leaf and the spare one, its index."""
    return np.arange(len(ensemble.leaves.value) + 1)


def _leaf_value_bits(ensemble: Ensemble) -> NDArray[np.int64]:
    """Per leaf and the spare one, the bits of its value as a float32."""
    return np.append(ensemble.leaves.value, 0).astype(np.float32).view(np.int32).astype(np.int64)


def plan_row_keys(
    ensemble: Ensemble, cells: CellLayout, columns: list[CategoricalColumn], mask_start: Offsets | None = None
) -> RowKeys:
    """With no places for masks of sets, a category's word is its rank."""
    run = round_up(cells.n_columns, KEY_LANES)
    mask_start = np.array([KEY_LANES + 2 * run]) if mask_start is None else mask_start
    column_edges, ranks_as_masks = [column.edges for column in columns], len(mask_start) > 1
    # Masks are staged a vector at a time, and so past their end.
    masks_at = round_up(mask_start[-1] + (KEY_LANES - 1) * ranks_as_masks, KEY_LANES)
    # Inverted, because a row goes right when its mask leaves nothing of the node's word.
    set_masks = [~column.members(np.uint32).ravel() for column in columns if ranks_as_masks]
    n_leading = np.logical_and.accumulate(cells.feature == np.arange(cells.n_columns)).sum()
    return RowKeys(
        cells=cells,
        n_in_place=n_leading // KEY_LANES * KEY_LANES,
        run=run,
        masks_at=masks_at,
        n_words=2 * masks_at if column_edges else masks_at,
        n_categorical=len(column_edges),
        categorical=[ensemble.nodes.column[column.splits[0]] for column in columns],
        edge_start=np.cumsum([0, *map(len, column_edges)]),
        edges=_unsigned(np.concatenate([np.empty(0, np.int64), *column_edges]), cells),
        ranks_as_masks=ranks_as_masks,
        mask_start=mask_start,
        set_masks=np.concatenate([np.empty(0, np.uint32), *set_masks]).view(np.int32),
    )


def _unsigned(keys: NDArray[np.int64], cells: CellLayout) -> NDArray[np.int64]:
    """What a row's word is above, unsigned, if and only if its cell reaches the key."""
    return (keys ^ TOP_BIT) - 1 if cells.wide_keys else (keys << 32) ^ TOP_BIT
