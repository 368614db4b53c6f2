"""One GPU, through CuPy. No other module imports CuPy."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.engines.gpu.plans import Capacity
from filbert.engines.gpu.sources import OPTIONS
from filbert.engines.protocol import Array
from filbert.errors import EngineError, InputError

FAILURES = (MemoryError, RuntimeError)
"""Every error of CuPy's memory pool, and of the CUDA runtime and driver, is one of these."""

_FLOATS = (np.dtype(np.float32), np.dtype(np.float64))


def open_card(device: int | None) -> "Card":
    """The numbered GPU, or else the calling thread's current one."""
    try:
        import cupy
    except ImportError as error:
        reason = "is not installed" if error.name == "cupy" else f"cannot be imported ({_one_line(error)})"
        raise EngineError(
            f"the gpu engine needs CuPy, which {reason}; the extras cuda12 and cuda13 bring it"
        ) from error
    try:
        count = cupy.cuda.runtime.getDeviceCount()
        if count > (device or 0):
            return _shared_card(cupy, cupy.cuda.runtime.getDevice() if device is None else int(device))
    except FAILURES as error:
        raise EngineError(f"CuPy finds no usable GPU: {_one_line(error)}") from error
    raise EngineError(f"there is no GPU {device or 0}: CuPy finds {count}")


@cache
def _shared_card(cupy: Any, device: int) -> "Card":
    return Card(cupy, device)


def _one_line(error: BaseException) -> str:
    return " ".join(str(error).split())


class Card:
    """All methods but `activate`, `is_ready` and `failure` need the card to be the thread's current device."""

    def __init__(self, cupy: Any, device: int) -> None:
        self._cupy, self._runtime = cupy, cupy.cuda.runtime
        self._device = cupy.cuda.Device(device)
        self.id = device
        attributes = self._device.attributes
        self.capacity = Capacity(
            attributes["MultiProcessorCount"],
            attributes["MaxSharedMemoryPerBlockOptin"],
            attributes["MaxSharedMemoryPerMultiprocessor"],
        )

    def activate(self) -> AbstractContextManager[Any]:
        return self._device

    def failure(self, error: BaseException) -> EngineError:
        if isinstance(error, MemoryError) or "out of memory" in str(error):
            return EngineError(f"out of memory on GPU {self.id}: {_one_line(error)}")
        return EngineError(f"GPU {self.id} failed: {_one_line(error)}")

    def compile(self, source: str, names: Iterable[str]) -> dict[str, Any]:
        try:
            module = self._cupy.RawModule(code=source, options=OPTIONS)
            kernels = {name: module.get_function(name) for name in names}
        except Exception as error:  # A missing NVRTC, header or cache folder each raises its own kind.
            raise EngineError(f"CuPy cannot compile for GPU {self.id} with NVRTC: {_one_line(error)}") from error
        for kernel in kernels.values():
            # Without this a block gets at most 48 KB.
            kernel.max_dynamic_shared_size_bytes = self.capacity.shared_per_block
        return kernels

    def current_stream(self) -> Any:
        return self._cupy.cuda.get_current_stream()

    def new_stream(self) -> Any:
        return self._cupy.cuda.Stream(non_blocking=True)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        """An array for use on the current stream."""
        return self._cupy.empty(shape, dtype)

    def allocate(self, n_bytes: int) -> Array:
        """Bytes for use on any stream."""
        buffer = self._cupy.empty(n_bytes, np.uint8)
        # The pool hands out memory that work queued on the current stream may still be using.
        self.current_stream().synchronize()
        return buffer

    def allocate_pinned(self, n_bytes: int) -> tuple[NDArray[np.uint8], int]:
        """Host bytes, and their address, which under unified addressing holds in kernels too."""
        memory = self._cupy.cuda.alloc_pinned_memory(n_bytes)
        return np.frombuffer(memory, np.uint8, n_bytes), memory.ptr

    def upload(self, array: NDArray[Any]) -> Array:
        """A copy for use on any stream."""
        array = np.require(array, requirements="C")
        copy = self._cupy.empty(array.shape, array.dtype)
        if array.size:
            copy.set(array)
            self.current_stream().synchronize()
        return copy

    def copy_async(self, target: int, source: int, n_bytes: int, stream: Any) -> None:
        self._runtime.memcpyAsync(target, source, n_bytes, self._runtime.memcpyDefault, stream.ptr)

    def is_ready(self, given: Any) -> bool:
        """Whether `adopt` would have nothing to do, which is the rule and is cheaper to ask."""
        if type(given) is not self._cupy.ndarray or given.dtype not in _FLOATS:
            return False
        memory = given.data
        return given.flags.c_contiguous and memory.device_id == self.id and not memory.ptr % given.itemsize

    def adopt(self, given: Any) -> Array:
        """The array as aligned, C-contiguous floats on this card, ready for the current stream."""
        array = given if isinstance(given, self._cupy.ndarray) else self._view(given)
        if array.dtype.kind not in "biuf":
            raise InputError(f"the array holds {array.dtype}; expected real numbers")
        if array.device.id != self.id:
            array = self._fetch(array)
        if array.data.ptr % array.itemsize:
            array = self._realign(array)
        dtype = np.float32 if array.dtype == np.float32 else np.float64
        return array.astype(dtype, order="C", copy=False)

    def _view(self, given: Any) -> Array:
        """By either protocol, work on the current stream comes after the producer's."""
        try:
            return self._cupy.from_dlpack(given) if hasattr(given, "__dlpack__") else self._cupy.asarray(given)
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(f"CuPy cannot read this {type(given).__name__}: {_one_line(error)}") from error

    def _fetch(self, array: Array) -> Array:
        with array.device:
            array = array.astype(array.dtype, order="C", copy=False)
            self.current_stream().synchronize()
        copy = array.copy()
        self.current_stream().synchronize()
        return copy

    def _realign(self, array: Array) -> Array:
        """A tensor may start anywhere in a shared region, and one misaligned load would end the CUDA context."""
        if not array.flags.c_contiguous:
            raise InputError("the array is neither contiguous nor aligned to its element size")
        copy, stream = self.empty(array.shape, array.dtype), self.current_stream()
        self.copy_async(copy.data.ptr, array.data.ptr, array.nbytes, stream)
        stream.synchronize()
        return copy
