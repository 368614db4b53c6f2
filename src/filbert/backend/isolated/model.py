"""The class that Triton's Python backend drives, once per instance of each `backend: "fil"` model."""

import json
import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import triton_python_backend_utils as pb_utils

from filbert.backend import log, roll_call
from filbert.backend.instance_groups import Slot
from filbert.backend.isolated import stub
from filbert.backend.isolated.series import SharedSeries
from filbert.backend.metrics import Publisher, Report, model_labels
from filbert.backend.model_version import Version
from filbert.backend.parameters import parameter_texts
from filbert.errors import FilbertError

logger = logging.getLogger("filbert")

PUBLISHING_SECONDS = 1.0
"""Each series that has changed costs a message to the server."""


class TritonPythonModel:
    @staticmethod
    def auto_complete_config(triton_config: Any) -> Any:
        # Each instance reads the model and checks the config for itself, and logs what there is to say.
        logger.addHandler(logging.NullHandler())
        config = triton_config.as_dict()
        with _as_load_error():
            completed = _version(config).completed_config(_for_file_system(config))
        completed["default_model_filename"] = config.get("default_model_filename", "")
        return pb_utils.ModelConfig(json.dumps(completed))

    def initialize(self, args: Mapping[str, str]) -> None:
        from filbert.backend.isolated.responder import IsolatedResponder

        log.log_to_server(pb_utils.Logger.log_info, pb_utils.Logger.log_warn, pb_utils.Logger.log_error)
        log.speaker.set(args["model_instance_name"])
        config = json.loads(args["model_config"])
        slot = Slot(args["model_instance_name"], args["model_instance_kind"], int(args["model_instance_device_id"]))
        with _as_load_error():
            new_tensor = stub.choose_tensor_maker(_has_open_dims(config))
            version = _version(config)
            instance = version.start_instance(_for_file_system(config), slot)
        if (
            instance.on_gpu
            and not instance.record_reader
            and "FORCE_CPU_ONLY_INPUT_TENSORS" not in parameter_texts(config)
        ):
            logger.info('to read CUDA shared memory in place, set the parameter FORCE_CPU_ONLY_INPUT_TENSORS to "no"')
        self._card_is_lost = instance.card_is_lost
        self._responder = IsolatedResponder(instance, config, new_tensor)
        self._report = None
        if (tally := self._responder.batcher.tally) is not None:
            labels = model_labels(args["model_name"], _version_folder(config), os.getppid())
            self._series = SharedSeries(labels)
            self._report = Report(tally, instance.model, labels, self._series.new)
            _publisher().add(self._report)
        self._entry = version.sign_in(config, slot, is_worker=True)

    def execute(self, requests: list[Any]) -> list[Any]:
        return self._responder.respond(requests)

    def is_ready(self) -> bool:
        """Triton 2.51 does not ask."""
        return not self._card_is_lost.value

    def finalize(self) -> None:
        roll_call.sign_out(self._entry)
        if self._report is not None:
            _publisher().remove(self._report)
            # Triton wants each series gone before its family.
            self._report = None
            self._series.close()


@cache
def _publisher() -> Publisher:
    return Publisher(PUBLISHING_SECONDS)


def _version(config: Mapping[str, Any]) -> Version:
    return Version(_version_folder(config), os.getppid())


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
        raise pb_utils.TritonModelException(log.for_triton(str(error))) from None
