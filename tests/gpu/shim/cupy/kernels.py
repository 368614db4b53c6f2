"""RawModule, with g++ in the place of NVRTC."""

import ctypes
import os
import re
import threading
from collections import Counter
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from . import cuda, driver
from .compiler import build

HERE = Path(__file__).parent
SANITIZERS = ("-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all", "-g1")

launches = Counter()
_one_grid_at_a_time = threading.Lock()


@cache
def _grid():
    path = build((HERE / "grid.cpp").read_text("utf-8"), "-O1", "-fcf-protection=none")
    run = ctypes.CDLL(str(path)).shim_run
    run.argtypes = [ctypes.c_void_p, ctypes.c_void_p, *[ctypes.c_uint] * 3, ctypes.c_size_t, ctypes.c_bool]
    run.restype = ctypes.c_bool
    return str(path), run


class RawModule:
    def __init__(self, *, code, options=()):
        names = re.findall(r'^(?:KERNEL|extern "C" __global__ void \w+\(.*?\)) (\w+)\(', code, re.MULTILINE)
        source = (HERE / "host.h").read_text("utf-8") + code + "".join(f"SHIM_EXPORT({name})\n" for name in names)
        flags = SANITIZERS if os.environ.get("FAKE_CUPY_SANITIZE") == "1" else ("-Og",)
        options = ["-ffp-contract=off" if option == "--fmad=false" else option for option in options]
        # A processor cannot flush floats alone, as a card does. A module with casts of its own has no floats to flush.
        self._flushes = "cvt.f64.f32" not in code
        self._library = ctypes.CDLL(str(build(source, *options, *flags, "-Wl,-Bsymbolic", _grid()[0])))

    def get_function(self, name):
        return RawKernel(self._library, name, self._flushes)


class RawKernel:
    def __init__(self, library, name, flushes):
        self.name, self._call, self._device = name, getattr(library, f"{name}_call"), cuda.Device().id
        self.max_dynamic_shared_size_bytes = 48 << 10
        self._flushes, self._handle = flushes, driver.handle_of(self)
        sizes = (ctypes.c_ulong * 64)()
        getattr(library, f"{name}_sizes")(sizes)
        self._sizes = [size for size in sizes if size]

    @property
    def kernel(self):
        """CuPy gives the current device's."""
        return SimpleNamespace(ptr=self._handle if cuda.Device().id == self._device else 0)

    def __call__(self, grid, block, args, *, shared_mem=0, stream=None):
        if not all(type(part) is tuple for part in (grid, block, args)):
            raise TypeError("grid, block and args must be tuples")
        if not all(isinstance(arg, np.ndarray) and arg.size == 1 and arg.dtype.kind == "V" for arg in args):
            raise TypeError("the kernels take structs by value, as NumPy arrays of one element")
        if [arg.itemsize for arg in args] != self._sizes:
            raise TypeError(f"{self.name} takes {self._sizes} bytes, not {[arg.itemsize for arg in args]}")
        addresses, (threads,) = [arg.__array_interface__["data"][0] for arg in args], block
        self.launch(grid, threads, addresses, shared_mem, stream or cuda.get_current_stream())

    def launch(self, grid, threads, addresses, shared_mem, stream):
        x, y = (*grid, 1)[:2]
        most_shared = min(self.max_dynamic_shared_size_bytes, cuda.ATTRIBUTES["MaxSharedMemoryPerBlockOptin"])
        if not (0 < x < 2**31 and 0 < y < 2**16 and 0 < threads <= 1024 and 0 <= shared_mem <= most_shared):
            raise cuda.CUDARuntimeError(f"CUDA_ERROR_INVALID_VALUE: {grid} x {threads} with {shared_mem} shared bytes")
        if cuda.Device().id != self._device:
            raise cuda.CUDARuntimeError("CUDA_ERROR_INVALID_HANDLE: the kernel was prepared on another device")
        copies = [np.frombuffer(ctypes.string_at(addresses[at], size)) for at, size in enumerate(self._sizes)]

        def run():
            pointers = (ctypes.c_void_p * len(copies))(*(copy.ctypes.data for copy in copies))
            with _one_grid_at_a_time:
                launches[self.name] += 1
                if not _grid()[1](self._call, pointers, x, y, threads, shared_mem, self._flushes):
                    raise cuda.CUDARuntimeError(f"the threads of a block of {self.name} parted at a barrier")

        stream.enqueue(run)
