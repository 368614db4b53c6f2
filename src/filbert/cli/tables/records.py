"""Where each row of a CSV file ends. Arrow lets a stray quote swallow rows, so `csv` judges the lines that have one."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path

import pyarrow as pa

from filbert.errors import InputError

MAX_ROW_CHARACTERS = 1 << 24

_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_NUMBER = re.compile(r'[\s"]*[-+]?[\d.,]+([eE][-+]?\d+)?[\s"]*')
_QUOTE_ADVICE = "put that right, or pass --quotes plain if quotes in this file are ordinary characters"

Row = tuple[int, str]
"""The number of its first line, and its text."""


@dataclass(frozen=True)
class Dialect:
    delimiter: str | None = None
    decimal: str = "."
    encoding: str = "utf-8"
    skip_rows: int = 0
    header: bool | None = None
    na: Sequence[str] = ()
    empty_rows: str | None = None
    quotes: str | None = None


def lines_of(path: Path, dialect: Dialect) -> Iterator[Row]:
    encoding = "utf-8-sig" if dialect.encoding == "utf-8" else dialect.encoding
    with io.TextIOWrapper(pa.input_stream(path, _CODECS.get(path.suffix.lower())), encoding, newline="") as file:
        try:
            lines = enumerate(iter(partial(file.readline, MAX_ROW_CHARACTERS + 1), ""), 1)
            yield from islice(lines, dialect.skip_rows, None)
        except UnicodeError as error:
            raise InputError(
                f"it is not CSV in {dialect.encoding} ({error}); pass the file's --encoding, such as cp1252 or "
                "utf-16; a file of another kind needs its suffix, such as .parquet, .npy or .gz"
            ) from error


def rows_of(lines: Iterator[Row], dialect: Dialect) -> Iterator[Row]:
    """With the lines of a quoted cell joined."""
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_ROW_CHARACTERS))
    for number, text in lines:
        if '"' in text and dialect.quotes != "plain":
            text = _whole_row(number, text, lines, dialect)
        if len(text) > MAX_ROW_CHARACTERS:
            raise InputError(f"row {number} is longer than {MAX_ROW_CHARACTERS:,} characters")
        yield number, text


def cells_of(text: str, dialect: Dialect) -> list[str]:
    quoting = csv.QUOTE_NONE if dialect.quotes == "plain" else csv.QUOTE_MINIMAL
    return next(csv.reader([text], delimiter=dialect.delimiter or ",", quoting=quoting))


def _whole_row(number: int, first: str, rest: Iterator[Row], dialect: Dialect) -> str:
    taken, delimiter = [first], dialect.delimiter or ","

    def further_lines() -> Iterator[str]:
        length = len(first)
        while length <= MAX_ROW_CHARACTERS and (row := next(rest, None)):
            taken.append(row[1])
            length += len(row[1])
            yield row[1]
        fault = "is never closed" if length <= MAX_ROW_CHARACTERS else f"runs past {MAX_ROW_CHARACTERS:,} characters"
        raise InputError(f"row {number} opens a quote that {fault}; {_QUOTE_ADVICE}")

    width = len(next(csv.reader(chain([first], further_lines()), delimiter=delimiter)))
    if len(taken) == 1:
        return first
    span = f"row {number} opens a quote that runs on to row {number + len(taken) - 1}"
    try:
        next(csv.reader(taken, delimiter=delimiter, strict=True))
    except csv.Error:
        raise InputError(f"{span}, and closes there in the middle of a cell; {_QUOTE_ADVICE}") from None
    if dialect.quotes != "multiline" and _are_rows([line.split(delimiter) for line in taken], width):
        raise InputError(
            f"{span}, over lines that look like rows; {_QUOTE_ADVICE}, or --quotes multiline if they are one cell"
        )
    return "".join(taken)


def _are_rows(lines: list[list[str]], width: int) -> bool:
    """Two stray quotes, such as ditto marks, make a well-formed cell. Unlike a note's, its lines are laid out alike."""
    numbers = [place for place, cell in enumerate(lines[0][:width]) if _NUMBER.fullmatch(cell)]
    whole = [cells for cells in lines[1:] if len(cells) >= width]
    return len(lines[0]) >= width and any(
        not numbers or any(_NUMBER.fullmatch(cells[place]) for place in numbers) for cells in whole
    )
