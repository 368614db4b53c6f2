"""Finds a forest's distinct conditions, and packs them as cut lists."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from filbert.engines.cpu.conditions.layout import FEWEST_LEVELS, MOST_CUTS, SETS_A_WORD, Conditions, TabledSets
from filbert.engines.cpu.keys import (
    LAST_KEY32,
    LAST_KEY64,
    CellLayout,
    distinct,
    plan_cells,
    set_edges,
    sets_by_rank,
    threshold_keys,
)
from filbert.engines.cpu.simd.shapes import CHUNK_BYTES, PERMUTES_WORDS, SPAN, pack_chunks
from filbert.model.ensemble import Bools, Ensemble, Ints, Offsets, ragged_take

TABLED_SET_EDGES = 10
"""A tabled set takes as long as a listed one with this many edges."""
_TABLE_BITS_AN_EDGE = 256
"""Keeps tables in proportion to the model, where a column has very many categories."""

_Edges = tuple[Offsets, NDArray[np.int64]]


class _Cuts(NamedTuple):
    """Conditions of the form "the column's cell reaches the key"."""

    column: Ints
    key: NDArray[np.int64]
    missing_right: Bools


class _Tables(NamedTuple):
    """The cut lists as the kernel searches them. The fields are those of `Conditions`."""

    levels: NDArray[np.int64]
    n_last: NDArray[np.int64]
    table_start: Offsets
    tables: NDArray[np.uint8]
    low_tables: NDArray[np.uint8]


def plan_conditions(
    ensemble: Ensemble, dtype: np.dtype[Any], parts: Iterable[Offsets]
) -> list[tuple[Conditions, Offsets]]:
    """For each list of inner nodes: its plan, and for each node the condition that sends a row right."""
    cells = plan_cells(ensemble, dtype)
    edges = set_edges(ensemble, cells.wide_keys)
    return [_plan_part(ensemble, cells, edges, inner) for inner in parts]


def _plan_part(ensemble: Ensemble, cells: CellLayout, edges: _Edges, inner: Offsets) -> tuple[Conditions, Offsets]:
    nodes = ensemble.nodes
    by_category = nodes.category_set[inner] >= 0
    numeric, categorical = inner[~by_category], inner[by_category]

    edge_cuts, edge_set, n_sets, set_of_split = _sets_as_cuts(ensemble, edges, categorical, cells.wide_keys)
    cuts, cut_of_split, cut_of_edge = _merge_cuts(_threshold_cuts(ensemble, numeric, cells.wide_keys), edge_cuts)
    condition = np.empty(len(inner), np.int64)
    condition[~by_category] = cut_of_split
    tabled, set_number, is_listed = _table_sets(cuts, edge_set, cut_of_edge, n_sets)
    condition[by_category] = len(cuts.key) + set_number[set_of_split]
    n_listed = int(is_listed.sum())
    edge_set, cut_of_edge = set_number[edge_set[is_listed[edge_set]]], cut_of_edge[is_listed[edge_set]]

    cut_start = _cut_list_bounds(cuts.column)
    cut_list_column = cuts.column[cut_start[:-1]]
    search = _pack_tables(cuts.key, cut_start, cells.wide_keys)
    met_by_missing = np.flatnonzero(cuts.missing_right)
    by_set = np.argsort(edge_set, kind="stable")
    plan = Conditions(
        cells=cells,
        cut_list_start=np.searchsorted(cut_list_column, np.arange(cells.n_columns + 1)),
        n_cut_lists=len(cut_list_column),
        levels=search.levels,
        n_last=search.n_last,
        table_start=search.table_start,
        tables=search.tables,
        low_tables=search.low_tables,
        cut_start=cut_start,
        missing_start=np.searchsorted(met_by_missing, cut_start),
        missing_right=met_by_missing,
        n_sets=n_listed + SETS_A_WORD * sum(tabled.n_words),
        n_listed_sets=n_listed,
        edge_start=np.searchsorted(edge_set[by_set], np.arange(n_listed + 1)),
        edges=cut_of_edge[by_set],
        tabled=tabled,
    )
    return plan, condition


def _threshold_cuts(ensemble: Ensemble, splits: Offsets, wide: bool) -> _Cuts:
    nodes = ensemble.nodes
    return _Cuts(nodes.column[splits], threshold_keys(nodes.threshold[splits], wide), nodes.missing_right[splits])


def _sets_as_cuts(
    ensemble: Ensemble, edges: _Edges, splits: Offsets, wide: bool
) -> tuple[_Cuts, Offsets, int, Offsets]:
    """For the splits' distinct set conditions: a cut per edge, each edge's set, how many sets, each split's set."""
    nodes, (set_start, edge_keys) = ensemble.nodes, edges
    category_set = nodes.category_set[splits]
    # Sets of like length follow each other, so the loop over their edges predicts well.
    n_edges = set_start[category_set + 1] - set_start[category_set]
    sample, set_of_split = distinct(n_edges, nodes.missing_right[splits], nodes.column[splits], category_set)
    split_of_set = splits[sample]
    n_sets = len(split_of_set)

    edge_start, picked_edges = ragged_take(set_start, nodes.category_set[split_of_set])
    # A set that takes missing values gets one more edge, which they alone meet.
    takes_missing = np.flatnonzero(nodes.missing_right[split_of_set])
    edge_set = np.concatenate([np.repeat(np.arange(n_sets), np.diff(edge_start)), takes_missing])
    edge_cuts = _Cuts(
        column=nodes.column[split_of_set[edge_set]],
        key=np.concatenate([edge_keys[picked_edges], np.full(len(takes_missing), _last_key(wide), np.int64)]),
        missing_right=np.arange(len(edge_set)) >= len(picked_edges),
    )
    return edge_cuts, edge_set, n_sets, set_of_split


def _table_sets(cuts: _Cuts, edge_set: Offsets, cut_of_edge: Offsets, n_sets: int) -> tuple[TabledSets, Offsets, Bools]:
    """The tables of the columns that repay one; each set's number; and which sets stay listed."""
    edge_column, set_column = cuts.column[cut_of_edge], np.full(n_sets, -1)
    set_column[edge_set] = edge_column
    n_edges = np.bincount(edge_column)
    n_words = -(-np.bincount(set_column[set_column >= 0]) // SETS_A_WORD)
    cut_start = np.searchsorted(cuts.column, np.arange(len(n_edges) + 1))
    n_ranks, n_bits = np.diff(cut_start) + 2, SETS_A_WORD * n_words
    # Ranking the rows takes about as long as a word.
    is_faster = n_edges > TABLED_SET_EDGES * (n_bits + SETS_A_WORD)
    columns = np.flatnonzero(is_faster & (n_ranks * n_bits <= _TABLE_BITS_AN_EDGE * n_edges))

    is_listed = ~np.isin(set_column, columns)
    number, first, tables = np.cumsum(is_listed) - 1, is_listed.sum(), [np.empty(0, np.uint64)]
    for column in columns:
        edges = np.flatnonzero(edge_column == column)
        sets, own_set = np.unique(edge_set[edges], return_inverse=True)
        takes_missing = np.bincount(own_set, cuts.missing_right[cut_of_edge[edges]]) > 0
        members = sets_by_rank(
            own_set, cut_of_edge[edges] - cut_start[column], takes_missing, n_ranks[column], np.uint64
        )
        tables.append(members.T.ravel())
        number[sets], first = first + np.arange(len(sets)), first + n_bits[column]
    words = np.concatenate(tables).view(np.int64)
    return TabledSets(len(columns), columns, n_words[columns], n_ranks[columns], words), number, is_listed


def _merge_cuts(thresholds: _Cuts, edges: _Cuts) -> tuple[_Cuts, Offsets, Offsets]:
    """The distinct cuts, sorted by column and key, and which of them each threshold and each edge is."""
    column = np.concatenate([thresholds.column, edges.column])
    key = np.concatenate([thresholds.key, edges.key])
    missing_right = np.concatenate([thresholds.missing_right, edges.missing_right])
    sample, cut_of = distinct(column, key, missing_right)
    n_thresholds = len(thresholds.key)
    return _Cuts(column[sample], key[sample], missing_right[sample]), cut_of[:n_thresholds], cut_of[n_thresholds:]


def _cut_list_bounds(cut_column: Ints) -> Offsets:
    """Each cut list's first cut, and where the last list ends. A list has up to MOST_CUTS cuts of one column."""
    place_in_column = np.arange(len(cut_column)) - np.searchsorted(cut_column, cut_column)
    return np.append(np.flatnonzero(place_in_column % MOST_CUTS == 0), len(cut_column))


def _pack_tables(keys: NDArray[np.int64], cut_start: Offsets, wide: bool) -> _Tables:
    """Each cut list as a binary search tree in whole chunks, padded with a key that no value reaches."""
    n_cuts = np.diff(cut_start)
    levels = np.frexp(n_cuts)[1] if PERMUTES_WORDS else np.frexp(n_cuts + 1)[1] - 1
    levels = levels.clip(FEWEST_LEVELS).astype(np.int64)
    n_last, n_full = (n_cuts + 1 - (1 << levels)).clip(0), np.maximum((1 << levels) // SPAN, 1)
    n_chunks = n_full + (1 + n_last // SPAN) * (n_last > 0)
    chunk_start = np.cumsum(n_chunks) - n_chunks
    heaps = np.full(n_chunks.sum() * SPAN, _last_key(wide), np.int64)
    heaps[np.repeat(chunk_start * SPAN, n_cuts) + _eytzinger_places(cut_start, levels, n_last, n_full * SPAN)] = keys
    if PERMUTES_WORDS:
        halves = (heaps >> 32, heaps ^ 1 << 31) if wide else (heaps, heaps[:0])
        tables, low_tables = (half.astype(np.int32).view(np.uint8) for half in halves)
    else:
        # A level starts at chunk 0 or at a power of two; any other chunk continues one.
        chunk_in_list = np.arange(n_chunks.sum()) - np.repeat(chunk_start, n_chunks)
        tables, low_tables = _signed_planes(-heaps.reshape(-1, SPAN), chunk_in_list & (chunk_in_list - 1) != 0, wide)
    return _Tables(levels, n_last, chunk_start * CHUNK_BYTES, tables, low_tables)


def _eytzinger_places(cut_start: Offsets, levels: Offsets, n_last: Offsets, last_start: Offsets) -> Offsets:
    """Where each cut goes, when each sorted list is laid out breadth first with its root at 1."""
    cut_list = np.repeat(np.arange(len(levels)), np.diff(cut_start))
    place, n_last = np.arange(len(cut_list)) - cut_start[cut_list], n_last[cut_list]
    # The last level has every other one of the first cuts. Among the rest, a rank's trailing zeros are its height.
    is_last, rank = (place % 2 == 0) & (place < 2 * n_last), place + 1 - np.minimum(place // 2 + 1, n_last)
    full = (rank + (1 << levels[cut_list])) // (2 * (rank & -rank).clip(1))
    return np.where(is_last, last_start[cut_list] + place // 2, full)


def _signed_planes(
    chunks: NDArray[np.int64], continues: Bools, wide: bool
) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """Byte planes of the keys' top 32 bits, and of the low 32 if they have 64."""
    # The kernel compares bytes as signed, which only a key's top byte already is.
    signed = chunks ^ (0x0080808080808080 if wide else 0x808080)
    if not wide:
        return pack_chunks(signed.astype(np.int32), continues), np.empty(0, np.uint8)
    high, low = (signed >> 32).astype(np.int32), signed.astype(np.int32)
    return pack_chunks(high, continues), pack_chunks(low, continues)


def _last_key(wide: bool) -> int:
    return LAST_KEY64 if wide else LAST_KEY32
