"""Stacking: a final estimator that reads its members' scores as its rows.

A split on a score magnifies the score's last bit, so the members' trees are always added in their library's own order.
The final estimator is made of members too. They are the `finals` of its Answers, and their indexes count from the end.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from filbert.errors import InputError, UnsupportedModelError
from filbert.ir.operations import Lists, doubt, join, look_up
from filbert.ir.program import LEAVES, Program
from filbert.ir.values import Cells, Value
from filbert.model.assembly import require
from filbert.model.calibration import Estimate
from filbert.model.derivation import CellError
from filbert.model.ensemble import Doubles
from filbert.model.linear import LinearPart, is_linear_model, terms_in
from filbert.model.linear_shares import shares_of_features, shares_of_sums
from filbert.model.links import Link
from filbert.model.members import Feed, Member, MemberAnswers, Outline, Part, described, with_faults_of

if TYPE_CHECKING:
    from filbert.model.model import Model

_INEXACT = {"exp", "expm1", "log", "log1p", "logaddexp", "power"}
"""The runtime has these from the C library, whose last bits differ from NumPy's."""
_MOST_MOVED = {4: 2.0**-16, 8: 2.0**-36}
"""By the size of a score's floats: far more of it than those last bits can change."""
_MOST_MAGNIFIED = 2.0**-10


@dataclass(frozen=True, eq=False)
class StackedScore:
    """The columns that one of a part's methods gives to the final estimator."""

    part: Part
    method: str
    labels: Doubles
    """What a classifier's `predict` gives for each class."""

    def width(self, inner: Outline) -> int:
        require(self.method in ("predict_proba", "decision_function", "predict"), "a stacked method is unknown")
        if len(inner.n_classes) > 1 or (self.method == "decision_function" and not inner.has_decision):
            raise UnsupportedModelError(f"the stack reads a {self.method} that filbert cannot give")
        fits = len(self.labels) == sum(inner.n_classes) and np.isfinite(self.labels).all()
        require(fits, "a stacked classifier's labels do not fit it")
        if self.method == "decision_function" or not inner.n_classes:
            return inner.n_outputs
        return 1 if self.method == "predict" or inner.n_classes == (2,) else inner.n_classes[0]

    def is_margin(self, models: tuple["Model", ...]) -> bool:
        """Whether its columns are the last of its part's margins."""
        inner = self.part.outline(models)
        if inner.terms is None:
            return False
        if self.method == "decision_function":
            totalled = (models[member.index] for member in inner.members if member.decision_is_total)
            return all((model.ensemble.response.divisor == 1).all() for model in totalled)
        is_share_of_votes = self.method == "predict_proba" and isinstance(self.part, Member)
        return inner.margin_kind == (Link.IDENTITY, 1) and (
            is_share_of_votes if inner.n_classes else inner.n_outputs == 1
        )

    def cells(self, block: MemberAnswers) -> Cells:
        if self.method == "decision_function":
            return self.part.decisions(block).values
        if self.method == "predict" and len(self.labels):
            return look_up(self.part.class_indexes(block), lists=Lists([self.labels]))
        values = self.part.values(block).values
        return values[:, 1:] if len(self.labels) == 2 else values


@dataclass(frozen=True, eq=False)
class Stacked(Part):
    scores: tuple[StackedScore, ...]
    passthrough: Member | None
    """Its features follow the scores. Nothing else is asked of it."""
    final: Part
    is_sum: bool
    """Whether the final estimator is a linear model with no steps before it."""

    def describe(self) -> str:
        beside = "" if self.passthrough is None else " and their inputs"
        return f"{self.final.describe()} on the scores of {described([each.part for each in self.scores])}{beside}"

    def outline(self, models: tuple["Model", ...]) -> Outline:
        require(len(self.scores) > 0, "its stack has no members")
        require(isinstance(self.final, LinearPart) or not self.is_sum, "its stack's final estimator is not linear")
        below, top = [each.part.outline(models) for each in self.scores], self.final.outline(models)
        width = sum(map(StackedScore.width, self.scores, below))
        if self.passthrough is not None:
            below.append(self.passthrough.outline(models))
            reader = models[self.passthrough.index].ensemble
            require(is_linear_model(reader), "its stack passes a forest through")
            width += terms_in(reader, np.empty((0, reader.n_features)))[0].shape[1]
        further_up = [member for feed in top.feeds for member in feed.readers]
        readers = tuple(member for member in top.members if member not in further_up)
        for features in (models[member.index].features for member in readers):
            if features.coders:
                raise UnsupportedModelError("a stack's final estimator cannot take any of its columns as categories")
            if features.n_inputs != width:
                raise UnsupportedModelError(
                    f"a stack's final estimator takes {features.n_inputs} columns, and filbert counts {width}"
                )
        members = sum((each.members for each in (*below, top)), ())
        feeds = (*sum((each.feeds for each in below), ()), Feed(readers, self), *top.feeds)
        return replace(top, members=members, feeds=feeds)

    def values(self, block: MemberAnswers) -> Estimate:
        return self.final.values(block)

    def decisions(self, block: MemberAnswers) -> Estimate:
        return self.final.decisions(block)

    def class_indexes(self, block: MemberAnswers) -> Cells:
        return self.final.class_indexes(block)

    def rows_for(self, readers: Sequence[Member], block: MemberAnswers) -> list[Cells]:
        """What the trees of each read."""
        scores = [each.cells(block.exact) for each in self.scores]
        dtype = np.result_type(*(each.dtype for each in scores))
        moved = np.concatenate([np.full(each.shape[1], _most_moved(each)) for each in scores])
        passed = [] if self.passthrough is None else [_terms_of(self.passthrough, block)[0]]
        given = join(*(each.astype(np.float64) for each in (*scores, *passed)))
        blame = partial(self._traced_back, block.models, len(moved))
        moved = np.pad(moved, (0, given.shape[1] - len(moved)))

        def rows_of(member: Member) -> Cells:
            features, ensemble = (model := block.models[member.index]).features, model.ensemble
            # Steps compute in the dtype of what they are given, which is then unknown or not what was traced.
            if dtype != np.float64 and ensemble.max_depth and (features.formulas or (passed and features.derivation)):
                raise UnsupportedModelError(
                    "a stack's members give only float32 scores, so its final forest cannot have these steps of its own"
                )

            def derived(cells: Cells) -> Cells:
                dtypes = None if passed or features.formulas else (dtype,) * features.n_inputs
                return with_faults_of(blame, features.derived(cells, dtypes), cells)

            terms = ensemble.leaves.linear
            if terms is not None and np.abs(terms.coefficient).max(initial=0) * moved.max() > _MOST_MAGNIFIED:
                # Probabilities sum to 1, so a fit with little penalty can give them vast coefficients.
                return doubt(derived(given), given == given)
            if not (moved.any() and ensemble.max_depth):
                return derived(given)
            # A leaf is a box, which holds all that lies between two of its points.
            number = member.index % len(block.models)
            low, high = (
                Value.of(LEAVES, ensemble.n_trees, np.int32, derived(given * (1 + way * moved)), forest=number)
                for way in (-1, 1)
            )
            return doubt(derived(given), low != high)

        return list(map(rows_of, readers))

    def check_explainable(self, models: tuple["Model", ...]) -> None:
        if not (self.is_sum and all(each.is_margin(models) for each in self.scores)):
            raise UnsupportedModelError(
                "this stack has no SHAP values, since its margin is no sum of its members' margins. That takes a "
                "linear final estimator with no steps, on scores that have been through no link function"
            )

    def shares(self, block: MemberAnswers, pairs: bool) -> Cells:
        """Of the final estimator's margins."""
        assert isinstance(self.final, LinearPart)
        cells, weights, intercepts = _terms_of(self.final.member, block)
        parts, n_scores = [], 0
        for score in self.scores:
            inner = score.part.outline(block.models)
            own, width = block.shares_of(inner, pairs), score.width(inner)
            parts.append(own[:, -width * (own.shape[1] // inner.n_outputs) :].astype(np.float64))
            n_scores += width
        shares = shares_of_sums(join(*parts), weights[:, :n_scores], intercepts)
        if self.passthrough is None:
            return shares
        reader = block.models[self.passthrough.index]
        return shares + shares_of_features(reader, cells[:, n_scores:], weights[:, n_scores:], 0 * intercepts)

    def _traced_back(self, models: Sequence["Model"], n_scores: int, error: CellError) -> Exception:
        if error.place >= n_scores and self.passthrough is not None and self.passthrough.index >= 0:
            credits, terms = (reader := models[self.passthrough.index]).features.credits, reader.ensemble.leaves.linear
            if terms and len(inputs := credits.input[credits.feature == terms.feature[error.place - n_scores]]):
                return CellError(int(inputs[0]), str(error))
        return InputError(f"column {error.place} of a stack's scores {error}")


def _terms_of(member: Member, block: MemberAnswers) -> tuple[Cells, Doubles, Doubles]:
    return terms_in(block.models[member.index].ensemble, block.rows(member))


def _most_moved(scores: Value) -> float:
    return _MOST_MOVED[scores.itemsize] * any(value.kind in _INEXACT for value in Program(scores).values)
