"""How kernels are compiled, cached and called."""

import functools
import hashlib
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import serialize
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, CompileResult
from numba.core.compiler_lock import global_compiler_lock

from filbert.engines.cpu.simd import target
from filbert.errors import EngineUnusableError
from filbert.process import cache
from filbert.process.preparing import Prepared

Function = TypeVar("Function", bound=Callable[..., Any])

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


def compile_kernel(function: Callable[..., None], signature: tuple[Any, ...]) -> Callable[..., None]:
    """The function's native entry point, which releases the GIL and does not check its arguments' types."""
    try:
        return _compiled[function, signature].entry_point
    except MemoryError:
        raise
    except Exception as error:  # Numba and LLVM raise many kinds.
        raise EngineUnusableError(f"{function.__name__} does not compile: {error!r:.300}") from error


def _load_or_compile(kernel: tuple[Callable[..., None], tuple[Any, ...]]) -> CompileResult:
    """Numba's own cache would run damaged machine code, and notices changes to the function's own file alone."""
    function, signature = kernel
    dispatcher = numba.njit(function, nogil=True, **OPTIONS)
    entry = f"{function.__name__}-{_fingerprint(dispatcher.targetctx.codegen().magic_tuple())}.nbc"
    if (stored := cache.read_entry(entry)) is not None:
        with global_compiler_lock:
            return CompileResult._rebuild(dispatcher.targetctx, *pickle.loads(stored))
    dispatcher.compile(signature)
    result = dispatcher.overloads[signature]
    cache.write_entry(entry, serialize.dumps(result._reduce()))
    return result


_compiled = Prepared(_load_or_compile)


@functools.cache
def _fingerprint(processor: tuple[str, ...]) -> str:
    """Of all that the machine code depends on."""
    engines = Path(__file__).parents[2]
    sources = [*sorted(engines.glob("cpu/**/*.py")), engines / "protocol.py", engines.parent / "model" / "links.py"]
    tools = (processor, target.TARGET, sys.implementation.cache_tag, numba.__version__, np.__version__)
    return hashlib.sha256(repr(tools).encode() + b"".join(map(Path.read_bytes, sources))).hexdigest()[:16]
