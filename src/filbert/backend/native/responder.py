"""Between the structs of `batch.c`, and the arrays that a Batcher takes and gives."""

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
from filbert.backend.batching import Batcher, Outcome, SoundRequest, reason_for_client
from filbert.backend.contract import Tensor
from filbert.backend.counting import count_warm_ups, leave_out_lost
from filbert.backend.instance import Instance
from filbert.backend.native import structs, triton
from filbert.backend.tensors import STRING
from filbert.backend.texts import pack_texts, unpack_texts
from filbert.engines.protocol import Array
from filbert.errors import InputError

logger = logging.getLogger("filbert")

_CACHE_LINE = 64
_ALL_MEMORY = memoryview((ctypes.c_char * (1 << 62)).from_address(0)).cast("B")
"""A slice of this is the quickest way from an address to an array."""


class Responder:
    """One of Triton's instances. It owns all that `state` points to."""

    def __init__(
        self, instance: Instance, name: str, config: Mapping[str, Any], fill: Callable[[Any, int], int]
    ) -> None:
        contract = instance.contract
        self._instance, self.batcher, self._name, self._fill = instance, Batcher(instance), name, fill
        self._input, self._output = contract.input, contract.outputs[0]
        self._inputs = {tensor.name.encode(): tensor for tensor in contract.inputs}
        self._outputs = {tensor.name: tensor for tensor in contract.outputs}
        self._stream = instance.new_stream()
        self._reads_device_memory = instance.on_gpu and not contract.takes_records
        self._most_plain_rows = 0 if contract.takes_records else self.batcher.most_plain_rows
        # No request is plain until these are over, so that they all come to `_answer`.
        self._warm_ups = count_warm_ups(config)
        row_axis = (1,) if contract.has_row_axis else ()
        output = _describe(self._output, (*row_axis, *contract.response_shape(self._output)) or (1,))
        self.state = structs.Instance(
            input=_describe(self._input, (*row_axis, *self._input.row_shape)),
            output=output,
            output_shape=output.shape,
            most_plain_rows=0 if self._warm_ups else self._most_plain_rows,
            answer_plainly=structs.AnswerPlainly(self._answer_plainly),
            answer=structs.Answer(self._answer),
            card_is_lost=ctypes.addressof(instance.card_is_lost),
            has_row_axis=contract.has_row_axis,
            is_batched=int(config["max_batch_size"]) > 0,
            reads_device_memory=self._reads_device_memory,
        )
        if (tally := self.batcher.tally) is not None:
            counts, self._bounds = tally.native, tally.scores.padded_bounds
            arrays = counts.rows, counts.refused, counts.missing, counts.buckets, counts.sums, self._bounds
            sizes = len(counts.missing), self._output.row_size, tally.scores.first, tally.scores.count
            self.state.tally = structs.Tally(*(array.ctypes.data for array in arrays), tally.missing_value, *sizes)
        self._direct_call = call = instance.direct_call()
        if call is not None:
            self._scratch = np.zeros(call.scratch_bytes + _CACHE_LINE, np.uint8)
            address = self._scratch.ctypes.data
            self.state.kernel, self.state.plan, self.state.most_kernel_rows = call.function, call.plan, call.most_rows
            self.state.scratch = address + -address % _CACHE_LINE

    def _answer_plainly(self, rows_address: int, n_rows: int, out_address: int, is_answered: Any) -> None:
        self._begin()
        try:
            rows, out = _matrix_at(rows_address, n_rows, self._input), _matrix_at(out_address, n_rows, self._output)
            out[:] = self.batcher.main_output(rows).reshape(out.shape)
            self._settle()
            is_answered[0] = True
        except Exception:
            # The requests come again through `_answer`, which pins the fault on one of them.
            logger.debug("leaving the plain path", exc_info=True)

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
            self.state.most_plain_rows = 0 if self._warm_ups else self._most_plain_rows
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
                    outputs[place] = _output(self._outputs[name], values, kept)
                request.outputs, request.n_outputs = ctypes.addressof(outputs), len(outputs)
                return
            except Exception as error:
                outcome = error
        kept.append(reason := ctypes.create_string_buffer(reason_for_client(outcome).encode()))
        request.failure = ctypes.addressof(reason)
        request.failure_code = triton.INVALID_ARGUMENT if isinstance(outcome, InputError) else triton.INTERNAL


def _has_device_input(request: structs.Request) -> bool:
    return any(tensor.device != structs.ON_HOST for tensor in request.inputs[: request.n_inputs])


def _matrix_at(address: int, n_rows: int, tensor: Tensor) -> NDArray[Any]:
    memory = _ALL_MEMORY[address : address + n_rows * tensor.row_bytes]
    return np.ndarray((n_rows, tensor.row_size), DTYPES[tensor.data_type], memory)


def _describe(declared: Tensor, shape: Sequence[int]) -> structs.Tensor:
    return structs.Tensor(
        name=declared.name.encode(),
        shape=(ctypes.c_int64 * len(shape))(*shape),
        n_dims=len(shape),
        n_bytes=declared.row_bytes,
        device=structs.ON_HOST,
        data_type=triton.DATA_TYPES[declared.data_type],
    )


def _output(declared: Tensor, values: Array, kept: list[Any]) -> structs.Tensor:
    tensor = _describe(declared, values.shape)
    if values.dtype == object:
        values = pack_texts(values)
    kept.append(values := values.astype(values.dtype, order="C", copy=False))
    tensor.n_bytes = values.nbytes
    if isinstance(values, np.ndarray):
        tensor.data = values.ctypes.data
    else:
        tensor.data, tensor.device = values.data.ptr, values.device.id
    return tensor
