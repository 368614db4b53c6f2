"""The host that runs every model inside Triton's own process: a small C library, and the Python that it starts."""

import ctypes
import os
import signal
import sys
from contextlib import suppress
from importlib import import_module


def attach(hooks_address: int) -> None:
    """Where installed backends enter. Every release keeps it."""
    _bind_own_openssl()
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        # Importing `signal` takes Ctrl-C for Python, if Triton has not yet claimed it.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    import_module("filbert.backend.native.host").start(hooks_address)


def _bind_own_openssl() -> None:
    """Python's modules would take old functions from Triton's OpenSSL and new ones from their own, and crash."""
    # The address sanitizer forbids the flag.
    if hasattr(ctypes.CDLL(None), "__asan_init"):
        return
    flags = sys.getdlopenflags()
    sys.setdlopenflags(flags | os.RTLD_DEEPBIND)
    for name in "_hashlib", "_ssl":
        with suppress(ModuleNotFoundError):  # A Python may be built without them.
            import_module(name)
    sys.setdlopenflags(flags)
