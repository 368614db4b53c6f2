"""The compiled CPU engine. Its names load on first use, so that the compiler can choose an instruction set first."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from filbert.engines.cpu.engine import CpuEngine
    from filbert.engines.cpu.native.kernels import precompile

__all__ = ["CpuEngine", "precompile"]

_LAZY = {"CpuEngine": "engine", "precompile": "native.kernels"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
