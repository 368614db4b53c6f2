"""Puts a kernel's tables on the card, and packs the struct through which it finds them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from filbert.engines.gpu.cuda import Card
from filbert.engines.gpu.holdings import Buffer
from filbert.engines.gpu.structs import POINTER, Struct, by_value

Fields = Mapping[str, NDArray[Any] | np.generic | None]
"""A struct's members by name, in order: each a table, a scalar of its exact C type, or a null pointer."""

AnyOutline = TypeVar("AnyOutline")


@dataclass(frozen=True, eq=False)
class Packed(Generic[AnyOutline]):
    """A forest ready for one module of kernels: their source, their struct, and what planning needs to know."""

    source: str
    struct: Struct
    fields: Fields
    outline: AnyOutline


def struct_for(name: str, fields: Fields) -> Struct:
    return Struct(
        name, {key: value.dtype.char if isinstance(value, np.generic) else POINTER for key, value in fields.items()}
    )


class Tables:
    """Keeps the tables alive that the packed struct points to."""

    def __init__(self, card: Card, struct: Struct, fields: Mapping[str, Any]) -> None:
        self._buffers = {
            name: Buffer.copy_of(card, np.ascontiguousarray(value))
            for name, value in fields.items()
            if isinstance(value, np.ndarray)
        }
        values = {name: 0 if value is None else value for name, value in fields.items()}
        self.packed = struct.pack(values | {name: buffer.address for name, buffer in self._buffers.items()})
        self.argument = by_value(self.packed)
