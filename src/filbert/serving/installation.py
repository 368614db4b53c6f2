"""Where the Triton server is, and what it needs around it."""

import os
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

from filbert.errors import EngineError

NVIDIA_SERVER = Path("/opt/tritonserver/bin/tritonserver")
WHEEL_PYTHONS = ((3, 11), (3, 12))


@dataclass(frozen=True)
class Installation:
    program: Path
    stub: Path | None = None
    """The Python backend's worker program, where the server ships one per Python version."""
    library_folders: list[Path] = field(default_factory=list)

    @property
    def backends(self) -> Path:
        return self.program.parent.parent / "backends"

    @property
    def caches(self) -> Path:
        return self.program.parent.parent / "caches"

    def environment(self) -> dict[str, str]:
        """Workers take their packages from the first `python3` on PATH. For the wheel's server, that must be ours.

        Another server's other Python models keep the packages that they had, and the backend finds its own.
        """
        environment, programs = dict(os.environ), [] if self.stub is None else [Path(sys.executable).parent]
        for name, folders in ("PATH", programs), ("LD_LIBRARY_PATH", self.library_folders):
            inherited = environment.get(name) or (os.defpath if name == "PATH" else "")
            if joined := os.pathsep.join(filter(None, [*map(str, folders), inherited])):
                environment[name] = joined
        return environment

    def flag_names(self) -> list[str]:
        """The flags that this server has, without their dashes."""
        done = subprocess.run(
            [self.program, "--help"], env=self.environment(), capture_output=True, text=True, errors="replace"
        )
        if not (names := re.findall(r"^ +--([\w-]+)", done.stdout + done.stderr, re.MULTILINE)):
            raise EngineError(f"{self.program} does not run as a Triton server: {(done.stdout + done.stderr)[-300:]}")
        return names


def find_installation(program: Path | None = None) -> Installation:
    """The named server; else the one in the `serve` extra, in NVIDIA's image, or on PATH."""
    if sys.platform != "linux":
        raise EngineError(f"Triton runs only on Linux, and this is {platform.system()}; use the container image")
    if program is not None:
        if (found := shutil.which(program)) is None:
            raise EngineError(f"{program} is not a program that can be run")
        return Installation(Path(found).resolve())
    if (wheel := find_spec("pytriton")) and wheel.submodule_search_locations:
        return _from_wheel(Path(wheel.submodule_search_locations[0]))
    if found := shutil.which(NVIDIA_SERVER) or shutil.which("tritonserver"):
        return Installation(Path(found).resolve())
    _check_python()
    raise EngineError("no Triton server is installed; run: pip install 'filbert[serve]'")


def _from_wheel(package: Path) -> Installation:
    _check_python()
    root = package / "tritonserver"
    program = root / "bin" / "tritonserver"
    stub = root / "python_backend_stubs" / sysconfig.get_python_version() / "triton_python_backend_stub"
    for path in program, stub:
        if not path.is_file():
            raise EngineError(f"{path} is missing; run: pip install --force-reinstall 'filbert[serve]'")
    return Installation(program, stub, [package.parent / "nvidia_pytriton.libs", find_libpython().parent])


def _check_python() -> None:
    if sys.version_info[:2] not in WHEEL_PYTHONS:
        raise EngineError(
            f"the server in filbert[serve] needs Python 3.11 or 3.12, not {sysconfig.get_python_version()}"
        )


def find_libpython() -> Path:
    """This Python as a shared library, which the server loads to run Python inside itself."""
    setting = sysconfig.get_config_var
    # Not INSTSONAME: conda's Python names its static library there, though it ships the shared one too.
    name, built_for = f"libpython{setting('LDVERSION')}.so.1.0", Path(setting("LIBDIR"))
    # A Python that was moved after its build, as uv's and conda's are, is not where LIBDIR says.
    for folder in Path(sys.base_prefix, sys.platlibdir), built_for, built_for / (setting("MULTIARCH") or ""):
        if (folder / name).is_file():
            return folder / name
    raise EngineError(
        f"Triton needs {name}, which this Python lacks; install it (on Debian and Ubuntu: apt-get install "
        f"libpython{setting('LDVERSION')}), or use a Python from uv or conda, or one built with --enable-shared"
    )
