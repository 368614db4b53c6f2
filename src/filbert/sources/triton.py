"""A model's folder in a Triton repository, or one of its versions, read as its config says."""

from dataclasses import replace
from pathlib import Path

from filbert.backend.fil_configs import as_answered
from filbert.backend.files import find_model_file, reads_as_booster
from filbert.backend.parameters import read_parameters
from filbert.errors import ModelError, UnsupportedModelError, listed
from filbert.readers import read_model
from filbert.readers.formats import check_model_type, parse
from filbert.readers.notes import Saved, with_options
from filbert.readers.sources import Opened, read_file
from filbert.serving.model_folders import BACKEND, Config, is_model_folder, read_config, served_versions

is_model = is_model_folder


def is_version(folder: Path) -> bool:
    return _named(folder).name.isdecimal() and is_model_folder(_named(folder).parent)


def open_version(folder: Path) -> Saved:
    return _read(_config(_named(folder).parent), _named(folder).parent, _named(folder))


def open_model(folder: Path, pickle: bool) -> Saved:
    config = _config(folder)
    if len(numbers := served_versions(folder, config)) != 1:
        raise ModelError(
            f"it serves the versions {listed(numbers)}; name one" if numbers else "it has no version folder"
        )
    return _read(config, folder, folder / str(numbers[0]))


def _named(folder: Path) -> Path:
    """A version that is a link keeps its place in the repository, and one given as `.` or `latest` finds it."""
    return folder.parent.resolve() / folder.name if folder.name.isdecimal() else folder.resolve()


def _config(folder: Path) -> Config:
    config = read_config(folder) or {}
    if (owner := config.get("backend") or config.get("platform") or BACKEND) != BACKEND:
        raise UnsupportedModelError(f"it is served by {owner!r:.60}, not {BACKEND!r}; name the model's file")
    return config


def _read(stated: Config, folder: Path, version: Path) -> Saved:
    config = as_answered(stated, folder, version)
    parameters = read_parameters(config)
    saved = read_file(find_model_file(config, version), reads_as_booster(config, folder, version))
    check_model_type(parameters.model_type, saved.model_type)
    saved = replace(saved, notes=with_options(saved.notes, parameters.iteration_limit, parameters.missing_value))
    threshold = parameters.threshold
    if threshold is not None and parameters.like_fil:
        saved = replace(saved, draft=saved.draft or parse(saved.model_type, saved.data))
        threshold = parameters.threshold_for(read_model(Opened(str(version), saved)).answers)
    notes = replace(saved.notes, threshold=threshold, is_classifier=parameters.is_classifier or None)
    return replace(saved, notes=replace(notes, parameters=parameters))
