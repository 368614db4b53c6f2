"""A request that a newly added version will answer."""

import json
import shlex
from pathlib import Path
from typing import Any
from urllib.parse import quote

from filbert.backend.columns import declares_records, example_record
from filbert.backend.config import complete_config
from filbert.backend.files import read_version
from filbert.backend.tensors import RECORDS, STRING
from filbert.errors import InputError
from filbert.forest import Forest
from filbert.serving.model_folders import read_config

_TRITONS_OWN_KEYS = ("id", "parameters")


def example_request(version: Path) -> str | None:
    """A `curl` command, for a model that takes records and accepts some made-up one."""
    config = read_config(version.parent) or {}
    if not declares_records(config.get("input", ())):
        return None
    model = read_version(config, version)
    forest, types = (
        Forest(model, "numpy"),
        {each["name"]: each["data_type"] for each in complete_config(config, model)["input"]},
    )
    for record in (example_record(model, number) for number in (1, 0, None)):
        try:
            forest.predict_value([record])
        except InputError:
            continue
        if not all(_fits_its_input(name, value, types.get(name)) for name, value in record.items()):
            record = {RECORDS: json.dumps(record, ensure_ascii=False)}
        url = f"localhost:8000/v2/models/{quote(version.parent.name)}/generate"
        return shlex.join(["curl", url, "-d", json.dumps(record, ensure_ascii=False)])
    return None


def _fits_its_input(name: str, value: Any, data_type: str | None) -> bool:
    if data_type is None or value is None or name in (RECORDS, *_TRITONS_OWN_KEYS):
        return False
    return isinstance(value, str) == (data_type == STRING) and isinstance(value, bool) == (data_type == "TYPE_BOOL")
