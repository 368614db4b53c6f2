"""The card's memory and its health, which processes that name the same FAKE_CUPY_CARD share."""

import os
import threading
import weakref
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np

POISON = 0xFF
"""NaN as a float, and far out of range as an index."""
LOST = "lost"
"""A file in the card's folder. The context of the process whose id it holds is lost."""

allocations = 0
live = {}
"""The bytes in use, by block."""
pooled = Counter()
"""What CuPy's pool would keep for each stream."""
_blocks = {}
_lock = threading.RLock()


class CUDARuntimeError(RuntimeError):
    pass


class OutOfMemoryError(MemoryError):
    pass


def malloc(n_bytes):
    check_context()
    if n_bytes + taken() > _total():
        raise CUDARuntimeError("cudaErrorMemoryAllocation: out of memory")
    block = _new_block(n_bytes)
    _blocks[block.ctypes.data] = block
    return block.ctypes.data


def free(address):
    _blocks.pop(address).fill(POISON)


def from_pool(n_bytes, stream):
    if n_bytes + sum(live.copy().values()) > _total():
        raise OutOfMemoryError(f"Out of memory allocating {n_bytes:,} bytes")
    with _lock:
        pooled[stream] = max(0, pooled[stream] - n_bytes)
    return _new_block(n_bytes, stream)


def free_all_blocks(stream=None):
    with _lock:
        for key in list(pooled) if stream is None else [stream.ptr]:
            del pooled[key]
        _publish()


def taken():
    return sum(live.copy().values()) + sum(pooled.copy().values())


def mem_get_info():
    check_context()
    if folder := os.environ.get("FAKE_CUPY_CARD"):
        others = (path for path in Path(folder).glob("[0-9]*") if Path("/proc", path.name).exists())
        return _total() - sum(int.from_bytes(path.read_bytes()) for path in others), _total()
    return _total() - taken(), _total()


def check_context():
    if folder := os.environ.get("FAKE_CUPY_CARD"):
        with suppress(FileNotFoundError):
            if Path(folder, LOST).read_text() == str(os.getpid()):
                raise CUDARuntimeError("cudaErrorIllegalAddress: an illegal memory access was encountered")


def _total():
    return int(float(os.environ.get("FAKE_CUPY_MEMORY", "4e9")))


def _new_block(n_bytes, stream=None):
    global allocations

    def dropped(key):
        with _lock:
            del live[key]
            if stream is not None:
                pooled[stream] += n_bytes
            _publish()

    block = np.full(n_bytes, POISON, np.uint8)
    with _lock:
        allocations += 1
        live[id(block)] = n_bytes
        _publish()
    weakref.finalize(block, dropped, id(block)).atexit = False
    return block


def _publish():
    if folder := os.environ.get("FAKE_CUPY_CARD"):
        file = os.open(Path(folder, str(os.getpid())), os.O_WRONLY | os.O_CREAT)
        os.write(file, taken().to_bytes(8))
        os.close(file)
