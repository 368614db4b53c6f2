"""Goes down through meta-estimators and pipelines, and captures each member that it comes to.

A pipeline's steps are handed inward, so that each member is captured with all the steps that come before it.
"""

import copy
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from filbert.errors import FilbertError, ModelError, UnsupportedModelError
from filbert.model.linear import LinearPart
from filbert.model.members import Member, Part
from filbert.readers.estimators import check_not_overridden, check_release, is_a
from filbert.readers.notes import Saved
from filbert.readers.scikit_learn.committees import is_plain_tree, members_of
from filbert.readers.scikit_learn.linear_models import behind_check, curve_of, is_linear

Capture = Callable[..., Saved]


def ancestors_of(estimator: Any) -> list[str]:
    return [kind.__name__ for kind in type(estimator).__mro__ if kind.__module__.startswith("sklearn.")]


def all_of(tasks: Iterable[Callable[[], Any]]) -> tuple[Any, ...]:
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
class MemberWalk:
    capture_forest: Capture
    wrappers: Mapping[str, Callable[["MemberWalk", Any], Part]]
    """What takes each of scikit-learn's classes apart."""
    members: list[Saved] = field(default_factory=list)
    finals: list[Saved] = field(default_factory=list)
    rough: list[tuple[str, Any]] = field(default_factory=list)
    """These three are those found so far. The last has the members whose last bits are not reproduced, with dtypes."""
    pipelines: tuple[Any, ...] = ()
    """Those that lead to this place, outermost first."""
    bag: Any = None
    """The outermost Bagging estimator around this place. It gives its members arrays, and keeps the columns' names."""
    is_inside: bool = False
    scores: Any = None
    """In a stack's final estimator: made-up rows of what that is given, to take the place of the caller's sample."""

    @property
    def is_final(self) -> bool:
        return self.scores is not None

    def part(self, estimator: Any) -> Part:
        ancestors = ancestors_of(estimator)
        if "Pipeline" in ancestors and estimator.steps:
            if self.bag is not None:
                raise UnsupportedModelError(f"{type(self.bag).__name__} of pipelines is not supported")
            return replace(self, pipelines=(*self.pipelines, estimator)).part(estimator.steps[-1][1])
        if is_linear(estimator):
            return self._linear(estimator)
        kind = next((name for name in ancestors if name in self.wrappers), None)
        if kind is None or (kind == "BaseBagging" and all(map(is_plain_tree, members_of(estimator)))):
            return self.member([estimator])
        check_release("sklearn")
        check_not_overridden(estimator, "sklearn", "scikit-learn")
        return self.wrappers[kind](replace(self, is_inside=True), estimator)

    def found(self) -> set[Saved]:
        return {*self.members, *self.finals}

    def parts(self, estimators: Iterable[Any]) -> tuple[Part, ...]:
        return all_of(partial(self.part, estimator) for estimator in estimators)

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
            return self.capture_forest(steps[0], sample=self.scores) if self.is_final else self.capture_forest(steps[0])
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


def fitted(wrapper: Any, attribute: str) -> Any:
    if not hasattr(wrapper, attribute):
        raise ModelError(f"{type(wrapper).__name__} is not fitted")
    return getattr(wrapper, attribute)
