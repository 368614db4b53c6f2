"""Reads FlatBuffers from a file that may be damaged. The format's own Python runtime checks no offset."""

import struct
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from filbert.errors import ModelError
from filbert.model.assembly import require

_MOST_READINGS = 64
"""Of each byte, on average. Parts may be shared, so without a limit a small buffer could unfold to any size."""


class FlatBuffer:
    def __init__(self, data: memoryview) -> None:
        self._data, self._allowance = data, _MOST_READINGS * len(data)

    def root(self) -> "FlatTable":
        return FlatTable(self, self.follow(0))

    def take(self, start: int, size: int) -> memoryview:
        if start < 0 or start + size > len(self._data):
            raise ModelError(f"it is damaged: {size:,} bytes are due at {start:,}, in a part of {len(self._data):,}")
        self._allowance -= size
        require(self._allowance >= 0, "it is damaged: its parts overlap")
        return self._data[start : start + size]

    def number(self, position: int, layout: str) -> Any:
        return struct.unpack("<" + layout, self.take(position, struct.calcsize(layout)))[0]

    def follow(self, position: int) -> int:
        return position + self.number(position, "I")

    def array(self, position: int, dtype: DTypeLike) -> NDArray[Any]:
        return np.frombuffer(self.take(position + 4, self.number(position, "I") * np.dtype(dtype).itemsize), dtype)

    def text(self, position: int) -> str:
        return self.array(position, np.uint8).tobytes().decode(errors="surrogateescape")


class FlatTable:
    """Its fields go by their place in the schema. One that is absent is empty, or has its default."""

    def __init__(self, buffer: FlatBuffer, position: int) -> None:
        self._buffer, self._position = buffer, position
        directory = position - buffer.number(position, "i")
        n_fields = buffer.number(directory, "H") // 2 - 2
        require(n_fields >= 0, "it is damaged: a table has no list of fields")
        self._offsets = struct.unpack(f"<{n_fields}H", buffer.take(directory + 4, 2 * n_fields))

    def number(self, field: int, layout: str, default: float = 0) -> Any:
        position = self._find(field)
        return default if position is None else self._buffer.number(position, layout)

    def array(self, field: int, dtype: DTypeLike) -> NDArray[Any]:
        position = self._find(field)
        return np.empty(0, dtype) if position is None else self._buffer.array(self._buffer.follow(position), dtype)

    def text(self, field: int) -> str:
        position = self._find(field)
        return "" if position is None else self._buffer.text(self._buffer.follow(position))

    def table(self, field: int) -> "FlatTable":
        position = self._find(field)
        if position is None:
            raise ModelError("it is damaged: a table is missing")
        return FlatTable(self._buffer, self._buffer.follow(position))

    def tables(self, field: int) -> list["FlatTable"]:
        return [FlatTable(self._buffer, position) for position in self._items(field)]

    def texts(self, field: int) -> list[str]:
        return [self._buffer.text(position) for position in self._items(field)]

    def _find(self, field: int) -> int | None:
        return self._position + self._offsets[field] if field < len(self._offsets) and self._offsets[field] else None

    def _items(self, field: int) -> list[int]:
        if (position := self._find(field)) is None:
            return []
        vector = self._buffer.follow(position)
        offsets = self._buffer.array(vector, "<u4")
        return (offsets + np.arange(1, len(offsets) + 1) * 4 + vector).tolist()
