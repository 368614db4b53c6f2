"""Between the requests and responses of Triton's Python module, and the arrays that a Batcher takes and gives."""

import json
import logging
import time
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import triton_python_backend_utils as pb_utils

from filbert.backend.batcher import Batcher, Outcome, SoundRequest, reason_for_client
from filbert.backend.counted_requests import count_warm_ups, leave_out_lost
from filbert.backend.instance import Instance
from filbert.backend.isolated.stub import TensorMaker
from filbert.backend.listing import CLASS_INDEXES
from filbert.engines.protocol import Array
from filbert.errors import InputError

logger = logging.getLogger("filbert")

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
        self._began = self._last_took = 0.0

    def respond(self, requests: list[Request]) -> list[Response]:
        may_ask = self._instance.contract.may_ask_for_classes
        if self.batcher.is_plain and not (may_ask and any(CLASS_INDEXES in each.parameters() for each in requests)):
            try:
                return self._respond_plainly(requests)
            except Exception:
                # Rows in GPU memory, or a fault. The general path handles the first and pins the second on its request.
                logger.debug("leaving the plain path", exc_info=True)
        self._begin()
        with self._stream.current():
            outcomes = self.batcher.answer(read := list(map(self._read, requests)))
            responses = list(map(self._response, outcomes))
            self._count(
                requests, zip(read, outcomes, strict=True), sum(isinstance(each, Exception) for each in outcomes)
            )
        return responses

    def _begin(self) -> None:
        self._began = time.monotonic()
        if self.batcher.tally is not None:
            self.batcher.tally.begin()

    def _count(
        self, requests: list[Request], batch: Iterable[tuple[SoundRequest | Exception, Outcome]], n_refused: int
    ) -> None:
        if (tally := self.batcher.tally) is None:
            return
        waited, self._last_took = self._queue_delay + self._last_took, time.monotonic() - self._began
        if self._warm_ups:
            self._warm_ups -= 1
            return
        if waited + self._last_took > ASKING_SECONDS * len(requests):
            arrivals = [not request.is_cancelled() for request in requests]
            if not all(arrivals):
                leave_out_lost(self.batcher, [(*pair, arrives) for pair, arrives in zip(batch, arrivals, strict=True)])
        tally.settle(n_refused)

    def _respond_plainly(self, requests: list[Request]) -> list[Response]:
        """With just the four calls into Triton per request that there must be."""
        self._begin()
        blocks = [request.inputs()[0].as_numpy() for request in requests]
        parts = list(self.batcher.answer_plainly(blocks))
        name, tensor, response = self.batcher.output_names[0], self._new_tensor, pb_utils.InferenceResponse
        responses = [response([tensor(name, part)]) for part in parts]
        batch = ((SoundRequest(rows, None, [name]), {name: part}) for rows, part in zip(blocks, parts, strict=True))
        self._count(requests, batch, 0)
        return responses

    def _read(self, request: Request) -> SoundRequest | Exception:
        try:
            inputs = {tensor.name(): self._array(tensor) for tensor in request.inputs()}
            parameters = json.loads(request.parameters() or "{}")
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
            outputs = self._instance.outputs
            return pb_utils.InferenceResponse([self._tensor(outputs[key].name, part) for key, part in outcome.items()])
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
