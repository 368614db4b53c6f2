"""One recipe per example model. Its config is `configs/NAME.pbtxt`."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import treelite
import xgboost
from sklearn import datasets
from sklearn.ensemble import RandomForestClassifier

PAYMENT_CATEGORIES = (1, 4)
SEEDED = {"random_state": 0, "n_jobs": 1}
QUIET = {**SEEDED, "verbose": -1}


@dataclass(frozen=True)
class Recipe:
    data: Callable[..., tuple[np.ndarray, np.ndarray]]
    estimator: Any
    file_name: str
    answers: dict[str, Callable[[Any, np.ndarray], np.ndarray]]
    """For each output tensor, how the fitted estimator computes it."""
    categorical: tuple[int, ...] = ()

    def dataset(self) -> tuple[np.ndarray, np.ndarray]:
        rows, targets = self.data(return_X_y=True)
        return np.ascontiguousarray(rows, np.float32), targets

    def train(self) -> Any:
        options = {"categorical_feature": list(self.categorical)} if self.categorical else {}
        return self.estimator.fit(*self.dataset(), **options)


def save_model(estimator: Any, path: Path) -> None:
    """Write the file as FIL's users do, with the training library or Treelite."""
    if isinstance(estimator, xgboost.XGBModel):
        estimator.save_model(path)
    elif isinstance(estimator, lightgbm.LGBMModel):
        estimator.booster_.save_model(path)
    else:
        treelite.sklearn.import_model(estimator).serialize(path)


def make_payments(return_X_y: bool) -> tuple[np.ndarray, np.ndarray]:
    """Synthetic card payments: amount, merchant (a category), hour, account age, country (a category), distance."""
    random = np.random.default_rng(0)
    n = 4000
    amount, hour = random.lognormal(3, 1, n), random.uniform(0, 24, n)
    account_age, distance = random.exponential(700, n), random.exponential(40, n)
    merchant, country = random.integers(0, 60, n), random.integers(0, 8, n)
    risk = random.normal(0, 1.5, 60)[merchant] + random.normal(0, 1, 8)[country]
    risk += np.log(amount) - 3 + (hour < 5) - account_age / 700 + distance / 80
    rows = np.column_stack([amount, merchant, hour, account_age, country, distance])
    rows[random.random(rows.shape) < 0.05] = np.nan
    return rows, (risk + random.logistic(size=n) > 0.5).astype(int)


def probabilities(estimator: Any, rows: np.ndarray) -> np.ndarray:
    return estimator.predict_proba(rows)


def predictions(estimator: Any, rows: np.ndarray) -> np.ndarray:
    return estimator.predict(rows)[:, None]


def above_threshold(estimator: Any, rows: np.ndarray) -> np.ndarray:
    return estimator.predict_proba(rows)[:, 1:] > 0.4


def contributions(estimator: Any, rows: np.ndarray) -> np.ndarray:
    return estimator.get_booster().predict(xgboost.DMatrix(rows), pred_contribs=True)


EXAMPLES = {
    "xgboost_json": Recipe(
        datasets.load_breast_cancer,
        xgboost.XGBClassifier(n_estimators=100, max_depth=5, learning_rate=0.1, **SEEDED),
        "xgboost.json",
        {"output__0": probabilities},
    ),
    "xgboost_ubj": Recipe(
        datasets.load_digits,
        xgboost.XGBClassifier(n_estimators=20, max_depth=4, **SEEDED),
        "xgboost.ubj",
        {"output__0": predictions},
    ),
    "xgboost_shap": Recipe(
        datasets.load_wine,
        xgboost.XGBClassifier(n_estimators=30, max_depth=4, **SEEDED),
        "xgboost.json",
        {"output__0": probabilities, "treeshap_output": contributions},
    ),
    "lightgbm": Recipe(
        make_payments,
        lightgbm.LGBMClassifier(n_estimators=100, min_data_per_group=10, **QUIET),
        "model.txt",
        {"output__0": above_threshold},
        PAYMENT_CATEGORIES,
    ),
    "lightgbm_rf": Recipe(
        datasets.load_wine,
        lightgbm.LGBMClassifier(
            boosting_type="rf", n_estimators=40, subsample=0.7, subsample_freq=1, min_child_samples=5, **QUIET
        ),
        "model.txt",
        {"output__0": probabilities},
    ),
    "regression": Recipe(
        datasets.load_diabetes,
        xgboost.XGBRegressor(n_estimators=80, max_depth=4, learning_rate=0.05, **SEEDED),
        "xgboost.json",
        {"output__0": predictions},
    ),
    "sklearn": Recipe(
        datasets.load_breast_cancer,
        RandomForestClassifier(n_estimators=50, **SEEDED),
        "checkpoint.tl",
        {"output__0": probabilities},
    ),
    "minimal": Recipe(
        datasets.load_diabetes,
        lightgbm.LGBMRegressor(n_estimators=50, **QUIET),
        "model.txt",
        {"output__0": predictions},
    ),
}
