"""The pieces that kernels are made of. Only the compiler's process imports them."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels raise nothing, so they need none of Numba's checks; and only kernels call pieces.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_rewrites": True}
_PIECE_OPTIONS = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, **OPTIONS}

as_int = cast(Callable[[Any], int], np.int64)
"""Hides a constant argument from Numba, which would compile the callee again for each value. LLVM still sees it."""


def inline(function: Function) -> Function:
    """A piece of a kernel that melts into its caller, so constant arguments specialise it."""
    return cast(Function, numba.njit(function, forceinline=True, **_PIECE_OPTIONS))


def routine(function: Function) -> Function:
    """A piece of a kernel that gains nothing from melting. LLVM may melt it even so, unless it has `stay_a_call`."""
    return cast(Function, numba.njit(function, **_PIECE_OPTIONS))
