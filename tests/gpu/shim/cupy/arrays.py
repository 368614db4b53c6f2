"""Device arrays: NumPy's, kept out of the host's reach."""

import math
import weakref
from types import SimpleNamespace

import numpy as np

from . import cuda, memory

_FACTS = {"shape", "dtype", "size", "ndim", "itemsize", "nbytes", "flags", "strides"}
_METHODS = {"all", "any", "argmax", "astype", "max", "min", "nonzero", "ravel", "reshape", "sum", "view"}
_MAY_VIEW = (np.ndarray.__getitem__, np.ndarray.astype, np.ndarray.ravel, np.ndarray.reshape, np.ndarray.view)
_COPYING = (*set(_MAY_VIEW) - {np.ndarray.astype}, np.ndarray.__setitem__, np.concatenate, np.where)


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, values):
        self._values, self.device = values, cuda.Device()

    def __getattr__(self, name):
        if name in _FACTS:
            return getattr(self._values, name)
        if name in _METHODS:
            return lambda *args, **options: _compute(getattr(np.ndarray, name), (self, *args), options)
        raise AttributeError(name)

    @property
    def data(self):
        return SimpleNamespace(ptr=self._values.ctypes.data if self.size else 0, device_id=self.device.id)

    def __len__(self):
        return len(self._values)

    def __bool__(self):
        return bool(self.get())

    def __getitem__(self, index):
        return _compute(np.ndarray.__getitem__, (self, index), {})

    def __setitem__(self, index, values):
        _compute(np.ndarray.__setitem__, (self, index, values), {})

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __array_ufunc__(self, ufunc, method, *args, **options):
        return _compute(getattr(ufunc, method), args, options)

    def __array_function__(self, function, types, args, options):
        return _compute(function, args, options)

    def __dlpack_device__(self):
        return 2, self.device.id

    def __dlpack__(self, *, stream=None):
        """Makes the consumer's stream wait for the current one. The array is its own capsule."""
        with self.device:
            own = cuda.get_current_stream()
            if stream is not None and stream != own.ptr:
                cuda.stream_at(stream).enqueue(own.synchronize)
        return self

    def copy(self):
        """Onto the current device, waiting for no other device's streams."""
        cuda.get_current_stream().synchronize()
        return ndarray(self._values.copy())

    def get(self):
        with self.device:
            cuda.get_current_stream().synchronize()
        return self._values.copy()

    def set(self, values):
        if (values.shape, values.dtype) != (self.shape, self.dtype):
            raise ValueError("Shape or dtype mismatch")
        snapshot = values.copy()
        cuda.get_current_stream().enqueue(lambda: np.copyto(self._values, snapshot))


def _unwrap(value):
    if isinstance(value, tuple | list):
        return type(value)(map(_unwrap, value))
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if isinstance(value, ndarray) and value.device.id != cuda.Device().id:
        raise ValueError(f"The array is on device {value.device.id}, but device {cuda.Device().id} is current")
    return value._values if isinstance(value, ndarray) else value


def _wrap(result):
    if isinstance(result, tuple | list):
        return type(result)(map(_wrap, result))
    return ndarray(np.asarray(result)) if isinstance(result, np.ndarray | np.generic) else result


def _compute(function, args, options):
    """Behind what the current stream has queued. A mere view runs no kernel, so it needs no stream or device."""
    if function in _MAY_VIEW:
        with args[0].device:
            result = function(*_unwrap(args), **options)
            if isinstance(result, np.ndarray) and (not result.size or np.may_share_memory(result, args[0]._values)):
                return _wrap(result)
    args, options = _unwrap(args), {name: _unwrap(value) for name, value in options.items()}
    cuda.get_current_stream().synchronize()
    if function in _COPYING or (function is np.ndarray.astype and args[0].dtype == args[1]):
        return _wrap(function(*args, **options))
    return _wrap(_flushed(function(*_flushed(args), **options)))


def _flushed(value):
    """CuPy compiles its operators with -ftz=true, so their arithmetic, tests and casts take subnormal floats for 0."""
    if isinstance(value, tuple | list):
        return type(value)(map(_flushed, value))
    if not (isinstance(value, np.ndarray | np.generic) and value.dtype == np.float32):
        return value
    return np.where(abs(value) < np.finfo(np.float32).tiny, np.copysign(np.float32(0), value), value)


def empty(shape, dtype=float):
    shape = shape if isinstance(shape, tuple) else (shape,)
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    block = memory.from_pool(n_bytes, cuda.get_current_stream().ptr)

    # As in CuPy's pool, the block's last owner may still have a write queued on this stream.
    def late_write(alive=weakref.ref(block)):  # noqa: B008
        if (reused := alive()) is not None:
            reused.fill(memory.POISON)

    cuda.get_current_stream().enqueue(late_write)
    return ndarray(block.view(dtype).reshape(shape))


def asarray(values):
    if isinstance(values, ndarray):
        return values
    if hasattr(values, "__cuda_array_interface__"):
        interface = values.__cuda_array_interface__
        if interface.get("stream"):
            cuda.stream_at(interface["stream"]).synchronize()
        return ndarray(np.asarray(SimpleNamespace(__array_interface__=interface, owner=values)))
    values = np.asarray(values)
    copy = empty(values.shape, values.dtype)
    copy.set(values)
    return copy


def asnumpy(values):
    return values.get() if isinstance(values, ndarray) else np.asarray(values)


def from_dlpack(producer):
    with cuda.Device(producer.__dlpack_device__()[1]):
        return ndarray(producer.__dlpack__(stream=cuda.get_current_stream().ptr)._values)
