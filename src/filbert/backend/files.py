"""What the backend reads from a model's folder."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from filbert.backend.config_file import CONFIG_FILE
from filbert.backend.parameters import read_parameters
from filbert.backend.receipts import RECEIPT_FILE, read_receipt
from filbert.errors import ConfigError, ModelError
from filbert.model import Model
from filbert.readers import read_model, sidecar
from filbert.readers.formats import MODEL_FILES

_FIL_DEFAULT_FILE = MODEL_FILES["xgboost"]
_NAME_FROM_TRITON = "model.fil"
"""The `default_model_filename` that Triton makes up for a folder NAME.fil with no config."""
_OPENING_FROM_ADD = re.compile(r'^name: ".*"\nbackend: "fil"\nmax_batch_size: \d+\ninput \{$', re.MULTILINE)
"""Every release has laid a config out so. People write lists in brackets, and other tools put `backend` last."""


def read_version(config: Mapping[str, Any], version_folder: Path) -> Model:
    """The model in a version folder, read as the config's parameters say."""
    parameters = read_parameters(config)
    return read_model(
        find_model_file(config, version_folder),
        model_type=parameters.model_type,
        iteration_limit=parameters.iteration_limit,
        missing_value=parameters.missing_value,
        as_booster=reads_as_booster(config, version_folder.parent, version_folder),
    )


def reads_as_booster(config: Mapping[str, Any], folder: Path, version: Path) -> bool:
    """Whether a file with no sidecar answers as its Booster does, even if an estimator saved it.

    It does for FIL, and where `add` stored it, since that writes down all else in a sidecar.
    """
    is_fils = read_parameters(config).like_fil
    return is_fils or bool(read_receipt(find_model_file(config, version))) or predates_receipts(folder, version)


def predates_receipts(folder: Path, version: Path) -> bool:
    """Whether an earlier release's `add` may have stored it. None of those added a version after one with a receipt."""
    earlier = [number for number in versions(folder) if version.name.isdecimal() and number <= int(version.name)]
    return has_config_from_add(folder) and not any((folder / str(each) / RECEIPT_FILE).is_file() for each in earlier)


def has_config_from_add(folder: Path) -> bool:
    path = folder / CONFIG_FILE
    return path.is_file() and bool(_OPENING_FROM_ADD.search(path.read_text("utf-8", "replace")))


def versions(folder: Path) -> list[int]:
    """In rising order. Like Triton, this passes over names with leading zeros."""
    return sorted(int(path.name) for path in folder.glob("*/") if re.fullmatch(r"0|[1-9][0-9]*", path.name))


def find_model_file(config: Mapping[str, Any], version_folder: Path) -> Path:
    name = config.get("default_model_filename")
    if name and (version_folder / name).is_dir():
        return find_model_file({**config, "default_model_filename": ""}, version_folder / name)
    present = sorted(path.name for path in version_folder.glob("[!.]*") if path.is_file())
    holds = f"{version_folder} holds {', '.join(present) or 'no files'}"
    if name and (name != _NAME_FROM_TRITON or name in present):
        reason = f"default_model_filename is {name!r}"
    elif model_type := read_parameters(config).model_type:
        name = MODEL_FILES[model_type]
        reason = f"model_type is {model_type!r}, whose file is {name}"
    elif _FIL_DEFAULT_FILE in present:
        return version_folder / _FIL_DEFAULT_FILE
    else:
        others = [name for name in present if not name.endswith(sidecar.SUFFIX)]
        candidates = [name for name in present if name in MODEL_FILES.values()] or others
        if len(candidates) != 1:
            advice = "set model_type or default_model_filename to pick one" if candidates else "expected a model file"
            raise ModelError(f"{holds}; {advice}")
        return version_folder / candidates[0]
    if not (version_folder / name).is_file():
        raise ConfigError(f"{reason}, but {holds}")
    return version_folder / name
