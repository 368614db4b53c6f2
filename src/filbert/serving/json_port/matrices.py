"""Rows of JSON for a model whose input is a matrix. An object is read as `Forest.predict` reads a dict."""

import json
from typing import Any, cast

import numpy as np

from filbert.backend.answers import DTYPES
from filbert.backend.listing import VersionListing
from filbert.backend.records import MAX_RECORD_BYTES, Record, parse_record
from filbert.errors import InputError
from filbert.inputs import read_rows
from filbert.inputs.cells import as_numbers
from filbert.inputs.faults import RowError
from filbert.model import Answers, Categories, Features, Model
from filbert.model.categories import CategoryClues, CategoryRule, Coder
from filbert.model.ensemble import Ensemble, Reading
from filbert.model.spelling import Spelling


class MatrixWriter:
    def __init__(self, listing: VersionListing) -> None:
        self._listing, columns, missing_value = listing, listing["columns"], listing["missing_value"]
        # A matrix holds any other category as its value, which is read as any number is.
        coders = {
            place: Coder(tuple(column["categories"]), missing_value, CategoryRule(**column["code_rule"]))
            for place, column in enumerate(columns)
            if column["code_rule"] is not None
        }
        categories = Categories.coded_by(coders, in_matrices=False)
        if unplaced := listing["unplaced"]:
            clues = CategoryClues(**{name: tuple(each) for name, each in unplaced["clues"].items()})
            categories = Categories(tuple(map(tuple, unplaced["values"])), None, clues=clues)
        features = Features(
            len(columns),
            Reading(missing_value=missing_value),
            tuple(column["name"] for column in columns) if listing["has_names"] else None,
            categories,
            needed=tuple(place for place, column in enumerate(columns) if column["is_needed"]),
            required=tuple(listing["required"]),
            spelling=Spelling(**listing["spelling"]),
            unseen=listing["unseen"],
        )
        # Reading rows takes no trees.
        self._model = Model(features, cast(Ensemble, None), Answers(1), listing["library"])

    def packed(self, rows: list[bytes]) -> bytes:
        matrix, records = np.empty((len(rows), len(self._listing["columns"]))), dict[int, Record]()
        for number, row in enumerate(rows):
            try:
                if row.startswith(b"["):
                    matrix[number] = self._array(row)
                else:
                    records[number] = parse_record(row)
            except InputError as error:
                raise RowError(number, str(error)) from None
        # Where only rows can tell which columns have categories, none may tell that for another.
        for numbers in [[each] for each in records] if self._listing["unplaced"] or not records else [list(records)]:
            try:
                matrix[numbers] = np.concatenate([*read_rows([records[each] for each in numbers], self._model).blocks])
            except RowError as error:
                raise RowError(numbers[error.row], error.fault) from None
            except InputError as error:
                raise RowError(numbers[0], str(error)) from None
        with np.errstate(over="ignore"):
            return matrix.astype(DTYPES[self._listing["data_type"]]).tobytes()

    def _array(self, row: bytes) -> Any:
        width = len(self._listing["columns"])
        if len(row) > MAX_RECORD_BYTES:
            raise InputError(f"the row has {len(row):,} bytes; the limit is {MAX_RECORD_BYTES:,}")
        try:
            if len(cells := json.loads(row)) == width:
                return as_numbers(cells)
        except (ValueError, RecursionError):
            pass
        raise InputError(f"the row is {row[:40].decode(errors='replace')!r}; expected an object, or {width} numbers")
