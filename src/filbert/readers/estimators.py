"""What is asked of any library's fitted object before it is read."""

import re
import sys
from typing import Any

from filbert.errors import ModelError, UnsupportedModelError

OLDEST = {
    "xgboost": ("XGBoost", (1, 6), "; or save the model with save_model and load the file"),
    "lightgbm": ("LightGBM", (3, 3), "; or save the model with save_model and load the file"),
    "catboost": ("CatBoost", (1, 2), '; or save the model with save_model(path, format="json") and load the file'),
    "sklearn": ("scikit-learn", (1, 3), ""),
}
"""The oldest release of each library whose objects are read, and what else to try. Files have no such limit."""


def installed_release(package: str) -> tuple[int, ...]:
    """Of a library whose object is at hand, and which is therefore imported."""
    return tuple(map(int, re.findall(r"\d+", sys.modules[package].__version__)[:2]))


def check_release(package: str) -> None:
    library, oldest, other_way = OLDEST[package]
    if installed_release(package) < oldest:
        raise UnsupportedModelError(
            f"{library} {sys.modules[package].__version__} is installed, and its objects load only from "
            f"{'.'.join(map(str, oldest))} on: upgrade it{other_way}"
        )


def check_not_overridden(source: Any, package: str, library: str) -> None:
    """A subclass's own way of answering is code, which no model file holds."""
    for method in ("predict", "predict_proba", "decision_function", "score_samples"):
        owners = [kind.__module__.partition(".")[0] for kind in type(source).__mro__ if method in vars(kind)]
        if owners and owners[0] != package:
            raise UnsupportedModelError(f"it overrides {library}'s {method}, so its answers cannot be reproduced")


def is_a(source: Any, class_name: str) -> bool:
    return any(kind.__name__ == class_name for kind in type(source).__mro__)


def check_fitted(source: Any, base_class: str, own_test: str) -> None:
    if not is_a(source, base_class):
        raise UnsupportedModelError("it is neither a booster nor an estimator")
    if not getattr(source, own_test)():
        raise ModelError("it is not fitted")
