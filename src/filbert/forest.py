"""The public face of a loaded model."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, cast

import numpy as np

from filbert import labels
from filbert.adjustments import adjusted
from filbert.engines import create_engine
from filbert.engines.protocol import MARGIN, PAIR, VALUE, Array, DeviceEngine, HostEngine
from filbert.errors import ConfigError, InputError, UnsupportedModelError
from filbert.inputs import FLOATS, read_base_margin, reads_matrices_directly, row_blocks
from filbert.model import Decision, Model, Task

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
        self._plain_shape = self._direct_shape if model.adjustment is None else None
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

    @property
    def classes(self) -> Any:
        """A classifier's labels, in the order of `predict_proba`: a list of arrays if it has several targets."""
        if self.model.task not in (Task.BINARY, Task.MULTICLASS):
            return None
        copies = [labels.copy() for labels in self.model.classes]
        return copies[0] if len(copies) == 1 else copies

    def warm_up(self, dtype: Any = np.float32, *, shap: bool = False) -> None:
        """Compile and pack now what the first calls with such rows would otherwise wait for."""
        try:
            # Engines read these two alone; other rows reach them as float64.
            dtype = np.dtype(np.float32 if np.dtype(dtype).type is np.float32 else np.float64)
        except TypeError as error:
            raise ConfigError(f"dtype is {dtype!r}; expected a NumPy dtype") from error
        self._engine.warm_up(dtype, shap)
        if self.model.classes:
            self._exact_per_tree(np.zeros((1, self.n_features), dtype))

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
        """(rows, classes) probabilities; two columns for a binary model.

        A multi-label model gives one column a label, and a forest with several targets a list of arrays.
        """
        if self._is_binary:
            return self._scores(X, PAIR, base_margin)
        if self._is_regressor or self.model.isolation:
            raise UnsupportedModelError(f"predict_proba needs a classifier; this model is for {self.model.task.value}")
        values, classes = self._scores(X, VALUE, base_margin), self.model.classes
        if len(classes) == 1 or self.model.task is Task.BINARY:
            return values
        run = self.n_outputs // len(classes)
        return [values[:, target * run :][:, : len(labels)] for target, labels in enumerate(classes)]

    def predict_value(self, X: Any, *, base_margin: Any = None) -> Array:
        """(rows, outputs) values after the link function, whatever the task."""
        return self._scores(X, VALUE, base_margin)

    def predict_margin(self, X: Any, *, base_margin: Any = None) -> Array:
        """Values before the link function, (rows,) or (rows, outputs)."""
        margins = self._scores(X, MARGIN, base_margin)
        return margins.ravel() if self._one_output else margins

    def predict_class_index(self, X: Any, *, threshold: float | None = None, base_margin: Any = None) -> Array:
        """(rows, targets) places in `classes`, by the training library's own rule.

        With a `threshold`, a binary model's index is 1 where its value is strictly above that.
        """
        decision = labels.decision_for(self.model, threshold)
        return self._run(X, base_margin, lambda rows, base: self._decide(rows, base, decision))

    def score_samples(self, X: Any) -> Array:
        """An isolation forest's (rows,) scores, between -1 and 0. The lower, the more abnormal."""
        return self._anomaly_scores(X, shifted=False)

    def decision_function(self, X: Any) -> Array:
        """An isolation forest's scores less its offset, so negative for outliers. For other models, the margin."""
        return self._anomaly_scores(X, shifted=True) if self.model.isolation else self.predict_margin(X)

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

    def shap_interaction_values(self, X: Any) -> Array:
        """(rows, outputs, features + 1, features + 1): each feature's SHAP value, split among its pairs."""

        def step(rows: Array, _: None) -> Array:
            return self._like(rows, self._host_engine.interactions(self._to_host(rows)))

        return self._run(X, None, step)

    def _scores(self, X: Any, form: int, base_margin: Any) -> Array:
        # The common case comes first and inline: for one row it takes as long as the trees do.
        if type(X) is np.ndarray and base_margin is None and X.shape[1:] == self._plain_shape and X.dtype in FLOATS:
            flags = X.flags
            if flags.c_contiguous and flags.aligned:
                return self._engine.scores(X, form, None)
        return self._run(X, base_margin, lambda rows, base: self._score_block(rows, form, base))

    def _score_block(self, rows: Array, form: int, base: Array | None) -> Array:
        scores = self._engine.scores(rows, form, base)
        if form == MARGIN or self.model.adjustment is None:
            return scores
        return self._like(rows, adjusted(self.model.adjustment, self._to_host(scores)))

    def _anomaly_scores(self, X: Any, shifted: bool) -> Array:
        isolation = self.model.isolation
        if isolation is None:
            raise UnsupportedModelError(f"score_samples needs an isolation forest; this is for {self.model.task.value}")
        offset = isolation.offset if shifted else 0.0

        def step(rows: Array, _: None) -> Array:
            values = self._engine.scores(rows, VALUE, None)
            scores = (-offset - values).ravel()
            # The sign must agree with `predict`.
            for tied, exact in self._exact_near_ties(rows, None, values, self.model.decision):
                scores[tied] = self._like(rows, (-offset - exact).ravel().astype(rows.dtype))
            return scores

        return self._run(X, None, step)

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
        with engine.activate():
            rows = engine.adopt(X)
            if rows.shape[1:] != self._direct_shape:
                # The host path re-codes categories, or words the error for a wrong shape.
                return engine.to_device(self._run(engine.to_host(rows), base_margin, step))
            base = None if base_margin is None else self._read_base_margin(base_margin, len(rows), on_device=True)
            return step(rows, base)

    def _read_base_margin(self, given: Any, n_rows: int, on_device: bool) -> Array:
        """What replaces the model's base, where the rows are."""
        if _is_on_device(given):
            engine = self._device_engine()
            with engine.activate():
                given = engine.to_host(engine.adopt(given))
        base = read_base_margin(given, n_rows, self.model)
        return self._device_engine().to_device(base) if on_device else base

    def _decide(self, rows: Array, base: Array | None, decision: Decision) -> Array:
        scores = self._engine.scores(rows, MARGIN if decision.on_margin else VALUE, base)
        indexes = labels.class_indexes(self.model, scores, decision)
        for tied, exact in self._exact_near_ties(rows, base, scores, decision):
            indexes[tied] = self._like(rows, labels.class_indexes(self.model, exact, decision))
        return indexes

    def _exact_near_ties(
        self, rows: Array, base: Array | None, scores: Array, decision: Decision
    ) -> Iterator[tuple[Array, Array]]:
        """The rows whose class rounding could change, a block at a time, with the training library's own scores."""
        ensemble, width = self.model.ensemble, labels.TIE_WIDTH
        if self._is_regressor:
            width = labels.regression_tie_width(ensemble, self._largest_margin, decision.boundary)
        ties = labels.near_ties(self.model, scores, decision, width)
        step = max(1, _TIE_BLOCK_CELLS // (ensemble.n_trees * ensemble.leaf_width + ensemble.n_features))
        for start in range(0, len(ties), step):
            tied = ties[start : start + step]
            per_tree = self._exact_per_tree(self._to_host(rows[tied]))
            tied_base = ensemble.response.base if base is None else self._to_host(base[tied])
            yield tied, labels.exact_scores(self.model, per_tree, tied_base, decision.on_margin)

    def _exact_per_tree(self, rows: Array) -> Array:
        """Leaf values as doubles, whatever the dtype of the host rows."""
        ensemble = self.model.ensemble
        if ensemble.leaves.linear is None:
            return self._leaf_finder.values(self._engine.leaves(rows))
        return self._engine.per_tree(ensemble.reading.widen(rows))

    @cached_property
    def _largest_margin(self) -> float:
        return labels.largest_margin(self.model.ensemble)

    @cached_property
    def _leaf_finder(self) -> labels.LeafFinder:
        return labels.LeafFinder(self.model.ensemble)

    def _explain(self, rows: Array, base: Array | None) -> Array:
        values = self._engine.shap(rows)
        if base is not None:
            own = self.model.ensemble.response.base
            # A class that training never saw has a base, and so a bias, of minus infinity, which stays.
            values[:, :, -1] += base - self._like(rows, np.where(np.isfinite(own), own, 0))
        return values

    @cached_property
    def _host_engine(self) -> HostEngine:
        on_host = (
            self._engine if self.engine != "gpu" else create_engine(self.model.ensemble, "cpu", self._options[1], None)
        )
        return cast(HostEngine, on_host)

    def _device_engine(self) -> DeviceEngine:
        if self.engine != "gpu":
            raise InputError(f"the array is in GPU memory, but this forest runs on the {self.engine} engine")
        return cast(DeviceEngine, self._engine)

    def _to_host(self, array: Array) -> Array:
        return array if isinstance(array, np.ndarray) else self._device_engine().to_host(array)

    def _like(self, rows: Array, array: Array) -> Array:
        """A host array, moved to where the rows are."""
        return array if isinstance(rows, np.ndarray) else self._device_engine().to_device(array)


def _is_on_device(array: Any) -> bool:
    if isinstance(array, np.ndarray):
        return False
    if hasattr(type(array), "__dlpack_device__"):
        return array.__dlpack_device__()[0] in _DLPACK_CUDA_DEVICES
    return hasattr(type(array), "__cuda_array_interface__") or "__cuda_array_interface__" in getattr(
        array, "__dict__", ()
    )
