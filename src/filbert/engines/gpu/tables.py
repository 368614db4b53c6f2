"""Puts a kernel's tables on the card, and packs the struct through which it finds them."""

import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.engines.gpu.cuda import Card

Field = NDArray[Any] | np.generic | None
"""A table, a scalar of its exact C type, or a null pointer."""


def by_value(packed: bytes | bytearray) -> NDArray[np.void]:
    """CuPy passes a NumPy array of one element to a kernel as a struct."""
    return np.frombuffer(packed, f"V{len(packed)}")


class Tables:
    """`fields` are in the struct's order, which must leave no padding."""

    def __init__(self, card: Card, fields: list[Field]) -> None:
        self._arrays = []
        packed = b""
        for field in fields:
            if isinstance(field, np.ndarray):
                self._arrays.append(card.upload(np.ascontiguousarray(field).reshape(-1).view(np.uint8)))
                packed += struct.pack("P", self._arrays[-1].data.ptr)
            else:
                packed += struct.pack("P", 0) if field is None else field.tobytes()
        self.argument = by_value(packed)
