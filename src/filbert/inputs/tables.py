"""The plain numbers of an Arrow or Polars frame, all of one type at a time, since each call on either is slow."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from filbert.inputs.columns import read_alone
from filbert.inputs.grids import Grid, Selector, selector
from filbert.model import Features

_INTEGERS = [f"{sign}Int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)]
_NUMBER_TYPES = {
    name: np.dtype(name.lower()) for name in ("Float32", "Float64", *_INTEGERS, *map(str.lower, _INTEGERS))
}
"""As Polars and Arrow name them."""
_NUMBER_TYPES |= {"float": np.dtype(np.float32), "double": np.dtype(np.float64)}
_FEW_ROWS = 512
"""Copying so many cells of a column costs less than a call to pick it out."""


class _Group(NamedTuple):
    """The inputs of one type."""

    dtype: np.dtype[Any]
    inputs: Selector
    places: list[int]
    within: Selector
    """The places again."""
    labels: list[Any]


class ArrowSchema:
    """As a key. Arrow is far quicker to compare two than to hash one."""

    def __init__(self, schema: Any) -> None:
        self._schema = schema

    def __hash__(self) -> int:
        return len(self._schema)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ArrowSchema) and self._schema.equals(other._schema)


@dataclass(frozen=True)
class TablePlan:
    singles: list[tuple[int, Any, int]]
    """An input, its label and its place."""
    groups: list[_Group]
    is_float32: bool
    """Of the groups."""
    is_of_one_type: bool
    """Of the frame."""

    def arrow_grids(self, frame: Any, rows: slice) -> list[Grid]:
        part, grids = _rows(frame, rows), []
        for dtype, inputs, places, within, _ in self.groups:
            is_whole = self._reads_whole(part, places)
            batch = _as_batch(part if is_whole else part.select(places))
            try:
                cells = batch.to_tensor(null_to_nan=dtype.kind == "f", row_major=False).to_numpy().T
                grids.append(Grid(inputs, cells, within if is_whole else slice(None)))
            except pa.ArrowTypeError:  # There are nulls among the integers.
                grids += _one_by_one(inputs, (part.column(at).to_numpy(zero_copy_only=False) for at in places))
        return grids

    def polars_grids(self, frame: Any, rows: slice) -> list[Grid]:
        part, grids = _rows(frame, rows), []
        for dtype, inputs, places, within, labels in self.groups:
            is_whole = self._reads_whole(part, places)
            # This takes labels as they are, and a tenth of the time of any other way to select columns.
            cells = (part if is_whole else part[labels]).to_numpy().T
            if cells.dtype == dtype:
                grids.append(Grid(inputs, cells, within if is_whole else slice(None)))
            else:
                columns = (part.to_series(at).to_arrow() for at in places)
                grids += _one_by_one(inputs, (column.to_numpy(zero_copy_only=False) for column in columns))
        return grids

    def _reads_whole(self, part: Any, places: list[int]) -> bool:
        n_rows, width = part.shape
        return self.is_of_one_type and (width - len(places)) * n_rows <= _FEW_ROWS * len(places)


def plan_table(labels: Sequence[Any], types: Sequence[str], needed: dict[int, int], features: Features) -> TablePlan:
    """`needed` has the place of each input."""
    coded, singles = read_alone(features), []
    together: dict[np.dtype[Any], dict[int, int]] = {}
    for feature, place in needed.items():
        if feature in coded or (dtype := _NUMBER_TYPES.get(types[place])) is None:
            singles.append((feature, labels[place], place))
        else:
            together.setdefault(dtype, {})[feature] = place
    groups = []
    for dtype, found in together.items():
        places = list(found.values())
        groups.append(_Group(dtype, selector(list(found)), places, selector(places), [labels[at] for at in places]))
    return TablePlan(singles, groups, together.keys() <= {np.dtype(np.float32)}, len(set(types)) == 1)


def _rows(frame: Any, rows: slice) -> Any:
    return frame if rows.stop - rows.start == len(frame) else frame.slice(rows.start, rows.stop - rows.start)


def _as_batch(part: Any) -> Any:
    if not isinstance(part, pa.Table):
        return part
    # Combining is slow even where there is nothing to combine.
    batches = part.to_batches() if part.column(0).num_chunks == 1 else []
    return batches[0] if len(batches) == 1 else part.combine_chunks().to_batches()[0]


def _one_by_one(inputs: Selector, columns: Iterable[Any]) -> list[Grid]:
    """Only the integers that have nulls among them become floats, which can round them."""
    places = range(inputs.start, inputs.stop) if isinstance(inputs, slice) else inputs.tolist()
    return [Grid(slice(place, place + 1), cells[None]) for place, cells in zip(places, columns, strict=True)]
