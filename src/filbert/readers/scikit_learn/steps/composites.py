"""Follows columns through any step: the ones that hold other steps here, and the rest by their own modules."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from filbert.errors import ModelError, UnsupportedModelError
from filbert.model.steps.operations import Operation
from filbert.readers.estimators import installed_release
from filbert.readers.scikit_learn.steps import encoders, imputers
from filbert.readers.scikit_learn.steps.clues import clues_in
from filbert.readers.scikit_learn.steps.columns import (
    Holder,
    Sheet,
    Trace,
    as_sparse,
    bare,
    dense_holder,
    from_array,
    holder_after,
)
from filbert.readers.scikit_learn.steps.numeric import NUMERIC_STEPS

Named = tuple[str, Any]
_OWN_PACKAGES = ("sklearn.", "imblearn.", "feature_engine.pipeline.")
_FREE_TO_OVERRIDE = ("_get_support_mask", "_more_tags", "_fit", "_validate_params", "_check_params")


def through(step: Any, sheet: Sheet, path: str, trace: Trace) -> Sheet:
    """`path` names the step as `set_params` does."""
    if is_idle(step):
        return sheet
    kind, name = kind_of(step), f"step {path!r} ({type(step).__name__})"
    if kind == "FrozenEstimator":
        return through(step.estimator, sheet, path, trace)
    if kind not in _STEPS and kind not in _COMPOSITES:
        raise UnsupportedModelError(f"{name} is not supported without a sample")
    check_not_changed(step, name)
    if kind in _COMPOSITES:
        return _COMPOSITES[kind](step, sheet, path, trace)
    if kind not in ("FunctionTransformer", "Binarizer"):
        _check_fitted(step, name)
    if (n_fitted := getattr(step, "n_features_in_", len(sheet.columns))) != len(sheet.columns):
        raise ModelError(f"{name} was fitted on {n_fitted} columns, but the steps before it give {len(sheet.columns)}")
    made = _STEPS[kind](step, sheet, name, trace)
    trace.evidence += clues_in(step, kind, sheet, made)
    return made


def unknown_steps(step: Any, path: str) -> Iterator[str]:
    """The names of those within it that have no recipes."""
    kind = kind_of(step)
    if kind in _COMPOSITES:
        parts = getattr(step, "transformers_", None) or getattr(step, "transformer_list", None)
        for name, inner, *_ in parts or active_steps(step, getattr(step, "steps", ())):
            yield from () if isinstance(inner, str | None) else unknown_steps(inner, f"{path}__{name}")
    elif kind is None or not isinstance(getattr(step, "func", None), np.ufunc | None):
        yield f"step {path!r} ({type(step).__name__})"


def is_idle(step: Any) -> bool:
    return step is None or (isinstance(step, str) and step == "passthrough")


def kind_of(step: Any) -> str | None:
    """The nearest of scikit-learn's classes that filbert knows, unless a nearer one transforms in its own way."""
    for kind in type(step).__mro__:
        if kind.__module__.startswith(_OWN_PACKAGES):
            if kind.__name__ in (*_STEPS, *_COMPOSITES, "FrozenEstimator"):
                return kind.__name__
            if "transform" in vars(kind):
                break
    return None


def check_not_changed(step: Any, name: str) -> None:
    """A subclass's own way of transforming is code, which no model file holds."""
    classes = type(step).__mro__
    own = next(kind for kind in classes if kind.__module__.startswith(_OWN_PACKAGES))
    for attribute, value in (pair for one in (step, *classes[: classes.index(own)]) for pair in vars(one).items()):
        is_private = attribute.startswith("_") and not attribute.startswith("__") and attribute not in _FREE_TO_OVERRIDE
        matters = is_private or attribute in (
            "transform",
            "get_support",
            "predict",
            "predict_proba",
            "decision_function",
        )
        if matters and hasattr(own, attribute) and (callable(value) or hasattr(value, "__get__")):
            raise UnsupportedModelError(f"{name} overrides {own.__name__}'s {attribute}, so it cannot be reproduced")


def _check_fitted(step: Any, name: str) -> None:
    from sklearn.exceptions import NotFittedError
    from sklearn.utils.validation import check_is_fitted

    try:
        check_is_fitted(step)
    except NotFittedError:
        raise ModelError(f"{name} is not fitted") from None


def active_steps(pipeline: Any, steps: Iterable[Named], path: str = "") -> Iterator[Named]:
    """Those of a pipeline's steps that do something at prediction, by their paths."""
    skips_samplers = any(kind.__module__.startswith("imblearn.") for kind in type(pipeline).__mro__)
    for name, step in steps:
        if not (is_idle(step) or (skips_samplers and hasattr(step, "fit_resample"))):
            yield f"{path}__{name}" if path else name, step


def through_all(steps: Iterable[Named], sheet: Sheet, trace: Trace) -> Sheet:
    for path, step in steps:
        sheet = through(step, sheet, path, trace)
    return sheet


def _pipeline(pipeline: Any, sheet: Sheet, path: str, trace: Trace) -> Sheet:
    return through_all(active_steps(pipeline, pipeline.steps, path), sheet, trace)


def _column_transformer(step: Any, sheet: Sheet, path: str, trace: Trace) -> Sheet:
    _check_fitted(step, f"step {path!r} (ColumnTransformer)")
    parts = []
    for name, transformer, _ in step.transformers_:
        if len(places := step._transformer_to_input_indices[name]):
            parts.append((name, transformer, Sheet([sheet.columns[place] for place in places], sheet.holder)))
    return _stacked(step, _branches(step, parts, path, trace), step.sparse_output_, trace)


def _feature_union(step: Any, sheet: Sheet, path: str, trace: Trace) -> Sheet:
    blocks = _branches(step, [(name, transformer, sheet) for name, transformer in step.transformer_list], path, trace)
    return _stacked(step, blocks, any(block.holder is Holder.SPARSE for block in blocks), trace)


def _branches(step: Any, parts: list[tuple[str, Any, Sheet]], path: str, trace: Trace) -> list[Sheet]:
    parts = [part for part in parts if not (isinstance(part[1], str) and part[1] == "drop")]
    readers = Counter(column for _, _, sheet in parts for column in sheet.columns)
    blocks = []
    for name, transformer, sheet in parts:
        branch, weight = f"{path}__{name}", (step.transformer_weights or {}).get(name)
        block = through(transformer, sheet, branch, trace)
        if _works_in_place(transformer) and any(readers[column] > 1 for column in sheet.columns):
            raise UnsupportedModelError(f"step {branch!r} has copy=False, so it may change what another branch reads")
        blocks.append(block if weight is None else _weighted(block, weight, f"the weight of {branch!r}", trace))
    return blocks


def _works_in_place(step: Any) -> bool:
    parameters = {} if is_idle(step) else step.get_params()
    return any(name.rpartition("__")[2] == "copy" and not value for name, value in parameters.items())


def _weighted(sheet: Sheet, weight: Any, name: str, trace: Trace) -> Sheet:
    if np.ndim(weight):
        raise UnsupportedModelError(f"{name} is not a number")
    widens = sheet.holder is not Holder.FRAME and (np.ones(1, np.float32) * weight).dtype != np.float32
    rule, columns = "no boolean" if isinstance(weight, int | np.integer) else "float", []
    for column in sheet.columns:
        dtype = None if widens else trace.promoted(rule, [column.dtype])
        product = Operation("multiply", (float(weight),), (), dtype, True, sheet.holder is Holder.SPARSE, name)
        columns.append(column.then(product).typed(dtype))
    return Sheet(columns, sheet.holder)


def _stacked(step: Any, blocks: list[Sheet], is_sparse: bool, trace: Trace) -> Sheet:
    if not is_sparse and dense_holder(step) is Holder.FRAME and all(block.holder is Holder.FRAME for block in blocks):
        return Sheet([column for block in blocks for column in block.columns], Holder.FRAME)
    columns, dtypes = [], []
    for block in blocks:
        is_frame = block.holder is Holder.FRAME
        dtypes.append(trace.joint("number" if is_sparse else "frame as array" if is_frame else "common", block))
        columns += as_sparse(block.columns) if is_sparse and block.holder is not Holder.SPARSE else block.columns
    dtype = trace.promoted("common", dtypes)
    return from_array([column.typed(dtype) for column in columns], Holder.SPARSE if is_sparse else dense_holder(step))


def _selector(step: Any, sheet: Sheet, name: str, trace: Trace) -> Sheet:
    holder, kept = holder_after(step, sheet), np.flatnonzero(step.get_support())
    keeps_frame = holder is Holder.FRAME and sheet.holder is Holder.FRAME
    # Before that release, a frame that stays one goes through unchecked.
    if not keeps_frame or installed_release("sklearn") >= (1, 10):
        try:
            bare(step).transform(np.full((1, len(sheet.columns)), np.nan))
        except ValueError:
            sheet = trace.refusing(sheet, name, "infinite", "missing")
    if keeps_frame:
        return Sheet([sheet.columns[place] for place in kept], holder)
    dtype = trace.joint("common", sheet)
    return from_array([sheet.columns[place].typed(dtype) for place in kept], holder)


Through = Callable[[Any, Sheet, str, Trace], Sheet]
_COMPOSITES: dict[str, Through] = {
    "Pipeline": _pipeline,
    "ColumnTransformer": _column_transformer,
    "FeatureUnion": _feature_union,
}
_STEPS: dict[str, Through] = {
    **NUMERIC_STEPS,
    "SimpleImputer": imputers.through_imputer,
    "MissingIndicator": imputers.through_indicator,
    "OneHotEncoder": encoders.through_one_hot,
    "OrdinalEncoder": encoders.through_ordinal,
    "TargetEncoder": encoders.through_target,
    "SelectorMixin": _selector,
}
