"""A stand-in for Triton's module and for the server that drives it, for what a real server cannot show quickly."""

import json
import logging
import sys
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
from google.protobuf import json_format, text_format
from tritonclient.grpc.model_config_pb2 import ModelConfig as ConfigMessage

log = []
metrics = {}
model_dir = None
Logger = SimpleNamespace(log_info=log.append, log_warn=log.append, log_error=log.append)


class TritonModelException(Exception):
    pass


@dataclass
class TritonError:
    message: str
    code: str
    INVALID_ARG = "INVALID_ARG"
    INTERNAL = "INTERNAL"


class Tensor:
    """Like the real one, it takes and gives only NumPy arrays, except through DLPack."""

    def __init__(self, name, array):
        assert isinstance(array, np.ndarray)
        self._name, self.array = name, array

    @classmethod
    def from_dlpack(cls, name, source):
        assert not isinstance(source, np.ndarray)
        tensor = cls.__new__(cls)
        tensor._name, tensor.array = name, source.array if isinstance(source, Tensor) else source
        assert tensor.array.flags.c_contiguous
        return tensor

    def to_dlpack(self):
        return self

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def name(self):
        return self._name

    def shape(self):
        return list(self.array.shape)

    def is_cpu(self):
        return isinstance(self.array, np.ndarray)

    def as_numpy(self):
        if not self.is_cpu():
            raise TritonModelException("Tensor is stored in GPU and cannot be converted to NumPy.")
        return self.array


class InferenceResponse:
    def __init__(self, output_tensors, error=None):
        self.outputs, self.error = {tensor.name(): tensor.array for tensor in output_tensors}, error


class MetricFamily:
    COUNTER, GAUGE = range(2)

    def __init__(self, name, description, kind):
        self._name, self._kind = name, kind

    def Metric(self, labels):
        def increment(amount):
            assert amount > 0 or self._kind == self.GAUGE
            series[key] += amount

        series, key = (
            metrics,
            (self._name, *(value for name, value in labels.items() if name not in ("model", "version"))),
        )
        series[key] = 0
        return SimpleNamespace(increment=increment)


class ModelConfig:
    def __init__(self, text):
        self._config = json.loads(text)

    def as_dict(self):
        return self._config


def get_model_dir():
    return model_dir


class Request:
    def __init__(self, rows, *outputs, name="input__0", parameters=None, **other_inputs):
        self._outputs, self._parameters = set(outputs), json.dumps(parameters or {})
        self._inputs = [
            (Tensor if isinstance(array, np.ndarray) else Tensor.from_dlpack)(name, array)
            for name, array in (other_inputs | {name: rows}).items()
            if array is not None
        ]
        # The server hands a tensor over only once it is filled.
        for tensor in self._inputs:
            if not tensor.is_cpu():
                with tensor.array.device as card:
                    card.synchronize()

    def is_cancelled(self):
        return False

    def inputs(self):
        return self._inputs

    def parameters(self):
        return self._parameters

    def requested_output_names(self):
        return self._outputs


def parse_config(text):
    return json_format.MessageToDict(text_format.Parse(text, ConfigMessage()), preserving_proto_field_name=True)


class Served:
    """A model folder, loaded the way Triton loads it."""

    def __init__(self, folder, kind="CPU", device=0):
        global model_dir, metrics
        self._metrics = metrics = {}
        sys.modules["triton_python_backend_utils"] = sys.modules[__name__]
        from filbert.backend.isolated.model import TritonPythonModel

        config = {"name": folder.name, "max_batch_size": 0} | parse_config((folder / "config.pbtxt").read_text())
        model_dir = str((folder / "1" / config.get("default_model_filename", "model.py")).parent)
        log.clear()
        logger = logging.getLogger("filbert")
        before = list(logger.handlers), logger.propagate, logger.level
        try:
            self.config = TritonPythonModel.auto_complete_config(ModelConfig(json.dumps(config))).as_dict()
            self.backend = TritonPythonModel()
            self.backend.initialize(
                {
                    "model_config": json.dumps(self.config),
                    "model_name": folder.name,
                    "model_version": "1",
                    "model_instance_name": f"{folder.name}_0" + "_0" * ("instance_group" in config),
                    "model_instance_kind": kind,
                    "model_instance_device_id": str(device),
                }
            )
        finally:
            logger.handlers, logger.propagate = before[:2]
            logger.setLevel(before[2])
        self.log = "\n".join(log)

    def execute(self, *requests):
        return self.backend.execute(list(requests))

    def final_metrics(self):
        """By each series' name and its own labels."""
        self.backend.finalize()
        return self._metrics

    def infer(self, rows, output="output__0", **inputs):
        (response,) = self.execute(Request(rows, output, **inputs))
        assert response.error is None, response.error
        return response.outputs[output]
