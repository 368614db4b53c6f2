"""The public face of a loaded model."""

from functools import lru_cache, partial
from typing import Any

import numpy as np

from filbert.engines import EngineChoice, choose_engines
from filbert.engines.placement import device_of, is_on_device
from filbert.engines.protocol import Array
from filbert.errors import ConfigError, UnsupportedModelError
from filbert.estimator_methods import AsEstimator, DecisionFunction
from filbert.execution.lowering import label_table
from filbert.execution.questions import Question
from filbert.execution.runner import Runner
from filbert.explanations import ReasonPicker, Reasons, explanation
from filbert.inputs.streams import whole
from filbert.model import Model, Task
from filbert.model.answers import Threshold
from filbert.model.forests import count_trees, leaf_width

_MARGINS, _VALUES, _PAIRS = Question("margins"), Question("values"), Question("pairs")
_LEAVES, _PER_TREE = Question("leaves"), Question("per tree")
_SHAP, _INTERACTIONS = Question("shap"), Question("interactions")
_question = lru_cache(Question)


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
        # Worked out once, since a call with one row takes only microseconds.
        self._answer, self._classes = self._runner.asker(), _question("classes", answers.decision_for(None))
        self._reasons = lru_cache(typed=True)(partial(_reasons_question, model))
        self._one_output, self._is_regressor = answers.n_outputs == 1, answers.task is Task.REGRESSION
        self._lone_classes = answers.classes[0] if len(answers.classes) == 1 else None
        has_table = answers.classes and label_table(model) is not None
        self._labels = _question("labels", self._classes.detail) if has_table else None
        is_one_matrix = len(answers.classes) == 1 or answers.has_lone_scores
        is_pair = answers.is_binary and self._one_output
        has_probabilities = answers.is_classifier and answers.has_probabilities
        self._probabilities = (
            (_PAIRS if is_pair else _VALUES) if has_probabilities and (is_pair or is_one_matrix) else None
        )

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
        self._runner.warm_up(dtype, shap)

    def predict(self, X: Any, *, base_margin: Any = None) -> Array:
        """Labels for a classifier; else values, (rows,) or (rows, targets)."""
        if self._is_regressor:
            return self._answer(_VALUES, X, base_margin, self._one_output)
        if type(X) is np.ndarray or not is_on_device(X):
            if (classes := self._lone_classes) is not None:
                return classes[self._answer(self._classes, X, base_margin, True)]
            return self.model.answers.labels_of(self._answer(self._classes, X, base_margin, False))
        if self._labels is None:
            return self.model.answers.labels_of(self._on_host(self._answer(self._classes, X, base_margin, False)))
        labels = self._answer(self._labels, X, base_margin, False)
        return labels.ravel() if labels.shape[1] == 1 else labels

    def predict_proba(self, X: Any, *, base_margin: Any = None) -> Array:
        """(rows, classes) probabilities; two columns for a binary model.

        A multi-label model gives one column a label, and a forest with several targets a list of arrays.
        """
        if self._probabilities is not None:
            return self._answer(self._probabilities, X, base_margin, False)
        answers = self.model.answers
        if not answers.is_classifier:
            raise UnsupportedModelError(f"predict_proba needs a classifier; this model is for {answers.task.value}")
        if not answers.has_probabilities:
            raise UnsupportedModelError("this classifier gives classes and no probabilities; use predict")
        return answers.by_target(self._answer(_VALUES, X, base_margin, False))

    def predict_value(self, X: Any, *, base_margin: Any = None) -> Array:
        """(rows, outputs) values after the link function, whatever the task."""
        return self._answer(_VALUES, X, base_margin, False)

    def predict_margin(self, X: Any, *, base_margin: Any = None) -> Array:
        """Values before the link function, (rows,) or (rows, outputs)."""
        return self._answer(_MARGINS, X, base_margin, self._one_output)

    def predict_class_index(self, X: Any, *, threshold: float | None = None, base_margin: Any = None) -> Array:
        """(rows, targets) places in `classes`, by the training library's own rule.

        With a `threshold`, a binary model's index is 1 where its value is strictly above that.
        """
        if threshold is not None and isinstance(decision := self.model.answers.decision_for(threshold), Threshold):
            return self._runner.classes_above(decision, X, base_margin)
        return self._answer(self._classes, X, base_margin, False)

    def score_samples(self, X: Any) -> Array:
        """An isolation forest's (rows,) scores, between -1 and 0. The lower, the more abnormal."""
        return self._anomaly_scores(X, shifted=False)

    @DecisionFunction
    def decision_function(self, X: Any) -> Array:
        """An isolation forest's scores less its offset, so negative for outliers. For other models, the margin."""
        return self._anomaly_scores(X, shifted=True) if self.model.answers.isolation else self.predict_margin(X)

    def apply(self, X: Any) -> Array:
        """(rows, trees) leaves, numbered as the training library numbers them."""
        return self._answer(_LEAVES, X, None, False)

    def predict_per_tree(self, X: Any) -> Array:
        """Each tree's leaf value before any averaging: (rows, trees), or (rows, trees, width) for vector leaves."""
        values, width = self._answer(_PER_TREE, X, None, False), leaf_width(self.model)
        return values if width == 1 else values.reshape(len(values), self.n_trees, width)

    def shap_values(self, X: Any, *, base_margin: Any = None) -> Array:
        """(rows, outputs, features + 1) contributions that sum to the margin, bias last."""
        values = self._answer(_SHAP, X, base_margin, False)
        return values.reshape(len(values), self.n_outputs, values.shape[1] // self.n_outputs)

    def shap_interaction_values(self, X: Any) -> Array:
        """(rows, outputs, features + 1, features + 1): each feature's SHAP value, split among its pairs."""
        values, width = self._answer(_INTERACTIONS, X, None, False), self.model.features.n_explained + 1
        return values.reshape(len(values), self.n_outputs, width, width)

    def reasons(
        self,
        X: Any,
        k: int = 3,
        *,
        direction: str = "up",
        toward: Any = None,
        target: int | None = None,
        units: str = "margin",
        base_margin: Any = None,
    ) -> Reasons:
        """The names and SHAP values of at most `k` columns or groups that push each row's score "up", or "down".

        The score is that of the label `toward`: by default the second of two, or each row's own among more.
        A model with several targets needs the number of one. With `units="probability"`, the values are on the scale
        of `predict_proba`. They are always on the host.
        """
        try:
            question = self._reasons(k, direction, toward, target, units)
        except TypeError:  # One of them cannot be hashed.
            question = _reasons_question(self.model, k, direction, toward, target, units)
        return question.detail.named(self._on_host(self._answer(question, X, base_margin, False)))

    def explain(self, X: Any, *, base_margin: Any = None) -> Any:
        """A `shap.Explanation`, for that package's plots."""
        rows = self._on_host(whole(X))
        return explanation(self.model, rows, self.shap_values(rows, base_margin=base_margin))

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
        return self._answer(_question("anomaly scores", isolation.offset if shifted else 0.0), X, None, True)


def _reasons_question(model: Model, *options: Any) -> Question:
    return Question("reasons", ReasonPicker(model, *options))


def _restarted(model: Model, choice: EngineChoice) -> Forest:
    return Forest(model, Runner(model, choice))
