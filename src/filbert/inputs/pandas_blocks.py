"""A pandas frame by its blocks, which are private to pandas: no public call gives a frame of mixed dtypes as fast.

With pandas 3.1, one row of 200 columns in two dtypes is answered in 0.2 ms this way. Just taking it apart costs 3.4 ms
by `items`, and 1.9 ms by `select_dtypes`, while LightGBM's own whole call takes 2.5 ms. For 20 columns, the four times
are 0.1, 0.3, 0.5 and 1.3 ms. A release that has no such blocks is read by `items`.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.inputs.column import FLOAT32
from filbert.inputs.columns import read_alone, usual_dtypes
from filbert.inputs.grids import Grid, Selector, selector
from filbert.model import Features

_FEW_ROWS = 1024
"""Copying so many cells of a column costs less than handling it alone."""


@dataclass(frozen=True)
class PandasPlan:
    singles: list[tuple[int, int, int, int]]
    """An input, its place in the frame, its block and its place in that."""
    broad: list[tuple[Selector, int, Selector]]
    """Inputs, their block and their places in it."""
    lone: list[tuple[Selector, dict[int, int]]]
    """Inputs of one dtype that have a block each, as those read from a file do; and the block of each."""
    is_float32: bool
    """Of all but the singles, as is the next."""
    dtypes: list[np.dtype[Any]]
    spare: list[tuple[int, int]]
    """An input whose dtype alone matters, and its block."""

    def grids(self, blocks: list[Any], rows: slice) -> list[Grid]:
        grids = [Grid(inputs, blocks[block][:, rows], within) for inputs, block, within in self.broad]
        for inputs, block_of in self.lone:
            parts = [blocks[block] for block in block_of.values()]
            if parts[0].shape[1] <= _FEW_ROWS:
                grids.append(Grid(inputs, np.concatenate(parts)[:, rows]))
            else:
                grids += [Grid(slice(at, at + 1), part[:, rows]) for at, part in zip(block_of, parts, strict=True)]
        return grids


def blocks_of(frame: Any) -> tuple[list[Any], list[NDArray[Any]]]:
    """Their cells, and the places of their columns in the frame."""
    if (blocks := getattr(getattr(frame, "_mgr", None), "blocks", None)) is not None:
        return [block.values for block in blocks], [block.mgr_locs.as_array for block in blocks]
    return [series.array for _, series in frame.items()], list(np.arange(frame.shape[1])[:, None])


def grid_dtypes(blocks: list[Any]) -> list[Any]:
    """False for those that are not NumPy's own. None would equal float64."""
    return [type(cells) is np.ndarray and cells.ndim == 2 and cells.dtype for cells in blocks]


def plan_blocks(
    blocks: list[Any], places: list[NDArray[Any]], needed: dict[int, int], spare: dict[int, int], features: Features
) -> PandasPlan:
    """`needed` and `spare` have the place of each input."""
    home = {place: (block, at) for block, own in enumerate(places) for at, place in enumerate(own.tolist())}
    coded, singles, dtypes = read_alone(features), [], usual_dtypes(features)
    block_dtypes = grid_dtypes(blocks)
    broad: dict[int, dict[int, int]] = {}
    lone: dict[np.dtype[Any], dict[int, int]] = {}
    for feature, place in needed.items():
        block, at = home[place]
        if feature in coded or (dtype := block_dtypes[block]) is False or dtype.kind not in "biuf":
            singles.append((feature, place, block, at))
        elif len(places[block]) == 1 and dtype.isnative:
            lone.setdefault(dtype, {})[feature], dtypes[feature] = block, dtype
        else:
            broad.setdefault(block, {})[feature], dtypes[feature] = at, dtype
    return PandasPlan(
        singles,
        [(selector(list(found)), block, selector(list(found.values()))) for block, found in broad.items()],
        [(selector(list(found)), found) for found in lone.values()],
        {*lone, *(block_dtypes[block] for block in broad)} <= {FLOAT32},
        dtypes,
        [(feature, home[place][0]) for feature, place in spare.items()],
    )
