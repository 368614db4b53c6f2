"""Stand-ins for (rows, columns) arrays, which record what is done to them.

So code for NumPy arrays also writes a Program: given arrays it computes, and given a Value it gives one.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

Function = TypeVar("Function", bound=Callable[..., Any])

Cells = Any
"""A (rows, columns) array, or a Value."""

STATEMENTS: dict[str, Callable[..., Any]] = {}
"""For each kind of operation but those on forests, the NumPy function that says what it means."""


@dataclass(frozen=True, eq=False, repr=False)
class Value(np.lib.mixins.NDArrayOperatorsMixin):
    """One operation, and the columns that it gives."""

    kind: str
    empty: NDArray[Any]
    """What it gives for no rows."""
    operands: tuple[Any, ...] = ()
    """Values, numbers, or arrays that hold a number for each column."""
    attributes: Mapping[str, Any] = field(default_factory=dict)

    __hash__ = object.__hash__

    @classmethod
    def of(cls, kind: str, width: int, dtype: Any, *operands: Any, **attributes: Any) -> "Value":
        return cls(kind, np.empty((0, width), dtype), operands, attributes)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.empty.dtype

    @property
    def itemsize(self) -> int:
        return self.empty.itemsize

    @property
    def shape(self) -> tuple[int, ...]:
        return self.empty.shape

    def astype(self, dtype: Any, copy: bool = True) -> Cells:
        return self if dtype == self.dtype else _cast(self, dtype=np.dtype(dtype))

    def __getitem__(self, index: tuple[slice, Any]) -> Cells:
        return columns(self, index[1])

    def __bool__(self) -> bool:
        raise TypeError("a Program has no branches")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> "Value":
        if method != "__call__" or options:
            raise TypeError(f"a Program takes only plain calls of {ufunc.__name__}")
        STATEMENTS.setdefault(ufunc.__name__, ufunc)
        return _recorded(ufunc.__name__, operands, {})

    def __array_function__(self, function: Any, _: Any, operands: Any, options: Any) -> Cells:
        return _select(*operands) if function is np.where and not options else NotImplemented


def operation(statement: Function) -> Function:
    """Makes a function a kind of operation. Its positional arguments are the operands, and the rest its attributes."""
    STATEMENTS[kind := statement.__name__.lstrip("_")] = statement

    @wraps(statement)
    def compute_or_record(*operands: Any, **attributes: Any) -> Any:
        if Value in map(type, operands):
            return _recorded(kind, operands, attributes)
        return statement(*operands, **attributes)

    return cast(Function, compute_or_record)


def columns(cells: Cells, chosen: Any) -> Cells:
    """Those of a slice or a list."""
    width = cells.shape[1]
    places = np.arange(width)[chosen if isinstance(chosen, slice) else np.asarray(chosen, np.intp)]
    if len(places) and (np.diff(places) == 1).all():
        return cells if len(places) == width else _columns(cells, places=slice(int(places[0]), int(places[-1]) + 1))
    return _columns(cells, places=places)


def _recorded(kind: str, operands: tuple[Any, ...], attributes: Mapping[str, Any]) -> Value:
    empties = (each.empty if isinstance(each, Value) else each for each in operands)
    with np.errstate(all="ignore"):
        return Value(kind, STATEMENTS[kind](*empties, **attributes), operands, attributes)


@operation
def _columns(cells: Cells, *, places: slice | NDArray[np.intp]) -> Cells:
    # Each column then lies in one piece, which suits NumPy's loops where there are few.
    return cells.T[places].T


@operation
def _cast(cells: Cells, *, dtype: np.dtype[Any]) -> Cells:
    return cells.astype(dtype)


@operation
def _select(condition: Cells, chosen: Cells, other: Cells) -> Cells:
    return np.where(condition, chosen, other)
