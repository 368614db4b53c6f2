"""Packs an Ensemble for the lockstep walk."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.engines.cpu import answers
from filbert.engines.cpu.keys import Cells, plan_cells, set_edges, threshold_keys
from filbert.engines.cpu.program import Program
from filbert.engines.cpu.simd.memory import PackedPlan, carve
from filbert.engines.cpu.walk import kernel as walk
from filbert.engines.cpu.walk.row_keys import KEY_LANES, TOP_BIT, RowKeys
from filbert.errors import EngineUnusableError
from filbert.model.ensemble import Ensemble, Offsets, ragged_take

MOST_BLOCK_ROWS = 64
BLOCK_KEY_BYTES = 1 << 16
MOST_COMPACT_FIELD = 0xFFFE
MOST_MASK_RANKS = 32
MOST_MEMBERSHIP_BITS = 1 << 33


def walk_program(ensemble: Ensemble, dtype: np.dtype[Any]) -> Program:
    row_keys, nodes = pack_nodes(ensemble, dtype)
    trees = ensemble.trees
    order = np.lexsort((trees.depth, trees.output))
    output = trees.output[order]
    place = (np.arange(len(order)) - np.searchsorted(output, output)) % walk.GROUP
    group, first = np.cumsum(place == 0) - 1, np.flatnonzero(place == 0)
    roots, tree_number = np.full((len(first), walk.GROUP), ensemble.n_nodes), np.full((len(first), walk.GROUP), -1)
    roots[group, place], tree_number[group, place] = trees.start[order], order

    block_rows = int(np.clip(BLOCK_KEY_BYTES // (8 * row_keys.n_words), 1, MOST_BLOCK_ROWS))
    sums_stride = -(-block_rows // answers.SUM_LANES) * answers.SUM_LANES
    _, keys_at, sums_at, scratch_bytes = carve(
        8 * row_keys.run, 8 * block_rows * row_keys.n_words, 8 * sums_stride * ensemble.n_outputs
    )
    values = ensemble.leaves.value[: 0 if nodes.hold_values else None]
    plan = walk.Walk(
        row_keys=row_keys,
        response=answers.plan_response(ensemble, dtype),
        nodes=nodes,
        n_trees=ensemble.n_trees,
        n_groups=len(first),
        depth=np.maximum.reduceat(trees.depth[order], first),
        output=output[first],
        roots=roots,
        tree_number=tree_number,
        leaf_width=ensemble.leaf_width,
        n_leaves=len(values) + 1,
        leaf_values=np.pad(values.T, ((0, 0), (0, 1))),
        block_rows=block_rows,
        sums_stride=sums_stride,
        keys_at=keys_at,
        sums_at=sums_at,
    )
    return Program(walk.walk_kernel, PackedPlan(plan), scratch_bytes)


def pack_nodes(ensemble: Ensemble, dtype: np.dtype[Any]) -> tuple[RowKeys, walk.Nodes]:
    """Nodes keep their numbers. One more leaf, whose value is 0, follows them."""
    cells, nodes = plan_cells(ensemble, dtype), ensemble.nodes
    run, is_leaf = -(-cells.n_columns // KEY_LANES) * KEY_LANES, nodes.column < 0
    place = np.where(is_leaf, 0, KEY_LANES + nodes.column + nodes.missing_right * run)
    distance = np.where(is_leaf, 0, nodes.child - np.arange(ensemble.n_nodes))
    key = _unsigned(threshold_keys(nodes.threshold, cells.wide_keys), cells)
    by_category = np.flatnonzero(nodes.category_set >= 0)
    edges, membership, bit_start = _rank_categories(ensemble, cells, by_category)

    compact = (
        not cells.wide_keys
        and max(KEY_LANES + 2 * run, distance.max(initial=0)) <= MOST_COMPACT_FIELD
        and all(len(column_edges) + 2 <= MOST_MASK_RANKS for column_edges in edges)
    )
    hold_values = compact and ensemble.leaf_width == 1 and answers.float32_suffices(ensemble, dtype)
    leaf_key = np.arange(len(ensemble.leaves.value) + 1)
    if hold_values:
        leaf_key = np.append(ensemble.leaves.value, 0).astype(np.float32).view(np.int32).astype(np.int64)
    key = np.append(key, 0)
    key[np.append(is_leaf, True)] = leaf_key << 32 if compact else leaf_key
    links = np.append(distance << (16 if compact else 32) | place, 0)
    if compact:
        key[by_category] = ~_bits_from(membership, bit_start) << 32
        layout, words, wide_keys = walk.COMPACT_MASKS if edges else walk.COMPACT, key | links, key[:0]
    else:
        key[by_category] = bit_start
        layout, words, wide_keys = walk.WIDE_TABLES if edges else walk.WIDE, links, key

    masks_at = KEY_LANES + 2 * run
    row_keys = RowKeys(
        cells=cells,
        n_in_place=np.logical_and.accumulate(cells.feature == np.arange(cells.n_columns)).sum()
        // KEY_LANES
        * KEY_LANES,
        run=run,
        masks_at=masks_at,
        n_words=2 * masks_at if edges else masks_at,
        n_categorical=len(edges),
        categorical=np.flatnonzero(ensemble.columns.categorical),
        edge_start=np.cumsum([0, *map(len, edges)]),
        edges=_unsigned(np.concatenate([key[:0], *edges]), cells),
        ranks_as_masks=compact,
    )
    return row_keys, walk.Nodes(layout, words, wide_keys, membership, hold_values, nodes.child if hold_values else [])


def _unsigned(keys: NDArray[np.int64], cells: Cells) -> NDArray[np.int64]:
    """What a row's word is above, unsigned, if and only if its cell reaches the key."""
    return (keys ^ TOP_BIT) - 1 if cells.wide_keys else (keys << 32) ^ TOP_BIT


def _bits_from(membership: NDArray[np.uint8], start: Offsets) -> NDArray[np.int64]:
    """At least 32 bits from each start on."""
    window = np.pad(membership, (0, 8))[start[:, None] // 8 + np.arange(8)]
    return window.view("<i8")[:, 0] >> start % 8


def _rank_categories(
    ensemble: Ensemble, cells: Cells, splits: Offsets
) -> tuple[list[NDArray[np.int64]], NDArray[np.uint8], Offsets]:
    """Each categorical column's edges, the membership bits, and where the bits of each given split start."""
    set_start, edge_keys = set_edges(ensemble, cells.wide_keys)
    split_column, split_set = ensemble.nodes.column[splits], ensemble.nodes.category_set[splits]
    by_column = np.argsort(split_column, kind="stable")
    column_edges, membership, n_bits = [], [np.array([0b10], np.uint8)], 8
    bit_start = np.empty(len(splits), np.int64)
    for group in np.split(by_column, np.unique(split_column[by_column], return_index=True)[1])[1:]:
        sets, set_of_split = np.unique(split_set[group], return_inverse=True)
        start, items = ragged_take(set_start, sets)
        edges, edge_rank = np.unique(edge_keys[items], return_inverse=True)
        n_ranks = len(edges) + 2
        bit_start[group] = n_bits + set_of_split * n_ranks
        n_bits += -(-len(sets) * n_ranks // 8) * 8
        if n_bits > MOST_MEMBERSHIP_BITS:
            raise EngineUnusableError("the model's category sets need more than the cpu engine's 1 GiB")
        flips = np.zeros((len(sets), n_ranks), np.bool_)
        flips[np.repeat(np.arange(len(sets)), np.diff(start)), edge_rank + 1] = True
        flips[:, -1] = True
        membership.append(np.packbits(np.logical_xor.accumulate(flips, axis=1, out=flips), bitorder="little"))
        column_edges.append(edges)
    return column_edges, np.concatenate(membership), bit_start
