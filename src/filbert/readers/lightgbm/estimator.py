"""A fitted LightGBM object, as its own model file and Notes."""

from dataclasses import replace
from typing import Any

import numpy as np

from filbert.errors import UnsupportedModelError
from filbert.model import Task
from filbert.readers.estimators import check_fitted, check_not_overridden, is_a
from filbert.readers.notes import Notes, Saved


def capture(source: Any) -> Saved:
    check_not_overridden(source, "lightgbm", "LightGBM")
    booster, notes = source, Notes()
    if not is_a(source, "Booster"):
        check_fitted(source, "LGBMModel", "__sklearn_is_fitted__")
        if source.get_params().get("pred_early_stop"):
            raise UnsupportedModelError("pred_early_stop is not supported")
        booster = source.booster_
        # With an objective of its own, even a classifier answers with raw scores.
        if is_a(source, "LGBMClassifier") and not callable(source.objective_):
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
