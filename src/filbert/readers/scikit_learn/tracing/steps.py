"""Follows the rows through any step: by its own code, or by a rule for its class."""

import inspect
from collections.abc import Callable
from types import MethodType
from typing import Any

import numpy as np
import pandas as pd

from filbert.readers.scikit_learn.steps.composites import active_steps, is_idle
from filbert.readers.scikit_learn.tracing.branches import by_batch
from filbert.readers.scikit_learn.tracing.calls import MACROS, call
from filbert.readers.scikit_learn.tracing.cellwise import one_by_one
from filbert.readers.scikit_learn.tracing.holders import N_ROWS, has_rows
from filbert.readers.scikit_learn.tracing.journal import Untraceable, journal
from filbert.readers.scikit_learn.tracing.layouts import stacked
from filbert.readers.scikit_learn.tracing.purity import is_followed
from filbert.readers.scikit_learn.tracing.stand_ins import (
    RULES,
    Batchwide,
    CellStandIn,
    Invocation,
    StandIn,
    as_cell,
    invoke,
    rule,
    traced_in,
    unknown,
)
from filbert.readers.scikit_learn.tracing.variants import looked_up

_METHODS = ("transform", "inverse_transform", "predict", "predict_proba", "decision_function")


def through(step: Any, rows: StandIn, path: str) -> StandIn:
    """`path` names the step as `set_params` does."""
    if is_idle(step):
        return rows
    with journal().changed(step=f"step {path!r} ({type(step).__name__})", path=path, lines=[]):
        result = _step_method(step.transform, rows)
        if isinstance(result, StandIn):
            return result
        real = result.used() if isinstance(result, Batchwide) else result
        # Only so that the later steps can be looked at.
        order = np.arange(N_ROWS) % max(1, len(real))
        return unknown(real.iloc[order].reset_index(drop=True) if hasattr(real, "iloc") else np.asarray(real)[order])


def _step_method(method: MethodType, *args: Any, **kwargs: Any) -> Any:
    """For a call on any object that has a `fit`. NotImplemented if it is none of those that steps have."""
    step, function = method.__self__, inspect.unwrap(method.__func__)
    if function.__name__ == "transform" and type(step).__name__ == "LabelEncoder" and _is_one_cell(args):
        ask = one_by_one(lambda label: method([label])[0])
        return [as_cell(looked_up(ask, args[0][0].column, vars(step)["classes_"]))]
    has_options = kwargs and not (
        function.__module__.startswith("optbinning") and not any(True for _ in traced_in(kwargs))
    )
    if len(args) != 1 or has_options or not isinstance(args[0], StandIn) or function.__name__ not in _METHODS:
        return NotImplemented
    kinds = [f"{kind.__module__.partition('.')[0]}.{kind.__name__}.{function.__name__}" for kind in type(step).__mro__]
    package = function.__module__.partition(".")[0]
    name = next((kind for kind in kinds if kind in RULES and kind.startswith(package)), None)
    if name is None:
        name = "own step" if is_followed(function) else f"{package}.{type(step).__name__}.{function.__name__}"
    return invoke(name, lambda _, real: method(real.copy(), **kwargs), method if name == "own step" else step, *args)


def _is_one_cell(args: Any) -> bool:
    return len(args) == 1 and isinstance(args[0], list) and list(map(type, args[0])) == [CellStandIn]


MACROS["step"] = _step_method


@rule("own step")
def _own_step(invocation: Invocation, method: MethodType, rows: StandIn) -> Any:
    # scikit-learn wraps `transform` to give a frame, which leaves the columns as they are.
    function = inspect.unwrap(method.__func__, stop=is_followed)
    return by_code(invocation, lambda own: call(function, method.__self__, own), rows)


@rule("sklearn.FunctionTransformer.transform", "sklearn.FunctionTransformer.inverse_transform")
def _function_transformer(invocation: Invocation, step: Any, rows: StandIn) -> Any:
    is_inverse = "inverse" in invocation.name
    function, options = (step.inverse_func, step.inv_kw_args) if is_inverse else (step.func, step.kw_args)
    if step.validate:
        from sklearn.utils import check_array

        rows = invoke("sklearn.check_array", check_array, rows, accept_sparse=step.accept_sparse)
    if function is None:
        return invocation.result(rows.held)
    return by_code(invocation, lambda own: call(function, own, **options or {}), rows)


def by_code(invocation: Invocation, function: Callable[[StandIn], Any], rows: StandIn) -> Any:
    def run() -> tuple[StandIn, Any]:
        with journal().changed(has_listed_dummies=False):
            return (own := rows.duplicate()), function(own)

    try:
        given, result = by_batch(run, lambda pair: getattr(pair[1], "held", []))
    except Exception as error:
        with journal().changed(lines=getattr(error, "traced_lines", [])):
            raise Untraceable(f"following it raises {type(error).__name__}: {error!s:.200}") from None
    journal().block_changes()
    if isinstance(result, Batchwide):
        raise result.fault
    if not isinstance(result, StandIn) or result.chosen_rows or not has_rows(invocation.real):
        raise Untraceable(
            "it does not give one row for each row", "Filter rows before the pipeline, and fill gaps in it"
        )
    # A later branch of a union sees what this one did to its input.
    rows.real, rows.lanes = given.real, given.lanes
    made = invocation.result(result.held)
    made.dummies = result.dummies
    return made


def _inner(name: str) -> str:
    return f"{journal().path}__{name}"


@rule("sklearn.Pipeline.transform", "imblearn.Pipeline.transform", "feature_engine.Pipeline.transform")
def _pipeline(invocation: Invocation, step: Any, rows: StandIn) -> Any:
    for path, inner in active_steps(step, step.steps, journal().path):
        rows = through(inner, rows, path)
    return rows


@rule("sklearn.Pipeline.inverse_transform")
def _inverse_pipeline(invocation: Invocation, step: Any, rows: StandIn) -> Any:
    for _, inner in reversed(list(active_steps(step, step.steps))):
        rows = call(inner.inverse_transform, rows)
    return rows


@rule(*(f"sklearn.{kind}.{method}" for kind in ("FrozenEstimator", "BaseSearchCV") for method in _METHODS))
def _holder(invocation: Invocation, step: Any, rows: StandIn) -> Any:
    return call(getattr(getattr(step, "best_estimator_", step.estimator), invocation.name.rpartition(".")[2]), rows)


@rule("sklearn.ColumnTransformer.transform")
def _column_transformer(invocation: Invocation, step: Any, rows: StandIn) -> Any:
    branches, is_frame = [], isinstance(rows.real, pd.DataFrame)
    for name, transformer, selection in step.transformers_:
        places = list(step._transformer_to_input_indices[name])
        if is_frame and hasattr(step, "feature_names_in_"):
            places = [
                rows.real.columns.get_loc(label) for label in step.feature_names_in_[places] if label in rows.real
            ]
        if places and not (isinstance(transformer, str) and transformer == "drop"):
            chosen = places[0] if np.isscalar(selection) else places
            real = rows.real.iloc[:, chosen] if is_frame else rows.real[:, chosen]
            branches.append((name, transformer, StandIn(real, [rows.lanes[at] for at in places]).duplicate()))
    return _side_by_side(invocation, step, branches)


@rule("sklearn.FeatureUnion.transform")
def _feature_union(invocation: Invocation, step: Any, rows: StandIn) -> Any:
    branches = [
        (name, each, rows) for name, each in step.transformer_list if not (isinstance(each, str) and each == "drop")
    ]
    before, made = rows.held, _side_by_side(invocation, step, branches)
    if [own[:2] for own in rows.held[: len(before)]] != [own[:2] for own in before]:
        for _, transformer, _ in branches[:-1]:
            if is_idle(transformer) or transformer.transform(given := rows.real.copy()) is given:
                raise Untraceable("a branch changes the rows that an earlier one has passed on", "Copy them first")
    return made


def _side_by_side(invocation: Invocation, step: Any, branches: list[tuple[str, Any, StandIn]]) -> Any:
    blocks = []
    for name, transformer, rows in branches:
        block, weight = through(transformer, rows, _inner(name)), (step.transformer_weights or {}).get(name)
        blocks.append(block if weight is None else block * weight)
    return stacked(invocation, blocks)


@rule("sklearn.SelectorMixin.transform")
def _selector(invocation: Invocation, step: Any, rows: StandIn) -> Any:
    return invocation.result([rows.held[place] for place in np.flatnonzero(step.get_support())])
