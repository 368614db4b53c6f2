"""Whether loading a model from its repository would give what a server was serving."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from filbert.backend.config_file import Config
from filbert.backend.instance_groups import Slot, gives_instances
from filbert.errors import FilbertError

_LATEST = {"latest": {"num_versions": 1}}


def difference(folder: Path, stated: Config, served: Mapping[str, Any], slots: Collection[Slot] | None) -> str | None:
    """A field in which the repository's config differs from the served one. A forest says what its instances are."""
    if slots is None:
        groups = served.get("instance_group", ())
        cards = [(group, card) for group in groups for card in group["gpus"] or [0]]
        slots = [
            Slot("", group["kind"].removeprefix("KIND_"), card) for group, card in cards for _ in range(group["count"])
        ]
    # Other backends choose their own instances where none are stated.
    if (is_forest(served) or "instance_group" in stated) and not gives_instances(stated, slots):
        return "instance_group"
    if not is_forest(served):
        # Their completion is not known here, so only what the repository states can be held against them.
        filled = ("input", "output", "max_batch_size", "default_model_filename", "dynamic_batching")
        stated = {field: served[field] for field in filled if field in served} | stated
    field = _differing_field(stated, served)
    return _differing_field(_completed(stated, served, folder), served) if field and is_forest(served) else field


def is_forest(config: Mapping[str, Any]) -> bool:
    return config.get("backend") == "fil"


def versions_to_load(folder: Path, config: Mapping[str, Any]) -> set[int]:
    from filbert.backend.files import versions

    policy: dict[str, Any] = config.get("version_policy") or _LATEST
    if "specific" in policy:
        return set(map(int, policy["specific"].get("versions", ())))
    return set(versions(folder)[-int(policy.get("latest", {}).get("num_versions", 0)) :])


def _completed(stated: Config, served: Mapping[str, Any], folder: Path) -> Config:
    from filbert.backend.config import complete_config
    from filbert.backend.files import read_version

    try:
        return complete_config(stated, read_version(stated, folder / str(max(versions_to_load(folder, served)))))
    except (FilbertError, OSError, ValueError):
        # Then it would not load either.
        return stated


def _differing_field(stated: Mapping[str, Any], served: Mapping[str, Any]) -> str | None:
    ours, theirs = _choices(stated), _choices(served)
    return next((field for field in ours if ours[field] != theirs[field]), None)


def _choices(config: Mapping[str, Any]) -> dict[str, Any]:
    """The fields that a client can notice, without what Triton fills in."""
    choices = {field: config.get(field) for field in ("max_batch_size", "parameters", "response_cache")}
    for field in "input", "output":
        choices[field] = {each.get("name"): each | {"format": None} for each in config.get(field, ())}
    # Triton makes this name up for a folder NAME.fil.
    choices["default_model_filename"] = config.get("default_model_filename", "").removeprefix("model.fil")
    choices["dynamic_batching"] = config.get("dynamic_batching", {}) | {"preferred_batch_size": None}
    choices["version_policy"] = sorted((config.get("version_policy") or _LATEST).items())
    choices["ensemble_scheduling"] = [step | {"model_namespace": None} for step in steps_of(config)]
    return {field: _without_defaults(value) for field, value in choices.items()}


def steps_of(config: Mapping[str, Any]) -> list[dict[str, Any]]:
    return config.get("ensemble_scheduling", {}).get("step", [])


def _without_defaults(value: Any) -> Any:
    """Triton spells out defaults, which protobuf leaves out. Protobuf also writes 64-bit numbers as text."""
    if isinstance(value, dict):
        return {key: kept for key, each in value.items() if (kept := _without_defaults(each)) is not None} or None
    if isinstance(value, list | tuple):
        return list(map(_without_defaults, value)) or None
    # The default of a queue's timeout_action is REJECT.
    return None if value in (None, False, "", "0", "REJECT") else str(value)
