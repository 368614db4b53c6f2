"""The class that Triton's Python backend drives, once per instance of each `backend: "fil"` model."""

import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import triton_python_backend_utils as pb_utils

from filbert.backend.config_file import is_in_repository
from filbert.backend.isolated import roll_call, stub
from filbert.backend.isolated.shape_guard import guarding_shapes
from filbert.backend.starting import completed_config, start_instance
from filbert.errors import FilbertError

logger = logging.getLogger("filbert")


class TritonPythonModel:
    @staticmethod
    def auto_complete_config(triton_config: Any) -> Any:
        # Each instance reads the model and checks the config for itself, and logs what there is to say.
        logger.addHandler(logging.NullHandler())
        config = triton_config.as_dict()
        with _as_load_error():
            completed = completed_config(_for_file_system(config), _version_folder(config))
        completed["default_model_filename"] = config.get("default_model_filename", "")
        return pb_utils.ModelConfig(json.dumps(completed))

    def initialize(self, args: Mapping[str, str]) -> None:
        from filbert.backend.isolated.responder import Responder

        stub.log_to_triton(args["model_instance_name"])
        config = json.loads(args["model_config"])
        kind, device = args["model_instance_kind"], int(args["model_instance_device_id"])
        with _as_load_error():
            with guarding_shapes() if _has_open_dims(config) else nullcontext():
                stub.check_tensors_survive()
            instance = start_instance(_for_file_system(config), _version_folder(config), kind, device)
        self._responder = Responder(instance)
        roll_call.sign_in(args["model_name"], is_in_repository(config, _version_folder(config).parent))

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


def _has_open_dims(config: Mapping[str, Any]) -> bool:
    return any(int(dim) == -1 for declared in config["input"] for dim in declared["dims"])


@contextmanager
def _as_load_error() -> Iterator[None]:
    try:
        yield
    except FilbertError as error:
        raise pb_utils.TritonModelException(stub.for_triton(str(error))) from None
