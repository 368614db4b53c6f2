"""One file, told by its content: a standard model file, a skops file or a pickle."""

import re
from pathlib import Path, PurePosixPath
from typing import Any

from filbert.errors import ModelError
from filbert.model.assembly import require
from filbert.readers import formats, sidecar
from filbert.readers.sources import check_size, read_file
from filbert.sources import skops
from filbert.sources.archives import is_archive, read_archive

_PICKLE = rb"\x80[\x02-\x05]|ccopy_reg\n"
_ESTIMATOR_SUFFIXES = (".skops", ".pkl", ".pickle", ".joblib", ".sav")
"""For the files that start like any other compressed one."""
_MAX_DESCRIPTION_BYTES = 4 << 20


def open_file(path: Path, pickle: bool) -> Any:
    """Saved for a standard model file, and otherwise the estimator."""
    is_model = is_model_file(path)
    if not is_model and path.is_file() and is_archive(path):
        files = read_archive(path)
        require(skops.is_skops(files), f"{path.name} is an archive within another; unpack the outer one")
        return skops.load(files, pickle)
    return _unpickle(path) if pickle and not is_model else read_file(path)


def is_model_file(path: Path) -> bool:
    """Whether it starts as a standard format does."""
    if not path.is_file():
        return False
    try:
        formats.check_head(_head(path))
    except ModelError:
        return False
    return True


def could_be_model(path: Path) -> bool:
    """Among the other files of a folder, such as settings and metrics."""
    head = _head(path)
    if path.suffix.lower() in _ESTIMATOR_SUFFIXES or re.match(_PICKLE, head):
        return True
    if not is_model_file(path) or path.name.endswith(sidecar.SUFFIX):
        return False
    if formats.check_head(head) in formats.MODEL_FILES:
        return True
    check_size(path, path.name)
    return re.search(rb'"(gbtree_model_param|features_info)"\s*:', path.read_bytes()) is not None


def read_description(path: Path) -> bytes:
    """A small file that says what the model is."""
    check_size(path, path.name, _MAX_DESCRIPTION_BYTES)
    return path.read_bytes()


def named_in(folder: Path, name: Any) -> Path:
    """What a description names, which must not lead out of its folder."""
    require(isinstance(name, str), "its description does not name the model's file")
    require(
        not name.startswith("/") and ".." not in PurePosixPath(name).parts, f"it names {name!r:.80}, outside itself"
    )
    require((folder / name).exists(), f"it lacks {name!r:.80}, which its description names")
    return folder / name


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(formats.HEAD_BYTES)


def _unpickle(path: Path) -> Any:
    import joblib

    with path.open("rb") as file:
        try:
            return joblib.load(file)
        except ImportError as error:
            raise ModelError(f"it needs the library that trained it to be installed: {error}") from error
        except Exception as error:  # A pickle is a program: a damaged one can raise anything.
            raise ModelError(f"it is not a readable pickle or joblib file: {error!r}") from error
