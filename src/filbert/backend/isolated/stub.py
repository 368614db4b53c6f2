"""The process that Triton runs each instance in: its text, and whether it can be trusted with arrays."""

import os

import numpy as np
import triton_python_backend_utils as pb_utils

from filbert.errors import EngineError


def for_file_system(text: str) -> str:
    """Triton's text is UTF-8, but its stub starts Python with ASCII for file names, whatever the locale."""
    return os.fsdecode(text.encode())


def check_tensors_survive() -> None:
    """A stub built before NumPy 2 misreads the size of its elements, and garbles every tensor without a word."""
    known = np.arange(6, dtype=np.float32).reshape(2, 3)
    sent = pb_utils.Tensor("probe", known)
    # The way through a capsule makes the stub build a new array, as it does for a request.
    received = pb_utils.Tensor.from_dlpack("probe", sent.to_dlpack())
    if not np.array_equal(received.as_numpy(), known):
        raise EngineError(
            f"this Triton server garbles tensors under NumPy {np.__version__}; install numpy<2 or use a newer server"
        )
