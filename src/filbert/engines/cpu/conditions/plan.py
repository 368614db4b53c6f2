"""Finds a forest's distinct conditions, and packs them as cut lists."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.engines.cpu.conditions.kernel import FEWEST_LEVELS, MOST_CUTS, Conditions
from filbert.engines.cpu.keys import LAST_KEY32, LAST_KEY64, plan_cells, set_edges, threshold_keys
from filbert.engines.cpu.simd.planes import CHUNK_BYTES, SPAN, pack_chunks
from filbert.model.ensemble import Ensemble, Offsets, ragged_take


def plan_conditions(ensemble: Ensemble, dtype: np.dtype[Any]) -> tuple[Conditions, Offsets]:
    """The plan, and for each inner node the condition that sends a row right."""
    cells, nodes = plan_cells(ensemble, dtype), ensemble.nodes
    last_key = LAST_KEY64 if cells.wide_keys else LAST_KEY32
    inner = np.flatnonzero(nodes.column >= 0)
    by_category = nodes.category_set[inner] >= 0
    numeric, categorical = inner[~by_category], inner[by_category]

    set_start, edge_keys = set_edges(ensemble, cells.wide_keys)
    # Sets of like length follow each other, so the loop over their edges predicts well.
    node_set = nodes.category_set[categorical]
    sample, set_of_node = _distinct(
        np.diff(set_start)[node_set], nodes.missing_right[categorical], nodes.column[categorical], node_set
    )
    sets = categorical[sample]
    start, items = ragged_take(set_start, nodes.category_set[sets])
    # A set that takes missing values gets one more edge, which they alone meet.
    takes_missing = np.flatnonzero(nodes.missing_right[sets])
    edge_set = np.concatenate([np.repeat(np.arange(len(sets)), np.diff(start)), takes_missing])

    column = np.concatenate([nodes.column[numeric], nodes.column[sets[edge_set]]])
    thresholds = threshold_keys(nodes.threshold[numeric], cells.wide_keys)
    key = np.concatenate([thresholds, edge_keys[items], np.full(len(takes_missing), last_key, np.int64)])
    missing_right = np.concatenate([nodes.missing_right[numeric], np.arange(len(edge_set)) >= len(items)])
    cuts, cut_of = _distinct(column, key, missing_right)

    condition = np.empty(len(inner), np.int64)
    condition[~by_category], condition[by_category] = cut_of[: len(numeric)], len(cuts) + set_of_node
    place = np.arange(len(cuts)) - np.searchsorted(column[cuts], column[cuts])
    first_cut = np.flatnonzero(place % MOST_CUTS == 0)
    cut_start = np.append(first_cut, len(cuts))
    levels, chunk_start, heap, continues = _eytzinger_tables(key[cuts], cut_start, last_key)
    signed = heap ^ (0x0080808080808080 if cells.wide_keys else 0x808080)
    flagged = np.flatnonzero(missing_right[cuts])
    by_set = np.argsort(edge_set, kind="stable")
    plan = Conditions(
        cells=cells,
        cut_list_start=np.searchsorted(column[cuts[first_cut]], np.arange(cells.n_columns + 1)),
        n_cut_lists=len(first_cut),
        levels=levels,
        table_start=chunk_start * CHUNK_BYTES,
        tables=pack_chunks((signed >> 32 if cells.wide_keys else signed).astype(np.int32), continues),
        low_tables=pack_chunks(signed.astype(np.int32), continues) if cells.wide_keys else [],
        cut_start=cut_start,
        missing_start=np.searchsorted(flagged, cut_start),
        missing_right=flagged,
        n_sets=len(sets),
        edge_start=np.searchsorted(edge_set[by_set], np.arange(len(sets) + 1)),
        edges=cut_of[len(numeric) :][by_set],
    )
    return plan, condition


def _distinct(*fields: NDArray[Any]) -> tuple[Offsets, Offsets]:
    """One place for each distinct combination of the fields, in sorted order, and each place's combination."""
    order = np.lexsort(fields[::-1])
    is_new = np.arange(len(order)) == 0
    for field in fields:
        is_new[1:] |= field[order[1:]] != field[order[:-1]]
    combination = np.empty(len(order), np.int64)
    combination[order] = np.cumsum(is_new) - 1
    return order[is_new], combination


def _eytzinger_tables(keys: NDArray[np.int64], cut_start: Offsets, padding: int) -> tuple[NDArray[Any], ...]:
    """Each cut list's levels and first chunk; all chunks of keys in Eytzinger layout; which continue a level."""
    n_cuts = np.diff(cut_start)
    levels = np.maximum(np.frexp(n_cuts)[1], FEWEST_LEVELS).astype(np.int64)
    n_chunks = np.maximum((1 << levels) // SPAN, 1)
    chunk_start = np.cumsum(n_chunks) - n_chunks
    cut_list = np.repeat(np.arange(len(n_cuts)), n_cuts)
    rank = np.arange(len(keys)) - cut_start[cut_list] + 1
    place = (rank + (1 << levels[cut_list])) // (2 * (rank & -rank))
    heap = np.full(n_chunks.sum() * SPAN, padding, np.int64)
    heap[chunk_start[cut_list] * SPAN + place] = keys
    chunk = np.arange(n_chunks.sum()) - np.repeat(chunk_start, n_chunks)
    return levels, chunk_start, heap.reshape(-1, SPAN), chunk & (chunk - 1) != 0
