"""Adds a model to a repository as its next version. All is prepared and checked elsewhere, and then published."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from filbert.backend.config import check_config
from filbert.backend.config_file import config_text
from filbert.backend.fil_configs import as_answered
from filbert.backend.files import versions
from filbert.backend.parameters import read_parameters
from filbert.backend.receipts import write_receipt
from filbert.backend.succession import needs_no_dtypes, newest_digests, predecessor, read_stored
from filbert.errors import ConfigError
from filbert.inputs.streams import whole
from filbert.model.categories import UnseenOption
from filbert.model.untyped_rows import require_dtypes
from filbert.readers import export_model, read_model, read_unchecked
from filbert.readers.formats import MODEL_FILES
from filbert.readers.groups import checked_groups, within
from filbert.readers.notes import IterationLimit, Notes, with_options
from filbert.readers.sidecar import path_beside
from filbert.readers.sources import Opened, is_stored
from filbert.repository.admission import (
    check_background,
    check_changes,
    check_keeps_background,
    check_options,
    check_rounding,
    explain_tensors,
)
from filbert.repository.carried_options import GROUPS, REQUIRED, Options, as_flags, carried_options, require_columns
from filbert.repository.interface import Interface, check_interface, new_config
from filbert.repository.publication import publish_file, publish_folder, publishing_in
from filbert.serving.model_folders import (
    BACKEND,
    CONFIG_FILE,
    Config,
    check_model_name,
    check_names,
    is_model_folder,
    read_config,
    served_versions,
)

logger = logging.getLogger("filbert")

_MOST_FOLLOWED = 10
"""The earlier versions that a receipt names."""


@dataclass(frozen=True)
class _Addition:
    source: Any
    sample: Any
    background: Any
    options: Options
    interface: Interface
    folder: Path
    force: bool


def add_model(
    source: Any,
    repository: Path,
    name: str,
    interface: Interface,
    *,
    iteration_limit: IterationLimit | None = None,
    missing_value: float | None = None,
    unseen: UnseenOption | None = None,
    sample: Any = None,
    background: Any = None,
    groups: Any = None,
    required_columns: Iterable[str] = (),
    carry_over: bool = True,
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
    options = _checked(iteration_limit, missing_value, unseen, list(required_columns), groups)
    if REQUIRED in options:
        if interface.records is False:
            raise ConfigError("only a model that takes records can require columns; leave out --no-records")
        interface = replace(interface, records=True)
    sample, background = whole(sample, is_sample=True), whole(background)
    addition = _Addition(source, sample, background, options, interface, repository / name, force)
    with TemporaryDirectory(prefix="filbert-") as scratch:
        first = _add_first(addition, Path(scratch, "first")) if read_config(addition.folder) is None else None
        return first or _add_next(addition, Path(scratch, "next"), carry_over)


def _checked(iteration_limit: Any, missing_value: Any, unseen: Any, required: list[str], groups: Any) -> Options:
    """Those that are set, as JSON can hold them."""
    notes = with_options(Notes(), iteration_limit, missing_value, unseen)
    options = {
        "iteration_limit": notes.iteration_limit or iteration_limit,
        "missing_value": None if missing_value is None else float(missing_value),
        "unseen": unseen,
        REQUIRED: required or None,
        GROUPS: None if groups is None else checked_groups(groups),
    }
    return {name: value for name, value in options.items() if value is not None}


def _add_first(addition: _Addition, prepared: Path) -> Path | None:
    """None if the model's folder turns out to be there. It has a config by then."""
    folder, source = addition.folder, addition.source
    model = read_model(_export(addition, {}, {}, prepared / "1"))
    require_dtypes(model)
    check_background(model, addition.force)
    threshold = source.saved.notes.threshold if isinstance(source, Opened) else None
    config = new_config(folder.name, model, addition.interface, threshold)
    (prepared / CONFIG_FILE).write_text(config_text(config), encoding="utf-8")
    with publishing_in(folder.parent):
        if publish_folder(prepared, folder.parent, [folder.name]):
            explain_tensors(model, check_config(config, model))
            return folder / "1"
        publish_file(prepared / CONFIG_FILE, folder)
    return None


def _add_next(addition: _Addition, version: Path, carry_over: bool) -> Path:
    folder, source, config = addition.folder, addition.source, read_config(addition.folder) or {}
    with _fitting(folder):
        _check_config_alone(folder, config)
        before = predecessor(config, folder, _in_service(folder, config))
    # What has served here before goes back as it was.
    is_rollback = isinstance(source, Opened) and Path(source.name).resolve().is_relative_to(folder.resolve())
    carried = {}
    if before is not None and carry_over:
        carried = carried_options(before, addition.options, source, addition.sample, is_rollback)
    note = f"{as_flags(carried)} from version {before and before.folder.name}; --no-carry-over starts afresh"
    try:
        file = _export(addition, carried, before.config if before else as_answered(config, folder, version), version)
    except ConfigError as error:
        raise ConfigError(f"{error}. It carries over {note}") if carried else error from None
    with _fitting(folder):
        after = read_stored(config, folder, version)
        contract = check_config(after.config, after.model)
        check_interface(config, contract, addition.interface)
        check_options(contract.parameters, addition.options)
    if not is_rollback:
        if not needs_no_dtypes(config, after.model):
            # With its receipt, the version has been read as one that must answer.
            require_dtypes(read_model(file))
        check_rounding(after.model, contract, addition.force)
        check_background(after.model, addition.force)
    if before is not None:
        check_changes(before, after, contract, addition.force)
        if carry_over and not is_rollback:
            check_keeps_background(before, after.model)
        if before.model.baseline and not after.model.baseline:
            logger.warning(
                "version %s is watched for drift, and this one will not be: give a sample", before.folder.name
            )
    if carried:
        logger.info("carrying over %s", note)
    explain_tensors(after.model, contract)
    return _publish_version(version, folder, config)


@contextmanager
def _fitting(folder: Path) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        raise ConfigError(
            f"the model does not fit {folder / CONFIG_FILE}: {error}; edit that file, or choose another --name"
        ) from error


def _check_config_alone(folder: Path, config: Config) -> None:
    if config.get("backend") != BACKEND:
        raise ConfigError(f"its backend is {config.get('backend', '')!r}, not {BACKEND!r}")
    if "/" in (name := config.get("default_model_filename", "")):
        raise ConfigError(f"default_model_filename is {name!r}; expected a name with no folder in it")
    check_names(folder, config)


def _in_service(folder: Path, config: Config) -> Iterable[int]:
    """The versions that clients may be being answered by."""
    present = versions(folder)
    is_pinned = "specific" in config.get("version_policy", {})
    return (is_pinned and set(served_versions(folder, config)) & set(present)) or present


def _export(addition: _Addition, carried: Options, config: Mapping[str, Any], version: Path) -> Path:
    """Fills the version's folder, and returns its model file."""
    parameters, options = read_parameters(config), carried | addition.options
    given, kept = addition.options.get(REQUIRED, []), carried.get(REQUIRED, [])
    reading = {name: value for name, value in options.items() if name != REQUIRED}
    if GROUPS in carried:
        # Like a required column, one that this version lacks waits for a version that has it.
        sample = None if is_stored(addition.source) else addition.sample
        reading[GROUPS] = within(carried[GROUPS], read_unchecked(addition.source, sample).features)
    reading |= {"sample": addition.sample, "background": addition.background}
    # With no config, a choice for the whole server has no say in what is stored.
    as_booster = bool(config) and parameters.like_fil
    file = export_model(addition.source, version, as_booster=as_booster, keeps_baseline=True, **reading).path
    if given or kept:
        require_columns(file, read_model(file, as_booster=True), given, kept)
        options[REQUIRED] = [*kept, *given]
    name = config.get("default_model_filename") or MODEL_FILES.get(parameters.model_type or "", file.name)
    if path_beside(file).exists():
        path_beside(file).rename(path_beside(file.with_name(name)))
    file = file.rename(file.with_name(name))
    write_receipt(file, newest_digests(config, addition.folder, versions(addition.folder), _MOST_FOLLOWED), options)
    return file


def _publish_version(prepared: Path, folder: Path, config: Config) -> Path:
    with publishing_in(folder.parent):
        version = publish_folder(prepared, folder, map(str, count(max(versions(folder), default=0) + 1)))
    assert version is not None
    if "specific" in config.get("version_policy", {}) and int(version.name) not in served_versions(folder, config):
        logger.warning("the config's version_policy does not list version %s, so Triton will not load it", version.name)
    return version
