"""How kernels are compiled, cached and called."""

import functools
import hashlib
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

from filbert.engines.cpu import target

Function = TypeVar("Function", bound=Callable[..., Any])

logger = logging.getLogger("filbert")

# Kernels allocate nothing and raise nothing, so they need neither Numba's runtime nor its checks.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def inline(function: Function) -> Function:
    """A piece of a kernel that melts into its caller, so constant arguments specialise it."""
    return cast(Function, numba.njit(function, forceinline=True, no_cpython_wrapper=True, **_OPTIONS))


def routine(function: Function) -> Function:
    """A piece of a kernel that does enough work to stay a call."""
    return cast(Function, numba.njit(function, no_cpython_wrapper=True, **_OPTIONS))


@functools.cache
def compile_kernel(function: Callable[..., None], signature: tuple[Any, ...]) -> Callable[..., None]:
    """The function's native entry point, which releases the GIL and does not check its arguments' types."""
    # Numba's cache notices changes to the function's own file alone; the name makes it notice all.
    function.__qualname__ += f"_{_source_digest()}"
    try:
        return numba.njit(function, nogil=True, cache=True, **_OPTIONS).compile(signature)
    except (RuntimeError, OSError) as error:
        logger.warning("CPU kernels cannot be cached; set NUMBA_CACHE_DIR to a writable folder (%s)", error)
        return numba.njit(function, nogil=True, **_OPTIONS).compile(signature)


@functools.cache
def _source_digest() -> str:
    here = Path(__file__).parent
    sources = [*sorted(here.glob("*.py")), here.parent / "protocol.py", here.parents[1] / "links.py"]
    return hashlib.sha256(repr(target.TARGET).encode() + b"".join(map(Path.read_bytes, sources))).hexdigest()[:12]
