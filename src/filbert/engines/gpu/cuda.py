"""One GPU, through CuPy. No other module imports CuPy."""

import os
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.engines.gpu.launch_configs import Capacity
from filbert.engines.gpu.sources import OPTIONS
from filbert.engines.protocol import Array
from filbert.errors import EngineAbsentError, EngineError, EngineUnusableError, InputError

FAILURES = (MemoryError, RuntimeError)
"""Every error of CuPy's memory pool, and of the CUDA runtime and driver, is one of these."""

_FLOATS = (np.dtype(np.float32), np.dtype(np.float64))
_ALREADY_CURRENT = nullcontext()


def open_card(device: int | None) -> "Card":
    """The numbered GPU, or else the calling thread's current one."""
    unusable = EngineUnusableError if has_card() else EngineAbsentError
    try:
        import cupy
    except Exception as error:  # It makes its cache folder as it is imported, for one.
        if isinstance(error, ModuleNotFoundError) and error.name == "cupy":
            advice = "the extras cuda12 and cuda13 bring it"
            raise unusable(f"the gpu engine needs CuPy, which is not installed; {advice}") from error
        raise EngineUnusableError(f"the gpu engine needs CuPy, which cannot be imported: {_one_line(error)}") from error
    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except FAILURES as error:
        raise unusable(f"CuPy finds no usable GPU: {_one_line(error)}") from error
    if count <= (device or 0):
        raise EngineUnusableError(f"there is no GPU {device or 0}: CuPy finds {count}")
    return _shared_card(cupy, cupy.cuda.runtime.getDevice() if device is None else int(device))


def has_card(devices: Path = Path("/dev")) -> bool:
    """Whether the process is meant to see an NVIDIA card, asked without starting CUDA."""
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1")
    # Under WSL, cards have no files of their own.
    return not is_hidden and (any(devices.glob("nvidia[0-9]*")) or Path("/usr/lib/wsl/lib/libcuda.so.1").exists())


def compile_module(cupy: Any, source: str, options: tuple[str, ...] = OPTIONS) -> Any:
    # CuPy 13 looks for NVRTC only where the system does, which misses NVIDIA's wheel unless that is already loaded.
    # Without the wheel it may still find a toolkit's, and says so if it does not.
    with suppress(ImportError, RuntimeError):
        import_module("cuda.pathfinder").load_nvidia_dynamic_lib("nvrtc")
    return cupy.RawModule(code=source, options=options)


@cache
def _shared_card(cupy: Any, device: int) -> "Card":
    return Card(cupy, device)


def _one_line(error: BaseException) -> str:
    return " ".join(str(error).split())


def _is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or "out of memory" in str(error)


class _Activation:
    """Makes a card current, and then puts back the thread's own context, or its lack of one.

    Leaving a CuPy `Device` selects the device from before, which for a new thread makes a context on GPU 0.
    """

    def __init__(self, cupy: Any, device: int, previous: int) -> None:
        self._cuda, self._device, self._previous = cupy.cuda, device, previous

    def __enter__(self) -> None:
        self._cuda.runtime.setDevice(self._device)

    def __exit__(self, *_: object) -> None:
        self._cuda.driver.ctxSetCurrent(self._previous)


class Card:
    """All methods but `activate`, `is_current`, `is_ready`, `fault` and `failure` need the card to be current."""

    def __init__(self, cupy: Any, device: int) -> None:
        self._cupy, self._runtime, self._current_context = cupy, cupy.cuda.runtime, cupy.cuda.driver.ctxGetCurrent
        self.id, self.context = device, -1
        with self.activate():
            self.context = self._current_context()
            attributes, name = cupy.cuda.Device(device).attributes, self._runtime.getDeviceProperties(device)["name"]
            self.upload_stream = self.new_stream()
        self.capacity = Capacity(
            attributes["MultiProcessorCount"],
            attributes["MaxSharedMemoryPerBlockOptin"],
            attributes["MaxSharedMemoryPerMultiprocessor"],
        )
        self.description = f"{name.decode()}, CuPy {cupy.__version__}, CUDA driver {self._runtime.driverGetVersion()}"

    def activate(self) -> AbstractContextManager[Any]:
        previous = self._current_context()
        if previous == self.context:
            return _ALREADY_CURRENT
        # Leaving a thread on the card that it would get anyway spares its later calls the switch.
        is_default = not previous and self._runtime.getDevice() == self.id and self.context != -1
        return _Activation(self._cupy, self.id, self.context if is_default else previous)

    def is_current(self) -> bool:
        return self._current_context() == self.context

    def fault(self) -> str | None:
        """The error that every call gets once the context is lost. Asking waits for no stream."""
        try:
            with self.activate():
                self._runtime.memGetInfo()
        except FAILURES as error:
            return None if _is_out_of_memory(error) else _one_line(error)
        return None

    def failure(self, error: BaseException) -> EngineError:
        if _is_out_of_memory(error):
            return EngineError(f"out of memory on GPU {self.id}: {_one_line(error)}")
        return EngineError(f"GPU {self.id} failed: {_one_line(error)}")

    def compile(self, source: str, names: Iterable[str], options: tuple[str, ...] = OPTIONS) -> dict[str, Any]:
        try:
            module = compile_module(self._cupy, source, options)
            kernels = {name: module.get_function(name) for name in names}
        except Exception as error:  # A missing NVRTC, header or cache folder each raises its own kind.
            if _is_out_of_memory(error):
                raise
            raise EngineUnusableError(
                f"CuPy cannot compile for GPU {self.id} with NVRTC: {_one_line(error)}"
            ) from error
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

    def allocate(self, n_bytes: int) -> int:
        """The address of bytes that stay until `free`."""
        try:
            return self._runtime.malloc(n_bytes)
        except self._runtime.CUDARuntimeError:
            # The pool does the same when it runs short.
            self.empty_pool(None)
            return self._runtime.malloc(n_bytes)

    def free(self, address: int) -> None:
        self._runtime.free(address)

    def empty_pool(self, stream: Any) -> None:
        """Gives back what CuPy keeps for later arrays on that stream, or on any if it is None."""
        self._cupy.get_default_memory_pool().free_all_blocks(stream)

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
        """The array aligned, C-contiguous and on this card, ready for the current stream."""
        array = given if isinstance(given, self._cupy.ndarray) else self._view(given)
        if array.dtype.kind not in "biuf":
            raise InputError(f"the array holds {array.dtype}; expected real numbers")
        is_elsewhere = array.device.id != self.id
        # By the array interface, unlike by DLPack, CuPy has already waited for the producer.
        if is_elsewhere and (hasattr(given, "__dlpack__") or not array.flags.c_contiguous):
            with array.device:
                array = array.astype(array.dtype, order="C", copy=False)
                self.current_stream().synchronize()
        # A tensor may start anywhere in a shared region, and one misaligned load would end the CUDA context.
        if is_elsewhere or array.data.ptr % array.itemsize:
            array = self._copied(array)
        return array.astype(array.dtype, order="C", copy=False)

    def _view(self, given: Any) -> Array:
        """By either protocol, work on the current stream comes after the producer's."""
        try:
            return self._cupy.from_dlpack(given) if hasattr(given, "__dlpack__") else self._cupy.asarray(given)
        except (self._runtime.CUDARuntimeError, self._cupy.cuda.driver.CUDADriverError):
            raise
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(f"CuPy cannot read this {type(given).__name__}: {_one_line(error)}") from error

    def _copied(self, array: Array) -> Array:
        if not array.flags.c_contiguous:
            raise InputError("the array is neither contiguous nor aligned to its element size")
        copy, stream = self.empty(array.shape, array.dtype), self.current_stream()
        self.copy_async(copy.data.ptr, array.data.ptr, array.nbytes, stream)
        stream.synchronize()
        return copy
