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
        require(len(self.labels) == sum(inner.n_classes), "a stacked classifier's labels do not fit it")
        if self.method == "decision_function" or not inner.n_classes:
            return inner.n_outputs
        return 1 if self.method == "predict" or inner.n_classes == (2,) else inner.n_classes[0]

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

    def describe(self) -> str:
        beside = "" if self.passthrough is None else " and their inputs"
        return f"{self.final.describe()} on the scores of {described([each.part for each in self.scores])}{beside}"

    def outline(self, models: tuple["Model", ...]) -> Outline:
        require(len(self.scores) > 0, "its stack has no members")
        below, top = [each.part.outline(models) for each in self.scores], self.final.outline(models)
        width = sum(map(StackedScore.width, self.scores, below))
        if self.passthrough is not None:
            below.append(self.passthrough.outline(models))
            width += models[self.passthrough.index].features.n_features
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
        feeds = (*sum((each.feeds for each in below), ()), Feed(readers, self.rows_for), *top.feeds)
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
        passed = [] if self.passthrough is None else [block.rows(self.passthrough)]
        given = join(*(each.astype(np.float64) for each in (*scores, *passed)))
        blame = partial(self._traced_back, block.models, len(moved))
        moved = np.pad(moved, (0, given.shape[1] - len(moved)))

        def rows_of(member: Member) -> Cells:
            features, ensemble = (model := block.models[member.index]).features, model.ensemble
            if passed and dtype != np.float64 and features.derivation is not None and ensemble.max_depth:
                raise UnsupportedModelError(
                    "with passthrough=True and only float32 scores, a stack's final forest cannot have steps of its own"
                )

            def derived(cells: Cells) -> Cells:
                dtypes = None if passed else (dtype,) * features.n_inputs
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

    def _traced_back(self, models: Sequence["Model"], n_scores: int, error: CellError) -> Exception:
        if error.place >= n_scores and self.passthrough is not None and self.passthrough.index >= 0:
            credits = models[self.passthrough.index].features.credits
            if len(inputs := credits.input[credits.feature == error.place - n_scores]):
                return CellError(int(inputs[0]), str(error))
        return InputError(f"column {error.place} of a stack's scores {error}")


def _most_moved(scores: Value) -> float:
    return _MOST_MOVED[scores.itemsize] * any(value.kind in _INEXACT for value in Program(scores).values)
