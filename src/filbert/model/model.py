"""A Model has three stages, and each of its training library's rules lives in one of them.

rows -> features -> the matrix that splits read -> Ensemble -> margins and values -> answers -> classes and labels
"""

from dataclasses import dataclass, replace
from typing import Any

from filbert.model.answers import Answers
from filbert.model.baseline import Baseline
from filbert.model.ensemble import Ensemble
from filbert.model.features import Features
from filbert.process.first_use import prepared_property


@dataclass(frozen=True, eq=False)
class Model:
    features: Features
    ensemble: Ensemble
    answers: Answers
    library: str = "unknown"
    model_type: str | None = None
    """The format it was read from, as a key of `readers.formats.MODEL_FILES`."""
    n_rounds: int | None = None
    """The boosting rounds in use."""
    best_rounds: int | None = None
    """The number of rounds that early stopping found best."""
    members: tuple["Model", ...] = ()
    """Of a wrapper: the models whose answers it combines. `ensemble` is then the first one's."""
    reason_names: tuple[str, ...] | None = None
    """For each input, the reason that it counts toward, where some are grouped."""
    baseline: Baseline | None = None
    """How the sample that it was stored with was spread."""

    @prepared_property
    def for_untyped_rows(self) -> "Model":
        """Reads all rows in the dtypes of training, for the same engine. A wrapper's members are not changed."""
        return replace(self, features=self.features.for_untyped_rows())

    @classmethod
    def around(cls, ensemble: Ensemble, **answers: Any) -> "Model":
        """The model whose rows go to the trees as they are: a regressor, unless fields of Answers say otherwise."""
        return cls(Features(ensemble.n_features, ensemble.reading), ensemble, Answers(ensemble.n_outputs, **answers))
