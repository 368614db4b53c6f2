"""Builds `libfilbert.so`, and finds it. It has the kernels, and all of the runtime's C that needs no Python."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from filbert.engines.cpu.native import builder, sources
from filbert.engines.cpu.native.instruction_sets import OWN_SETS
from filbert.engines.cpu.native.library import runtime
from filbert.errors import EngineError
from filbert.runtime.toolchain import compile_library, find_compiler

NATIVE = Path(__file__).with_name("native")
LIBRARY, HEADER = NATIVE / "libfilbert.so", NATIVE / "filbert.h"


def built_sets() -> list[str]:
    """Best first."""
    built = {name for name, _ in runtime().kernels()}
    return [name for name in OWN_SETS if name in built]


def build_id(sets: Sequence[str]) -> bytes:
    """A model's file opens only with a library that has the same."""
    own = b"".join(map(Path.read_bytes, sorted(NATIVE.glob("[!.]*.[ch]"))))
    return hashlib.sha256(sources.library_digest() + own + repr(list(sets)).encode()).digest()[:20]


def find_library() -> Path:
    """A wheel carries it; in a checkout, it is built again whenever its sources have changed."""
    if not (LIBRARY.is_file() and build_id(built_sets()) in LIBRARY.read_bytes()):
        if not sources.is_checkout() or (compiler := find_compiler()) is None:
            raise EngineError(f"{LIBRARY} is missing or was built from other sources; install filbert again")
        build_library(compiler, LIBRARY, builder.CHECKOUT_CACHE, built_sets(), ["-Werror"])
    return LIBRARY


def build_library(
    compiler: Sequence[str], library: Path, default_cache: Path, sets: Sequence[str], flags: Sequence[str] = ()
) -> None:
    shared = [path for path in sorted(sources.RUNTIME.glob("[!.]*.c")) if b'"module.h"' not in path.read_bytes()]
    files, digest = [*shared, *sorted(NATIVE.glob("[!.]*.c"))], build_id(sets)
    # Its own calls stay within it, even in a process that has loaded another build.
    own = [f'-DBUILD="{digest.hex()}"', f"-Wl,-soname,{LIBRARY.name},-Bsymbolic"]
    with TemporaryDirectory() as scratch:
        # Linked to the real libm, it would demand this machine's versions of `exp` and `hypot`, and not load on an
        # older Linux. An empty one of the same name leaves it to take whichever it finds there.
        (empty := Path(scratch, "empty.c")).touch()
        compile_library(compiler, Path(scratch, "libm.so"), [empty], digest, ["-Wl,-soname,libm.so.6"])
        own += [f"-L{scratch}", "-Wl,--no-as-needed"]
        builder.link_with_kernels(compiler, library, files, digest, default_cache, sets, [*own, *flags])
