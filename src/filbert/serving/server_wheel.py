"""NVIDIA's wheel that holds a Triton server: which one it is, and how to get what is in it."""

import hashlib
import os
import platform
import shutil
import subprocess
import sys
import zipfile
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path

from filbert.errors import EngineError
from filbert.runtime.toolchain import glibc_version, is_supported_linux

PROJECT, VERSION = "nvidia-pytriton", "0.7.0"
TRITON_VERSION = (2, 51, 0)
REQUIREMENT = f"{PROJECT}=={VERSION}"
SHA256 = {
    "x86_64": "21f063ff93bb426d0c06b7a55e7eb9efcfe62c0dddd9a908e9877e18710128df",
    "aarch64": "f99e07ee56fe065337453956afba17d2673e02ec6a632c3de26ce6e7b32a0898",
}
GLIBC = (2, 35)
PYTHONS = ("3.11", "3.12", "3.13")
"""Those of filbert's for which the wheel has a stub."""

# The programs find their libraries by relative paths, so these two stay as the wheel has them.
SERVER = Path("pytriton/tritonserver")
LIBRARIES = Path("nvidia_pytriton.libs")
LICENSE = Path(f"nvidia_pytriton-{VERSION}.dist-info/licenses/LICENSE")


def check_machine() -> None:
    if not is_supported_linux():
        found = f"{platform.system()} on {platform.machine()}"
        raise EngineError(
            f"Triton runs only on 64-bit Linux with glibc, on x86_64 or aarch64, and this is {found}"
            f"{' without glibc' if sys.platform == 'linux' and not glibc_version() else ''}; use the container image"
        )
    if (glibc := glibc_version()) < GLIBC:
        raise EngineError(
            f"Triton's wheel needs glibc {GLIBC[0]}.{GLIBC[1]} (Ubuntu 22.04, Debian 12), "
            f"and this machine has {glibc[0]}.{glibc[1]}; use the container image"
        )


def file_name() -> str:
    return f"nvidia_pytriton-{VERSION}-py3-none-manylinux_{GLIBC[0]}_{GLIBC[1]}_{platform.machine()}.whl"


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def unpack(wheel: Path, folder: Path) -> None:
    if (found := sha256(wheel)) != (expected := SHA256[platform.machine()]):
        raise EngineError(f"{wheel.name} has the SHA-256 {found}, but NVIDIA's {file_name()} has {expected}")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)


def fetch(folder: Path) -> None:
    """Unpacks the wheel from the user's package index. Their installer knows its address, proxy and certificates."""
    uv, pip = _find_uv(), _find_pip()
    wheel_alone = ["--quiet", "--no-deps", "--only-binary", ":all:"]
    if uv and (not pip or _was_installed_by_uv()):
        # uv hands over no wheel, so it checks the hash.
        (pin := folder / "requirements.txt").write_text(f"{REQUIREMENT} --hash=sha256:{SHA256[platform.machine()]}\n")
        place = ["--python", sys.executable, "--target", str(folder), "--link-mode", "copy"]
        _run("uv", [uv, "pip", "install", *wheel_alone, *place, "--require-hashes", "--requirement", str(pin)])
    elif pip:
        _run("pip", [*pip, "download", *wheel_alone, "--dest", str(folder), REQUIREMENT])
        (wheel,) = folder.glob("*.whl")
        unpack(wheel, folder)
    else:
        raise EngineError(f"neither pip nor uv is here to fetch {REQUIREMENT}; {_offline_advice()}")


def _find_uv() -> str | None:
    """uv tells the programs that it starts where it is, in UV."""
    beside_python = Path(sys.executable).with_name("uv")
    return shutil.which(os.environ.get("UV", "")) or shutil.which(beside_python) or shutil.which("uv")


def _find_pip() -> list[str] | None:
    """Any Python's pip will do, since the wheel suits them all."""
    if find_spec("pip"):
        return [sys.executable, "-P", "-m", "pip"]
    return [found] if (found := shutil.which("pip3") or shutil.which("pip")) else None


def _was_installed_by_uv() -> bool:
    return any((each.read_text("INSTALLER") or "").strip() == "uv" for each in distributions(name="filbert"))


def _run(installer: str, command: list[str]) -> None:
    """Its own messages go to the terminal: they name the cause, and it may have to ask for a password."""
    if subprocess.run(command).returncode:
        raise EngineError(f"{installer} could not fetch {REQUIREMENT}, as it says above; {_offline_advice()}")


def _offline_advice() -> str:
    return f"to install offline, get {file_name()} on another machine and pass it with --wheel"
