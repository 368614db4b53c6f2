"""Small guards that readers apply to whatever a file claims, before they act on it."""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from filbert.errors import ModelError
from filbert.model.assembly import require

PARSING_FAULTS = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError, struct.error)
"""What plain Python and NumPy raise on a document of the wrong shape."""


def numbers(values: Any, dtype: DTypeLike, what: str) -> NDArray[Any]:
    """A parsed list as a flat array, where nothing but the rounding of floats may change a value."""
    array = np.asarray(values)
    kinds = "biuf" if np.dtype(dtype).kind == "f" else "biu"
    require(array.ndim == 1 and (array.dtype.kind in kinds or not len(array)), f"'{what}' is not a list of numbers")
    with np.errstate(over="ignore", invalid="ignore"):
        converted = array.astype(dtype, copy=False)
    require("f" in kinds or converted is array or (converted == array).all(), f"'{what}' holds a number out of range")
    return converted


def joined(parts: Sequence[NDArray[Any]], sizes: Any, dtype: DTypeLike, what: str) -> NDArray[Any]:
    """The trees' arrays end to end, once each is known to have its tree's size."""
    check_lengths([len(part) for part in parts], sizes, what)
    return numbers(np.concatenate([part for part in parts if len(part)] or [np.empty(0)]), dtype, what)


def check_lengths(lengths: Any, sizes: Any, what: str) -> None:
    wrong = np.flatnonzero(np.asarray(lengths) != sizes)
    if len(wrong):
        tree = wrong[0]
        raise ModelError(f"tree {tree} has {lengths[tree]} entries in '{what}'; expected {sizes[tree]}")


class Cursor:
    """Reads binary data, never past its end, and allocates nothing for a length that it is told."""

    def __init__(self, data: bytes, position: int = 0) -> None:
        self.data, self.position = data, position

    @property
    def remaining(self) -> int:
        return len(self.data) - self.position

    def skip(self, size: int) -> int:
        start = self.position
        if not 0 <= size <= len(self.data) - start:
            raise ModelError(f"it is cut short or damaged: {size:,} bytes are due at offset {start:,}")
        self.position = start + size
        return start

    def unpack(self, layout: str) -> tuple[Any, ...]:
        """Little-endian fields, with no padding between them."""
        return struct.unpack_from("<" + layout, self.data, self.skip(struct.calcsize("<" + layout)))

    def array(self, dtype: DTypeLike, count: int | None = None) -> NDArray[Any]:
        """`count` items, by default as many as the 64-bit number before them says."""
        dtype = np.dtype(dtype)
        if count is None:
            (count,) = self.unpack("Q")
        return np.frombuffer(self.data, dtype, count, self.skip(count * dtype.itemsize))

    def text(self) -> str:
        return self.array(np.uint8).tobytes().decode()
