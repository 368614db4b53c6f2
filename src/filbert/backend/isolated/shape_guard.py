"""Stands between Triton's stub and NumPy as a request's arrays are made.

The stub copies NumPy's table of C functions once, as it makes its first tensor. Given a table with a guard in it, it is
kept from two faults:

- Triton lets a shape whose size overflows pass where a dim is -1, and the stub aborts on NumPy's error before any
  backend sees the request. The guard gives it an empty array, and the request is refused like any of a wrong shape.
- Under NumPy 2, Triton 2.51's stub takes every element to have no size, and asks for strides of 0. The guard leaves
  them to NumPy.
"""

import ctypes
import math
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ctypes import POINTER, c_char_p, c_int, c_ssize_t, c_void_p, py_object
from importlib import import_module
from typing import Any

OLD_STUBS, EVERY_STUB = ("numpy.core.multiarray",), ("numpy.core.multiarray", "numpy._core.multiarray")
"""Where stubs take the table from. Only one that was built for NumPy 2 knows the second."""
_TABLE_ENTRIES, _NEW_FROM_DESCR = 307, 94
_MOST_CELLS = sys.maxsize // 8
_NewFromDescr = ctypes.PYFUNCTYPE(
    c_void_p, c_void_p, c_void_p, c_int, POINTER(c_ssize_t), POINTER(c_ssize_t), c_void_p, c_int, c_void_p
)
_open_capsule = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
_new_capsule = ctypes.PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p)(("PyCapsule_New", ctypes.pythonapi))
_kept_alive: list[Any] = []

misreads_sizes = threading.Event()
"""Set once the stub has asked for strides of 0."""


@contextmanager
def guarding_shapes(module_names: Sequence[str]) -> Iterator[None]:
    """Wraps the making of the stub's first tensor."""
    modules: list[Any] = list(map(import_module, module_names))
    original = modules[0]._ARRAY_API
    table_type = c_void_p * _TABLE_ENTRIES
    table = table_type(*table_type.from_address(_open_capsule(original, None)))
    new_array = _NewFromDescr(table[_NEW_FROM_DESCR] or 0)

    @_NewFromDescr
    def guard(kind: int, dtype: int, n_dims: int, dims: Any, strides: Any, *rest: Any) -> int:
        if strides and n_dims and not any(strides[:n_dims]):
            misreads_sizes.set()
            strides = None
        if math.prod(filter(None, dims[:n_dims])) > _MOST_CELLS:
            dims = (c_ssize_t * n_dims)()
        return new_array(kind, dtype, n_dims, dims, strides, *rest)

    table[_NEW_FROM_DESCR] = ctypes.cast(guard, c_void_p).value
    _kept_alive.append((table, guard))
    for module in modules:
        module._ARRAY_API = _new_capsule(table, None, None)
    try:
        yield
    finally:
        for module in modules:
            module._ARRAY_API = original
