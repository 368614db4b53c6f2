"""Builds the C libraries, each from the sources in its folder, and finds them.

The build hook imports this before any dependency is installed, so it needs the standard library alone.
"""

import hashlib
import os
import platform
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from filbert.errors import EngineError

SOURCES = Path(__file__).parent.parent / "backend" / "native"
LIBRARY = SOURCES / "libtriton_fil.so"
LISTENERS_LIBRARY = Path(__file__).with_name("listeners") / "liblisteners.so"
ARCHITECTURES = ("x86_64", "aarch64")

_FLAGS = ("-std=c11", "-O3", "-shared", "-fPIC", "-fvisibility=hidden", "-Wall", "-Wextra", "-pthread")
_PROBE = "#include <dlfcn.h>\n#include <pthread.h>\n#include <stdatomic.h>\nvoid* f(void) { return dlopen(0, 0); }\n"


def find_library(library: Path = LIBRARY) -> Path:
    """A wheel carries it; in a checkout, it is built again whenever the C has changed."""
    if library.is_file() and _fingerprint(library.parent) in library.read_bytes():
        return library
    if (compiler := find_compiler()) is None or not os.access(library.parent, os.W_OK):
        raise EngineError(f"{library} is missing or was built from other sources; install filbert again")
    build_library(compiler, library, sources=library.parent)
    return library


def glibc_version() -> tuple[int, ...]:
    """Empty on a system without glibc."""
    name, version = platform.libc_ver()
    return tuple(map(int, version.split(".")[:2])) if name == "glibc" else ()


def triton_can_run() -> bool:
    is_64_bit = sys.maxsize > 2**32
    return sys.platform == "linux" and is_64_bit and platform.machine() in ARCHITECTURES and bool(glibc_version())


def find_compiler() -> list[str] | None:
    """The first that builds a library. Many a machine has a `cc` but no C headers."""
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "probe.c").write_text(_PROBE)
        for compiler in filter(None, [shlex.split(os.environ.get("CC", "")), ["cc"], ["gcc"], ["clang"]]):
            try:
                subprocess.run([*compiler, *_FLAGS, "probe.c", "-ldl"], cwd=scratch, capture_output=True, check=True)
            except (OSError, subprocess.CalledProcessError):
                continue
            return compiler
    return None


def build_library(
    compiler: Sequence[str], library: Path, extra_flags: Sequence[str] = (), sources: Path = SOURCES
) -> None:
    """Replaces `library` all at once, since a server may be running the old one."""
    flags = [*_FLAGS, f"-Wl,--build-id=0x{_fingerprint(sources).hex()}", *shlex.split(os.environ.get("CFLAGS", ""))]
    files = sorted(map(str, sources.glob("*.c")))
    with tempfile.TemporaryDirectory(dir=library.parent, prefix=".building-") as scratch:
        built = Path(scratch, library.name)
        command = [*compiler, *flags, *extra_flags, *files, "-ldl", "-o", str(built)]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise EngineError(f"{shlex.join(compiler)} could not build {library.name}:\n{done.stderr}")
        built.replace(library)


def _fingerprint(sources: Path) -> bytes:
    """Of the sources. The library holds it as its build ID: files' times say little after a copy or a checkout."""
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(sources.glob("*.[ch]")))).digest()[:20]
