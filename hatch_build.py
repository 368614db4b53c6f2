"""The build hook: compiles the kernels and the C, and puts the libraries in the wheel."""

import os
import platform
import sys
import tempfile
import tomllib
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

sys.path.insert(0, str(Path(__file__).parent / "src"))

from filbert.runtime.native_library import LIBRARY, LISTENERS_LIBRARY, build_library
from filbert.runtime.toolchain import OLDEST_GLIBC_MINOR, find_compiler, glibc_minor_needed, has_native_code

ZIG = "ziglang==0.15.2"
"""A C compiler from the package index, for a machine that has none. Its download is nearly 100 MB."""


class NativeLibraryHook(BuildHookInterface):
    def dependencies(self) -> list[str]:
        if not has_native_code():
            return []
        groups = tomllib.loads(Path(__file__).with_name("pyproject.toml").read_text("utf-8"))["dependency-groups"]
        # A library that is built with NumPy 2's headers loads under NumPy 1 too, but not the other way round.
        return [*groups["kernels"], "numpy>=2", *([] if find_compiler() else [ZIG])]

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        if not has_native_code():
            self.app.display_warning("filbert has no native code for this platform, so the NumPy engine will answer")
            return
        # These need what `dependencies` names.
        from filbert.engines.cpu.native import builder, sources
        from filbert.export import library as exported

        compiler, scratch, is_editable = find_compiler() or self._zig(), Path(self._scratch.name), version == "editable"
        paths = LIBRARY, LISTENERS_LIBRARY, sources.LIBRARY, exported.LIBRARY
        built = {path: path if is_editable else scratch / path.name for path in paths}
        for library in LIBRARY, LISTENERS_LIBRARY:
            build_library(compiler, built[library], sources=library.parent)
        cache = builder.CHECKOUT_CACHE if is_editable else scratch
        builder.build_runtime(compiler, built[sources.LIBRARY], cache)
        exported.build_library(compiler, built[exported.LIBRARY], cache, builder.sets_to_build())
        if not is_editable:
            build_data["force_include"] |= {str(file): place_in_wheel(library) for library, file in built.items()}
        build_data.update(pure_python=False, tag=f"cp311-abi3-{platform_tag(*built.values())}")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()

    def _zig(self) -> list[str]:
        # Its caches would otherwise go to the home folder, which a build may not have.
        os.environ["ZIG_GLOBAL_CACHE_DIR"] = os.environ["ZIG_LOCAL_CACHE_DIR"] = self._scratch.name
        target = f"{platform.machine()}-linux-gnu.2.{OLDEST_GLIBC_MINOR}"
        return [sys.executable, "-m", "ziglang", "cc", "-target", target]


def place_in_wheel(library: Path) -> str:
    return "filbert/" + library.as_posix().rpartition("/filbert/")[2]


def platform_tag(*libraries: Path) -> str:
    return f"manylinux_2_{glibc_minor_needed(*libraries)}_{platform.machine()}"
