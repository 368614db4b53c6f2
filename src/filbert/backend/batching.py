"""Joins a batch of requests into one engine call per output, and splits the answers."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
import triton_python_backend_utils as pb_utils

from filbert.backend.config import MAX_REQUEST_BYTES, Tensor
from filbert.backend.instance import Instance
from filbert.engines.protocol import Array
from filbert.errors import FilbertError, InputError

logger = logging.getLogger("filbert")

Request = Any
Response = Any


@dataclass(slots=True)
class Job:
    """A request that has been read and found sound."""

    position: int
    rows: Array
    base_margin: Array | None
    outputs: list[str]


class Responder:
    def __init__(self, instance: Instance) -> None:
        contract = instance.contract
        self._instance, self._contract = instance, contract
        self._row_bytes = {tensor.name: tensor.row_bytes for tensor in contract.outputs}
        self._names = list(self._row_bytes)
        self._always_safe_rows = MAX_REQUEST_BYTES // (contract.input.row_bytes + sum(self._row_bytes.values()))
        self._matrix_shape = (contract.input.row_size,)
        self._is_plain = (
            len(self._names) == 1
            and contract.base_margin is None
            and contract.has_row_axis
            and contract.input.row_shape == self._matrix_shape
        )

    def respond(self, requests: list[Request]) -> list[Response]:
        if self._is_plain:
            try:
                return self._respond_plainly(requests)
            except Exception:
                # Rows in GPU memory, or a fault. The general path handles the first and pins the second on its request.
                logger.debug("leaving the plain path", exc_info=True)
        with self._instance.activate():
            return self._respond_generally(requests)

    def _respond_generally(self, requests: list[Request]) -> list[Response]:
        responses: list[Response] = [None] * len(requests)
        groups: dict[tuple[type, bool], list[Job]] = {}
        for position, request in enumerate(requests):
            try:
                job = self._read(position, request)
            except Exception as error:
                responses[position] = _failure(error)
            else:
                groups.setdefault((type(job.rows), job.base_margin is None), []).append(job)
        for jobs in groups.values():
            for job, response in zip(jobs, self._answer_or_isolate(jobs), strict=True):
                responses[job.position] = response
        return responses

    def _respond_plainly(self, requests: list[Request]) -> list[Response]:
        """Host matrices in and one output out, with the four calls into Triton per request that there must be."""
        blocks = [request.inputs()[0].as_numpy() for request in requests]
        if sum(map(len, blocks)) > self._always_safe_rows:
            raise InputError("the batch may hold a request that is too large")
        rows = _joined(blocks)
        if rows.shape[1:] != self._matrix_shape:
            raise InputError("the rows have the wrong shape")
        name, tensor, response = self._names[0], pb_utils.Tensor, pb_utils.InferenceResponse
        values, end = self._instance.answer(name, rows, None), 0
        return [response([tensor(name, values[end : (end := end + len(block))])]) for block in blocks]

    def _read(self, position: int, request: Request) -> Job:
        contract = self._contract
        given = {tensor.name(): tensor for tensor in request.inputs()}
        rows = self._matrix(given[contract.input.name], contract.input)
        base_margin = None
        if contract.base_margin is not None and contract.base_margin.name in given:
            base_margin = self._matrix(given[contract.base_margin.name], contract.base_margin)
            if len(base_margin) != len(rows):
                raise InputError(f"base_margin has {len(base_margin)} rows, but {contract.input.name} has {len(rows)}")
        outputs = list(request.requested_output_names()) or self._names
        if len(rows) > self._always_safe_rows:
            size = len(rows) * (contract.input.row_bytes + sum(self._row_bytes[name] for name in outputs))
            if size > MAX_REQUEST_BYTES:
                raise InputError(
                    f"these {len(rows)} rows and their outputs take {size} bytes; "
                    f"the limit for one request is {MAX_REQUEST_BYTES}"
                )
        return Job(position, rows, base_margin, outputs)

    def _matrix(self, tensor: Any, declared: Tensor) -> Array:
        array = tensor.as_numpy() if tensor.is_cpu() else self._instance.adopt(tensor)
        has_row_axis, shape = self._contract.has_row_axis, tuple(map(int, tensor.shape()))
        if shape != array.shape:
            raise InputError(f"{declared.name} has shape {list(shape)}, which is too large for any array")
        if shape[has_row_axis:] != declared.row_shape:
            expected = ", ".join(map(str, ["rows"] * has_row_axis + [*declared.row_shape]))
            raise InputError(f"{declared.name} has shape {list(array.shape)}; expected [{expected}]")
        return array.reshape(len(array) if has_row_axis else 1, declared.row_size)

    def _answer_or_isolate(self, jobs: list[Job]) -> list[Response]:
        """What fails together, out of memory say, is tried again one request at a time."""
        try:
            return self._answer(jobs)
        except Exception as error:
            if len(jobs) == 1:
                return [_failure(error)]
        return [self._answer_or_isolate([job])[0] for job in jobs]

    def _answer(self, jobs: list[Job]) -> list[Response]:
        tensors: dict[int, list[Any]] = {job.position: [] for job in jobs}
        for name in self._names:
            if not (askers := [job for job in jobs if name in job.outputs]):
                continue
            base_margin = None if askers[0].base_margin is None else _joined([job.base_margin for job in askers])
            values, end = self._instance.answer(name, _joined([job.rows for job in askers]), base_margin), 0
            for job in askers:
                part = values[end : (end := end + len(job.rows))]
                if not self._contract.has_row_axis:
                    part = part.reshape(part.shape[1:] or (1,))
                tensors[job.position].append(_tensor(name, part))
        return [pb_utils.InferenceResponse(parts) for parts in tensors.values()]


def _joined(blocks: list[Array]) -> Array:
    """NumPy hands the call to CuPy for CuPy's arrays, so device blocks are joined on the device."""
    return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)


def _tensor(name: str, values: Array) -> Any:
    if isinstance(values, np.ndarray):
        # Not by DLPack, which is slower for host arrays and kills some stubs.
        return pb_utils.Tensor(name, values)
    return pb_utils.Tensor.from_dlpack(name, values)


def _failure(error: Exception) -> Response:
    if not isinstance(error, FilbertError | MemoryError):
        logger.error("a request failed", exc_info=error)
    message = f"out of memory: {error}" if isinstance(error, MemoryError) else str(error)
    code = pb_utils.TritonError.INVALID_ARG if isinstance(error, InputError) else pb_utils.TritonError.INTERNAL
    return pb_utils.InferenceResponse([], pb_utils.TritonError(message, code))
