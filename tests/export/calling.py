"""Calls an exported model as a C program does, and holds it to the Forest."""

import ctypes
import datetime
import math
from ctypes import c_char_p, c_double, c_int, c_void_p

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import filbert
from filbert.export.folder import export_model

UNREAD, NUMBER, TEXT = range(3)
ABSENT = np.uint64(0x7FF8_0000_0000_AB5E).view(np.float64)
_pointer_in = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))


class Cell(ctypes.Structure):
    _fields_ = (("number", c_double), ("text", c_char_p))


class RefusedError(Exception):
    pass


class Exported:
    """Each method takes a dict, or an Arrow batch."""

    def __init__(self, folder, file="model.filbert"):
        self.library = library = ctypes.CDLL(folder / "libfilbert.so")
        library.filbert_open.restype = c_void_p
        library.filbert_error.restype = library.filbert_input_name.restype = library.filbert_label.restype = c_char_p
        self.model = c_void_p(library.filbert_open(bytes(folder / file)))
        self._check(not self.model)
        self.names = [self.ask("input_name", place).decode() for place in range(self.ask("n_inputs"))]

    def __del__(self):
        self.ask("close")

    def ask(self, name, *arguments):
        return getattr(self.library, f"filbert_{name}")(self.model, *arguments)

    def values(self, rows):
        return self._answer("predict", rows, self.ask("n_values"), c_double)

    def classes(self, rows):
        return self._answer("classify", rows, self.ask("n_targets"), c_int)

    def reasons(self, rows, k):
        reasons = self._answer("explain", rows, k, [("name", "u8"), ("value", "f8")], k)
        names = [ctypes.string_at(name).decode() for name in reasons["name"].ravel().tolist()]
        return np.array(names, object).reshape(reasons.shape), reasons["value"]

    def _answer(self, verb, rows, width, dtype, *k):
        if isinstance(rows, dict):
            given = {self.ask("input_place", str(name).encode()): value for name, value in rows.items()}
            cells = [self._cell(place, given.get(place, ABSENT)) for place in range(len(self.names))]
            out, name, arguments = np.zeros(width, dtype), "row", [(Cell * len(cells))(*cells)]
        else:
            capsules = rows.__arrow_c_array__()
            arguments = list(map(c_void_p, map(_pointer_in, capsules, (b"arrow_schema", b"arrow_array"))))
            out, name = np.zeros((len(rows), width), dtype), "batch"
        self._check(self.ask(f"{verb}_{name}", *arguments, *k, c_void_p(out.ctypes.data)))
        return out

    def _cell(self, place, value):
        if type(value) is int and abs(value) >= 2**53 and self.ask("input_kind", place) == TEXT:
            value = str(value)
        value = value.isoformat() if isinstance(value, datetime.date) else value
        if isinstance(value, str | bytes):
            return Cell(0, value.encode() if isinstance(value, str) else value)
        return Cell(math.nan if value is None else value, None)

    def _check(self, has_failed):
        if has_failed:
            raise RefusedError(self.library.filbert_error().decode())


def exported(forest, folder, **options):
    export_model(forest.model, folder, **options)
    return Exported(folder)


def assert_as_the_forest(forest, folder, records, least=1):
    """Each record gets the Forest's very answers, or both refuse it for the same column."""
    model, taken = exported(forest, folder), []
    # An address that was saved as a number would work in this process, but differ from one export to the next.
    export_model(filbert.Forest(forest.model).model, folder / "again")
    assert (folder / "model.filbert").read_bytes() == (folder / "again" / "model.filbert").read_bytes()
    for record in records:
        # In C, a NaN is the way to write None.
        record = {name: None if value != value else value for name, value in record.items()}
        try:
            expected = forest.predict_value([record])[0]
        except filbert.InputError as error:
            with pytest.raises(RefusedError) as refusal:
                model.values(record)
            assert str(refusal.value).split("'")[1] == str(error).split("'")[1]
            continue
        assert_allclose(model.values(record), expected, rtol=1e-6 if forest.model.members else 0, err_msg=str(record))
        taken.append(record)
    assert len(taken) >= least
    if forest.model.answers.classes:
        assert_array_equal(list(map(model.classes, taken)), forest.predict_class_index(taken))
    for record in taken[:: len(taken) // 6 + 1] if model.ask("most_reasons") else ():
        (names, values), expected = model.reasons(record, 3), forest.reasons([record], 3)
        assert_array_equal(names, expected.names[0])
        assert_array_equal(values, expected.values[0])
    return model
