"""RawModule, with g++ in the place of NVRTC."""

import ctypes
import hashlib
import os
import re
import subprocess
import tempfile
import threading
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np

from . import cuda

HERE = Path(__file__).parent
CACHE = Path(tempfile.gettempdir(), f"filbert-host-shim-{os.getuid()}")
SANITIZERS = ("-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all", "-g1")

launches = Counter()
_one_grid_at_a_time = threading.Lock()


class CompileException(Exception):
    pass


def _build(source, *flags):
    """A shared library, kept between runs and processes."""
    CACHE.mkdir(mode=0o700, exist_ok=True)
    library = CACHE / f"{hashlib.sha256(repr((source, flags)).encode()).hexdigest()[:32]}.so"
    if not library.exists():
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            fresh = Path(folder, library.name)
            command = ["g++", "-shared", "-fPIC", "-xc++", "-", "-xnone", *flags, "-o", fresh]
            environment = {name: value for name, value in os.environ.items() if not name.startswith("LD_")}
            done = subprocess.run(command, input=source, capture_output=True, encoding="utf-8", env=environment)
            if done.returncode:
                raise CompileException(done.stderr)
            fresh.replace(library)
    return library


@cache
def _grid():
    path = _build((HERE / "grid.cpp").read_text("utf-8"), "-O1", "-fcf-protection=none")
    run = ctypes.CDLL(str(path)).shim_run
    run.argtypes = [ctypes.c_void_p, ctypes.c_void_p, *[ctypes.c_uint] * 3, ctypes.c_size_t]
    run.restype = ctypes.c_bool
    return str(path), run


class RawModule:
    def __init__(self, *, code, options=()):
        names = re.findall(r'^(?:KERNEL|extern "C" __global__ void \w+\(.*?\)) (\w+)\(', code, re.MULTILINE)
        source = (HERE / "host.h").read_text("utf-8") + code + "".join(f"SHIM_EXPORT({name})\n" for name in names)
        flags = SANITIZERS if os.environ.get("FAKE_CUPY_SANITIZE") == "1" else ("-Og",)
        self._library = ctypes.CDLL(str(_build(source, *options, *flags, "-Wl,-Bsymbolic", _grid()[0])))

    def get_function(self, name):
        return RawKernel(self._library, name)


class RawKernel:
    def __init__(self, library, name):
        self.name, self._call, self._device = name, getattr(library, f"{name}_call"), cuda.Device().id
        self.max_dynamic_shared_size_bytes = 48 << 10
        sizes = (ctypes.c_ulong * 64)()
        getattr(library, f"{name}_sizes")(sizes)
        self._sizes = [size for size in sizes if size]

    def __call__(self, grid, block, args, *, shared_mem=0, stream=None):
        if not all(type(part) is tuple for part in (grid, block, args)):
            raise TypeError("grid, block and args must be tuples")
        if not all(isinstance(arg, np.ndarray) and arg.size == 1 and arg.dtype.kind == "V" for arg in args):
            raise TypeError("the kernels take structs by value, as NumPy arrays of one element")
        if [arg.itemsize for arg in args] != self._sizes:
            raise TypeError(f"{self.name} takes {self._sizes} bytes, not {[arg.itemsize for arg in args]}")
        (x, y), (threads,) = (*grid, 1)[:2], block
        most_shared = min(self.max_dynamic_shared_size_bytes, cuda.ATTRIBUTES["MaxSharedMemoryPerBlockOptin"])
        if not (0 < x < 2**31 and 0 < y < 2**16 and 0 < threads <= 1024 and 0 <= shared_mem <= most_shared):
            raise cuda.CUDARuntimeError(f"CUDA_ERROR_INVALID_VALUE: {grid} x {block} with {shared_mem} shared bytes")
        if cuda.Device().id != self._device:
            raise cuda.CUDARuntimeError("CUDA_ERROR_INVALID_HANDLE: the kernel was prepared on another device")
        copies = [np.frombuffer(ctypes.string_at(arg.__array_interface__["data"][0], arg.itemsize)) for arg in args]

        def run():
            pointers = (ctypes.c_void_p * len(copies))(*(copy.ctypes.data for copy in copies))
            with _one_grid_at_a_time:
                launches[self.name] += 1
                if not _grid()[1](self._call, pointers, x, y, threads, shared_mem):
                    raise cuda.CUDARuntimeError(f"the threads of a block of {self.name} parted at a barrier")

        (stream or cuda.get_current_stream()).enqueue(run)
