"""The cells that a loop reads and assigns through its index."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from filbert.readers.scikit_learn.tracing.cellwise import one_by_one
from filbert.readers.scikit_learn.tracing.conversions import converted
from filbert.readers.scikit_learn.tracing.holders import dtypes_of
from filbert.readers.scikit_learn.tracing.journal import Untraceable, journal
from filbert.readers.scikit_learn.tracing.stand_ins import (
    Accessor,
    Batchwide,
    Lane,
    RowStandIn,
    StandIn,
    as_cell,
    column_of,
    lanes_seen_by_row,
    reals,
    traced_in,
)
from filbert.readers.scikit_learn.tracing.variants import OBJECT, typed


@dataclass(eq=False, repr=False)
class LoopIndex(Batchwide):
    """A loop's index. Its `real` is None while the body is followed for any row."""


def is_at_loop_index(key: Any) -> bool:
    return isinstance(key[0] if isinstance(key, tuple) and key else key, LoopIndex)


def _lanes_at(target: Any, key: Any) -> tuple[StandIn, Any, Any]:
    """The rows, what their real object is indexed through, and the places of the columns that a key picks."""
    rows, accessor = (target.owner, target.name) if isinstance(target, Accessor) else (target, "")
    is_frame, label = (
        isinstance(getattr(rows, "real", None), pd.DataFrame),
        key[1] if isinstance(key, tuple) else slice(None),
    )
    if (
        not isinstance(rows, StandIn)
        or rows.chosen_rows
        or rows.is_transposed
        or (is_frame and not accessor)
        or isinstance(rows.real, list)
    ):
        raise next(traced_in(key)).fault  # type: ignore[attr-defined]
    real = getattr(rows.real, accessor) if accessor else rows.real
    if is_frame and accessor in ("loc", "at") and not isinstance(label, slice):
        return (
            rows,
            real,
            rows.real.columns.get_indexer(label) if isinstance(label, list) else rows.real.columns.get_loc(label),
        )
    return rows, real, np.arange(len(rows.lanes))[label if len(rows.real.shape) == 2 else 0]


def read_at_loop_index(target: Any, key: Any) -> Any:
    (rows, real, places), written = _lanes_at(target, key), journal().written
    if next(traced_in(key)).real is not None:  # type: ignore[attr-defined]
        return real[reals(key)]

    def cell(lane: Lane) -> Any:
        if lane not in written and any(lane.column[:2] == other.column[:2] for other in written):
            raise Untraceable("the loop reads a column through another name than it changes it by")
        return as_cell(written.get(lane, (0, 0, lane.column))[2])

    if not np.ndim(places):
        return cell(rows.lanes[places])
    labels = getattr(rows.real, "columns", np.arange(len(rows.lanes)))[places]
    is_array, seen = isinstance(rows.real, np.ndarray), lanes_seen_by_row(rows, range(len(rows.lanes)))
    pairs = list(zip(range(len(places)) if is_array else labels, places, strict=True))
    lanes = {label: seen[at] for label, at in pairs if seen}
    return RowStandIn({label: cell(rows.lanes[at]) for label, at in pairs}, is_array, lanes)


def write_at_loop_index(target: Any, key: Any, value: Any) -> None:
    rows, real, place = _lanes_at(target, key)
    if np.ndim(place):
        raise Untraceable("a loop is compiled only if it assigns one cell at a time")
    if next(traced_in(key)).real is not None:  # type: ignore[attr-defined]
        real[reals(key)] = value
        return
    column, lane, dtype = column_of(value), rows.lanes[place], dtypes_of(rows.real)[place]
    if isinstance(rows.real, np.ndarray) and dtype != OBJECT:
        column = converted(one_by_one(lambda cell: np.array(cell).astype(dtype)[()]), column, dtype)
    journal().written[lane] = rows, place, (column := typed(column, dtype))
    for view in journal().views:
        view.cells.update({label: as_cell(column) for label, its in view.lanes.items() if its is lane})
