"""Adds a model to a repository as its next version. All is prepared and checked elsewhere, and then published."""

import logging
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

from filbert.backend.changes import breaking_changes, newest_readable
from filbert.backend.columns import declares_records
from filbert.backend.config import check_config
from filbert.backend.config_file import config_text
from filbert.backend.contract import Contract
from filbert.backend.files import read_version, versions
from filbert.backend.parameters import Parameters, read_parameters
from filbert.errors import ConfigError, listed
from filbert.model import Model
from filbert.model.categories import UnseenOption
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
from filbert.repository.interface import FP64, Interface, check_interface, needs_fp64, new_config
from filbert.repository.publishing import publish_file, publish_folder
from filbert.repository.schema import inputs_of, is_compound

logger = logging.getLogger("filbert")


def add_model(
    source: Any,
    repository: Path,
    name: str,
    interface: Interface,
    *,
    iteration_limit: int | Literal["best"] | None = None,
    missing_value: float | None = None,
    unseen: UnseenOption | None = None,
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
        exported = export_model(source, version, unseen=unseen, **options)
        if read_config(folder) is None:
            model = read_version({}, version)
            fresh = new_config(name, model, interface)
            (prepared / CONFIG_FILE).write_text(config_text(fresh), encoding="utf-8")
            if publish_folder(prepared, repository, [name]):
                _explain_tensors(model, check_config(fresh, model))
                return folder / version.name
            publish_file(prepared / CONFIG_FILE, folder)
        config = read_config(folder) or {}
        try:
            model, contract = _fit_to_config(folder, config, exported, interface, options)
        except ConfigError as error:
            raise ConfigError(
                f"the model does not fit {folder / CONFIG_FILE}: {error}; edit that file, or choose another --name"
            ) from error
        _check_changes(folder, config, model, force)
        _explain_tensors(model, contract)
        return _publish_version(version, folder, config)


def _fit_to_config(
    folder: Path, config: Config, exported: Exported, interface: Interface, options: dict[str, Any]
) -> tuple[Model, Contract]:
    if config.get("backend") != BACKEND:
        raise ConfigError(f"its backend is {config.get('backend', '')!r}, not {BACKEND!r}")
    check_names(folder, config)
    check_model_type(read_parameters(config).model_type, exported.model_type)
    _rename_for_config(exported.path, config)
    model = read_version(config, exported.path.parent)
    contract = check_config(config, model)
    check_interface(config, contract, interface)
    _check_options(contract.parameters, options)
    return model, contract


def _explain_tensors(model: Model, contract: Contract) -> None:
    """What the trained object takes as it comes, but a tensor of numbers does not."""
    if contract.takes_records:
        return
    inputs = [(each.name or place, each) for place, each in enumerate(inputs_of(model)) if each.needed]
    if coded := [name for name, each in inputs if each.tensor == "code"]:
        logger.log(
            logging.WARNING if is_compound(model) else logging.INFO,
            "%s holds only numbers, so clients must send each category of %s as its code, which "
            "filbert inspect --json lists",
            *(contract.input.name, listed(coded)),
        )
    if uncoded := [name for name, each in inputs if each.tensor is None]:
        logger.warning(
            "the server will refuse this model's requests: %s holds only numbers, and CatBoost keeps no codes for "
            "the categories of %s. A model added with --records takes the categories themselves",
            *(contract.input.name, listed(uncoded)),
        )
    if needs_fp64(model) and contract.input.data_type != FP64:
        logger.warning(
            "the config's input is %s, whose rounding can change this model's answers", contract.input.data_type
        )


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
    if changes := "; ".join(breaking_changes(before, model, declares_records(config.get("input", ())))):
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
