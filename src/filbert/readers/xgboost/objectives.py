"""What each XGBoost objective does to a margin, and to the intercept that a file stores."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from filbert.errors import UnsupportedModelError
from filbert.ir.operations import in_c
from filbert.model import Adjustment, Decision, Task
from filbert.model.links import Link

Version = tuple[int, ...]
EPSILON = np.float32(1e-6)


@dataclass(frozen=True)
class Objective:
    link: Link = Link.IDENTITY
    task: Task = Task.REGRESSION
    decision: Decision = field(default_factory=Decision)
    adjustment: Adjustment | None = None


_PLAIN = (
    *("reg:squarederror", "reg:linear", "reg:squaredlogerror", "reg:pseudohubererror", "reg:absoluteerror"),
    *("reg:quantileerror", "reg:expectileerror", "rank:pairwise", "rank:ndcg", "rank:map"),
)
_LOGARITHMIC = ("count:poisson", "reg:gamma", "reg:tweedie", "survival:cox", "survival:aft")
_OBJECTIVES = {
    **dict.fromkeys(_PLAIN, Objective()),
    **dict.fromkeys(_LOGARITHMIC, Objective(Link.EXP)),
    "reg:logistic": Objective(Link.SIGMOID),
    "binary:logistic": Objective(Link.SIGMOID, Task.BINARY),
    # XGBClassifier takes the raw score for a probability, and so compares it with 0.5.
    "binary:logitraw": Objective(Link.IDENTITY, Task.BINARY),
    "binary:hinge": Objective(Link.STEP, Task.BINARY, Decision(on_margin=True, boundary=0.0)),
    "multi:softprob": Objective(Link.SOFTMAX, Task.MULTICLASS),
    "multi:softmax": Objective(Link.SOFTMAX, Task.MULTICLASS, Decision(on_margin=True)),
}


def objective_named(name: str, version: Version, n_outputs: int) -> Objective:
    """The objective as the version of XGBoost that wrote the file applied it."""
    if name not in _OBJECTIVES:
        raise UnsupportedModelError(f"the XGBoost objective {name!r:.80} is not supported")
    if name == "reg:quantileerror" and n_outputs > 1 and version >= (3, 4):
        return Objective(adjustment=Adjustment.SORT)
    if name == "reg:expectileerror" and n_outputs > 1:
        return Objective(adjustment=Adjustment.ACCUMULATE)
    return _OBJECTIVES[name]


def base_margins(name: str, version: Version, intercepts: NDArray[np.float32]) -> NDArray[np.float32]:
    """The margins for stored intercepts, in XGBoost's own float32 arithmetic."""
    link = _OBJECTIVES[name].link
    if version < (1,):
        return intercepts
    if link is Link.SIGMOID or (name == "binary:logitraw" and version < (1, 3, 1)):
        if version >= (3, 2):
            intercepts = intercepts.clip(EPSILON, np.float32(1) - EPSILON)
        with np.errstate(all="ignore"):
            return -in_c(np.float32(1) / intercepts - np.float32(1), name="log")
    if link is Link.EXP:
        return in_c(intercepts, name="log")
    if name == "reg:expectileerror":
        gaps = np.maximum(np.diff(intercepts) - EPSILON, EPSILON).astype(np.float64)
        return np.concatenate([intercepts[:1], gaps + np.log(-np.expm1(-gaps))]).astype(np.float32)
    return intercepts
