"""Parquet and .npy files, which say themselves what their cells mean."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from filbert.cli.tables.categories import Categories
from filbert.cli.tables.cells import FALSE, TRUE, feature_type, is_cell
from filbert.cli.tables.columns import Batch, Selection, Table, as_features, empty_batch, find_places
from filbert.errors import InputError
from filbert.model import Model

_BUFFER_BYTES = 1 << 16


def read_parquet(
    path: Path, model: Model, selection: Selection, batch_rows: int, partition: Mapping[str, str | None] | None = None
) -> Table:
    """`partition` has the columns that the file's folders name, as text."""
    # Buffered reads keep memory flat even where one row group holds the whole file.
    file = parquet.ParquetFile(path, buffer_size=_BUFFER_BYTES, pre_buffer=False)
    stored = file.schema_arrow.names
    keys = {name: text for name, text in (partition or {}).items() if name not in stored}
    if not model.features.names:
        # Their place among the columns is lost, so none of them can be a feature.
        selection = replace(selection, drop=[*selection.drop, *keys])
    names = [*stored, *keys]
    places = find_places(names, model, selection)
    features, kept = [names[place] for place in places.present], [names[place] for place in places.kept]
    if len(set(features)) < len(features):
        raise InputError("two of its columns have the same name")
    constants = {
        feature: _key_as_feature(feature, names[place], keys[names[place]], model)
        for feature in model.features.needed_inputs
        if (place := places.features[feature]) is not None and names[place] in keys
    }
    needed = [name for name in dict.fromkeys(features + kept) if name not in keys]
    parts = (
        file.iter_batches(batch_rows, columns=needed) if file.metadata.num_rows else [empty_batch(file.schema_arrow)]
    )

    def batch_of(part: pa.RecordBatch) -> Batch:
        def column(name: str) -> pa.Array:
            return pa.repeat(pa.scalar(keys[name], pa.string()), len(part)) if name in keys else part[name]

        columns = [pa.nulls(len(part)) if place is None else column(names[place]) for place in places.features]
        for feature, value in constants.items():
            columns[feature] = pa.repeat(value, len(part))
        return Batch(as_features(columns, model), list(map(column, kept)))

    return Table(map(batch_of, parts), file.metadata.num_rows)


def _key_as_feature(feature: int, name: str, text: str | None, model: Model) -> pa.Scalar:
    guessed = pa.bool_() if text in TRUE + FALSE else pa.float64() if is_cell(text or "") else pa.string()
    try:
        cells = pa.array([text], pa.string()).cast(feature_type(feature, guessed, model))
    except pa.ArrowInvalid:
        raise InputError(f"column {name!r} holds {text!r:.60}, by the name of a folder; expected numbers") from None
    return Categories(model, ()).tidy(feature, name, cells)[0]


def read_npy(path: Path, selection: Selection, batch_rows: int) -> Table:
    if selection.keep or selection.drop:
        raise InputError("a .npy file has no column names, so --keep and --drop do not apply")
    try:
        rows = np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        raise InputError(f"it is not a whole .npy file of numbers: {error}") from error
    if rows.ndim != 2:
        raise InputError(f"its array has shape {rows.shape}; expected (rows, features)")
    starts = range(0, max(1, len(rows)), batch_rows)
    return Table((Batch(np.asarray(rows[start : start + batch_rows])) for start in starts), len(rows))
