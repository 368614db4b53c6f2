"""One instance of a model: its forests, on the device and threads that Triton's placement gives it."""

import logging
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from filbert.backend import tensors
from filbert.backend.answers import DTYPES, Answer, answer_for, works_in
from filbert.backend.config import Contract
from filbert.cores import usable_cores
from filbert.engines import ENGINES, HOST_ENGINES, EngineChoice
from filbert.engines.protocol import Array
from filbert.errors import EngineError, InputError
from filbert.forest import Forest
from filbert.model import Model

logger = logging.getLogger("filbert")


@dataclass(frozen=True)
class Placement:
    kind: str
    """CPU, GPU or MODEL, which leaves the choice to the backend."""
    device: int = 0
    demands_gpu: bool = False
    """Triton turns KIND_AUTO into GPU wherever it sees a card, whether or not CuPy is there to drive it."""
    sharers: int = 1
    """How many instances share the cores."""


class Instance:
    def __init__(self, model: Model, contract: Contract, placement: Placement) -> None:
        self.contract = contract
        threads = thread_share(contract.parameters.cpu_nthread, placement.sharers, usable_cores())
        self.forest = _start_forest(model, placement, threads, contract.parameters.transfer_threshold)
        self._answers = _prepare(self.forest, contract)
        self.description = f"GPU {placement.device}" if self.on_gpu else f"{threads} thread(s)"

    @property
    def on_gpu(self) -> bool:
        return self.forest.engine == "gpu"

    def answer(self, name: str, rows: Array, base_margin: Array | None) -> Array:
        return self._answers[name](rows, base_margin)

    def adopt(self, tensor: Any) -> Array:
        """A view of a tensor that is in GPU memory, or its copy if that is another card's."""
        if not self.on_gpu:
            raise InputError(
                "the tensor is in GPU memory, but this instance runs on the CPU; "
                "remove the parameter FORCE_CPU_ONLY_INPUT_TENSORS and Triton will copy it"
            )
        return self.forest._device_engine().adopt(tensor)

    def activate(self) -> AbstractContextManager[Any]:
        """Within this, operations on device arrays run on the instance's own card."""
        return self.forest._device_engine().activate() if self.on_gpu else nullcontext()


def count_instances(config: Mapping[str, Any]) -> int:
    """How many instances the model has. Those on a GPU need a core to feed it."""
    groups = config.get("instance_group", ())
    return max(1, sum(int(group.get("count", 1)) * max(1, len(group.get("gpus", ()))) for group in groups))


def thread_share(cpu_nthread: int, instances: int, cores: int) -> int:
    """The threads of one instance: as many as were asked for, or else an equal share of the cores."""
    return min(cpu_nthread, cores) if cpu_nthread > 0 else max(1, cores // instances)


def _start_forest(model: Model, placement: Placement, threads: int, transfer_threshold: int | None) -> Forest:
    is_demanded = placement.kind == "GPU" and placement.demands_gpu
    names = ("gpu",) if is_demanded else HOST_ENGINES if placement.kind == "CPU" else ENGINES
    try:
        return Forest(model, EngineChoice(names, threads, placement.device, transfer_threshold))
    except EngineError as error:
        # Any other list of engines ends with one that always starts.
        raise EngineError(f"the config says KIND_GPU, but GPU {placement.device} is unusable: {error}") from error


def _prepare(forest: Forest, contract: Contract) -> dict[str, Answer]:
    """Each output's function, with everything compiled that a request could otherwise wait for."""
    for dtype, shap in {(works_in(tensor, contract), tensor.role == tensors.SHAP) for tensor in contract.outputs}:
        forest.warm_up(dtype, shap=shap)
    if contract.parameters.is_classifier and forest.model.ensemble.leaves.linear is not None:
        # Linear leaves settle near ties in float64, and the config may be alone in knowing that there are classes.
        forest.warm_up(np.float64)
    answers = {tensor.name: answer_for(tensor, contract, forest) for tensor in contract.outputs}
    if forest.engine == "gpu":
        _rehearse_on_device(forest, contract, answers)
    return answers


def _rehearse_on_device(forest: Forest, contract: Contract, answers: Mapping[str, Answer]) -> None:
    """CuPy compiles its own operators, for joining and comparing say, when they are first used."""
    engine = forest._device_engine()
    with engine.activate():
        row = engine.to_device(np.zeros((1, forest.n_features), DTYPES[contract.input.data_type]))
        for answer in answers.values():
            answer(np.concatenate([row, row]), None)
