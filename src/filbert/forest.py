"""The public face of a loaded model."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np

from filbert import labels
from filbert.engines import create_engine
from filbert.engines.protocol import MARGIN, PAIR, VALUE, Array, DeviceEngine
from filbert.errors import InputError, UnsupportedModelError
from filbert.inputs import reads_matrices_directly, row_blocks
from filbert.model import Model, Task

_FLOATS = (np.dtype(np.float32), np.dtype(np.float64))
_DLPACK_CUDA_DEVICES = (2, 13)
_TIE_BLOCK_CELLS = 1 << 20

Step = Callable[[Array, Array | None], Array]
"""Answers one block of rows, given their base margins."""


class Forest:
    """A model on an engine. Safe to call from many threads, and cheap to pickle.

    Results are float32 for float32 rows and float64 otherwise, and live where the rows do.
    `base_margin` gives each row a starting margin, shaped as `predict_margin` returns it.
    """

    def __init__(self, model: Model, engine: str = "auto", threads: int | None = None, device: int | None = None):
        self.model = model
        self._options = (engine, threads, device)
        self._engine = create_engine(model.ensemble, engine, threads, device)
        self._direct_shape = (model.ensemble.n_features,) if reads_matrices_directly(model) else None
        self._one_output = model.ensemble.n_outputs == 1
        self._is_regressor = model.task is Task.REGRESSION
        self._is_binary = model.task is Task.BINARY and self._one_output

    def __reduce__(self) -> tuple[Any, ...]:
        return Forest, (self.model, *self._options)

    def __repr__(self) -> str:
        return f"<Forest: {self.model.task.value}, {self.n_trees} trees, {self.n_features} features, on {self.engine}>"

    @property
    def engine(self) -> str:
        return self._engine.name

    @property
    def n_features(self) -> int:
        return self.model.ensemble.n_features

    @property
    def n_trees(self) -> int:
        return self.model.ensemble.n_trees

    @property
    def n_outputs(self) -> int:
        return self.model.ensemble.n_outputs

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        return self.model.feature_names

    def warm_up(self, dtype: Any = np.float32, *, shap: bool = False) -> None:
        """Compile and pack now what the first calls with such rows would otherwise wait for."""
        self._engine.warm_up(np.dtype(dtype), shap)
        if self.model.classes:
            self._engine.warm_up(np.dtype(np.float64), False)

    def predict(self, X: Any, *, base_margin: Any = None) -> Array:
        """Labels for a classifier; else values, (rows,) or (rows, targets)."""
        if self._is_regressor:
            values = self._scores(X, VALUE, base_margin)
            return values.ravel() if self._one_output else values
        indexes = self.predict_class_index(X, base_margin=base_margin)
        answer = labels.labels_of(self.model, self._to_host(indexes))
        stays_on_host = isinstance(indexes, np.ndarray) or answer.dtype.kind not in "biuf"
        return answer if stays_on_host else self._device_engine().to_device(answer)

    def predict_proba(self, X: Any, *, base_margin: Any = None) -> Array:
        """(rows, classes) probabilities; two columns for a binary model."""
        if self._is_binary:
            return self._scores(X, PAIR, base_margin)
        if not self.model.classes:
            raise UnsupportedModelError(f"predict_proba needs a classifier; this model is for {self.model.task.value}")
        return self._scores(X, VALUE, base_margin)

    def predict_value(self, X: Any, *, base_margin: Any = None) -> Array:
        """(rows, outputs) values after the link function, whatever the task."""
        return self._scores(X, VALUE, base_margin)

    def predict_margin(self, X: Any, *, base_margin: Any = None) -> Array:
        """Values before the link function, (rows,) or (rows, outputs)."""
        margins = self._scores(X, MARGIN, base_margin)
        return margins.ravel() if self._one_output else margins

    def predict_class_index(self, X: Any, *, threshold: float = 0.5, base_margin: Any = None) -> Array:
        """(rows, targets) indexes: 1 where a lone value is strictly above `threshold`, else the first largest."""
        return self._run(X, base_margin, lambda rows, base: self._decide(rows, base, threshold))

    def apply(self, X: Any) -> Array:
        """(rows, trees) leaves, numbered as the training library numbers them."""
        return self._run(X, None, lambda rows, _: self._engine.leaves(rows))

    def predict_per_tree(self, X: Any) -> Array:
        """Each tree's leaf value before any averaging: (rows, trees), or (rows, trees, width) for vector leaves."""
        values = self._run(X, None, lambda rows, _: self._engine.per_tree(rows))
        return values[:, :, 0] if values.shape[2] == 1 else values

    def shap_values(self, X: Any, *, base_margin: Any = None) -> Array:
        """(rows, outputs, features + 1) contributions that sum to the margin, bias last."""
        return self._run(X, base_margin, self._explain)

    def _scores(self, X: Any, form: int, base_margin: Any) -> Array:
        # The common case comes first and inline: for one row it takes as long as the trees do.
        if type(X) is np.ndarray and base_margin is None and X.shape[1:] == self._direct_shape and X.dtype in _FLOATS:
            flags = X.flags
            if flags.c_contiguous and flags.aligned:
                return self._engine.scores(X, form, None)
        return self._run(X, base_margin, lambda rows, base: self._engine.scores(rows, form, base))

    def _run(self, X: Any, base_margin: Any, step: Step) -> Array:
        if _is_on_device(X):
            return self._run_on_device(X, base_margin, step)
        n_rows, blocks = row_blocks(X, self.model)
        base = None if base_margin is None else self._read_base_margin(base_margin, n_rows, on_device=False)
        out, done = None, 0
        for rows in blocks:
            part = step(rows, None if base is None else base[done : done + len(rows)])
            if len(part) == n_rows:
                return part
            if out is None:
                out = np.empty((n_rows, *part.shape[1:]), part.dtype)
            out[done : done + len(part)] = part
            done += len(part)
        return out

    def _run_on_device(self, X: Any, base_margin: Any, step: Step) -> Array:
        engine = self._device_engine()
        rows = engine.adopt(X)
        if rows.shape[1:] != self._direct_shape:
            # The host path re-codes categories, or words the error for a wrong shape.
            return engine.to_device(self._run(engine.to_host(rows), base_margin, step))
        base = None if base_margin is None else self._read_base_margin(base_margin, len(rows), on_device=True)
        return step(rows, base)

    def _read_base_margin(self, given: Any, n_rows: int, on_device: bool) -> Array:
        if _is_on_device(given):
            base = self._device_engine().adopt(given).astype(np.float64)
        else:
            try:
                base = np.require(given, np.float64, "CAE")
            except (TypeError, ValueError) as error:
                raise InputError(f"base_margin must hold numbers: {error}") from error
        shape = (n_rows, self.n_outputs)
        if base.shape != shape and not (self._one_output and base.shape == (n_rows,)):
            raise InputError(f"base_margin has shape {base.shape}; expected {shape}")
        base = base.reshape(shape)
        return self._like_rows(base, on_device)

    def _decide(self, rows: Array, base: Array | None, threshold: float) -> Array:
        ensemble = self.model.ensemble
        values = self._engine.scores(rows, VALUE, base)
        indexes = labels.class_indexes(self.model, values, threshold)
        ties = labels.near_ties(self.model, values, threshold)
        step = max(1, _TIE_BLOCK_CELLS // max(1, ensemble.n_trees * ensemble.leaf_width))
        for start in range(0, len(ties), step):
            tied = ties[start : start + step]
            per_tree = self._engine.per_tree(self._widen(self._to_host(rows[tied])))
            tied_base = ensemble.response.base if base is None else self._to_host(base[tied])
            settled = labels.settle_ties(self.model, per_tree, tied_base, threshold)
            indexes[tied] = self._like_rows(settled, not isinstance(rows, np.ndarray))
        return indexes

    def _widen(self, rows: Array) -> Array:
        """The rows as float64, with the cells that were missing in their own precision still missing."""
        with np.errstate(over="ignore"):
            missing = rows == rows.dtype.type(self.model.ensemble.reading.missing_value)
        return np.where(missing, np.nan, rows).astype(np.float64)

    def _explain(self, rows: Array, base: Array | None) -> Array:
        values = self._engine.shap(rows)
        if base is not None:
            own_base = self._like_rows(self.model.ensemble.response.base, not isinstance(rows, np.ndarray))
            values[:, :, -1] += base - own_base
        return values

    def _device_engine(self) -> DeviceEngine:
        if self.engine != "gpu":
            raise InputError(f"the array is in GPU memory, but this forest runs on the {self.engine} engine")
        return cast(DeviceEngine, self._engine)

    def _to_host(self, array: Array) -> Array:
        return array if isinstance(array, np.ndarray) else self._device_engine().to_host(array)

    def _like_rows(self, array: Array, on_device: bool) -> Array:
        if not on_device:
            return self._to_host(array)
        return self._device_engine().to_device(array) if isinstance(array, np.ndarray) else array


def _is_on_device(array: Any) -> bool:
    if isinstance(array, np.ndarray):
        return False
    if hasattr(type(array), "__dlpack_device__"):
        return array.__dlpack_device__()[0] in _DLPACK_CUDA_DEVICES
    return hasattr(type(array), "__cuda_array_interface__") or "__cuda_array_interface__" in getattr(
        array, "__dict__", ()
    )
