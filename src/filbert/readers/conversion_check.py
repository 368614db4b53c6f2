"""Holds a captured object, as a whole, to its own answers: on the caller's sample, or else on made-up rows.

Any release of scikit-learn may change how a wrapper combines its parts, and no attribute would show it.
"""

import sys
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from filbert.errors import ConfigError, InputError, UnsupportedModelError
from filbert.inputs import read_rows
from filbert.model import Model
from filbert.model.forests import forests_in
from filbert.model.untyped_rows import untyped
from filbert.readers.estimators import is_a
from filbert.readers.sample import forms_of_columns, forms_of_sample, traced_forms
from filbert.readers.scikit_learn.wrappers.made_up_inputs import made_up_columns

_TOLERANCE = 1e-5
"""Of the largest answer. That is more than sums in float32 are off by, and far less than a wrong leaf."""


class _Untaken(Exception):
    """One of the two does not take the rows in that form."""


def vet(source: Any, model: Model, sample: Any) -> None:
    if sample is None:
        forms, models = forms_of_columns(made_up_columns(model), model.features), [model]
    else:
        is_traced = any(forest.features.formulas for forest in forests_in(model))
        forms = (traced_forms if is_traced else forms_of_sample)(sample, model.features)
        models = [model] if model.features.unknown_dtypes else [model, untyped(model)]
    try:
        with _plainly():
            fault = _first_fault(source, models, forms)
    except _Untaken as error:
        if sample is not None:
            raise ConfigError(f"it cannot be checked on the sample: {error}") from None
        raise UnsupportedModelError(
            f"it cannot be checked on made-up rows: {error}. Give a sample of the rows that it was trained on"
        ) from None
    if fault is not None:
        rows = "made-up rows" if sample is None else "the sample"
        raise UnsupportedModelError(
            f"{type(source).__name__}'s {fault[0]} does not give what filbert computes for {rows} ({fault[1]}), "
            "so it cannot be reproduced"
        )


def check_readable(model: Model, sample: Any) -> None:
    """Before any dtype is settled, so that none can be in the way."""
    try:
        for forest in forests_in(model):
            deque(read_rows(sample, forest).blocks, 0)
    except InputError as error:
        raise ConfigError(f"it cannot read the sample: {error}") from None


def _first_fault(source: Any, models: list[Model], forms: Iterable[tuple[Any, bool]]) -> tuple[str, str] | None:
    """A method and how it differs. Where the form of training is a guess, it is enough that one form agrees."""
    # Alone among the readers' work, this takes an engine. It is never reached from a model file.
    from filbert.forest import Forest

    forests, fault, refusals = [Forest(model, "numpy") for model in models], None, []
    for rows, is_final in forms:
        if fault is not None and isinstance(rows, np.ndarray):
            break
        try:
            found = next(_differences(source, forests, rows), None)
        except _Untaken as error:
            refusals.append(error)
            continue
        if found is None or is_final:
            return found
        fault = fault or found
    if fault is None:
        raise refusals[0]
    return fault


def _differences(source: Any, forests: list[Any], rows: Any) -> Iterator[tuple[str, str]]:
    for own_name, name, method in _methods(source, forests[0].model):
        try:
            # A step with copy=False changes its input.
            theirs = method(rows.clone() if hasattr(rows, "clone") else rows.copy())
        except Exception as error:  # Each library has errors of its own.
            raise _Untaken(f"its own {name} raises {type(error).__name__}: {error!s:.300}") from None
        for forest in forests:
            try:
                ours = getattr(forest, own_name)(rows)
            except InputError as error:
                raise _Untaken(str(error)) from None
            if len(wrong := _differing_rows(ours, theirs, n_rows := np.shape(rows)[0])):
                yield name, f"{len(wrong):,} of {n_rows:,} differ, first row {wrong[0]}"


def _methods(source: Any, model: Model) -> list[tuple[str, str, Callable[[Any], Any]]]:
    """A Forest's method, and the name and the way to call the source's own."""
    if is_a(source, "Booster") and hasattr(source, "inplace_predict"):
        matrix = sys.modules["xgboost"].DMatrix
        return [("predict_margin", "predict", lambda X: source.predict(matrix(X, enable_categorical=True), True))]
    if hasattr(source, "serialize_bytes"):
        predict = sys.modules["treelite"].gtil.predict
        return [("predict_margin", "predict", lambda X: predict(source, np.asarray(X), pred_margin=True))]
    if model.answers.isolation:
        return [(name, name, getattr(source, name)) for name in ("score_samples", "predict")]
    if not (model.answers.is_classifier and model.answers.has_probabilities):
        return [("predict", "predict", source.predict)]
    if hasattr(source, "predict_proba"):
        return [(name, name, getattr(source, name)) for name in ("predict_proba", "predict")]
    # A booster gives values and no labels.
    return [("predict_value", "predict", source.predict)]


def _differing_rows(ours: Any, theirs: Any, n_rows: int) -> Any:
    if isinstance(ours, np.ndarray) and ours.dtype.kind == "i" and np.shape(theirs) == (*ours.shape, 2):
        # XGBoost takes a softmax of two classes for two labels, and marks the likelier.
        theirs = theirs[:, 1]
    ours, theirs = (np.asarray(np.hstack(each) if isinstance(each, list) else each) for each in (ours, theirs))
    if ours.size != theirs.size:
        return np.arange(n_rows)
    ours, theirs = ours.reshape(n_rows, -1), theirs.reshape(n_rows, -1)
    if ours.dtype.kind != "f" or theirs.dtype.kind != "f":
        return np.flatnonzero((ours.astype(object) != theirs.astype(object)).any(axis=1))
    scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
    return np.flatnonzero(~np.isclose(ours, theirs, rtol=0, atol=_TOLERANCE * scale, equal_nan=True).all(axis=1))


@contextmanager
def _plainly() -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        stack.enter_context(np.errstate(all="ignore"))
        warnings.simplefilter("ignore")
        if joblib := sys.modules.get("joblib"):
            # With one job, trees are added in order and no process is started.
            stack.enter_context(joblib.parallel_backend("sequential"))
        yield
