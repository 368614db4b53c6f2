"""What a wrapper is made of: the forests inside it, which are its members, and what it may ask of them."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from filbert.errors import UnsupportedModelError
from filbert.model.answers import Task
from filbert.model.assemble import require
from filbert.model.calibration import Estimate, Floats, c_exp, largest_in_rows, numpy_softmax, sigmoid
from filbert.model.ensemble import Doubles, Ensemble
from filbert.model.features import Features
from filbert.model.links import Link, apply_link

if TYPE_CHECKING:
    from filbert.model.model import Model

Indexes = NDArray[np.int64]

_ROUNDINGS = 32
"""More than a link function or a calibrator takes."""
_HEADROOM = 1 / 8
"""Toward 1 a probability's rounding outgrows what its margin can move it by, and a calibrator may magnify that too."""


def rounding_in(values: Floats) -> float:
    """The most that the last steps toward a probability can err, in the precision of these values."""
    return _ROUNDINGS * 2.0 ** (-24 if values.itemsize == 4 else -53)


class Block(Protocol):
    """Some rows, as the members' engines answer them."""

    @property
    def models(self) -> tuple["Model", ...]: ...

    @property
    def tolerance(self) -> float:
        """The error that a forest's margins may have with no wrapper around it."""

    def totals(self, member: "Member") -> Estimate:
        """The member's margins, before a forest that averages its trees has divided them."""

    def class_indexes(self, member: "Member") -> Indexes: ...

    def exactly(self, rows: NDArray[Any]) -> "Block":
        """The rows with these numbers, whose trees are added in their library's own order and precision: slowly."""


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
    margin_kind: tuple[Link, float] | None
    has_decision: bool = False
    sums_to_one: bool = True


class Part:
    """A member, or a wrapper around other parts. Its methods stand for scikit-learn's; `outline` says which apply."""

    def describe(self) -> str:
        raise NotImplementedError

    def outline(self, models: tuple["Model", ...]) -> Outline:
        """Raises a ModelError unless it fits its members."""
        raise NotImplementedError

    def values(self, block: Block) -> Estimate:
        """A regressor's predictions, or a probability for every class."""
        raise NotImplementedError

    def decisions(self, block: Block) -> Estimate:
        """Its `decision_function`: one column for two classes."""
        raise NotImplementedError

    def class_indexes(self, block: Block) -> Indexes:
        """(rows, targets). Unless a part knows better, each row's first largest probability."""
        values, error = self.values(block)
        chosen = values.argmax(axis=1)[:, None]
        if error is not None:
            contenders = values >= largest_in_rows(values).astype(np.float64) - 2 * largest_in_rows(error)
            if len(near_ties := np.flatnonzero(np.asfortranarray(contenders).sum(axis=1) != 1)):
                chosen[near_ties] = self.class_indexes(block.exactly(near_ties))
        return chosen


@dataclass(frozen=True)
class Member(Part):
    """A forest, and the habits of its estimator that no model file records."""

    index: int
    has_decision: bool = False
    decision_is_total: bool = False
    """Whether its `decision_function` adds the trees that its probabilities average."""
    adds_base_last: bool = False
    uses_numpy_softmax: bool = False
    """A lone margin is then split in halves, one for each class."""
    is_given_arrays: bool = False
    """Whether its wrapper turns a frame into an array of its values first."""

    def describe(self) -> str:
        return "a forest"

    def features_of(self, model: "Model") -> Features:
        if not self.is_given_arrays:
            return model.features
        return replace(model.features, takes_pandas_codes=False, pairs_categories_in_order=False)

    def outline(self, models: tuple["Model", ...]) -> Outline:
        require(0 <= self.index < len(models), "its wrapper names a member that it does not have")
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

    def values(self, block: Block) -> Estimate:
        model = block.models[self.index]
        (margins, error), response = self._margins(block), model.ensemble.response
        if not model.answers.is_classifier:
            # Hardly anything depends on a regressor's last bits, so it keeps no account of them.
            values = model.answers.adjusted(apply_link(response.link, response.link_scale, margins))
            return Estimate(values, None if error is None else np.inf)
        link, scale, is_lone = response.link, response.link_scale, model.answers.has_lone_scores
        values = self._linked(link, margins if scale == 1 else margins * margins.dtype.type(scale), error is None)
        if error is not None:
            if link is not Link.IDENTITY:
                odds = np.expm1(error * abs(scale) * (2 if link is Link.SOFTMAX else 1))
                own = values[:, -1:] if is_lone else values
                error = own * (1 - own + _HEADROOM) * odds
            error = error + rounding_in(values)
        return Estimate(
            np.concatenate([1 - values, values], axis=1) if is_lone and values.shape[1] == 1 else values, error
        )

    def decisions(self, block: Block) -> Estimate:
        return block.totals(self) if self.decision_is_total else self._margins(block)

    def class_indexes(self, block: Block) -> Indexes:
        return block.class_indexes(self)

    def added_in_order(self, ensemble: Ensemble, leaves: Floats) -> Floats:
        """The library's own totals, for (rows, trees, width) leaves."""
        response = ensemble.response
        base, dtype = response.base * response.divisor, np.float32 if response.sums_in_float32 else np.float64
        start = (0 * response.divisor if self.adds_base_last else base).astype(dtype)
        if ensemble.leaf_width == ensemble.n_outputs and ensemble.n_trees:
            terms = leaves.transpose(1, 0, 2).astype(dtype, "C")
            terms[0] += start
            # NumPy adds one term at a time, except along the axis that is fastest in memory.
            totals = terms.sum(axis=0) if terms[0].size > 1 else terms.cumsum(axis=0)[-1]
        else:
            totals = np.tile(start, (len(leaves), 1))
            outputs = (ensemble.trees.output[:, None] + np.arange(ensemble.leaf_width)).ravel()
            places = np.arange(0, totals.size, ensemble.n_outputs)[:, None] + outputs
            np.add.at(totals.ravel(), places.ravel(), leaves.astype(dtype, copy=False).ravel())
        return totals + base if self.adds_base_last else totals

    def _margins(self, block: Block) -> Estimate:
        (totals, error), divisor = block.totals(self), block.models[self.index].ensemble.response.divisor
        return Estimate(totals / divisor.astype(totals.dtype), None if error is None else error / divisor.min())

    def _linked(self, link: Link, x: Floats, is_exact: bool) -> Floats:
        if link is Link.IDENTITY:
            return x
        if self.uses_numpy_softmax:
            return numpy_softmax(np.concatenate([-x, x], axis=1) / 2 if x.shape[1] == 1 else x)
        if link is Link.SIGMOID:
            return sigmoid(x, is_exact)
        if not is_exact:
            return numpy_softmax(x)
        powers = c_exp(x - largest_in_rows(x))
        return powers / powers.cumsum(axis=1, dtype=np.float64)[:, -1:].astype(x.dtype)
