"""A fitted XGBoost object, as its own model file and Notes."""

import json
import math
from dataclasses import replace
from typing import Any

import numpy as np

from filbert.errors import ModelError
from filbert.model import Task
from filbert.readers.estimators import check_fitted, check_not_overridden, installed_release, is_a
from filbert.readers.notes import Notes, Saved


def capture(source: Any) -> Saved:
    check_not_overridden(source, "xgboost", "XGBoost")
    if is_a(source, "Booster"):
        return Saved("xgboost_ubj", _model_file(source))
    check_fitted(source, "XGBModel", "__sklearn_is_fitted__")
    booster = source.get_booster()
    data = _model_file(booster)
    learner = json.loads(booster.save_config())["learner"]
    objective, sizes = learner["objective"]["name"], learner["learner_model_param"]
    notes = Notes(
        iteration_limit=None if booster.attr("best_iteration") is None else "best",
        missing_value=None if source.missing is None or math.isnan(source.missing) else float(source.missing),
    )
    # An estimator's kind, not its objective, decides whether it answers with labels, and of which dtype.
    if objective == "multi:softmax":
        notes = replace(notes, classes=(np.arange(int(sizes["num_class"]), dtype=np.int32),))
    elif not is_a(source, "XGBClassifier"):
        if objective.startswith(("binary:", "multi:")):
            notes = replace(notes, task=Task.REGRESSION)
    elif int(sizes["num_class"]) > 1:
        if not objective.startswith("multi:"):
            notes = replace(notes, task=Task.MULTICLASS)
    elif (n_targets := int(sizes["num_target"])) > 1:
        notes = replace(notes, task=Task.BINARY, classes=(np.arange(2.0),) * n_targets)
    elif not objective.startswith("binary:"):
        notes = replace(notes, task=Task.BINARY)
    if hasattr(source, "_le") and notes.classes is None and installed_release("xgboost") < (2, 0):
        # Release 1.x decodes the labels of a model that was trained with its label encoder.
        notes = replace(notes, classes=(np.array(source._le.classes_),))
    return Saved("xgboost_ubj", data, notes)


def _model_file(booster: Any) -> bytes:
    try:
        return bytes(booster.save_raw("ubj"))
    except ValueError as error:
        raise ModelError(f"XGBoost cannot save it: {str(error).splitlines()[0]}") from error
