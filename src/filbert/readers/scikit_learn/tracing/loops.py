"""A loop over the rows, whose body adds one item to a list for each. It is followed as a function of one row."""

from collections import namedtuple
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from filbert.readers.scikit_learn.tracing.branches import by_row
from filbert.readers.scikit_learn.tracing.cellwise import column_of
from filbert.readers.scikit_learn.tracing.journal import BY_BATCH, Untraceable
from filbert.readers.scikit_learn.tracing.stand_ins import (
    Batchwide,
    RowStandIn,
    StandIn,
    Traced,
    as_cell,
    series_in,
    standing_for,
)
from filbert.readers.scikit_learn.tracing.variants import OBJECT, Variants, typed


@dataclass(eq=False, repr=False)
class RowLoop(Traced):
    columns: list[Variants]
    real: Sequence[Sequence[Any]]
    """The cells of each row of the sample."""
    item: Callable[[Sequence[Any]], Any]
    """What the loop is given for a row's cells."""

    def __next__(self) -> Any:
        raise Untraceable(
            "it goes through the rows in a way that is not compiled", "Use a list comprehension, or apply"
        )


def loop_over(rows: Any) -> RowLoop:
    if isinstance(rows, RowLoop):
        return rows
    if rows.chosen_rows or hasattr(rows.real, "toarray"):
        raise Untraceable("it loops over some of the rows, or a sparse matrix", "Use apply or map")
    if isinstance(rows.real, list):
        labels = list(pd.DataFrame(rows.real).columns)
        cells = [tuple(map(row.get, labels)) for row in rows.real]
        return RowLoop(
            [typed(own, OBJECT) for own in rows.held], cells, lambda row: dict(zip(labels, row, strict=True))
        )
    # pandas gives Python's own numbers.
    is_boxed = not isinstance(rows.real, np.ndarray)
    cells = list(zip(*(own.tolist() if is_boxed else own.to_numpy() for own in series_in(rows.real)), strict=True))
    columns = [typed(own, OBJECT) for own in rows.held] if is_boxed else rows.held
    return RowLoop(
        columns, cells, lambda row: row[0] if len(rows.real.shape) == 1 else RowStandIn(dict(enumerate(row)))
    )


def zipped(*given: Any, strict: bool = False) -> RowLoop:
    if not all(isinstance(each, StandIn | RowLoop) for each in given):
        raise Untraceable("it lines the rows up with something that has a length of its own", BY_BATCH)
    loops = list(map(loop_over, given))
    ends = np.cumsum([len(loop.columns) for loop in loops])

    def item(row: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(loop.item(row[end - len(loop.columns) : end]) for loop, end in zip(loops, ends, strict=True))

    real = [sum(map(tuple, parts), ()) for parts in zip(*(loop.real for loop in loops), strict=True)]
    return RowLoop([column for loop in loops for column in loop.columns], real, item)


def frame_loop(rows: StandIn, as_tuples: bool, index: bool = True) -> RowLoop:
    """For `itertuples` and `iterrows`."""
    labels, number = list(rows.real.columns), Batchwide(0, Untraceable("it uses the batch's index", BY_BATCH))
    loop = loop_over(rows if as_tuples else standing_for(rows.real.to_numpy(), rows.held))
    Row = namedtuple("Row", ["Index"] * index + labels, rename=True)  # type: ignore[misc]

    def item(row: Sequence[Any]) -> Any:
        return Row(*[number] * index, *row) if as_tuples else (number, RowStandIn(dict(zip(labels, row, strict=True))))

    return RowLoop(loop.columns, loop.real, item)


def lists_made(loop: RowLoop, body: Callable[[Any], list[Any]]) -> Iterator[StandIn]:
    """`body` gives the item that it adds to each list."""
    items = [body(loop.item(row)) for row in loop.real]

    def cells_in(item: Any) -> list[Any]:
        return (
            list(item.values() if isinstance(item, dict) else item) if isinstance(item, list | tuple | dict) else [item]
        )

    def run() -> list[Variants]:
        added = body(loop.item(list(map(as_cell, loop.columns))))
        if list(map(shape_of, added)) != list(map(shape_of, items[0])):
            raise Untraceable("the loop gives some rows more values than others")
        return [column_of(cell) for item in added for cell in cells_in(item)]

    def shape_of(item: Any) -> Any:
        return list(item) if isinstance(item, dict) else len(cells_in(item))

    if (columns := by_row(run)) is None:
        raise Untraceable("the loop carries something over from row to row", BY_BATCH)
    for own in map(list, zip(*items, strict=True)):
        width, is_nested = len(cells_in(own[0])), isinstance(own[0], list | tuple)
        real = own if isinstance(own[0], dict) else (pd.DataFrame if is_nested else pd.Series)(own).to_numpy()
        yield standing_for(real, columns[:width])
        columns = columns[width:]
