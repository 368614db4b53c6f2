"""How each output is computed from a block of rows. Every operation here also works on CuPy's arrays."""

from typing import Any, NamedTuple

import numpy as np

from filbert.backend.contract import Contract, Tensor
from filbert.backend.outputs import FURTHER_OUTPUTS, LABELS, REASON_NAMES, REASON_VALUES, REASONS, reason_options
from filbert.engines.placement import to_host
from filbert.engines.protocol import Array
from filbert.execution.questions import Question
from filbert.execution.runner import Runner
from filbert.explanations import ReasonPicker

DTYPES: dict[str, np.dtype[np.generic]] = {
    "TYPE_FP32": np.dtype(np.float32),
    "TYPE_FP64": np.dtype(np.float64),
    "TYPE_INT32": np.dtype(np.int32),
    "TYPE_INT64": np.dtype(np.int64),
    "TYPE_BOOL": np.dtype(np.bool_),
    "TYPE_STRING": np.dtype(object),
}


class Extract(NamedTuple):
    """How one output comes from the answer to a question."""

    question: Question
    dtype: np.dtype[np.generic]
    row_shape: tuple[int, ...]
    answer_width: int
    columns: slice = slice(None)
    padding: int = 0
    """Columns to add, of 0 or of no text, where more reasons are asked for than the model has columns."""
    texts: Any = None
    """Of a STRING output: for each column, the bytes that each number stands for. The last stands for -1."""


class Predictor:
    """A forest, answering as one config says."""

    def __init__(self, runner: Runner, contract: Contract) -> None:
        self._runner, self._contract, self._model = runner, contract, runner.model
        self._questions: dict[tuple[Any, ...], Question] = {}
        if any(tensor.role in REASONS for tensor in contract.outputs):
            self._picker = ReasonPicker(runner.model, **reason_options(runner.model, contract.parameters))
        self.extracts = {tensor.name: self._extract(tensor) for tensor in contract.outputs}

    def answer(self, name: str, rows: Array, base_margin: Array | None, shared: dict[Any, Any] | None = None) -> Array:
        """In its declared type and shape. A question's answer is left in `shared`, which goes with the rows."""
        extract, shared = self.extracts[name], {} if shared is None else shared
        if extract.question not in shared:
            shared[extract.question] = self._runner.answer(extract.question, rows, base_margin)
        values = shared[extract.question][:, extract.columns]
        if extract.texts is not None or extract.padding:
            values = to_host(self._runner.engine, values)
            values = np.pad(values, ((0, 0), (0, extract.padding)), constant_values=-(extract.texts is not None))
        if extract.texts is not None:
            values = np.stack([own[at.astype(np.intp)] for own, at in zip(extract.texts, values.T, strict=True)], 1)
        return values.astype(extract.dtype, copy=False).reshape((len(values), *extract.row_shape))

    def works_in(self, tensor: Tensor) -> np.dtype[np.generic]:
        """An FP64 output gets all its digits, even from FP32 rows."""
        if tensor.role == REASON_NAMES:
            tensor = next((each for each in self._contract.outputs if each.role == REASON_VALUES), tensor)
        return DTYPES["TYPE_FP64" if tensor.data_type == "TYPE_FP64" else self._contract.precision]

    def _extract(self, tensor: Tensor) -> Extract:
        contract, answers = self._contract, self._model.answers
        dtype, shape = DTYPES[tensor.data_type], contract.response_shape(tensor)
        widens = self.works_in(tensor) != DTYPES[contract.precision]

        def asking(subject: Any, detail: Any = None, gives: Any = dtype) -> Extract:
            key = subject, detail, widens, gives
            return Extract(self._questions.setdefault(key, Question(*key)), dtype, shape, tensor.row_size)

        if tensor.role in REASONS:
            count = min(self._picker.count, len(self._picker.names) - 1)
            values = next((each.data_type for each in contract.outputs if each.role == REASON_VALUES), "TYPE_FP64")
            extract = asking("reasons", self._picker, DTYPES[values])
            extract = extract._replace(answer_width=2 * count, padding=self._picker.count - count)
            if tensor.role == REASON_VALUES:
                return extract._replace(columns=slice(count, None))
            names = np.array([name.encode(errors="replace") for name in self._picker.names], object)
            return extract._replace(columns=slice(count), texts=[names] * self._picker.count)
        if tensor.role == LABELS:
            texts = [
                [each if isinstance(each, bytes) else str(each).encode() for each in own] for own in answers.classes
            ]
            extract = asking("classes", answers.decision_for(contract.parameters.threshold), DTYPES["TYPE_INT64"])
            return extract._replace(texts=[np.array(own, object) for own in texts])
        if tensor.role in FURTHER_OUTPUTS:
            return asking(FURTHER_OUTPUTS[tensor.role].subject)
        if contract.parameters.is_classifier and not contract.parameters.predict_proba:
            return asking("classes", answers.decision_for(contract.parameters.threshold))
        if not contract.parameters.predict_proba or tensor.row_size == answers.n_outputs:
            return asking("values")
        # A model with a custom objective calls itself a regressor, and only its config knows better.
        subject = "second value" if tensor.row_size == 1 else "pairs" if answers.is_classifier else "complement"
        return asking(subject)
