"""Where a frame keeps each of the model's inputs. That is worked out once for each schema."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa

from filbert.errors import InputError
from filbert.inputs.column import Column
from filbert.inputs.columns import Numbers, Raw, column_of, dtype_of, index_values
from filbert.inputs.grids import Grid
from filbert.inputs.names import RecordKeys, match_columns
from filbert.inputs.pandas_blocks import PandasPlan, blocks_of, grid_dtypes, plan_blocks
from filbert.inputs.tables import ArrowSchema, TablePlan, plan_table
from filbert.model import Features
from filbert.process.first_use import Cache

Plan = TypeVar("Plan")

_MANY_COLUMNS = 4
_PLANS: WeakKeyDictionary[Features, Cache[Hashable, Any]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Layout:
    """Of the inputs that the model needs."""

    n_rows: int
    columns: dict[int, tuple[Any, Column]]
    """By input, with the frame's label for each."""
    grids: Callable[[slice], list[Grid]] = lambda _: []
    """Some rows of the other inputs, which are plain numbers that are read together."""
    grids_are_float32: bool = True
    grid_dtypes: Sequence[np.dtype[Any]] | None = None
    """For each input; float64 where no grid holds it."""
    is_pandas: bool = False
    spare_dtypes: Mapping[int, np.dtype[Any]] = field(default_factory=dict)
    """Of inputs that it does not need, but whose dtype decides what a step computes others in."""


def layout_of(frame: Any, features: Features, is_list: bool = False) -> Layout:
    """`is_list` says that a matrix was made of a list of rows."""
    if isinstance(frame, np.ndarray):
        holder = "list" if is_list else "numpy"
        return _by_place(range(frame.shape[1]), lambda place: frame[:, place], holder, len(frame), features)
    if isinstance(frame, Mapping):
        return _of_dict(frame, features)
    if isinstance(frame, pa.Table | pa.RecordBatch):
        return _of_arrow(frame, features)
    if hasattr(type(frame), "to_series"):
        return _of_polars(frame, features)
    return _of_pandas(frame, features)


def _remembered(features: Features, schema: Hashable, make: Callable[[], Plan]) -> Plan:
    plans = _PLANS.get(features) or _PLANS.setdefault(features, Cache())
    return plans.keep(schema, make()) if (plan := plans.get(schema)) is None else plan


def _needed_places(labels: Sequence[Any], features: Features) -> dict[int, int]:
    places = match_columns(labels, features)
    return {feature: place for feature in features.needed_inputs if (place := places[feature]) is not None}


def _spare_places(labels: Sequence[Any], features: Features) -> dict[int, int]:
    spare = _sharing_steps(features)
    places = match_columns(labels, features) if spare else []
    return {feature: place for feature in spare if (place := places[feature]) is not None}


def _sharing_steps(features: Features) -> list[int]:
    """The inputs that are not needed, but that go through a step with others."""
    promotions = getattr(getattr(features.derivation, "first", features.derivation), "promotions", ())
    shared = {place for _, of in promotions if len(of) > 1 for place in of if place < features.n_inputs}
    return [place for place in shared if place not in features.needed_inputs]


def _by_place(
    labels: Sequence[Any], cells_at: Callable[[int], Any], holder: str, n_rows: int, features: Features
) -> Layout:
    places, spare = _remembered(
        features, ("labels", *labels), lambda: (_needed_places(labels, features), _spare_places(labels, features))
    )
    columns = {feature: _column(labels[at], cells_at(at), holder) for feature, at in places.items()}
    return Layout(n_rows, columns, spare_dtypes={at: dtype_of(cells_at(place), holder) for at, place in spare.items()})


def _of_arrow(frame: Any, features: Features) -> Layout:
    if not _suits_grids(frame, features):
        return _by_place(frame.column_names, frame.column, "arrow", len(frame), features)
    schema = frame.schema
    plan = _remembered(features, ArrowSchema(schema), lambda: _plan_table(schema.names, schema.types, features))
    columns = {feature: _column(label, frame.column(at), "arrow") for feature, label, at in plan.singles}
    return Layout(len(frame), columns, partial(plan.arrow_grids, frame), plan.is_float32)


def _of_polars(frame: Any, features: Features) -> Layout:
    if not _suits_grids(frame, features):
        return _by_place(frame.columns, frame.to_series, "polars", len(frame), features)
    labels, types = frame.columns, list(map(type, frame.dtypes))
    plan = _remembered(features, (*labels, *types), lambda: _plan_table(labels, [t.__name__ for t in types], features))
    columns = {feature: _column(label, frame.to_series(at), "polars") for feature, label, at in plan.singles}
    return Layout(len(frame), columns, partial(plan.polars_grids, frame), plan.is_float32)


def _suits_grids(frame: Any, features: Features) -> bool:
    """Each column costs 13 microseconds on its own."""
    return features.derivation is None and features.n_inputs >= _MANY_COLUMNS and len(frame) > 0


def _plan_table(labels: Sequence[Any], types: Sequence[Any], features: Features) -> TablePlan:
    return plan_table(labels, list(map(str, types)), _needed_places(labels, features), features)


def _column(label: Any, cells: Any, holder: str) -> tuple[Any, Column]:
    try:
        return label, column_of(cells, holder)
    except InputError as error:
        raise InputError(f"column {label!r} {error}") from None


def _of_dict(given: Mapping[Any, Any], features: Features) -> Layout:
    for key, cells in given.items():
        is_column = hasattr(cells, "__len__") and not isinstance(cells, str | bytes | Mapping | set | frozenset)
        if not is_column or getattr(cells, "ndim", 1) != 1:
            raise InputError(
                f"the rows are a dict whose {key!r:.60} is a {type(cells).__name__}; expected a list or a "
                "one-dimensional array for each column, or put a single row in a list"
            )
    if len(lengths := {len(cells): key for key, cells in given.items()}) != 1:
        sizes = ", ".join(f"{key!r:.60} has {length}" for length, key in list(lengths.items())[:2])
        raise InputError(
            f"the rows are a dict whose columns differ in length: {sizes}" if given else "the dict is empty"
        )
    if len(indexes := [cells.index for cells in given.values() if hasattr(type(cells), "iloc")]) > 1 and not all(
        index.equals(indexes[0]) for index in indexes
    ):
        raise InputError("the rows are a dict of pandas columns whose indexes differ; make a frame of them")
    (n_rows,) = lengths
    if features.names:
        given = _remembered(features, "keys", lambda: RecordKeys(features)).renamed(given)
        labels: Sequence[Any] = features.names
    else:
        keys = list(given)
        labels = [keys[place or 0] for place in match_columns(keys, features)]
    absent = [None] * n_rows
    columns = {
        feature: _in_dict(labels[feature], given.get(labels[feature], absent)) for feature in features.needed_inputs
    }
    spare = {
        place: _in_dict(labels[place], cells)[1].dtype
        for place in _remembered(features, "spare", lambda: _sharing_steps(features))
        if getattr(getattr(cells := given.get(labels[place]), "dtype", None), "kind", "O") in "biuf"
    }
    return Layout(n_rows, columns, spare_dtypes=spare)


def _in_dict(label: Any, cells: Any) -> tuple[Any, Column]:
    if isinstance(cells, pa.Array | pa.ChunkedArray):
        return _column(label, cells, "arrow")
    if hasattr(type(cells), "iloc"):
        return _column(label, cells.to_numpy() if isinstance(cells.dtype, np.dtype) else cells.array, "pandas")
    if hasattr(type(cells), "to_arrow"):
        return _column(label, cells, "polars")
    if type(cells) is np.ndarray and cells.dtype.kind in "biuf":
        return label, Numbers(cells)
    if isinstance(cells, np.ndarray) and cells.dtype.kind in "mMcV":
        return _column(label, cells, "numpy")
    return label, Raw(cells.tolist() if hasattr(cells, "tolist") else list(cells))


def _of_pandas(frame: Any, features: Features) -> Layout:
    labels, (blocks, places) = index_values(frame.columns), blocks_of(frame)
    schema = (*grid_dtypes(blocks), *[at.tobytes() for at in places], tuple(labels))

    def make() -> PandasPlan:
        return plan_blocks(blocks, places, _needed_places(labels, features), _spare_places(labels, features), features)

    plan = _remembered(features, schema, make)
    spare = {feature: dtype_of(blocks[block], "pandas") for feature, block in plan.spare}
    columns = {
        feature: _column(labels[place], cells[at] if (cells := blocks[block]).ndim == 2 else cells, "pandas")
        for feature, place, block, at in plan.singles
    }
    return Layout(len(frame), columns, partial(plan.grids, blocks), plan.is_float32, plan.dtypes, True, spare)
