"""Where each row of a CSV file ends. Arrow lets a stray quote swallow rows, so `csv` judges any such row."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import IO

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


@contextmanager
def opened(path: Path, dialect: Dialect) -> Iterator["CsvRows"]:
    csv.field_size_limit(max(csv.field_size_limit(), 4 * MAX_ROW_CHARACTERS))
    encoding = "utf-8-sig" if dialect.encoding == "utf-8" else dialect.encoding
    with io.TextIOWrapper(pa.input_stream(path, _CODECS.get(path.suffix.lower())), encoding, newline="") as file:
        try:
            yield CsvRows(file, dialect)
        except UnicodeError as error:
            raise InputError(
                f"it is not CSV in {dialect.encoding} ({error}); pass the file's --encoding, such as cp1252 or "
                "utf-16; a file of another kind needs its suffix, such as .parquet, .npy or .gz"
            ) from error


class CsvRows:
    def __init__(self, file: IO[str], dialect: Dialect) -> None:
        self._file, self._dialect = file, dialect
        self.number = 1
        """That of the first line which has yet to be made a row."""
        while self.number <= dialect.skip_rows and self.lines(0):
            self.number += 1

    def lines(self, size: int) -> str:
        """At least that many characters, up to the end of a line. Empty at the end of the file."""
        start, end = self._file.read(size), self._file.readline(MAX_ROW_CHARACTERS + 1)
        if len(end) > MAX_ROW_CHARACTERS:
            raise InputError(f"a row is longer than {MAX_ROW_CHARACTERS:,} characters")
        return start + end

    def first(self) -> Row:
        while line := self.lines(0):
            if (row := next(self.split(line)))[1].strip():
                return row
        raise InputError("it holds no rows")

    def split(self, text: str) -> Iterator[Row]:
        """The rows that start in these lines. The last may go on in the file."""
        lines, has_quotes = io.StringIO(text, newline=""), self._dialect.quotes != "plain"
        for line in lines:
            number, taken = self.number, [line]
            if has_quotes and '"' in line:
                taken = _whole_row(number, line, chain(lines, iter(lambda: self.lines(0), "")), self._dialect)
            self.number += len(taken)
            yield number, "".join(taken)


def cells_of(text: str, dialect: Dialect) -> list[str]:
    quote = None if dialect.quotes == "plain" else '"'
    return next(csv.reader([text], delimiter=dialect.delimiter or ",", quotechar=quote))


def _whole_row(number: int, first: str, rest: Iterator[str], dialect: Dialect) -> list[str]:
    taken, delimiter = [first], dialect.delimiter or ","

    def further_lines() -> Iterator[str]:
        length = len(first)
        while length <= MAX_ROW_CHARACTERS and (line := next(rest, "")):
            taken.append(line)
            length += len(line)
            yield line
        fault = "is never closed" if length <= MAX_ROW_CHARACTERS else f"runs past {MAX_ROW_CHARACTERS:,} characters"
        raise InputError(f"row {number} opens a quote that {fault}; {_QUOTE_ADVICE}")

    width = len(next(csv.reader(chain([first], further_lines()), delimiter=delimiter)))
    if len(taken) == 1:
        return taken
    span = f"row {number} opens a quote that runs on to row {number + len(taken) - 1}"
    try:
        next(csv.reader(taken, delimiter=delimiter, strict=True))
    except csv.Error:
        raise InputError(f"{span}, and closes there in the middle of a cell; {_QUOTE_ADVICE}") from None
    if dialect.quotes != "multiline" and _are_rows([line.split(delimiter) for line in taken], width):
        raise InputError(
            f"{span}, over lines that look like rows; {_QUOTE_ADVICE}, or --quotes multiline if they are one cell"
        )
    return taken


def _are_rows(lines: list[list[str]], width: int) -> bool:
    """Two stray quotes, such as ditto marks, make a well-formed cell. Unlike a note's, its lines are laid out alike."""
    numbers = [place for place, cell in enumerate(lines[0][:width]) if _NUMBER.fullmatch(cell)]
    whole = [cells for cells in lines[1:] if len(cells) >= width]
    return len(lines[0]) >= width and any(
        not numbers or any(_NUMBER.fullmatch(cells[place]) for place in numbers) for cells in whole
    )
