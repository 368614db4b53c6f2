"""A request's columns and JSON objects as dicts, the rows that a Forest takes.

What a value means is the Forest's to say. Here it is only made sure that each has come under a name that it reads.
"""

import json
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from difflib import get_close_matches
from functools import lru_cache, partial
from typing import Any

import numpy as np

from filbert.backend.columns import EXACT_INTEGERS, coders_by_column, needed_columns
from filbert.backend.contract import Contract, Tensor
from filbert.backend.parameters import ANY_COLUMN
from filbert.backend.tensors import FLOATS, RECORDS, STRING
from filbert.errors import InputError, listed
from filbert.inputs.faults import RowError
from filbert.model import Model
from filbert.model.categories import Coder

MAX_RECORD_BYTES = 1 << 20
"""Also the limit for one cell of text."""
MAX_TEXT_BYTES = 1 << 26
"""In one request."""
MAX_NESTING = 32
MAX_UNKNOWN_COLUMNS = 1000
"""In a row, where any may be ignored. Each is held against the columns that the row lacks."""

Record = dict[str, Any]

_REQUEST_ID = "id"
"""Triton's `generate` route takes this key for the request's own, and passes it on too."""
_LIKENESS = 0.8


class RecordReader:
    def __init__(self, model: Model, contract: Contract) -> None:
        self.needed = dict.fromkeys([*needed_columns(model), *model.features.required])
        self.coders = coders = coders_by_column(model)
        self.data_types = {tensor.name: tensor.data_type for tensor in contract.columns}
        columns = [tensor for tensor in contract.columns if tensor.name in self.needed]
        self._read_cells = {tensor.name: _cell_reader(tensor, coders.get(tensor.name)) for tensor in columns}
        self._singles = [tensor.name for tensor in columns if tensor.data_type == FLOATS[0]]
        self._missing_value, self._headers = model.features.reading.missing_value, contract.forwarded_headers
        ignored = contract.parameters.ignored_columns
        self.unread = {*model.features.column_names, *(tensor.name for tensor in contract.columns), *ignored} - {
            *self.needed
        }
        self.ignores_any, self.spelling = ANY_COLUMN in ignored, model.features.spelling
        self._by_letters: dict[str, list[str]] = {}
        for name in self.needed:
            self._by_letters.setdefault(letters_of(name), []).append(name)
        self._resembling = lru_cache(4 * MAX_UNKNOWN_COLUMNS)(self._columns_like)

    def read(self, tensors: Mapping[str, list[Any]], parameters: Collection[str]) -> list[Record]:
        """From each input's cells. The `generate` route makes a parameter of any key that names no input."""
        lengths = {len(cells) for cells in tensors.values()}
        if len(lengths) != 1:
            raise InputError(_no_rows(tensors, parameters, self.needed))
        texts = [cells for cells in tensors.values() if cells and isinstance(cells[0], bytes)]
        if (size := sum(sum(map(len, cells)) for cells in texts)) > MAX_TEXT_BYTES:
            raise InputError(f"the request holds {size:,} bytes of text; the limit is {MAX_TEXT_BYTES:,}")
        records: list[Record] = []
        for row in range(lengths.pop()):
            try:
                records.append(self._read_row(tensors, row, parameters))
            except InputError as error:
                raise RowError(row, str(error)) from None
        return records

    def _read_row(self, tensors: Mapping[str, list[Any]], row: int, parameters: Collection[str]) -> Record:
        given = parse_record(tensors[RECORDS][row]) if RECORDS in tensors else {}
        record, unknown = (given, []) if self.needed.keys() >= given.keys() else self._sort_keys(given)
        for name, cells in tensors.items():
            if name in self._read_cells:
                if name in record:
                    raise InputError(f"column {name!r} is given both on its own and in {RECORDS}")
                read_cell = self._read_cells[name]
                record[name] = cells[row] if read_cell is None else read_cell(cells[row])
        # A header, or an ensemble's parameter, can have been meant for a column only where one is left out.
        strays = self._sort_parameters(parameters, record) if parameters and len(record) < len(self.needed) else []
        if (n_unknown := len(unknown) + len(strays)) > MAX_UNKNOWN_COLUMNS:
            raise InputError(f"it has {n_unknown:,} unknown columns; the limit is {MAX_UNKNOWN_COLUMNS}")
        for key in unknown:
            self._refuse_unless_ignored(key, record, False)
        for key in strays:
            is_header = any(pattern.search(key) for pattern in self._headers)
            self._refuse_unless_ignored(key, record, is_header or key == _REQUEST_ID or tensors.keys() == {RECORDS})
        for name in self._singles:
            if type(cell := record.get(name)) in (int, float):
                record[name] = self._as_single(cell)
        return record

    def _sort_parameters(self, parameters: Collection[str], record: Record) -> list[str]:
        """Those that nothing accounts for."""
        strays = []
        for key in parameters:
            if (name := self._name_of(key)) in self.needed and name not in record:
                way = f"as {name!r}" if name in self._read_cells and name != key else f"inside {RECORDS}"
                raise InputError(f"column {key!r} came as a parameter, not as an input; send it {way}")
            if name not in self.unread and name not in record:
                strays.append(key)
        return strays

    def _as_single(self, cell: Any) -> Any:
        """As the column's own FP32 input would hold it, in which the value for missing is rounded too."""
        with np.errstate(over="ignore"), suppress(OverflowError):
            single = np.float32(cell)
            return self._missing_value if single == np.float32(self._missing_value) else float(single)
        return cell

    def _sort_keys(self, given: Record) -> tuple[Record, list[str]]:
        """The columns that the model reads, and the keys that nothing accounts for."""
        record, unknown = {}, []
        for key, value in given.items():
            if (name := self._name_of(key)) in record:
                raise InputError(f"two of its keys stand for column {name!r}")
            if name in self.needed:
                record[name] = value
            elif name not in self.unread:
                unknown.append(key)
        return record, unknown

    def _name_of(self, key: str) -> str:
        return key if key in self.unread else self.spelling.of(key)

    def _refuse_unless_ignored(self, key: str, record: Record, may_be_no_column: bool) -> None:
        similar = self._resembling(key[:100]) if len(record) < len(self.needed) else ()
        meant = next((name for name in similar if name not in record), None)
        if meant is not None:
            raise InputError(f"the model has no column {key!r:.100}; did you mean {meant!r}?")
        if not (self.ignores_any or may_be_no_column):
            raise InputError(
                f"the model has no column {key!r:.100}; it reads {listed(list(self.needed))}, "
                "and the config's ignored_columns can list others"
            )

    def _columns_like(self, key: str) -> list[str]:
        alike = get_close_matches(letters_of(key), self._by_letters, 8, _LIKENESS)
        return [name for like in alike for name in self._by_letters[like]]


def letters_of(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))


def _no_rows(tensors: Mapping[str, list[Any]], parameters: Collection[str], needed: Collection[str]) -> str:
    if tensors:
        counts = {len(cells): name for name, cells in tensors.items()}
        return "the inputs differ in their rows: " + ", ".join(f"{name!r} has {n}" for n, name in counts.items())
    came = f"has only {listed(list(parameters))}, and " if parameters else ""
    return f"the request {came}names no input; expected {RECORDS}, or some of {listed(list(needed))}"


def parse_record(text: bytes) -> Record:
    if len(text) > MAX_RECORD_BYTES:
        raise InputError(f"the record has {len(text):,} bytes; the limit is {MAX_RECORD_BYTES:,}")
    try:
        record = _DECODER.decode(text.decode("utf-8-sig"))
        is_too_deep = text.count(b"[") + text.count(b"{") > MAX_NESTING and _nesting(record) > MAX_NESTING
    except RecursionError:
        is_too_deep = True
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"the record is not JSON: {error}") from None
    if is_too_deep:
        raise InputError(f"the record is nested more than {MAX_NESTING} deep")
    if not isinstance(record, dict):
        raise InputError(f"the record is {text[:40].decode(errors='replace')!r}; expected one JSON object")
    return record


def _without_repeats(pairs: list[tuple[str, Any]]) -> Record:
    record = dict(pairs)
    if len(record) < len(pairs):
        repeated = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise InputError(f"the record has the key {repeated!r:.100} twice")
    return record


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats)


def _nesting(value: Any) -> int:
    depth, level = 0, [value]
    while level := [each for each in level if isinstance(each, dict | list)]:
        depth, level = depth + 1, [x for each in level for x in (each.values() if isinstance(each, dict) else each)]
    return depth


def _cell_reader(tensor: Tensor, coder: Coder | None) -> Callable[[Any], Any] | None:
    """None where a tensor's cell is already the value."""
    if coder is None:
        return None
    if tensor.data_type == STRING:
        return partial(_text_category, tensor.name, coder)
    return partial(_whole_category, tensor.name) if tensor.data_type in FLOATS else None


def _text_category(name: str, coder: Coder, cell: bytes) -> Any:
    if len(cell) > MAX_RECORD_BYTES:
        raise InputError(f"column {name!r} holds {len(cell):,} bytes; the limit is {MAX_RECORD_BYTES:,}")
    try:
        text = cell.decode()
    except UnicodeDecodeError:
        raise InputError(f"column {name!r} holds {cell[:40]!r}, which is not UTF-8") from None
    if coder.is_text:
        return coder.spellings.get(text, text) if coder.is_mixed else text
    # A column of one type can give numbers only by spelling them.
    for number in int, float:
        try:
            return number(text)
        except ValueError:
            continue
    return text


def _whole_category(name: str, cell: float) -> Any:
    if not cell.is_integer():
        return cell
    if abs(cell) >= EXACT_INTEGERS:
        raise InputError(f"column {name!r} holds {cell!r}, which a float may have rounded; send it inside {RECORDS}")
    return int(cell)
