"""Where a frame keeps each of the model's inputs. That is worked out once for each schema."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from filbert.errors import InputError
from filbert.inputs.columns import FLOAT64, Column, Numbers, Raw, column_of
from filbert.inputs.names import Keys, match_columns
from filbert.model import Features

Plan = TypeVar("Plan")
Selector = slice | NDArray[np.intp]

_MOST_SCHEMAS = 32
_MANY_COLUMNS, _MOST_COPIED_CELLS = 8, 1 << 20
_FLOAT_TYPES = ("float", "double", "Float32", "Float64")
"""As Arrow and Polars name them."""
_PLANS: WeakKeyDictionary[Features, dict[Hashable, Any]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Layout:
    """Of the inputs that the model needs."""

    n_rows: int
    columns: dict[int, tuple[Any, Column]]
    """By input, with the frame's label for each."""
    grids: Sequence[tuple[Selector, NDArray[Any], Selector]] = ()
    """Plain numbers that lie together: their inputs, a (columns, rows) array, and their places in it."""
    grid_dtypes: Sequence[np.dtype[Any]] | None = None
    """For each input; float64 where no grid holds it."""
    is_pandas: bool = False


def layout_of(frame: Any, features: Features) -> Layout:
    if isinstance(frame, np.ndarray):
        return _by_place(range(frame.shape[1]), lambda place: frame[:, place], "numpy", len(frame), features)
    if isinstance(frame, Mapping):
        return _of_dict(frame, features)
    if isinstance(frame, pa.Table | pa.RecordBatch):
        return _of_arrow(frame, features)
    if hasattr(type(frame), "to_series"):
        return _of_polars(frame, features)
    return _of_pandas(frame, features)


def _remembered(features: Features, schema: Hashable, make: Callable[[], Plan]) -> Plan:
    plans = _PLANS.get(features) or _PLANS.setdefault(features, {})
    if (plan := plans.get(schema)) is None:
        if len(plans) >= _MOST_SCHEMAS:
            plans.clear()
        plan = plans[schema] = make()
    return plan


def _needed_places(labels: Sequence[Any], features: Features) -> dict[int, int]:
    places = match_columns(labels, features)
    return {feature: place for feature in features.needed_inputs if (place := places[feature]) is not None}


def _by_place(
    labels: Sequence[Any], cells_at: Callable[[int], Any], holder: str, n_rows: int, features: Features
) -> Layout:
    places = _remembered(features, ("labels", *labels), lambda: _needed_places(labels, features))
    return Layout(n_rows, {feature: _column(labels[at], cells_at(at), holder) for feature, at in places.items()})


def _of_arrow(frame: Any, features: Features) -> Layout:
    def grid(places: list[int]) -> NDArray[Any]:
        part = frame.select(places)
        batch = part.combine_chunks().to_batches()[0] if isinstance(part, pa.Table) else part
        return batch.to_tensor(null_to_nan=True, row_major=False).to_numpy().T

    if not _suits_grids(frame, features):
        return _by_place(frame.column_names, frame.column, "arrow", len(frame), features)
    schema = frame.schema.remove_metadata().serialize().to_pybytes()
    plan = _remembered(features, schema, lambda: _plan_floats(frame.column_names, frame.schema.types, features))
    columns = {feature: _column(label, frame.column(at), "arrow") for feature, label, at in plan.singles}
    return Layout(len(frame), columns, [(inputs, grid(places), slice(None)) for inputs, places in plan.grids])


def _of_polars(frame: Any, features: Features) -> Layout:
    def cells_at(place: int) -> Any:
        return frame.to_series(place).to_arrow()

    def grid(places: list[int]) -> NDArray[Any]:
        # Selecting columns takes Polars longer than handing each over.
        if len(places) == frame.width:
            return frame.to_numpy().T[places]
        series = frame.get_columns()
        return np.array([series[place].to_numpy() for place in places])

    if not _suits_grids(frame, features):
        return _by_place(frame.columns, cells_at, "polars", len(frame), features)
    labels, types = frame.columns, list(map(type, frame.dtypes))
    plan = _remembered(features, (*labels, *types), lambda: _plan_floats(labels, [t.__name__ for t in types], features))
    columns = {feature: _column(label, cells_at(at), "polars") for feature, label, at in plan.singles}
    grids = [(inputs, grid(places), slice(None)) for inputs, places in plan.grids]
    return Layout(len(frame), columns, grids)


def _suits_grids(frame: Any, features: Features) -> bool:
    """Each column costs 13 microseconds on its own. Together they take a copy, so the frame must be small."""
    return (
        features.derivation is None
        and features.n_inputs >= _MANY_COLUMNS
        and 0 < len(frame) * features.n_inputs <= _MOST_COPIED_CELLS
    )


@dataclass(frozen=True)
class _FloatsPlan:
    singles: list[tuple[int, Any, int]]
    """An input, its label and its place."""
    grids: list[tuple[Selector, list[int]]]
    """The inputs of one type of float, and their places."""


def _plan_floats(labels: Sequence[Any], types: Sequence[Any], features: Features) -> _FloatsPlan:
    coded, singles = features.coder_of_input or {}, []
    together: dict[str, dict[int, int]] = {}
    for feature, place in _needed_places(labels, features).items():
        if feature in coded or str(types[place]) not in _FLOAT_TYPES:
            singles.append((feature, labels[place], place))
        else:
            together.setdefault(str(types[place]), {})[feature] = place
    return _FloatsPlan(singles, [(_selector(list(found)), list(found.values())) for found in together.values()])


def _column(label: Any, cells: Any, holder: str) -> tuple[Any, Column]:
    try:
        return label, column_of(cells, holder)
    except (pa.ArrowException, TypeError, OverflowError) as error:
        raise InputError(f"column {label!r} cannot be read: {error}") from error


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
        given = _remembered(features, "keys", lambda: Keys(features)).renamed(given)
        labels: Sequence[Any] = features.names
    else:
        labels = [list(given)[place or 0] for place in match_columns(list(given), features)]
    absent = [None] * n_rows
    columns = {
        feature: _in_dict(labels[feature], given.get(labels[feature], absent)) for feature in features.needed_inputs
    }
    return Layout(n_rows, columns)


def _in_dict(label: Any, cells: Any) -> tuple[Any, Column]:
    if isinstance(cells, pa.Array | pa.ChunkedArray):
        return _column(label, cells, "arrow")
    if hasattr(type(cells), "iloc"):
        return _column(label, cells.to_numpy() if isinstance(cells.dtype, np.dtype) else cells.array, "pandas")
    if hasattr(type(cells), "to_arrow"):
        return _column(label, cells.to_arrow(), "polars")
    if type(cells) is np.ndarray and cells.dtype.kind in "biuf":
        return label, Numbers(cells)
    if isinstance(cells, np.ndarray) and cells.dtype.kind in "mM":
        return _column(label, cells, "numpy")
    return label, Raw(cells.tolist() if hasattr(cells, "tolist") else list(cells))


@dataclass(frozen=True)
class _PandasPlan:
    singles: list[tuple[int, Any, int, int]]
    """An input, its label, its block and its place in that."""
    grids: list[tuple[Selector, int, Selector]]
    dtypes: list[np.dtype[Any]]


def _of_pandas(frame: Any, features: Features) -> Layout:
    """By its blocks, since pandas takes 20 microseconds to hand over each column."""
    labels = frame.columns.tolist()
    if hasattr(getattr(frame, "_mgr", None), "blocks"):
        blocks = [(block.values, block.mgr_locs.as_array) for block in frame._mgr.blocks]
    else:
        blocks = [(series.array, np.array([place])) for place, (_, series) in enumerate(frame.items())]
    schema = (*[(_grid_dtype(cells), places.tobytes()) for cells, places in blocks], tuple(labels))
    plan = _remembered(features, schema, lambda: _plan_blocks(labels, blocks, features))
    columns = {
        feature: _column(label, cells[at] if (cells := blocks[block][0]).ndim == 2 else cells, "pandas")
        for feature, label, block, at in plan.singles
    }
    grids = [(inputs, blocks[block][0], within) for inputs, block, within in plan.grids]
    return Layout(len(frame), columns, grids, plan.dtypes, is_pandas=True)


def _grid_dtype(cells: Any) -> str | None:
    return cells.dtype.str if type(cells) is np.ndarray and cells.dtype.kind in "biuf" and cells.ndim == 2 else None


def _plan_blocks(labels: list[Any], blocks: list[tuple[Any, NDArray[Any]]], features: Features) -> _PandasPlan:
    home = {place: (block, at) for block, (_, places) in enumerate(blocks) for at, place in enumerate(places.tolist())}
    coded, singles, dtypes = features.coder_of_input or {}, [], [FLOAT64] * features.n_inputs
    together: dict[int, dict[int, int]] = {}
    for feature, place in _needed_places(labels, features).items():
        block, at = home[place]
        if feature in coded or (dtype := _grid_dtype(blocks[block][0])) is None:
            singles.append((feature, labels[place], block, at))
        else:
            together.setdefault(block, {})[feature], dtypes[feature] = at, np.dtype(dtype)
    grids = [(_selector(list(found)), block, _selector(list(found.values()))) for block, found in together.items()]
    return _PandasPlan(singles, grids, dtypes)


def _selector(places: list[int]) -> Selector:
    """A slice where one will do, since that copies nothing."""
    run = range(places[0], places[0] + len(places))
    return slice(run.start, run.stop) if places == list(run) else np.array(places, np.intp)
