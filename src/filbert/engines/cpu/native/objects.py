"""A kernel's object code: from the cache, or else from a compiler in a child process."""

import hashlib
import importlib.metadata
import logging
import os
import platform
import subprocess
import sys
from pathlib import Path

import llvmlite

from filbert.engines.cpu.simd.target import InstructionSet
from filbert.errors import EngineUnusableError
from filbert.process import cache

CODE, REFUSAL = "code", "refusal"
"""The names under which the compiler seals its answer."""

_PACKAGE = Path(__file__).parents[3]
_SHARED_CONSTANTS = ("engines/protocol.py", "engines/class_rule.py", "model/links.py")
_START_COMPILER = "import sys; sys.path[:] = sys.argv[4:]; import filbert.engines.cpu.native.compiler as c; c.main()"

logger = logging.getLogger("filbert")


class CompileError(EngineUnusableError):
    """The compiler ran to its end and refused, as it would again."""


def _fingerprint() -> str:
    sources = [path for path in sorted(_PACKAGE.glob("engines/cpu/**/*.py")) if not path.name.startswith(".")]
    sources += [_PACKAGE / name for name in _SHARED_CONSTANTS]
    # Of Python, the code knows only stable functions and the size of an object's header.
    system = (sys.platform, platform.machine(), object.__basicsize__)
    tools = (importlib.metadata.version("numba"), llvmlite.__version__)
    return hashlib.sha256(repr((system, tools)).encode() + b"".join(map(Path.read_bytes, sources))).hexdigest()[:16]


FINGERPRINT = _fingerprint()
"""Of all but the instruction set that object code depends on. Taken now, when the files are those of the plans."""


def object_code(kernel: str, isa: InstructionSet) -> bytes:
    """Of the processes that share a cache, one compiles and the others wait for its entry."""
    return cache.read_or_make(_entry_name(kernel, isa), lambda: _compile_in_child(kernel, isa))


def _entry_name(kernel: str, isa: InstructionSet) -> str:
    return f"{kernel.rpartition('.')[2]}-{isa.name.lower().replace(' ', '-')}-{FINGERPRINT}"


def _compile_in_child(kernel: str, isa: InstructionSet) -> bytes:
    logger.info("compiling %s for %s, which the kernel cache lacks", kernel, isa.name)
    # The package's own folder comes last, for an install that an import hook finds.
    paths = [*map(str, sys.path), str(_PACKAGE.parent)]
    flags = ["-S", "-Wignore", *(["-E"] if sys.flags.ignore_environment else [])]
    command = [_interpreter(), *flags, "-c", _START_COMPILER, kernel, isa.name, FINGERPRINT, *paths]
    # Numba's variables would change the code, but not its entry's name.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, env=environment)
    except OSError as error:
        raise EngineUnusableError(f"{kernel} does not compile: the compiler cannot start: {error}") from error
    # Checksums tell what came back, since to a host that ignores SIGCHLD every child succeeds.
    if (code := cache.unsealed(CODE, done.stdout)) is not None:
        return code
    complaints = done.stderr.decode(errors="replace").strip()
    logger.debug("the compiler said: %s", complaints)
    if (refusal := cache.unsealed(REFUSAL, done.stdout)) is not None:
        raise CompileError(f"{kernel} does not compile: {refusal.decode():.300}")
    cause = complaints.rpartition("\n")[2] or f"status {done.returncode}"
    raise EngineUnusableError(f"{kernel} does not compile: the compiler stopped early: {cause:.300}")


def _interpreter() -> str:
    """One of this very version. Where Python is embedded, `sys.executable` may be another, or the host itself."""
    own = Path(sys.base_exec_prefix, "bin", "python{}.{}{}".format(*sys.version_info[:2], getattr(sys, "abiflags", "")))
    return str(own) if os.access(own, os.X_OK) else sys.executable
