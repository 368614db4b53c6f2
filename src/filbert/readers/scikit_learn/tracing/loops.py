"""A loop over the rows, whose body adds one item to a list for each. It is followed as a function of one row."""

from collections import namedtuple
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from filbert.model.formulas.algebra import YES, make, table
from filbert.model.formulas.texts import ABSENT
from filbert.readers.scikit_learn.tracing.branches import by_row, decided
from filbert.readers.scikit_learn.tracing.holders import dtypes_of, series_in
from filbert.readers.scikit_learn.tracing.journal import BY_BATCH, Untraceable, journal
from filbert.readers.scikit_learn.tracing.loop_indices import (
    LoopIndex,
)
from filbert.readers.scikit_learn.tracing.stand_ins import (
    Batchwide,
    CellStandIn,
    Lane,
    RowStandIn,
    StandIn,
    Traced,
    as_cell,
    column_of,
    lanes_seen_by_row,
    standing_for,
)
from filbert.readers.scikit_learn.tracing.variants import OBJECT, Several, Variants, chosen, just, packed, typed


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


class _AbsentError(KeyError):
    """What a dict's cell is in the rows that lack its key."""


def may_be_absent(cell: Any) -> bool:
    return isinstance(cell, CellStandIn) and any(isinstance(each, _AbsentError) for each in cell.column.options)


def _present(column: Variants) -> Variants:
    """With `is_stored` in place of the error."""
    is_absent = [isinstance(each, _AbsentError) for each in column.options]
    if not any(is_absent):
        return column
    other = column.options[is_absent.index(False)]
    options = [other if own else each for own, each in zip(is_absent, column.options, strict=True)]
    return chosen(column.index, options)._replace(is_stored=make("invert", table(column.index, is_absent)))


def _as_stored(column: Variants) -> Variants:
    is_stored = (present := _present(column)).is_stored
    return chosen(is_stored, [np.nan, present])._replace(is_stored=is_stored) if is_stored else column


def by_presence(record: dict[Any, Any], method: str, run: Callable[[], Any], key: Any, default: Any = None) -> Any:
    """For a dict's method that takes a key which some rows lack."""
    column = _present(record[key].column)
    assert column.is_stored is not None
    if method == "get":
        return as_cell(chosen(column.is_stored, [column_of(default), column]))
    if decided(column.is_stored):
        record[key] = as_cell(column._replace(is_stored=None))
    else:
        del record[key]
    return run()


def loop_over(rows: Any) -> RowLoop:
    if isinstance(rows, RowLoop):
        return rows
    if isinstance(rows, Batchwide):
        return index_loop(rows.real)
    if rows.chosen_rows or hasattr(rows.real, "toarray"):
        raise Untraceable("it loops over some of the rows, or a sparse matrix", "Use apply or map")
    if isinstance(rows.real, list):
        labels = list(pd.DataFrame(rows.real).columns)
        pairs = zip(labels, rows.held, strict=True)

        def record(row: Sequence[Any]) -> dict[Any, Any]:
            made = {label: cell for label, cell in zip(labels, row, strict=True) if cell is not ABSENT}
            journal().records[id(made)] = made, rows.lanes
            return made

        return RowLoop(
            [chosen(own.is_stored or YES, [_AbsentError(label), typed(own, OBJECT)]) for label, own in pairs],
            [tuple(row.get(label, ABSENT) for label in labels) for row in rows.real],
            record,
        )
    # pandas gives Python's own numbers.
    is_boxed = not isinstance(rows.real, np.ndarray)
    cells = list(zip(*(own.tolist() if is_boxed else own.to_numpy() for own in series_in(rows.real)), strict=True))
    columns = [typed(own, OBJECT) for own in rows.held] if is_boxed else rows.held
    if len(rows.real.shape) == 1:
        return RowLoop(columns, cells, lambda row: row[0])
    return RowLoop(columns, cells, lambda row: RowStandIn(dict(enumerate(row)), True, dict(enumerate(rows.lanes))))


def zipped(*given: Any, strict: bool = False) -> RowLoop:
    if not all(isinstance(each, StandIn | RowLoop) or getattr(each, "is_index", False) for each in given):
        raise Untraceable("it lines the rows up with something that has a length of its own", BY_BATCH)
    loops = list(map(loop_over, given))
    ends = np.cumsum([len(loop.columns) for loop in loops])

    def item(row: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(loop.item(row[end - len(loop.columns) : end]) for loop, end in zip(loops, ends, strict=True))

    real = [sum(map(tuple, parts), ()) for parts in zip(*(loop.real for loop in loops), strict=True)]
    return RowLoop([column for loop in loops for column in loop.columns], real, item)


def index_loop(places: Any) -> RowLoop:
    fault = Untraceable("it uses the batch's index", "Send that in a column")
    return RowLoop([just(None)], [(place,) for place in places], lambda row: LoopIndex(row[0], fault))


def frame_loop(rows: StandIn, as_tuples: bool, index: bool = True) -> RowLoop:
    """For `itertuples` and `iterrows`."""
    labels, lanes = list(rows.real.columns), lanes_seen_by_row(rows, rows.real.columns)
    cells = loop_over(rows if as_tuples else standing_for(rows.real.to_numpy(), rows.held))
    loop = zipped(index_loop(rows.real.index), RowLoop(cells.columns, cells.real, tuple))
    Row = namedtuple("Row", ["Index"] * index + labels, rename=True)  # type: ignore[misc]

    def item(row: Sequence[Any]) -> Any:
        place, own = loop.item(row)
        if as_tuples:
            return Row(*[place] * index, *own)
        return place, RowStandIn(dict(zip(labels, own, strict=True)), lanes=lanes)

    return RowLoop(loop.columns, loop.real, item)


def items_of(rows: StandIn) -> StandIn | None:
    """As a matrix, if each row has a list of one length."""
    options = packed(rows.held[0]).options if len(rows.real.shape) == 1 else ()
    if len(options) != 1 or not isinstance(options[0], Several):
        return None
    return standing_for(pd.DataFrame(list(rows.real)).to_numpy(), options[0].items)


def unzipped(rows: StandIn) -> list[StandIn]:
    """For `zip(*rows)`."""
    if (matrix := items_of(rows) if len(rows.real.shape) == 1 else rows) is None:
        raise Untraceable("it unpacks rows that do not all have a list of one length")
    pairs = zip(series_in(matrix.real), matrix.held, strict=True)
    return [standing_for(cells.infer_objects().to_numpy(), [column]) for cells, column in pairs]


def lists_made(loop: RowLoop, body: Callable[[Any], list[Any]]) -> Iterator[StandIn]:
    """`body` gives the item that it adds to each list. The cells that it assigns are changed meanwhile."""
    own, changed = journal(), dict[Lane, Any]()
    items = [body(loop.item(row)) for row in loop.real]

    lists = list(map(list, zip(*items, strict=True)))
    keys = [list(pd.DataFrame(made).columns) if isinstance(made[0], dict) else None for made in lists]

    def cells_in(item: Any, labels: Any) -> list[Any]:
        if labels is not None and isinstance(item, dict) and item.keys() <= set(labels):
            return [item.get(label, _AbsentError(label)) for label in labels]
        if labels is not None or isinstance(item, dict):
            raise Untraceable("the loop gives a rare row keys of its own", "Give every row the same keys")
        return list(item) if isinstance(item, list | tuple) else [item]

    widths = [len(cells_in(made[0], labels)) for made, labels in zip(lists, keys, strict=True)]

    def run() -> list[Variants]:
        own.written, own.views = {}, []
        added = body(
            loop.item([cell if may_be_absent(cell := CellStandIn(own)) else as_cell(own) for own in loop.columns])
        )
        if len(added) != len(lists) or list(map(len, parts := list(map(cells_in, added, keys)))) != widths:
            raise Untraceable("the loop gives some rows more values than others")
        changed.update(own.written)
        cells = (own.written.get(lane, (0, 0, lane.column))[2] for lane in lanes)
        return [*cells, *(column_of(cell) for part in parts for cell in part)]

    # The first time only shows which columns any way changes.
    lanes: list[Lane] = []
    columns = by_row(run)
    if lanes := list(changed):
        columns = by_row(run)
    if columns is None or len(changed) > len(lanes):
        raise Untraceable("the loop carries something over from row to row", BY_BATCH)
    for lane, (rows, place, _) in changed.items():
        lane.column = typed(columns.pop(0), dtypes_of(rows.real)[place])
    for made, width in zip(lists, widths, strict=True):
        is_nested = isinstance(made[0], list | tuple)
        real = made if isinstance(made[0], dict) else (pd.DataFrame if is_nested else pd.Series)(made).to_numpy()
        held = list(map(_as_stored, columns[:width])) if isinstance(real, list) else columns[:width]
        yield replace(standing_for(real, held), is_list=True)
        columns = columns[width:]
