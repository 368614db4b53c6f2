"""Writes the Program that answers a question: features, then trees, then what the training library makes of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.engines.protocol import MARGIN, PAIR, VALUE
from filbert.errors import UnsupportedModelError
from filbert.execution.category_codes import with_codes
from filbert.execution.error_bounds import RoundingBound
from filbert.execution.questions import Question, Source
from filbert.ir import program as ir
from filbert.ir.operations import Lists, Weights, doubt, join, look_up, spread
from filbert.ir.values import Cells, Value
from filbert.model import Decision, Model
from filbert.model.answers import Threshold
from filbert.model.calibration import Estimate
from filbert.model.features import FLOATS
from filbert.model.forests import check_explainable, forests_in, leaf_width, margin_terms
from filbert.model.linear import is_linear_model, terms_in
from filbert.model.linear_shares import shares_of_features
from filbert.model.links import apply_link
from filbert.model.members import Member, Outline
from filbert.model.wrappers import Thresholded
from filbert.process.first_use import prepared_property

_NEGLIGIBLE_ERRORS = {4: 2.0**-17, 8: 1e-10}
"""By the size of the answers' floats. These bound the worst case, which is over ten times the usual one."""
_ON_MARGIN = Decision(on_margin=True)


@dataclass(frozen=True, eq=False)
class _GivenThreshold(Threshold):
    """Its boundary is a column of an input, as are the `low` and `high` of the rule that it makes."""

    sides: Cells = None


def threshold_input(model: Model, bound: RoundingBound, threshold: Decision) -> NDArray[np.float64]:
    """Its one row. A wrapper compares its own values with the boundary, and so needs no rule."""
    rule = None if model.members else bound.class_rule(threshold, FLOATS[1])
    return np.array([threshold.boundary, rule.low if rule else 0, rule.high if rule else 0])


class Lowering:
    """For rows of one form. Its Programs share their operations as far as they can, which saves writing them again.

    Their inputs are the sources, then any base margins, then any threshold. Each forest has a bound, and the number of
    its source.
    """

    def __init__(
        self,
        model: Model,
        bounds: Sequence[RoundingBound],
        sources: Sequence[Source],
        source_of: Sequence[int],
        has_base: bool,
        widens: bool,
    ) -> None:
        derived = [derived_from(source, number, widens) for number, source in enumerate(sources)]
        base = Value.of(ir.INPUT, model.answers.n_outputs, np.float64, number=len(sources)) if has_base else None
        self._threshold = Value.of(ir.INPUT, 3, np.float64, number=len(sources) + has_base)
        self._answerers: list[_Answerer] = []
        for is_exact in True, False:
            parts = enumerate(zip(forests_in(model), bounds, source_of, strict=False))
            forests = [_Forest(at, own, bound, derived[of], base, is_exact) for at, (own, bound, of) in parts]
            exact = None if is_exact else self._answerers[0]
            self._answerers.insert(0, _Wrapper(model, forests, bounds, exact) if model.members else forests[0])

    def program_for(self, question: Question) -> ir.Program:
        if question.subject == "classes above":
            question = Question("classes", _GivenThreshold(False, self._threshold[:, :1], sides=self._threshold[:, 1:]))

        def answer(is_exact: bool) -> Value:
            with np.errstate(all="ignore"):
                cells = self._answerers[is_exact].answer(question)
            return cells.astype(question.gives or cells.dtype)

        return ir.Program(answer(False), lambda: answer(True))


def derived_from(source: Source, number: int, widens: bool) -> Value:
    """What the splits read."""
    features = source.features
    rows = Value.of(ir.INPUT, features.width, source.dtype, number=number)
    rows = with_codes(features, rows) if source.has_categories else rows
    if widens and rows.dtype != np.float64 and features.derivation is None:
        rows = features.reading.keep_missing(rows.astype(np.float64), rows.dtype)
    return features.derived(rows, source.column_dtypes, source.is_sparse)


class _Answerer:
    model: Model

    def answer(self, question: Question) -> Cells:
        detail = question.detail
        match question.subject:
            case "margins" | "values" | "pairs":
                return self.scores({"margins": MARGIN, "values": VALUE, "pairs": PAIR}[question.subject])
            case "second value":
                return self.scores(VALUE)[:, 1:]
            case "complement":
                return join(1 - (values := self.scores(VALUE)), values)
            case "classes":
                return self.classes(detail)
            case "labels":
                return self.labels(detail, label_table(self.model))
            case "anomaly scores":
                return self.anomaly_scores(detail)
            case "leaves" | "per tree":
                return self.of_each_tree(question.subject == "leaves")
            case "shap" | "interactions":
                return self.shap(question.subject == "interactions")
        return detail.pick(self)

    @prepared_property
    def shares(self) -> Cells:
        return self.shap(False)

    def predicted(self) -> Cells:
        return self.classes(self.model.answers.decision)

    def values(self) -> Cells:
        return self.scores(VALUE)

    def values_at(self, move: Cells) -> Cells:
        raise NotImplementedError

    def scores(self, form: int) -> Cells:
        raise NotImplementedError

    def classes(self, decision: Decision) -> Cells:
        raise NotImplementedError

    def labels(self, decision: Decision, table: Any) -> Cells:
        return look_up(self.classes(decision), lists=Lists(table))

    def anomaly_scores(self, offset: float) -> Cells:
        raise NotImplementedError

    def of_each_tree(self, numbers: bool) -> Cells:
        raise NotImplementedError

    def shap(self, pairs: bool) -> Cells:
        raise NotImplementedError


class _Forest(_Answerer):
    def __init__(
        self, number: int, model: Model, bound: RoundingBound, rows: Value, base: Value | None, is_exact: bool
    ) -> None:
        self.model, self.rows, self.is_exact = model, rows, is_exact
        self._number, self._bound, self._base, self._response = number, bound, base, model.ensemble.response

    def scores(self, form: int) -> Cells:
        width = 2 if form == PAIR else self.model.ensemble.n_outputs
        scores = self._ask(ir.SCORES, width, self.rows.dtype, self._base, form=form)
        return scores if form == MARGIN else self.model.answers.adjusted(scores)

    def classes(self, decision: Decision, table: NDArray[Any] | None = None) -> Cells:
        if self.is_exact:
            return self.model.answers.class_indexes(self._library_scores(decision.on_margin), decision)
        sides = decision.sides if isinstance(decision, _GivenThreshold) else None
        rule = self._bound.class_rule(decision if sides is None else Threshold(), self.rows.dtype)
        dtype, operands = np.int64 if table is None else table.dtype, (self.rows, self._base, sides)
        return Value.of(ir.CLASSES, rule.n_targets, dtype, *operands, forest=self._number, rule=rule, labels=table)

    def labels(self, decision: Decision, table: Any) -> Cells:
        return super().labels(decision, table) if self.is_exact else self.classes(decision, table)

    def anomaly_scores(self, offset: float) -> Cells:
        """Less the model's own offset, their signs agree with its classes."""
        if self.is_exact:
            return (-offset - self._library_scores(False)).astype(self.rows.dtype)
        margins = self.scores(MARGIN).astype(np.float64)
        rule = self._bound.class_rule(self.model.answers.decision, self.rows.dtype)
        values = apply_link(self._response.link, self._response.link_scale, margins)
        return doubt(-offset - values, rule.decide(margins, self.rows, None)[1]).astype(self.rows.dtype)

    def of_each_tree(self, numbers: bool) -> Cells:
        ensemble = self.model.ensemble
        if numbers:
            return self._ask(ir.LEAVES, ensemble.n_trees, np.int32)
        return self._ask(ir.PER_TREE, ensemble.n_trees * ensemble.leaf_width, self.rows.dtype)

    def shap(self, pairs: bool) -> Cells:
        _check_pairs(self.model, pairs)
        features, n_outputs = self.model.features, self.model.ensemble.n_outputs
        width = n_outputs * (self.model.ensemble.n_features + 1) ** (1 + pairs)
        values = features.credited(self._ask(ir.INTERACTIONS if pairs else ir.SHAP, width, self.rows.dtype), pairs)
        if self._base is None:
            return values
        # A class that training never saw has a base, and so a bias, of minus infinity, which stays.
        moved = self._base - np.where(np.isfinite(self._response.base), self._response.base, 0)
        biases = Weights.moving(np.arange(1, n_outputs + 1) * (features.n_inputs + 1) - 1, values.shape[1])
        return (values + spread(moved, weights=biases)).astype(values.dtype)

    def values_at(self, move: Cells) -> Cells:
        margins = _biases(self.shares, self.model.features.n_inputs) + move
        return apply_link(self._response.link, self._response.link_scale, margins, is_exact=True)

    def totals(self, adds_base_last: bool) -> Estimate:
        """The margins, before a forest that averages its trees has divided them."""
        response = self._response
        dtype = FLOATS[not response.sums_in_float32]
        if self.is_exact:
            base = (response.base if self._base is None else self._base) * response.divisor
            start = np.zeros(len(response.base)) if adds_base_last else base
            totals = self._ask(ir.TOTALS, len(response.base), dtype, start.astype(dtype))
            return Estimate(totals + base.astype(dtype) if adds_base_last else totals)
        error = self._bound.class_rule(_ON_MARGIN, self.rows.dtype).row_error(self.rows, None)
        return Estimate((self.scores(MARGIN) * response.divisor).astype(dtype), error * response.divisor.max())

    @property
    def error(self) -> float:
        """Of its margins, apart from any linear leaves."""
        return self._bound.class_rule(_ON_MARGIN, self.rows.dtype).error

    def _library_scores(self, as_margins: bool) -> Cells:
        response, isolation = self._response, self.model.answers.isolation
        totals = self.totals(response.adds_base_last).values
        if isolation is not None and not as_margins:
            return 2 ** -(totals / (response.divisor * isolation.usual_depth))
        margins = totals / response.divisor.astype(totals.dtype)
        return margins if as_margins else apply_link(response.link, response.link_scale, margins, is_exact=True)

    def _ask(self, kind: str, width: int, dtype: Any, further: Any = None, **attributes: Any) -> Value:
        operands = (self.rows,) if further is None else (self.rows, further)
        return Value.of(kind, width, dtype, *operands, forest=self._number, **attributes)


class _Wrapper(_Answerer):
    """Also the `Block` that the wrapper's parts ask."""

    def __init__(self, model: Model, forests: Sequence[_Forest], bounds: Sequence[RoundingBound], exact: Any) -> None:
        assert model.answers.wrapper is not None
        self.model, self._part, self._forests = model, model.answers.wrapper, forests
        self.models, self.exact, self.is_exact = (*model.members, *model.answers.finals), exact or self, exact is None
        self._by_index, self._outline = dict(enumerate(forests)), self._part.outline(self.models)
        self._shares: dict[tuple[int, bool], Cells] = {}
        for readers, stack in self._outline.feeds:
            for member, rows in zip(readers, stack.rows_for(readers, self), strict=True):
                at = member.index % len(self.models)
                self._by_index[member.index] = _Forest(at, self.models[at], bounds[at], rows, None, self.is_exact)
        self._dtype = FLOATS[any(forest.rows.itemsize == 8 for forest in forests)]
        self.tolerance = max(
            _NEGLIGIBLE_ERRORS[self._dtype.itemsize], *(each.error for each in self._by_index.values())
        )

    @prepared_property
    def _estimate(self) -> Estimate:
        return self._part.values(self)

    def totals(self, member: Member) -> Estimate:
        forest = self._by_index[member.index]
        if is_linear_model(forest.model.ensemble):
            # Its library adds the terms in whatever order BLAS likes, so no order is more exact than the engine's.
            return Estimate(forest.scores(MARGIN), None if self.is_exact else 0.0)
        return forest.totals(member.adds_base_last)

    def class_indexes(self, member: Member) -> Cells:
        return self._by_index[member.index].classes(self.models[member.index].answers.decision)

    def rows(self, member: Member) -> Cells:
        return self._by_index[member.index].rows

    def scores(self, form: int) -> Cells:
        # A threshold around one forest changes only its classes.
        if isinstance(self._part, Thresholded) and isinstance(self._part.part, Member):
            return self._forests[0].scores(form)
        if form == MARGIN:
            margin_terms(self.model)
            return self._combined(self._outline, lambda index: self._by_index[index].scores(MARGIN))
        values = self._estimate.values
        return (values if form == PAIR else values[:, -self.model.answers.n_outputs :]).astype(self._dtype)

    def classes(self, decision: Decision) -> Cells:
        answers = self.model.answers
        if answers.is_classifier and not isinstance(decision, Threshold):
            return self._part.class_indexes(self)
        chosen = answers.class_indexes(self._estimate.values[:, -answers.n_outputs :], decision)
        last, error = self._estimate.column(-1)
        return (
            chosen if error is None else doubt(chosen, ~(np.abs(last.astype(np.float64) - decision.boundary) > error))
        )

    def of_each_tree(self, numbers: bool) -> Cells:
        if not numbers:
            leaf_width(self.model)
        return join(*(forest.of_each_tree(numbers) for forest in self._forests))

    def shap(self, pairs: bool) -> Cells:
        check_explainable(self.model)
        _check_pairs(self.model, pairs)
        return self.shares_of(self._outline, pairs)

    def shares_of(self, outline: Outline, pairs: bool) -> Cells:
        return self._combined(outline, lambda index: self._own_shares(index, pairs))

    def _own_shares(self, index: int, pairs: bool) -> Cells:
        if (index, pairs) not in self._shares:
            forest = self._by_index[index]
            if index < 0:
                (stack,) = (feed.stack for feed in self._outline.feeds if feed.readers[0].index == index)
                shares = stack.shares(self, pairs)
            elif is_linear_model(forest.model.ensemble):
                shares = shares_of_features(forest.model, *terms_in(forest.model.ensemble, forest.rows))
            else:
                shares = forest.shap(pairs)
            self._shares[index, pairs] = shares
        return self._shares[index, pairs]

    def values_at(self, move: Cells) -> Cells:
        """All the members that make up a margin move alike."""
        terms, sizes, totals = margin_terms(self.model), np.zeros(self.model.answers.n_outputs), {}
        for _, first, weights in terms:
            sizes[first : first + len(weights)] += np.abs(weights)
        for member, first, weights in terms:
            own = slice(first, first + len(weights))
            biases = _biases(self._own_shares(member, False), self.model.features.n_inputs)
            margins = biases + move[:, own] * (np.sign(weights) / sizes[own])
            totals[member] = Estimate(margins * self.models[member].ensemble.response.divisor)
        supposed: Any = SimpleNamespace(models=self.models, is_exact=True, totals=lambda member: totals[member.index])
        return self._part.values(supposed).values[:, -self.model.answers.n_outputs :]

    def _combined(self, outline: Outline, part_of: Callable[[int], Cells]) -> Cells:
        """Margins and their explanations are both linear in the members'. Each has a run of cells for each output."""
        terms = outline.terms or ()
        parts = {term.member: part_of(term.member) for term in terms}
        run = parts[terms[0].member].shape[1] // len(terms[0].weights)
        # Adding as they come keeps one member's at a time, however many there are.
        sums: dict[tuple[int, int], Cells] = {}
        for member, first, weights in terms:
            shares = weights[:1] if (weights == weights[0]).all() else np.repeat(weights, run)
            share, cells = parts[member] if (shares == 1).all() else parts[member] * shares, (first, len(weights))
            sums[cells] = sums[cells] + share if cells in sums else share
        targets = np.concatenate([np.arange(first * run, (first + count) * run) for first, count in sums])
        joined, width = join(*sums.values()).astype(self._dtype), outline.n_outputs * run
        is_in_place = np.array_equal(targets, np.arange(width))
        return joined if is_in_place else spread(joined, weights=Weights.moving(targets, width))


def _check_pairs(model: Model, pairs: bool) -> None:
    if pairs and model.ensemble.population is not None:
        raise UnsupportedModelError("there are no interaction values against a background; load the model without")


def _biases(shares: Cells, n_inputs: int) -> Cells:
    return shares[:, n_inputs :: n_inputs + 1].astype(np.float64)


def label_table(model: Model) -> NDArray[Any] | None:
    """(targets, classes) labels, if they are numbers that a device can hold."""
    classes = model.answers.classes
    if any(labels.dtype.kind not in "biuf" or labels.itemsize > 8 for labels in classes):
        return None
    return np.stack([np.resize(labels, max(map(len, classes))) for labels in classes])
