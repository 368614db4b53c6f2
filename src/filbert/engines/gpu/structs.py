"""The kernels' structs, packed by field name. The compiler checks every offset and size against its own."""

import struct
from collections.abc import Mapping
from functools import cached_property
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

POINTER = "P"


class Struct:
    """`fields` gives each member's `struct` code, in order. A dotted name is a member of a member."""

    def __init__(self, name: str, fields: Mapping[str, str]) -> None:
        codes = list(fields.values())
        # Every struct here holds an 8-byte member, and so is padded to a multiple of that.
        self._format = struct.Struct("".join(codes) + "0q")
        self._in_order = itemgetter(*fields)
        self.size = self._format.size
        ends = [struct.calcsize("".join(codes[: place + 1])) for place in range(len(codes))]
        sizes = map(struct.calcsize, codes)
        spans = {field: (end - size, size) for field, end, size in zip(fields, ends, sizes, strict=True)}
        self.checks = _checks(name, self.size, spans)

    def pack(self, values: Mapping[str, Any]) -> bytes:
        return self._format.pack(*self._in_order(values))

    def pack_into(self, buffer: bytearray, values: Mapping[str, Any]) -> None:
        self._format.pack_into(buffer, 0, *self._in_order(values))


def record_checks(name: str, dtype: np.dtype[Any]) -> str:
    """The same checks for the items of a NumPy record array."""
    return _checks(name, dtype.itemsize, {field: (at[1], at[0].itemsize) for field, at in (dtype.fields or {}).items()})


def _checks(name: str, size: int, spans: Mapping[str, tuple[int, int]]) -> str:
    lines = [f"CHECK_FIELD({name}, {field}, {offset}, {length});\n" for field, (offset, length) in spans.items()]
    return "".join(lines) + f"CHECK_SIZE({name}, {size});\n"


class _ByValue(np.ndarray[Any, Any]):
    @cached_property
    def __array_interface__(self) -> dict[str, Any]:
        """CuPy asks for this at every launch, and NumPy would build it anew."""
        return super().__array_interface__


def by_value(packed: bytes | bytearray) -> NDArray[np.void]:
    """CuPy passes a NumPy array of one element to a kernel as a struct."""
    return np.frombuffer(packed, f"V{len(packed)}").view(_ByValue)


STEPS = Struct("Steps", {"first": POINTER, "count": "q"})

# Those of batch.cu, which every module has.
LAYOUT = Struct(
    "Layout",
    {
        **dict.fromkeys(("block_scratch", "sums", "tile", "work", "partial"), "q"),
        **dict.fromkeys(("thread_shift", "row_shift", "stage_size"), "i"),
        "column_bytes": "I",
    },
)
CLASS_RULE = Struct(
    "ClassRule",
    {
        **dict.fromkeys(("sign", "low", "high", "lead", "error", "error_in_order", "error_per_base"), "d"),
        **dict.fromkeys(("error_per_cell", "labels"), POINTER),
        **dict.fromkeys(("comparison", "n_targets", "n_labels", "label_bytes"), "I"),
    },
)
BATCH = Struct(
    "Batch",
    {
        **dict.fromkeys(("rows", "base_margin", "out", "scratch", "tickets", "near_ties"), POINTER),
        **dict.fromkeys(("n_rows", "first_group", "form"), "q"),
        "layout": f"{LAYOUT.size}s",
        "rule": f"{CLASS_RULE.size}s",
    },
)
