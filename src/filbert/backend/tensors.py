"""The names and types of tensors, and whether declared dims can hold them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

Shape = tuple[int, ...]
Declaration = dict[str, Any]
"""One entry of a config's `input` or `output`."""

INPUT = "input__0"
BASE_MARGIN = "base_margin"
OUTPUT = "output__0"
RECORDS = "records"
COLUMN = "column"
"""The role of an input that holds one raw column, and goes by that column's name."""

FLOATS = ("TYPE_FP32", "TYPE_FP64")
INTEGERS = ("TYPE_INT32", "TYPE_INT64")
STRING, BOOL = "TYPE_STRING", "TYPE_BOOL"


@dataclass(frozen=True)
class Offer:
    """What one row of a tensor can be. The first shape and the first data type are the defaults."""

    shapes: tuple[Shape, ...]
    data_types: tuple[str, ...]
    meaning: str


def fit_dims(dims: Sequence[int], shape: Shape) -> Shape | None:
    """The dims with every -1 settled, if they hold `shape` flat or as it is, axes of one aside."""
    size = math.prod(shape)
    if len(dims) == len(shape) and all(dim in (-1, length) for dim, length in zip(dims, shape, strict=True)):
        return shape
    rest = size // max(1, math.prod(dim for dim in dims if dim != -1))
    settled = tuple(rest if dim == -1 else dim for dim in dims)
    return settled if squeezed(settled) in (squeezed(shape), squeezed((size,))) else None


def squeezed(shape: Shape) -> Shape:
    return tuple(length for length in shape if length != 1)
