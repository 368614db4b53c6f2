"""A fitted Pipeline, as its last step's model file and Notes that hold the steps before it."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import numpy as np

from filbert.errors import FilbertError, ModelError, UnsupportedModelError
from filbert.model.steps.operations import Operation
from filbert.model.steps.recipes import Recipe, Steps
from filbert.model.training.inference import DtypeClues
from filbert.readers.estimators import is_a
from filbert.readers.formats import parse
from filbert.readers.notes import Saved
from filbert.readers.sample_categories import with_categories_of
from filbert.readers.scikit_learn.steps.clues import splits_of
from filbert.readers.scikit_learn.steps.coded_inputs import Coding
from filbert.readers.scikit_learn.steps.columns import Holder, Sheet, Trace, TracedColumn
from filbert.readers.scikit_learn.steps.composites import (
    Named,
    active_steps,
    check_not_changed,
    kind_of,
    through_all,
    unknown_steps,
)
from filbert.readers.scikit_learn.steps.last_step import LastStep
from filbert.readers.scikit_learn.steps.probes import Probe
from filbert.readers.scikit_learn.steps.stairs import Surveyor
from filbert.readers.scikit_learn.steps.value_maps import Encode


def is_pipeline(source: Any) -> bool:
    return kind_of(source) == "Pipeline"


def capture(pipeline: Any, capture_estimator: Callable[[Any], Saved], sample: Any) -> Saved:
    fitted, (path, estimator) = _flattened(pipeline, "")
    name = f"step {path!r} ({type(estimator).__name__})"
    try:
        saved = capture_estimator(estimator)
        last = LastStep(parse(saved.model_type, saved.data), saved.notes, name, sample) if fitted else None
    except FilbertError as error:
        raise type(error)(f"{name}: {error}{_blockers(fitted, sample)}") from error.__cause__
    if last is None:
        return with_categories_of(sample, saved)
    steps = clues = None
    try:
        steps, names, clues = _as_recipes(fitted, saved, last, estimator)
    except UnsupportedModelError as error:
        if sample is None:
            raise UnsupportedModelError(_without_sample(fitted, error)) from error.__cause__
    if steps is None:
        steps, names = _traced(fitted, last, sample)
    notes = replace(saved.notes, steps=steps, clues=clues, feature_names=names, categories=None, missing_value=None)
    return replace(saved, notes=notes)


def _as_recipes(fitted: list[Named], saved: Saved, last: LastStep, estimator: Any) -> tuple[Steps, Any, DtypeClues]:
    """For scikit-learn's own steps that work on one column at a time. These hold for rows of any dtypes."""
    n_inputs, names = _inputs(fitted, saved.notes.feature_names or last.features.names, last.features.n_inputs)
    trace = Trace(n_inputs)
    with _quietly():
        steps = _compiled(fitted, names, last, trace, Holder.ARRAY if names is None else Holder.FRAME)
        clues = DtypeClues(tuple(trace.evidence), splits_of(estimator))
        if names is None and not steps.coded and not last.features.categories:
            # Many steps take no sparse matrix. Such rows are then refused as they come.
            with suppress(ValueError, TypeError):
                trace.checked.clear()
                sparse = _compiled(fitted, names, last, trace, Holder.SPARSE)
                steps = replace(steps, promotions=sparse.promotions, sparse_recipes=sparse.recipes)
    return steps, names, clues


def _traced(fitted: list[Named], last: LastStep | None, sample: Any) -> Any:
    if find_spec("pandas") is None:
        raise UnsupportedModelError("its steps must be traced, which needs pandas: install that")
    from filbert.readers.scikit_learn.tracing.pipeline import traced_steps

    return traced_steps(fitted, last, sample, getattr(next(_firsts(fitted[0][1]), None), "feature_names_in_", None))


def _blockers(fitted: list[Named], sample: Any) -> str:
    """Those of the earlier steps, to tell beside the last one's."""
    try:
        _traced(fitted, None, sample) if fitted and sample is not None else None
    except FilbertError as error:
        return f"\nBesides, {error}"
    return ""


def _without_sample(fitted: list[Named], error: UnsupportedModelError) -> str:
    others = [name for path, step in fitted for name in unknown_steps(step, path) if not str(error).startswith(name)]
    rest = f" Nor is {', or '.join(others)}." if others else ""
    return f"{error}.{rest} With a sample of the training rows (sample=, or --sample), filbert can trace such steps"


def _flattened(pipeline: Any, path: str) -> tuple[list[Named], Named]:
    """The steps that transform, and the estimator, however many pipelines it is the last step of."""
    check_not_changed(pipeline, f"step {path!r}" if path else "it")
    name, last = pipeline.steps[-1]
    fitted, name = list(active_steps(pipeline, pipeline.steps[:-1], path)), f"{path}__{name}" if path else name
    if isinstance(last, str | None):
        raise UnsupportedModelError(f"its last step, {name!r}, is not an estimator")
    more, estimator = _flattened(last, name) if is_pipeline(last) else ([], (name, last))
    return fitted + more, estimator


def _inputs(fitted: list[Named], names: tuple[str, ...] | None, n_features: int) -> tuple[int, tuple[str, ...] | None]:
    """As the first step that kept count saw them. One that did not changes neither their number nor their names."""
    for step in (one for _, outer in fitted for one in _firsts(outer)):
        if (count := getattr(step, "n_features_in_", None)) is not None:
            own = getattr(step, "feature_names_in_", None)
            return int(count), None if own is None else tuple(map(str, own))
    return n_features, names


def _firsts(step: Any) -> Iterator[Any]:
    """The steps within a step that may be given its input."""
    match kind_of(step):
        case "Pipeline":
            inner = [one for _, one in active_steps(step, step.steps)]
        case "FeatureUnion":
            inner = [one for _, one in step.transformer_list if not isinstance(one, str | None)]
        case "FrozenEstimator":
            inner = [step.estimator]
        case _:
            yield step
            return
    for one in inner:
        yield from _firsts(one)


@contextmanager
def _quietly() -> Iterator[None]:
    """The steps are asked about unseen categories and extreme numbers, which they warn of."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        yield


def _compiled(
    fitted: list[Named], names: tuple[str, ...] | None, last: LastStep, trace: Trace, holder: Holder
) -> Steps:
    sheet = through_all(fitted, Sheet([TracedColumn(place, place) for place in range(trace.n_inputs)], holder), trace)
    if len(sheet.columns) != last.features.n_inputs:
        raise ModelError(f"{last.name} takes {last.features.n_inputs} columns, but its steps give {len(sheet.columns)}")
    if is_a(fitted[-1][1], "RFE") and sheet.holder is not Holder.FRAME and last.was_fitted_on_categories:
        raise UnsupportedModelError(f"{last.name} was fitted on pandas categories, so RFE needs columns named by text")
    columns = {feature: sheet.columns[feature] for feature in last.needed}
    coders = {
        feature: coder for feature, coder in last.coders(sheet, names, trace.n_inputs).items() if feature in columns
    }
    hashed = {feature: coder for feature, coder in coders.items() if coder.is_open and columns[feature].is_raw}
    for feature in coders.keys() - hashed.keys():
        columns[feature] = last.encoded(columns[feature], coders[feature])
        trace.checked.append(columns[feature])
    coding = Coding(columns, trace.checked, hashed)
    encoded = {column.input for column in trace.checked if any(isinstance(one, Encode) for one in column.valuewise)}
    needed = tuple(sorted(encoded.union(column.input for column in columns.values())))
    recipes = {feature: coding.recipe(columns[feature]) for feature in last.used}
    steps = Steps(trace.n_inputs, needed, dict(sorted(coding.coded.items())), tuple(trace.promotions), recipes)
    spare = {sheet.columns[at].input for at in last.features.spare_categories if sheet.columns[at].is_raw} - {*needed}
    steps = replace(steps, spare_categories=tuple(sorted(spare)), refuse_none=coding.refuse_none)
    checked = [coding.recipe(column) for column in trace.checked if coding.can_follow(column)]
    Probe(steps, [*checked, *recipes.values()], coders, len(sheet.columns), coding.objects).check(
        fitted, names, holder is Holder.SPARSE
    )

    endings = {feature: last.ending(feature, recipe.operations, sheet, trace) for feature, recipe in recipes.items()}
    reading = [Operation("round", dtype=trace.fixed(np.float32))] * last.features.reading.float32
    surveyor = Surveyor(trace.n_inputs, tuple(trace.promotions))
    for feature, operations in endings.items():
        measured = surveyor.measured(operations + reading, last.thresholds(feature))[: len(operations)]
        recipes[feature] = Recipe(recipes[feature].input, tuple(measured))
    return replace(steps, promotions=tuple(trace.promotions), recipes=recipes)
