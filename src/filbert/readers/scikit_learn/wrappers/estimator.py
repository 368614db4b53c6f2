"""Takes a fitted meta-estimator apart, into the forests inside it and the parts that combine their answers.

A pipeline's steps are handed inward, so that each forest is captured with all the steps that come before it.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from filbert.errors import FilbertError, ModelError, UnsupportedModelError
from filbert.model.members import Member, Part
from filbert.model.wrappers import Calibrated, Mean, Targets, Thresholded
from filbert.readers.estimators import check_not_overridden, check_release, installed_release, is_a
from filbert.readers.notes import Notes, Saved
from filbert.readers.scikit_learn.committees import is_plain_tree, members_of
from filbert.readers.scikit_learn.wrappers.calibrators import calibrator_of, widens

Capture = Callable[[Any], Saved]


def capture(source: Any, capture_forest: Capture) -> Saved:
    """`capture_forest` takes whatever is no wrapper: a file, a forest, or a pipeline that ends in one."""
    members: list[Saved] = []
    wrapper = _Walk(capture_forest, members).part(source)
    if isinstance(wrapper, Member):
        return members[0]
    classes = getattr(source, "classes_", None)
    if classes is not None:
        classes = tuple(map(np.array, classes if isinstance(classes, list) else [classes]))
    return replace(members[0], notes=Notes(classes=classes, wrapper=wrapper, members=tuple(members)))


def is_composite(source: Any) -> bool:
    return any(name == "Pipeline" or name in _WRAPPERS for name in _ancestors(source))


def _ancestors(estimator: Any) -> list[str]:
    return [kind.__name__ for kind in type(estimator).__mro__ if kind.__module__.startswith("sklearn.")]


@dataclass(frozen=True)
class _Walk:
    capture_forest: Capture
    members: list[Saved]
    """Those found so far."""
    pipelines: tuple[Any, ...] = ()
    """Those that lead to this place, outermost first."""
    bag: Any = None
    """The outermost Bagging estimator around this place. It gives its members arrays, and keeps the columns' names."""
    is_inside: bool = False

    def part(self, estimator: Any) -> Part:
        ancestors = _ancestors(estimator)
        if "Pipeline" in ancestors and estimator.steps:
            if self.bag is not None:
                raise UnsupportedModelError(f"{type(self.bag).__name__} of pipelines is not supported")
            return replace(self, pipelines=(*self.pipelines, estimator)).part(estimator.steps[-1][1])
        kind = next((name for name in ancestors if name in _WRAPPERS), None)
        if kind is None or (kind == "BaseBagging" and all(map(is_plain_tree, members_of(estimator)))):
            return self._member(estimator)
        check_release("sklearn")
        check_not_overridden(estimator, "sklearn", "scikit-learn")
        return _WRAPPERS[kind](replace(self, is_inside=True), estimator)

    def _member(self, forest: Any) -> Member:
        if self.is_inside and not hasattr(forest, "predict"):
            raise UnsupportedModelError(f"it wraps a {type(forest).__name__}, which is no estimator")
        source = forest
        for pipeline in reversed(self.pipelines):
            if pipeline.steps[-1][1] is not source:
                pipeline = copy.copy(pipeline)
                pipeline.steps = [*pipeline.steps[:-1], (pipeline.steps[-1][0], source)]
            source = pipeline
        try:
            saved = self.capture_forest(source)
        except FilbertError as error:
            if not self.is_inside:
                raise
            raise type(error)(f"the {type(source).__name__} inside it: {error}") from error.__cause__
        if hasattr(self.bag, "feature_names_in_") and all(len(pipeline.steps) == 1 for pipeline in self.pipelines):
            names = tuple(map(str, self.bag.feature_names_in_))
            saved = replace(saved, notes=replace(saved.notes, feature_names=names))
        self.members.append(saved)
        return _member_like(forest, len(self.members) - 1, self.bag is not None) if self.is_inside else Member(0)


def _member_like(forest: Any, index: int, is_given_arrays: bool) -> Member:
    boosts_in_scikit_learn = is_a(forest, "BaseGradientBoosting") or is_a(forest, "BaseHistGradientBoosting")
    return Member(
        index,
        has_decision=hasattr(forest, "decision_function"),
        decision_is_total=is_a(forest, "LGBMModel"),
        adds_base_last=is_a(forest, "CatBoost"),
        uses_numpy_softmax=is_a(forest, "AdaBoostClassifier")
        or (boosts_in_scikit_learn and len(getattr(forest, "classes_", ())) > 2)
        or (is_a(forest, "XGBModel") and forest.objective == "multi:softmax"),
        is_given_arrays=is_given_arrays,
    )


def _fitted(wrapper: Any, attribute: str) -> Any:
    if not hasattr(wrapper, attribute):
        raise ModelError(f"{type(wrapper).__name__} is not fitted")
    return getattr(wrapper, attribute)


def _search(walk: _Walk, search: Any) -> Part:
    if not search.refit:
        raise UnsupportedModelError(f"{type(search).__name__} was run with refit=False, and so holds no model")
    return walk.part(_fitted(search, "best_estimator_"))


def _calibrated(walk: _Walk, classifier: Any) -> Part:
    # That release turned to probabilities first, and to their logits, and averages folds in their own precision.
    folds, is_recent = [], installed_release("sklearn") >= (1, 10)
    for fold in _fitted(classifier, "calibrated_classifiers_"):
        n_earlier, on_decision = len(walk.members), hasattr(fold.estimator, "decision_function")
        on_decision &= not (is_recent and hasattr(fold.estimator, "predict_proba"))
        part = walk.part(fold.estimator)
        folds.append(Calibrated(part, on_decision, calibrator_of(fold, on_decision, is_recent and not on_decision)))
        if fold.method == "isotonic" and any(map(_is_dart, walk.members[n_earlier:])):
            raise UnsupportedModelError(
                "CalibratedClassifierCV's isotonic method is not supported around XGBoost's DART, whose last bits "
                "filbert does not reproduce and the method would magnify; use the sigmoid method"
            )
    if len(folds) == 1 and classifier.method != "temperature":
        return folds[0]
    return Mean(tuple(folds), widens=not is_recent)


def _is_dart(member: Saved) -> bool:
    return member.model_type.startswith("xgboost") and b"weight_drop" in member.data


def _thresholded(walk: _Walk, classifier: Any) -> Part:
    if is_a(classifier, "TunedThresholdClassifierCV"):
        inner, threshold = _fitted(classifier, "estimator_"), classifier.best_threshold_
        positive = classifier._curve_scorer._get_pos_label()
    else:
        # It need not be fitted itself, if what it wraps is.
        inner, threshold = getattr(classifier, "estimator_", classifier.estimator), classifier.threshold
        positive = classifier.pos_label
    part, labels, method = walk.part(inner), np.asarray(inner.classes_).tolist(), classifier.response_method
    on_decision = method == "decision_function" or (method == "auto" and not hasattr(inner, "predict_proba"))
    if isinstance(threshold, str):
        threshold = 0.0 if on_decision else 0.5
    if len(labels) != 2 or positive not in (None, *labels):
        raise UnsupportedModelError(f"{type(classifier).__name__} needs two classes, of which pos_label is one")
    place = 1 if positive is None else labels.index(positive)
    return Thresholded(part, on_decision, float(threshold), place, widens(threshold))


def _voting(walk: _Walk, voting: Any) -> Part:
    if getattr(voting, "voting", "soft") != "soft":
        raise UnsupportedModelError("VotingClassifier is supported only with voting='soft'")
    parts = tuple(map(walk.part, _fitted(voting, "estimators_")))
    if voting.weights is None:
        return Mean(parts, widens=False)
    weights = np.array([w for (_, voter), w in zip(voting.estimators, voting.weights, strict=True) if voter != "drop"])
    return Mean(parts, tuple(map(float, weights)), widens(weights))


def _bagging(walk: _Walk, bag: Any) -> Part:
    """Of anything but single trees, which make one forest."""
    for member, columns in zip(members_of(bag), bag.estimators_features_, strict=True):
        fault = f"{type(bag).__name__} of {type(member).__name__} is not supported"
        if not np.array_equal(columns, np.arange(bag.n_features_in_)):
            raise UnsupportedModelError(f"{fault} with max_features or bootstrap_features")
        if len(getattr(member, "classes_", ())) != len(getattr(bag, "classes_", ())):
            raise UnsupportedModelError(f"{fault} where a sample lacks a class")
    inside = replace(walk, bag=bag) if walk.bag is None else walk
    return Mean(tuple(map(inside.part, members_of(bag))))


def _elimination(walk: _Walk, selector: Any) -> Part:
    """As a last step, RFE gives the columns that it kept to the estimator that it fitted on them."""
    from sklearn.pipeline import Pipeline

    estimator = _fitted(selector, "estimator_")
    if installed_release("sklearn") >= (1, 10):
        # The estimator then gets a frame if the selector does, whatever `set_output` says.
        output = "pandas" if hasattr(selector, "feature_names_in_") else "default"
        selector = copy.copy(selector)
        selector._sklearn_output_config = {"transform": output}
    return walk.part(Pipeline([("selector", selector), ("estimator", estimator)]))


_WRAPPERS: dict[str, Callable[[_Walk, Any], Part]] = {
    "BaseSearchCV": _search,
    "FrozenEstimator": lambda walk, frozen: walk.part(frozen.estimator),
    "CalibratedClassifierCV": _calibrated,
    **dict.fromkeys(("FixedThresholdClassifier", "TunedThresholdClassifierCV"), _thresholded),
    **dict.fromkeys(("VotingClassifier", "VotingRegressor"), _voting),
    "BaseBagging": _bagging,
    "RFE": _elimination,
    "_MultiOutputEstimator": lambda walk, multi: Targets(tuple(map(walk.part, _fitted(multi, "estimators_")))),
}
