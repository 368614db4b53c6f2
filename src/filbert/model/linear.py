"""scikit-learn's linear models. Each is a member whose trees are one linear leaf for each output."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from filbert.ir.operations import clip, first_largest, join, total
from filbert.ir.values import Cells
from filbert.model.assembly import require
from filbert.model.calibration import Estimate
from filbert.model.ensemble import Doubles, Ensemble
from filbert.model.links import Link, apply_link
from filbert.model.members import Member, MemberAnswers, Outline, Part

if TYPE_CHECKING:
    from filbert.model.model import Model

REGRESSION_CURVES = ("identity", "exp")
PROBABILITY_CURVES = ("sigmoid", "softmax", "modified huber")
STEP = "step"
"""The curve of a classifier that gives no probabilities: 1 for its class, and 0 for the others."""
_LINKS = {"identity": Link.IDENTITY, "exp": Link.EXP, "sigmoid": Link.SIGMOID, "softmax": Link.SOFTMAX}


def is_linear_model(ensemble: Ensemble) -> bool:
    """Whether each output is one linear leaf, and all have the same terms."""
    terms, n_outputs = ensemble.leaves.linear, ensemble.n_outputs
    if terms is None or ensemble.max_depth or not np.array_equal(ensemble.trees.output, range(n_outputs)):
        return False
    first = terms.feature[: terms.start[1]]
    is_even = (np.diff(terms.start) == len(first)).all() and np.array_equal(terms.feature, np.tile(first, n_outputs))
    return bool(len(first) and is_even and not ensemble.response.base.any() and (ensemble.response.divisor == 1).all())


def terms_in(ensemble: Ensemble, rows: Cells) -> tuple[Cells, Doubles, Doubles]:
    """Of a linear model: the values of its terms, their (outputs, terms) coefficients, and its intercepts."""
    terms = ensemble.leaves.linear
    assert terms is not None
    return rows[:, terms.feature[: terms.start[1]]], terms.coefficient.reshape(ensemble.n_outputs, -1), terms.constant


def on_curve(curve: str, margins: Cells) -> Cells:
    """A regressor's predictions, or a value for every class."""
    width = margins.shape[1]
    if curve == STEP:
        return (class_of(margins) == np.arange(max(2, width))).astype(np.float64)
    if curve == "softmax" and width == 1:
        margins = join(-margins, margins)
    own = apply_link(_LINKS[curve], 1, margins, True) if curve in _LINKS else (clip(margins, -1, 1) + 1) / 2
    if curve in (*REGRESSION_CURVES, "softmax"):
        return own
    if width == 1:
        return join(1 - own, own)
    whole = total(own)
    return np.where(whole == 0, 1 / width, own / whole)


def class_of(margins: Cells) -> Cells:
    return (margins > 0).astype(np.int64) if margins.shape[1] == 1 else first_largest(margins)


@dataclass(frozen=True)
class LinearPart(Part):
    member: Member
    curve: str

    def describe(self) -> str:
        return "a linear model"

    def outline(self, models: tuple["Model", ...]) -> Outline:
        inner, ensemble = self.member.outline(models), models[self.member.index].ensemble
        require(is_linear_model(ensemble), "its linear model is a forest")
        require(self.curve in (*REGRESSION_CURVES, *PROBABILITY_CURVES, STEP), "its linear model has an unknown curve")
        kind = (Link.SIGMOID, 2.0) if (self.curve, inner.n_outputs) == ("softmax", 1) else (_LINKS.get(self.curve), 1.0)
        if self.curve in REGRESSION_CURVES:
            return replace(inner, margin_kind=kind)
        n_classes = (max(2, inner.n_outputs),)
        inner = replace(inner, n_classes=n_classes, margin_kind=kind, has_decision=True, sums_to_one=True)
        return replace(inner, has_probabilities=self.curve != STEP)

    def values(self, block: MemberAnswers) -> Estimate:
        margins, error = self.decisions(block)
        return Estimate(on_curve(self.curve, margins), error)

    def decisions(self, block: MemberAnswers) -> Estimate:
        return block.totals(self.member)

    def class_indexes(self, block: MemberAnswers) -> Cells:
        return class_of(self.decisions(block).values)
