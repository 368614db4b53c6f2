"""Operations besides NumPy's ufuncs, casts and `where`, each stated plainly. `runtime/operations.h` has them too."""

import ctypes
import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from filbert.ir.values import Cells, operation

C_FUNCTIONS = (
    *("pow", "atan2", "hypot", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "cbrt", "sin", "cos", "tan"),
    *("sinh", "cosh", "tanh", "asin", "acos", "atan", "asinh", "acosh", "atanh"),
)
"""The first three take two operands."""


class Lists:
    """An array for each column."""

    def __init__(self, arrays: Sequence[Any]) -> None:
        self.cells, self.starts = np.concatenate(arrays), np.cumsum([0, *map(len, arrays)])

    def __getitem__(self, column: int) -> NDArray[Any]:
        return self.cells[self.starts[column] : self.starts[column + 1]]


class Weights:
    """Column `source[i]`, times `weight[i]`, adds to column `target[i]` of `width` new ones."""

    def __init__(self, source: Any, target: Any, weight: Any, width: int) -> None:
        order = np.argsort(target, kind="stable")
        self.source, self.weight = np.asarray(source, np.intp)[order], np.asarray(weight, np.float64)[order]
        self.starts = np.searchsorted(np.asarray(target)[order], np.arange(width + 1))

    @classmethod
    def moving(cls, targets: Any, width: int) -> "Weights":
        """Puts each column in its place among zeros."""
        return cls(np.arange(len(targets)), targets, np.ones(len(targets)), width)


def join(*parts: Cells) -> Cells:
    return _join(*parts) if len(parts) > 1 else parts[0]


def clip(cells: Cells, lowest: Any, highest: Any) -> Cells:
    return np.minimum(np.maximum(cells, lowest), highest)


@operation
def _join(*parts: Cells) -> Cells:
    return np.concatenate(parts, axis=1)


@operation
def search(cells: Cells, *, lists: Lists, side: Literal["left", "right"]) -> Cells:
    """Where each cell would go in its column's ascending list. NaN comes after every number."""
    return np.array([lists[place].searchsorted(column, side) for place, column in enumerate(cells.T)], np.int64).T


@operation
def look_up(places: Cells, *, lists: Lists) -> Cells:
    """The entry of each column's list."""
    return lists.cells[places.astype(np.intp) + lists.starts[:-1]]


@operation
def pick(cells: Cells, places: Cells) -> Cells:
    """Each row's own cells at those places."""
    return np.take_along_axis(cells, places.astype(np.intp), axis=1)


@operation
def spread(cells: Cells, *, weights: Weights) -> Cells:
    firsts, terms = weights.starts[:-1], cells[:, weights.source] * weights.weight
    sums, has_terms = np.zeros((len(cells), len(firsts)), cells.dtype), np.diff(weights.starts) > 0
    sums[:, has_terms] = np.add.reduceat(terms, firsts[has_terms], axis=1) if terms.size else 0
    return sums


@operation
def total(cells: Cells, *, in_order: bool = False) -> Cells:
    """Of each row: one term at a time, or else in the order in which NumPy adds a row."""
    return cells.cumsum(axis=1)[:, -1:] if in_order else np.ascontiguousarray(cells).sum(axis=1, keepdims=True)


@operation
def largest(cells: Cells) -> Cells:
    # Along so short an axis, NumPy's own reduction is many times slower than along the other.
    return np.asfortranarray(cells).max(axis=1, keepdims=True)


@operation
def first_largest(cells: Cells) -> Cells:
    return cells.argmax(axis=1, keepdims=True)


@operation
def leaders(cells: Cells) -> Cells:
    """Three doubles for each row: where its first largest cell is, that cell, and the next largest.

    If any cell is NaN, so are the last two, and the first is 0.
    """
    others, rows, place = cells.astype(np.float64, order="F"), np.arange(len(cells)), cells.argmax(axis=1)
    top = others[rows, place]
    others[rows, place] = np.where(np.isnan(top), top, -np.inf)
    return np.column_stack([np.where(np.isnan(top), 0, place), top, others.max(axis=1)])


@operation
def ranking(cells: Cells, *, count: int) -> Cells:
    """The places of each row's smallest cells, in ascending order. Of equal ones, the first comes first."""
    return np.argsort(cells, axis=1, kind="stable")[:, :count]


@operation
def strongest(cells: Cells, starts: Cells, sign: Any, *, width: int, count: int) -> Cells:
    """Of the `width` cells from each row's start on, times the sign, as doubles.

    First the places of the `count` largest positive ones, or -1. Then those cells, or 0. Last the sum of all the
    positive ones, and that of the negative ones.
    """
    run = pick(cells, np.broadcast_to(starts + np.arange(width), (len(cells), width))).astype(np.float64) * sign
    rising, falling = np.fmax(run, 0), np.fmin(run, 0)
    values = pick(rising, places := ranking(-rising, count=count))
    return join(np.where(values > 0, places, -1), values, total(rising, in_order=True), total(falling, in_order=True))


@operation
def in_c(*operands: Cells, name: str) -> Cells:
    """That one of C_FUNCTIONS, from the C library, whose last bit NumPy's own can miss."""
    operands = np.broadcast_arrays(*operands)
    cells = operands[0]
    if name == "exp":
        # NumPy does call it for complex numbers.
        return np.exp(cells.astype(np.complex64 if cells.itemsize == 4 else np.complex128)).real
    values = map(_c_function(name, cells.itemsize, len(operands)), *(each.ravel().tolist() for each in operands))
    return np.fromiter(values, cells.dtype, cells.size).reshape(cells.shape)


@cache
def _c_function(name: str, itemsize: int, n_operands: int) -> Callable[..., float]:
    kind, suffix = (ctypes.c_float, "f") if itemsize == 4 else (ctypes.c_double, "")
    library = ctypes.PyDLL("ucrtbase" if sys.platform == "win32" else None)
    return ctypes.PYFUNCTYPE(kind, *[kind] * n_operands)((name + suffix, library))


@operation
def in_numpy(*operands: Cells, function: Callable[..., Any]) -> Cells:
    """For what no kernel can do to the same last bit. A Program that has it is run by NumPy."""
    return function(*operands)


@operation
def guard(cells: Cells, is_refused: Cells, *, fault: Callable[[NDArray[np.bool_]], Exception]) -> Cells:
    """The cells as they are, unless any is refused."""
    if np.count_nonzero(is_refused):
        raise fault(is_refused)
    return cells


@operation
def doubt(cells: Cells, is_doubtful: Cells) -> Cells:
    """The cells as they are. A row with a doubtful one is then answered again, by the exact Program."""
    return cells
