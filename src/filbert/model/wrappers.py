"""scikit-learn's meta-estimators, as data: each makes its answers from those of the parts inside it.

Engines add trees in any order, so a member's scores differ from its library's in their last bits. Each part passes on a
bound for that error. Wherever it could change a class, or a calibrator would magnify it, those rows alone are answered
again from exact scores.
"""

from dataclasses import dataclass, replace
from functools import reduce
from typing import TYPE_CHECKING

import numpy as np

from filbert.errors import UnsupportedModelError
from filbert.ir.operations import Weights, doubt, first_largest, join, spread
from filbert.ir.values import Cells
from filbert.model.assembly import require
from filbert.model.calibration import Estimate, OneVsRest, Temperature
from filbert.model.members import MemberAnswers, Outline, Part, described, rounding_in

if TYPE_CHECKING:
    from filbert.model.model import Model


def _scores(part: Part, block: MemberAnswers, on_decision: bool) -> Estimate:
    return part.decisions(block) if on_decision else part.values(block)


def _outline_of_classifier(part: Part, models: tuple["Model", ...], on_decision: bool, wrapper: str) -> Outline:
    inner = part.outline(models)
    if len(inner.n_classes) != 1 or inner.n_classes[0] < 2:
        raise UnsupportedModelError(f"{wrapper} needs a classifier with one target and at least two classes")
    if on_decision and not inner.has_decision:
        raise UnsupportedModelError(f"{wrapper} reads a decision_function that filbert cannot give")
    return inner


@dataclass(frozen=True, eq=False)
class Calibrated(Part):
    """One fold of a CalibratedClassifierCV."""

    part: Part
    on_decision: bool
    calibrator: OneVsRest | Temperature

    def describe(self) -> str:
        return f"{self.calibrator.method} calibration of {self.part.describe()}"

    def outline(self, models: tuple["Model", ...]) -> Outline:
        inner = _outline_of_classifier(self.part, models, self.on_decision, "CalibratedClassifierCV")
        calibrator, (n_seen,) = self.calibrator, inner.n_classes
        outline = replace(inner, has_decision=False, sums_to_one=True, has_probabilities=True)
        if isinstance(calibrator, Temperature):
            require(calibrator.takes_logarithms != self.on_decision, "its temperature does not fit its scores")
            if calibrator.takes_logarithms and calibrator.needs_sum_of_one and not inner.sums_to_one:
                raise UnsupportedModelError(
                    "CalibratedClassifierCV's temperature is not supported for probabilities that do not sum to 1, "
                    "since scikit-learn's answer for a row then depends on the other rows of its batch"
                )
            return outline
        fits = len(calibrator.classes) == (1 if n_seen == 2 else n_seen) and n_seen <= calibrator.n_classes
        require(fits, "its calibrator does not fit its classifier")
        if n_seen < calibrator.n_classes:
            return replace(outline, n_classes=(calibrator.n_classes,), n_outputs=calibrator.n_classes, terms=None)
        directions = calibrator.curves.directions
        terms = inner.terms and tuple(term._replace(weights=term.weights * directions) for term in inner.terms)
        return replace(outline, terms=terms)

    def values(self, block: MemberAnswers) -> Estimate:
        scores = _scores(self.part, block, self.on_decision)
        values, error = self.calibrator.calibrate(scores.column(1) if scores.values.shape[1] == 2 else scores)
        if error is None:
            return Estimate(values)
        return Estimate(doubt(values, ~(error <= block.tolerance)), error + rounding_in(scores.values))


@dataclass(frozen=True, eq=False)
class Mean(Part):
    """Of folds, voters or a bag."""

    parts: tuple[Part, ...]
    weights: tuple[float, ...] | None = None
    widens: bool = True
    """Whether float32 scores are added as doubles."""

    def describe(self) -> str:
        return self.parts[0].describe() if len(self.parts) == 1 else f"the mean of {described(self.parts)}"

    def outline(self, models: tuple["Model", ...]) -> Outline:
        outlines = [part.outline(models) for part in self.parts]
        weights = np.ones(len(outlines)) if self.weights is None else np.array(self.weights)
        require(0 < len(outlines) == len(weights), "its weights and its parts differ in number")
        require(np.isfinite(weights).all() and weights.sum() != 0, "its weights are not finite, or sum to zero")
        first = outlines[0]
        if len(first.n_classes) > 1 or len({each.n_classes or each.n_outputs for each in outlines}) > 1:
            raise UnsupportedModelError("the estimators that it averages differ in their classes or targets")
        terms = None
        if all(each.terms for each in outlines) and len({(each.margin_kind, each.n_outputs) for each in outlines}) == 1:
            shares = zip(outlines, weights / weights.sum(), strict=True)
            terms = tuple(t._replace(weights=t.weights * share) for each, share in shares for t in each.terms or ())
        return Outline(
            members=sum((each.members for each in outlines), ()),
            n_classes=first.n_classes,
            n_outputs=min(each.n_outputs for each in outlines),
            terms=terms,
            margin_kind=first.margin_kind,
            has_decision=all(each.has_decision for each in outlines),
            sums_to_one=all(each.sums_to_one for each in outlines) and bool((weights >= 0).all()),
            feeds=sum((each.feeds for each in outlines), ()),
        )

    def values(self, block: MemberAnswers) -> Estimate:
        return self._mean([part.values(block) for part in self.parts])

    def decisions(self, block: MemberAnswers) -> Estimate:
        return self._mean([part.decisions(block) for part in self.parts])

    def _mean(self, estimates: list[Estimate]) -> Estimate:
        dtype = np.dtype(float) if self.widens else np.result_type(*(each.values.dtype for each in estimates))
        weights, stack = self.weights or (1.0,) * len(estimates), [each.values.astype(dtype) for each in estimates]
        if self.weights is not None:
            stack = [values * dtype.type(weight) for values, weight in zip(stack, weights, strict=True)]
        divisor = np.array(weights, dtype).sum()
        values = reduce(np.add, stack) / divisor
        if estimates[0].error is None:
            return Estimate(values)
        error = sum(abs(weight) * each.error for weight, each in zip(weights, estimates, strict=True))
        return Estimate(values, error / abs(float(divisor)) + len(stack) * rounding_in(values))


@dataclass(frozen=True, eq=False)
class Majority(Part):
    """Of hard voters. Its values are each class's share of the votes."""

    parts: tuple[Part, ...]
    weights: tuple[float, ...]
    n_classes: int

    def describe(self) -> str:
        return f"the majority of {described(self.parts)}"

    def outline(self, models: tuple["Model", ...]) -> Outline:
        inner = Mean(self.parts, self.weights).outline(models)
        require(inner.n_classes == (self.n_classes,), "its voters do not fit its classes")
        if min(self.weights) < 0:
            raise UnsupportedModelError("hard voting is not supported with negative weights")
        return replace(inner, terms=None, has_decision=False, has_probabilities=False)

    def values(self, block: MemberAnswers) -> Estimate:
        return Estimate(self._votes(block) / sum(self.weights), None if block.is_exact else 0.0)

    def class_indexes(self, block: MemberAnswers) -> Cells:
        return first_largest(self._votes(block))

    def _votes(self, block: MemberAnswers) -> Cells:
        choices = (part.class_indexes(block) == np.arange(self.n_classes) for part in self.parts)
        return reduce(np.add, map(np.multiply, choices, self.weights))


@dataclass(frozen=True, eq=False)
class Thresholded(Part):
    """The class `positive` is chosen where its own score is at least the threshold."""

    part: Part
    on_decision: bool
    threshold: float
    positive: int
    widens: bool
    """Whether float32 scores are compared as doubles. Otherwise the threshold is rounded."""

    def describe(self) -> str:
        score = "decision function" if self.on_decision else "probability"
        return f"class {self.positive} from a {score} of {self.threshold:.6g}, by {self.part.describe()}"

    def outline(self, models: tuple["Model", ...]) -> Outline:
        inner = _outline_of_classifier(self.part, models, self.on_decision, "a decision threshold")
        fits = inner.n_classes == (2,) and self.positive in (0, 1) and not np.isnan(self.threshold)
        require(fits, "its threshold is not a number between two classes")
        return inner

    def values(self, block: MemberAnswers) -> Estimate:
        return self.part.values(block)

    def decisions(self, block: MemberAnswers) -> Estimate:
        return self.part.decisions(block)

    def class_indexes(self, block: MemberAnswers) -> Cells:
        estimate = _scores(self.part, block, self.on_decision)
        scores, error = estimate if self.on_decision else estimate.column(self.positive)
        scores = -scores if self.on_decision and not self.positive else scores
        threshold = self.threshold if self.widens else float(scores.dtype.type(self.threshold))
        gap = scores.astype(np.float64) - threshold
        chosen = (gap >= 0 if self.positive else ~(gap >= 0)).astype(np.int64)
        return chosen if error is None else doubt(chosen, ~(np.abs(gap) > error))


@dataclass(frozen=True, eq=False)
class Targets(Part):
    """An estimator for each target. Classifiers have an equal run of outputs each, padded with zeros."""

    parts: tuple[Part, ...]

    def describe(self) -> str:
        return f"a target for each of {described(self.parts)}"

    def outline(self, models: tuple["Model", ...]) -> Outline:
        outlines = [part.outline(models) for part in self.parts]
        n_classes = sum((each.n_classes for each in outlines), ())
        are_classifiers = all(len(each.n_classes) == 1 for each in outlines)
        if not outlines or not (
            are_classifiers or all(not each.n_classes and each.n_outputs == 1 for each in outlines)
        ):
            raise UnsupportedModelError("MultiOutput needs estimators that have one target each")
        run, terms = max(n_classes, default=1), None
        if all(each.terms for each in outlines):
            # A lone margin is that of the second class against the first, whose own is then zero.
            firsts = [
                target * run + (each.n_classes == (2,) and each.n_outputs == 1) for target, each in enumerate(outlines)
            ]
            pairs = zip(outlines, firsts, strict=True)
            terms = tuple(term._replace(first=first) for each, first in pairs for term in each.terms or ())
        return Outline(
            members=sum((each.members for each in outlines), ()),
            n_classes=n_classes,
            n_outputs=run * len(outlines),
            terms=terms,
            margin_kind=None,
            has_probabilities=all(each.has_probabilities for each in outlines),
            feeds=sum((each.feeds for each in outlines), ()),
        )

    def values(self, block: MemberAnswers) -> Estimate:
        estimates = [part.values(block) for part in self.parts]
        widths = [each.values.shape[1] for each in estimates]
        places = np.concatenate([target * max(widths) + np.arange(width) for target, width in enumerate(widths)])
        joined = join(*(each.values for each in estimates))
        values = spread(joined, weights=Weights.moving(places, max(widths) * len(widths)))
        return Estimate(values, None if estimates[0].error is None else np.inf)

    def class_indexes(self, block: MemberAnswers) -> Cells:
        return join(*(part.class_indexes(block) for part in self.parts))
