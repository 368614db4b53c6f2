"""The options and guards that a version takes over from the one before it."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from filbert.backend.files import find_model_file
from filbert.backend.receipts import read_receipt
from filbert.backend.succession import Stored
from filbert.errors import ConfigError, listed
from filbert.model import Model
from filbert.readers import read_model, sidecar
from filbert.readers.groups import Groups, own_names
from filbert.readers.sources import read_file

REQUIRED, GROUPS = "required_columns", "groups"
_GUARDS = ("unseen", REQUIRED)
_FLAGS = {REQUIRED: "--require"}

Options = dict[str, Any]
"""By the keywords of `filbert.add`, and only those that are set."""


def carried_options(before: Stored, given: Options, source: Any, sample: Any, is_stored: bool) -> Options:
    """What is not given anew. A source that `is_stored` here already has its own options, and takes only guards."""
    carried = {name: value for name, value in _options_of(before).items() if name in _GUARDS or not is_stored}
    if REQUIRED in carried:
        carried[REQUIRED] = [name for name in carried[REQUIRED] if name not in given.get(REQUIRED, ())]
    carried = {name: value for name, value in carried.items() if name not in given or (name == REQUIRED and value)}
    if "missing_value" in carried and not math.isnan(read_model(source, sample=sample).features.reading.missing_value):
        # Its own must stand, and is then held against the one that clients send.
        del carried["missing_value"]
    return carried


def as_flags(options: Options) -> str:
    return " ".join(
        f"{_FLAGS.get(name, '--' + name.replace('_', '-'))} {each}"
        for name, value in options.items()
        for each in (value if name == REQUIRED else [f"({listed(list(value))})" if name == GROUPS else value])
    )


def require_columns(file: Path, model: Model, given: Iterable[str], carried: Iterable[str]) -> None:
    """Stores them in the model's sidecar. One that is carried over waits for a version that has that column."""
    columns, own = model.features.column_names, own_names((*given, *carried), model.features)
    if unknown := [name for name in given if own[name] is None]:
        raise ConfigError(f"{listed(unknown)} cannot be required; the model's columns are {listed(list(columns))}")
    names = [*model.features.required, *filter(None, own.values())]
    if names:
        saved = read_file(file, as_booster=True)
        notes = replace(saved.notes, required_columns=tuple(dict.fromkeys(names)))
        sidecar.path_beside(file).write_bytes(sidecar.encode(notes, saved.data))


def _options_of(version: Stored) -> Options:
    """With no receipt, those that no estimator can have set by itself."""
    file, features = find_model_file(version.config, version.folder), version.model.features
    guards = {"unseen": features.unseen, REQUIRED: list(features.required) or None}
    if (receipt := read_receipt(file)) is not None:
        options = guards | receipt.options
    else:
        notes = read_file(file, as_booster=True).notes
        notes = notes.members[0].notes if notes.members else notes
        limit = None if notes.iteration_limit == "best" else notes.iteration_limit
        missing_value = None if "xgboost" in version.model.library.lower() else notes.missing_value
        options = guards | {"iteration_limit": limit, "missing_value": missing_value}
    options = {GROUPS: _groups_of(version.model)} | options
    return {name: value for name, value in options.items() if value not in (None, {})}


def _groups_of(model: Model) -> Groups:
    groups = defaultdict(list)
    for name, column in zip(model.reason_names or (), model.features.column_names, strict=False):
        groups[name].append(column)
    return {name: columns for name, columns in groups.items() if columns != [name]}
