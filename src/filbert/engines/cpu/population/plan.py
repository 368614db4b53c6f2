"""Packs an Ensemble and its Population for their kernel."""

from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from filbert.engines.cpu.bound_kernel import BoundKernel
from filbert.engines.cpu.conditions import layout as conditions
from filbert.engines.cpu.conditions.plan import plan_conditions
from filbert.engines.cpu.native import kernels
from filbert.engines.cpu.plans import PackedPlan, address_of, aligned_zeros, carve, round_up
from filbert.engines.cpu.population.layout import MOST_AHEAD, SEARCHED, WORD_BITS, Shares
from filbert.engines.cpu.simd.shapes import BROAD_ROWS, NARROW_ROWS
from filbert.model.ensemble import Bools, Doubles, Ensemble, Ints, Offsets, ragged_take, starts_of
from filbert.model.population import LeafPaths, Population, shapley_weights

MOST_TABLE_BYTES, SMALL_TABLE_BYTES = 1 << 29, 1 << 27
"""Of a model. Past the second, a leaf gets a table only if that is at most SPARSENESS times as long as its list."""
SPARSENESS = 4
MOST_BLOCK_BYTES = 1 << 24
"""Of a thread's credits and bitmaps. The longer a block, the less often tables are read from memory."""
_BLOCK_CELLS, _SAMPLED_LEAVES = 1 << 19, 1000


class _Bulk(NamedTuple):
    """What the plans for both dtypes of rows share."""

    table_start: Offsets
    """For each leaf. Its table may be empty."""
    tables: Doubles
    values: Doubles
    order: Offsets
    """The leaves that the kernel visits."""
    words: NDArray[np.uint16]
    counts: Ints
    """Of those that have no table, in that order, so that memory is read in one sweep."""


_BULKS: WeakKeyDictionary[Population, _Bulk] = WeakKeyDictionary()


def bind_population(ensemble: Ensemble, dtype: np.dtype[Any]) -> BoundKernel:
    population, paths, nodes = ensemble.population, LeafPaths(ensemble), ensemble.nodes
    assert population is not None
    bulk = _BULKS.get(population) or _BULKS.setdefault(population, _bulk(ensemble, population, paths))
    order = bulk.order
    has_table, is_kept = np.diff(bulk.table_start)[order] > 0, np.isin(np.arange(len(paths.node)), order)
    n_patterns = np.where(has_table, 0, population.n_patterns[order])

    inner, condition = np.flatnonzero(nodes.column >= 0), np.zeros(ensemble.n_nodes, np.int32)
    [(conditions_plan, condition[inner])] = plan_conditions(ensemble, dtype, [inner])
    n_conditions = conditions_plan.cut_start[-1] + conditions_plan.n_sets
    (leaf, node), first_word = paths.edges(), np.zeros(len(paths.node), np.int32)
    leaf, node = leaf[is_kept[leaf]], node[is_kept[leaf]]
    first_word[order] = (word_ends := starts_of(paths.n_words[order]))[:-1]
    split, (word, bit) = paths.routes.parent[node], np.divmod(paths.routes.place[node], WORD_BITS)
    word += first_word[leaf]
    edges = np.column_stack([2 * condition[split] + node - nodes.child[split], 1 << bit])

    used_feature, n_outputs = np.unique(ensemble.columns.feature), ensemble.n_outputs
    n_players, (own_start, own) = paths.n_players[order], ragged_take(paths.player_start, order)
    credit_start = starts_of(round_up(n_players, 2))
    players, unpadded = (
        np.full(credit_start[-1], len(used_feature)),
        np.repeat((credit_start - own_start)[:-1], n_players),
    )
    players[unpadded + np.arange(len(own))] = used_feature.searchsorted(paths.features[own])
    credits = players * n_outputs + np.repeat(paths.output[order], np.diff(credit_start))
    starts = np.where(has_table, bulk.table_start[order], starts_of(n_patterns * paths.n_words[order])[:-1])
    integers = n_players, word_ends[:-1], credit_start[:-1], starts, n_patterns, starts_of(n_patterns)[:-1]

    row_bytes, most_words = 8 * (len(used_feature) + 1) * n_outputs, int(paths.n_words.max(initial=1))
    block_rows = min(BROAD_ROWS, max(1, MOST_BLOCK_BYTES // (row_bytes + n_conditions // 4)))
    bitmap_rows = round_up(block_rows, NARROW_ROWS)
    _, *places, scratch_bytes = carve(
        conditions.TILE_BYTES,
        conditions_plan.n_cut_lists * NARROW_ROWS,
        8 * (n_conditions + conditions.SPARE_BITMAPS),
        2 * n_conditions * bitmap_rows // 8,
        4 * (MOST_AHEAD + 1) * most_words * bitmap_rows,
        8 * block_rows * most_words * WORD_BITS,
        block_rows * row_bytes,
    )
    plan = Shares(
        conditions=conditions_plan,
        n_conditions=n_conditions,
        n_tables=has_table.sum(),
        n_leaves=len(order),
        leaf_width=ensemble.leaf_width,
        integers=np.column_stack(integers),
        edge_start=starts_of(np.bincount(word, minlength=word_ends[-1])),
        edges=edges[np.argsort(word, kind="stable")],
        credits=credits,
        values=bulk.values[order],
        tables=address_of(bulk.tables, np.float64),
        words=address_of(bulk.words, np.uint16),
        counts=address_of(bulk.counts, np.int32),
        weights=np.stack(shapley_weights(paths.most_players), axis=-1),
        most_players=paths.most_players,
        most_words=most_words,
        byte_bits=np.arange(256)[:, None] >> np.arange(8) & 1,
        row_bits=1 << np.arange(WORD_BITS),
        row_entries=np.arange(block_rows) * most_words * WORD_BITS,
        n_outputs=n_outputs,
        n_used=len(used_feature),
        used_feature=used_feature,
        bias=paths.mean_margin(population),
        block_rows=block_rows,
        **dict(zip(Shares._fields[-len(places) :], places, strict=True)),
    )
    return BoundKernel(kernels.SHARES, PackedPlan(plan), scratch_bytes)


def _bulk(ensemble: Ensemble, population: Population, paths: LeafPaths) -> _Bulk:
    divisors = ensemble.response.divisor[paths.output[:, None] + np.arange(ensemble.leaf_width)] * population.n_rows
    values = _less_the_commonest(ensemble.leaves.value) / divisors
    is_tabled = _choose_tabled(population, paths, values.any(axis=1))
    host, scale = np.arange(len(values)), np.ones(len(values))
    if ensemble.leaf_width == 1:
        host = _hosts(ensemble, paths, is_tabled)
        is_tabled = is_tabled[host]
        scale, values = values[:, 0], np.where(is_tabled[:, None], 1, values)
    is_guest, widths = host != np.arange(len(host)), np.where(is_tabled, paths.n_players, 0)
    table_start, (word_start, count_start) = starts_of((widths << widths) * ~is_guest), paths.starts(population)
    tables = aligned_zeros(table_start[-1], np.float64)
    for n_players in np.unique(widths[is_tabled]).tolist():
        alike, step = np.flatnonzero(widths == n_players), max(1, _BLOCK_CELLS // (n_players << n_players))
        for leaves in np.split(alike, range(step, len(alike), step)):
            start, counted = ragged_take(count_start, leaves)
            counts, own = np.zeros((1 << n_players, len(leaves))), np.repeat(np.arange(len(leaves)), np.diff(start))
            counts[population.words[ragged_take(word_start, leaves)[1]], own] = population.counts[counted]
            shares = (_shares(counts, n_players) * scale[leaves]).transpose(2, 0, 1).copy()
            shares[is_guest[leaves]] = np.roll(shares[is_guest[leaves]], len(counts) // 2, axis=1)
            for at, own_shares in zip(host[leaves].tolist(), shares, strict=True):
                table = tables[table_start[at] : table_start[at + 1]].reshape(-1, len(counts), widths[at])
                table[..., :n_players] += own_shares
    order = np.lexsort((ensemble.nodes.depth[paths.node], paths.n_players, paths.output, ~is_tabled))
    order = order[((paths.n_players > 0) & ~is_guest & values.any(axis=1))[order]]
    listed = order[~is_tabled[order]]
    lists = _runs_of(population.words, word_start, listed), _runs_of(population.counts, count_start, listed)
    return _Bulk(table_start, tables, values, order, *lists)


def _runs_of(cells: NDArray[Any], start: Offsets, leaves: Offsets) -> NDArray[Any]:
    """With room after the last. An index for each cell would take more memory than the cells do."""
    runs = map(slice, start[leaves].tolist(), start[leaves + 1].tolist())
    return np.concatenate([*map(cells.__getitem__, runs), np.zeros(SEARCHED, cells.dtype)])


def _less_the_commonest(values: Doubles) -> Doubles:
    """A constant has no shares. In full trees of two classes, this leaves half the leaves at zero, to be skipped."""
    if values.shape[1] == 1:
        return values
    distinct, counts = np.unique(values[:: 1 + len(values) // _SAMPLED_LEAVES], axis=0, return_counts=True)
    return values - distinct[counts.argmax()] if counts.max(initial=0) > 1 else values


def _choose_tabled(population: Population, paths: LeafPaths, has_value: Bools) -> Bools:
    """First the leaves where a table saves most for its size."""
    n_entries = np.exp2(np.minimum(paths.n_players, WORD_BITS))
    sparseness, is_tabled = n_entries / population.n_patterns, np.zeros(len(n_entries), np.bool_)
    best = np.flatnonzero((paths.n_players > 0) & (paths.n_players <= WORD_BITS) & has_value)
    best = best[np.argsort(sparseness[best], kind="stable")]
    spent = 8 * population.n_forests * np.cumsum((n_entries * paths.n_players)[best])
    is_tabled[best] = spent <= np.where(sparseness[best] <= SPARSENESS, MOST_TABLE_BYTES, SMALL_TABLE_BYTES)
    return is_tabled


def _hosts(ensemble: Ensemble, paths: LeafPaths, is_tabled: Bools) -> Offsets:
    """A leaf can lodge with one that it parts from at its last split, if that has the first test of its player, and the
    other tests no player so far again. Its patterns are then the other's low bits, with the last of them flipped.

    Each goes to the deepest such leaf, which therefore goes nowhere itself.
    """
    nodes, routes, n_leaves = ensemble.nodes, paths.routes, len(is_tabled)
    best = nodes.depth[paths.node].astype(np.int64) * n_leaves + np.arange(n_leaves)
    climbing = np.array([best, paths.node, paths.n_players])[:, is_tabled]
    while (climbing := climbing[:, routes.parent[climbing[1]] >= 0]).size:
        rank, node, lowest_place = climbing
        sibling = 2 * nodes.child[routes.parent[node]] + 1 - node
        fits = (nodes.column[sibling] < 0) & (routes.previous[node] < 0) & (routes.place[node] < lowest_place)
        np.maximum.at(best, nodes.child[sibling[fits]], rank[fits])
        climbing[1:] = routes.parent[node], np.minimum(lowest_place, routes.place[node])
    return best % max(1, n_leaves)


def _shares(counts: Doubles, n_players: int) -> Doubles:
    """(a row's pattern, players, leaves), for the (patterns, leaves) of the population.

    A player gains from the patterns that reach the leaf with the row's, less those that would if the row failed it too.
    """
    patterns, bits = np.arange(len(counts))[:, None], 1 << np.arange(n_players)
    is_failed = patterns & bits > 0
    n_failed, (gain, loss) = is_failed.sum(axis=1), shapley_weights(n_players)
    # By their number of bits, the patterns within each one. Those within its complement reach the leaf with it.
    within = (n_failed == np.arange(n_players + 1)[:, None])[..., None] * counts
    for bit in bits:
        halves = within.reshape(-1, 2, bit * counts.shape[1])
        halves[:, 1] += halves[:, 0]
    gained, gained_anyway, lost = (
        np.einsum("apl,pa->pl", within[:, ::-1], weights)
        for weights in (gain[n_failed], gain[n_failed - 1], loss[n_failed])
    )
    return np.where(is_failed[..., None], -lost[:, None], gained[:, None] - gained_anyway[patterns | bits])
