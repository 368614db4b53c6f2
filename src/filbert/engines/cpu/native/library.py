"""Loads the library, once, and only if it was built from the very sources that plans are made by."""

import logging
import os
import platform
import sys
from collections.abc import Callable
from functools import cache
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from importlib.util import module_from_spec
from typing import Any, NamedTuple

from filbert.engines.cpu.native import sources
from filbert.engines.cpu.native.instruction_sets import OWN_SETS, InstructionSet, sets_within
from filbert.engines.cpu.native.kernels import short_name
from filbert.engines.cpu.plans import Address
from filbert.errors import EngineError, EngineUnusableError, listed
from filbert.process.first_use import PREPARING
from filbert.runtime.toolchain import has_native_code

SET_VARIABLE = "FILBERT_INSTRUCTION_SET"

logger = logging.getLogger("filbert")


class Kernel(NamedTuple):
    run: Callable[..., int]
    """Takes contiguous arrays or None for pointers, and releases the GIL. It does not check the arrays' sizes."""
    address: int
    """Of the same function, for C's calling convention."""


@cache
def runtime() -> Any:
    """The Python module that `runtime/module.c` defines."""
    with PREPARING:
        if not _is_current():
            _build_again()
        loader = ExtensionFileLoader("filbert.runtime.libruntime", str(sources.LIBRARY))
        try:
            module = module_from_spec(ModuleSpec(loader.name, loader, origin=loader.path))
            loader.exec_module(module)
        except ImportError as error:
            raise EngineUnusableError(f"the compiled kernels cannot be loaded: {error}") from error
        return module


@cache
def running_set() -> InstructionSet:
    return choose_set({name for name, _ in runtime().kernels()}, runtime().features(), os.environ.get(SET_VARIABLE))


@cache
def load_kernel(name: str) -> Kernel:
    """One of `kernels.py`."""
    address, parameters = runtime().kernels()[running_set().name, short_name(name)]
    located = Address(address)
    located.target = short_name(name)
    return Kernel(runtime().kernel_function(address, parameters), located)


def choose_set(built: set[str], features: set[str], best_allowed: str | None) -> InstructionSet:
    """The variable can only take features away, so no setting runs code that the processor lacks."""
    if best_allowed:
        if best_allowed not in OWN_SETS:
            raise EngineUnusableError(f"{SET_VARIABLE} is {best_allowed!r}; expected one of {listed([*OWN_SETS])}")
        features = features.intersection(OWN_SETS[best_allowed].features)
    usable = sets_within(features)
    for isa in usable:
        if isa.name in built:
            return isa
    raise EngineUnusableError(
        f"filbert was built for processors with {' or '.join(name for name in OWN_SETS if name in built)}, but "
        f"{f'{SET_VARIABLE} and this one allow' if best_allowed else 'this one has'} nothing above {usable[0].name}; "
        "install it from source on this machine, or build it with FILBERT_BUILD_SETS=all"
    )


def _is_current() -> bool:
    return sources.LIBRARY.is_file() and sources.library_digest() in sources.LIBRARY.read_bytes()


def _build_again() -> None:
    """Only a checkout does, and only if it has the tools."""
    if not has_native_code():
        raise EngineUnusableError(
            f"filbert has no compiled kernels for {sys.platform} on {platform.machine()} (they need 64-bit Linux with "
            "glibc 2.28), so only the NumPy engine answers here"
        )
    stale = f"{sources.LIBRARY} is missing or was built from other sources"
    if not sources.is_checkout():
        raise EngineUnusableError(f"{stale}; install filbert again")
    from filbert.engines.cpu.native.builder import build_in_place

    logger.warning("%s, so it is being built now", stale)
    try:
        build_in_place()
    except (EngineError, OSError) as error:
        raise EngineUnusableError(f"{stale}, and cannot be built: {error}") from error
    if not _is_current():
        raise EngineUnusableError(f"{stale}, which changed while it was being built")
