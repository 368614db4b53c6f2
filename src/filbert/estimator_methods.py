"""What scikit-learn's scorers and `permutation_importance` ask of an estimator. It is imported only when they do."""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from filbert.errors import UnsupportedModelError
from filbert.model import Model, Task


class DecisionFunction:
    """Scorers rank rows by `decision_function` if there is one, and only otherwise by `predict_proba`.

    So a wrapper has none unless the trained object does. And where two classes have a margin each, which scorers cannot
    rank by, the method bears the name `predict_proba`: they look a method up again by its name before they call it.
    """

    def __init__(self, method: Callable[..., Any]) -> None:
        self._method = method

    def __get__(self, forest: Any, owner: type | None = None) -> Callable[..., Any]:
        if forest is None:
            return self._method
        model = forest.model
        wrapper = model.answers.wrapper
        if wrapper is not None and not wrapper.outline((*model.members, *model.answers.finals)).has_decision:
            raise AttributeError("this model has no decision_function; predict_margin gives the margin of its trees")
        if model.answers.task is not Task.MULTICLASS or max(map(len, model.answers.classes)) > 2:
            return self._method.__get__(forest, owner)

        def predict_proba(X: Any) -> Any:
            return self._method(forest, X)

        return predict_proba


class AsEstimator:
    model: Model
    classes: Any
    predict: Callable[..., Any]

    @property
    def classes_(self) -> Any:
        if not self.model.answers.is_classifier:
            raise AttributeError(f"classes_ needs a classifier; this model is for {self.model.answers.task.value}")
        return self.classes

    @property
    def n_features_in_(self) -> int:
        return self.model.features.n_inputs

    @property
    def feature_names_in_(self) -> Any:
        if self.model.features.names is None:
            raise AttributeError("this model has no feature names")
        return np.array(self.model.features.names, object)

    def fit(self, X: Any = None, y: Any = None, **options: Any) -> NoReturn:
        """Refuses. scikit-learn takes nothing for an estimator that lacks this method."""
        raise UnsupportedModelError("a Forest cannot be fitted; fit the estimator, and load it again")

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """A classifier's accuracy, or a regressor's R². Needs scikit-learn."""
        from sklearn import metrics

        metric = metrics.accuracy_score if self.model.answers.classes else metrics.r2_score
        return metric(y, self.predict(X), sample_weight=sample_weight)

    @property
    def _estimator_type(self) -> str:
        """Releases before 1.6 read this in place of the tags."""
        answers = self.model.answers
        return "classifier" if answers.is_classifier else "outlier_detector" if answers.isolation else "regressor"

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Any:
        from sklearn import utils

        kind = self._estimator_type
        return utils.Tags(
            estimator_type=kind,
            target_tags=utils.TargetTags(required=False, multi_output=self.model.answers.n_targets > 1),
            classifier_tags=utils.ClassifierTags() if kind == "classifier" else None,
            regressor_tags=utils.RegressorTags() if kind == "regressor" else None,
            input_tags=utils.InputTags(sparse=True, allow_nan=True),
        )
