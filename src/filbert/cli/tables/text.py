"""CSV files, as Arrow batches. Where a file could mean two things, the error names the flag that settles it."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

import pyarrow as pa
import pyarrow.csv

from filbert.cli.tables.cells import TextCells
from filbert.cli.tables.columns import FEWEST_ROWS, Batch, Places, Selection, Table, as_features, find_places
from filbert.cli.tables.records import Dialect, Row, cells_of, lines_of, rows_of
from filbert.errors import InputError
from filbert.inputs.faults import RowError
from filbert.model import Model

BLOCK_BYTES = 1 << 20

_LAYOUT_ADVICE = "if it has a title, another delimiter or no header, pass --skip-rows, --delimiter or --no-header"


def read_csv(path: Path, model: Model, selection: Selection, dialect: Dialect) -> Table:
    cells = TextCells(model, dialect)
    dialect, names, places = _layout(path, model, selection, dialect)
    # One value is enough: the other cells of a first row may be text that only a later row would be refused for.
    if dialect.header is None and not model.features.names and any(cells.is_value(names[at]) for at in places.present):
        raise InputError("its first line could be names or a row of values; pass --header or --no-header")
    rows = _filled(rows_of(lines_of(path, dialect), dialect), len(names), dialect)

    def batch_of(block: list[Row]) -> Batch:
        columns = _columns(block, len(names), {*places.present, *places.kept}, dialect)
        texts = {feature: (names[at], columns[at]) for feature, at in enumerate(places.features) if at is not None}
        try:
            read = cells.read(texts)
        except RowError as error:
            raise InputError(f"row {block[error.row][0]}, {error.fault}") from error
        features = [
            read[feature] if feature in read else pa.nulls(len(block)) for feature in range(len(places.features))
        ]
        return Batch(as_features(features, model), [columns[place] for place in places.kept])

    first = _block(rows)
    estimate = len(first) * path.stat().st_size // max(BLOCK_BYTES, sum(len(text) for _, text in first))
    is_compressed = path.suffix.lower() not in (".csv", ".tsv", ".txt")
    blocks = chain([first], iter(lambda: _block(rows), []))
    return Table(map(batch_of, blocks), None if is_compressed else max(len(first), estimate))


def _layout(path: Path, model: Model, selection: Selection, dialect: Dialect) -> tuple[Dialect, list[str], Places]:
    """The delimiter is the one that parts the first line into the model's columns."""
    faults = []
    for delimiter in dialect.delimiter or (",;\t|" if dialect.decimal == "." else ";\t|,"):
        tried, names = replace(dialect, delimiter=delimiter), []
        try:
            first = next((text for _, text in rows_of(lines_of(path, tried), tried) if text.strip()), None)
            if first is None:
                raise InputError("it holds no rows")
            names = [name.strip() for name in cells_of(first, tried)]
            if dialect.header is False:
                names = [str(number) for number in range(1, len(names) + 1)]
            return tried, names, find_places(names, model, selection, by_position=dialect.header is False)
        except InputError as error:
            faults.append((len(names), f"{error}; {_LAYOUT_ADVICE}" if names else str(error)))
    raise InputError(max(faults, key=lambda fault: fault[0])[1])


def _filled(rows: Iterator[Row], width: int, dialect: Dialect) -> Iterator[Row]:
    """Those after the header. A blank line is no row, unless it has every column, as in a file of only one."""
    if dialect.header is not False:
        next(text for _, text in rows if text.strip())
    padding = f'{dialect.delimiter}" \t\r\n'
    for number, text in rows:
        if text.lstrip(padding):
            yield number, text
        elif text.strip() or text.count(dialect.delimiter or ",") == width - 1:
            if dialect.empty_rows is None:
                raise InputError(
                    f"row {number} holds no values; pass --empty-rows skip to leave such rows out, "
                    "or --empty-rows score if they stand for rows with every value missing"
                )
            if dialect.empty_rows == "score":
                yield number, text if text.strip("\r\n") else " \n"


def _block(rows: Iterator[Row]) -> list[Row]:
    block, length = [], 0
    while length < BLOCK_BYTES and (more := list(islice(rows, FEWEST_ROWS))):
        block += more
        length += sum([len(text) for _, text in more])
    return block


def _columns(block: list[Row], width: int, wanted: set[int], dialect: Dialect) -> dict[int, pa.Array]:
    """As text: a type guessed from the first rows would turn the id 007 into 7, and fail on a later fraction."""
    data, names = "".join([*(text for _, text in block), "\n"]).encode(), list(map(str, wanted))
    # With threads, errors would not say which row they are in.
    reading = pyarrow.csv.ReadOptions(
        use_threads=False, block_size=len(data) + 1, column_names=[*map(str, range(width))]
    )
    quote = False if dialect.quotes == "plain" else '"'
    parsing = pyarrow.csv.ParseOptions(delimiter=dialect.delimiter, quote_char=quote, newlines_in_values=True)
    types = dict.fromkeys(names, pa.string())
    conversion = pyarrow.csv.ConvertOptions(column_types=types, null_values=[], include_columns=names)
    try:
        table = pyarrow.csv.read_csv(pa.py_buffer(data), reading, parsing, conversion)
    except pa.ArrowInvalid as error:
        fault = re.sub(r"Row #(\d+)", lambda row: f"Row #{block[int(row[1]) - 1][0]}", f"{error!s:.200}", count=1)
        raise InputError(f"{fault}; {_LAYOUT_ADVICE}") from error
    if len(table) != len(block):
        raise InputError(f"the {len(block)} rows from row {block[0][0]} on could also be read as {len(table)}")
    return {place: column.combine_chunks() for place, column in zip(wanted, table.columns, strict=False)}
