"""A CSV file record by record: tidying what Arrow cannot read, and naming the row and column of a fault."""

import csv
import io
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO

import pyarrow as pa

from filbert.cli.tables.cells import FALSE, MISSING, TRUE, spellings
from filbert.errors import InputError

LAYOUT_ADVICE = "if it has a title, another delimiter or no header, pass --skip-rows, --delimiter or --no-header"
ENCODING_ADVICE = "pass the file's --encoding, such as cp1252 or utf-16"

_BLANK_LINE = re.compile(rb"\n[ \t]+(?:[\r\n]|\Z)")
_UNDECODED = re.compile("[\udc80-\udcff]")
_SCAN_BYTES = 1 << 22


@dataclass(frozen=True)
class Dialect:
    delimiter: str | None
    decimal: str
    encoding: str
    skip_rows: int
    header: bool | None
    na: Sequence[str]
    empty_rows: str | None

    @property
    def missing(self) -> list[str]:
        return spellings(*MISSING, *self.na)


def needs_tidying(path: Path, dialect: Dialect) -> bool:
    """To Arrow, a line of spaces is a ragged row. It can recode, but from a thread that hangs Python's exit."""
    with io.BufferedReader(pa.input_stream(path)) as file:
        chunks = iter(lambda: file.read(_SCAN_BYTES) + file.readline(_SCAN_BYTES), b"")
        return dialect.encoding != "utf-8" or any(_BLANK_LINE.search(b"\n" + c.replace(b"\r", b"\n")) for c in chunks)


@contextmanager
def tidy_copy(path: Path, dialect: Dialect, row_limit: int) -> Iterator[Path]:
    """In UTF-8, with no lines of spaces between its rows."""
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", errors="surrogateescape", newline="") as copy:
        with _text(path, dialect.encoding) as original:
            copy.writelines(islice(original, dialect.skip_rows))
            width = 0
            for cells, text in _records(original, dialect, row_limit):
                if text.strip() or len(cells) == width:
                    width = width or len(cells)
                    copy.write(text)
        copy.flush()
        yield Path(copy.name)


def find_fault(
    path: Path, dialect: Dialect, columns: Sequence[tuple[str, pa.DataType]], rows_read: int, block_bytes: int
) -> str | None:
    """In the block of a tidy file that Arrow failed on. None where Arrow's own message must do, as for a ragged row."""
    missing, length = set(dialect.missing), 0
    with _text(path, "utf-8") as file:
        records = filter(lambda record: record[0], _records(_after(file, dialect.skip_rows), dialect, block_bytes))
        for row, (cells, text) in enumerate(islice(records, rows_read, None), dialect.skip_rows + rows_read + 1):
            if (columns and len(cells) != len(columns)) or length > 2 * block_bytes:
                return None
            length += len(text)
            for cell, (name, kind) in zip(cells, columns, strict=False):
                if cell not in missing and (fault := _cell_fault(cell, kind, dialect)):
                    return f"row {row}, column {name!r}{fault}"
    return None if length or rows_read else "it holds no rows"


def _cell_fault(cell: str, kind: pa.DataType, dialect: Dialect) -> str | None:
    if kind == pa.string() and _UNDECODED.search(cell):
        return f" is not text in {dialect.encoding}; {ENCODING_ADVICE}"
    if kind == pa.bool_() and cell not in TRUE + FALSE:
        expected = "true or false"
    elif kind == pa.float64() and not _is_number(cell, dialect.decimal):
        expected = f"a plain number, such as -1234{dialect.decimal}5"
    else:
        return None
    return (
        f": invalid value {cell!r:.60}; expected {expected}; "
        "--decimal sets the decimal mark, and --na names a text that means missing"
    )


def _is_number(cell: str, decimal: str) -> bool:
    digits = rf"(\d+{re.escape(decimal)}?\d*|{re.escape(decimal)}\d+)(e[-+]?\d+)?"
    return re.fullmatch(rf"[-+]?({digits}|nan|inf|infinity)", cell.strip(" \t"), re.ASCII | re.IGNORECASE) is not None


def _text(path: Path, encoding: str) -> IO[str]:
    """Columns that the model does not read may hold bytes that are not UTF-8."""
    errors = "surrogateescape" if encoding == "utf-8" else "strict"
    return io.TextIOWrapper(pa.input_stream(path), "utf-8-sig" if encoding == "utf-8" else encoding, errors, newline="")


def _after(file: IO[str], n_lines: int) -> IO[str]:
    for _ in islice(file, n_lines):
        pass
    return file


def _records(file: IO[str], dialect: Dialect, row_limit: int) -> Iterator[tuple[list[str], str]]:
    """Each record's cells, and its text as it was written."""
    text = ""

    def lines() -> Iterator[str]:
        nonlocal text
        for line in iter(lambda: file.readline(row_limit + 1), ""):
            text += line
            if len(text) > row_limit:
                raise InputError(f"a row is longer than {row_limit} bytes, or a quote is never closed")
            yield line

    csv.field_size_limit(max(csv.field_size_limit(), 4 * row_limit))
    for cells in csv.reader(lines(), delimiter=dialect.delimiter or ","):
        yield cells, text
        text = ""
