"""The process that Triton runs each instance in: its text, and how arrays get through it whole.

A stub built before NumPy 2 looks for the size of an element where a NumPy 2 dtype keeps its flags, and garbles tensors
without a word. `shape_guard` mends those that come in. Those that go out get a dtype whose flags are that size.
"""

import os
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache
from typing import Any

import numpy as np
import triton_python_backend_utils as pb_utils
from numpy.typing import NDArray

from filbert.backend.isolated.shape_guard import EVERY_STUB, OLD_STUBS, guarding_shapes, misreads_sizes
from filbert.backend.texts import pack_texts
from filbert.errors import EngineError

TensorMaker = Callable[[str, NDArray[Any]], Any]


def for_file_system(text: str) -> str:
    """Triton's text is UTF-8, but its stub starts Python with ASCII for file names, whatever the locale."""
    return os.fsdecode(text.encode())


def choose_tensor_maker(has_open_dims: bool) -> TensorMaker:
    """Call it before any tensor is made."""
    known = np.arange(6, dtype=np.float32).reshape(2, 3)
    is_numpy_2 = not np.__version__.startswith("1.")
    # The guard costs each tensor a call, so a stub that has no need of it goes without.
    guarded = EVERY_STUB if has_open_dims and is_numpy_2 else OLD_STUBS
    with guarding_shapes(guarded) if has_open_dims or is_numpy_2 else nullcontext():
        # The way through a capsule makes the stub build a new array, as it does for a request.
        received = pb_utils.Tensor.from_dlpack("probe", pb_utils.Tensor("probe", known).to_dlpack())
    if not np.array_equal(received.as_numpy(), known):
        raise EngineError(
            f"this Triton server garbles tensors under NumPy {np.__version__}; install numpy<2, or leave --isolate out"
        )
    if not misreads_sizes.is_set():
        return pb_utils.Tensor
    pb_utils.serialize_byte_tensor = _sized_texts
    return _sized_tensor


def _sized_tensor(name: str, values: NDArray[Any]) -> Any:
    is_text = values.dtype == object
    return pb_utils.Tensor(name, values if is_text else np.ascontiguousarray(values).view(_sized(values.dtype)))


@cache
def _sized(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return _with_size_for_flags(np.dtype(dtype, copy=True))


def _sized_texts(values: NDArray[Any]) -> NDArray[Any]:
    # The flag 1 says that elements are objects, and NumPy would make no view with it. A view never frees its elements.
    packed = pack_texts(values).view(np.dtype(np.uint8, copy=True))
    _with_size_for_flags(packed.dtype)
    return packed


def _with_size_for_flags(private: Any) -> np.dtype[Any]:
    private.__setstate__((*private.__reduce__()[2][:7], private.itemsize))
    return private
