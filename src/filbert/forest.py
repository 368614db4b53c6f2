"""The public face of a loaded model."""

from typing import Any

import numpy as np

from filbert.answering.plain import Answering
from filbert.answering.wrapped import WrappedAnswering
from filbert.as_estimator import AsEstimator, DecisionFunction
from filbert.engines import EngineChoice, choose_engines
from filbert.engines.placement import device_of, is_on_device
from filbert.engines.protocol import MARGIN, PAIR, VALUE, Array
from filbert.engines.runner import Runner
from filbert.engines.ties import TieBreaker
from filbert.errors import ConfigError, UnsupportedModelError
from filbert.explaining import ReasonPicker, Reasons, explanation
from filbert.model import Model, Task
from filbert.model.wrapping import count_trees


class Forest(AsEstimator):
    """A model on an engine. Safe to call from many threads, and cheap to pickle.

    Results are float32 for float32 rows and float64 otherwise, and live where the rows do.
    `base_margin` gives each row a starting margin, shaped as `predict_margin` returns it.
    """

    def __init__(
        self, model: Model, engine: str | Runner = "auto", threads: int | None = None, device: int | None = None
    ):
        self.model, answers = model, model.answers
        self._runner = engine if isinstance(engine, Runner) else Runner(model, choose_engines(engine, threads, device))
        self._tie_breaker = TieBreaker(model)
        self._answering = (WrappedAnswering if model.members else Answering)(self._runner, self._tie_breaker)
        # Worked out once, since a call with one row takes only microseconds.
        self._scores = self._answering.scores
        self._run, self._labels = self._answering.labelling()
        if answers.threshold is not None and answers.classes:
            self._run = self._labels_by_threshold
        self._one_output, self._is_regressor = answers.n_outputs == 1, answers.task is Task.REGRESSION
        self._gives_pairs = answers.is_classifier and answers.is_binary and self._one_output

    def __reduce__(self) -> tuple[Any, ...]:
        return _restarted, (self.model, self._runner.choice)

    def __repr__(self) -> str:
        task = self.model.answers.task.value
        return f"<Forest: {task}, {self.n_trees} trees, {self.n_features} features, on {self.engine}>"

    @property
    def engine(self) -> str:
        return self._runner.engine.name

    @property
    def n_features(self) -> int:
        return self.model.features.n_inputs

    @property
    def n_trees(self) -> int:
        return count_trees(self.model)

    @property
    def n_outputs(self) -> int:
        return self.model.answers.n_outputs

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        return self.model.features.names

    @property
    def classes(self) -> Any:
        """A classifier's labels, in the order of `predict_proba`: a list of arrays if it has several targets."""
        if not self.model.answers.is_classifier:
            return None
        copies = [labels.copy() for labels in self.model.answers.classes]
        return copies[0] if len(copies) == 1 else copies

    def warm_up(self, dtype: Any = np.float32, *, shap: bool = False) -> None:
        """Compile and pack now what the first calls with such rows would otherwise wait for."""
        try:
            # Engines read these two alone; other rows reach them as float64.
            dtype = np.dtype(np.float32 if np.dtype(dtype).type is np.float32 else np.float64)
        except TypeError as error:
            raise ConfigError(f"dtype is {dtype!r}; expected a NumPy dtype") from error
        self._answering.warm_up(dtype, shap)

    def predict(self, X: Any, *, base_margin: Any = None) -> Array:
        """Labels for a classifier; else values, (rows,) or (rows, targets)."""
        if self._is_regressor:
            values = self._scores(X, VALUE, base_margin)
            return values.ravel() if self._one_output else values
        return self._run(X, base_margin, self._labels)

    def predict_proba(self, X: Any, *, base_margin: Any = None) -> Array:
        """(rows, classes) probabilities; two columns for a binary model.

        A multi-label model gives one column a label, and a forest with several targets a list of arrays.
        """
        if self._gives_pairs:
            return self._scores(X, PAIR, base_margin)
        answers = self.model.answers
        if not answers.is_classifier:
            raise UnsupportedModelError(f"predict_proba needs a classifier; this model is for {answers.task.value}")
        values = self._scores(X, VALUE, base_margin)
        return values if len(answers.classes) == 1 or answers.has_lone_scores else answers.by_target(values)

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
        return self._answering.class_indexes(X, self.model.answers.decision_for(threshold), base_margin)

    def score_samples(self, X: Any) -> Array:
        """An isolation forest's (rows,) scores, between -1 and 0. The lower, the more abnormal."""
        return self._anomaly_scores(X, shifted=False)

    @DecisionFunction
    def decision_function(self, X: Any) -> Array:
        """An isolation forest's scores less its offset, so negative for outliers. For other models, the margin."""
        return self._anomaly_scores(X, shifted=True) if self.model.answers.isolation else self.predict_margin(X)

    def apply(self, X: Any) -> Array:
        """(rows, trees) leaves, numbered as the training library numbers them."""
        return self._answering.leaves(X)

    def predict_per_tree(self, X: Any) -> Array:
        """Each tree's leaf value before any averaging: (rows, trees), or (rows, trees, width) for vector leaves."""
        values = self._answering.per_tree(X)
        return values[:, :, 0] if values.shape[2] == 1 else values

    def shap_values(self, X: Any, *, base_margin: Any = None) -> Array:
        """(rows, outputs, features + 1) contributions that sum to the margin, bias last."""
        return self._answering.explained(X, base_margin, None)

    def shap_interaction_values(self, X: Any) -> Array:
        """(rows, outputs, features + 1, features + 1): each feature's SHAP value, split among its pairs."""
        return self._answering.interactions(X)

    def reasons(
        self,
        X: Any,
        k: int = 3,
        *,
        direction: str = "up",
        toward: Any = None,
        target: int | None = None,
        base_margin: Any = None,
    ) -> Reasons:
        """The names and SHAP values of at most `k` columns that push each row's score "up", or "down". On the host.

        The score is that of the label `toward`: by default the second of two, or each row's own among more.
        A model with several targets needs the number of one.
        """
        picker = ReasonPicker(self.model, k, direction, toward, target)
        return picker.named(self._on_host(self._answering.explained(X, base_margin, picker.pick)))

    def explain(self, X: Any, *, base_margin: Any = None) -> Any:
        """A `shap.Explanation`, for that package's plots."""
        rows = self._on_host(X)
        return explanation(self.model, rows, self.shap_values(rows, base_margin=base_margin))

    def _labels_by_threshold(self, X: Any, base_margin: Any, _: Any) -> Array:
        labels = self.model.answers.labels_of(self._on_host(self.predict_class_index(X, base_margin=base_margin)))
        return (
            device_of(self._runner.engine).to_device(labels)
            if is_on_device(X) and labels.dtype.kind in "biuf"
            else labels
        )

    def _on_host(self, array: Any) -> Any:
        if not is_on_device(array):
            return array
        engine = device_of(self._runner.engine)
        with engine.activate():
            return engine.to_host(engine.adopt(array))

    def _anomaly_scores(self, X: Any, shifted: bool) -> Array:
        isolation = self.model.answers.isolation
        if isolation is None:
            raise UnsupportedModelError(
                f"score_samples needs an isolation forest; this is for {self.model.answers.task.value}"
            )
        offset = isolation.offset if shifted else 0.0
        return self._runner.run(X, None, lambda engine, rows, _: self._tie_breaker.anomaly_scores(engine, rows, offset))


def _restarted(model: Model, choice: EngineChoice) -> Forest:
    return Forest(model, Runner(model, choice))
