"""One of the two models, with the rule by which it would decide once served."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.comparisons.refusals import Refusal, sift
from filbert.errors import ConfigError
from filbert.forest import Forest

REFUSED = -1
"""In place of a class index."""


@dataclass(frozen=True)
class Outcome:
    """For one batch."""

    values: NDArray[np.float64]
    """(rows, outputs), as `predict_value` gives them."""
    classes: NDArray[np.int64]
    """(rows, targets), with no targets for a model that does not decide."""
    is_answered: NDArray[np.bool_]
    refusals: list[Refusal]


class Contender:
    def __init__(self, side: str, source: str, forest: Forest, threshold: float | None) -> None:
        """`threshold` overrides the config's."""
        self.side, self.source, self.forest, self.model = side, source, forest, forest.model
        answers = self.model.answers
        takes_threshold = answers.has_lone_scores or answers.has_two_columns
        if threshold is not None and not takes_threshold:
            raise ConfigError(f"a threshold lies between two classes, and {side} has {answers.n_outputs} outputs")
        self.labels: list[list[Any]] = [labels.tolist() for labels in answers.classes]
        """For each target. A regressor has them only if a threshold makes it decide."""
        if not self.labels and threshold is not None:
            self.labels = [[0, 1]]
        configured = answers.threshold if self.labels and takes_threshold else None
        self.is_configured = threshold is None and configured is not None
        self.threshold = configured if threshold is None else threshold

    def outcome(self, rows: Any) -> Outcome:
        values = np.full((len(rows), self.forest.n_outputs), np.nan)
        classes = np.full((len(rows), len(self.labels)), REFUSED)
        is_answered = np.zeros(len(rows), np.bool_)
        sifted = sift(rows, self.model.features, self._answer)
        for places, answer in sifted.answers:
            values[places], classes[places] = answer
            is_answered[places] = True
        return Outcome(values, classes, is_answered, sifted.refusals)

    def score(self, values: NDArray[np.float64], target: int, index: int | None) -> NDArray[np.float64]:
        """Of a class of a target, which is 0 if the model has no such class. With no classes, that target's value."""
        answers = self.model.answers
        if not self.labels:
            return values[:, target]
        if index is None:
            return np.zeros(len(values))
        if answers.has_lone_scores:
            return values[:, target] if index else 1 - values[:, target]
        return (answers.by_target(values)[target] if answers.classes else values)[:, index]

    def _answer(self, rows: Any) -> tuple[NDArray[Any], NDArray[Any]]:
        values = self.forest.predict_value(rows)
        if not self.labels:
            return values, np.empty((len(rows), 0))
        return values, self.forest.predict_class_index(rows, threshold=self.threshold)
