"""Keeps an output from taking the place of any part of the data or of a model."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from filbert.errors import ConfigError
from filbert.readers import sidecar
from filbert.serving.model_folders import CONFIG_FILE
from filbert.sources.files import could_be_model
from filbert.sources.folders import whole_model


def check_spares(output: Path | None, models: Iterable[Path], data: Iterable[Path | None]) -> None:
    if output is None:
        return
    target = _real(output)
    inputs = [part for model in models for part in _parts_of(model)] + [path for path in data if path]
    for path in inputs:
        for entry in _entries(path):
            if _real(entry) == target or (target.is_file() and entry.is_file() and entry.samefile(target)):
                raise ConfigError(f"the output {output} would overwrite an input, {entry}")
        if any(_real(entry) in target.parents for entry in _entries(path) if entry.is_dir()):
            raise ConfigError(f"the output {output} would become a part of the input {path}; write it elsewhere")
    is_described = target.name in (CONFIG_FILE, "MLmodel") or target.name.endswith(sidecar.SUFFIX)
    if target.is_file() and (is_described or could_be_model(target)):
        raise ConfigError(f"the output {output} would overwrite a part of another model")


def _parts_of(model: Path) -> Iterator[Path]:
    for path in _real(model.parent) / model.name, _real(model):
        yield whole_model(path)
        if path.is_file():
            yield sidecar.path_beside(path)


def _entries(path: Path) -> Iterator[Path]:
    """It and all that it holds, by way of links too."""
    yield path
    seen = set()
    for folder, folders, files in os.walk(path, followlinks=True):
        if _real(folder) in seen:
            folders.clear()
        else:
            seen.add(_real(folder))
            yield from (Path(folder, name) for name in folders + files)


def _real(path: Path | str) -> Path:
    """Unlike `resolve`, this takes a loop of links."""
    return Path(os.path.realpath(path))
