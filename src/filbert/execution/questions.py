"""What can be asked of a model, and of rows in what form. The two settle a Program."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from filbert.model import Features
from filbert.model.derivation import Dtypes

Subject = Literal[
    "margins", "values", "pairs", "second value", "complement", "classes", "classes above", "labels",
    "anomaly scores", "leaves", "per tree", "shap", "interactions", "reasons",
]  # fmt: skip
"""Pairs are `(1 - value, value)`. So is the complement, but from the value once it is rounded.

For the classes above a threshold, that is the Program's last input, since each call may bring another.
"""


@dataclass(frozen=True, eq=False)
class Question:
    """Programs are kept by a question's identity, so make each one once."""

    subject: Subject
    detail: Any = None
    """The Decision of classes and labels, the offset of anomaly scores, or the ReasonPicker of reasons."""
    widens: bool = False
    """Whether float32 rows are to be answered with all the digits of a float64."""
    gives: np.dtype[Any] | None = None
    """The answer's dtype, if not its own."""

    @property
    def explains(self) -> bool:
        return self.subject in ("shap", "interactions", "reasons")


class Source(NamedTuple):
    """One matrix of numbers and codes, as some of a model's forests read the caller's rows."""

    features: Features
    dtype: np.dtype[Any]
    column_dtypes: Dtypes = None
    is_sparse: bool = False
    has_categories: bool = False
    """Whether it still holds those that a matrix gives by value, in place of their codes."""
