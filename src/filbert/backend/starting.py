"""What any host does as Triton loads a model: completes its config, and starts each of its instances."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filbert.backend.changes import breaking_changes, newest_readable
from filbert.backend.config import check_config, complete_config, is_whole, with_dynamic_batching
from filbert.backend.config_file import config_as_stated, has_default_instances
from filbert.backend.files import read_version, versions
from filbert.backend.parameters import parameter_texts
from filbert.model import Model

if TYPE_CHECKING:
    from filbert.backend.instance import Instance

logger = logging.getLogger("filbert")


def completed_config(received: Mapping[str, Any], version_folder: Path) -> dict[str, Any]:
    config = dict(received)
    if not config["max_batch_size"] and not _states_max_batch_size(config, version_folder.parent):
        del config["max_batch_size"]
    if is_whole(config):
        return with_dynamic_batching(config)
    return {"max_batch_size": 0} | complete_config(config, read_version(config, version_folder))


def start_instance(config: Mapping[str, Any], version_folder: Path, kind: str, device: int) -> "Instance":
    # This brings in the engines, which a process that only completes a config need not wait for.
    from filbert.backend.instance import Instance, Placement, count_instances

    demands_gpu = kind == "GPU" and _states_kind_gpu(config, version_folder.parent)
    model = read_version(config, version_folder)
    instance = Instance(
        model, check_config(config, model), Placement(kind, device, demands_gpu, count_instances(config))
    )
    _warn_of_changes(config, version_folder, model)
    logger.info("version %s is %s", version_folder.name, instance.description)
    if instance.on_gpu and "FORCE_CPU_ONLY_INPUT_TENSORS" not in parameter_texts(config):
        logger.info('to read CUDA shared memory in place, set the parameter FORCE_CPU_ONLY_INPUT_TENSORS to "no"')
    return instance


def _states_max_batch_size(config: Mapping[str, Any], model_folder: Path) -> bool:
    """Triton gives 0 for a field that is left out. With no file to ask, a config that lacks nothing else meant 0."""
    stated = config_as_stated(config, model_folder, is_completed=False)
    return is_whole(config) if stated is None else "max_batch_size" in stated


def _states_kind_gpu(config: Mapping[str, Any], model_folder: Path) -> bool:
    """Triton gives KIND_GPU for KIND_AUTO too. With no file to ask, a stated instance group meant the card."""
    stated = config_as_stated(config, model_folder, is_completed=True)
    if stated is None:
        return not has_default_instances(config)
    return any(group.get("kind") == "KIND_GPU" for group in stated.get("instance_group", ()))


def _warn_of_changes(config: Mapping[str, Any], version_folder: Path, model: Model) -> None:
    folder, version = version_folder.parent, version_folder.name
    earlier = [number for number in versions(folder) if number < int(version)]
    if found := newest_readable(config, folder, earlier):
        for change in breaking_changes(found[1], model):
            logger.warning(
                "clients of version %d will be answered wrongly by version %s: %s", found[0], version, change
            )
