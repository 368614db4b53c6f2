"""Universal Binary JSON, with each typed array of numbers left as a NumPy view of the data."""

import struct
from typing import Any

import numpy as np

from filbert.errors import ModelError
from filbert.model.assembly import require
from filbert.readers.checks import Cursor

_FORMATS = {"i": ">b", "U": ">B", "I": ">h", "l": ">i", "L": ">q", "d": ">f", "D": ">d"}
_NUMBERS = {ord(marker): struct.Struct(layout) for marker, layout in _FORMATS.items()}
_DTYPES = {ord(marker): np.dtype(layout) for marker, layout in _FORMATS.items()}
_CONSTANTS = {ord("Z"): None, ord("T"): True, ord("F"): False}
_STRING, _CHARACTER, _TYPE, _COUNT, _ARRAY, _ARRAY_END, _OBJECT, _OBJECT_END = b"SC$#[]{}"


def loads(data: bytes) -> Any:
    parser = _Parser(data)
    document = parser.value()
    require(parser.remaining == 0, "it is damaged: more data follows the model")
    return document


class _Parser(Cursor):
    def value(self) -> Any:
        marker = self.data[self.skip(1)]
        if marker in _NUMBERS:
            return _NUMBERS[marker].unpack_from(self.data, self.skip(_NUMBERS[marker].size))[0]
        if marker == _ARRAY:
            return self._list()
        if marker == _OBJECT:
            return self._object()
        if marker == _STRING:
            return self._string()
        if marker == _CHARACTER:
            return chr(self.data[self.skip(1)])
        if marker in _CONSTANTS:
            return _CONSTANTS[marker]
        raise ModelError(f"it is damaged: byte {marker:#04x} at offset {self.position - 1:,} starts no value")

    def _takes(self, marker: int) -> bool:
        found = self.data[self.position] == marker
        self.position += found
        return found

    def _length(self) -> int:
        length = self.value()
        if type(length) is not int or length < 0:
            raise ModelError(f"it is damaged: no length stands before offset {self.position:,}")
        return length

    def _string(self) -> str:
        start = self.skip(self._length())
        return self.data[start : self.position].decode()

    def _list(self) -> Any:
        if self._takes(_TYPE):
            dtype = _DTYPES[self.data[self.skip(1)]]
            require(self._takes(_COUNT), "it is damaged: a typed array has no length")
            return self.array(dtype, self._length())
        if self._takes(_COUNT):
            return [self.value() for _ in range(self._length())]
        items = []
        while not self._takes(_ARRAY_END):
            items.append(self.value())
        return items

    def _object(self) -> dict[str, Any]:
        if self._takes(_COUNT):
            return {self._string(): self.value() for _ in range(self._length())}
        members = {}
        while not self._takes(_OBJECT_END):
            key = self._string()
            members[key] = self.value()
        return members
