"""Sets with many edges: each row looks up 64 of them in one word, and a transpose makes bitmaps of the words."""

from typing import Any

import numpy as np

from filbert.engines.cpu.conditions.layout import MISSING_RANK, SETS_A_WORD, Conditions
from filbert.engines.cpu.simd.bitmaps import get, put, transpose_by
from filbert.engines.cpu.simd.jit import as_int, inline
from filbert.engines.cpu.simd.memory import local_integers, pointer_to
from filbert.engines.cpu.simd.shapes import BROAD_ROWS
from filbert.engines.cpu.simd.vectors import choose, lanes_of, size_of


@inline
def _transpose_eight(words: Any, step: int, none: Any) -> None:
    """Every `step`-th vector, in runs of `step` bits."""
    turned = transpose_by(
        (
            *(get(words, as_int(0), none), get(words, step, none), get(words, 2 * step, none)),
            *(get(words, 3 * step, none), get(words, 4 * step, none), get(words, 5 * step, none)),
            *(get(words, 6 * step, none), get(words, 7 * step, none)),
        ),
        step,
    )
    for i in range(8):
        put(words, i * step, turned[i])


@inline
def _rank_in_column(plan: Conditions, column: int, ranks: Any, whole: Any, none: Any) -> None:
    """Lane `l` of vector `v` is for the row that a bitmap has at bit `v` of its lane `l`."""
    first, end, width = plan.cut_list_start[column], plan.cut_list_start[column + 1], size_of(none)
    for bit in range(8):
        for byte in range(width):
            row, rank = ranks + (bit * width + byte), 0
            for cut_list in range(first, end):
                rank += row[cut_list * 8 * width]
            is_missing = row[first * 8 * width] == MISSING_RANK
            place = ((byte & 7) * 8 + bit) * lanes_of(none) + (byte >> 3)
            whole[place] = choose(is_missing, plan.cut_start[end] - plan.cut_start[first] + 1, rank)


@inline
def meet_tabled_sets(plan: Conditions, ranks: Any, met: Any, none: Any) -> None:
    tabled, whole, width = plan.tabled, local_integers(BROAD_ROWS), size_of(none)
    table, words = tabled.members, met + (plan.cut_start[plan.n_cut_lists] + plan.n_listed_sets) * width
    for i in range(tabled.n_columns):
        _rank_in_column(plan, tabled.column[i], ranks, whole, none)
        for _ in range(tabled.n_words[i]):
            for place in range(8 * width):
                pointer_to(np.int64, words)[place] = table[whole[place]]
            for run in range(8):
                _transpose_eight(words + 8 * run * width, as_int(1), none)
            for run in range(8):
                _transpose_eight(words + run * width, as_int(8), none)
            table, words = table + tabled.n_ranks[i], words + SETS_A_WORD * width
