"""The first half of the bit-sliced kernel: for each distinct condition in the forest, the bitmap of rows that meet it.

A column's distinct thresholds are its cuts, sorted into cut lists of at most 254. `ranks.py` gives each row its rank
in each list, a byte. The bitmaps for "rank > k" follow from the ranks' bits.
"""

from typing import Any

import numpy as np

from filbert.engines.cpu.conditions.layout import Conditions
from filbert.engines.cpu.conditions.set_tables import meet_tabled_sets
from filbert.engines.cpu.simd.bitmaps import get, get_eight, put, transpose
from filbert.engines.cpu.simd.hints import stay_a_call
from filbert.engines.cpu.simd.jit import inline, routine
from filbert.engines.cpu.simd.masks import any_bit
from filbert.engines.cpu.simd.memory import local_integers, pointer_to
from filbert.engines.cpu.simd.shapes import BITMAP_BYTES
from filbert.engines.cpu.simd.shuffles import joined
from filbert.engines.cpu.simd.vectors import size_of, store


@inline
def _eight_times(bitmap: Any) -> Any:
    return joined((bitmap, bitmap, bitmap, bitmap, bitmap, bitmap, bitmap, bitmap))


@inline
def _above_each(bit0: Any, bit1: Any, bit2: Any, none: Any) -> Any:
    """For each number from 0 to 7, the rows whose three bits make a greater one."""
    from2, from6 = bit2 | bit1, bit2 & bit1
    return joined((from2 | bit0, from2, bit2 | (bit1 & bit0), bit2, from6 | (bit2 & bit0), from6, from6 & bit0, none))


@inline
def _passing(past: Any, beyond: Any, among: Any) -> Any:
    """Of the rows that are past all before a run of eight, some are beyond it too. The others go by three bits."""
    return _eight_times(beyond) | (_eight_times(past) & among)


@inline
def _meet_cuts(plan: Conditions, cut_list: int, ranks: Any, met: Any, none: Any) -> None:
    """A page of cuts is eight runs of eight."""
    bit0, bit1, bit2, bit3, bit4, bit5, bit6, bit7 = transpose(get_eight(ranks, none))
    missing = bit0 & bit1 & bit2 & bit3 & bit4 & bit5 & bit6 & bit7
    in_run = _above_each(bit0, bit1, bit2, none)
    past, first, above = missing ^ -1, plan.cut_start[cut_list], pointer_to(np.uint8, local_integers(BITMAP_BYTES))
    store(above, _above_each(bit3, bit4, bit5, none))
    n_cuts = plan.cut_start[cut_list + 1] - first
    for page in range((n_cuts + 63) >> 6):
        beyond_page = (bit6 ^ -(page & 1)) | (bit7 ^ -(page >> 1))
        for run in range(min(8, (n_cuts - 64 * page + 7) >> 3)):
            beyond = past & (beyond_page | get(above, run, none))
            store(met + (first + 64 * page + 8 * run) * size_of(none), _passing(past, beyond, in_run))
            past = beyond
    if any_bit(missing):
        for i in range(plan.missing_start[cut_list], plan.missing_start[cut_list + 1]):
            put(met, plan.missing_right[i], get(met, plan.missing_right[i], none) | missing)


@routine
def meet_conditions(plan: Conditions, ranks: Any, met: Any, none: Any) -> None:
    stay_a_call()
    for cut_list in range(plan.n_cut_lists):
        _meet_cuts(plan, cut_list, ranks + cut_list * 8 * size_of(none), met, none)
    for i in range(plan.n_listed_sets):
        inside = none
        for edge in range(plan.edge_start[i], plan.edge_start[i + 1]):
            inside ^= get(met, plan.edges[edge], none)
        put(met, plan.cut_start[plan.n_cut_lists] + i, inside)
    meet_tabled_sets(plan, ranks, met, none)
