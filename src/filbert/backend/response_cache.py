"""Triton's response cache goes by a request's input bytes alone, and stores a refusal as an empty success.

So a config may use it only if those bytes settle the whole response, and the backend has nothing to refuse.
"""

from collections.abc import Mapping
from typing import Any

from filbert.backend.contract import MAX_REQUEST_BYTES, Contract
from filbert.errors import ConfigError
from filbert.model import Model


def check_response_cache(config: Mapping[str, Any], contract: Contract, model: Model) -> None:
    if config.get("response_cache", {}).get("enable") and (fault := _fault(config, contract, model)):
        raise ConfigError(f"remove response_cache: {fault}")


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
