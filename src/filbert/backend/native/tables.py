"""Fills the structs of `instance.h` for one of Triton's instances."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from filbert.backend.answers import DTYPES, Extract
from filbert.backend.batcher import Batcher
from filbert.backend.contract import Tensor
from filbert.backend.instance import Instance
from filbert.backend.listing import CLASS_INDEXES
from filbert.backend.native import structs, triton
from filbert.backend.native.record_format import record_format
from filbert.backend.native.watched_columns import watched_columns
from filbert.backend.records import MAX_TEXT_BYTES
from filbert.backend.texts import pack_texts
from filbert.engines.cpu.native.library import runtime
from filbert.engines.cpu.plans import aligned_zeros
from filbert.engines.gpu.launcher import Launcher
from filbert.engines.placement import device_of

_MOST_RECORD_CELLS = 1 << 25
"""Of one batch, which is read whole. Python reads more a block at a time."""


class InstanceTables:
    """It owns all that `state` points to."""

    def __init__(self, instance: Instance, batcher: Batcher) -> None:
        contract, extracts, self._kept = instance.contract, instance.predictor.extracts, list[Any]()
        self._row_axis = (1,) if contract.has_row_axis else ()
        self.questions = list(dict.fromkeys(extract.question for extract in extracts.values()))
        widths = {extract.question: extract.answer_width for extract in extracts.values()}
        outputs = instance.outputs.items()
        n_columns, runner = instance.model.features.n_inputs, instance.runner
        self.state = state = structs.Instance(
            input=describe(contract.input, (*self._row_axis, *contract.input.row_shape)),
            most_text_bytes=MAX_TEXT_BYTES,
            n_readers=runner.n_readers,
            row_bytes=instance.row_width * DTYPES[contract.precision].itemsize,
            questions=(structs.Question * len(widths))(*(self._question(instance, *pair) for pair in widths.items())),
            extracts=(structs.Extract * len(extracts))(*(self._extract(t, extracts[key]) for key, t in outputs)),
            n_extracts=len(extracts),
            asks_for_last=CLASS_INDEXES.encode() if contract.may_ask_for_classes else None,
            card_is_lost=ctypes.addressof(instance.card_is_lost),
            has_row_axis=contract.has_row_axis,
            reads_device_memory=instance.on_gpu and not contract.takes_records,
            run_counts_unseen=batcher.counts_unseen and not contract.takes_records,
        )
        self.most_rows = 0 if contract.takes_records else batcher.most_rows
        if runner.cpu is not None:
            # A runner that falls back to another engine lets go of these tables.
            self._kept.append(runner.cpu)
            state.read_records, state.find_key, state.run_plan, state.run_on_card = runtime().functions()
            reader = instance.record_reader
            if reader and runner.cpu.schema and (packed := record_format(reader, runner.cpu.schema)):
                self._kept.append(packed)
                state.format = packed.words.ctypes.data
                self.most_rows = min(batcher.most_rows, _MOST_RECORD_CELLS // (instance.row_width * runner.n_readers))
        if on_card := [
            at for at, each in enumerate(state.extracts[: len(extracts)]) if state.questions[each.question].card_plan
        ]:
            card: Any = device_of(runner.engine).card
            self._kept.append(launcher := Launcher(card))
            # The class indexes go by the main output's name, so their buffers could not be told apart.
            state.card_extracts = sum(1 << at for at in on_card if list(instance.outputs)[at] != CLASS_INDEXES)
            state.lane, state.card = launcher.address, card.id
        if (tally := batcher.tally) is not None:
            counts, scores = tally.native, tally.scores
            arrays = counts.rows, counts.refused, counts.missing, counts.unseen, counts.buckets, counts.sums
            sizes = n_columns, contract.outputs[0].row_size, scores.first, scores.count
            state.tally = structs.Tally(*map(self._keep, (*arrays, scores.padded_bounds)), tally.missing_value, *sizes)
            self._kept.append(watched := watched_columns(instance, tally.watched))
            state.tally.watched, state.tally.n_watched = ctypes.addressof(watched), len(watched)
            state.tally.bins = self._keep(counts.bins)

    def _question(self, instance: Instance, question: Any, width: int) -> structs.Question:
        described = structs.Question(row_bytes=width * question.gives.itemsize)
        if native := instance.native_program(question):
            described.plan, described.most_rows = native.address, native.most_rows
            described.scratch = self._keep(aligned_zeros(native.scratch_bytes))
        if plan := instance.card_plan(question):
            described.card_plan = plan.address
            described.fewest_host_rows, described.most_host_rows = plan.fewest_host_rows, plan.most_host_rows
        self._kept += native, plan
        return described

    def _extract(self, tensor: Tensor, extract: Extract) -> structs.Extract:
        assert extract.question.gives is not None
        row, size = describe(tensor, (*self._row_axis, *extract.row_shape) or (1,)), extract.question.gives.itemsize
        columns, number = range(extract.answer_width)[extract.columns], self.questions.index(extract.question)
        described = structs.Extract(row, row.shape, number, columns.start * size, len(columns) * size)
        if extract.texts is not None:
            # Columns that share their texts, as reasons do, share them here too.
            lists = {id(own): [own[-1], *own] for own in extract.texts}
            firsts = dict(zip(lists, np.cumsum([1, *map(len, lists.values())]), strict=False))
            texts = np.array([text for own in lists.values() for text in own], object)
            described.first_texts = self._keep(np.array([firsts[id(own)] for own in extract.texts], np.int64))
            described.starts = self._keep(np.cumsum([0, *(4 + len(text) for text in texts)], dtype=np.int64))
            described.texts, described.n_columns = self._keep(pack_texts(texts)), len(extract.texts)
            type_name = next(name for name, dtype in DTYPES.items() if dtype == extract.question.gives)
            described.cell_type = triton.DATA_TYPES[type_name]
        self._kept.append(row)
        return described

    def _keep(self, array: Any) -> int:
        self._kept.append(array)
        return int(array.ctypes.data)


def describe(declared: Tensor, shape: Sequence[int]) -> structs.Tensor:
    return structs.Tensor(
        name=declared.name.encode(),
        shape=(ctypes.c_int64 * len(shape))(*shape),
        n_dims=len(shape),
        n_bytes=declared.row_bytes,
        device=structs.ON_HOST,
        data_type=triton.DATA_TYPES[declared.data_type],
    )
