"""What a fitted estimator, or the user, knows about a model that its file cannot hold."""

import math
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Literal

from numpy.typing import NDArray

from filbert.errors import ConfigError
from filbert.model import Categories, Decision, Isolation, Task
from filbert.model.baseline import Baseline
from filbert.model.categories import UnseenOption
from filbert.model.members import Part
from filbert.model.population import Population
from filbert.model.steps.dtypes import Dtype
from filbert.model.steps.recipes import Steps
from filbert.model.training.inference import DtypeClues

if TYPE_CHECKING:
    from filbert.backend.parameters import Parameters
    from filbert.readers.draft import Draft

IterationLimit = int | Literal["best", "all"]
Signature = tuple[tuple[Any, str], ...]
"""The name and the type of each input, as MLflow has them."""
_NEVER_STORED = ("threshold", "is_classifier", "parameters", "clues", "signature", "predates_dtypes")


@dataclass(frozen=True, eq=False)
class Notes:
    """Each field that is not None overrides what the file says."""

    library: str | None = None
    task: Task | None = None
    classes: tuple[NDArray[Any], ...] | None = None
    feature_names: tuple[str, ...] | None = None
    categories: Categories | None = None
    decision: Decision | None = None
    isolation: Isolation | None = None
    answers_margins: bool | None = None
    """The estimator's `predict` skips the link function."""
    best_rounds: int | None = None
    iteration_limit: IterationLimit | None = None
    missing_value: float | None = None
    unseen: UnseenOption | None = None
    required_columns: tuple[str, ...] | None = None
    """Those that a record must have a value for."""
    threshold: float | None = None
    is_classifier: bool | None = None
    parameters: "Parameters | None" = None
    """These two, like the threshold, are what a Triton config says."""
    dtypes: tuple[Dtype | None, ...] | None = None
    """Of each input in training. They are worked out from the next two, and from the model."""
    clues: DtypeClues | None = None
    signature: Signature | None = None
    predates_dtypes: bool | None = None
    """Whether these come from a sidecar of a version that could hold none."""
    steps: Steps | None = None
    """Of a pipeline. The names and the missing value are then those of its own inputs."""
    wrapper: Part | None = None
    members: "tuple[Saved, ...] | None" = None
    """Of the wrapper, each with Notes of its own. The model file is the first one's."""
    finals: "tuple[Saved, ...] | None" = None
    """Of a stack's final estimator. They read scores, so no option applies to them."""
    baseline: Baseline | None = None
    reason_names: tuple[str, ...] | None = None
    populations: tuple[Population, ...] | None = None
    """The background, as each forest counts it."""

    def to_store(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None and name not in _NEVER_STORED}


@dataclass(frozen=True, eq=False)
class Saved:
    """Any source, as the content of a standard model file."""

    model_type: str
    data: bytes
    notes: Notes = field(default_factory=Notes)
    draft: "Draft | None" = None
    """If the data has been parsed already."""


def with_options(notes: Notes, iteration_limit: Any, missing_value: Any, unseen: Any = None) -> Notes:
    """The notes, overridden by whichever options are given."""
    if notes.members is not None:
        options = (iteration_limit, missing_value, unseen)
        members = (replace(member, notes=with_options(member.notes, *options)) for member in notes.members)
        return replace(notes, members=tuple(members))
    if iteration_limit is not None:
        if _is_number(iteration_limit, Integral) and iteration_limit >= 1:
            iteration_limit = int(iteration_limit)
        elif not (isinstance(iteration_limit, str) and iteration_limit in ("best", "all")):
            raise ConfigError(
                f"iteration_limit is {iteration_limit!r}; expected 'all', 'best' or a whole number from 1 up"
            )
        notes = replace(notes, iteration_limit=None if iteration_limit == "all" else iteration_limit)
    if missing_value is not None:
        if not _is_number(missing_value, Real):
            raise ConfigError(f"missing_value is {missing_value!r}; expected a number")
        notes = replace(notes, missing_value=None if math.isnan(missing_value) else float(missing_value))
    if unseen is not None:
        if not (isinstance(unseen, str) and unseen in ("error", "missing")):
            raise ConfigError(f"unseen is {unseen!r}; expected 'error' or 'missing'")
        notes = replace(notes, unseen="error" if unseen == "error" else "missing")
    return notes


def _is_number(value: Any, kind: type) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)
