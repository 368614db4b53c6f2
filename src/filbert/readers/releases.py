"""The oldest release of each training library whose fitted objects are read. Files have no such limit."""

import re
import sys

from filbert.errors import UnsupportedModelError

OLDEST = {
    "xgboost": ("XGBoost", (1, 6), "; or save the model with save_model and load the file"),
    "lightgbm": ("LightGBM", (3, 3), "; or save the model with save_model and load the file"),
    "catboost": ("CatBoost", (1, 2), '; or save the model with save_model(path, format="json") and load the file'),
    "sklearn": ("scikit-learn", (1, 3), ""),
}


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
