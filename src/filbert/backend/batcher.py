"""Joins a batch of requests into one engine call per output, and splits the answers. It knows no host."""

import logging
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from filbert.backend.contract import MAX_REQUEST_BYTES, Tensor
from filbert.backend.instance import Instance
from filbert.backend.listing import CLASS_INDEXES
from filbert.backend.log import for_triton
from filbert.backend.tally import Tally
from filbert.engines.protocol import Array
from filbert.errors import FilbertError, InputError
from filbert.model.categories import UNSEEN_COUNTS

logger = logging.getLogger("filbert")

Outcome = dict[str, Array] | Exception
"""A request's output tensors by name, or why it has none."""


@dataclass(slots=True, eq=False)
class SoundRequest:
    rows: Array
    """A matrix, or a list of records."""
    base_margin: Array | None
    outputs: Sequence[str]


class Batcher:
    def __init__(self, instance: Instance) -> None:
        contract = instance.contract
        self._instance, self._contract = instance, contract
        self._inputs = {tensor.name: tensor for tensor in contract.inputs}
        self._row_bytes = {tensor.name: tensor.row_bytes for tensor in contract.outputs}
        self.output_names = list(self._row_bytes)
        self.most_rows = MAX_REQUEST_BYTES // (contract.input_row_bytes + sum(self._row_bytes.values()))
        """So many rows are within the limit, whichever outputs are asked for."""
        self._matrix_shape = (contract.input.row_size,)
        self.is_plain = (
            len(self.output_names) == 1
            and len(self._inputs) == 1
            and not contract.takes_records
            and contract.has_row_axis
            and contract.input.row_shape == self._matrix_shape
        )
        """Whether every sound request is one matrix in and one tensor out."""
        self.tally = None if instance.scores is None else Tally(instance.model, instance.scores)
        features = instance.model.features
        looks_up = bool(features.coders) and (contract.takes_records or features.looks_up_matrices)
        self.counts_unseen = looks_up and self.tally is not None

    def answer_plainly(self, blocks: list[Array]) -> Iterator[Array]:
        """Each block's share of the one output. It checks the batch as a whole, so an error names no request."""
        rows = _joined(blocks)
        if len(rows) > self.most_rows or rows.shape[1:] != self._matrix_shape:
            raise InputError("the batch may hold a request that is too large, or has the wrong shape")
        values = self.counting_unseen(self._instance.answer, self.output_names[0], rows, None)
        if self.tally is not None:
            self.tally.add(rows, values)
        return _split(values, blocks)

    def counting_unseen(self, answer: Callable[..., Array], *arguments: Any) -> Array:
        """Of the tally, this adds only the unseen cells."""
        unseen: Counter[int] | None = Counter() if self.counts_unseen else None
        values = _counting(unseen, answer, *arguments)
        if unseen and self.tally is not None:
            self.tally.add_unseen(unseen)
        return values

    def read(
        self, inputs: Mapping[str, Array], outputs: Sequence[str], parameters: Collection[str] = ()
    ) -> SoundRequest:
        """Raises unless the tensors, and the outputs asked for, make a sound request. No outputs means all."""
        contract, outputs, base_margin = self._contract, outputs or self.output_names, None
        if (reader := self._instance.record_reader) is None:
            rows = self._matrix(inputs[contract.input.name], contract.input)
            self._check_size(len(rows), outputs)
        else:
            declared = ((self._inputs.get(name), array) for name, array in inputs.items())
            columns = {
                tensor.name: self._matrix(array, tensor).ravel().tolist()
                for tensor, array in declared
                if tensor is not None and tensor is not contract.base_margin
            }
            self._check_size(max(map(len, columns.values()), default=0), outputs)
            rows = reader.read(columns, parameters)
        if contract.base_margin is not None and contract.base_margin.name in inputs:
            base_margin = self._matrix(inputs[contract.base_margin.name], contract.base_margin)
            if len(base_margin) != len(rows):
                raise InputError(f"base_margin has {len(base_margin)} rows, but {contract.input.name} has {len(rows)}")
        if contract.may_ask_for_classes and CLASS_INDEXES in parameters:
            outputs = [*outputs, CLASS_INDEXES]
        return SoundRequest(rows, base_margin, outputs)

    def answer(self, requests: Sequence[SoundRequest | Exception]) -> list[Outcome]:
        """A request that could not be read keeps its error."""
        groups: dict[tuple[Any, ...], list[SoundRequest]] = {}
        for request in requests:
            if isinstance(request, SoundRequest):
                # Unseen cells are counted as one output is computed, which must then be for all of the group.
                asked = frozenset(request.outputs) if self.counts_unseen else None
                groups.setdefault((type(request.rows), request.base_margin is None, asked), []).append(request)
        outcomes: dict[SoundRequest, Outcome] = {}
        for group in groups.values():
            outcomes.update(zip(group, self._answer_or_isolate(group), strict=True))
        return [outcomes[request] if isinstance(request, SoundRequest) else request for request in requests]

    def _check_size(self, n_rows: int, outputs: Sequence[str]) -> None:
        if n_rows > self.most_rows:
            size = n_rows * (self._contract.input_row_bytes + sum(self._row_bytes[name] for name in outputs))
            if size > MAX_REQUEST_BYTES:
                raise InputError(
                    f"these {n_rows} rows and their outputs take {size} bytes; "
                    f"the limit for one request is {MAX_REQUEST_BYTES}"
                )

    def _matrix(self, array: Array, declared: Tensor) -> Array:
        has_row_axis = self._contract.has_row_axis
        if array.shape[has_row_axis:] != declared.row_shape:
            expected = ", ".join(map(str, ["rows"] * has_row_axis + [*declared.row_shape]))
            raise InputError(f"{declared.name} has shape {list(array.shape)}; expected [{expected}]")
        return array.reshape(len(array) if has_row_axis else 1, declared.row_size)

    def _answer_or_isolate(self, requests: list[SoundRequest]) -> Sequence[Outcome]:
        """What fails together, for one bad cell say, is tried again in halves."""
        try:
            return self._answer_together(requests)
        except Exception as error:
            if len(requests) == 1:
                return [error]
        half = len(requests) // 2
        return [*self._answer_or_isolate(requests[:half]), *self._answer_or_isolate(requests[half:])]

    def _answer_together(self, requests: list[SoundRequest]) -> list[dict[str, Array]]:
        tensors: dict[SoundRequest, dict[str, Array]] = {request: {} for request in requests}
        unseen: Counter[int] | None = Counter() if self.counts_unseen else None
        joined: dict[tuple[SoundRequest, ...], tuple[Array, Array | None, dict[str, Any]]] = {}
        answered: dict[str, Array] = {}
        for name in self._instance.outputs:
            if not (askers := tuple(request for request in requests if name in request.outputs)):
                continue
            blocks, margins = [asker.rows for asker in askers], [asker.base_margin for asker in askers]
            if askers not in joined:
                joined[askers] = _joined(blocks), None if margins[0] is None else _joined(margins), {}
            answered[name] = _counting(None if answered else unseen, self._instance.answer, name, *joined[askers])
            for asker, part in zip(askers, _split(answered[name], blocks), strict=True):
                tensors[asker][name] = part if self._contract.has_row_axis else part.reshape(part.shape[1:] or (1,))
        if self.tally is not None:
            if unseen:
                self.tally.add_unseen(unseen)
            whole = joined.get(tuple(requests))
            rows = _joined([request.rows for request in requests]) if whole is None else whole[0]
            self.tally.add(rows, answered.get(self.output_names[0]))
        return list(tensors.values())


def reason_for_client(error: Exception) -> str:
    """An error that filbert did not raise on purpose is logged too, with its stack."""
    if not isinstance(error, FilbertError | MemoryError):
        logger.error("a request failed", exc_info=error)
    return for_triton(f"out of memory: {error}" if isinstance(error, MemoryError) else str(error))


def _counting(unseen: Counter[int] | None, answer: Callable[..., Array], *arguments: Any) -> Array:
    if unseen is None:
        return answer(*arguments)
    token = UNSEEN_COUNTS.set(unseen)
    try:
        return answer(*arguments)
    finally:
        UNSEEN_COUNTS.reset(token)


def _joined(blocks: list[Array]) -> Array:
    """NumPy hands the call to CuPy for CuPy's arrays, so device blocks are joined on the device."""
    if len(blocks) == 1:
        return blocks[0]
    return [record for block in blocks for record in block] if isinstance(blocks[0], list) else np.concatenate(blocks)


def _split(values: Array, blocks: list[Array]) -> Iterator[Array]:
    bounds = accumulate(map(len, blocks), initial=0)
    return (values[start:stop] for start, stop in pairwise(bounds))
