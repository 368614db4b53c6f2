"""The build hook: puts the C libraries in the wheel, wherever Triton can run."""

import os
import platform
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

sys.path.insert(0, str(Path(__file__).parent / "src"))

from filbert.serving.native_library import (
    LIBRARY,
    LISTENERS_LIBRARY,
    build_library,
    find_compiler,
    glibc_version,
    triton_can_run,
)

ZIG = "ziglang==0.15.2"
"""A C compiler from the package index, for a machine that has none. Its download is nearly 100 MB."""
OLDEST_GLIBC_MINOR = 28
"""That of RHEL 8. On an older system, the wheel is plain Python."""


class NativeLibraryHook(BuildHookInterface):
    def dependencies(self) -> list[str]:
        return [ZIG] if is_of_use() and find_compiler() is None else []

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        if not is_of_use():
            return
        compiler, built = find_compiler() or self._zig(), []
        for library in LIBRARY, LISTENERS_LIBRARY:
            built.append(library if version == "editable" else Path(self._scratch.name, library.name))
            build_library(compiler, built[-1], sources=library.parent)
            if version != "editable":
                build_data["force_include"][str(built[-1])] = "/".join(library.parts[-4:])
        build_data.update(pure_python=False, tag=f"py3-none-{platform_tag(*built)}")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()

    def _zig(self) -> list[str]:
        # Its caches would otherwise go to the home folder, which a build may not have.
        os.environ["ZIG_GLOBAL_CACHE_DIR"] = os.environ["ZIG_LOCAL_CACHE_DIR"] = self._scratch.name
        target = f"{platform.machine()}-linux-gnu.2.{OLDEST_GLIBC_MINOR}"
        return [sys.executable, "-m", "ziglang", "cc", "-target", target]


def is_of_use() -> bool:
    return triton_can_run() and glibc_version() >= (2, OLDEST_GLIBC_MINOR)


def platform_tag(*libraries: Path) -> str:
    """Names the newest glibc whose symbols the libraries use, which is often far older than the builder's."""
    minors = map(int, re.findall(rb"\0GLIBC_2\.(\d+)", b"".join(map(Path.read_bytes, libraries))))
    return f"manylinux_2_{max([OLDEST_GLIBC_MINOR, *minors])}_{platform.machine()}"
