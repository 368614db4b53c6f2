"""An Ensemble together with what its training library knew about its inputs and answers."""

from dataclasses import dataclass
from enum import Enum
from typing import Any

from numpy.typing import NDArray

from filbert.ensemble import Ensemble

LOST_CHARACTER = "\N{REPLACEMENT CHARACTER}"
"""Pads the name of a category whose end the training library failed to save."""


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


@dataclass(frozen=True)
class Isolation:
    """An isolation forest scores a row `-2 ** -(mean depth / usual_depth)`; below `offset` it is an outlier."""

    usual_depth: float
    offset: float


@dataclass(frozen=True)
class Categories:
    """The values that training saw in each categorical feature. Splits test a value's place in its list."""

    values: tuple[tuple[Any, ...], ...]
    features: tuple[int, ...] | None
    """The feature of each list. None where only a frame's own categorical columns can tell."""
    in_matrices: bool = False
    """Whether a matrix of numbers holds the values too, and not already their places."""
    unseen_is_error: bool = False
    """Otherwise an unseen value is missing."""


@dataclass(frozen=True)
class InputRules:
    """What the training library does to rows before its trees see them."""

    absent_is_missing: bool = False
    """For sparse matrices. Otherwise an absent cell is zero."""
    integers_as_float32: bool = False
    """For matrices, even though the splits compare doubles."""
    stored_cells_skip_zero_band: bool = False
    """Whether a sparse matrix escapes the rule that reads a tiny value as zero."""
    underscores_in_names: bool = False
    """Whether the model's feature names had their spaces replaced."""
    takes_pandas_codes: bool = False
    """Whether, knowing no categories, it reads a pandas categorical column as its codes and not its values."""
    pairs_categories_in_order: bool = False
    """Whether its lists of categories go to a pandas frame's categorical columns in turn, whichever those are."""
    needs_unused_columns: bool = True
    """Whether a frame must have the features that no split reads. If not, they may be absent or hold anything."""
    categories: Categories | None = None


@dataclass(frozen=True, eq=False)
class Model:
    ensemble: Ensemble
    task: Task = Task.REGRESSION
    library: str = "unknown"
    feature_names: tuple[str, ...] | None = None
    classes: tuple[NDArray[Any], ...] = ()
    """The labels that `predict` chooses from, one array per target."""
    decision: Decision = Decision()
    inputs: InputRules = InputRules()
    adjustment: Adjustment | None = None
    isolation: Isolation | None = None
    adds_base_margin: bool = False
    """Whether a row's base margin is added to the model's own base, and does not replace it."""
    model_type: str | None = None
    """The format it was read from, as a key of `readers.formats.MODEL_FILES`."""
    n_rounds: int | None = None
    """The boosting rounds in use."""
    best_rounds: int | None = None
    """The number of rounds that early stopping found best."""
