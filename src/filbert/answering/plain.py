"""The answers of one forest, on its engine."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.engines.placement import like, to_host
from filbert.engines.protocol import MARGIN, PAIR, Array, Engine, RowCall, row_call_of
from filbert.engines.runner import Runner
from filbert.engines.ties import TieBreaker
from filbert.errors import EngineUnusableError
from filbert.model import Decision
from filbert.model.features import FLOATS

Digest = Callable[[NDArray[Any], Callable[[], NDArray[Any]]], NDArray[Any]]
"""Reduces a block's SHAP values, given a way to its class indexes. All are on the host."""

_LABELS = PAIR + 1
"""Asked for, like the forms of scores."""
_READABLE = 0x101
"""NumPy's flags for a C-contiguous array and an aligned one."""


class Answering:
    """Takes rows as a caller has them, and answers where they lie."""

    def __init__(self, runner: Runner, tie_breaker: TieBreaker) -> None:
        self.model, self._runner, self._run, self._tie_breaker = runner.model, runner, runner.run, tie_breaker
        self._plain_shape = runner.direct_shape if runner.model.answers.adjustment is None else None
        self._row_shape = None if self._plain_shape is None else (1, *self._plain_shape)
        self._row_calls: dict[tuple[int, np.dtype[Any]], RowCall] = {}
        self._latest_row_call: list[RowCall] = [_no_answer] * (_LABELS + 1)
        classes = runner.model.answers.classes
        self._lone_classes = classes[0] if len(classes) == 1 else None

    def warm_up(self, dtype: np.dtype[Any], shap: bool) -> None:
        if self.model.features.derivation is not None:
            # A derivation may have a kernel of its own.
            dtype = next(self._runner.blocks(np.empty((0, self.model.features.n_inputs), dtype))[1]).dtype
        self._runner.attempt(lambda engine: engine.warm_up(dtype, shap))
        if self.model.answers.classes:
            self._runner.attempt(self._tie_breaker.warm_up, dtype)

    def labelling(self) -> tuple[Callable[..., Array], Callable[..., Array]]:
        """`run` and `function`, such that `run(X, base_margin, function)` gives labels."""
        return self._run_for_labels, self._tie_breaker.labels

    def _run_for_labels(self, X: Any, base_margin: Any, function: Callable[..., Array]) -> Array:
        if base_margin is None and self._lone_classes is not None:
            index = self._latest_row_call[_LABELS](X)
            if index is not None or (index := self._answer_row(_LABELS, X)) is not None:
                return self._lone_classes[index]
        return self._run(X, base_margin, function)

    def class_indexes(self, X: Any, decision: Decision, base_margin: Any) -> Array:
        return self._run(X, base_margin, partial(self._tie_breaker.class_indexes, decision=decision))

    def leaves(self, X: Any) -> Array:
        return self._run(X, None, lambda engine, rows, _: engine.leaves(rows))

    def per_tree(self, X: Any) -> Array:
        return self._run(X, None, lambda engine, rows, _: engine.per_tree(rows))

    def interactions(self, X: Any) -> Array:
        def of_block(engine: Engine, rows: Array, _: None) -> Array:
            values = engine.interactions(to_host(engine, rows))
            return like(engine, rows, self.model.features.credited(values, pairs=True))

        return self._run(X, None, of_block, explains=True)

    def explained(self, X: Any, base_margin: Any, digest: Digest | None) -> Array:
        def digested(engine: Engine, rows: Array, base: Array | None) -> Array:
            values = self._explain(engine, rows, base)
            if digest is None:
                return values
            classes = partial(self._tie_breaker.class_indexes, engine, rows, base, self.model.answers.decision)
            return like(engine, rows, digest(to_host(engine, values), lambda: to_host(engine, classes())))

        return self._run(X, base_margin, digested, explains=True)

    def scores(self, X: Any, form: int, base_margin: Any) -> Array:
        # The common cases come first and inline: for few rows they take as long as the trees do.
        if base_margin is None and type(X) is np.ndarray:
            scores = self._latest_row_call[form](X)
            if scores is not None:
                return scores
            if X.shape[1:] == self._plain_shape and X.flags.num & _READABLE == _READABLE and X.dtype in FLOATS:
                if len(X) == 1 and (scores := self._answer_row(form, X)) is not None:
                    return scores
                engine = self._runner.engine
                try:
                    return engine.scores(X, form, None)
                except EngineUnusableError as error:
                    self._runner.fall_back(engine, error)
        return self._run(X, base_margin, partial(self._score_block, form))

    def _answer_row(self, asked: int, X: Any) -> NDArray[Any] | None:
        """By the call for its dtype, which is then the first to be tried."""
        if type(X) is not np.ndarray or X.shape != self._row_shape or X.dtype not in FLOATS:
            return None
        if (call := self._row_calls.get((asked, X.dtype))) is None:
            what = self._tie_breaker.rule(self.model.answers.decision, X.dtype) if asked == _LABELS else asked
            call = self._row_calls[asked, X.dtype] = self._runner.attempt(row_call_of, X.dtype, what) or _no_answer
        self._latest_row_call[asked] = call
        return call(X)

    def _score_block(self, form: int, engine: Engine, rows: Array, base: Array | None) -> Array:
        scores = engine.scores(rows, form, base)
        if form == MARGIN or self.model.answers.adjustment is None:
            return scores
        return like(engine, rows, self.model.answers.adjusted(to_host(engine, scores)))

    def _explain(self, engine: Engine, rows: Array, base: Array | None) -> Array:
        values = self.model.features.credited(engine.shap(rows))
        if base is not None:
            own = self.model.ensemble.response.base
            # A class that training never saw has a base, and so a bias, of minus infinity, which stays.
            values[:, :, -1] += base - like(engine, rows, np.where(np.isfinite(own), own, 0))
        return values


def _no_answer(_: Any) -> None:
    return None
