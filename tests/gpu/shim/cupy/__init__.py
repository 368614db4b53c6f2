"""A stand-in for CuPy and for the CUDA driver that runs the real kernels on the host, for tests alone.

It is stricter than the real one wherever that exposes a fault: queued work waits until its stream is
synchronised, fresh memory is poisoned, and an array may only be used on its own device.

    FAKE_CUPY_DEVICES       how many GPUs there are (2)
    FAKE_CUPY_MEMORY        bytes of device memory (4e9)
    FAKE_CUPY_SANITIZE      1 builds kernels with the address and undefined-behaviour sanitizers
    FAKE_CUPY_NON_BLOCKING  1 refuses work on any stream that is not non-blocking, the default one included
    FAKE_CUPY_CARD          a folder through which processes see each other's memory, and a test can end a context
"""

import os

from . import compiler, cuda, driver, memory
from .arrays import asarray, asnumpy, empty, from_dlpack, ndarray
from .kernels import RawModule

# Timing the shim would take long and tell nothing.
os.environ.setdefault("FILBERT_GPU_TUNE", "0")

__version__ = "host shim"
__all__ = [
    "RawModule",
    "asarray",
    "asnumpy",
    "compiler",
    "cuda",
    "driver",
    "empty",
    "from_dlpack",
    "get_default_memory_pool",
    "ndarray",
]


def get_default_memory_pool():
    return memory
