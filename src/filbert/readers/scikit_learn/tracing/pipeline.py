"""A pipeline's steps as formulas, and those as what its last step reads."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd

from filbert.errors import ConfigError, InputError
from filbert.inputs.category_columns import coders_for
from filbert.inputs.layouts import layout_of
from filbert.model.categories import Coder
from filbert.model.ensemble import ZERO_BAND, Doubles
from filbert.model.formulas.algebra import NAN, NO, YES, make, replaced, rounded
from filbert.model.formulas.formula import Formula, in_order
from filbert.model.formulas.sheet import Formulas
from filbert.model.steps.dtypes import FLOAT32
from filbert.model.steps.operations import Operation
from filbert.model.steps.recipes import Recipe, Steps
from filbert.model.untyped_rows import before_rounding
from filbert.readers.estimators import is_a
from filbert.readers.scikit_learn.steps.composites import Named
from filbert.readers.scikit_learn.steps.last_step import LastStep
from filbert.readers.scikit_learn.tracing.cellwise import one_by_one
from filbert.readers.scikit_learn.tracing.checks import Examiner
from filbert.readers.scikit_learn.tracing.conversions import as_number, converted
from filbert.readers.scikit_learn.tracing.functions import block_spoilt, raise_blockers, tracing
from filbert.readers.scikit_learn.tracing.holders import dtypes_of, series_in
from filbert.readers.scikit_learn.tracing.inputs import Sample, forms_of
from filbert.readers.scikit_learn.tracing.journal import Untraceable, journal
from filbert.readers.scikit_learn.tracing.literals import literals_in
from filbert.readers.scikit_learn.tracing.purity import block_unseen_clocks
from filbert.readers.scikit_learn.tracing.selections import codes_of
from filbert.readers.scikit_learn.tracing.stairs import with_stairs
from filbert.readers.scikit_learn.tracing.stand_ins import StandIn
from filbert.readers.scikit_learn.tracing.steps import through
from filbert.readers.scikit_learn.tracing.variants import (
    FLOAT,
    TEXT,
    Variants,
    Varying,
    combined,
    is_gap,
    just,
    looked_up,
    refined,
    text_formula,
)

_COMPUTED = range(-999, 3000)
"""The integers that are hashed beforehand, since a row's texts are read before any number is computed."""


def traced_steps(
    fitted: Sequence[Named], last: LastStep | None, given: Any, names: Sequence[str] | None
) -> tuple[Steps, tuple[str, ...] | None] | None:
    """The steps, and the names of their inputs. With no last step, it only looks for blockers."""
    with tracing("") as own:
        sample = _taken(fitted, given, names)
        own.step = "the pipeline"
        rows = reduce(lambda rows, named: through(named[1], rows, named[0]), fitted, sample.stand_in())
        if not own.blockers and own.followed:
            block_unseen_clocks(partial(_transformed, fitted, sample.stand_in().real))
        raise_blockers()
        if last is None:
            return None
        own.step = last.name
        if len(rows.lanes) != last.features.n_inputs:
            raise Untraceable(
                f"it takes {last.features.n_inputs} columns, but for some rows its steps give {len(rows.lanes)}",
                "Make them give the same columns for any batch",
            )
        return _checked_steps(fitted, last, sample, rows), sample.names


def _checked_steps(fitted: Sequence[Named], last: LastStep, sample: Sample, rows: StandIn) -> Steps:
    own, coders = journal(), _coders(last, rows.real)
    numbers = {at: _feature(last, rows, at, coders.get(at)) for at in last.needed}
    needed = frozenset().union(*(formula.inputs for formula in numbers.values()))
    block_spoilt([*numbers.values(), *own.refusals])
    seen = [rounded(numbers[at], _precision(last)) for at in last.used]
    endings = [_ending(last, rows, at, numbers[at]) for at in last.used]
    roots, coded = sample.coded([*seen, *endings, *own.refusals])
    seen, endings, conditions = roots[: len(seen)], roots[len(seen) : 2 * len(seen)], roots[2 * len(seen) :]
    if YES in conditions:
        raise Untraceable(f"every row {list(own.refusals.values())[conditions.index(YES)]}")
    refusals = {test: why for test, why in zip(conditions, own.refusals.values(), strict=True) if test.inputs}
    needed = needed.union(*(new.inputs for old, new in zip(own.refusals, conditions, strict=True) if old in own.guards))
    formulas = Formulas(sample.frame.shape[1], tuple(seen) or (NO,), tuple(refusals.items()))
    examiner = Examiner(sample, formulas, coded, partial(_real_features, fitted, last, coders))
    examiner.check(literals_in(step for _, step in fitted))
    labels = list(getattr(rows.real, "columns", ()))
    traits = examiner.frame_traits(partial(_real_features, fitted, last, coders, labels=labels))
    refusals = examiner.misfits() | refusals
    # A record may leave out a column that no feature is made from.
    refusals = {test: why for test, why in refusals.items() if test.inputs <= needed}
    formulas, recipes = _with_recipes(last, formulas.n_inputs, endings, refusals)
    coded = {place: coded[place] for place in sorted(needed & coded.keys())}
    facts: dict[str, Any] = {"formulas": formulas, "dtypes": sample.dtypes, "spelt": tuple(sorted(own.spelt))}
    facts |= {"gives_sparse": hasattr(rows.real, "toarray"), "frame_traits": traits}
    return Steps(formulas.n_inputs, tuple(sorted(needed)), coded, (), recipes, **facts)


def _taken(fitted: Sequence[Named], given: Any, names: Sequence[str] | None) -> Sample:
    faults = []
    first = fitted[0][1]
    for sample in forms_of(given, names, first if is_a(first, "DictVectorizer") else None):
        try:
            _transformed(fitted, sample.as_given(sample.frame[:5000]))
        except Exception as error:
            faults.append(error)
        else:
            return sample
    raise ConfigError(f"its own steps raise {type(faults[0]).__name__} for the sample: {faults[0]!s:.300}")


def _transformed(fitted: Sequence[Named], rows: Any) -> Any:
    return reduce(lambda rows, named: named[1].transform(rows), fitted, rows)


def _coders(last: LastStep, real: Any) -> dict[int, Coder]:
    """The last step's own, by feature."""
    features = last.features
    if not isinstance(real, pd.DataFrame):
        return (features.coder_of_input or {}) if features.looks_up_matrices else {}
    try:
        coders = coders_for(layout_of(real, features), features)
    except InputError as error:
        raise Untraceable(str(error), "Encode its categories in the pipeline") from None
    if any(coder.has_cut_names for coder in coders.values()):
        raise Untraceable("it has cut short the category names that are not ASCII", "Encode them in the pipeline")
    return coders


def _code(last: LastStep, coder: Coder, value: Any) -> float:
    value = np.nan if is_gap(value) and not coder.rule.tells_none_from_nan else value
    try:
        return float(
            last.features.settled(-1, coder, coder.code_values([value]), lambda _: value, last.draft.library)[0]
        )
    except InputError:
        raise ValueError("it is no category that it takes") from None


def _feature(last: LastStep, rows: StandIn, place: int, coder: Coder | None) -> Formula:
    column, dtype = rows.held[place], dtypes_of(rows.real)[place]
    if coder is None:
        is_coded = isinstance(dtype, pd.CategoricalDtype) and last.features.takes_pandas_codes
        codes = as_number(codes_of(column, dtype) if is_coded else column)
        return make("select", make("less", codes, 0), NAN, codes) if is_coded else codes
    ask = one_by_one(partial(_code, last, coder))
    journal().encoded |= {each.formula for each in column.options if isinstance(each, Varying)}
    if not coder.is_open:
        return as_number(looked_up(ask, column, coder.known))

    def hashed(option: Varying) -> Variants:
        if option.dtype.kind == "f":
            raise Untraceable("it takes a float as a category")
        texts = (
            just(option) if option.dtype == TEXT else converted(lambda asked: ["nan"] * len(asked), just(option), str)
        )
        return combined([texts], ask, hash_of)

    def hash_of(text: Varying) -> Any:
        try:
            return Varying(Formula("hash", [text_formula(text)]), FLOAT)
        except Untraceable:
            if text.formula.kind != "spelt" or np.dtype(text.formula.facts[0]).kind == "f":
                raise
        unlisted = ValueError(f"a computed category is compiled from {_COMPUTED[0]} to {_COMPUTED[-1]}")
        return combined([refined(just(text), map(str, _COMPUTED))], ask, lambda _: unlisted)

    return as_number(combined([refined(column, ())], ask, hashed))


def _real_features(
    fitted: Sequence[Named], last: LastStep, coders: dict[int, Coder], rows: Any, labels: Sequence[Any] = ()
) -> Doubles:
    """With the `labels` that the last step has for its columns, they are found by name, as any model's are."""
    made = _transformed(fitted, rows)
    if labels and made.columns.is_unique and all(isinstance(label, str) and label in made for label in labels):
        made = made[labels]
    if made.shape[1] != last.features.n_inputs:
        raise ValueError(f"they give {made.shape[1]} columns, and not {last.features.n_inputs}")
    made = (
        made.tocsc()[:, last.used]
        if hasattr(made, "tocsc")
        else made.iloc[:, last.used]
        if hasattr(made, "iloc")
        else np.asarray(made)[:, last.used]
    )

    def numbers(place: int, cells: Any) -> Any:
        if place in coders:
            codes = {value: _code(last, coders[place], value) for value in set(cells)}
            return [codes.get(value, np.nan) for value in cells]
        if isinstance(cells.dtype, pd.CategoricalDtype) and last.features.takes_pandas_codes:
            return cells.cat.codes.where(cells.notna())
        return cells.to_numpy(np.float64, na_value=np.nan)

    columns = series_in(
        made if isinstance(made, pd.DataFrame) else pd.DataFrame(made.toarray() if hasattr(made, "toarray") else made)
    )
    cells = np.array(list(map(numbers, last.used, columns)) or np.zeros((1, made.shape[0])), np.float64)
    return cells.T.astype(_precision(last)).astype(np.float64)


def _precision(last: LastStep) -> np.dtype[Any]:
    """In which its splits read a feature."""
    return FLOAT32 if last.features.reading.float32 and last.features.derivation is None else FLOAT


def _ending(last: LastStep, rows: StandIn, place: int, x: Formula) -> Formula:
    """The last step's own rules for the kind of matrix that it is given."""
    features, is_stored = last.features, rows.held[place].is_stored
    if hasattr(rows.real, "toarray"):
        x = make("select", is_stored or YES, x, NAN) if features.absent_is_missing else x
        if last.skips_zero_band(place):
            x = make("select", make("equal", x, -ZERO_BAND), np.nextafter(-ZERO_BAND, -1), x)
    elif isinstance(rows.real, np.ndarray) and rows.real.dtype.kind != "f" and features.integers_as_float32:
        x = rounded(x, FLOAT32)
    if last.missing_value is not None:
        x = make("select", make("equal", rounded(x, FLOAT32), rounded(last.missing_value, FLOAT32)), NAN, x)
    return x


def _with_recipes(
    last: LastStep, n_inputs: int, features: list[Formula], refusals: dict[Formula, str]
) -> tuple[Formulas, dict[int, Recipe]]:
    cuts: dict[Formula, Any] = dict.fromkeys(refusals)
    for place, formula in zip(last.used, features, strict=True):
        own, before = last.thresholds(place), cuts.get(formula, np.empty(0))
        if last.features.derivation is not None:
            # It may round to float32 itself.
            own = np.union1d(own, before_rounding(own))
        elif _precision(last) == FLOAT32:
            own = before_rounding(own)
        cuts[formula] = None if before is None or place in last.linear else np.union1d(before, own)
    roots = with_stairs([*refusals, *features], cuts)
    raise_blockers()
    outputs: dict[Formula, int] = {}
    recipes = {}
    for place, formula in zip(last.used, roots[len(refusals) :], strict=True):
        start, operations = _as_one_hot(formula)
        recipes[place] = Recipe(outputs.setdefault(start, len(outputs)), operations)
    checked = tuple(
        (condition, message) for condition, message in zip(roots, refusals.values(), strict=False) if condition.inputs
    )
    return Formulas(n_inputs, tuple(outputs) or (NO,), checked), recipes


def _as_one_hot(formula: Formula) -> tuple[Formula, tuple[Operation, ...]]:
    """A feature that has one value for one category, and another for all others, can share a column with its group."""
    parts = in_order([formula], lambda each: () if each.kind == "hot" else each.operands)
    if len(hots := [each for each in parts if each.kind == "hot"]) == 1:
        cold, hot = (replaced([formula], {hots[0]: truth})[0] for truth in (NO, YES))
        if cold.kind == hot.kind == "constant":
            arrays = np.array([0.0, 1.0]), np.array([cold.facts[0], hot.facts[0]])
            return hots[0].operands[0], (Operation("one hot", hots[0].facts), Operation("look up", (0.0, 0.0), arrays))
    return formula, ()
