"""How each output is computed from a block of rows. Every operation here also works on CuPy's arrays."""

from collections.abc import Callable
from functools import partial

import numpy as np

from filbert.backend.config import Contract, Tensor
from filbert.backend.outputs import FURTHER_OUTPUTS
from filbert.engines.placement import to_host
from filbert.engines.protocol import Array, DirectCall
from filbert.engines.runner import Runner
from filbert.forest import Forest

DTYPES: dict[str, np.dtype[np.generic]] = {
    "TYPE_FP32": np.dtype(np.float32),
    "TYPE_FP64": np.dtype(np.float64),
    "TYPE_INT32": np.dtype(np.int32),
    "TYPE_INT64": np.dtype(np.int64),
    "TYPE_STRING": np.dtype(object),
}

Compute = Callable[[Array, Array | None], Array]
"""From rows and their base margins to a tensor's values."""


class Predictor:
    """A forest, answering as one config says."""

    def __init__(self, runner: Runner, contract: Contract) -> None:
        self.forest: Forest = Forest(runner.model, runner)
        self._runner, self._contract = runner, contract

    def function_for(self, tensor: Tensor) -> Compute:
        """It gives the tensor in its declared type and shape."""
        contract, further = self._contract, FURTHER_OUTPUTS.get(tensor.role)
        compute = self._main_output(tensor.row_size) if further is None else partial(further.compute, self)
        dtype, row_shape = DTYPES[tensor.data_type], contract.response_shape(tensor)
        widens, widened = self.works_in(tensor) != DTYPES[contract.input.data_type], self._runner.widened

        def function(rows: Array, base_margin: Array | None) -> Array:
            values = compute(widened(rows) if widens else rows, base_margin)
            return values.astype(dtype, copy=False).reshape((len(rows), *row_shape))

        return function

    def direct_call(self, tensor: Tensor) -> DirectCall | None:
        """What `function_for` gives for rows with no base margin, bit for bit, where machine code alone can give it."""
        return None

    def works_in(self, tensor: Tensor) -> np.dtype[np.generic]:
        """An FP64 output gets all its digits, even from FP32 rows."""
        return DTYPES["TYPE_FP64" if tensor.data_type == "TYPE_FP64" else self._contract.input.data_type]

    def label_texts(self, rows: Array, base: Array | None) -> Array:
        labels = self.forest.model.answers.labels_of(to_host(self._runner.engine, self._class_indexes(rows, base)))
        return np.array([label if isinstance(label, bytes) else str(label).encode() for label in labels.flat], object)

    def _main_output(self, width: int) -> Compute:
        parameters, answers = self._contract.parameters, self.forest.model.answers
        if not parameters.predict_proba:
            return self._class_indexes if parameters.is_classifier else self._values
        if width == answers.n_outputs:
            return self._values
        if width == 1:
            return lambda rows, base: self._values(rows, base)[:, 1].copy()
        # A model with a custom objective calls itself a regressor, and only its config knows better.
        return self._probabilities if answers.is_classifier else self._complement_and_value

    def _values(self, rows: Array, base: Array | None) -> Array:
        return self.forest.predict_value(rows, base_margin=base)

    def _probabilities(self, rows: Array, base: Array | None) -> Array:
        return self.forest.predict_proba(rows, base_margin=base)

    def _complement_and_value(self, rows: Array, base: Array | None) -> Array:
        values = self._values(rows, base)
        return np.concatenate([1 - values, values], axis=1)

    def _class_indexes(self, rows: Array, base: Array | None) -> Array:
        return self.forest.predict_class_index(rows, threshold=self._contract.parameters.threshold, base_margin=base)
