"""Triton's response cache goes by a request's input bytes alone, and stores a refusal as an empty success.

So a config may use it only if those bytes settle the whole response, and the backend has nothing to refuse.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from filbert.backend.contract import MAX_REQUEST_BYTES, Contract
from filbert.backend.files import find_model_file
from filbert.backend.memory import recall, remember
from filbert.backend.receipts import digest_of
from filbert.errors import ConfigError
from filbert.model import Model


def check_response_cache(config: Mapping[str, Any], contract: Contract, model: Model) -> None:
    if _uses_cache(config) and (fault := _fault(config, contract, model)):
        raise ConfigError(f"remove response_cache: {fault}")


def check_cached_answers(config: Mapping[str, Any], version: Path) -> None:
    """The cache outlasts a reload, so until Triton ends, a version that has used it must mean the same."""
    if not _uses_cache(config):
        return
    settings = {field: config.get(field) for field in ("input", "output", "parameters")}
    key, meaning = (
        f"cached {version}",
        json.dumps([digest_of(find_model_file(config, version)), settings], sort_keys=True),
    )
    if recall(key, past_restarts=False) not in (None, meaning):
        raise ConfigError(
            f"the file, tensors or parameters of version {version.name} have changed, and Triton's response cache "
            "still holds the old answers; restart the server, or remove response_cache"
        )
    remember(key, meaning, past_restarts=False)


def _uses_cache(config: Mapping[str, Any]) -> bool:
    return bool(config.get("response_cache", {}).get("enable"))


def _fault(config: Mapping[str, Any], contract: Contract, model: Model) -> str | None:
    if contract.takes_records:
        return "Triton would answer a record with a misspelt column from it, as if that were missing"
    if len(contract.outputs) > 1:
        return "Triton would answer from it with other outputs than were asked for"
    most_bytes = int(config.get("max_batch_size", 0)) * (contract.input_row_bytes + contract.outputs[0].row_bytes)
    if any(int(dim) == -1 for declared in config["input"] for dim in declared["dims"]) or contract.base_margin:
        cause = "of the wrong shape, since the input has dims of -1 or a base_margin"
    elif most_bytes > MAX_REQUEST_BYTES:
        cause = "too large, since max_batch_size is"
    elif model.members or not model.features.takes_matrices_as_they_are:
        cause = "refused by this model for one of its values"
    else:
        return None
    return f"Triton would store a refusal as a success with no outputs, and a request can be {cause}"
