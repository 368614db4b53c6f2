"""CSV files, as Arrow batches. Where a file could mean two things, the error names the flag that settles it."""

import csv
import io
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv

from filbert.cli.tables.categories import Categories
from filbert.cli.tables.cells import FALSE, MISSING, TRUE, column_types, is_cell, is_empty_row
from filbert.cli.tables.columns import Batch, Places, Selection, Table, as_features, empty_batch, find_places
from filbert.cli.tables.records import ENCODING_ADVICE, LAYOUT_ADVICE, Dialect, find_fault, needs_tidying, tidy_copy
from filbert.errors import InputError
from filbert.model import Model

logger = logging.getLogger("filbert")

BLOCK_BYTES = 1 << 20
"""Arrow reads a few dozen blocks ahead. No row can be longer than one."""


@contextmanager
def read_csv(path: Path, model: Model, selection: Selection, dialect: Dialect) -> Iterator[Table]:
    with ExitStack() as cleanup:
        try:
            dialect = replace(dialect, delimiter=dialect.delimiter or _delimiter(path, dialect))
            if needs_tidying(path, dialect):
                path = cleanup.enter_context(tidy_copy(path, dialect, BLOCK_BYTES))
        except UnicodeError as error:
            raise _not_text(dialect, error) from error
        with _explaining_faults(path, dialect):
            with _open(path, dialect, {}) as preview:
                schema, first_rows = preview.schema, len(next(iter(preview), ()))
            names = [name.strip() for name in schema.names]
        if dialect.header is False:
            names = [str(number) for number in range(1, len(names) + 1)]
        places = _find_places(names, model, selection, dialect)
        batches = _batches(path, dialect, schema, names, places, model)
        estimate = int(first_rows * max(1.0, path.stat().st_size / BLOCK_BYTES))
        yield Table(batches, estimate if path.suffix.lower() in (".csv", ".tsv", ".txt") else None)


def _find_places(names: list[str], model: Model, selection: Selection, dialect: Dialect) -> Places:
    try:
        places = find_places(names, model, selection, by_position=dialect.header is False)
    except InputError as error:
        raise InputError(f"{error}; {LAYOUT_ADVICE}") from error
    # One value is enough: the other cells of a first row may be text that only a later row would be refused for.
    has_value = any(is_cell(names[place]) or names[place] in dialect.na for place in places.present)
    if dialect.header is None and not model.features.names and has_value:
        raise InputError("its first line could be names or a row of values; pass --header or --no-header")
    return places


def _delimiter(path: Path, dialect: Dialect) -> str:
    with io.TextIOWrapper(pa.input_stream(path), dialect.encoding) as file:
        lines = islice(iter(lambda: file.readline(BLOCK_BYTES), ""), dialect.skip_rows, None)
        first = next(filter(str.strip, lines), "")
    try:
        # Its patterns take quadratic time, and the start of a line tells as much as all of it.
        return csv.Sniffer().sniff(first[:2000], ",;\t|").delimiter
    except csv.Error:  # The file has one column.
        return ";" if dialect.decimal == "," else ","


def _open(path: Path, dialect: Dialect, types: dict[str, pa.DataType]) -> Any:
    reading = pyarrow.csv.ReadOptions(
        # With threads, errors would not say which row they are in.
        use_threads=False,
        block_size=BLOCK_BYTES,
        skip_rows=dialect.skip_rows,
        autogenerate_column_names=dialect.header is False,
    )
    parsing = pyarrow.csv.ParseOptions(delimiter=dialect.delimiter, newlines_in_values=True)
    conversion = pyarrow.csv.ConvertOptions(
        column_types=types,
        null_values=dialect.missing,
        true_values=TRUE,
        false_values=FALSE,
        decimal_point=dialect.decimal,
    )
    return pyarrow.csv.open_csv(path, reading, parsing, conversion)


def _batches(
    path: Path, dialect: Dialect, guessed: pa.Schema, names: list[str], places: Places, model: Model
) -> Iterator[Batch]:
    types = column_types(guessed, places, model)
    columns = [(name, types[label]) for name, label in zip(names, guessed.names, strict=True)]
    categories = Categories(model, [*MISSING, "nan", "NaN", *dialect.na])
    rows_read = 0 if dialect.header is False else 1

    def batch_of(part: pa.RecordBatch) -> Batch:
        features = [
            pa.nulls(len(part)) if at is None else categories.tidy(feature, names[at], part.column(at))
            for feature, at in enumerate(places.features)
        ]
        return Batch(as_features(features, model), [part.column(place) for place in places.kept])

    with _explaining_faults(path, dialect, columns, lambda: rows_read), _open(path, dialect, types) as reader:
        part = empty_batch(reader.schema)
        yield batch_of(part)
        for part in reader:
            empty = is_empty_row(part)
            if empty.any() and dialect.empty_rows is None:
                raise InputError(
                    f"row {dialect.skip_rows + rows_read + empty.argmax() + 1} holds no values; pass --empty-rows skip "
                    "to leave such rows out, or --empty-rows score if they stand for rows with every value missing"
                )
            rows_read += len(part)
            if dialect.empty_rows == "skip":
                yield replace(batch_of(part.filter(~empty)), skipped=empty.nonzero()[0].tolist())
            else:
                yield batch_of(part)
    # Arrow lets a quote that is never closed run to the end of the file.
    if any(isinstance(cell, str | bytes) and cell[-1:] in ("\n", b"\n") for cell in part.columns[-1][-1:].to_pylist()):
        logger.warning("the last cell ends in a line break; if its quote is never closed, rows are missing")


@contextmanager
def _explaining_faults(
    path: Path,
    dialect: Dialect,
    columns: Sequence[tuple[str, pa.DataType]] = (),
    rows_read: Callable[[], int] = lambda: 0,
) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise _not_text(dialect, error) from error
    except pa.ArrowInvalid as error:
        fault = find_fault(path, dialect, columns, rows_read(), BLOCK_BYTES)
        raise InputError(fault or f"{error!s:.200}; {LAYOUT_ADVICE}") from error


def _not_text(dialect: Dialect, error: UnicodeError) -> InputError:
    return InputError(
        f"it is not CSV in {dialect.encoding} ({error}); {ENCODING_ADVICE}; "
        "a file of another kind needs its suffix, such as .parquet, .npy or .gz"
    )
