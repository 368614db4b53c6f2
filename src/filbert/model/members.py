"""What a wrapper is made of: the forests inside it, which are its members, and what it may ask of them."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from filbert.errors import UnsupportedModelError
from filbert.ir.operations import doubt, first_largest, join, largest, total
from filbert.ir.program import Program
from filbert.ir.values import Cells, Value
from filbert.model.answers import Task
from filbert.model.assembly import require
from filbert.model.calibration import Estimate, largest_error, numpy_softmax
from filbert.model.derivation import CellError
from filbert.model.ensemble import Bools, Doubles
from filbert.model.features import Features
from filbert.model.links import Link, apply_link

if TYPE_CHECKING:
    from filbert.model.model import Model
    from filbert.model.stacking import Stacked

_ROUNDINGS = 32
"""More than a link function or a calibrator takes."""
_HEADROOM = 1 / 8
"""Toward 1 a probability's rounding outgrows what its margin can move it by, and a calibrator may magnify that too."""


def rounding_in(values: Cells) -> float:
    """The most that the last steps toward a probability can err, in the precision of these values."""
    return _ROUNDINGS * 2.0 ** (-24 if values.itemsize == 4 else -53)


class MemberAnswers(Protocol):
    """The rows, as the members' trees answer them: within a bound, or in the exact Program to the last bit."""

    @property
    def models(self) -> tuple["Model", ...]:
        """The Model's members, and then the `finals` of its Answers."""

    @property
    def is_exact(self) -> bool: ...

    @property
    def exact(self) -> "MemberAnswers":
        """The same rows to the last bit, for a part that would magnify any error."""

    @property
    def tolerance(self) -> float:
        """The error that a forest's margins may have with no wrapper around it."""

    def totals(self, member: "Member") -> Estimate:
        """The member's margins, before a forest that averages its trees has divided them."""

    def class_indexes(self, member: "Member") -> Cells: ...

    def rows(self, member: "Member") -> Cells:
        """What its trees read."""

    def shares_of(self, outline: "Outline", pairs: bool) -> Cells:
        """The SHAP values, or the interaction values, of a part's margins."""


class Feed(NamedTuple):
    """The members that read a stack's scores."""

    readers: tuple["Member", ...]
    stack: "Stacked"


class Term(NamedTuple):
    """A member's margins, each times a weight, are added to the wrapper's from output `first` on."""

    member: int
    first: int
    weights: Doubles


@dataclass(frozen=True, eq=False)
class Outline:
    """What a member or wrapper answers with."""

    members: tuple["Member", ...]
    n_classes: tuple[int, ...]
    """For each target; none for a regressor."""
    n_outputs: int
    terms: tuple[Term, ...] | None
    """None if its members' margins are of different kinds, so that it has none."""
    margin_kind: Hashable
    """Equal for margins that mean the same."""
    has_decision: bool = False
    sums_to_one: bool = True
    has_probabilities: bool = True
    """Whether a classifier's values are those of a `predict_proba`."""
    feeds: tuple[Feed, ...] = ()
    """Of its stacks. Each comes after those that its own scores depend on."""


class Part:
    """A member, or a wrapper around other parts. Its methods stand for scikit-learn's; `outline` says which apply."""

    def describe(self) -> str:
        raise NotImplementedError

    def outline(self, models: tuple["Model", ...]) -> Outline:
        """Raises a ModelError unless it fits its members."""
        raise NotImplementedError

    def values(self, block: MemberAnswers) -> Estimate:
        """A regressor's predictions, or a probability for every class."""
        raise NotImplementedError

    def decisions(self, block: MemberAnswers) -> Estimate:
        """Its `decision_function`: one column for two classes."""
        raise NotImplementedError

    def class_indexes(self, block: MemberAnswers) -> Cells:
        """(rows, targets). Unless a part knows better, each row's first largest probability."""
        values, error = self.values(block)
        if error is None:
            return first_largest(values)
        contenders = values >= largest(values).astype(np.float64) - 2 * largest_error(error)
        return doubt(first_largest(values), total(contenders.astype(np.float64)) != 1)


def described(parts: Sequence[Part]) -> str:
    counts = Counter(part.describe() for part in parts)
    return "(" + ", ".join(f"{count} x {text}" for text, count in counts.items()) + ")"


def with_faults_of(blame: Callable[[CellError], Exception], made: Value, given: Value) -> Value:
    """For what a derivation made of scores. Its guards number its own columns, which are not the caller's."""

    def translated(fault: Callable[[Bools], CellError], is_refused: Bools) -> Exception:
        return blame(fault(is_refused))

    for value in set(Program(made).values).difference(Program(given).values):
        if value.kind == "guard":
            attributes: Any = value.attributes
            attributes["fault"] = partial(translated, attributes["fault"])
    return made


@dataclass(frozen=True)
class Member(Part):
    """A forest, and the habits of its estimator that no model file records."""

    index: int
    has_decision: bool = False
    decision_is_total: bool = False
    """Whether its `decision_function` adds the trees that its probabilities average."""
    adds_base_last: bool = False
    uses_numpy_softmax: bool = False
    """A lone margin is then split in halves, one for each class. For a regressor, it says that the `exp` is NumPy's."""
    is_given_arrays: bool = False
    """Whether its wrapper turns a frame into an array of its values first."""

    def describe(self) -> str:
        return "a forest"

    def features_of(self, model: "Model") -> Features:
        if not self.is_given_arrays:
            return model.features
        return replace(model.features, takes_pandas_codes=False, pairs_categories_in_order=False)

    def outline(self, models: tuple["Model", ...]) -> Outline:
        require(-len(models) <= self.index < len(models), "its wrapper names a member that it does not have")
        answers, response = models[self.index].answers, models[self.index].ensemble.response
        if answers.task is Task.ANOMALY or len(answers.classes) > 1:
            raise UnsupportedModelError("a wrapper around an isolation forest or several targets' classes")
        if answers.is_classifier and response.link not in (Link.IDENTITY, Link.SIGMOID, Link.SOFTMAX):
            raise UnsupportedModelError("a wrapper around a classifier whose objective gives no probabilities")
        return Outline(
            members=(self,),
            n_classes=tuple(map(len, answers.classes)),
            n_outputs=answers.n_outputs,
            terms=(Term(self.index, 0, np.ones(answers.n_outputs)),),
            margin_kind=(response.link, response.link_scale),
            has_decision=self.has_decision and not answers.has_two_columns,
            sums_to_one=(response.link is Link.SIGMOID) == (answers.n_outputs == 1),
        )

    def values(self, block: MemberAnswers) -> Estimate:
        model = block.models[self.index]
        (margins, error), response = self._margins(block), model.ensemble.response
        if not model.answers.is_classifier:
            # Whatever depends on a regressor's last bits asks for exact ones, so it keeps no account of them.
            is_in_c = error is None and not self.uses_numpy_softmax
            values = model.answers.adjusted(apply_link(response.link, response.link_scale, margins, is_in_c))
            return Estimate(values, None if error is None else np.inf)
        link, scale, is_lone = response.link, response.link_scale, model.answers.has_lone_scores
        values = self._linked(link, margins if scale == 1 else margins * margins.dtype.type(scale), error is None)
        if error is not None:
            if link is not Link.IDENTITY:
                odds = np.expm1(error * abs(scale) * (2 if link is Link.SOFTMAX else 1))
                own = values[:, -1:] if is_lone else values
                error = own * (1 - own + _HEADROOM) * odds
            error = error + rounding_in(values)
        return Estimate(join(1 - values, values) if is_lone and values.shape[1] == 1 else values, error)

    def decisions(self, block: MemberAnswers) -> Estimate:
        return block.totals(self) if self.decision_is_total else self._margins(block)

    def class_indexes(self, block: MemberAnswers) -> Cells:
        return block.class_indexes(self)

    def _margins(self, block: MemberAnswers) -> Estimate:
        (totals, error), divisor = block.totals(self), block.models[self.index].ensemble.response.divisor
        return Estimate(totals / divisor.astype(totals.dtype), None if error is None else error / divisor.min())

    def _linked(self, link: Link, x: Cells, is_exact: bool) -> Cells:
        if self.uses_numpy_softmax and link is not Link.IDENTITY:
            return numpy_softmax(join(-x, x) / 2 if x.shape[1] == 1 else x)
        return apply_link(link, 1, x, is_exact)
