"""Parquet and .npy files, which say themselves what their cells mean."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from filbert.errors import InputError
from filbert.inputs.faults import RowError
from filbert.model import Model
from filbert.tables.cells import Named
from filbert.tables.columns import Batch, Selection, Table, as_features, find_places

_BUFFER_BYTES = 1 << 16
_NARROW_TYPES = (pa.float32(), pa.int8(), pa.uint8(), pa.int16(), pa.uint16())
_NUMPY_DTYPE = re.compile(r"[a-z]+\d*")

KeyReader = Callable[[Mapping[int, Named]], dict[int, pa.Array]]


def read_parquet(
    path: Path,
    model: Model,
    selection: Selection,
    batch_rows: int,
    partition: Mapping[str, str | None] | None = None,
    read_keys: KeyReader = lambda _: {},
) -> Table:
    """`partition` has the columns that the file's folders name, as text."""
    # Buffered reads keep memory flat even where one row group holds the whole file.
    file = parquet.ParquetFile(path, buffer_size=_BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True)
    schema = file.schema_arrow
    keys = {name: pa.array([text], pa.string()) for name, text in (partition or {}).items() if name not in schema.names}
    if not model.features.names:
        # Their place among the columns is lost, so none of them can be a feature.
        selection = replace(selection, drop=[*selection.drop, *keys])
    names = [*schema.names, *keys]
    places = find_places(names, model, selection)
    features, kept = [names[place] for place in places.present], [names[place] for place in places.kept]
    if len(set(features)) < len(features):
        raise InputError("two of its columns have the same name")
    named = {feature: names[place] for feature, place in enumerate(places.features) if place is not None}
    try:
        constants = read_keys({feature: (name, keys[name]) for feature, name in named.items() if name in keys})
    except RowError as error:
        raise InputError(f"by the name of a folder, {error.fault}") from error
    needed = [name for name in dict.fromkeys(features + kept) if name not in keys]
    n_rows = file.metadata.num_rows
    parts = file.iter_batches(batch_rows, columns=needed) if n_rows else [pa.RecordBatch.from_pylist([], schema)]

    def batch_of(part: pa.RecordBatch) -> Batch:
        def feature_column(feature: int) -> pa.Array:
            if feature in constants:
                return pa.repeat(constants[feature][0], len(part))
            return part[named[feature]] if feature in named else pa.nulls(len(part))

        rows = as_features(list(map(feature_column, range(model.features.n_inputs))), model)
        copied = [pa.repeat(keys[name][0], len(part)) if name in keys else part[name] for name in kept]
        return Batch(rows.replace_schema_metadata(schema.metadata), copied)

    return Table(map(batch_of, parts), n_rows)


def leaves_dtypes_open(path: Path) -> bool:
    """Steps compute with NumPy's narrow columns in their own precision, but not with Polars' or nullable ones."""
    metadata = parquet.read_metadata(path)
    schema = metadata.schema.to_arrow_schema()
    narrow = {field.name: field.type for field in schema if field.type in _NARROW_TYPES}
    if schema.pandas_metadata:
        held = (
            column["numpy_type"] for column in schema.pandas_metadata["columns"] if column.get("field_name") in narrow
        )
        return not all(map(_NUMPY_DTYPE.fullmatch, held))
    # One gap makes doubles of a column of integers, and a row's answer must not depend on its neighbours.
    return any(kind != pa.float32() or metadata.created_by.startswith("Polars") for kind in narrow.values())


def read_npy(path: Path, selection: Selection, batch_rows: int) -> Table:
    if selection.keep or (selection.drop and not selection.may_lack):
        raise InputError("a .npy file has no column names, so --keep and --drop do not apply")
    try:
        rows = np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        raise InputError(f"it is not a whole .npy file of numbers: {error}") from error
    if rows.ndim != 2:
        raise InputError(f"its array has shape {rows.shape}; expected (rows, features)")
    if rows.offset + rows.nbytes < path.stat().st_size:
        raise InputError(f"it holds more than its first array, of {len(rows)} rows; save all the rows as one array")
    starts = range(0, max(1, len(rows)), batch_rows)
    return Table((Batch(np.asarray(rows[start : start + batch_rows])) for start in starts), len(rows))
