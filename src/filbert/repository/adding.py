"""Adds a model to a repository as its next version.

All is written and checked in a hidden folder, and then published by one rename. A rename onto a folder that holds
anything fails, so of two writers who pick the same name one wins, and the other looks again. That needs no lock.
"""

import errno
import logging
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

from filbert.backend.config import check_config, read_version
from filbert.backend.parameters import Parameters, read_parameters
from filbert.errors import ConfigError, FilbertError
from filbert.model import Model
from filbert.readers import export_model
from filbert.readers.formats import MODEL_FILES
from filbert.readers.sidecar import path_beside
from filbert.repository.folders import (
    BACKEND,
    CONFIG_FILE,
    Config,
    check_model_name,
    check_names,
    config_text,
    read_config,
    served_versions,
    versions,
)
from filbert.repository.interface import Interface, check_interface, new_config

logger = logging.getLogger("filbert")


def add_model(
    source: Any,
    repository: Path,
    name: str,
    interface: Interface,
    *,
    iteration_limit: int | Literal["best"] | None = None,
    missing_value: float | None = None,
) -> Path:
    """Returns the new version's folder. An existing config is never changed: the model must fit it."""
    check_model_name(name)
    if (repository / CONFIG_FILE).exists():
        raise ConfigError(f"{repository} is one model's folder; name the repository that holds it")
    folder = repository / name
    with _staging(repository) as staged:
        version = staged / "1"
        options: dict[str, Any] = {"iteration_limit": iteration_limit, "missing_value": missing_value}
        exported = export_model(source, version, **options)
        if read_config(folder) is None:
            fresh = new_config(name, read_version({}, version), interface)
            (staged / CONFIG_FILE).write_text(config_text(fresh), encoding="utf-8")
            _flush(staged)
            if _publish(staged, folder):
                return folder / version.name
            with suppress(FileExistsError):
                os.link(staged / CONFIG_FILE, folder / CONFIG_FILE)
        config = read_config(folder) or {}
        try:
            model = _fit_to_config(folder, config, exported.path, interface, options)
        except ConfigError as error:
            raise ConfigError(
                f"the model does not fit {folder / CONFIG_FILE}: {error}; edit that file, or choose another --name"
            ) from error
        _warn_of_changes(folder, config, model)
        return _publish_version(version, folder, config)


def _fit_to_config(folder: Path, config: Config, file: Path, interface: Interface, options: dict[str, Any]) -> Model:
    if config.get("backend") != BACKEND:
        raise ConfigError(f"its backend is {config.get('backend', '')!r}, not {BACKEND!r}")
    check_names(folder, config)
    _rename_for_config(file, config)
    model = read_version(config, file.parent)
    contract = check_config(config, model)
    check_interface(config, contract, interface)
    _check_options(contract.parameters, options)
    return model


def _rename_for_config(file: Path, config: Config) -> None:
    name = config.get("default_model_filename") or MODEL_FILES.get(read_parameters(config).model_type or "", file.name)
    if "/" in name:
        raise ConfigError(f"default_model_filename is {name!r}; expected a name with no folder in it")
    file.rename(file.with_name(name))
    if path_beside(file).exists():
        path_beside(file).rename(path_beside(file.with_name(name)))


def _check_options(parameters: Parameters, options: dict[str, Any]) -> None:
    """A config's parameters override what is stored beside the model."""
    for option, given in options.items():
        configured = getattr(parameters, option)
        if configured is not None and given is None:
            logger.warning("the config sets %s to %s, which applies to this version too", option, configured)
        elif configured is not None and str(configured) != str(given):
            raise ConfigError(f"it sets {option} to {configured}, not {given}")


def _warn_of_changes(folder: Path, config: Config, model: Model) -> None:
    """Tensors carry no names, so clients cannot tell that columns or classes have moved."""
    for number in versions(folder)[-1:]:
        # A damaged version is a good reason to add the next one.
        with suppress(FilbertError):
            before = read_version(config, folder / str(number))
            names = before.feature_names, model.feature_names
            if before.ensemble.n_features != model.ensemble.n_features or (all(names) and names[0] != names[1]):
                logger.warning("the features or their order differ from those of version %d", number)
            if [list(labels) for labels in before.classes] != [list(labels) for labels in model.classes]:
                logger.warning("the class labels differ from those of version %d", number)


def _publish_version(staged: Path, folder: Path, config: Config) -> Path:
    _flush(staged)
    number = max(versions(folder), default=0) + 1
    while not _publish(staged, folder / str(number)):
        number += 1
    if "specific" in config.get("version_policy", {}) and number not in served_versions(folder, config):
        logger.warning("the config's version_policy does not list version %d, so Triton will not load it", number)
    return folder / str(number)


def _publish(staged: Path, target: Path) -> bool:
    try:
        staged.rename(target)
    except OSError as error:
        if error.errno in (errno.ENOTEMPTY, errno.EEXIST):
            return False
        raise ConfigError(f"cannot create {target}: {error.strerror}") from error
    return True


def _flush(folder: Path) -> None:
    """So that a power cut cannot leave the new name with empty files behind it."""
    for path in (*folder.rglob("*"), folder):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def _staging(repository: Path) -> Iterator[Path]:
    """A model folder with an empty version 1. It lies in the repository, as a rename cannot leave its file system."""
    is_new = not repository.exists()
    staged = repository / f".adding-{uuid.uuid4().hex}"
    try:
        (staged / "1").mkdir(parents=True)
    except OSError as error:
        raise ConfigError(f"cannot write to {repository}: {error.strerror}") from error
    try:
        yield staged
    finally:
        shutil.rmtree(staged, ignore_errors=True)
        if is_new:
            with suppress(OSError):
                repository.rmdir()
