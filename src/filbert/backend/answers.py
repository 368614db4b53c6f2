"""How each output is computed from a block of rows. Every operation here also works on CuPy's arrays."""

from collections.abc import Callable
from functools import partial

import numpy as np

from filbert.backend import tensors
from filbert.backend.config import Contract, Tensor
from filbert.engines.protocol import Array
from filbert.forest import Forest
from filbert.labels import labels_of
from filbert.model import Task

DTYPES: dict[str, np.dtype[np.generic]] = {
    "TYPE_FP32": np.dtype(np.float32),
    "TYPE_FP64": np.dtype(np.float64),
    "TYPE_INT32": np.dtype(np.int32),
    "TYPE_INT64": np.dtype(np.int64),
    "TYPE_STRING": np.dtype(object),
}

Method = Callable[..., Array]
"""Called as a Forest's methods are: with (rows, features), and `base_margin` by name."""

Answer = Callable[[Array, Array | None], Array]
"""From rows and their base margins to a tensor's values, in its declared type and shape."""


def answer_for(tensor: Tensor, contract: Contract, forest: Forest) -> Answer:
    method, dtype = _method(tensor, contract, forest), DTYPES[tensor.data_type]
    row_shape = tensors.squeezed(tensor.row_shape) if contract.parameters.squeezes else tensor.row_shape
    widens = works_in(tensor, contract) != DTYPES[contract.input.data_type]
    widen = forest._widened

    def answer(rows: Array, base_margin: Array | None) -> Array:
        values = method(widen(rows) if widens else rows, base_margin=base_margin)
        return values.astype(dtype, copy=False).reshape((len(rows), *row_shape))

    return answer


def works_in(tensor: Tensor, contract: Contract) -> np.dtype[np.generic]:
    """An FP64 output gets all its digits, even from FP32 rows."""
    return DTYPES["TYPE_FP64" if tensor.data_type == "TYPE_FP64" else contract.input.data_type]


def _method(tensor: Tensor, contract: Contract, forest: Forest) -> Method:
    class_index = partial(forest.predict_class_index, threshold=contract.parameters.threshold)
    if tensor.role == tensors.OUTPUT:
        if contract.parameters.predict_proba:
            return _probabilities(forest, tensor.row_size)
        return class_index if contract.parameters.is_classifier else forest.predict_value
    methods: dict[str, Method] = {
        tensors.SHAP: forest.shap_values,
        tensors.MARGIN: forest.predict_margin,
        tensors.LEAF: lambda rows, base_margin: forest.apply(rows),
        tensors.PER_TREE: lambda rows, base_margin: forest.predict_per_tree(rows),
        tensors.LABEL: lambda rows, base_margin: _label_texts(forest, class_index(rows, base_margin=base_margin)),
    }
    return methods[tensor.role]


def _probabilities(forest: Forest, width: int) -> Method:
    def second_class(rows: Array, base_margin: Array | None) -> Array:
        return forest.predict_value(rows, base_margin=base_margin)[:, 1].copy()

    def complement_and_value(rows: Array, base_margin: Array | None) -> Array:
        values = forest.predict_value(rows, base_margin=base_margin)
        return np.concatenate([1 - values, values], axis=1)

    if width == forest.n_outputs:
        return forest.predict_value
    if width == 1:
        return second_class
    # A model with a custom objective calls itself a regressor, and only its config knows better.
    return forest.predict_proba if forest.model.task is Task.BINARY else complement_and_value


def _label_texts(forest: Forest, indexes: Array) -> Array:
    labels = labels_of(forest.model, indexes if isinstance(indexes, np.ndarray) else indexes.get())
    return np.array([label if isinstance(label, bytes) else str(label).encode() for label in labels.flat], object)
