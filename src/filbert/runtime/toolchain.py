"""Whether this platform gets native code, and the C compiler that builds it.

The build hook imports this before any dependency is installed, so it needs the standard library alone.
"""

import os
import platform
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from filbert.errors import EngineError

ARCHITECTURES = ("x86_64", "aarch64")
OLDEST_GLIBC_MINOR = 28
"""That of RHEL 8. On an older system, the wheel is plain Python."""

_FLAGS = (
    "-std=c11",
    "-O3",
    "-ffp-contract=off",
    "-shared",
    "-fPIC",
    "-fvisibility=hidden",
    "-Wall",
    "-Wextra",
    "-pthread",
)
_PROBE = "#include <dlfcn.h>\n#include <pthread.h>\n#include <stdatomic.h>\nvoid* f(void) { return dlopen(0, 0); }\n"


def glibc_version() -> tuple[int, ...]:
    """Empty on a system without glibc."""
    name, version = platform.libc_ver()
    return tuple(map(int, version.split(".")[:2])) if name == "glibc" else ()


def glibc_minor_needed(*libraries: Path) -> int:
    """That of the newest glibc whose symbols they use, which is often far older than the builder's."""
    minors = map(int, re.findall(rb"\0GLIBC_2\.(\d+)", b"".join(map(Path.read_bytes, libraries))))
    return max([OLDEST_GLIBC_MINOR, *minors])


def is_supported_linux() -> bool:
    is_64_bit = sys.maxsize > 2**32
    return sys.platform == "linux" and is_64_bit and platform.machine() in ARCHITECTURES and bool(glibc_version())


def has_native_code() -> bool:
    return is_supported_linux() and glibc_version() >= (2, OLDEST_GLIBC_MINOR)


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


def compile_library(
    compiler: Sequence[str], library: Path, files: Sequence[Path], build_id: bytes, flags: Sequence[str] = ()
) -> None:
    """Replaces `library` all at once, since a process may be running the old one."""
    common = [*_FLAGS, f"-Wl,--build-id=0x{build_id.hex()}", *shlex.split(os.environ.get("CFLAGS", ""))]
    with tempfile.TemporaryDirectory(dir=library.parent, prefix=".building-") as scratch:
        built = Path(scratch, library.name)
        command = [*compiler, *common, *map(str, files), *flags, "-ldl", "-o", str(built)]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise EngineError(f"{shlex.join(compiler)} could not build {library.name}:\n{done.stderr}")
        built.replace(library)
