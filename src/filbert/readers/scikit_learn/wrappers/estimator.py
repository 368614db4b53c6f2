"""Takes a fitted meta-estimator apart, into the forests inside it and the parts that combine their answers.

A pipeline's steps are handed inward, so that each forest is captured with all the steps that come before it.
"""

import copy
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from filbert.errors import FilbertError, ModelError, UnsupportedModelError
from filbert.model.linear import LinearPart
from filbert.model.members import Member, Part
from filbert.model.stacking import Stacked, StackedScore
from filbert.model.wrappers import Calibrated, Majority, Mean, Targets, Thresholded
from filbert.readers.estimators import check_not_overridden, check_release, installed_release, is_a
from filbert.readers.notes import Notes, Saved
from filbert.readers.scikit_learn.committees import is_plain_tree, members_of
from filbert.readers.scikit_learn.linear_models import behind_check, curve_of, is_linear, reader_of_columns
from filbert.readers.scikit_learn.wrappers.calibrators import calibrator_of, widens

Capture = Callable[..., Saved]


def capture(source: Any, capture_forest: Capture) -> Saved:
    """`capture_forest` takes whatever is no wrapper: a file, a forest, or a pipeline that ends in one."""
    walk = _Walk(capture_forest)
    wrapper = walk.part(source)
    if isinstance(wrapper, Member):
        return walk.members[0]
    classes = getattr(source, "classes_", None)
    if classes is not None:
        classes = tuple(map(np.array, classes if isinstance(classes, list) else [classes]))
    notes = Notes(classes=classes, wrapper=wrapper, members=tuple(walk.members), finals=tuple(walk.finals) or None)
    return replace(walk.members[0], notes=notes)


def is_composite(source: Any) -> bool:
    return is_linear(source) or any(name == "Pipeline" or name in _WRAPPERS for name in _ancestors(source))


def _ancestors(estimator: Any) -> list[str]:
    return [kind.__name__ for kind in type(estimator).__mro__ if kind.__module__.startswith("sklearn.")]


def _all_of(tasks: Iterable[Callable[[], Any]]) -> tuple[Any, ...]:
    """Their results, or one error that has a line for each distinct fault."""
    results, errors = [], []
    for task in tasks:
        try:
            results.append(task())
        except FilbertError as error:
            errors.append(error)
    if errors:
        lines = dict.fromkeys(line for error in errors for line in str(error).splitlines())
        raise type(errors[0])("\n".join(lines)) from errors[0].__cause__
    return tuple(results)


@dataclass(frozen=True)
class _Walk:
    capture_forest: Capture
    members: list[Saved] = field(default_factory=list)
    finals: list[Saved] = field(default_factory=list)
    rough: list[tuple[str, Any]] = field(default_factory=list)
    """These three are those found so far. The last has the members whose last bits are not reproduced, with dtypes."""
    pipelines: tuple[Any, ...] = ()
    """Those that lead to this place, outermost first."""
    bag: Any = None
    """The outermost Bagging estimator around this place. It gives its members arrays, and keeps the columns' names."""
    is_inside: bool = False
    is_final: bool = False
    """Whether this place is in a stack's final estimator."""

    def part(self, estimator: Any) -> Part:
        ancestors = _ancestors(estimator)
        if "Pipeline" in ancestors and estimator.steps:
            if self.bag is not None:
                raise UnsupportedModelError(f"{type(self.bag).__name__} of pipelines is not supported")
            return replace(self, pipelines=(*self.pipelines, estimator)).part(estimator.steps[-1][1])
        if is_linear(estimator):
            return self._linear(estimator)
        kind = next((name for name in ancestors if name in _WRAPPERS), None)
        if kind is None or (kind == "BaseBagging" and all(map(is_plain_tree, members_of(estimator)))):
            return self.member([estimator])
        check_release("sklearn")
        check_not_overridden(estimator, "sklearn", "scikit-learn")
        return _WRAPPERS[kind](replace(self, is_inside=True), estimator)

    def found(self) -> set[Saved]:
        return {*self.members, *self.finals}

    def parts(self, estimators: Iterable[Any]) -> tuple[Part, ...]:
        return _all_of(partial(self.part, estimator) for estimator in estimators)

    def magnified(self, estimator: Any, magnifier: str, advice: str, even_doubles: bool = False) -> Part:
        """For an estimator whose scores go where a float32's last bit can change an answer by far more."""
        n_earlier = len(self.rough)
        part = self.part(estimator)
        lines = [
            f"{magnifier} is not supported around {what}, whose last bits filbert does not reproduce and it would "
            f"magnify; {advice}"
            for what, dtype in dict.fromkeys(self.rough[n_earlier:])
            if even_doubles or dtype == np.float32
        ]
        if lines:
            raise UnsupportedModelError("\n".join(lines))
        return part

    def member(self, steps: list[Any]) -> Member:
        """The steps take the place of the estimator that the walk has come to."""
        forest, saved = steps[-1], self._captured(steps)
        if hasattr(self.bag, "feature_names_in_") and all(len(pipeline.steps) == 1 for pipeline in self.pipelines):
            names = tuple(map(str, self.bag.feature_names_in_))
            saved = replace(saved, notes=replace(saved.notes, feature_names=names))
        if self.is_inside and saved.model_type.startswith("xgboost") and b"weight_drop" in saved.data:
            self.rough.append(("XGBoost's DART", np.float32))
        if is_a(forest, "CatBoost"):
            self.rough.append(("CatBoost", np.float64))
        if self.is_final:
            self.finals.insert(0, saved)
        else:
            self.members.append(saved)
        index = -len(self.finals) if self.is_final else len(self.members) - 1
        return _member_like(forest, index, self.bag is not None) if self.is_inside else Member(0)

    def _linear(self, estimator: Any) -> LinearPart:
        member = self.member(behind_check(estimator))
        dtype = estimator.coef_.dtype
        self.rough.append((f"a {type(estimator).__name__} that was fitted on {dtype}", dtype))
        return LinearPart(member, curve_of(estimator))

    def _captured(self, steps: list[Any]) -> Saved:
        name, pipelines = type(steps[-1]).__name__, self.pipelines
        if self.is_inside and not hasattr(steps[-1], "predict"):
            raise UnsupportedModelError(f"it wraps a {name}, which is no estimator")
        if len(steps) > 1 and not pipelines:
            from sklearn.pipeline import make_pipeline

            pipelines = (make_pipeline(steps[-1]),)
        for pipeline in map(copy.copy, reversed(pipelines)):
            pipeline.steps = [*pipeline.steps[:-1], *((pipeline.steps[-1][0], step) for step in steps)]
            steps = [pipeline]
        try:
            return self.capture_forest(steps[0], sample=None) if self.is_final else self.capture_forest(steps[0])
        except FilbertError as error:
            if not self.is_inside:
                raise
            what = "Pipeline" if self.pipelines else name
            raise type(error)(f"the {what} inside it: {error}") from error.__cause__


def _member_like(forest: Any, index: int, is_given_arrays: bool) -> Member:
    boosts_in_scikit_learn = is_a(forest, "BaseGradientBoosting") or is_a(forest, "BaseHistGradientBoosting")
    return Member(
        index,
        has_decision=hasattr(forest, "decision_function"),
        decision_is_total=is_a(forest, "LGBMModel"),
        adds_base_last=is_a(forest, "CatBoost"),
        uses_numpy_softmax=is_a(forest, "AdaBoostClassifier")
        or (boosts_in_scikit_learn and len(getattr(forest, "classes_", ())) != 2)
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
    is_recent = installed_release("sklearn") >= (1, 10)

    def calibrated(fold: Any) -> Part:
        on_decision = hasattr(fold.estimator, "decision_function")
        on_decision &= not (is_recent and hasattr(fold.estimator, "predict_proba"))
        if fold.method == "isotonic":
            part = walk.magnified(fold.estimator, "CalibratedClassifierCV's isotonic method", "use the sigmoid method")
        else:
            part = walk.part(fold.estimator)
        return Calibrated(part, on_decision, calibrator_of(fold, on_decision, is_recent and not on_decision))

    folds = _all_of(partial(calibrated, fold) for fold in _fitted(classifier, "calibrated_classifiers_"))
    if len(folds) == 1 and classifier.method != "temperature":
        return folds[0]
    return Mean(folds, widens=not is_recent)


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
    parts, given = walk.parts(_fitted(voting, "estimators_")), voting._weights_not_none
    weights = np.ones(len(parts)) if given is None else np.array(given)
    if getattr(voting, "voting", "soft") == "soft":
        return Mean(parts, widens=False) if given is None else Mean(parts, tuple(map(float, weights)), widens(weights))
    if any(not np.array_equal(voter.classes_, range(len(voting.classes_))) for voter in voting.estimators_):
        raise UnsupportedModelError("hard voting is supported only where the voters' classes are numbered from 0")
    return Majority(parts, tuple(map(float, weights)), len(voting.classes_))


def _stacking(walk: _Walk, stack: Any) -> Part:
    final, earlier = _fitted(stack, "final_estimator_"), walk.found()
    if isinstance(getattr(stack, "classes_", None), list):
        raise UnsupportedModelError("StackingClassifier is not supported for several labels a row")

    # Its thresholds are then the very doubles that the members gave for the rows of training.
    is_prefit = (isinstance(stack.cv, str) and stack.cv == "prefit") or any(
        is_a(one, "FrozenEstimator") for one in stack.estimators_
    )
    on_scores = is_prefit and any(
        is_a(one, "BaseHistGradientBoosting") for one in (final, *final.get_params().values())
    )

    def score(estimator: Any, method: str) -> StackedScore:
        magnifier = f"a {'prefit ' * on_scores}stack's final {type(final).__name__}"
        advice = "replace that member, or make the final estimator a linear model"
        part = walk.part(estimator) if is_linear(final) else walk.magnified(estimator, magnifier, advice, on_scores)
        labels = getattr(estimator, "classes_", ())
        return StackedScore(part, method, np.array(labels if method == "predict" else range(len(labels)), np.float64))

    *scores, passthrough, top = _all_of(
        [
            *(partial(score, *pair) for pair in zip(stack.estimators_, stack.stack_method_, strict=True)),
            lambda: walk.member(reader_of_columns(stack)) if stack.passthrough else None,
            partial(replace(walk, pipelines=(), bag=None, is_final=True).part, final),
        ]
    )
    finals = set(walk.finals) - earlier
    if passthrough and not is_linear(final) and any(map(_tells_sparse_from_dense, finals)):
        _refuse_sparse(walk, passthrough, final)
    return Stacked(tuple(scores), passthrough, top, is_linear(final))


def _tells_sparse_from_dense(saved: Saved) -> bool:
    return saved.model_type.startswith("xgboost") or saved.notes.steps is not None


def _refuse_sparse(walk: _Walk, passthrough: Member, final: Any) -> None:
    """The scores would join a sparse matrix, in which XGBoost takes a zero for a missing value."""
    if _may_give_sparse([step for pipeline in walk.pipelines for step in pipeline.steps[:-1]]):
        raise UnsupportedModelError(
            f"a stack cannot pass a sparse matrix through to its final {type(final).__name__}; have the steps before "
            "it give arrays, with sparse_output=False or sparse_threshold=0"
        )
    found = walk.finals if walk.is_final else walk.members
    saved = found[passthrough.index]
    assert saved.notes.steps is not None
    steps = replace(saved.notes.steps, sparse_recipes=None)
    found[passthrough.index] = replace(saved, notes=replace(saved.notes, steps=steps))


def _may_give_sparse(named: Sequence[tuple[str, Any]]) -> bool:
    return any(
        any(getattr(step, flag, None) is True for flag in ("sparse_output", "sparse"))
        or getattr(step, "sparse_output_", False)
        or getattr(step, "encode", None) == "onehot"
        or _may_give_sparse(getattr(step, "steps", None) or getattr(step, "transformer_list", ()))
        for _, step in named
    )


def _bagging(walk: _Walk, bag: Any) -> Part:
    """Of anything but single trees, which make one forest."""
    for member, columns in zip(members_of(bag), bag.estimators_features_, strict=True):
        fault = f"{type(bag).__name__} of {type(member).__name__} is not supported"
        if not np.array_equal(columns, np.arange(bag.n_features_in_)):
            raise UnsupportedModelError(f"{fault} with max_features or bootstrap_features")
        if len(getattr(member, "classes_", ())) != len(getattr(bag, "classes_", ())):
            raise UnsupportedModelError(f"{fault} where a sample lacks a class")
    inside = replace(walk, bag=bag) if walk.bag is None else walk
    return Mean(inside.parts(members_of(bag)))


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
    "_BaseStacking": _stacking,
    "BaseBagging": _bagging,
    "RANSACRegressor": lambda walk, ransac: walk.part(_fitted(ransac, "estimator_")),
    "RFE": _elimination,
    "_MultiOutputEstimator": lambda walk, multi: Targets(walk.parts(_fitted(multi, "estimators_"))),
}
