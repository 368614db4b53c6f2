"""Runs processes on a copy of the package whose C is built with the address and undefined-behaviour sanitizers."""

import shutil
import subprocess
from pathlib import Path

import filbert
from filbert.engines.cpu.native import builder, sources
from filbert.runtime import native_library

FLAGS = ["-Werror", "-g", "-O1", "-fno-omit-frame-pointer", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


def prepare(folder):
    """The variables that a process needs for that."""
    package = Path(filbert.__file__).parent
    copy = shutil.copytree(package, folder / package.name)
    native_library.build_library(["gcc"], copy / native_library.LIBRARY.relative_to(package), FLAGS)
    builder.build_runtime(["gcc"], copy / sources.LIBRARY.relative_to(package), builder.CHECKOUT_CACHE, FLAGS)
    # The sanitizer must come first in a program that was built without it, and find C++'s exceptions there.
    preloaded = [_path_of("libasan.so"), _path_of("libstdc++.so.6"), _early_start(folder)]
    return {
        "PYTHONPATH": str(folder),
        "LD_PRELOAD": ":".join(preloaded),
        # Python is never finalised, so leaks are the soak's to find. Noting a deep stack for each object is slow.
        "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1:alloc_dealloc_mismatch=0:malloc_context_size=3",
        # The structs that Python owns are then checked too.
        "PYTHONMALLOC": "malloc",
    }


def _early_start(folder):
    """One of Triton's libraries would start the sanitizer from within `newlocale`, and so spoil the locale's lock."""
    library = str(folder / "early.so")
    command = ["gcc", "-shared", "-fPIC", "-fsanitize=address", "-Wl,-z,initfirst", "-xc", "/dev/null", "-o", library]
    subprocess.run(command, check=True)
    return library


def _path_of(library):
    return subprocess.check_output(["gcc", f"-print-file-name={library}"], text=True).strip()
