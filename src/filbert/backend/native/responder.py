"""Between the structs of `instance.h`, and the arrays that a Batcher takes and gives."""

import ctypes
import logging
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.backend import log
from filbert.backend.answers import DTYPES
from filbert.backend.batcher import Batcher, Outcome, SoundRequest, reason_for_client
from filbert.backend.contract import Tensor
from filbert.backend.counted_requests import count_warm_ups, leave_out_lost
from filbert.backend.instance import Instance
from filbert.backend.native import structs, triton
from filbert.backend.native.tables import InstanceTables, describe
from filbert.backend.tensors import STRING
from filbert.backend.texts import pack_texts, unpack_texts
from filbert.engines.protocol import Array
from filbert.errors import InputError

logger = logging.getLogger("filbert")

_ALL_MEMORY = memoryview((ctypes.c_char * (1 << 62)).from_address(0)).cast("B")
"""A slice of this is the quickest way from an address to an array."""


class NativeResponder:
    """One of Triton's instances. It owns all that `state` points to."""

    def __init__(
        self, instance: Instance, name: str, config: Mapping[str, Any], fill: Callable[[Any, int], int]
    ) -> None:
        contract = instance.contract
        self._instance, self.batcher, self._name, self._fill = instance, Batcher(instance), name, fill
        self._inputs = {tensor.name.encode(): tensor for tensor in contract.inputs}
        self._stream, self._tables = instance.new_stream(), InstanceTables(instance, self.batcher)
        self.state = state = self._tables.state
        state.run, state.answer = structs.Run(self._run), structs.Answer(self._answer)
        state.is_batched, self._reads_device_memory = int(config["max_batch_size"]) > 0, state.reads_device_memory
        # The library joins no request until these are over, so that they all come to `_answer`.
        self._warm_ups = count_warm_ups(config)
        state.most_rows = 0 if self._warm_ups else self._tables.most_rows

    def _run(self, number: int, is_last: bool, rows: int, n_rows: int, stride: int, out: int, is_answered: Any) -> None:
        self._begin()
        try:
            instance, question = self._instance, self._tables.questions[number]
            dtype, shape = DTYPES[instance.contract.precision], (n_rows, instance.row_width)
            if instance.contract.takes_records:
                matrices = [_array_at(rows + at * stride, shape, dtype) for at in range(self.state.n_readers)]
                answer = instance.runner.answer_read_records(question, matrices)
            elif is_last:
                answer = self.batcher.counting_unseen(instance.runner.answer, question, _array_at(rows, shape, dtype))
            else:
                answer = instance.runner.answer(question, _array_at(rows, shape, dtype))
            assert answer.nbytes == n_rows * self.state.questions[number].row_bytes
            _array_at(out, answer.shape, answer.dtype)[:] = answer
            self._settle()
            is_answered[0] = True
        except Exception:
            # The requests come again through `_answer`, which pins the fault on one of them.
            logger.debug("the joined requests failed", exc_info=True)

    def _answer(self, table: Any, count: int) -> None:
        self._begin()
        requests = [request for request in table[:count] if not request.is_answered]
        kept: list[Any] = []
        # Rows on the host need no call into CUDA, unless the engine sends them to the card.
        is_on_card = self._reads_device_memory and any(map(_has_device_input, requests))
        with self._stream.current() if is_on_card else nullcontext():
            outcomes = self.batcher.answer(read := list(map(self._read, requests)))
            for request, outcome in zip(requests, outcomes, strict=True):
                self._write(request, outcome, kept)
            if is_on_card:
                self._instance.wait_for_device()
            if self._fill(table, count):
                leave_out_lost(self.batcher, zip(read, outcomes, [each.is_counted for each in requests], strict=True))
        self._settle()

    def _begin(self) -> None:
        log.speaker.set(self._name)
        if self.batcher.tally is not None:
            self.batcher.tally.begin()

    def _settle(self) -> None:
        if self._warm_ups:
            self._warm_ups -= 1
            self.state.most_rows = 0 if self._warm_ups else self._tables.most_rows
        elif self.batcher.tally is not None:
            self.batcher.tally.settle()

    def _read(self, request: structs.Request) -> SoundRequest | Exception:
        try:
            inputs = {
                declared.name: self._array(tensor, declared)
                for tensor in request.inputs[: request.n_inputs]
                if (declared := self._inputs.get(tensor.name))
            }
            wanted = [name.decode() for name in request.wanted[: request.n_wanted]]
            parameters = [key.decode(errors="replace") for key in request.parameters[: request.n_parameters]]
            return self.batcher.read(inputs, wanted, parameters)
        except Exception as error:
            return error

    def _array(self, tensor: structs.Tensor, declared: Tensor) -> Array:
        shape, dtype, address = tensor.shape[: tensor.n_dims], DTYPES[declared.data_type], tensor.data
        if declared.data_type == STRING:
            try:
                return unpack_texts(ctypes.string_at(address, tensor.n_bytes), math.prod(shape)).reshape(shape)
            except ValueError:
                raise InputError(f"{declared.name} has shape {shape}, which its text does not fit") from None
        # Triton 2.51 passes on a shape whose size overflows.
        if math.prod(shape) * dtype.itemsize != tensor.n_bytes or math.prod(filter(None, shape)) >> 56:
            raise InputError(f"{declared.name} has shape {shape}, which its {tensor.n_bytes} bytes do not fit")
        if tensor.device == structs.ON_HOST:
            return np.ndarray(shape, dtype, _ALL_MEMORY[address : address + tensor.n_bytes].toreadonly())
        interface = {"version": 3, "shape": tuple(shape), "typestr": dtype.str, "data": (address, False)}
        return self._instance.adopt(SimpleNamespace(__cuda_array_interface__=interface))

    def _write(self, request: structs.Request, outcome: Outcome, kept: list[Any]) -> None:
        """Whatever the request now points to goes into `kept`."""
        if not isinstance(outcome, Exception):
            try:
                outputs = (structs.Tensor * len(outcome))()
                kept.append(outputs)
                for place, (name, values) in enumerate(outcome.items()):
                    outputs[place] = _output(self._instance.outputs[name], values, kept)
                request.outputs, request.n_outputs = ctypes.addressof(outputs), len(outputs)
                return
            except Exception as error:
                outcome = error
        kept.append(reason := ctypes.create_string_buffer(reason_for_client(outcome).encode()))
        request.failure = ctypes.addressof(reason)
        request.failure_code = triton.INVALID_ARGUMENT if isinstance(outcome, InputError) else triton.INTERNAL


def _has_device_input(request: structs.Request) -> bool:
    return any(tensor.device != structs.ON_HOST for tensor in request.inputs[: request.n_inputs])


def _array_at(address: int, shape: Sequence[int], dtype: np.dtype[Any]) -> NDArray[Any]:
    return np.ndarray(shape, dtype, _ALL_MEMORY[address : address + math.prod(shape) * dtype.itemsize])


def _output(declared: Tensor, values: Array, kept: list[Any]) -> structs.Tensor:
    tensor = describe(declared, values.shape)
    if values.dtype == object:
        values = pack_texts(values)
    kept.append(values := values.astype(values.dtype, order="C", copy=False))
    tensor.n_bytes = values.nbytes
    if isinstance(values, np.ndarray):
        tensor.data = values.ctypes.data
    else:
        tensor.data, tensor.device = values.data.ptr, values.device.id
    return tensor
