"""Builds the library: compiles the kernels that a cache of object files lacks, and links them with the runtime's C.

Usage: python -m filbert.engines.cpu.native.builder
"""

import fcntl
import hashlib
import importlib.metadata
import itertools
import os
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from filbert.engines.cpu.native import sources
from filbert.engines.cpu.native.instruction_sets import OWN_SETS, sets_within
from filbert.engines.cpu.native.kernels import KERNELS, short_name, symbol_of
from filbert.errors import EngineError, listed
from filbert.process.cores import usable_cores
from filbert.runtime.toolchain import compile_library, find_compiler

SETS_VARIABLE, CACHE_VARIABLE = "FILBERT_BUILD_SETS", "FILBERT_BUILD_CACHE"
CHECKOUT_CACHE = sources.PACKAGE.parents[1] / ".kernel_cache"

_MOST_COMPILERS = 8
"""Each takes about 300 MB."""
_FLAGS = (
    "-ffp-contract=off",  # A fused multiply-add would round otherwise than NumPy does.
    "-fno-plt",
    "-Werror=implicit-function-declaration",
)
_TABLE = """#include "kernels.h"
{declarations}
const Kernel filbert_kernels[] = {{{rows}{{0}}}};
"""


def build_runtime(compiler: Sequence[str], library: Path, default_cache: Path, flags: Sequence[str] = ()) -> None:
    # NumPy's and Python's headers are not held to our warnings.
    flags = ["-isystem", np.get_include(), "-isystem", str(python_headers()), *flags]
    files = sorted(sources.RUNTIME.glob("[!.]*.c"))
    link_with_kernels(compiler, library, files, sources.library_digest(), default_cache, sets_to_build(), flags)


def link_with_kernels(
    compiler: Sequence[str],
    library: Path,
    files: Sequence[Path],
    build_id: bytes,
    default_cache: Path,
    sets: Sequence[str],
    flags: Sequence[str],
) -> None:
    wanted, cache = list(itertools.product(KERNELS, sets)), Path(os.environ.get(CACHE_VARIABLE) or default_cache)
    cache.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(min(usable_cores(), _MOST_COMPILERS)) as pool:
        objects = list(pool.map(lambda pair: object_file(pair[0], pair[1], cache.absolute()), wanted))
    with tempfile.TemporaryDirectory() as scratch:
        (table := Path(scratch, "table.c")).write_text(_table(wanted))
        flags = [*_FLAGS, f"-I{sources.RUNTIME}", *flags, "-lm"]
        compile_library(compiler, library, [*files, table, *objects], build_id, flags)


def build_in_place() -> None:
    """For every environment that uses this checkout."""
    if np.__version__.startswith("1."):
        raise EngineError("a library that is built under NumPy 1 does not load under NumPy 2; install filbert again")
    if (compiler := find_compiler()) is None:
        raise EngineError("there is no C compiler")
    build_runtime(compiler, sources.LIBRARY, CHECKOUT_CACHE, ["-Werror"])


def python_headers() -> Path:
    own = Path(sysconfig.get_path("include"))
    return own if (own / "Python.h").exists() else sources.RUNTIME / "stable_abi"


def sets_to_build() -> list[str]:
    """Those that the variable names, or else the best that this processor has."""
    if not (named := os.environ.get(SETS_VARIABLE)):
        from llvmlite.binding import get_host_cpu_features

        return [sets_within({name for name, is_present in get_host_cpu_features().items() if is_present})[0].name]
    names = set(OWN_SETS if named == "all" else named.split(","))
    if not names <= OWN_SETS.keys():
        raise EngineError(f"{SETS_VARIABLE} is {named!r}; expected 'all', or some of {listed([*OWN_SETS])} with commas")
    return [name for name in OWN_SETS if name in names]


def object_file(kernel: str, set_name: str, cache: Path) -> Path:
    """Of the builds that share a cache, one compiles it and the others wait."""
    path = cache / _object_name(kernel, set_name)
    if path.exists():
        return path
    with path.with_suffix(".lock").open("ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            _compile(kernel, set_name, partial := path.with_suffix(".partial"))
            if path.name != _object_name(kernel, set_name):
                raise EngineError(f"the source of {kernel} changed while it was being compiled; build again")
            partial.replace(path)
    return path


def _object_name(kernel: str, set_name: str) -> str:
    tools = [importlib.metadata.version(name) for name in ("numba", "llvmlite")]
    key = hashlib.sha256(repr((kernel, sources.kernel_digest(kernel), tools)).encode()).hexdigest()
    return f"{symbol_of(kernel, set_name)}-{key[:20]}.o"


def _compile(kernel: str, set_name: str, output: Path) -> None:
    program = ["-m", "filbert.engines.cpu.compiler", kernel, set_name, symbol_of(kernel, set_name), str(output)]
    # From there, Python finds these very sources before any that are installed.
    done = subprocess.run(
        [sys.executable, *program],
        cwd=sources.PACKAGE.parent,
        env={name: value for name, value in os.environ.items() if name != "PYTHONSAFEPATH"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode or not output.exists():
        raise EngineError(f"{kernel} does not compile for {set_name} (status {done.returncode}):\n{done.stderr}")


def _table(kernels: list[tuple[str, str]]) -> str:
    declarations = rows = ""
    for kernel, set_name in kernels:
        symbol = symbol_of(kernel, set_name)
        declarations += f"void {symbol}(void);\nextern const char {symbol}_parameters[];\n"
        rows += f'{{"{set_name}", "{short_name(kernel)}", {symbol}, {symbol}_parameters}},\n'
    return _TABLE.format(declarations=declarations, rows=rows)


if __name__ == "__main__":
    try:
        build_in_place()
    except EngineError as error:
        sys.exit(str(error))
