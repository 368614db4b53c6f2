"""Bounds how far an engine's margins can lie from the training library's, and so which rows are near ties.

Each of the `n` additions behind a margin errs by at most half a unit in the last place of the sum so far, and no such
sum exceeds the base plus every tree's largest leaf. That holds in any order, so for the engine as for the library.
"""

import math
from typing import Any

import numpy as np

from filbert.engines.class_rule import ClassRule, Criterion
from filbert.model import Decision, Model
from filbert.model.answers import Threshold
from filbert.model.ensemble import Doubles, Ensemble
from filbert.model.links import Link, invert_link
from filbert.process.first_use import prepared_property

_FLOAT32_UNIT, _FLOAT64_UNIT = 2.0**-24, 2.0**-53
_OTHER_STEPS = 4
"""Roundings besides the additions: of the base, the divisor, the link's scale and the comparison."""
_FLOAT32_STEPS = 16
"""For float32 rows, an engine may round leaves to float32, add a dozen so, and round the margin.

It may also round leaves to whole steps of up to 2⁻²¹ times the mean of the trees' largest, which counts as four more.
"""
_LINK_STEPS = 16
"""More roundings than any link function takes."""
_MOST_VOTES = 1 << 20
"""Whole numbers up to this add exactly in float32, and stay apart when they are divided."""
_LARGEST_EXPONENT = 80.0
"""Within this, `exp` neither overflows nor underflows in float32."""


class RoundingBound:
    def __init__(self, model: Model) -> None:
        self._answers, self._ensemble, self._response = model.answers, model.ensemble, model.ensemble.response
        self._library_type: Any = np.float32 if self._response.sums_in_float32 else np.float64
        self._unit = _FLOAT32_UNIT if self._response.sums_in_float32 else _FLOAT64_UNIT

    def class_rule(self, decision: Decision, dtype: np.dtype[Any]) -> ClassRule:
        """For margins that an engine gives for rows of this dtype."""
        answers, response = self._answers, self._response
        link, scale = (Link.IDENTITY, 1.0) if decision.on_margin else (response.link, response.link_scale)
        is_exact = link is Link.IDENTITY and scale == 1
        if answers.has_lone_scores:
            comparison, n_targets = Criterion.EACH, self._ensemble.n_outputs
        elif not isinstance(decision, Threshold):
            comparison, n_targets = Criterion.LARGEST, answers.n_targets
        elif link is Link.SOFTMAX:
            comparison, n_targets, link = Criterion.DIFFERENCE, 1, Link.SIGMOID
        else:
            comparison, n_targets = Criterion.SECOND, 1

        with np.errstate(all="ignore"):
            if comparison is Criterion.LARGEST:
                bounds = self._winning_range(link, is_exact)
            else:
                bounds = (*self._around_boundary(link, decision, is_exact), 0.0)
            low, high, lead = (np.array(bounds, np.float64) / abs(scale)).tolist()
        share, size, cell_sizes = self._relative_error(dtype), self._largest_margin, self._cell_sizes
        return ClassRule(
            comparison=comparison,
            n_targets=n_targets,
            sign=math.copysign(1, scale),
            low=low,
            high=high,
            lead=lead,
            error=share * size,
            error_in_order=0.0 if is_exact else _OTHER_STEPS * (_FLOAT64_UNIT if scale == 1 else self._unit) * size,
            error_per_base=share,
            error_per_cell=None if cell_sizes is None else share * cell_sizes,
            counts_votes=comparison is Criterion.LARGEST and is_exact and self._counts_votes,
        )

    def _around_boundary(self, link: Link, decision: Decision, is_exact: bool) -> tuple[float, float]:
        """The link's inputs between which its own rounding could put a value on either side."""
        boundary = float(self._library_type(decision.boundary))
        if is_exact and decision.inclusive:
            return boundary, math.nextafter(boundary, -math.inf)
        if is_exact:
            return math.nextafter(boundary, math.inf), boundary
        if link is Link.SOFTMAX:
            return -math.inf, math.inf
        slack = _LINK_STEPS * self._unit * abs(boundary) + float(np.finfo(self._library_type).tiny)
        return invert_link(link, boundary - slack), invert_link(link, boundary + slack)

    def _winning_range(self, link: Link, is_exact: bool) -> tuple[float, float, float]:
        """Where the link keeps inputs apart that differ by more than a lead; and that lead."""
        lead = _LINK_STEPS * self._unit
        if is_exact:
            return -math.inf, math.inf, 0.0
        if link is Link.SOFTMAX:
            return -math.inf, math.inf, lead
        if link is Link.EXP:
            return -_LARGEST_EXPONENT, _LARGEST_EXPONENT, lead
        if link is Link.SIGMOID:
            # Toward 1 the curve flattens, and it takes more of a lead to show.
            flatness = self._unit**-0.5
            return -_LARGEST_EXPONENT, math.log(flatness), lead * (1 + flatness)
        return math.inf, -math.inf, lead

    def _relative_error(self, dtype: np.dtype[Any]) -> float:
        steps = (self._most_terms + _OTHER_STEPS) * (self._unit + _FLOAT64_UNIT)
        # Errors compound, which matters only for millions of trees.
        return math.expm1(min(steps, 1e2)) + (_FLOAT32_STEPS * _FLOAT32_UNIT if dtype == np.float32 else 0)

    @prepared_property
    def _counts_votes(self) -> bool:
        """As a forest does whose leaves are pure."""
        ensemble, divisor = self._ensemble, self._response.divisor
        return bool(
            ensemble.leaves.linear is None
            and not self._response.base.any()
            and (divisor == divisor[0]).all()
            and 1 <= divisor[0] <= _MOST_VOTES
            and ensemble.largest_leaves().sum() <= _MOST_VOTES
            and (ensemble.leaves.value == np.rint(ensemble.leaves.value)).all()
        )

    @prepared_property
    def _most_terms(self) -> int:
        ensemble, linear = self._ensemble, self._ensemble.leaves.linear
        in_leaf = 0 if linear is None else 2 * int(np.diff(linear.start).max(initial=0))
        return int(_by_output(ensemble, np.ones(ensemble.n_trees)).max()) + in_leaf

    @prepared_property
    def _largest_margin(self) -> float:
        """With no base margin, and leaving out the terms of linear leaves."""
        ensemble, base, linear = self._ensemble, self._response.base, self._ensemble.leaves.linear
        largest = ensemble.largest_leaves()
        if linear is not None:
            largest = np.maximum(largest, np.maximum.reduceat(np.abs(linear.constant), ensemble.leaf_start[:-1]))
        # A class that training never saw stays at minus infinity, whatever is added.
        own = np.where(np.isfinite(base), np.abs(base), 0)
        return float((own + _by_output(ensemble, largest) / self._response.divisor).max())

    @prepared_property
    def _cell_sizes(self) -> Doubles | None:
        """The most that linear leaves add to a margin for each unit of each feature."""
        ensemble, linear = self._ensemble, self._ensemble.leaves.linear
        if linear is None:
            return None
        tree = np.repeat(np.arange(ensemble.n_trees), np.diff(linear.start[ensemble.leaf_start]))
        pairs, pair_of_term = np.unique(tree * ensemble.n_features + linear.feature, return_inverse=True)
        largest = np.zeros(len(pairs))
        np.maximum.at(largest, pair_of_term, np.abs(linear.coefficient))
        return np.bincount(pairs % ensemble.n_features, largest, ensemble.n_features) / self._response.divisor.min()


def _by_output(ensemble: Ensemble, per_tree: Doubles) -> Doubles:
    """The sum, for each output, over the trees that add to it."""
    by_first = np.bincount(ensemble.trees.output, per_tree, ensemble.n_outputs)
    return np.convolve(by_first, np.ones(ensemble.leaf_width))[: ensemble.n_outputs]
