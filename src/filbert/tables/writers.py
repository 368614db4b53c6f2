"""Writes results whole or not at all."""

import os
import shutil
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from itertools import chain
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from filbert.errors import ConfigError

PARQUET_SUFFIXES = (".parquet", ".pq")
FOREIGN_SUFFIXES = (
    *(".xls", ".xlsx", ".xlsm", ".ods", ".json", ".jsonl", ".ndjson", ".npz", ".pkl", ".h5"),
    *(".feather", ".arrow", ".orc", ".avro", ".zip", ".xz", ".7z", ".tar", ".tgz"),
)
"""Formats that are neither read nor written, and must not pass for CSV."""

_FORMULA = r"(?s)^\s*[-+=@]."
_NUMBER = r"^\s*[-+]?[\d.,]+([eE][-+]?\d+)?\s*$"


def write_table(batches: Iterator[pa.RecordBatch], path: Path | None) -> None:
    """Parquet if the name says so, else CSV. With no path, to standard output."""
    suffix = path.suffix.lower() if path else ""
    if suffix in (*FOREIGN_SUFFIXES, ".npy", ".gz", ".bz2", ".zst", ".lz4"):
        raise ConfigError(f"cannot write {suffix} files; name the output .csv or .parquet")
    is_parquet = suffix in PARQUET_SUFFIXES
    if not is_parquet:
        batches = map(_without_formulas, batches)
    with _spooled(path) if path is None or path.is_fifo() or path.is_char_device() else replacing(path) as file:
        first = next(batches)
        if is_parquet:
            writer = pyarrow.parquet.ParquetWriter(file, first.schema)
        else:
            options = pyarrow.csv.WriteOptions(delimiter="\t" if suffix == ".tsv" else ",")
            writer = pyarrow.csv.CSVWriter(file, first.schema, write_options=options)
        with writer:
            for batch in filter(len, chain([first], batches)):
                writer.write_batch(batch)


def _without_formulas(batch: pa.RecordBatch) -> pa.RecordBatch:
    columns = []
    for name, cells in zip(batch.column_names, batch.columns, strict=True):
        try:
            columns.append(_as_text(cells))
        except pa.ArrowException as error:
            raise ConfigError(f"CSV cannot hold column {name!r} ({cells.type}); name the output .parquet") from error
    return pa.RecordBatch.from_arrays(columns, _as_text(pa.array(batch.column_names)).to_pylist())


def _as_text(cells: pa.Array) -> pa.Array:
    """A spreadsheet runs a cell that starts like a formula, quoted or not, unless an apostrophe comes first."""
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if pa.types.is_primitive(cells.type) or pa.types.is_decimal(cells.type):
        return cells
    cells = cells.cast(pa.string())
    is_formula = pc.and_not(pc.match_substring_regex(cells, _FORMULA), pc.match_substring_regex(cells, _NUMBER))
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", cells, ""), cells)


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    if path.is_dir():
        raise ConfigError(f"the output {path} is a folder")
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".filbert-{uuid.uuid4().hex}.partial")
    try:
        file = partial.open("xb")
    except OSError as error:
        raise ConfigError(f"cannot write {path}: {error.strerror}") from error
    try:
        with file:
            if target.exists():
                shutil.copymode(target, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def _spooled(path: Path | None) -> Iterator[IO[bytes]]:
    """What goes into a pipe cannot be taken back, so nothing does until every row has its answer."""
    with tempfile.TemporaryFile() as spool:
        yield spool
        spool.seek(0)
        with path.open("wb") if path else nullcontext(sys.stdout.buffer) as stream:
            shutil.copyfileobj(spool, stream)
