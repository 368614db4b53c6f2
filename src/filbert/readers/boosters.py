"""Fitted XGBoost, LightGBM and CatBoost objects, as their own model files and Notes."""

import json
import math
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from filbert.errors import ModelError, UnsupportedModelError
from filbert.model import Task
from filbert.readers.catboost_json import transforms_margins, with_width
from filbert.readers.checks import check_not_overridden
from filbert.readers.notes import Notes, Saved
from filbert.readers.releases import installed_release


def capture_xgboost(source: Any) -> Saved:
    check_not_overridden(source, "xgboost", "XGBoost")
    if _is_a(source, "Booster"):
        return Saved("xgboost_ubj", _xgboost_bytes(source))
    _check_fitted(source, "XGBModel", "__sklearn_is_fitted__")
    booster = source.get_booster()
    data = _xgboost_bytes(booster)
    learner = json.loads(booster.save_config())["learner"]
    objective, sizes = learner["objective"]["name"], learner["learner_model_param"]
    notes = Notes(
        iteration_limit=None if booster.attr("best_iteration") is None else "best",
        missing_value=None if source.missing is None or math.isnan(source.missing) else float(source.missing),
    )
    # An estimator's kind, not its objective, decides whether it answers with labels, and of which dtype.
    if objective == "multi:softmax":
        notes = replace(notes, classes=(np.arange(int(sizes["num_class"]), dtype=np.int32),))
    elif not _is_a(source, "XGBClassifier"):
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


def capture_lightgbm(source: Any) -> Saved:
    check_not_overridden(source, "lightgbm", "LightGBM")
    booster, notes = source, Notes()
    if not _is_a(source, "Booster"):
        _check_fitted(source, "LGBMModel", "__sklearn_is_fitted__")
        if source.get_params().get("pred_early_stop"):
            raise UnsupportedModelError("pred_early_stop is not supported")
        booster = source.booster_
        # With an objective of its own, even a classifier answers with raw scores.
        if _is_a(source, "LGBMClassifier") and not callable(source.objective_):
            if len(source.classes_) < 2:
                raise UnsupportedModelError("it was fitted on a single class")
            task = Task.BINARY if booster.num_model_per_iteration() == 1 else Task.MULTICLASS
            notes = Notes(task=task, classes=(np.array(source.classes_),))
        elif str(source.objective_).lower().startswith(("binary", "multiclass", "softmax", "ova", "ovr")):
            notes = Notes(task=Task.REGRESSION)
    if booster.best_iteration > 0:
        best_rounds = min(booster.best_iteration, booster.current_iteration())
        notes = replace(notes, best_rounds=best_rounds, iteration_limit="best")
    return Saved("lightgbm", booster.model_to_string(num_iteration=-1).encode(), notes)


def capture_catboost(source: Any) -> Saved:
    check_not_overridden(source, "catboost", "CatBoost")
    _check_fitted(source, "CatBoost", "is_fitted")
    for kind, features in (
        ("text", source.get_text_feature_indices()),
        ("embedding", source.get_embedding_feature_indices()),
    ):
        if features:
            raise UnsupportedModelError(f"CatBoost's {kind} features are not supported")
    is_classifier = _is_a(source, "CatBoostClassifier")
    if is_classifier and not isinstance(source.get_params().get("loss_function", ""), str) and not len(source.classes_):
        raise UnsupportedModelError("with this custom loss and eval_metric, CatBoost has kept no classes")
    data = _catboost_bytes(source)
    # A sum of models has no such attribute.
    if len(source.feature_names_) < (n_features := getattr(source, "n_features_in_", None) or 0):
        data = with_width(data, n_features)
    if is_classifier or (_is_a(source, "CatBoostRegressor") and not _skips_its_link(source)):
        return Saved("catboost_json", data)
    # The plain CatBoost class and the ranker answer with raw scores, whatever the loss.
    return Saved("catboost_json", data, Notes(task=Task.REGRESSION, answers_margins=True))


def _skips_its_link(regressor: Any) -> bool:
    """A CatBoostRegressor goes by its own parameters, which lack the model's loss after `sum_models`."""
    is_raw = regressor._get_default_prediction_type() == "RawFormulaVal"
    return is_raw and transforms_margins(dict(regressor.get_metadata()))


def _catboost_bytes(source: Any) -> bytes:
    from catboost import CatBoostError

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.json"
        try:
            source.save_model(str(path), format="json")
        except CatBoostError as error:
            raise UnsupportedModelError(f"CatBoost cannot save it as JSON: {str(error).splitlines()[0]}") from error
        return path.read_bytes()


def _xgboost_bytes(booster: Any) -> bytes:
    try:
        return bytes(booster.save_raw("ubj"))
    except ValueError as error:
        raise ModelError(f"XGBoost cannot save it: {str(error).splitlines()[0]}") from error


def _is_a(source: Any, class_name: str) -> bool:
    return any(kind.__name__ == class_name for kind in type(source).__mro__)


def _check_fitted(source: Any, base_class: str, own_test: str) -> None:
    if not _is_a(source, base_class):
        raise UnsupportedModelError("it is neither a booster nor an estimator")
    if not getattr(source, own_test)():
        raise ModelError("it is not fitted")
