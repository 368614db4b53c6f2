"""How each output is computed from a block of rows. Every operation here also works on CuPy's arrays."""

from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import numpy as np

from filbert.backend.contract import Contract, Tensor
from filbert.backend.outputs import FURTHER_OUTPUTS, REASON_NAMES, REASON_VALUES, REASONS, reason_options
from filbert.backend.tensors import OUTPUT
from filbert.engines.placement import to_host
from filbert.engines.protocol import Array, DirectCall, Recipe, Step, direct_call_of
from filbert.engines.rounding import RoundingBound
from filbert.engines.runner import Runner
from filbert.forest import Forest

DTYPES: dict[str, np.dtype[np.generic]] = {
    "TYPE_FP32": np.dtype(np.float32),
    "TYPE_FP64": np.dtype(np.float64),
    "TYPE_INT32": np.dtype(np.int32),
    "TYPE_INT64": np.dtype(np.int64),
    "TYPE_BOOL": np.dtype(np.bool_),
    "TYPE_STRING": np.dtype(object),
}

Compute = Callable[[Array, Array | None], Array]
"""From rows and their base margins to a tensor's values."""


class TensorFunction(Protocol):
    def __call__(self, rows: Array, base_margin: Array | None, shared: dict[str, Any] | None = None) -> Array:
        """Tensors that come from one computation leave it in `shared`, which goes with these rows."""


class Predictor:
    """A forest, answering as one config says."""

    def __init__(self, runner: Runner, contract: Contract) -> None:
        self.forest: Forest = Forest(runner.model, runner)
        self._runner, self._contract = runner, contract
        self._reason_options = reason_options(runner.model, contract.parameters)

    def function_for(self, tensor: Tensor) -> TensorFunction:
        """It gives the tensor in its declared type and shape."""
        contract, further = self._contract, FURTHER_OUTPUTS.get(tensor.role)
        compute = self._main_output(tensor.row_size) if further is None else partial(further.compute, self)
        dtype, row_shape = DTYPES[tensor.data_type], contract.response_shape(tensor)
        widens, widened = self.works_in(tensor) != DTYPES[contract.precision], self._runner.widened

        def function(rows: Array, base_margin: Array | None, shared: dict[str, Any] | None = None) -> Array:
            if tensor.role not in REASONS:
                values = compute(widened(rows) if widens else rows, base_margin)
            else:
                shared = {} if shared is None else shared
                if tensor.role not in shared:
                    shared |= self._reasons(widened(rows) if widens else rows, base_margin)
                values = shared[tensor.role]
            return values.astype(dtype, copy=False).reshape((len(rows), *row_shape))

        return function

    def direct_call(self, tensor: Tensor) -> DirectCall | None:
        """What `function_for` gives for rows with no base margin, bit for bit, where machine code alone can give it."""
        model, contract = self.forest.model, self._contract
        is_direct = self._runner.direct_shape is not None and model.answers.come_from_the_ensemble
        if tensor.role != OUTPUT or contract.takes_records or not is_direct:
            return None
        step, works_in, rule = self._main_step(tensor.row_size), self.works_in(tensor), None
        if step is Step.CLASSES:
            rule = RoundingBound(model).class_rule(model.answers.decision_for(contract.parameters.threshold), works_in)
        recipe = Recipe(step, DTYPES[contract.input.data_type], works_in, DTYPES[tensor.data_type], rule)
        return self._runner.attempt(direct_call_of, recipe)

    def works_in(self, tensor: Tensor) -> np.dtype[np.generic]:
        """An FP64 output gets all its digits, even from FP32 rows."""
        if tensor.role == REASON_NAMES:
            tensor = next((each for each in self._contract.outputs if each.role == REASON_VALUES), tensor)
        return DTYPES["TYPE_FP64" if tensor.data_type == "TYPE_FP64" else self._contract.precision]

    def label_texts(self, rows: Array, base: Array | None) -> Array:
        labels = self.forest.model.answers.labels_of(to_host(self._runner.engine, self._class_indexes(rows, base)))
        return np.array([label if isinstance(label, bytes) else str(label).encode() for label in labels.flat], object)

    def _reasons(self, rows: Array, base: Array | None) -> dict[str, Array]:
        names, values = self.forest.reasons(rows, base_margin=base, **self._reason_options)
        texts = np.array([name.encode(errors="replace") for name in names.flat], object)
        return {REASON_NAMES: texts, REASON_VALUES: values}

    def _main_step(self, width: int) -> Step:
        parameters, answers = self._contract.parameters, self.forest.model.answers
        if not parameters.predict_proba:
            return Step.CLASSES if parameters.is_classifier else Step.VALUES
        if width == answers.n_outputs:
            return Step.VALUES
        if width == 1:
            return Step.SECOND
        # A model with a custom objective calls itself a regressor, and only its config knows better.
        return Step.PAIRS if answers.is_classifier else Step.COMPLEMENT

    def _main_output(self, width: int) -> Compute:
        return {
            Step.VALUES: self._values,
            Step.PAIRS: self._probabilities,
            Step.SECOND: lambda rows, base: self._values(rows, base)[:, 1].copy(),
            Step.COMPLEMENT: self._complement_and_value,
            Step.CLASSES: self._class_indexes,
        }[self._main_step(width)]

    def _values(self, rows: Array, base: Array | None) -> Array:
        return self.forest.predict_value(rows, base_margin=base)

    def _probabilities(self, rows: Array, base: Array | None) -> Array:
        return self.forest.predict_proba(rows, base_margin=base)

    def _complement_and_value(self, rows: Array, base: Array | None) -> Array:
        values = self._values(rows, base)
        return np.concatenate([1 - values, values], axis=1)

    def _class_indexes(self, rows: Array, base: Array | None) -> Array:
        return self.forest.predict_class_index(rows, threshold=self._contract.parameters.threshold, base_margin=base)
