"""Where the Triton server is, and what it needs around it."""

import os
import platform
import re
import shutil
import site
import subprocess
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from filbert.errors import EngineError
from filbert.serving.server_wheel import LIBRARIES, PROJECT, PYTHONS, SERVER, TRITON_VERSION, VERSION

NVIDIA_SERVER = Path("/opt/tritonserver/bin/tritonserver")
DIRECTORY_VARIABLE = "FILBERT_SERVER_DIR"
SYSTEM_LIBRARIES = (f"/usr/lib/{platform.machine()}-linux-gnu", "/usr/lib64")
_WHEEL_PROGRAM = SERVER / "bin" / "tritonserver"
_STOP_EARLY = ("--model-repository=/dev/null/none", "--allow-http=false", "--allow-grpc=false", "--allow-metrics=false")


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
        return preloading(environment, _newest_cpp_runtime(environment.get("LD_LIBRARY_PATH", "")))

    def flag_names(self) -> list[str]:
        """The flags that this server has, without their dashes."""
        if not (names := re.findall(r"^ +--([\w-]+)", printed := self._printed("--help"), re.MULTILINE)):
            raise EngineError(f"{self.program} does not run as a Triton server: {printed[-300:]}")
        return names

    def version(self) -> tuple[int, ...]:
        """Empty if the server does not say. It has no flag for that, but logs it, even when it cannot start."""
        if _is_from_wheel(self.program):
            return TRITON_VERSION
        if (file := self.program.parent.parent / "TRITON_VERSION").is_file():
            found = re.match(r"(\d+)\.(\d+)\.(\d+)", file.read_text(errors="replace"))
        else:
            found = re.search(r"server_version\W+(\d+)\.(\d+)\.(\d+)", self._printed(*_STOP_EARLY))
        return tuple(map(int, found.groups())) if found else ()

    def _printed(self, *flags: str) -> str:
        environment = self.environment() | {"CUDA_VISIBLE_DEVICES": ""}
        done = subprocess.run([self.program, *flags], env=environment, capture_output=True, text=True, errors="replace")
        return done.stdout + done.stderr


def preloading(environment: Mapping[str, str], libraries: Sequence[Path]) -> dict[str, str]:
    joined = ":".join(filter(None, [environment.get("LD_PRELOAD"), *map(str, libraries)]))
    return dict(environment) | ({"LD_PRELOAD": joined} if joined else {})


def _newest_cpp_runtime(library_path: str) -> list[Path]:
    """What to preload, if the server would otherwise get an older C++ runtime than the system's or this Python's.

    Conda brings one of its own. A process can hold only one, and it must suit both Triton and Python's modules.
    """
    folders = [*filter(None, library_path.split(os.pathsep)), *SYSTEM_LIBRARIES, f"{sys.base_prefix}/lib"]
    found = [Path(folder, "libstdc++.so.6").absolute() for folder in folders]
    found = [path for path in found if path.is_file()]
    newest = max(found, key=lambda path: list(map(int, re.findall(r"\d+", path.resolve().name))), default=None)
    if newest is None or newest == found[0]:
        return []
    return [path for path in (newest.with_name("libgcc_s.so.1"), newest) if path.is_file()]


def find_installation(program: Path | None = None) -> Installation:
    """The named server; else the newest of that from `install-server`, that of NVIDIA's image and those on PATH."""
    if sys.platform != "linux":
        raise EngineError(f"Triton runs only on Linux, and this is {platform.system()}; use the container image")
    if program is not None:
        if (found := shutil.which(program)) is None:
            raise EngineError(f"{program} is not a program that can be run")
        return _around(Path(found).resolve())
    on_path = (shutil.which("tritonserver", path=folder) for folder in os.get_exec_path())
    others = [Path(found).resolve() for found in (shutil.which(str(NVIDIA_SERVER)), *on_path) if found]
    is_installed = server_folder().is_dir() or bool(os.environ.get(DIRECTORY_VARIABLE))
    programs = [server_folder() / _WHEEL_PROGRAM] * is_installed
    programs += [other for other in dict.fromkeys(others) if not _runs_filbert(other)]
    if not programs:
        raise EngineError("no Triton server is installed; run: filbert install-server")
    return _around(max(programs, key=lambda each: Installation(each).version()) if programs[1:] else programs[0])


def _runs_filbert(program: Path) -> bool:
    """As the `tritonserver` of filbert's images does, which would look for servers in its turn."""
    with program.open("rb") as file:
        return b"filbert serve" in file.read(4096)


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


def _is_from_wheel(program: Path) -> bool:
    return program.match(str(_WHEEL_PROGRAM))


def _around(program: Path) -> Installation:
    if _is_from_wheel(program):
        return find_in_wheel(program.parents[len(_WHEEL_PROGRAM.parts) - 1])
    return Installation(program)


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
