"""Where an array lies, on the host or on an engine's device, and moving it between the two."""

from functools import lru_cache
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from filbert.engines.protocol import Array, DeviceEngine, Engine
from filbert.errors import InputError

_CUDA_INTERFACE = "__cuda_array_interface__"
_DLPACK_CUDA_DEVICES = (2, 13)


def is_on_device(array: Any) -> bool:
    if isinstance(array, np.ndarray):
        return False
    has_dlpack, has_interface = _protocols_of(array.__class__)
    if has_dlpack:
        return array.__dlpack_device__()[0] in _DLPACK_CUDA_DEVICES
    return has_interface or _CUDA_INTERFACE in getattr(array, "__dict__", ())


@lru_cache
def _protocols_of(kind: type) -> tuple[bool, bool]:
    """Looking in vain takes as long as scoring a row."""
    return hasattr(kind, "__dlpack_device__"), hasattr(kind, _CUDA_INTERFACE)


def device_of(engine: Engine) -> DeviceEngine:
    """The engine, which must be one that can take an array in GPU memory."""
    if engine.name != "gpu":
        raise InputError(f"the array is in GPU memory, but this forest runs on the {engine.name} engine")
    return cast(DeviceEngine, engine)


def to_host(engine: Engine, array: Array) -> NDArray[Any]:
    return array if isinstance(array, np.ndarray) else device_of(engine).to_host(array)


def like(engine: Engine, rows: Array, array: NDArray[Any]) -> Array:
    """A host array, moved to where the rows are."""
    return array if isinstance(rows, np.ndarray) else device_of(engine).to_device(array)
