"""One row as the walk reads it: a word for each column, to compare unsigned with a node's key.

The words come in two runs: in the first a missing cell is below every key, in the second above.
A few zeros lead, for leaves to compare with. With categorical columns, masks follow in the same
order: all ones for a number. A category is first replaced by its rank, the number of its column's
edges that it reaches; a missing one ranks past every edge. The words for masks of sets follow both runs.
"""

from typing import Any

import numpy as np

from filbert.engines.cpu.simd.cells import is_missing, narrow_keys, wide_keys
from filbert.engines.cpu.simd.jit import inline, routine
from filbert.engines.cpu.simd.memory import pointer_to
from filbert.engines.cpu.simd.vectors import choose, convert, load, splat, store
from filbert.engines.cpu.walk.layout import KEY_LANES, TOP_BIT, RowKeys


@inline
def _stage_numbers(plan: RowKeys, row: Any, gathered: Any, below: Any) -> None:
    cells, above = plan.cells, below + plan.run
    for column in range(plan.n_in_place, cells.n_columns):
        gathered[column] = row[cells.feature[column]]
    for column in range(0, cells.n_columns, KEY_LANES):
        values = load((row if column < plan.n_in_place else gathered) + column, KEY_LANES)
        zero_band = load(cells.zero_band + column, KEY_LANES)
        if cells.wide_keys:
            doubles = convert(np.float64, values)
            missing = convert(np.int64, is_missing(doubles, cells.missing_value, convert(np.float64, zero_band)))
            words = wide_keys(doubles) ^ TOP_BIT
        else:
            floats = convert(np.float32, values)
            missing = convert(np.int64, is_missing(floats, cells.missing_value, zero_band))
            words = (convert(np.int64, narrow_keys(floats)) << 32) ^ (TOP_BIT | 0xFFFFFFFF)
        store(below + column, words & (missing ^ -1))
        store(above + column, words | missing)


@inline
def _stage_categories(plan: RowKeys, words: Any) -> None:
    set_masks = plan.set_masks
    for place in range(0, KEY_LANES + 2 * plan.run, KEY_LANES):
        store(words + (plan.masks_at + place), splat(np.int64, KEY_LANES, -1))
    for i in range(plan.n_categorical):
        below, edges = words + (KEY_LANES + plan.categorical[i]), plan.edges + plan.edge_start[i]
        above, n_edges = below + plan.run, plan.edge_start[i + 1] - plan.edge_start[i]
        rank, unknown = 0, n_edges + 1
        while unknown > 1:
            half = unknown >> 1
            rank = choose(np.uint64(edges[rank + half - 1]) < np.uint64(below[0]), rank + half, rank)
            unknown -= half
        rank = choose(below[0] == above[0], rank, n_edges + 1)
        if plan.ranks_as_masks:
            own, n_masks = words + plan.mask_start[i], plan.mask_start[i + 1] - plan.mask_start[i]
            for k in range(0, n_masks, KEY_LANES):
                store(own + k, splat(np.int64, KEY_LANES, 1))
                masks = load(set_masks + (rank * n_masks + k), KEY_LANES)
                store(own + (plan.masks_at + k), convert(np.int64, masks) << 32)
            set_masks += (n_edges + 2) * n_masks
        else:
            below[0], below[plan.masks_at] = rank, 0
            above[0], above[plan.masks_at] = rank, 0


@routine
def stage_row(plan: RowKeys, rows: Any, row: int, scratch: Any, words: Any) -> None:
    """Fills `n_words` words, given scratch for a run of doubles."""
    offset, words[0] = row * plan.cells.n_features, 0
    if plan.cells.double_rows:
        _stage_numbers(plan, pointer_to(np.float64, rows) + offset, pointer_to(np.float64, scratch), words + KEY_LANES)
    else:
        _stage_numbers(plan, pointer_to(np.float32, rows) + offset, pointer_to(np.float32, scratch), words + KEY_LANES)
    if plan.n_categorical:
        _stage_categories(plan, words)
