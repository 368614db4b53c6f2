"""Where the Triton server is, and what it needs around it."""

import os
import platform
import re
import shutil
import site
import subprocess
import sys
import sysconfig
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

from filbert.errors import EngineError
from filbert.serving.server_wheel import LIBRARIES, PROJECT, PYTHONS, SERVER, VERSION

NVIDIA_SERVER = Path("/opt/tritonserver/bin/tritonserver")
DIRECTORY_VARIABLE = "FILBERT_SERVER_DIR"
_WHEEL_PROGRAM = SERVER / "bin" / "tritonserver"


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
    """The named server; else that of `install-server`, of the `serve` extra, of NVIDIA's image, or on PATH."""
    if sys.platform != "linux":
        raise EngineError(f"Triton runs only on Linux, and this is {platform.system()}; use the container image")
    if program is not None:
        if (found := shutil.which(program)) is None:
            raise EngineError(f"{program} is not a program that can be run")
        return _around(Path(found).resolve())
    if server_folder().is_dir() or os.environ.get(DIRECTORY_VARIABLE):
        return find_in_wheel(server_folder())
    if (package := find_spec("pytriton")) and package.submodule_search_locations:
        return find_in_wheel(Path(package.submodule_search_locations[0]).parent)
    if found := shutil.which(NVIDIA_SERVER) or shutil.which("tritonserver"):
        return _around(Path(found).resolve())
    raise EngineError("no Triton server is installed; run: filbert install-server")


def server_folder(directory: Path | None = None) -> Path:
    """Where `install-server` puts the server. The name holds the release, so a later filbert never runs this one."""
    if directory is None and (named := os.environ.get(DIRECTORY_VARIABLE)):
        directory = Path(named)
    if directory is None:
        is_for_user = Path(__file__).is_relative_to(site.getusersitepackages())
        directory = Path(site.getuserbase() if is_for_user else sysconfig.get_path("data"), "share", "filbert")
    return directory.absolute() / f"{PROJECT}-{VERSION}"


def find_in_wheel(folder: Path) -> Installation:
    """The server in a folder that is laid out as its wheel is."""
    if (version := sysconfig.get_python_version()) not in PYTHONS:
        raise EngineError(f"the server in Triton's wheel needs Python {PYTHONS[0]} to {PYTHONS[-1]}, not {version}")
    program = folder / _WHEEL_PROGRAM
    stub = folder / SERVER / "python_backend_stubs" / version / "triton_python_backend_stub"
    for path in program, stub:
        if not path.is_file():
            raise EngineError(f"{path} is missing; run: filbert install-server")
    return Installation(program, stub, [folder / LIBRARIES, find_libpython().parent])


def _around(program: Path) -> Installation:
    depth = len(_WHEEL_PROGRAM.parts)
    is_from_wheel = program.parts[-depth:] == _WHEEL_PROGRAM.parts
    return find_in_wheel(program.parents[depth - 1]) if is_from_wheel else Installation(program)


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
