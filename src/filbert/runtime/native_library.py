"""Builds the server's C libraries, each from the sources in its folder, and finds them.

The build hook imports this before any dependency is installed, so it needs the standard library alone.
"""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

from filbert.errors import EngineError
from filbert.runtime.toolchain import compile_library, find_compiler

_RUNTIME = Path(__file__).parent
SOURCES = _RUNTIME.parent / "backend" / "native"
LIBRARY = SOURCES / "libtriton_fil.so"
LISTENERS_LIBRARY = _RUNTIME.parent / "serving" / "listeners" / "liblisteners.so"


def find_library(library: Path = LIBRARY) -> Path:
    """A wheel carries it; in a checkout, it is built again whenever the C has changed."""
    if library.is_file() and _fingerprint(library.parent) in library.read_bytes():
        return library
    if (compiler := find_compiler()) is None or not os.access(library.parent, os.W_OK):
        raise EngineError(f"{library} is missing or was built from other sources; install filbert again")
    build_library(compiler, library, sources=library.parent)
    return library


def build_library(
    compiler: Sequence[str], library: Path, extra_flags: Sequence[str] = (), sources: Path = SOURCES
) -> None:
    compile_library(compiler, library, sorted(sources.glob("*.c")), _fingerprint(sources), extra_flags)


def _fingerprint(sources: Path) -> bytes:
    """The library holds it as its build ID: files' times say little after a copy or a checkout."""
    paths = [*sorted(sources.glob("*.[ch]")), *sorted(_RUNTIME.glob("*.h"))]
    return hashlib.sha256(b"".join(map(Path.read_bytes, paths))).digest()[:20]
