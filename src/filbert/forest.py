"""The public face of a loaded model."""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

import numpy as np

from filbert.adjustments import adjusted
from filbert.engines import EngineChoice, choose_engines
from filbert.engines.protocol import MARGIN, PAIR, VALUE, Array, DeviceEngine, Engine, like, to_float64, to_host
from filbert.errors import ConfigError, EngineUnusableError, InputError, UnsupportedModelError
from filbert.inputs import FLOATS, as_floats, read_base_margin, reads_matrices_directly, row_blocks
from filbert.labels import decision_for
from filbert.model import Model, Task
from filbert.preparing import PREPARING
from filbert.ties import TieBreaker

_DLPACK_CUDA_DEVICES = (2, 13)

Step = Callable[[Engine, Array, Array | None], Array]
"""Answers one block of rows, given their base margins."""


class Forest:
    """A model on an engine. Safe to call from many threads, and cheap to pickle.

    Results are float32 for float32 rows and float64 otherwise, and live where the rows do.
    `base_margin` gives each row a starting margin, shaped as `predict_margin` returns it.
    """

    def __init__(
        self, model: Model, engine: str | EngineChoice = "auto", threads: int | None = None, device: int | None = None
    ):
        self.model = model
        self._choice = engine if isinstance(engine, EngineChoice) else choose_engines(engine, threads, device)
        self._engine = self._choice.start(model.ensemble)
        self._tie_breaker = TieBreaker(model)
        self._direct_shape = (model.ensemble.n_features,) if reads_matrices_directly(model) else None
        self._plain_shape = self._direct_shape if model.adjustment is None else None
        self._one_output = model.ensemble.n_outputs == 1
        self._is_regressor = model.task is Task.REGRESSION
        self._is_binary = model.task is Task.BINARY and self._one_output

    def __reduce__(self) -> tuple[Any, ...]:
        return Forest, (self.model, self._choice)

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
        engine = self._engine
        try:
            engine.warm_up(dtype, shap)
            if self.model.classes:
                self._tie_breaker.warm_up(engine, dtype)
        except EngineUnusableError as error:
            self._fall_back(engine, error)
            self.warm_up(dtype, shap=shap)

    def predict(self, X: Any, *, base_margin: Any = None) -> Array:
        """Labels for a classifier; else values, (rows,) or (rows, targets)."""
        if self._is_regressor:
            values = self._scores(X, VALUE, base_margin)
            return values.ravel() if self._one_output else values
        return self._run(X, base_margin, self._tie_breaker.labels)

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
        decision = decision_for(self.model, threshold)
        return self._run(X, base_margin, partial(self._tie_breaker.class_indexes, decision=decision))

    def score_samples(self, X: Any) -> Array:
        """An isolation forest's (rows,) scores, between -1 and 0. The lower, the more abnormal."""
        return self._anomaly_scores(X, shifted=False)

    def decision_function(self, X: Any) -> Array:
        """An isolation forest's scores less its offset, so negative for outliers. For other models, the margin."""
        return self._anomaly_scores(X, shifted=True) if self.model.isolation else self.predict_margin(X)

    def apply(self, X: Any) -> Array:
        """(rows, trees) leaves, numbered as the training library numbers them."""
        return self._run(X, None, lambda engine, rows, _: engine.leaves(rows))

    def predict_per_tree(self, X: Any) -> Array:
        """Each tree's leaf value before any averaging: (rows, trees), or (rows, trees, width) for vector leaves."""
        values = self._run(X, None, lambda engine, rows, _: engine.per_tree(rows))
        return values[:, :, 0] if values.shape[2] == 1 else values

    def shap_values(self, X: Any, *, base_margin: Any = None) -> Array:
        """(rows, outputs, features + 1) contributions that sum to the margin, bias last."""
        return self._run(X, base_margin, self._explain)

    def shap_interaction_values(self, X: Any) -> Array:
        """(rows, outputs, features + 1, features + 1): each feature's SHAP value, split among its pairs."""
        return self._run(X, None, _interactions)

    def _scores(self, X: Any, form: int, base_margin: Any) -> Array:
        # The common case comes first and inline: for one row it takes as long as the trees do.
        if type(X) is np.ndarray and base_margin is None and X.shape[1:] == self._plain_shape and X.dtype in FLOATS:
            flags, engine = X.flags, self._engine
            if flags.c_contiguous and flags.aligned:
                try:
                    return engine.scores(X, form, None)
                except EngineUnusableError as error:
                    self._fall_back(engine, error)
        return self._run(X, base_margin, lambda engine, rows, base: self._score_block(engine, rows, form, base))

    def _score_block(self, engine: Engine, rows: Array, form: int, base: Array | None) -> Array:
        scores = engine.scores(rows, form, base)
        if form == MARGIN or self.model.adjustment is None:
            return scores
        return like(engine, rows, adjusted(self.model.adjustment, to_host(engine, scores)))

    def _anomaly_scores(self, X: Any, shifted: bool) -> Array:
        isolation = self.model.isolation
        if isolation is None:
            raise UnsupportedModelError(f"score_samples needs an isolation forest; this is for {self.model.task.value}")
        offset = isolation.offset if shifted else 0.0
        return self._run(X, None, lambda engine, rows, _: self._tie_breaker.anomaly_scores(engine, rows, offset))

    def _explain(self, engine: Engine, rows: Array, base: Array | None) -> Array:
        values = engine.shap(rows)
        if base is not None:
            own = self.model.ensemble.response.base
            # A class that training never saw has a base, and so a bias, of minus infinity, which stays.
            values[:, :, -1] += base - like(engine, rows, np.where(np.isfinite(own), own, 0))
        return values

    def _run(self, X: Any, base_margin: Any, step: Step) -> Array:
        if _is_on_device(X):
            return self._run_on_device(X, base_margin, step)
        n_rows, blocks = row_blocks(X, self.model)
        base = None if base_margin is None else self._read_base_margin(base_margin, n_rows, on_device=False)
        out, done = None, 0
        for rows in blocks:
            part = self._run_block(rows, None if base is None else base[done : done + len(rows)], step)
            if len(part) == n_rows:
                return part
            if out is None:
                out = np.empty((n_rows, *part.shape[1:]), part.dtype)
            out[done : done + len(part)] = part
            done += len(part)
        if done != n_rows:
            raise InputError(f"there were {n_rows} rows at first, but only {done} by the time they were read")
        return out

    def _run_block(self, rows: Array, base: Array | None, step: Step) -> Array:
        engine = self._engine
        try:
            return step(engine, rows, base)
        except EngineUnusableError as error:
            self._fall_back(engine, error)
        return self._run_block(rows, base, step)

    def _fall_back(self, failed: Engine, error: EngineUnusableError) -> None:
        """Kernels are compiled as calls need them, so an engine that started can still turn out to be unusable."""
        with PREPARING:
            if self._engine is failed:
                self._engine = self._choice.fall_back(self.model.ensemble, failed.name, error)

    def _run_on_device(self, X: Any, base_margin: Any, step: Step) -> Array:
        engine = self._device_engine()
        with engine.activate():
            rows = engine.adopt(X)
            if rows.shape[1:] != self._direct_shape:
                # The host path re-codes categories, or words the error for a wrong shape.
                answers = self._run(engine.to_host(rows), base_margin, step)
                return engine.to_device(answers) if answers.dtype.kind in "biuf" else answers
            base = None if base_margin is None else self._read_base_margin(base_margin, len(rows), on_device=True)
            return step(engine, rows if rows.dtype in FLOATS else as_floats(rows, self.model), base)

    def _read_base_margin(self, given: Any, n_rows: int, on_device: bool) -> Array:
        """What replaces the model's base, where the rows are."""
        if _is_on_device(given):
            engine = self._device_engine()
            with engine.activate():
                given = engine.to_host(engine.adopt(given))
        base = read_base_margin(given, n_rows, self.model)
        return self._device_engine().to_device(base) if on_device else base

    def _widened(self, rows: Array) -> Array:
        """Engine-ready rows as float64 that reach the same leaves, and so give an answer with all its digits."""
        return self.model.ensemble.reading.keep_missing(to_float64(self._engine, rows), rows.dtype)

    def _device_engine(self) -> DeviceEngine:
        if self.engine != "gpu":
            raise InputError(f"the array is in GPU memory, but this forest runs on the {self.engine} engine")
        return cast(DeviceEngine, self._engine)


def _interactions(engine: Engine, rows: Array, _: None) -> Array:
    return like(engine, rows, engine.interactions(to_host(engine, rows)))


def _is_on_device(array: Any) -> bool:
    if isinstance(array, np.ndarray):
        return False
    if hasattr(type(array), "__dlpack_device__"):
        return array.__dlpack_device__()[0] in _DLPACK_CUDA_DEVICES
    return hasattr(type(array), "__cuda_array_interface__") or "__cuda_array_interface__" in getattr(
        array, "__dict__", ()
    )
