"""CSV files, as Arrow batches. Where a file could mean two things, the error names the flag that settles it."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, starmap
from pathlib import Path

import pyarrow as pa
import pyarrow.csv

from filbert.errors import InputError
from filbert.inputs.faults import RowError
from filbert.model import Model
from filbert.tables.cells import TextCells
from filbert.tables.columns import FEWEST_ROWS, Batch, Places, Selection, Table, as_features, find_places
from filbert.tables.records import Dialect, Row, cells_of, opened

BLOCK_BYTES = 1 << 20

_USUAL_CELL_BYTES = 4
_LAYOUT_ADVICE = "if it has a title, another delimiter or no header, pass --skip-rows, --delimiter or --no-header"


def read_csv(path: Path, model: Model, selection: Selection, dialect: Dialect) -> Table:
    cells = TextCells(model, dialect)
    dialect, names, places = _layout(path, model, selection, dialect)
    if dialect.header is None and not model.features.names and cells.could_be_row(names[at] for at in places.present):
        raise InputError("its first line could be names or a row of values; pass --header or --no-header")
    wanted = sorted({*places.present, *places.kept})

    def batch_of(numbers: Sequence[int], table: pa.Table) -> Batch:
        columns = {place: column.combine_chunks() for place, column in zip(wanted, table.columns, strict=False)}
        texts = {feature: (names[at], columns[at]) for feature, at in enumerate(places.features) if at is not None}
        try:
            read = cells.read(texts)
        except RowError as error:
            raise InputError(f"row {numbers[error.row]}, {error.fault}") from error
        features = [read[at] if at in read else pa.nulls(len(table)) for at in range(len(places.features))]
        return Batch(as_features(features, model), [columns[place].fill_null("") for place in places.kept])

    blocks = _blocks(path, len(names), wanted, dialect)
    first = next(blocks, None) or ([], _parsed("", len(names), wanted, dialect))
    estimate = int(len(first[0]) * max(1.0, path.stat().st_size / _block_size(len(names))))
    batches = starmap(batch_of, chain([first], blocks))
    return Table(batches, estimate if path.suffix.lower() in (".csv", ".tsv", ".txt") else None)


def _layout(path: Path, model: Model, selection: Selection, dialect: Dialect) -> tuple[Dialect, list[str], Places]:
    """The delimiter is the one that parts the first line into the model's columns."""
    faults = []
    for delimiter in dialect.delimiter or (",;\t|" if dialect.decimal == "." else ";\t|,"):
        tried, names = replace(dialect, delimiter=delimiter), []
        try:
            with opened(path, tried) as rows:
                names = [name.strip() for name in cells_of(rows.first()[1], tried)]
            if dialect.header is False:
                names = [str(number) for number in range(1, len(names) + 1)]
            return tried, names, find_places(names, model, selection, by_position=dialect.header is False)
        except InputError as error:
            faults.append((len(names), f"{error}; {_LAYOUT_ADVICE}" if names else str(error)))
    raise InputError(max(faults, key=lambda fault: fault[0])[1])


def _block_size(width: int) -> int:
    return max(BLOCK_BYTES, FEWEST_ROWS * width * _USUAL_CELL_BYTES)


def _blocks(path: Path, width: int, wanted: list[int], dialect: Dialect) -> Iterator[tuple[Sequence[int], pa.Table]]:
    """The numbers of some rows, and their wanted cells."""
    empty_line = re.compile(f'\n[{re.escape(dialect.delimiter or "")}" \t]*\n')
    with opened(path, dialect) as rows:
        if dialect.header is not False:
            rows.first()
        while text := rows.lines(_block_size(width)):
            lines = text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
            n_lines, table = lines.count("\n"), None
            if lines.endswith("\n") and not empty_line.search(f"\n{lines}"):
                with suppress(pa.ArrowInvalid):
                    table = _parsed(text, width, wanted, dialect)
            if table is not None and len(table) == n_lines:
                # Every line is a row, so no quote has swallowed one.
                rows.number += n_lines
                yield range(rows.number - n_lines, rows.number), table
            else:
                yield _one_by_one(list(_filled(rows.split(text), width, dialect)), width, wanted, dialect)


def _one_by_one(rows: list[Row], width: int, wanted: list[int], dialect: Dialect) -> tuple[list[int], pa.Table]:
    numbers = [number for number, _ in rows]
    try:
        return numbers, _parsed("".join([text for _, text in rows]), width, wanted, dialect)
    except pa.ArrowInvalid as error:
        fault = re.sub(r"Row #(\d+)", lambda row: f"Row #{numbers[int(row[1]) - 1]}", f"{error!s:.200}", count=1)
        raise InputError(f"{fault}; {_LAYOUT_ADVICE}") from error


def _filled(rows: Iterator[Row], width: int, dialect: Dialect) -> Iterator[Row]:
    """A blank line is no row, unless it has every column, as in a file of only one."""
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


def _parsed(text: str, width: int, wanted: list[int], dialect: Dialect) -> pa.Table:
    """As text, since a type guessed from the first rows would turn the id 007 into 7, and fail on a later fraction.

    A row is added and taken off again, so that a quote which the last line leaves open costs a row too.
    """
    data = f"\n{text}\n{(dialect.delimiter or ',') * (width - 1)}end\n".encode()
    names, quote = list(map(str, wanted)), False if dialect.quotes == "plain" else '"'
    table = pyarrow.csv.read_csv(
        pa.py_buffer(data),
        # With threads, errors would not say which row they are in.
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data), column_names=list(map(str, range(width)))),
        pyarrow.csv.ParseOptions(delimiter=dialect.delimiter, quote_char=quote, newlines_in_values=True),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            include_columns=names,
            null_values=[""],
            strings_can_be_null=True,
            check_utf8=False,
        ),
    )
    return table.slice(0, len(table) - 1)
