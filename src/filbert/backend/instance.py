"""One instance of a model: its forests, on the device and threads that Triton's placement gives it."""

from contextlib import AbstractContextManager, nullcontext, suppress
from ctypes import c_bool
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from filbert.backend.answers import DTYPES, Extract, Predictor
from filbert.backend.card_watch import LOSS_FLAGS
from filbert.backend.columns import example_record
from filbert.backend.contract import Contract
from filbert.backend.instance_groups import Placement
from filbert.backend.listing import CLASS_INDEXES
from filbert.backend.records import RecordReader
from filbert.backend.score_buckets import watched_scores
from filbert.engines import ENGINES, HOST_ENGINES, EngineChoice
from filbert.engines.placement import device_of
from filbert.engines.protocol import Array, Stream
from filbert.errors import EngineError, InputError
from filbert.execution.questions import Question
from filbert.execution.runner import Runner
from filbert.forest import Forest
from filbert.model import Model
from filbert.process.cores import usable_cores

if TYPE_CHECKING:
    from filbert.engines.cpu.native_programs import NativeProgram
    from filbert.engines.gpu.card_plans import CardPlan


class _NoStream:
    def current(self) -> AbstractContextManager[None]:
        return nullcontext()


class Instance:
    def __init__(self, model: Model, contract: Contract, placement: Placement) -> None:
        self.model, self.contract = model, contract
        self.record_reader = RecordReader(model, contract) if contract.takes_records else None
        threads = thread_share(contract.parameters.cpu_nthread, placement.sharers, usable_cores())
        self.runner = _start_runner(model, placement, threads, contract.parameters.transfer_threshold)
        self.predictor = Predictor(self.runner, contract)
        self.answer = self.predictor.answer
        self.outputs = {tensor.name: tensor for tensor in contract.outputs}
        """The tensor that carries each of the predictor's extracts."""
        if contract.may_ask_for_classes:
            self.outputs[CLASS_INDEXES] = contract.outputs[0]
            self.predictor.extracts[CLASS_INDEXES] = self._class_indexes()
        self._warm_up()
        self.scores = watched_scores(self.runner, contract) if contract.parameters.metrics else None
        hardware = f"GPU {placement.device}" if self.on_gpu else f"{threads} thread(s)"
        self.card_is_lost = LOSS_FLAGS[device_of(self.runner.engine).card] if self.on_gpu else c_bool()
        self.description = f"{Forest(model, self.runner)!r}, using {hardware}"

    @property
    def on_gpu(self) -> bool:
        return self.runner.engine.name == "gpu"

    def native_program(self, question: Question) -> "NativeProgram | None":
        """If the runtime alone can answer it."""
        runner, contract = self.runner, self.contract
        dtype = DTYPES[contract.precision]
        sources = runner.sources_of_records() if contract.takes_records else runner.sources_of_matrices(dtype)
        natives = runner.attempt(runner.execution, question, sources).natives if sources else None
        return natives.for_any_rows() if natives else None

    def card_plan(self, question: Question) -> "CardPlan | None":
        """If the card alone can answer it."""
        runner, contract = self.runner, self.contract
        if not self.on_gpu:
            return None
        dtype = DTYPES[contract.precision]
        sources = runner.sources_of_records() if contract.takes_records else runner.sources_on_card(dtype)
        program = runner.attempt(lambda: runner.execution(question, sources).on_card) if sources else None
        return program.plan if program and program.plan.dtype == question.gives else None

    def adopt(self, tensor: Any) -> Array:
        """A view of a tensor that is in GPU memory, or its copy if that is another card's."""
        if not self.on_gpu:
            raise InputError(
                "the tensor is in GPU memory, but this instance runs on the CPU; "
                "remove the parameter FORCE_CPU_ONLY_INPUT_TENSORS and Triton will copy it"
            )
        return device_of(self.runner.engine).adopt(tensor)

    def new_stream(self) -> Stream:
        """Each of Triton's instances takes one, for all its work on device arrays."""
        return device_of(self.runner.engine).new_stream() if self.on_gpu else _NoStream()

    def wait_for_device(self) -> None:
        """Until the arrays that it has given are filled, so that others may read them."""
        if self.on_gpu:
            device_of(self.runner.engine).synchronize()

    def _class_indexes(self) -> Extract:
        """Padded to the main output's shape."""
        main, n_targets = self.contract.outputs[0], self.model.answers.n_targets
        parameters = replace(self.contract.parameters, is_classifier=True, predict_proba=False)
        deciding = replace(self.contract, parameters=parameters, outputs=(main,))
        extract = Predictor(self.runner, deciding).extracts[main.name]
        return extract._replace(answer_width=n_targets, padding=main.row_size - n_targets)

    def _warm_up(self) -> None:
        """Compiles all that a request could otherwise wait for."""
        for tensor in self.contract.outputs:
            self.runner.warm_up(self.predictor.works_in(tensor), self.predictor.extracts[tensor.name].question.explains)
        # What is prepared on first use would wait behind any other model that is loading.
        with self.new_stream().current():
            self._answer_made_up_rows()

    @property
    def row_width(self) -> int:
        """Of the matrix that a batch's requests are read into."""
        return self.model.features.width if self.contract.takes_records else self.model.features.n_inputs

    def _answer_made_up_rows(self) -> None:
        contract, model = self.contract, self.runner.model
        if contract.takes_records:
            rows: Any = [example_record(model)]
        else:
            rows = np.zeros((1, model.features.n_inputs), DTYPES[contract.precision])
            # CuPy compiles its own operators, for joining and casting say, when they are first used.
            rows = np.concatenate([device_of(self.runner.engine).to_device(rows) if self.on_gpu else rows] * 2)
        for name in self.predictor.extracts:
            with suppress(InputError):  # A model may refuse made-up values, as an unseen category say.
                self.answer(name, rows, None)


def thread_share(cpu_nthread: int, instances: int, cores: int) -> int:
    """The threads of one instance: as many as were asked for, or else an equal share of the cores."""
    return min(cpu_nthread, cores) if cpu_nthread > 0 else max(1, cores // instances)


def _start_runner(model: Model, placement: Placement, threads: int, transfer_threshold: int | None) -> Runner:
    is_demanded = placement.kind == "GPU" and placement.demands_gpu
    names = ("gpu",) if is_demanded else HOST_ENGINES if placement.kind == "CPU" else ENGINES
    try:
        return Runner(model, EngineChoice(names, threads, placement.device, transfer_threshold))
    except EngineError as error:
        # Any other list of engines ends with one that always starts.
        raise EngineError(f"the config says KIND_GPU, but GPU {placement.device} is unusable: {error}") from error
