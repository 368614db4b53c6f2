"""Between the requests and responses of Triton's Python module, and the arrays that a Batcher takes and gives."""

import json
import time
from collections.abc import Mapping
from typing import Any

import numpy as np
import triton_python_backend_utils as pb_utils

from filbert.backend.batcher import Batcher, Outcome, SoundRequest, reason_for_client
from filbert.backend.counted_requests import count_warm_ups, leave_out_lost
from filbert.backend.instance import Instance
from filbert.backend.isolated.stub import TensorMaker
from filbert.engines.protocol import Array
from filbert.errors import InputError

Request = Any
Response = Any

ASKING_SECONDS = 0.002
"""Asking whether a request was cancelled costs a message to the server. So a batch's are asked about only if it may
have been in the server this long for each of them."""


class IsolatedResponder:
    def __init__(self, instance: Instance, config: Mapping[str, Any], new_tensor: TensorMaker) -> None:
        self._instance, self.batcher, self._new_tensor = instance, Batcher(instance), new_tensor
        self._stream = instance.new_stream()
        self._warm_ups = count_warm_ups(config)
        self._queue_delay = int(config.get("dynamic_batching", {}).get("max_queue_delay_microseconds", 0)) / 1e6
        self._last_took = 0.0

    def respond(self, requests: list[Request]) -> list[Response]:
        began, tally = time.monotonic(), self.batcher.tally
        if tally is not None:
            tally.begin()
        with self._stream.current():
            outcomes = self.batcher.answer(read := list(map(self._read, requests)))
            responses = list(map(self._response, outcomes))
            waited, self._last_took = self._queue_delay + self._last_took, time.monotonic() - began
            if self._warm_ups:
                self._warm_ups -= 1
            elif tally is not None:
                is_asked = waited + self._last_took > ASKING_SECONDS * len(requests)
                if is_asked and not all(arrivals := [not request.is_cancelled() for request in requests]):
                    leave_out_lost(self.batcher, zip(read, outcomes, arrivals, strict=True))
                tally.settle(sum(isinstance(each, Exception) for each in outcomes))
        return responses

    def _read(self, request: Request) -> SoundRequest | Exception:
        try:
            inputs = {tensor.name(): self._array(tensor) for tensor in request.inputs()}
            parameters = json.loads(request.parameters() or "{}") if self._instance.contract.takes_records else ()
            return self.batcher.read(inputs, list(request.requested_output_names()), parameters)
        except Exception as error:
            return error

    def _array(self, tensor: Any) -> Array:
        if not tensor.is_cpu() and self._instance.contract.takes_records:
            raise InputError(f"{tensor.name()} is in GPU memory; remove the parameter FORCE_CPU_ONLY_INPUT_TENSORS")
        array, shape = tensor.as_numpy() if tensor.is_cpu() else self._instance.adopt(tensor), tensor.shape()
        # `shape_guard` gives an empty array for these.
        if tuple(shape) != array.shape:
            raise InputError(f"{tensor.name()} has shape {list(map(int, shape))}, which is too large for any array")
        return array

    def _response(self, outcome: Outcome) -> Response:
        if isinstance(outcome, Exception):
            return _failure(outcome)
        try:
            return pb_utils.InferenceResponse([self._tensor(name, values) for name, values in outcome.items()])
        except Exception as error:
            return _failure(error)

    def _tensor(self, name: str, values: Array) -> Any:
        if isinstance(values, np.ndarray):
            # Not by DLPack, which is slower for host arrays and kills some stubs.
            return self._new_tensor(name, values)
        return pb_utils.Tensor.from_dlpack(name, values)


def _failure(error: Exception) -> Response:
    code = pb_utils.TritonError.INVALID_ARG if isinstance(error, InputError) else pb_utils.TritonError.INTERNAL
    return pb_utils.InferenceResponse([], pb_utils.TritonError(reason_for_client(error), code))
