"""Triton's folder of backends: adding `fil` to one, and laying one out for a single run."""

import logging
import os
import shutil
import site
import sys
from pathlib import Path

import filbert
from filbert.backend.like_fil import VARIABLE as LIKE_FIL_VARIABLE
from filbert.errors import ConfigError, EngineError
from filbert.runtime.native_library import find_library
from filbert.serving.installation import Installation, find_libpython

logger = logging.getLogger("filbert")

NATIVE_LIBRARY = "libtriton_fil.so"
PYTHON_LIBRARY = "libtriton_python.so"
STUB = "triton_python_backend_stub"
_PYTHON_PATHS, _START_SCRIPT = "python.paths", "start.py"
"""What `entry.c` reads."""
_OUR_SYMBOL = b"filbert_execute"

_PREAMBLE = '''\
"""Serves every model that says `backend: "fil"` with filbert. Written by filbert."""

import os
import site
import sys

# Triton's Python need not be in filbert's environment, and may have another NumPy, which must not come first.
# It must be the same version to borrow from that environment.
if sys.version_info[:2] == {version!r}:
    folders = [os.fsdecode(folder) for folder in {folders!r}]
    sys.path[:] = folders + [folder for folder in sys.path if folder not in folders]
    for folder in folders:
        site.addsitedir(folder)
{choice}
'''


def install_backend(backends: Path, replace: bool = False, like_fil: bool | None = None, isolate: bool = False) -> bool:
    """Writes `backends/fil`, and tells whether models will run in Triton's own process.

    Triton takes the library there if there is one, and otherwise `model.py`. `replace` sets NVIDIA's library aside.
    """
    folder = backends / "fil"
    native = folder / NATIVE_LIBRARY
    if native.exists() and _OUR_SYMBOL not in native.read_bytes():
        if not replace:
            raise ConfigError(f"{folder} holds NVIDIA's FIL backend; pass --replace to set it aside")
        native.replace(folder / f"{NATIVE_LIBRARY}.replaced")
    choice = "" if like_fil is None else f'\nos.environ.setdefault("{LIKE_FIL_VARIABLE}", "{like_fil:d}")\n'
    preamble = _PREAMBLE.format(version=sys.version_info[:2], folders=_package_folders(), choice=choice)
    files = {"model.py": f"{preamble}from filbert.backend.isolated.model import TritonPythonModel\n".encode()}
    files |= {} if isolate else _native_files(preamble)
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        # A running server has the old library mapped, and must keep it.
        (fresh := folder / f".{name}").write_bytes(content)
        fresh.replace(folder / name)
    for name in {NATIVE_LIBRARY, _PYTHON_PATHS, _START_SCRIPT} - files.keys():
        (folder / name).unlink(missing_ok=True)
    return NATIVE_LIBRARY in files


def _native_files(preamble: str) -> dict[str, bytes]:
    try:
        library, libpython = find_library(), find_libpython()
    except EngineError as error:
        # A server whose Python backend brings its own Python needs neither.
        logger.warning("each instance will take a process of its own, as with --isolate, since %s", error)
        return {}
    return {
        _PYTHON_PATHS: b"%s\0%s\0" % (os.fsencode(libpython), os.fsencode(sys.executable)),
        _START_SCRIPT: f"{preamble}from filbert.backend.native import attach\n\nattach(hooks)\n".encode(),
        NATIVE_LIBRARY: library.read_bytes(),
    }


def _package_folders() -> list[bytes]:
    """Where this Python finds packages. PYTHONPATH comes last, since NVIDIA's image puts DALI's own NumPy there."""
    folders = [
        str(Path(filbert.__file__).parent.parent),
        site.getusersitepackages() if site.ENABLE_USER_SITE else "",
        *site.getsitepackages(),
        *os.environ.get("PYTHONPATH", "").split(os.pathsep),
    ]
    return list(dict.fromkeys(os.fsencode(Path(folder).absolute()) for folder in folders if folder))


def lay_out_backends(installation: Installation, extra: Path | None, backends: Path, isolate: bool) -> bool:
    """The server's own backends, then those in `extra`, with filbert as `fil`. Neither source is written to.

    Tells whether filbert's models will run in Triton's own process.
    """
    if extra is not None and not extra.is_dir():
        raise ConfigError(f"--backend-directory is {extra}, which is not a folder")
    is_native = install_backend(backends, isolate=isolate)
    sources = [installation.backends] if extra is None else [installation.backends, extra]
    others = {path.name: path for source in sources for path in source.glob("*/") if path.name != "fil"}
    python = others.get("python")
    if python is None or not (python / PYTHON_LIBRARY).is_file():
        if not is_native:
            raise EngineError(f"isolated models need Triton's Python backend, and {sources[-1]} has none")
    elif installation.stub is not None and not (python / STUB).exists():
        # Copies, since Triton refuses a library that resolves to outside its folder.
        shutil.copytree(others.pop("python"), backends / "python")
        (backends / "python").chmod(0o700)
        Path(shutil.copy(installation.stub, backends / "python")).chmod(0o700)
    for name, path in others.items():
        (backends / name).symlink_to(path.resolve())
    return is_native
