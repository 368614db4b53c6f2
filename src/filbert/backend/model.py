"""The class that Triton's Python backend drives, once per instance of each `backend: "fil"` model."""

import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import triton_python_backend_utils as pb_utils

from filbert.backend import roll_call, stub
from filbert.backend.changes import breaking_changes, newest_readable
from filbert.backend.config import check_config, complete_config, is_whole, read_version, with_dynamic_batching
from filbert.backend.config_file import config_as_stated, has_default_instances
from filbert.backend.files import versions
from filbert.backend.parameters import parameter_texts
from filbert.backend.shape_guard import guarding_shapes
from filbert.errors import FilbertError
from filbert.model import Model

logger = logging.getLogger("filbert")


class TritonPythonModel:
    @staticmethod
    def auto_complete_config(triton_config: Any) -> Any:
        # Each instance reads the model and checks the config for itself, and logs what there is to say.
        logger.addHandler(logging.NullHandler())
        config = triton_config.as_dict()
        folder = _version_folder(config)
        if not config["max_batch_size"] and not _states_max_batch_size(config, folder.parent):
            del config["max_batch_size"]
        if is_whole(config):
            completed = with_dynamic_batching(config)
        else:
            with _as_load_error():
                completed = complete_config(config, read_version(_for_file_system(config), folder))
        return pb_utils.ModelConfig(json.dumps({"max_batch_size": 0} | completed))

    def initialize(self, args: Mapping[str, str]) -> None:
        # These bring in the engines, which the process that only completes a config need not wait for.
        from filbert.backend.batching import Responder
        from filbert.backend.instance import Instance, Placement, count_instances

        stub.log_to_triton(args["model_instance_name"])
        config = json.loads(args["model_config"])
        folder = _version_folder(config)
        placement = Placement(
            kind=args["model_instance_kind"],
            device=int(args["model_instance_device_id"]),
            demands_gpu=args["model_instance_kind"] == "GPU" and _states_kind_gpu(config, folder.parent),
            sharers=count_instances(config),
        )
        with _as_load_error():
            with guarding_shapes() if _has_open_dims(config) else nullcontext():
                stub.check_tensors_survive()
            model = read_version(_for_file_system(config), folder)
            instance = Instance(model, check_config(config, model), placement)
        _warn_of_changes(config, folder, model)
        self._responder = Responder(instance)
        logger.info("version %s is %r, using %s", args["model_version"], instance.forest, instance.description)
        if instance.on_gpu and "FORCE_CPU_ONLY_INPUT_TENSORS" not in parameter_texts(config):
            logger.info('to read CUDA shared memory in place, set the parameter FORCE_CPU_ONLY_INPUT_TENSORS to "no"')
        roll_call.sign_in(args["model_name"])

    def execute(self, requests: list[Any]) -> list[Any]:
        return self._responder.respond(requests)

    def finalize(self) -> None:
        roll_call.sign_out()


def _version_folder(config: Mapping[str, Any]) -> Path:
    """Triton names the folder of `default_model_filename`, which may lie below the version's."""
    depth = config.get("default_model_filename", "").count("/")
    return Path(*Path(stub.for_file_system(pb_utils.get_model_dir())).parts[: -depth or None])


def _for_file_system(config: Mapping[str, Any]) -> Mapping[str, Any]:
    return {**config, "default_model_filename": stub.for_file_system(config.get("default_model_filename", ""))}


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


def _has_open_dims(config: Mapping[str, Any]) -> bool:
    return any(int(dim) == -1 for declared in config["input"] for dim in declared["dims"])


def _warn_of_changes(config: Mapping[str, Any], version_folder: Path, model: Model) -> None:
    folder, version = version_folder.parent, version_folder.name
    earlier = [number for number in versions(folder) if number < int(version)]
    if found := newest_readable(_for_file_system(config), folder, earlier):
        for change in breaking_changes(found[1], model):
            logger.warning(
                "clients of version %d will be answered wrongly by version %s: %s", found[0], version, change
            )


@contextmanager
def _as_load_error() -> Iterator[None]:
    try:
        yield
    except FilbertError as error:
        raise pb_utils.TritonModelException(stub.for_triton(str(error))) from None
