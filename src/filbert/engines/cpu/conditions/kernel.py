"""The first half of the bit-sliced kernel: for each distinct condition in the forest, the bitmap of rows that meet it.

A column's distinct thresholds are its cuts, sorted into cut lists of at most 254. `ranks.py` gives each row its rank
in each list, a byte. The bitmaps for "rank > k" follow from the ranks' bits.
"""

from typing import Any

from filbert.engines.cpu.conditions.layout import Conditions
from filbert.engines.cpu.conditions.set_tables import meet_tabled_sets
from filbert.engines.cpu.simd.bitmaps import get, get_eight, put, transpose
from filbert.engines.cpu.simd.jit import inline, routine
from filbert.engines.cpu.simd.masks import any_bit
from filbert.engines.cpu.simd.shuffles import joined
from filbert.engines.cpu.simd.vectors import size_of, store


@inline
def _eight_times(bitmap: Any) -> Any:
    return joined((bitmap, bitmap, bitmap, bitmap, bitmap, bitmap, bitmap, bitmap))


@inline
def _meet_cuts(plan: Conditions, cut_list: int, ranks: Any, met: Any, none: Any) -> None:
    """Eight cuts at a time: a row passes all eight, or stands among them and passes by its rank's low bits."""
    bit0, bit1, bit2, bit3, bit4, bit5, bit6, bit7 = transpose(get_eight(ranks, none))
    missing = bit0 & bit1 & bit2 & bit3 & bit4 & bit5 & bit6 & bit7
    from2, from6 = bit2 | bit1, bit2 & bit1
    among = joined((from2 | bit0, from2, bit2 | (bit1 & bit0), bit2, from6 | (bit2 & bit0), from6, from6 & bit0, none))
    past, first = missing ^ -1, plan.cut_start[cut_list]
    for cut in range(0, plan.cut_start[cut_list + 1] - first, 8):
        elsewhere = (bit3 ^ -(cut >> 3 & 1)) | (bit4 ^ -(cut >> 4 & 1)) | (bit5 ^ -(cut >> 5 & 1))
        elsewhere |= (bit6 ^ -(cut >> 6 & 1)) | (bit7 ^ -(cut >> 7))
        beyond = past & elsewhere
        store(met + (first + cut) * size_of(none), _eight_times(beyond) | (_eight_times(past) & among))
        past = beyond
    if any_bit(missing):
        for i in range(plan.missing_start[cut_list], plan.missing_start[cut_list + 1]):
            put(met, plan.missing_right[i], get(met, plan.missing_right[i], none) | missing)


@routine
def meet_conditions(plan: Conditions, ranks: Any, met: Any, none: Any) -> None:
    for cut_list in range(plan.n_cut_lists):
        _meet_cuts(plan, cut_list, ranks + cut_list * 8 * size_of(none), met, none)
    for i in range(plan.n_listed_sets):
        inside = none
        for edge in range(plan.edge_start[i], plan.edge_start[i + 1]):
            inside ^= get(met, plan.edges[edge], none)
        put(met, plan.cut_start[plan.n_cut_lists] + i, inside)
    meet_tabled_sets(plan, ranks, met, none)
