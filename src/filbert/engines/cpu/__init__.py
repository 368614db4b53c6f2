"""The compiled CPU engine. It loads on first use, so that the library can be built from within this package."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from filbert.engines.cpu.engine import CpuEngine

__all__ = ["CpuEngine"]


def __getattr__(name: str) -> Any:
    if name != "CpuEngine":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(f"{__name__}.engine").CpuEngine
