"""Devices, streams and raw memory."""

import ctypes
import itertools
import os
import threading
import weakref
from collections import deque
from types import SimpleNamespace

import numpy as np

from . import memory
from .memory import POISON, CUDARuntimeError

# A small card, so that small batches fill it.
ATTRIBUTES = {
    "MultiProcessorCount": 4,
    "MaxSharedMemoryPerBlockOptin": 99 << 10,
    "MaxSharedMemoryPerMultiprocessor": 100 << 10,
}


class CUDADriverError(RuntimeError):
    pass


class _Current(threading.local):
    """The context is the system thread's. One that Python did not start has a new state at each callback."""

    libc, key = ctypes.PyDLL(None), ctypes.c_uint()
    libc.pthread_key_create(ctypes.byref(key), None)

    def __init__(self):
        self.streams = {}

    @property
    def context(self):
        return self.libc.pthread_getspecific(self.key)

    @context.setter
    def context(self, context):
        self.libc.pthread_setspecific(self.key, ctypes.c_void_p(context))


contexts = set()
"""The devices on which the process has made a context. A context's handle is its device plus one."""
_current = _Current()
_streams = weakref.WeakValueDictionary()
_addresses = itertools.count(0x1000)
_default_streams = {}


def _get_device():
    return max(0, _current.context - 1)


def _set_device(device):
    contexts.add(device)
    _current.context = device + 1


class Device:
    """As in CuPy, leaving it selects the device from before, even if that had no context."""

    def __init__(self, device=None):
        self.id = _get_device() if device is None else device
        self.attributes = ATTRIBUTES

    def __enter__(self):
        vars(_current).setdefault("before", []).append(_get_device())
        _set_device(self.id)
        return self

    def __exit__(self, *_):
        _set_device(_current.before.pop())

    def synchronize(self):
        for stream in list(_streams.values()):
            if stream.device_id == self.id:
                stream.synchronize()


class Stream:
    """Nothing queued here happens before `synchronize`."""

    def __init__(self, non_blocking=False):
        self.ptr, self.device_id, self._blocks_others = next(_addresses), Device().id, not non_blocking
        self._queue, self._lock = deque(), threading.RLock()
        _streams[self.ptr] = self

    def __enter__(self):
        _current.streams.setdefault(self.device_id, []).append(self)
        return self

    def __exit__(self, *_):
        _current.streams[self.device_id].pop()

    def enqueue(self, work):
        self._check()
        if self.device_id != Device().id:
            raise CUDARuntimeError("cudaErrorInvalidResourceHandle: the stream belongs to another device")
        self._queue.append(work)

    def synchronize(self):
        self._check()
        with self._lock:
            while self._queue:
                self._queue.popleft()()

    def _check(self):
        memory.check_context()
        if self._blocks_others and os.environ.get("FAKE_CUPY_NON_BLOCKING") == "1":
            raise AssertionError("the default stream, or one that waits for it, is in use")


def get_current_stream():
    device = Device().id
    if entered := _current.streams.get(device):
        return entered[-1]
    return _default_streams.get(device) or _default_streams.setdefault(device, Stream())


def stream_at(address):
    return _streams[address]


class _Pinned(bytearray):
    @property
    def ptr(self):
        return np.frombuffer(self, np.uint8).ctypes.data


def alloc_pinned_memory(size):
    return _Pinned(bytes([POISON]) * size)


def set_allocator(allocator):
    """There is no pool to turn off."""


def _device_count():
    if count := int(os.environ.get("FAKE_CUPY_DEVICES", "2")):
        return count
    raise CUDARuntimeError("cudaErrorNoDevice: no CUDA-capable device is detected")


def _memcpy_async(target, source, size, kind, stream):
    stream_at(stream).enqueue(lambda: ctypes.memmove(target, source, size))


runtime = SimpleNamespace(
    getDeviceCount=_device_count,
    getDevice=_get_device,
    setDevice=_set_device,
    driverGetVersion=lambda: 0,
    CUDARuntimeError=CUDARuntimeError,
    getDeviceProperties=lambda device: {"name": b"host shim"},
    memcpyAsync=_memcpy_async,
    memcpyDefault=4,
    malloc=memory.malloc,
    free=memory.free,
    memGetInfo=memory.mem_get_info,
)
driver = SimpleNamespace(
    ctxGetCurrent=lambda: _current.context,
    ctxSetCurrent=lambda context: setattr(_current, "context", context),
    CUDADriverError=CUDADriverError,
)
