"""The guard between a worker and NumPy, reached as stubs reach it: through NumPy's table of C functions."""

import ctypes
from ctypes import c_char_p, c_int, c_ssize_t, c_void_p, py_object
from importlib import import_module

import numpy as np
import pytest

from filbert.backend.isolated.shape_guard import EVERY_STUB, guarding_shapes

NEW_FROM_DESCR = 94


def array_maker(module_name):
    open_capsule = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
    table = ctypes.cast(open_capsule(import_module(module_name)._ARRAY_API, None), ctypes.POINTER(c_void_p))
    signature = ctypes.PYFUNCTYPE(py_object, py_object, py_object, c_int, c_void_p, c_void_p, c_void_p, c_int, c_void_p)
    new_array = signature(table[NEW_FROM_DESCR])

    def make(*shape):
        # NumPy takes over a reference to the dtype.
        ctypes.pythonapi.Py_IncRef(py_object(dtype := np.dtype(np.float32)))
        return new_array(np.ndarray, dtype, len(shape), (c_ssize_t * len(shape))(*shape), None, None, 0, None)

    return make


@pytest.mark.parametrize("module_name", ["numpy.core.multiarray", "numpy._core.multiarray"])
def test_old_and_new_stubs_get_an_empty_array_for_a_shape_that_overflows(module_name):
    with guarding_shapes(EVERY_STUB):
        guarded = array_maker(module_name)
    assert (guarded(2**62, 0).shape, guarded(2, 3).shape) == ((0, 0), (2, 3))
    with pytest.raises(ValueError, match="too big"):
        array_maker(module_name)(2**62, 0)
