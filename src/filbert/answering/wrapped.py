"""The answers of a wrapper, from those of the forests inside it."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.answering.members import MemberBlock, MembersRunner
from filbert.answering.plain import Answering, Digest
from filbert.engines.placement import to_host
from filbert.engines.protocol import MARGIN, PAIR, Array
from filbert.engines.runner import Runner
from filbert.engines.ties import TieBreaker
from filbert.errors import InputError
from filbert.model import Decision
from filbert.model.answers import Threshold
from filbert.model.members import Indexes, Member
from filbert.model.wrappers import Thresholded
from filbert.model.wrapping import leaf_width, margin_terms


class WrappedAnswering(Answering):
    def __init__(self, runner: Runner, tie_breaker: TieBreaker) -> None:
        super().__init__(runner, tie_breaker)
        wrapper = self.model.answers.wrapper
        assert wrapper is not None
        self._wrapper, self._members = wrapper, MembersRunner(self._runner)
        # A threshold around one forest changes only its classes.
        self._keeps_scores = isinstance(wrapper, Thresholded) and isinstance(wrapper.part, Member)

    def leaves(self, X: Any) -> Array:
        return self._members.run(X, lambda block: _side_by_side(block, "leaves"))

    def warm_up(self, dtype: np.dtype[Any], shap: bool) -> None:
        self._members.warm_up(dtype, shap)

    def per_tree(self, X: Any) -> Array:
        leaf_width(self.model)
        return self._members.run(X, lambda block: _side_by_side(block, "per_tree"))

    def labelling(self) -> tuple[Callable[..., Array], Callable[..., Array]]:
        return self._answer, lambda block: self.model.answers.labels_of(self._wrapper.class_indexes(block))

    def class_indexes(self, X: Any, decision: Decision, base_margin: Any) -> Array:
        answers = self.model.answers
        if answers.is_classifier and not isinstance(decision, Threshold):
            return self._answer(X, base_margin, self._wrapper.class_indexes)

        def by_value(block: MemberBlock) -> Indexes:
            estimate = self._wrapper.values(block)
            chosen = answers.class_indexes(estimate.values[:, -answers.n_outputs :], decision)
            last, error = estimate.column(-1)
            gap = np.abs(last.astype(np.float64) - decision.boundary)
            if error is not None and len(near_ties := np.flatnonzero(~(gap > error))):
                chosen[near_ties] = by_value(block.exactly(near_ties))
            return chosen

        return self._answer(X, base_margin, by_value)

    def scores(self, X: Any, form: int, base_margin: Any) -> Array:
        if self._keeps_scores and base_margin is None:
            return super().scores(X, form, None)
        if form == MARGIN:
            return self._answer(X, base_margin, lambda block: self._combined(block, _margins))
        kept = slice(None) if form == PAIR else slice(-self.model.answers.n_outputs, None)
        return self._answer(X, base_margin, lambda b: self._wrapper.values(b).values[:, kept].astype(b.dtype, "C"))

    def explained(self, X: Any, base_margin: Any, digest: Digest | None) -> Array:
        def explain(block: MemberBlock) -> NDArray[Any]:
            values = self._combined(block, _shap_values)
            return values if digest is None else digest(values, lambda: self._wrapper.class_indexes(block))

        return self._answer(X, base_margin, explain, explains=True)

    def interactions(self, X: Any) -> Array:
        return self._answer(X, None, lambda block: self._combined(block, _interactions), explains=True)

    def _answer(
        self, X: Any, base_margin: Any, function: Callable[[MemberBlock], NDArray[Any]], explains: bool = False
    ) -> Array:
        if base_margin is not None:
            raise InputError("base_margin cannot be given to a model inside a calibrator or another wrapper")
        with np.errstate(all="ignore"):
            return self._members.run(X, function, explains)

    def _combined(self, block: MemberBlock, of_member: Callable[[MemberBlock, int], NDArray[Any]]) -> NDArray[Any]:
        """Margins and their explanations are both linear in the members', which are (rows, outputs, ...)."""
        total = np.empty(0)
        for member, first, weights in margin_terms(self.model):
            values = of_member(block, member)
            if member == 0:
                total = np.zeros((len(values), self.model.answers.n_outputs, *values.shape[2:]), block.dtype)
            total[:, first : first + len(weights)] += values * weights.reshape(-1, *[1] * (values.ndim - 2))
        return total


def _margins(block: MemberBlock, index: int) -> NDArray[Any]:
    return block.ask(index, lambda engine, rows: to_host(engine, engine.scores(rows, MARGIN, None)))


def _shap_values(block: MemberBlock, index: int) -> NDArray[Any]:
    values = block.ask(index, lambda engine, rows: to_host(engine, engine.shap(rows)))
    return block.models[index].features.credited(values)


def _interactions(block: MemberBlock, index: int) -> NDArray[Any]:
    values = block.ask(index, lambda engine, rows: engine.interactions(to_host(engine, rows)))
    return block.models[index].features.credited(values, pairs=True)


def _side_by_side(block: MemberBlock, method: str) -> NDArray[Any]:
    """An engine's answers for each tree, member after member."""
    answers = [
        block.ask(index, lambda engine, rows: to_host(engine, getattr(engine, method)(rows)))
        for index in range(len(block.models))
    ]
    return np.concatenate(answers, axis=1)
