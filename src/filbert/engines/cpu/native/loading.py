"""Links a kernel's object code into this process, once. LLVM copies it to memory, so the cache may be `noexec`."""

import ctypes
import os
import threading
from collections.abc import Callable
from typing import NamedTuple

import llvmlite.binding as llvm

from filbert.engines.cpu.native.entry import KERNEL_SYMBOL, METHOD_SYMBOL, PYTHON_FUNCTIONS
from filbert.engines.cpu.native.objects import CompileError, object_code
from filbert.engines.cpu.simd import target
from filbert.errors import EngineUnusableError
from filbert.process.preparing import PREPARING, standing_aside

new_function = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.py_object)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


class Kernel(NamedTuple):
    run: Callable[..., int]
    """Takes contiguous arrays or None for pointers, and releases the GIL. It does not check the arrays."""
    address: int
    """Of the same function, for C's calling convention."""


class _Loader:
    def __init__(self) -> None:
        self._kernels: dict[str, Kernel] = {}
        self._code: dict[str, bytes] = {}
        self._refusals: dict[str, str] = {}
        self.forget_other_threads()

    def forget_other_threads(self) -> None:
        self._fetching: dict[str, threading.Lock] = {}

    def load(self, name: str) -> Kernel:
        if name not in self._kernels:
            with standing_aside(), self._fetching.setdefault(name, threading.Lock()):
                self._fetch(name)
            with PREPARING:
                if name not in self._kernels:
                    self._kernels[name] = link(self._code[name])
        return self._kernels[name]

    def _fetch(self, name: str) -> None:
        if name in self._refusals:
            raise EngineUnusableError(self._refusals[name])
        try:
            if name not in self._code:
                self._code[name] = object_code(name, target.TARGET)
        except CompileError as error:
            self._refusals[name] = str(error)
            raise


_loader = _Loader()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_loader.forget_other_threads)


def load_kernel(name: str) -> Kernel:
    """One of `kernels.py`. It stays for the life of the process."""
    return _loader.load(name)


def python_address(name: str) -> int:
    """Of a function in Python's C API."""
    return ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0


def link(code: bytes) -> Kernel:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    for name in PYTHON_FUNCTIONS:
        llvm.add_symbol(name, python_address(name))
    try:
        # Where the system forbids new code, this raises and linking would abort.
        llvm.check_jit_execution()
    except OSError as error:
        raise EngineUnusableError(f"this process may not run compiled kernels: {error}") from error
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
    memory = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    memory.add_object_file(llvm.ObjectFileRef.from_data(code))
    memory.finalize_object()
    run = new_function(memory.get_global_value_address(METHOD_SYMBOL), None, None)
    kernel = Kernel(run, memory.get_function_address(KERNEL_SYMBOL))
    # Never freed: a host's threads may hold its address, even while the interpreter exits.
    memory.detach()
    return kernel
