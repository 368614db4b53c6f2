"""Adds leaves to sums. `like` is a vector of the values' type, with as many lanes as are added at once."""

from typing import Any

import numpy as np

from filbert.engines.cpu.leaves.layout import GROUP, LeafValues
from filbert.engines.cpu.response.layout import SUM_LANES
from filbert.engines.cpu.simd.jit import inline, routine
from filbert.engines.cpu.simd.memory import pointer_to
from filbert.engines.cpu.simd.vectors import convert, lanes_of, load_like, splat, store


@inline
def add_to(sums: Any, part: Any) -> None:
    doubles = convert(np.float64, part)
    store(sums, load_like(sums, doubles) + doubles)


@inline
def _add_group(table: LeafValues, leaves: Any, sums: Any, like: Any) -> None:
    values = pointer_to(like, table.values)
    for tree in range(GROUP if lanes_of(like) >= SUM_LANES else 0):
        leaves[tree] = table.entry[leaves[tree]]
    for k in range(0, table.width, lanes_of(like)):
        even = odd = like
        for tree in range(0, GROUP, 2):
            even += load_like(values + (leaves[tree] * table.width + k), like)
            odd += load_like(values + (leaves[tree + 1] * table.width + k), like)
        add_to(sums + k, even + odd)


@routine
def add_vector_leaves(table: LeafValues, leaves: Any, sums: Any) -> None:
    """A GROUP of leaves, which it may overwrite, to one row's sums."""
    if table.width == 2 and table.in_float32:
        _add_group(table, leaves, sums, splat(np.float32, 2, 0))
    elif table.width == 2:
        _add_group(table, leaves, sums, splat(np.float64, 2, 0))
    elif table.in_float32:
        _add_group(table, leaves, sums, splat(np.float32, SUM_LANES, 0))
    else:
        _add_group(table, leaves, sums, splat(np.float64, SUM_LANES, 0))
