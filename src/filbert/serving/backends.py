"""Triton's folder of backends: adding `fil` to one, and laying one out for a single run."""

import os
import shutil
import site
import sys
from pathlib import Path

import filbert
from filbert.backend.like_fil import VARIABLE as LIKE_FIL_VARIABLE
from filbert.errors import ConfigError, EngineError
from filbert.serving.installation import Installation

NATIVE_LIBRARY = "libtriton_fil.so"
PYTHON_LIBRARY = "libtriton_python.so"
STUB = "triton_python_backend_stub"

_ENTRY_POINT = '''\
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
from filbert.backend.model import TritonPythonModel
'''


def install_backend(backends: Path, replace: bool = False, like_fil: bool | None = None) -> Path:
    """Writes `backends/fil`. Triton prefers a native library there, so `replace` sets that aside."""
    folder = backends / "fil"
    if (native := folder / NATIVE_LIBRARY).exists():
        if not replace:
            raise ConfigError(f"{folder} holds NVIDIA's FIL backend; pass --replace to set it aside")
        native.replace(folder / f"{NATIVE_LIBRARY}.replaced")
    folder.mkdir(parents=True, exist_ok=True)
    choice = "" if like_fil is None else f'\nos.environ.setdefault("{LIKE_FIL_VARIABLE}", "{like_fil:d}")\n'
    text = _ENTRY_POINT.format(version=sys.version_info[:2], folders=_package_folders(), choice=choice)
    (folder / "model.py").write_text(text)
    return folder


def _package_folders() -> list[bytes]:
    """Where this Python finds packages. PYTHONPATH comes last, since NVIDIA's image puts DALI's own NumPy there."""
    folders = [
        str(Path(filbert.__file__).parent.parent),
        site.getusersitepackages() if site.ENABLE_USER_SITE else "",
        *site.getsitepackages(),
        *os.environ.get("PYTHONPATH", "").split(os.pathsep),
    ]
    return list(dict.fromkeys(os.fsencode(Path(folder).absolute()) for folder in folders if folder))


def lay_out_backends(installation: Installation, extra: Path | None, backends: Path) -> None:
    """The server's own backends, then those in `extra`, with filbert as `fil`. Neither source is written to."""
    if extra is not None and not extra.is_dir():
        raise ConfigError(f"--backend-directory is {extra}, which is not a folder")
    install_backend(backends)
    sources = [installation.backends] if extra is None else [installation.backends, extra]
    others = {path.name: path for source in sources for path in source.glob("*/") if path.name != "fil"}
    python = others.get("python")
    if python is None or not (python / PYTHON_LIBRARY).is_file():
        raise EngineError(f"filbert needs Triton's Python backend, and {sources[-1]} has none")
    if installation.stub is not None and not (python / STUB).exists():
        # Copies, since Triton refuses a library that resolves to outside its folder.
        shutil.copytree(others.pop("python"), backends / "python")
        (backends / "python").chmod(0o700)
        Path(shutil.copy(installation.stub, backends / "python")).chmod(0o700)
    for name, path in others.items():
        (backends / name).symlink_to(path.resolve())
