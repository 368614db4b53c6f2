"""A list of dicts as engine-ready blocks. Their values are raw, never codes; None or an absent key is missing."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from filbert.errors import InputError, listed
from filbert.inputs.blocks import Blocks, block_slices
from filbert.inputs.cells import as_numbers, is_gap, raw_codes
from filbert.inputs.faults import RowError, located
from filbert.inputs.names import RecordKeys
from filbert.model import Features, Model
from filbert.model.formulas.texts import ABSENT

Record = Mapping[Any, Any]

_CELL_COST = 8
"""A cell in a list takes several times the memory of one in a block."""


class _Schema:
    """What reading a dict takes of a model, worked out once."""

    def __init__(self, features: Features) -> None:
        self.keys = RecordKeys(features)
        coders, names = features.coder_of_input or {}, self.keys.names
        numbers = [place for place in features.needed_inputs if place not in coders]
        self.number_places, self.number_keys = np.array(numbers, np.intp), [names[place] for place in numbers]
        self.needed, self.required = dict.fromkeys(names[place] for place in features.needed_inputs), features.required
        self.coded = [(place, names[place], coders[place]) for place in features.needed_inputs if place in coders]

    def check_has_columns(self, given: Record) -> None:
        if self.needed and self.needed.keys().isdisjoint(given.keys()):
            raise InputError(f"it has none of the model's columns; expected some of {listed(list(self.needed))}")

    def checked(self, record: Record) -> Record:
        """Under the model's own names."""
        record = self.keys.renamed(record)
        self.check_has_columns(record)
        for name in self.required:
            if is_gap(record.get(name)):
                raise InputError(f"it has no value for {name!r}, which the model was added to require")
        return record


_SCHEMAS: WeakKeyDictionary[Features, _Schema] = WeakKeyDictionary()


def record_blocks(records: Sequence[Record], model: Model) -> Blocks:
    features = model.features
    schema = _schema_of(features)
    for rows in block_slices(len(records), _CELL_COST * features.widest):
        part = _keyed(records, rows, schema)
        block = np.zeros((len(part), features.n_inputs))
        try:
            numbers = as_numbers([cell for record in part for cell in map(record.get, schema.number_keys)])
            block[:, schema.number_places] = numbers.reshape(len(part), -1)
            for place, key, coder in schema.coded:
                block[:, place] = raw_codes([record.get(key) for record in part], coder, place, model)
        except InputError as error:
            raise located(error, partial(_read_by_column, part, rows.start, schema, model), rows) from None
        try:
            yield features.with_readings(block, partial(_values_in, part, schema))
        except InputError as error:
            raise located(error, partial(_read_texts, part, rows.start, block, schema, features), rows) from None


def _values_in(part: list[Record], schema: _Schema, place: int) -> list[Any]:
    return [record.get(schema.keys.names[place], ABSENT) for record in part]


def _read_texts(part: list[Record], first: int, block: Any, schema: _Schema, features: Features, rows: slice) -> None:
    own = slice(rows.start - first, rows.stop - first)
    features.with_readings(block[own], partial(_values_in, part[own], schema))


def records_as_columns(records: Sequence[Record], features: Features) -> dict[str, list[Any]]:
    schema = _schema_of(features)
    keyed = _keyed(records, slice(0, len(records)), schema)
    return {name: [record.get(name) for record in keyed] for name in schema.keys.names}


def check_columns(columns: Record, features: Features) -> None:
    """A dict of columns may leave some out, as a record may, but neither all nor one that is required."""
    if features.names:
        schema = _schema_of(features)
        columns = schema.keys.renamed(columns)
        try:
            schema.check_has_columns(columns)
            if absent := [name for name in schema.required if name not in columns]:
                raise InputError(f"it lacks {listed(absent)}, which the model was added to require")
        except InputError as error:
            raise InputError(f"the rows are a dict, and {error}") from None


def _schema_of(features: Features) -> _Schema:
    return _SCHEMAS.get(features) or _SCHEMAS.setdefault(features, _Schema(features))


def _keyed(records: Sequence[Record], rows: slice, schema: _Schema) -> list[Record]:
    part: list[Record] = []
    try:
        for record in records[rows]:
            if type(record) is not dict and not isinstance(record, Mapping):
                raise InputError(f"it is a {type(record).__name__}; expected a dict, like the first row")
            part.append(schema.checked(record))
    except InputError as error:
        raise RowError(rows.start + len(part), str(error)) from None
    return part


def _read_by_column(part: list[Record], first_row: int, schema: _Schema, model: Model, rows: slice) -> None:
    """Only to name the column of a fault."""
    coders, records = model.features.coder_of_input or {}, part[rows.start - first_row : rows.stop - first_row]
    for place in model.features.needed_inputs:
        key = schema.keys.names[place]
        cells = [record.get(key) for record in records]
        try:
            raw_codes(cells, coders[place], place, model) if place in coders else as_numbers(cells)
        except InputError as error:
            raise InputError(f"column {key!r} {error}") from None
