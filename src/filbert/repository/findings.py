"""Checks each config against its model, as the backend does when it loads them."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from filbert.backend.config import check_config
from filbert.backend.succession import check_succession, read_stored
from filbert.errors import ConfigError, FilbertError
from filbert.model.forests import count_trees
from filbert.serving.model_folders import (
    BACKEND,
    CONFIG_FILE,
    Config,
    check_names,
    check_triton_rules,
    is_model_folder,
    read_config,
    served_versions,
)

logger = logging.getLogger("filbert")

_SELF_NAMING_FILES = {f"model.{suffix}" for suffix in ("graphdef", "onnx", "plan", "pt", "py", "savedmodel", "xml")}
"""From these, Triton tells which of its other backends to use."""


class Verdict(Enum):
    OK = "ok"
    FAULTY = "FAULTY"
    SKIPPED = "skipped"


@dataclass(frozen=True)
class Finding:
    subject: str
    """A model's name, or NAME/VERSION."""
    verdict: Verdict
    detail: str


def check_repository(path: Path) -> Iterator[Finding]:
    """One finding for each version that Triton would load from a repository, or from one model's folder."""
    folders = [path.resolve()] if is_model_folder(path) else sorted(path.glob("*/"))
    if not folders:
        raise ConfigError(f"{path} holds no model folders; expected a model repository or a model file")
    for folder in folders:
        try:
            yield from _check_folder(folder)
        except (FilbertError, OSError) as error:
            yield Finding(folder.name, Verdict.FAULTY, str(error))


def _check_folder(folder: Path) -> Iterator[Finding]:
    if folder.name.startswith("."):
        raise ConfigError("Triton takes even a hidden folder for a model, and is not ready while it fails to load")
    config = read_config(folder)
    owner = config and (config.get("backend") or config.get("platform"))
    if config is None or not owner:
        if not any(path.name in _SELF_NAMING_FILES for path in folder.glob("*/*")):
            raise ConfigError(f'no {CONFIG_FILE} says which backend serves it; expected backend: "{BACKEND}"')
        yield Finding(folder.name, Verdict.SKIPPED, "it names no backend")
    elif owner != BACKEND:
        yield Finding(folder.name, Verdict.SKIPPED, f"it is served by {owner!r}")
    else:
        check_names(folder, config)
        check_triton_rules(folder, config)
        if not (numbers := served_versions(folder, config)):
            raise ConfigError("it has no version folder, such as 1/")
        yield from (_check_version(folder, number, config) for number in numbers)


def _check_version(folder: Path, number: int, config: Config) -> Finding:
    subject = f"{folder.name}/{number}"
    try:
        with _warning_of(subject):
            stored = read_stored(config, folder, folder / str(number))
            contract = check_config(stored.config, model := stored.model)
            check_succession(config, stored)
    except (FilbertError, OSError) as error:
        return Finding(subject, Verdict.FAULTY, str(error))
    outputs = ", ".join(f"{tensor.name} {list(tensor.row_shape)}" for tensor in contract.outputs)
    size = f"{count_trees(model)} trees, {model.features.n_inputs} features"
    return Finding(subject, Verdict.OK, f"{size} -> {outputs}")


@contextmanager
def _warning_of(subject: str) -> Iterator[None]:
    """Among many models, a warning is of no use unless it says which one it is about."""

    def name_subject(record: logging.LogRecord) -> bool:
        record.msg, record.args = "%s: %s", (subject, record.getMessage())
        return True

    logger.addFilter(name_subject)
    try:
        yield
    finally:
        logger.removeFilter(name_subject)
