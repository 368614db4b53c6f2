"""Puts a kernel's tables on the card, and packs the struct through which it finds them."""

import struct
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from filbert.engines.gpu.cuda import Card

Field = NDArray[Any] | np.generic | None
"""A table, a scalar of its exact C type, or a null pointer."""


AnyOutline = TypeVar("AnyOutline")


@dataclass(frozen=True, eq=False)
class Packed(Generic[AnyOutline]):
    """A forest ready for one module of kernels: their source, their struct, and what planning needs to know."""

    source: str
    fields: list[Field]
    outline: AnyOutline


class _Struct(np.ndarray[Any, Any]):
    @cached_property
    def __array_interface__(self) -> dict[str, Any]:
        """CuPy asks for this at every launch, and NumPy would build it anew."""
        return super().__array_interface__


def by_value(packed: bytes | bytearray) -> NDArray[np.void]:
    """CuPy passes a NumPy array of one element to a kernel as a struct."""
    return np.frombuffer(packed, f"V{len(packed)}").view(_Struct)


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
