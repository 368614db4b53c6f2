"""Plans: tuples of arrays and numbers that a kernel gets as one address, since one row takes only microseconds.

Every pointer in a plan is an `Address`, and never a bare number, so that a plan can be saved and loaded elsewhere.
"""

from collections.abc import Iterator
from functools import cache
from typing import Annotated, Any, NamedTuple, TypeVar, get_type_hints

import numpy as np
from numpy.typing import NDArray

CACHE_LINE = 64

Counts = TypeVar("Counts", int, NDArray[Any])

# An array in a plan; inside a kernel, a pointer to its first element.
Bytes = Annotated[Any, np.uint8]
Shorts = Annotated[Any, np.uint16]
Int32s = Annotated[Any, np.int32]
Int64s = Annotated[Any, np.int64]
Float32s = Annotated[Any, np.float32]
Float64s = Annotated[Any, np.float64]


class Callee(NamedTuple):
    """A program, in the plan of another that calls it."""

    function: int
    plan: int
    scratch_at: int


class Address(int):
    """Of an array, which it keeps alive, or of a kernel."""

    target: NDArray[Any] | str
    """The array, or the kernel's name."""
    links: dict[int, "Address"]
    """The addresses among the array's words, by their places."""


def address_of(cells: Any, dtype: Any) -> Address:
    """The cells are copied only if they must be. Give addresses in a list: an array would forget what they are."""
    return _located(np.require(cells, dtype, ["C", "A"]), cells)


class PackedPlan:
    """A plan laid out as 8-byte words, for `open_plan`."""

    def __init__(self, plan: Any) -> None:
        self.words = np.array(words := list(words_of(plan)), np.int64)
        self.address = _located(self.words, words)


def words_of(value: Any, hint: Any = None) -> Iterator[int]:
    """Those of a plan, with the address of a copy for each array."""
    if hint is float:
        yield int(np.float64(value).view(np.int64))
    elif hint in (int, bool):
        yield value if isinstance(value, Address) else int(value)
    elif hasattr(hint, "__metadata__"):
        array = aligned_zeros(np.size(value), hint.__metadata__[0])
        array[:] = np.ravel(value)
        yield _located(array, value)
    else:
        kind: Any = hint or type(value)
        for part, part_hint in zip(value, field_hints(kind), strict=True):
            yield from words_of(part, part_hint)


def _located(array: NDArray[Any], cells: Any) -> Address:
    words = np.array(cells, object).flat if isinstance(cells, list) and array.dtype == np.int64 else ()
    address = Address(array.ctypes.data)
    address.target, address.links = array, {at: word for at, word in enumerate(words) if isinstance(word, Address)}
    return address


def aligned_zeros(size: int, dtype: Any = np.uint8) -> NDArray[Any]:
    """An array that starts on a cache line, with a spare line after it for vector loads that overshoot."""
    n_bytes = size * np.dtype(dtype).itemsize
    raw = np.zeros(n_bytes + 2 * CACHE_LINE, np.uint8)
    skip = -raw.ctypes.data % CACHE_LINE
    return raw[skip : skip + n_bytes].view(dtype)


def round_up(n: Counts, multiple: int) -> Counts:
    return -(-n // multiple) * multiple


def carve(*sizes: int) -> list[int]:
    """Where parts of these sizes in bytes start in one scratch buffer, each on a cache line; last, its size."""
    return [0, *np.cumsum([round_up(size, CACHE_LINE) for size in sizes]).tolist()]


@cache
def field_hints(kind: Any) -> list[Any]:
    return list(get_type_hints(kind, include_extras=True).values())
