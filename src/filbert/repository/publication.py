"""Makes a prepared folder or file appear in a repository all at once, and with no waiting.

A rename onto a folder that holds anything fails, so of two writers who pick the same name exactly one wins.
"""

import errno
import os
import shutil
import sys
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filbert.errors import ConfigError

if sys.platform != "win32":
    import fcntl

_PREFIX = ".adding-"


@contextmanager
def publishing_in(repository: Path) -> Iterator[None]:
    """Writers share a lock, which ends with their process. One that is alone removes what killed ones left."""
    with ExitStack() as held:
        if sys.platform != "win32":
            # A file system that cannot lock a folder, such as NFS, cannot tell that no writer is at work.
            with suppress(OSError):
                repository.mkdir(parents=True, exist_ok=True)
                held.callback(os.close, lock := os.open(repository, os.O_RDONLY))
                with suppress(OSError):
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    for path in [*repository.glob(f"{_PREFIX}*"), *repository.glob(f"[!.]*/{_PREFIX}*")]:
                        shutil.rmtree(path) if path.is_dir() else path.unlink()
                fcntl.flock(lock, fcntl.LOCK_SH)
        yield


def publish_folder(prepared: Path, parent: Path, names: Iterable[str]) -> Path | None:
    """Puts a copy of `prepared` in `parent` under the first of the names that is free, if any is."""
    with ExitStack() as cleanup:
        # A polling Triton takes every folder for a model, even a hidden one, and is unready if that fails to load.
        # So the slow copying is into hidden files, and the folder exists only for the instant of a few renames.
        files = [path for path in prepared.rglob("*") if path.is_file()]
        copies = [cleanup.enter_context(_hidden_copy(file, parent)) for file in files]
        staged = _hidden_name(parent)
        cleanup.callback(shutil.rmtree, staged, ignore_errors=True)
        for file, copy in zip(files, copies, strict=True):
            place = staged / file.relative_to(prepared)
            place.parent.mkdir(parents=True, exist_ok=True)
            copy.rename(place)
        return next((parent / name for name in names if _claim(staged, parent / name)), None)


def publish_file(prepared: Path, folder: Path) -> None:
    """Puts a copy of `prepared` in the folder, unless one of that name is there."""
    with _hidden_copy(prepared, folder) as copy, suppress(FileExistsError):
        os.link(copy, folder / prepared.name)


def _claim(staged: Path, target: Path) -> bool:
    try:
        staged.rename(target)
    except OSError as error:
        if error.errno in (errno.ENOTEMPTY, errno.EEXIST):
            return False
        raise ConfigError(f"cannot create {target}: {error.strerror}") from error
    return True


def _hidden_name(folder: Path) -> Path:
    return folder / f"{_PREFIX}{uuid.uuid4().hex}"


@contextmanager
def _hidden_copy(file: Path, folder: Path) -> Iterator[Path]:
    copy = _hidden_name(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        target = copy.open("xb")
    except OSError as error:
        raise ConfigError(f"cannot write to {folder}: {error.strerror}") from error
    try:
        with target, file.open("rb") as source:
            shutil.copyfileobj(source, target)
            target.flush()
            # Otherwise a power cut could leave the new name with an empty file behind it.
            os.fsync(target.fileno())
        yield copy
    finally:
        copy.unlink(missing_ok=True)
