"""Takes a fitted meta-estimator apart, into the members inside it and the parts that combine their answers."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from filbert.errors import UnsupportedModelError
from filbert.model.members import Member, Part
from filbert.model.wrappers import Calibrated, Majority, Mean, Targets, Thresholded
from filbert.readers.estimators import installed_release, is_a
from filbert.readers.notes import Notes, Saved
from filbert.readers.scikit_learn.committees import members_of
from filbert.readers.scikit_learn.linear_models import is_linear
from filbert.readers.scikit_learn.wrappers.calibrators import calibrator_of, widens
from filbert.readers.scikit_learn.wrappers.stacks import stacked
from filbert.readers.scikit_learn.wrappers.targets import transformed_target
from filbert.readers.scikit_learn.wrappers.walk import Capture, MemberWalk, all_of, ancestors_of, fitted


def capture(source: Any, capture_forest: Capture) -> Saved:
    """`capture_forest` takes whatever is no wrapper: a file, a forest, or a pipeline that ends in one."""
    walk = MemberWalk(capture_forest, _WRAPPERS)
    wrapper = walk.part(source)
    if isinstance(wrapper, Member):
        return walk.members[0]
    classes = getattr(source, "classes_", None)
    if classes is not None:
        classes = tuple(map(np.array, classes if isinstance(classes, list) else [classes]))
    notes = Notes(classes=classes, wrapper=wrapper, members=tuple(walk.members), finals=tuple(walk.finals) or None)
    return replace(walk.members[0], notes=notes)


def is_composite(source: Any) -> bool:
    return is_linear(source) or any(name == "Pipeline" or name in _WRAPPERS for name in ancestors_of(source))


def _search(walk: MemberWalk, search: Any) -> Part:
    if not search.refit:
        raise UnsupportedModelError(f"{type(search).__name__} was run with refit=False, and so holds no model")
    return walk.part(fitted(search, "best_estimator_"))


def _calibrated(walk: MemberWalk, classifier: Any) -> Part:
    # That release turned to probabilities first, and to their logits, and averages folds in their own precision.
    is_recent = installed_release("sklearn") >= (1, 10)

    def calibrated(fold: Any) -> Part:
        on_decision = hasattr(fold.estimator, "decision_function")
        on_decision &= not (is_recent and hasattr(fold.estimator, "predict_proba"))
        if fold.method == "isotonic":
            part = walk.magnified(fold.estimator, "CalibratedClassifierCV's isotonic method", "use the sigmoid method")
        else:
            part = walk.part(fold.estimator)
        return Calibrated(part, on_decision, calibrator_of(fold, on_decision, is_recent and not on_decision))

    folds = all_of(partial(calibrated, fold) for fold in fitted(classifier, "calibrated_classifiers_"))
    if len(folds) == 1 and classifier.method != "temperature":
        return folds[0]
    return Mean(folds, widens=not is_recent)


def _thresholded(walk: MemberWalk, classifier: Any) -> Part:
    if is_a(classifier, "TunedThresholdClassifierCV"):
        inner, threshold = fitted(classifier, "estimator_"), classifier.best_threshold_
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


def _voting(walk: MemberWalk, voting: Any) -> Part:
    parts, given = walk.parts(fitted(voting, "estimators_")), voting._weights_not_none
    weights = np.ones(len(parts)) if given is None else np.array(given)
    if getattr(voting, "voting", "soft") == "soft":
        return Mean(parts, widens=False) if given is None else Mean(parts, tuple(map(float, weights)), widens(weights))
    if any(not np.array_equal(voter.classes_, range(len(voting.classes_))) for voter in voting.estimators_):
        raise UnsupportedModelError("hard voting is supported only where the voters' classes are numbered from 0")
    return Majority(parts, tuple(map(float, weights)), len(voting.classes_))


def _bagging(walk: MemberWalk, bag: Any) -> Part:
    """Of anything but single trees, which make one forest."""
    for member, columns in zip(members_of(bag), bag.estimators_features_, strict=True):
        fault = f"{type(bag).__name__} of {type(member).__name__} is not supported"
        if not np.array_equal(columns, np.arange(bag.n_features_in_)):
            raise UnsupportedModelError(f"{fault} with max_features or bootstrap_features")
        if len(getattr(member, "classes_", ())) != len(getattr(bag, "classes_", ())):
            raise UnsupportedModelError(f"{fault} where a sample lacks a class")
    inside = replace(walk, bag=bag) if walk.bag is None else walk
    return Mean(inside.parts(members_of(bag)))


def _elimination(walk: MemberWalk, selector: Any) -> Part:
    """As a last step, RFE gives the columns that it kept to the estimator that it fitted on them."""
    from sklearn.pipeline import Pipeline

    estimator = fitted(selector, "estimator_")
    if installed_release("sklearn") >= (1, 10):
        # The estimator then gets a frame if the selector does, whatever `set_output` says.
        output = "pandas" if hasattr(selector, "feature_names_in_") else "default"
        selector = copy.copy(selector)
        selector._sklearn_output_config = {"transform": output}
    return walk.part(Pipeline([("selector", selector), ("estimator", estimator)]))


_WRAPPERS: dict[str, Callable[[MemberWalk, Any], Part]] = {
    "BaseSearchCV": _search,
    "FrozenEstimator": lambda walk, frozen: walk.part(frozen.estimator),
    "CalibratedClassifierCV": _calibrated,
    **dict.fromkeys(("FixedThresholdClassifier", "TunedThresholdClassifierCV"), _thresholded),
    **dict.fromkeys(("VotingClassifier", "VotingRegressor"), _voting),
    "_BaseStacking": stacked,
    "TransformedTargetRegressor": transformed_target,
    "BaseBagging": _bagging,
    "RANSACRegressor": lambda walk, ransac: walk.part(fitted(ransac, "estimator_")),
    "RFE": _elimination,
    "_MultiOutputEstimator": lambda walk, multi: Targets(walk.parts(fitted(multi, "estimators_"))),
}
