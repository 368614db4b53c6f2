"""How kernels are compiled, cached and called."""

import functools
import hashlib
import logging
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

from filbert.engines.cpu import target

Function = TypeVar("Function", bound=Callable[..., Any])

logger = logging.getLogger("filbert")

# Kernels allocate nothing and raise nothing, so they need neither Numba's runtime nor its checks.
OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_rewrites": True, "no_cfunc_wrapper": True}


as_int = cast(Callable[[Any], int], np.int64)
"""Hides a constant argument from Numba, which would compile the callee again for each value. LLVM still sees it."""


class _PieceLibrary(JITCodeLibrary):
    """Holds a piece's IR for kernels to link, and builds no machine code of its own.

    Numba would optimise and assemble every piece again at each level of nesting, which doubles the time to compile.
    """

    def _optimize_final_module(self) -> None:
        self._shared_module = self._final_module.clone()
        for module, linkage in ((self._shared_module, "linkonce_odr"), (self._final_module, "available_externally")):
            for function in module.functions:
                if not function.is_declaration:
                    function.linkage = linkage


class _PieceCompiler(Compiler):
    def __init__(self, typing_context: Any, target_context: Any, _: Any, *rest: Any) -> None:
        super().__init__(typing_context, target_context, _PieceLibrary(target_context.codegen(), "piece"), *rest)


_PIECE_OPTIONS = {"no_cpython_wrapper": True, "pipeline_class": _PieceCompiler, **OPTIONS}


def inline(function: Function) -> Function:
    """A piece of a kernel that melts into its caller, so constant arguments specialise it."""
    return cast(Function, numba.njit(function, forceinline=True, **_PIECE_OPTIONS))


def routine(function: Function) -> Function:
    """A piece of a kernel that does enough work to stay a call."""
    return cast(Function, numba.njit(function, **_PIECE_OPTIONS))


@functools.cache
def compile_kernel(function: Callable[..., None], signature: tuple[Any, ...]) -> Callable[..., None]:
    """The function's native entry point, which releases the GIL and does not check its arguments' types."""
    # Numba's cache notices changes to the function's own file alone; the name makes it notice all.
    function.__qualname__ += f"_{_source_digest()}"
    try:
        kernel = numba.njit(function, nogil=True, cache=True, **OPTIONS)
        # The public method first imports all of Numba's own library and SciPy: half a second that no kernel needs.
        kernel._cache.load_overload = kernel._cache._load_overload
        return kernel.compile(signature)
    except (RuntimeError, OSError, EOFError, pickle.UnpicklingError) as error:
        logger.warning("the CPU kernel cache is unusable; set NUMBA_CACHE_DIR to an empty, writable folder (%s)", error)
        return numba.njit(function, nogil=True, **OPTIONS).compile(signature)


@functools.cache
def _source_digest() -> str:
    here = Path(__file__).parent
    sources = [*sorted(here.glob("*.py")), here.parent / "protocol.py", here.parents[1] / "links.py"]
    return hashlib.sha256(repr(target.TARGET).encode() + b"".join(map(Path.read_bytes, sources))).hexdigest()[:12]
