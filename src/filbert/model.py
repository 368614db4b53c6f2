"""An Ensemble together with what its training library knew about its inputs and answers."""

from dataclasses import dataclass
from enum import Enum
from typing import Any

from numpy.typing import NDArray

from filbert.ensemble import Ensemble


class Task(Enum):
    REGRESSION = "regression"
    BINARY = "binary classification"
    """Each output is the probability of the second class, for a target of its own."""
    MULTICLASS = "multiclass classification"
    """The outputs are one equal run of class probabilities per target."""
    ANOMALY = "anomaly detection"


@dataclass(frozen=True, eq=False)
class Model:
    ensemble: Ensemble
    task: Task = Task.REGRESSION
    library: str = "unknown"
    feature_names: tuple[str, ...] | None = None
    classes: tuple[NDArray[Any], ...] = ()
    """A classifier's labels, one array per target."""
