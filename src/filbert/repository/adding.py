"""Adds a model to a repository as its next version. All is prepared and checked elsewhere, and then published."""

import logging
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

from filbert.backend.changes import breaking_changes, newest_readable
from filbert.backend.config import check_config
from filbert.backend.config_file import config_text
from filbert.backend.files import read_version, versions
from filbert.backend.parameters import Parameters, read_parameters
from filbert.errors import ConfigError
from filbert.model import Model
from filbert.readers import Exported, export_model
from filbert.readers.formats import MODEL_FILES, check_model_type
from filbert.readers.sidecar import path_beside
from filbert.repository.folders import (
    BACKEND,
    CONFIG_FILE,
    Config,
    check_model_name,
    check_names,
    is_model_folder,
    read_config,
    served_versions,
)
from filbert.repository.interface import Interface, check_interface, new_config
from filbert.repository.publishing import publish_file, publish_folder

logger = logging.getLogger("filbert")


def add_model(
    source: Any,
    repository: Path,
    name: str,
    interface: Interface,
    *,
    iteration_limit: int | Literal["best"] | None = None,
    missing_value: float | None = None,
    force: bool = False,
) -> Path:
    """Returns the new version's folder. An existing config is never changed: the model must fit it.

    Unless forced, it must also mean by each tensor what the version before it did.
    """
    check_model_name(name)
    if is_model_folder(repository):
        raise ConfigError(f"{repository} is one model's folder; name the repository that holds it")
    if repository.name.isdecimal() and is_model_folder(repository.parent):
        raise ConfigError(f"{repository} is a version of one model; name the repository, {repository.parent.parent}")
    folder = repository / name
    with TemporaryDirectory(prefix="filbert-") as scratch:
        prepared = Path(scratch)
        version = prepared / "1"
        options: dict[str, Any] = {"iteration_limit": iteration_limit, "missing_value": missing_value}
        exported = export_model(source, version, **options)
        if read_config(folder) is None:
            model = read_version({}, version)
            fresh = new_config(name, model, interface)
            (prepared / CONFIG_FILE).write_text(config_text(fresh), encoding="utf-8")
            if publish_folder(prepared, repository, [name]):
                check_config(fresh, model)
                return folder / version.name
            publish_file(prepared / CONFIG_FILE, folder)
        config = read_config(folder) or {}
        try:
            model = _fit_to_config(folder, config, exported, interface, options)
        except ConfigError as error:
            raise ConfigError(
                f"the model does not fit {folder / CONFIG_FILE}: {error}; edit that file, or choose another --name"
            ) from error
        _check_changes(folder, config, model, force)
        return _publish_version(version, folder, config)


def _fit_to_config(
    folder: Path, config: Config, exported: Exported, interface: Interface, options: dict[str, Any]
) -> Model:
    if config.get("backend") != BACKEND:
        raise ConfigError(f"its backend is {config.get('backend', '')!r}, not {BACKEND!r}")
    check_names(folder, config)
    check_model_type(read_parameters(config).model_type, exported.model_type)
    _rename_for_config(exported.path, config)
    model = read_version(config, exported.path.parent)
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


def _check_changes(folder: Path, config: Config, model: Model, force: bool) -> None:
    """Against the version that clients are being answered by."""
    present = versions(folder)
    pinned = (
        set(served_versions(folder, config)) & set(present) if "specific" in config.get("version_policy", {}) else ()
    )
    if (found := newest_readable(config, folder, pinned or present)) is None:
        return
    number, before = found
    if bool(before.features.names) != bool(model.features.names):
        logger.warning("of this model and version %d, only one names its features, so their order is unchecked", number)
    if changes := "; ".join(breaking_changes(before, model)):
        fault = f"clients of version {number} would be answered wrongly by this model: {changes}"
        if not force:
            raise ConfigError(f"{fault}. Choose another --name, or pass --force if its clients change with it")
        logger.warning("%s", fault)


def _publish_version(prepared: Path, folder: Path, config: Config) -> Path:
    version = publish_folder(prepared, folder, map(str, count(max(versions(folder), default=0) + 1)))
    assert version is not None
    if "specific" in config.get("version_policy", {}) and int(version.name) not in served_versions(folder, config):
        logger.warning("the config's version_policy does not list version %s, so Triton will not load it", version.name)
    return version
