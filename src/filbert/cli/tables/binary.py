"""Parquet and .npy files, which say themselves what their cells mean."""

from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from filbert.cli.tables.columns import Batch, Selection, Table, as_features, empty_batch, find_places
from filbert.errors import InputError
from filbert.model import Model

_BUFFER_BYTES = 1 << 16


def read_parquet(path: Path, model: Model, selection: Selection, batch_rows: int) -> Table:
    # Buffered reads keep memory flat even where one row group holds the whole file.
    file = parquet.ParquetFile(path, buffer_size=_BUFFER_BYTES, pre_buffer=False)
    names = file.schema_arrow.names
    places = find_places(names, model, selection)
    features, kept = [names[place] for place in places.present], [names[place] for place in places.kept]
    if len(set(features)) < len(features):
        raise InputError("two of its columns have the same name")
    needed = list(dict.fromkeys(features + kept))
    parts = (
        file.iter_batches(batch_rows, columns=needed) if file.metadata.num_rows else [empty_batch(file.schema_arrow)]
    )

    def batch_of(part: pa.RecordBatch) -> Batch:
        columns = [pa.nulls(len(part)) if place is None else part[names[place]] for place in places.features]
        return Batch(as_features(columns, model), part.select(kept).columns)

    return Table(map(batch_of, parts), file.metadata.num_rows)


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
