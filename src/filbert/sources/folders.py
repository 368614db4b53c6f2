"""Finds the one model in a folder or an archive."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from filbert.errors import FilbertError, ModelError, listed
from filbert.sources import mlflow, skops, spark, triton
from filbert.sources.archive_paths import as_folder
from filbert.sources.archives import check_count, is_archive, read_archive
from filbert.sources.files import could_be_model, is_model_file, open_file
from filbert.sources.scripts import check_script

_LAYOUTS: tuple[tuple[Callable[[Path], bool], Callable[[Path, bool], Any]], ...] = (
    (triton.is_model, triton.open_model),
    (mlflow.is_model, mlflow.open_model),
    (spark.is_model, spark.open_model),
)
"""Folders that say themselves which file is the model and how to read it."""
_ARCHIVE_SUFFIXES = (".tar.gz", ".tgz")
_DEEPEST_PART = 6
"""As the trees are in a Spark search that MLflow has saved."""


def open_path(path: Path, pickle: bool) -> Any:
    """Saved, an estimator or, for a plain file that the readers are to judge, the path itself."""
    if path.is_dir():
        return triton.open_version(path) if triton.is_version(path) else _open_folder(path, pickle)
    if is_model_file(path):
        return path
    if not path.is_file() or not is_archive(path):
        return open_file(path, pickle) if pickle else path
    files = read_archive(path)
    return skops.load(files, pickle) if skops.is_skops(files) else _open_folder(as_folder(files), pickle)


def whole_model(path: Path) -> Path:
    """The folder of the model that a file or a version is a part of, or else the path itself."""
    folders = [path, *path.parents[:_DEEPEST_PART]]
    wholes = [folder for folder in folders if mlflow.is_model(folder) or spark.is_model(folder)]
    wholes += [folder.parent for folder in folders if folder.name.isdecimal() and triton.is_model(folder.parent)]
    return min(wholes, key=lambda folder: len(folder.parts), default=path)


def shows_a_model(folder: Path) -> bool:
    """Whether it has one at its top, so that it cannot be a repository that lacks its configs."""
    if any(is_model(path) for path in (folder, *folder.glob("*/")) for is_model in (mlflow.is_model, spark.is_model)):
        return True
    files = (path for path in folder.glob("[!.]*") if path.is_file())
    return any(path.name.endswith(_ARCHIVE_SUFFIXES) or could_be_model(path) for path in files)


def _open_folder(root: Path, pickle: bool) -> Any:
    entries = list(_entries(root, [is_model for is_model, _ in _LAYOUTS]))
    found = [path for path in entries if path.is_dir() or could_be_model(path)]
    found = found or [path for path in entries if path.name.endswith(_ARCHIVE_SUFFIXES)]
    names = [str(path.relative_to(root)) for path in found or entries]
    if not found:
        raise ModelError(f"it holds no model file, only {listed(names)}" if names else "it holds no files")
    if len(found) > 1:
        raise ModelError(
            f"it holds {len(found)} things that could be the model, or a step before it: {listed(names)}; "
            f"{'name' if isinstance(root, Path) else 'unpack it and name'} the one to load"
        )
    for script in _scripts(root):
        check_script(script, str(script.relative_to(root)), is_unpacked=isinstance(root, Path))
    try:
        return _open_entry(found[0], pickle)
    except FilbertError as error:
        raise error if found[0] is root else type(error)(f"{names[0]}: {error}") from error.__cause__


def _open_entry(path: Path, pickle: bool) -> Any:
    if path.is_dir():
        return next(open_model for is_model, open_model in _LAYOUTS if is_model(path))(path, pickle)
    is_archive_on_disk = isinstance(path, Path) and path.name.endswith(_ARCHIVE_SUFFIXES)
    return open_path(path, pickle) if is_archive_on_disk else open_file(path, pickle)


def _scripts(root: Path) -> Iterator[Path]:
    """Those within a layout too, unless that is a repository's, which holds every version."""
    return (path for path in _entries(root, [triton.is_model]) if path.suffix == ".py" and path.is_file())


def _entries(root: Path, layouts: Sequence[Callable[[Path], bool]]) -> Iterator[Path]:
    """Files, and whole folders that have a layout. Hidden ones are what editors and macOS leave behind."""
    pending, count = [root], 0
    for path in pending:
        if path.is_file() or (path.is_dir() and any(is_model(path) for is_model in layouts)):
            yield path
        elif path.is_dir():
            children = []
            for child in path.iterdir():
                check_count(count := count + 1)
                children += [] if child.name.startswith(".") else [child]
            pending += sorted(children, key=lambda child: child.name)
