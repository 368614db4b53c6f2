"""Imputers and encoders are tables, whoever wrote them. Each is asked about the values that it knows, and others."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from filbert.model.formulas.algebra import NO, YES, make, table
from filbert.readers.scikit_learn.tracing.cellwise import Operand, as_series, by_halves, one_by_one, together
from filbert.readers.scikit_learn.tracing.conversions import as_number
from filbert.readers.scikit_learn.tracing.holders import dtypes_of, series_in
from filbert.readers.scikit_learn.tracing.journal import Untraceable, journal
from filbert.readers.scikit_learn.tracing.selections import scalars_in, stepwise
from filbert.readers.scikit_learn.tracing.stand_ins import Invocation, StandIn, rule
from filbert.readers.scikit_learn.tracing.variants import (
    FLOAT,
    TEXT,
    Variants,
    Varying,
    answered,
    is_gap,
    is_same,
    just,
    looked_up,
    questions_for,
    refined,
    settled,
)

_FEATURE_ENGINE = ("CategoricalMethodsMixin", "OneHotEncoder", "RareLabelEncoder", "WoEEncoder", "DecisionTreeEncoder")


def tabulated(call: Invocation, rows: StandIn, keys: Sequence[Sequence[Any]], is_encoder: bool = True) -> Any:
    """For a step each of whose outputs follows from one input, which it treats alike but for these keys and gaps."""
    columns = [refined(column, own) for column, own in zip(rows.held, keys, strict=True)]
    questions = [questions_for(column, own) for column, own in zip(columns, keys, strict=True)]
    asked = [(place, value) for place, own in enumerate(questions) for value in own]
    # Those that may raise an error come last, so that halving soon finds them.
    known = [set(own) for own in keys]
    order = sorted(
        range(len(asked)), key=lambda at: asked[at][1] not in known[asked[at][0]] and bool(known[asked[at][0]])
    )
    first, *rest = by_halves(_asker(call, rows), [(0, series_in(rows.real)[0].iloc[0]), *(asked[at] for at in order)])
    answers = [answer for _, answer in sorted(zip(order, rest, strict=True), key=lambda pair: pair[0])]
    results: dict[int, Variants] = {}
    for place, (column, own) in enumerate(zip(columns, questions, strict=True)):
        mine, answers = answers[: len(own)], answers[len(own) :]
        settled(answered(column, own, [each if isinstance(each, Exception) else None for each in mine]))
        block = np.stack([first if isinstance(each, Exception) else each for each in mine])
        with np.errstate(invalid="ignore"):
            gaps = pd.isna(block), pd.isna(first)
            differs = (np.where(gaps[0], 0, block) != np.where(gaps[1], 0, first)) | (gaps[0] != gaps[1])
        outputs = np.flatnonzero(differs.any(axis=0)).tolist()
        if results.keys() & outputs:
            raise Untraceable("one of its outputs depends on several columns")
        results.update(zip(outputs, _outputs(rows.held[place], column, own, mine, block[:, outputs]), strict=True))
        if is_encoder and keys[place]:
            journal().encoded |= {
                each.formula for each in column.options if isinstance(each, Varying) and each.dtype == TEXT
            }
    made = [results.get(output) or just(value) for output, value in enumerate(first)]
    if hasattr(call.real, "toarray"):
        numbers = list(map(as_number, made))
        made = [
            own._replace(is_stored=x if x.is_truth else make("not_equal", x, 0))
            for own, x in zip(made, numbers, strict=True)
        ]
    return call.result(made)


def _asker(call: Invocation, rows: StandIn) -> Callable[[list[Any]], list[Any]]:
    """A question is the first row of the sample, with another value in one column."""
    usual, dtypes = [cells.iloc[0] for cells in series_in(rows.real)], dtypes_of(rows.real)

    def answers(questions: list[tuple[int, Any]]) -> list[Any]:
        cells = [[value] * len(questions) for value in usual]
        for row, (place, value) in enumerate(questions):
            cells[place][row] = value
        frame = pd.DataFrame(dict(enumerate(map(as_series, cells, dtypes))))
        if isinstance(rows.real, pd.DataFrame):
            given = frame.set_axis(rows.real.columns, axis=1)
        elif isinstance(rows.real, pd.Series):
            given = frame[0].rename(rows.real.name)
        else:
            given = frame.to_numpy(object if dtypes[0].kind in "OU" else None).reshape(-1, *rows.real.shape[1:])
        result = call.function(call.args[0], given)
        is_mixed = isinstance(result, pd.DataFrame) and result.dtypes.nunique() > 1
        result = result.toarray() if hasattr(result, "toarray") else np.asarray(result, object if is_mixed else None)
        return list(result.reshape(len(questions), -1))

    return answers


def _outputs(
    given: Variants, column: Variants, questions: list[Any], answers: list[Any], block: Any
) -> Iterator[Variants]:
    is_hot = np.where(pd.isna(block), 2, block) == 1
    if (
        block.shape[1] > 1
        and (is_hot | (np.where(pd.isna(block), 2, block) == 0)).all()
        and is_hot.sum(axis=1).max() == 1
    ):
        which = as_number(answered(column, questions, np.where(is_hot.any(axis=1), is_hot.argmax(axis=1), -1)))
        yield from (just(Varying(make("hot", which, facts=[float(at)]), FLOAT)) for at in range(block.shape[1]))
        return
    for cells in block.T:
        triples = zip(questions, cells, answers, strict=True)
        is_kept = all(
            isinstance(answer, Exception) or (is_same(old, new) and (old is None) == (new is None))
            for old, new, answer in triples
        )
        yield given if is_kept else answered(column, questions, cells)


@rule("sklearn.SimpleImputer.transform", "sklearn.MissingIndicator.transform")
def _imputer(call: Invocation, step: Any, rows: StandIn) -> Any:
    if hasattr(rows.real, "toarray"):
        raise Untraceable("an imputer of a sparse matrix is not compiled after traced code")
    if getattr(step, "strategy", None) in ("mean", "median"):
        rows = StandIn(
            np.asarray(rows.real, float)
            if isinstance(rows.real, np.ndarray) and rows.real.dtype == object
            else rows.real,
            rows.duplicate().lanes,
        )
        for lane in rows.lanes:
            lane.column = just(Varying(as_number(lane.column), FLOAT)) if len(lane.column.options) > 1 else lane.column
    for option in (option for column in rows.held for option in column.options):
        if isinstance(option, Varying) and option.dtype.kind == "f" and not option.is_python:
            journal().refuse(make("isinf", option.formula), "an infinite value, which it refuses")
    return tabulated(
        call, rows, [[] if is_gap(step.missing_values) else [step.missing_values]] * len(rows.lanes), False
    )


@rule("sklearn._BaseEncoder.transform", "sklearn.LabelEncoder.transform", "sklearn.LabelBinarizer.transform")
def _encoder(call: Invocation, step: Any, rows: StandIn) -> Any:
    return tabulated(call, rows, [list(known) for known in getattr(step, "categories_", None) or [step.classes_]])


@rule(
    "category_encoders.BaseEncoder.transform",
    "category_encoders.SummaryEncoder.transform",
    "category_encoders.PolynomialWrapper.transform",
)
@rule(*(f"feature_engine.{kind}.transform" for kind in _FEATURE_ENGINE))
def _other_encoder(call: Invocation, step: Any, rows: StandIn) -> Any:
    if type(step).__name__ in ("HashingEncoder", "MultiHotEncoder", "StringSimilarityEncoder"):
        raise Untraceable(
            "it computes a result from any text, and keeps no table", "Use an encoder that learns its categories"
        )
    labels = list(
        getattr(
            rows.real, "columns", [getattr(rows.real, "name", None)] if rows.real.ndim == 1 else range(len(rows.lanes))
        )
    )
    if not isinstance(rows.real, pd.DataFrame) and len(own := getattr(step, "feature_names_in_", ())) == len(labels):
        labels = list(own)
    keys = [[key for key in dict.fromkeys(_keys_of(step, label)) if not is_gap(key)] for label in labels]
    return tabulated(call, rows, keys)


def _keys_of(value: Any, label: Any, is_its_own: bool = False) -> Iterator[Any]:
    """The values in whatever a fitted object keeps under a column's label."""
    if hasattr(value, "fit"):
        value = list(vars(value).values())
    if isinstance(value, Mapping) and not is_its_own:
        if "col" in value and "mapping" in value:
            yield from _keys_of(value["mapping"], label, True) if value["col"] == label else ()
        else:
            for key, item in value.items():
                yield from _keys_of(item, label, key == label or f"x{key}" == label or str(key) == label)
    elif is_its_own:
        items = (
            value.index
            if isinstance(value, pd.Series | pd.DataFrame)
            else value.keys()
            if isinstance(value, Mapping)
            else value
        )
        yield from (key for key in scalars_in(items) if isinstance(key, str | Real | np.bool_))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _keys_of(item, label)


@rule("optbinning.BinningProcess.transform")
def _binning_process(call: Invocation, step: Any, rows: StandIn) -> Any:
    labels = list(rows.real.columns) if isinstance(rows.real, pd.DataFrame) else list(step.variable_names)
    first = rows.real[:1]

    def column(output: int, name: str) -> Variants:
        place = labels.index(name)

        def transform(cells: Any) -> Any:
            given = pd.DataFrame(first).iloc[[0] * len(cells)].reset_index(drop=True)
            given.isetitem(place, cells)
            return np.asarray(call.function(step, given if isinstance(first, pd.DataFrame) else given.to_numpy()))[
                :, output
            ]

        return _binned(step.get_binned_variable(name), rows.held[place], dtypes_of(rows.real)[place], transform)

    return call.result([column(*pair) for pair in enumerate(step.get_support(names=True))])


@rule("optbinning.OptimalBinning.transform")
def _binning(call: Invocation, step: Any, rows: StandIn) -> Any:
    return call.result([_binned(step, rows.held[0], rows.real.dtype, lambda cells: call.function(step, cells))])


def _binned(binning: Any, column: Variants, dtype: Any, transform: Callable[[Any], Any]) -> Variants:
    if "PW" in type(binning).__name__:
        raise Untraceable("piecewise polynomial bins are not compiled")
    codes = binning.special_codes
    special = list(scalars_in(list(codes.values()) if isinstance(codes, Mapping) else [] if codes is None else codes))
    if binning.dtype == "numerical":
        edges = [*binning.splits, *(code for code in special if isinstance(code, Real))]
        return stepwise(together(transform, [Operand(column, FLOAT, pd.Series())]), column, edges)
    journal().encoded |= {each.formula for each in column.options if isinstance(each, Varying)}
    return looked_up(
        together(transform, [Operand(column, dtype, pd.Series())]), column, [*scalars_in(binning.splits), *special]
    )


def _column_for(places: Mapping[str, int], value: Any) -> int:
    return places.get(value, -1) if isinstance(value, str) else -1


@rule("sklearn.DictVectorizer.transform")
def _dict_vectorizer(call: Invocation, step: Any, rows: StandIn) -> Any:
    """A number has the column of its key, and a text has one for each value. An absent key has none, unlike None."""
    made = [just(0.0)._replace(is_stored=NO)] * len(step.vocabulary_)
    for key, column in zip(pd.DataFrame(rows.real).columns, rows.held, strict=True):
        start, is_there = f"{key}{step.separator}", column.is_stored or YES
        places = {name.removeprefix(start): at for name, at in step.vocabulary_.items() if str(name).startswith(start)}
        if any((getattr(each, "is_list", False)) or isinstance(each, list) for each in column.options):
            raise Untraceable("a list of texts under one key is not compiled")
        which = as_number(looked_up(one_by_one(partial(_column_for, places)), column, places))
        for at in places.values():
            is_hot = make("hot", which, facts=[float(at)])
            made[at] = just(Varying(is_hot, FLOAT))._replace(is_stored=is_hot)
        journal().encoded |= {
            each.formula for each in column.options if isinstance(each, Varying) and each.dtype == TEXT
        }
        if key in step.vocabulary_:
            is_text = [isinstance(each, str) or getattr(each, "dtype", None) == TEXT for each in column.options]
            numbers = column._replace(
                options=tuple(0.0 if own else each for own, each in zip(is_text, column.options, strict=True))
            )
            is_stored = make("bitwise_and", is_there, make("invert", table(column.index, is_text)))
            made[step.vocabulary_[key]] = just(
                Varying(make("select", is_stored, as_number(numbers), 0), FLOAT)
            )._replace(is_stored=is_stored)
    is_sparse = hasattr(call.real, "toarray")
    return call.result(made if is_sparse else [column._replace(is_stored=None) for column in made])
