"""Adds a model to a repository as its next version. All is prepared and checked elsewhere, and then published."""

import logging
from contextlib import suppress
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

from filbert.backend.config import check_config, read_version
from filbert.backend.parameters import Parameters, read_parameters
from filbert.errors import ConfigError, FilbertError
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
    config_text,
    is_model_folder,
    read_config,
    served_versions,
    versions,
)
from filbert.repository.interface import Interface, category_codes, check_interface, new_config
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
) -> Path:
    """Returns the new version's folder. An existing config is never changed: the model must fit it."""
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
            fresh = new_config(name, read_version({}, version), interface)
            (prepared / CONFIG_FILE).write_text(config_text(fresh), encoding="utf-8")
            if publish_folder(prepared, repository, [name]):
                return folder / version.name
            publish_file(prepared / CONFIG_FILE, folder)
        config = read_config(folder) or {}
        try:
            model = _fit_to_config(folder, config, exported, interface, options)
        except ConfigError as error:
            raise ConfigError(
                f"the model does not fit {folder / CONFIG_FILE}: {error}; edit that file, or choose another --name"
            ) from error
        _warn_of_changes(folder, config, model)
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


def _warn_of_changes(folder: Path, config: Config, model: Model) -> None:
    """Tensors carry no names, so clients cannot tell that columns, categories or classes have moved."""
    for number in versions(folder)[-1:]:
        # A damaged version is a good reason to add the next one.
        with suppress(FilbertError):
            before = read_version(config, folder / str(number))
            # LightGBM stores a space as an underscore.
            names = [[name.replace(" ", "_") for name in each.feature_names or ()] for each in (before, model)]
            if before.ensemble.n_features != model.ensemble.n_features or (all(names) and names[0] != names[1]):
                logger.warning("the features or their order differ from those of version %d", number)
            codes = zip(category_codes(before), category_codes(model), strict=False)
            if any(new[: len(old)] != old for (_, old), (_, new) in codes):
                logger.warning("the categories' codes differ from those of version %d; see filbert inspect", number)
            if bool(before.classes) != bool(model.classes):
                logger.warning(
                    "this model is for %s, but version %d is for %s", model.task.value, number, before.task.value
                )
            elif [list(labels) for labels in before.classes] != [list(labels) for labels in model.classes]:
                logger.warning("the class labels differ from those of version %d", number)


def _publish_version(prepared: Path, folder: Path, config: Config) -> Path:
    version = publish_folder(prepared, folder, map(str, count(max(versions(folder), default=0) + 1)))
    assert version is not None
    if "specific" in config.get("version_policy", {}) and int(version.name) not in served_versions(folder, config):
        logger.warning("the config's version_policy does not list version %s, so Triton will not load it", version.name)
    return version
