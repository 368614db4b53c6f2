"""Installs the Triton server from NVIDIA's wheel, without the wheel's Python package or its dependencies.

The server's folder appears by one rename, once it is whole and on the disk. So whoever finds it can run it.
"""

import fcntl
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filbert.errors import EngineError
from filbert.serving import server_wheel
from filbert.serving.installation import DIRECTORY_VARIABLE, server_folder
from filbert.serving.server_wheel import LIBRARIES, LICENSE, SERVER, sha256

_CHECKSUMS = "checksums.json"
_STUBS = SERVER / "python_backend_stubs"
_PROGRAMS = ("tritonserver", "triton_python_backend_stub")

_PYTHON_BACKEND_MODULE = SERVER / "backends" / "python" / "triton_python_backend_utils.py"
_NUMPY_GUARD = """

# Added by filbert. Every Python model imports this module, and under NumPy 2 would get wrong tensors without a word.
# filbert's own worker makes up for that fault.
import sys

if not np.__version__.startswith("1.") and "filbert.backend.isolated" not in sys.modules:
    raise ImportError(
        f"this Triton server's Python backend garbles tensors under NumPy {np.__version__}; Python models need numpy<2"
    )
"""


def install_server(directory: Path | None = None, wheel: Path | None = None) -> bool:
    """Says whether there was anything to do. A damaged server is replaced."""
    folder = server_folder(directory)
    if _is_whole(folder):
        return False
    with _locked(folder), tempfile.TemporaryDirectory(prefix="filbert-") as scratch:
        if _is_whole(folder):
            return False
        if wheel is None:
            server_wheel.fetch(Path(scratch))
        else:
            server_wheel.unpack(wheel, Path(scratch))
        with _workspace(folder) as workspace:
            _copy_server(Path(scratch), workspace / "new")
            with suppress(FileNotFoundError):
                folder.rename(workspace / "damaged")
            (workspace / "new").rename(folder)
    return True


def _is_whole(folder: Path) -> bool:
    try:
        checksums = json.loads((folder / _CHECKSUMS).read_bytes())
        return all(sha256(folder / name) == checksum for name, checksum in checksums.items())
    except (OSError, ValueError):
        return False


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The system lifts the lock when its holder dies."""
    with ExitStack() as stack:
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            lock = stack.enter_context(folder.with_name(f".{folder.name}.lock").open("a"))
        except OSError as error:
            raise EngineError(
                f"cannot write to {folder.parent}: {error.strerror}; set {DIRECTORY_VARIABLE} to another place"
            ) from error
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@contextmanager
def _workspace(folder: Path) -> Iterator[Path]:
    """Beside the folder, and always under one name, so that a run clears what a killed one left."""
    workspace = folder.with_name(f".{folder.name}.partial")
    with suppress(FileNotFoundError):
        shutil.rmtree(workspace)
    workspace.mkdir()
    try:
        yield workspace
    finally:
        shutil.rmtree(workspace)


def _copy_server(unpacked: Path, folder: Path) -> None:
    stubs = [_STUBS / version for version in server_wheel.PYTHONS]
    parts = [SERVER / "bin", SERVER / "backends", SERVER / "caches", *stubs, LIBRARIES, LICENSE.parent]
    checksums = {}
    for source in sorted(path for part in parts for path in (unpacked / part).rglob("*") if path.is_file()):
        name = source.relative_to(unpacked)
        if "__pycache__" not in name.parts:
            content = source.read_bytes() + (_NUMPY_GUARD.encode() if name == _PYTHON_BACKEND_MODULE else b"")
            # Under its own name, the licence would make the folder look like an installed package.
            name = Path(name.name) if name == LICENSE else name
            _write(folder / name, content)
            checksums[str(name)] = sha256(folder / name)
    _write(folder / _CHECKSUMS, json.dumps(checksums, indent=1).encode())


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(0o777 if path.name in _PROGRAMS else 0o666)
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
