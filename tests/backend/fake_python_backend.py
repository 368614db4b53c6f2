"""A stand-in for the module of Triton's Python backend, which drives the isolated host."""

import json
import sys
from collections import namedtuple
from types import SimpleNamespace

import numpy as np

from tests.backend import fake_triton
from tests.backend.fake_triton import TritonModelException

metrics = {}
model_dir = None
Logger = None


class TritonError(namedtuple("TritonError", "message code")):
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
        return SimpleNamespace(increment=increment, set=lambda value: series.update({key: value}))


class ModelConfig:
    def __init__(self, text):
        self._config = json.loads(text)

    def as_dict(self):
        return self._config


def get_model_dir():
    return model_dir


class InferenceRequest:
    def __init__(self, request):
        self._request = request
        self._inputs = [
            (Tensor if isinstance(array, np.ndarray) else Tensor.from_dlpack)(name, array)
            for name, array in request.inputs.items()
        ]

    def is_cancelled(self):
        return self._request.is_cancelled

    def inputs(self):
        return self._inputs

    def parameters(self):
        return json.dumps(self._request.parameters)

    def requested_output_names(self):
        return set(self._request.outputs)


class Isolated(fake_triton.Served):
    def _load(self, folder, kind, device):
        global model_dir, metrics, Logger
        metrics, write = self.metrics, self.lines.append
        Logger = SimpleNamespace(log_info=write, log_warn=write, log_error=write)
        sys.modules["triton_python_backend_utils"] = sys.modules[__name__]
        from filbert.backend.isolated.model import TritonPythonModel

        model_dir = str((folder / "1" / self.config.get("default_model_filename", "model.py")).parent)
        self.config = TritonPythonModel.auto_complete_config(ModelConfig(json.dumps(self.config))).as_dict()
        self._backend = TritonPythonModel()
        self._backend.initialize(
            {
                "model_config": json.dumps(self.config),
                "model_name": folder.name,
                "model_version": "1",
                "model_instance_name": self._instance_name,
                "model_instance_kind": kind,
                "model_instance_device_id": str(device),
            }
        )

    def _unload(self):
        self._backend.finalize()

    def execute(self, *requests):
        return self._backend.execute(list(map(InferenceRequest, requests)))
