"""Keeps a request whose size in bytes overflows from killing the worker.

Triton 2.51 lets such a shape pass where a dim is -1. Its stub then asks NumPy for the array before any backend sees the
request, and aborts on NumPy's error. The stub copies NumPy's table of C functions once, as it makes its first tensor;
given a table with a guard in it, it gets an empty array, and the request is refused like any of a wrong shape.
"""

import ctypes
import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import POINTER, c_char_p, c_int, c_ssize_t, c_void_p, py_object
from typing import Any

import numpy as np

_TABLE_ENTRIES, _NEW_FROM_DESCR = 307, 94
_MOST_CELLS = sys.maxsize // 8
_NewFromDescr = ctypes.PYFUNCTYPE(
    c_void_p, c_void_p, c_void_p, c_int, POINTER(c_ssize_t), c_void_p, c_void_p, c_int, c_void_p
)
_open_capsule = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
_new_capsule = ctypes.PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p)(("PyCapsule_New", ctypes.pythonapi))
_kept_alive: list[Any] = []


@contextmanager
def guarding_shapes() -> Iterator[None]:
    """Wraps the making of the stub's first tensor. The table's layout is that of NumPy 1, which that server needs."""
    if not np.__version__.startswith("1."):
        yield
        return
    module: Any = sys.modules["numpy.core.multiarray"]
    original = module._ARRAY_API
    table_type = c_void_p * _TABLE_ENTRIES
    table = table_type(*table_type.from_address(_open_capsule(original, None)))
    new_array = _NewFromDescr(table[_NEW_FROM_DESCR] or 0)

    @_NewFromDescr
    def guard(kind: int, dtype: int, n_dims: int, dims: Any, *rest: Any) -> int:
        if math.prod(filter(None, dims[:n_dims])) > _MOST_CELLS:
            dims = (c_ssize_t * n_dims)()
        return new_array(kind, dtype, n_dims, dims, *rest)

    table[_NEW_FROM_DESCR] = ctypes.cast(guard, c_void_p).value
    _kept_alive.append((table, guard))
    module._ARRAY_API = _new_capsule(table, None, None)
    try:
        yield
    finally:
        module._ARRAY_API = original
