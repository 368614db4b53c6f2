"""The last stage: from an Ensemble's margins and values to what the training library answers."""

import math
from dataclasses import dataclass
from enum import Enum
from itertools import accumulate
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from filbert.errors import ConfigError
from filbert.ir.operations import first_largest, join, pick, ranking
from filbert.ir.values import Cells, Value

if TYPE_CHECKING:
    from filbert.model.members import Part, Term
    from filbert.model.model import Model

_LEAST_GAP = 1e-6


class Task(Enum):
    REGRESSION = "regression"
    BINARY = "binary classification"
    """Each output is the probability of the second class, for a target of its own."""
    MULTICLASS = "multiclass classification"
    """The outputs are one equal run of class probabilities per target, padded with zeros."""
    ANOMALY = "anomaly detection"
    """The one output is scikit-learn's `score_samples` negated; the classes are inlier (1) and outlier (-1)."""


class Adjustment(Enum):
    """A last step after the link function, for the few objectives whose outputs depend on each other."""

    SORT = "quantiles in ascending order"
    ACCUMULATE = "expectiles as a first value and positive gaps"
    VARIANCE = "a mean and the variance for a log standard deviation"


@dataclass(frozen=True)
class Decision:
    """How the training library picks a class: a lone score above `boundary`, else the first largest score."""

    on_margin: bool = False
    boundary: float = 0.5
    inclusive: bool = False


class Threshold(Decision):
    """A caller's own boundary, which also applies to the second of two class probabilities."""


@dataclass(frozen=True)
class Isolation:
    """An isolation forest scores a row `-2 ** -(mean depth / usual_depth)`; below `offset` it is an outlier."""

    usual_depth: float
    offset: float


@dataclass(frozen=True, eq=False)
class Answers:
    n_outputs: int
    task: Task = Task.REGRESSION
    classes: tuple[NDArray[Any], ...] = ()
    """The labels that `predict` chooses from, one array per target."""
    decision: Decision = Decision()
    adjustment: Adjustment | None = None
    isolation: Isolation | None = None
    adds_base_margin: bool = False
    """Whether a row's base margin is added to the model's own base, and does not replace it."""
    wrapper: "Part | None" = None
    """What makes the values and classes from those of the Model's members."""
    finals: "tuple[Model, ...]" = ()
    """Of a stack: the members of its final estimator, which read scores and not the caller's rows."""
    margin_terms: "tuple[Term, ...] | None" = ()
    """How a wrapper's margins are made from its members'. None if it has no margin."""
    has_probabilities: bool = True
    """False for a wrapper or a linear model that has classes but no `predict_proba`. Its values are votes."""
    threshold: float | None = None
    """The config's, for a model that was read from a Triton repository. It takes the place of `decision`."""

    @property
    def is_classifier(self) -> bool:
        return self.task in (Task.BINARY, Task.MULTICLASS)

    @property
    def has_lone_scores(self) -> bool:
        """Whether each score is compared with a boundary, and not with the others."""
        return self.task is Task.BINARY or (self.n_outputs == 1 and self.task is not Task.MULTICLASS)

    @property
    def has_score_per_class(self) -> bool:
        """Whether it has one target, and an output for each of its classes."""
        return self.task is Task.MULTICLASS and len(self.classes) == 1

    @property
    def has_two_columns(self) -> bool:
        """Whether it has two classes with an output each, as a scikit-learn forest does."""
        return self.has_score_per_class and self.n_outputs == 2

    @property
    def is_binary(self) -> bool:
        """Whether, taken as a classifier, it decides between two classes for one target."""
        return self.has_two_columns or (self.has_lone_scores and self.n_outputs == 1)

    @property
    def n_targets(self) -> int:
        """Of its classes. A regressor that is taken as a classifier has one."""
        return max(1, len(self.classes))

    def decision_for(self, threshold: float | None) -> Decision:
        """The model's own rule, unless a threshold is given and the model has two classes to put it between."""
        if threshold is None and (threshold := self.threshold) is None:
            return self.decision
        if not isinstance(threshold, Real) or math.isnan(threshold):
            raise ConfigError(f"threshold is {threshold!r}; expected a number")
        return Threshold(boundary=float(threshold)) if self.has_lone_scores or self.has_two_columns else self.decision

    def class_indexes(self, scores: Cells, decision: Decision) -> Cells:
        """(rows, targets) class indexes for the training library's own scores."""
        if not self.has_lone_scores:
            if not isinstance(decision, Threshold):
                run = self.n_outputs // self.n_targets
                return join(*(first_largest(scores[:, at : at + run]) for at in range(0, self.n_outputs, run)))
            scores = scores[:, 1:]
        given: Cells = decision.boundary
        with np.errstate(over="ignore"):
            boundary = given.astype(scores.dtype) if isinstance(given, Value) else scores.dtype.type(given)
        return (scores >= boundary if decision.inclusive else scores > boundary).astype(np.int64)

    def labels_of(self, indexes: NDArray[np.int64]) -> NDArray[Any]:
        """What the training library's `predict` gives for (rows, targets) class indexes."""
        labels = [classes[indexes[:, target]] for target, classes in enumerate(self.classes)]
        return labels[0] if len(labels) == 1 else np.stack(labels, axis=1)

    def by_target(self, values: Any) -> list[Any]:
        """Each target's own class probabilities, without the padding."""
        run = self.n_outputs // len(self.classes)
        return [values[:, target * run :][:, : len(labels)] for target, labels in enumerate(self.classes)]

    def adjusted(self, values: Cells) -> Cells:
        match self.adjustment:
            case Adjustment.SORT:
                return pick(values, ranking(values, count=self.n_outputs))
            case Adjustment.ACCUMULATE:
                gaps = (np.logaddexp(0, values[:, at : at + 1]) + _LEAST_GAP for at in range(1, self.n_outputs))
                return join(*accumulate(gaps, initial=values[:, :1]))
            case Adjustment.VARIANCE:
                return join(values[:, :1], np.exp(2 * values[:, 1:]))
        return values
