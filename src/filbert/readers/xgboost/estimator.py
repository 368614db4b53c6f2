"""What an XGBoost estimator adds to its Booster, be it a fitted object or the one that saved a file."""

import json
import math
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from filbert.errors import ModelError
from filbert.model import Task
from filbert.readers.estimators import check_fitted, check_not_overridden, installed_release, is_a
from filbert.readers.notes import Notes, Saved
from filbert.readers.xgboost import ubjson
from filbert.readers.xgboost.document import (
    ESTIMATOR_KEY,
    Document,
    estimator_state,
    json_document,
    model_in,
    read_document,
)
from filbert.readers.xgboost.legacy import legacy_document

_DOCUMENTS = {"xgboost": legacy_document, "xgboost_json": json_document, "xgboost_ubj": ubjson.loads}
_SETTLED = Notes(library="XGBoost")
"""Notes that are stored even if options undo the rest of them. With no sidecar, the file would be its estimator's."""


def capture(source: Any) -> Saved:
    check_not_overridden(source, "xgboost", "XGBoost")
    if is_a(source, "Booster"):
        return Saved("xgboost_ubj", _model_file(source), _SETTLED if source.attr(ESTIMATOR_KEY) else Notes())
    check_fitted(source, "XGBModel", "__sklearn_is_fitted__")
    booster = source.get_booster()
    data = _model_file(booster)
    notes = replace(
        _kind(json.loads(booster.save_config())["learner"], is_a(source, "XGBClassifier")),
        iteration_limit=None if booster.attr("best_iteration") is None else "best",
        missing_value=_missing_value(source.missing),
    )
    if hasattr(source, "_le") and notes.classes is None and installed_release("xgboost") < (2, 0):
        # Release 1.x decodes the labels of a model that was trained with its label encoder.
        notes = replace(notes, classes=(np.array(source._le.classes_),))
    return Saved("xgboost_ubj", data, notes)


def as_reloaded(saved: Saved) -> Saved:
    """A file with no sidecar, with the Notes of the estimator that saved it, if one did."""
    if saved.model_type not in _DOCUMENTS or ESTIMATOR_KEY.encode() not in saved.data:
        return saved
    document = model_in(_DOCUMENTS[saved.model_type](saved.data))
    draft, learner = read_document(document), document["learner"]
    if (state := estimator_state(learner)) is None:
        return replace(saved, draft=draft)
    kind = str(state.get("_estimator_type") or state.get("type") or "").lower()
    notes = _kind(learner, kind.endswith("classifier")) if kind else Notes()
    if labels := state.get("_le", {}).get("classes_"):
        notes = Notes() if draft.answers.is_classifier else replace(notes, classes=(np.array(labels),))
    if draft.best_rounds is not None and (draft.round_ends is None or draft.best_rounds != len(draft.round_ends)):
        notes = replace(notes, iteration_limit="best")
    notes = replace(notes, missing_value=_missing_value(state.get("missing")))
    return replace(saved, notes=replace(notes, library=_SETTLED.library) if notes.to_store() else notes, draft=draft)


def _kind(learner: Document, is_classifier: bool) -> Notes:
    """An estimator's kind, not its objective, decides whether it answers with labels, and of which dtype."""
    objective, sizes = learner["objective"]["name"], learner["learner_model_param"]
    if objective == "multi:softmax":
        return Notes(classes=(np.arange(int(sizes["num_class"]), dtype=np.int32),))
    if not is_classifier:
        return Notes(task=Task.REGRESSION) if objective.startswith(("binary:", "multi:")) else Notes()
    if int(sizes["num_class"]) > 1:
        return Notes() if objective.startswith("multi:") else Notes(task=Task.MULTICLASS)
    if (n_targets := int(sizes.get("num_target", 1))) > 1:
        return Notes(task=Task.BINARY, classes=(np.arange(2.0),) * n_targets)
    return Notes() if objective.startswith("binary:") else Notes(task=Task.BINARY)


def _missing_value(value: Any) -> float | None:
    return float(value) if isinstance(value, Real) and not math.isnan(value) else None


def _model_file(booster: Any) -> bytes:
    try:
        return bytes(booster.save_raw("ubj"))
    except ValueError as error:
        raise ModelError(f"XGBoost cannot save it: {str(error).splitlines()[0]}") from error
