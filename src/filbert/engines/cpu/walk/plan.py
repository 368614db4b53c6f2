"""Packs an Ensemble for the lockstep walk."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from filbert.engines.cpu.keys import Cells, plan_cells, set_edges, threshold_keys
from filbert.engines.cpu.native import kernels
from filbert.engines.cpu.plans import PackedPlan, carve
from filbert.engines.cpu.program import Program
from filbert.engines.cpu.response.plan import SUM_LANES, float32_suffices, plan_response
from filbert.engines.cpu.walk import layout as walk
from filbert.engines.cpu.walk.layout import KEY_LANES, TOP_BIT, RowKeys
from filbert.errors import EngineUnusableError
from filbert.model.ensemble import Ensemble, Ints, Offsets, ragged_take

MOST_BLOCK_ROWS = 64
BLOCK_KEY_BYTES = 1 << 16
MOST_COMPACT_FIELD = 0xFFFE
MOST_MASK_RANKS = 32
MOST_MEMBERSHIP_BITS = 1 << 33


class _Groups(NamedTuple):
    """Trees that descend together. The fields are those of `walk.Walk`."""

    depth: Ints
    output: Ints
    roots: Offsets
    tree_number: Offsets


class _Categories(NamedTuple):
    """The categorical splits, as a membership bit for each rank of their column."""

    splits: Offsets
    bit_start: Offsets
    """Per split, where its bits start in `membership`."""
    membership: NDArray[np.uint8]
    column_edges: list[NDArray[np.int64]]
    """Per categorical column, the ascending keys of all its sets' edges."""


def walk_program(ensemble: Ensemble, dtype: np.dtype[Any]) -> Program:
    row_keys, nodes = pack_nodes(ensemble, dtype)
    groups = _group_trees(ensemble)
    block_rows = int(np.clip(BLOCK_KEY_BYTES // (8 * row_keys.n_words), 1, MOST_BLOCK_ROWS))
    sums_stride = _round_up(block_rows, SUM_LANES)
    gathered_bytes = 8 * row_keys.run
    keys_bytes = 8 * block_rows * row_keys.n_words
    sums_bytes = 8 * sums_stride * ensemble.n_outputs
    _, keys_at, sums_at, scratch_bytes = carve(gathered_bytes, keys_bytes, sums_bytes)

    values = ensemble.leaves.value[:0] if nodes.hold_values else ensemble.leaves.value
    plan = walk.Walk(
        row_keys=row_keys,
        response=plan_response(ensemble, dtype),
        nodes=nodes,
        n_trees=ensemble.n_trees,
        n_groups=len(groups.roots),
        depth=groups.depth,
        output=groups.output,
        roots=groups.roots,
        tree_number=groups.tree_number,
        leaf_width=ensemble.leaf_width,
        n_leaves=len(values) + 1,
        leaf_values=np.pad(values.T, ((0, 0), (0, 1))),
        block_rows=block_rows,
        sums_stride=sums_stride,
        keys_at=keys_at,
        sums_at=sums_at,
    )
    return Program(kernels.WALK, PackedPlan(plan), scratch_bytes)


def pack_nodes(ensemble: Ensemble, dtype: np.dtype[Any]) -> tuple[RowKeys, walk.Nodes]:
    """Nodes keep their numbers. A spare leaf, whose value is 0, follows them."""
    cells = plan_cells(ensemble, dtype)
    run = _round_up(cells.n_columns, KEY_LANES)
    place, distance = _places_and_distances(ensemble, run)
    categories = _rank_categories(ensemble, cells)
    compact = (
        not cells.wide_keys
        and max(KEY_LANES + 2 * run, distance.max()) <= MOST_COMPACT_FIELD
        and all(_n_ranks(edges) <= MOST_MASK_RANKS for edges in categories.column_edges)
    )
    if compact:
        hold_values = ensemble.leaf_width == 1 and float32_suffices(ensemble, dtype)
        nodes = _compact_nodes(ensemble, cells, categories, distance << 16 | place, hold_values)
    else:
        nodes = _wide_nodes(ensemble, cells, categories, distance << 32 | place)
    return _plan_row_keys(ensemble, cells, run, categories.column_edges, ranks_as_masks=compact), nodes


def _group_trees(ensemble: Ensemble) -> _Groups:
    """A group adds to one output. Its trees are of like depth, since all wait for the deepest."""
    trees = ensemble.trees
    order = np.lexsort((trees.depth, trees.output))
    output = trees.output[order]
    slot = (np.arange(len(order)) - np.searchsorted(output, output)) % walk.GROUP
    group = np.cumsum(slot == 0) - 1
    first_tree = np.flatnonzero(slot == 0)

    shape, spare_leaf = (len(first_tree), walk.GROUP), ensemble.n_nodes
    roots = np.full(shape, spare_leaf)
    roots[group, slot] = trees.start[order]
    tree_number = np.full(shape, -1)
    tree_number[group, slot] = order
    return _Groups(np.maximum.reduceat(trees.depth[order], first_tree), output[first_tree], roots, tree_number)


def _places_and_distances(ensemble: Ensemble, run: int) -> tuple[Offsets, Offsets]:
    """Per node and the spare leaf: which of the row's words it reads, and how far on its left child is."""
    nodes = ensemble.nodes
    is_leaf = nodes.column < 0
    place = np.where(is_leaf, 0, KEY_LANES + nodes.column + nodes.missing_right * run)
    distance = np.where(is_leaf, 0, nodes.child - np.arange(ensemble.n_nodes))
    return np.append(place, 0), np.append(distance, 0)


def _compact_nodes(
    ensemble: Ensemble, cells: Cells, categories: _Categories, links: NDArray[np.int64], hold_values: bool
) -> walk.Nodes:
    leaf_payloads = _leaf_value_bits(ensemble) if hold_values else _leaf_indexes(ensemble)
    # Inverted, because a row goes right when its mask leaves nothing of the node's word.
    set_masks = ~_bits_from(categories.membership, categories.bit_start)
    payloads = _node_payloads(ensemble, cells, categories.splits, set_masks << 32, leaf_payloads << 32)
    return walk.Nodes(
        layout=walk.COMPACT_MASKS if categories.column_edges else walk.COMPACT,
        words=payloads | links,
        wide_keys=np.empty(0, np.int64),
        membership=categories.membership,
        hold_values=hold_values,
        leaf=ensemble.nodes.child if hold_values else [],
    )


def _wide_nodes(ensemble: Ensemble, cells: Cells, categories: _Categories, links: NDArray[np.int64]) -> walk.Nodes:
    return walk.Nodes(
        layout=walk.WIDE_TABLES if categories.column_edges else walk.WIDE,
        words=links,
        wide_keys=_node_payloads(ensemble, cells, categories.splits, categories.bit_start, _leaf_indexes(ensemble)),
        membership=categories.membership,
        hold_values=False,
        leaf=[],
    )


def _node_payloads(
    ensemble: Ensemble,
    cells: Cells,
    categorical_splits: Offsets,
    set_payloads: NDArray[np.int64],
    leaf_payloads: NDArray[np.int64],
) -> NDArray[np.int64]:
    """What each node holds beside its link: a numeric split its threshold, the others what is given for them."""
    nodes = ensemble.nodes
    payloads = np.append(_unsigned(threshold_keys(nodes.threshold, cells.wide_keys), cells), 0)
    payloads[np.append(nodes.column < 0, True)] = leaf_payloads
    payloads[categorical_splits] = set_payloads
    return payloads


def _leaf_indexes(ensemble: Ensemble) -> NDArray[np.int64]:
    """Per leaf and the spare one, its index."""
    return np.arange(len(ensemble.leaves.value) + 1)


def _leaf_value_bits(ensemble: Ensemble) -> NDArray[np.int64]:
    """Per leaf and the spare one, the bits of its value as a float32."""
    return np.append(ensemble.leaves.value, 0).astype(np.float32).view(np.int32).astype(np.int64)


def _plan_row_keys(
    ensemble: Ensemble, cells: Cells, run: int, column_edges: list[NDArray[np.int64]], ranks_as_masks: bool
) -> RowKeys:
    masks_at = KEY_LANES + 2 * run
    n_leading = np.logical_and.accumulate(cells.feature == np.arange(cells.n_columns)).sum()
    return RowKeys(
        cells=cells,
        n_in_place=n_leading // KEY_LANES * KEY_LANES,
        run=run,
        masks_at=masks_at,
        n_words=2 * masks_at if column_edges else masks_at,
        n_categorical=len(column_edges),
        categorical=np.flatnonzero(ensemble.columns.categorical),
        edge_start=np.cumsum([0, *map(len, column_edges)]),
        edges=_unsigned(np.concatenate([np.empty(0, np.int64), *column_edges]), cells),
        ranks_as_masks=ranks_as_masks,
    )


def _unsigned(keys: NDArray[np.int64], cells: Cells) -> NDArray[np.int64]:
    """What a row's word is above, unsigned, if and only if its cell reaches the key."""
    return (keys ^ TOP_BIT) - 1 if cells.wide_keys else (keys << 32) ^ TOP_BIT


def _bits_from(membership: NDArray[np.uint8], start: Offsets) -> NDArray[np.int64]:
    """At least 32 bits from each start on."""
    window = np.pad(membership, (0, 8))[start[:, None] // 8 + np.arange(8)]
    return window.view("<i8")[:, 0] >> start % 8


def _rank_categories(ensemble: Ensemble, cells: Cells) -> _Categories:
    splits = np.flatnonzero(ensemble.nodes.category_set >= 0)
    split_set = ensemble.nodes.category_set[splits]
    set_start, edge_keys = set_edges(ensemble, cells.wide_keys)
    bit_start = np.empty(len(splits), np.int64)
    column_edges = []
    # A numeric split looks up its own outcome, in the first two bits.
    membership, n_bits = [np.array([0b10], np.uint8)], 8
    for on_column in _splits_by_column(ensemble.nodes.column[splits]):
        sets, set_of_split = np.unique(split_set[on_column], return_inverse=True)
        edge_start, picked_edges = ragged_take(set_start, sets)
        edges, edge_rank = np.unique(edge_keys[picked_edges], return_inverse=True)
        n_ranks = _n_ranks(edges)
        bit_start[on_column] = n_bits + set_of_split * n_ranks
        n_bits += _round_up(len(sets) * n_ranks, 8)
        if n_bits > MOST_MEMBERSHIP_BITS:
            raise EngineUnusableError("the model's category sets need more than the cpu engine's 1 GiB")
        membership.append(_membership_bits(edge_start, edge_rank, n_ranks))
        column_edges.append(edges)
    return _Categories(splits, bit_start, np.concatenate(membership), column_edges)


def _splits_by_column(split_column: Ints) -> list[Offsets]:
    """For each distinct column in ascending order, where in `split_column` it occurs."""
    order = np.argsort(split_column, kind="stable")
    _, column_start = np.unique(split_column[order], return_index=True)
    return np.split(order, column_start)[1:]


def _n_ranks(edges: NDArray[np.int64]) -> int:
    """A category reaches from none to all of the edges. One more rank is for missing values that go right."""
    return len(edges) + 2


def _membership_bits(edge_start: Offsets, edge_rank: Offsets, n_ranks: int) -> NDArray[np.uint8]:
    """Set after set, a bit for each rank. Membership flips at each of the set's edges, and on for the last rank."""
    n_sets = len(edge_start) - 1
    edge_set = np.repeat(np.arange(n_sets), np.diff(edge_start))
    flips = np.zeros((n_sets, n_ranks), np.bool_)
    flips[edge_set, edge_rank + 1] = True
    flips[:, -1] = True
    return np.packbits(np.logical_xor.accumulate(flips, axis=1, out=flips), bitorder="little")


def _round_up(n: int, multiple: int) -> int:
    return -(-n // multiple) * multiple
