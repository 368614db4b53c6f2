"""Joins a batch of requests into one engine call per output, and splits the answers. It knows no host."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np

from filbert.backend.config import MAX_REQUEST_BYTES, Tensor
from filbert.backend.instance import Instance
from filbert.backend.log import for_triton
from filbert.engines.protocol import Array
from filbert.errors import FilbertError, InputError

logger = logging.getLogger("filbert")

Outcome = dict[str, Array] | Exception
"""A request's output tensors by name, or why it has none."""


@dataclass(slots=True, eq=False)
class SoundRequest:
    rows: Array
    base_margin: Array | None
    outputs: Sequence[str]


class Batcher:
    def __init__(self, instance: Instance) -> None:
        contract = instance.contract
        self._instance, self._contract = instance, contract
        self._row_bytes = {tensor.name: tensor.row_bytes for tensor in contract.outputs}
        self.output_names = list(self._row_bytes)
        self.most_plain_rows = MAX_REQUEST_BYTES // (contract.input.row_bytes + sum(self._row_bytes.values()))
        """So many rows are within the limit, whichever outputs are asked for."""
        self._matrix_shape = (contract.input.row_size,)
        self.is_plain = (
            len(self.output_names) == 1
            and contract.base_margin is None
            and contract.has_row_axis
            and contract.input.row_shape == self._matrix_shape
        )
        """Whether every sound request is one matrix in and one tensor out."""

    def answer_plainly(self, blocks: list[Array]) -> Iterator[Array]:
        """Each block's share of the one output. It checks the batch as a whole, so an error names no request."""
        rows = _joined(blocks)
        if len(rows) > self.most_plain_rows or rows.shape[1:] != self._matrix_shape:
            raise InputError("the batch may hold a request that is too large, or has the wrong shape")
        return _split(self._instance.answer(self.output_names[0], rows, None), blocks)

    def read(self, inputs: Mapping[str, Array], outputs: Sequence[str]) -> SoundRequest:
        """Raises unless the tensors, and the outputs asked for, make a sound request. No outputs means all."""
        contract, outputs = self._contract, outputs or self.output_names
        rows, base_margin = self._matrix(inputs[contract.input.name], contract.input), None
        if contract.base_margin is not None and contract.base_margin.name in inputs:
            base_margin = self._matrix(inputs[contract.base_margin.name], contract.base_margin)
            if len(base_margin) != len(rows):
                raise InputError(f"base_margin has {len(base_margin)} rows, but {contract.input.name} has {len(rows)}")
        if len(rows) > self.most_plain_rows:
            size = len(rows) * (contract.input.row_bytes + sum(self._row_bytes[name] for name in outputs))
            if size > MAX_REQUEST_BYTES:
                raise InputError(
                    f"these {len(rows)} rows and their outputs take {size} bytes; "
                    f"the limit for one request is {MAX_REQUEST_BYTES}"
                )
        return SoundRequest(rows, base_margin, outputs)

    def answer(self, requests: Sequence[SoundRequest | Exception]) -> list[Outcome]:
        """A request that could not be read keeps its error."""
        groups: dict[tuple[type, bool], list[SoundRequest]] = {}
        for request in requests:
            if isinstance(request, SoundRequest):
                groups.setdefault((type(request.rows), request.base_margin is None), []).append(request)
        outcomes: dict[SoundRequest, Outcome] = {}
        for group in groups.values():
            outcomes.update(zip(group, self._answer_or_isolate(group), strict=True))
        return [outcomes[request] if isinstance(request, SoundRequest) else request for request in requests]

    def _matrix(self, array: Array, declared: Tensor) -> Array:
        has_row_axis = self._contract.has_row_axis
        if array.shape[has_row_axis:] != declared.row_shape:
            expected = ", ".join(map(str, ["rows"] * has_row_axis + [*declared.row_shape]))
            raise InputError(f"{declared.name} has shape {list(array.shape)}; expected [{expected}]")
        return array.reshape(len(array) if has_row_axis else 1, declared.row_size)

    def _answer_or_isolate(self, requests: list[SoundRequest]) -> Sequence[Outcome]:
        """What fails together, out of memory say, is tried again one request at a time."""
        try:
            return self._answer_together(requests)
        except Exception as error:
            if len(requests) == 1:
                return [error]
        return [self._answer_or_isolate([request])[0] for request in requests]

    def _answer_together(self, requests: list[SoundRequest]) -> list[dict[str, Array]]:
        tensors: dict[SoundRequest, dict[str, Array]] = {request: {} for request in requests}
        for name in self.output_names:
            if not (askers := [request for request in requests if name in request.outputs]):
                continue
            blocks, margins = [asker.rows for asker in askers], [asker.base_margin for asker in askers]
            values = self._instance.answer(name, _joined(blocks), None if margins[0] is None else _joined(margins))
            for asker, part in zip(askers, _split(values, blocks), strict=True):
                tensors[asker][name] = part if self._contract.has_row_axis else part.reshape(part.shape[1:] or (1,))
        return list(tensors.values())


def reason_for_client(error: Exception) -> str:
    """An error that filbert did not raise on purpose is logged too, with its stack."""
    if not isinstance(error, FilbertError | MemoryError):
        logger.error("a request failed", exc_info=error)
    return for_triton(f"out of memory: {error}" if isinstance(error, MemoryError) else str(error))


def _joined(blocks: list[Array]) -> Array:
    """NumPy hands the call to CuPy for CuPy's arrays, so device blocks are joined on the device."""
    return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)


def _split(values: Array, blocks: list[Array]) -> Iterator[Array]:
    bounds = accumulate(map(len, blocks), initial=0)
    return (values[start:stop] for start, stop in pairwise(bounds))
