"""The class that Triton's Python backend drives, once per instance of each `backend: "fil"` model."""

import json
import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import triton_python_backend_utils as pb_utils

from filbert.backend import roll_call, stub
from filbert.backend.config import check_config, complete_config, is_whole, read_version, with_dynamic_batching
from filbert.backend.files import config_file_mentions
from filbert.backend.parameters import parameter_texts
from filbert.errors import FilbertError
from filbert.model import Model

logger = logging.getLogger("filbert")

SQUEEZE_VARIABLE = "FILBERT_SQUEEZE_OUTPUTS"


class TritonPythonModel:
    @staticmethod
    def auto_complete_config(triton_config: Any) -> Any:
        # Each instance reads the model and checks the config for itself, and logs what there is to say.
        logger.addHandler(logging.NullHandler())
        config = triton_config.as_dict()
        folder = _version_folder(config)
        if not config["max_batch_size"] and not config_file_mentions(folder.parent, "max_batch_size"):
            del config["max_batch_size"]
        if is_whole(config):
            completed = with_dynamic_batching(config)
        else:
            with _as_load_error():
                completed = complete_config(config, _read_model(config, folder))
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
            demands_gpu=config_file_mentions(folder.parent, "KIND_GPU"),
            sharers=count_instances(config),
        )
        with _as_load_error():
            stub.check_tensors_survive()
            model = _read_model(config, folder)
            squeeze = os.environ.get(SQUEEZE_VARIABLE) == "1"
            instance = Instance(model, check_config(config, model), placement, squeeze)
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


def _read_model(config: Mapping[str, Any], version_folder: Path) -> Model:
    file_name = stub.for_file_system(config.get("default_model_filename", ""))
    return read_version({**config, "default_model_filename": file_name}, version_folder)


@contextmanager
def _as_load_error() -> Iterator[None]:
    try:
        yield
    except FilbertError as error:
        raise pb_utils.TritonModelException(stub.for_triton(str(error))) from None
