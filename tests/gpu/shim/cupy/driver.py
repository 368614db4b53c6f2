"""Stands in for `libcuda.so.1`, with the functions that the native runtime calls. They act on the shim's streams."""

import ctypes
import weakref
from collections import Counter
from ctypes import POINTER, c_size_t, c_uint, c_uint64, c_void_p
from itertools import count

from . import cuda
from .compiler import build

ERROR_UNKNOWN = 999

calls = Counter()
failures = []
"""What the calls raised. A caller sees only a status, and may fall back without a word."""
kernels = weakref.WeakValueDictionary()
_handles = count(0x7000)


def handle_of(kernel):
    kernels[handle := next(_handles)] = kernel
    return handle


def cuCtxGetCurrent(context: POINTER(c_void_p)):
    context[0] = cuda.driver.ctxGetCurrent()


def cuCtxSetCurrent(context: c_void_p):
    cuda.driver.ctxSetCurrent(context or 0)


def cuLaunchKernel(
    function: c_void_p, x: c_uint, y: c_uint, z: c_uint, threads: c_uint, threads_y: c_uint, threads_z: c_uint,
    shared_bytes: c_uint, stream: c_void_p, arguments: POINTER(c_void_p), extra: c_void_p,
):  # fmt: skip
    assert (z, threads_y, threads_z, extra) == (1, 1, 1, None) and cuda.driver.ctxGetCurrent()
    kernels[function].launch((x, y), threads, arguments, shared_bytes, cuda.stream_at(stream))


def cuMemcpyAsync(target: c_uint64, source: c_uint64, n_bytes: c_size_t, stream: c_void_p):
    assert cuda.driver.ctxGetCurrent()
    cuda.runtime.memcpyAsync(target, source, n_bytes, cuda.runtime.memcpyDefault, stream)


def cuStreamSynchronize(stream: c_void_p):
    cuda.stream_at(stream).synchronize()


def _load(*functions):
    """Each is a line of C that calls through a pointer. From then on, loading the driver by its name finds these."""
    lines, callbacks = [], {}
    for function in functions:
        name, kinds = function.__name__, list(function.__annotations__.values())
        declared = ", ".join(f"unsigned {'int' if kind is c_uint else 'long'} a{at}" for at, kind in enumerate(kinds))
        passed = ", ".join(f"a{at}" for at in range(len(kinds)))
        lines.append(f"int (*to_{name})({declared}); int {name}({declared}) {{ return to_{name}({passed}); }}")
        callbacks[name] = ctypes.CFUNCTYPE(ctypes.c_int, *kinds)(_with_status(name))
    library = ctypes.CDLL(str(build('extern "C" {' + "\n".join(lines) + "}", "-Wl,-soname,libcuda.so.1")))
    for name, callback in callbacks.items():
        c_void_p.in_dll(library, f"to_{name}").value = ctypes.cast(callback, c_void_p).value
    return library, callbacks


def _with_status(name):
    def call(*arguments):
        calls[name] += 1
        try:
            globals()[name](*arguments)
        except Exception as error:
            failures.append(f"{name}: {error!r}")
            return ERROR_UNKNOWN
        return 0

    return call


_loaded = _load(cuCtxGetCurrent, cuCtxSetCurrent, cuLaunchKernel, cuMemcpyAsync, cuStreamSynchronize)
