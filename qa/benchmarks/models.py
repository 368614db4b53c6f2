"""The benchmark's models. Each is trained once, on data that scikit-learn ships or generates, and then cached."""

from pathlib import Path

import catboost
import joblib
import lightgbm
import numpy as np
import xgboost
from sklearn import datasets
from sklearn.ensemble import RandomForestClassifier

CACHE = Path(__file__).parents[2] / ".benchmark_cache"
TRAINING_ROWS, TIMED_ROWS = 8000, 16384


def _split(rows, target):
    rows = rows.astype(np.float32)
    return rows[:TRAINING_ROWS], target[:TRAINING_ROWS], rows[TRAINING_ROWS:]


def two_classes(n_features):
    """A fifth of the labels are random, so that trees keep growing as they do on real data."""
    size, informative = TRAINING_ROWS + TIMED_ROWS, n_features // 2
    return _split(
        *datasets.make_classification(size, n_features, n_informative=informative, flip_y=0.2, random_state=0)
    )


def digits():
    """The UCI optical digits, by E. Alpaydin and C. Kaynak. Timed on blends of two, since there are few."""
    rows, labels = datasets.load_digits(return_X_y=True)
    first, second = np.random.default_rng(0).integers(len(rows), size=(2, TIMED_ROWS))
    return rows, labels, (0.8 * rows[first] + 0.2 * rows[second]).astype(np.float32)


def few_features():
    return _split(*datasets.make_friedman1(TRAINING_ROWS + TIMED_ROWS, 5, noise=1, random_state=0))


def claim_counts():
    """Twelve numbers and, first, three categories of 6, 22 and 60 levels."""
    rng = np.random.default_rng(0)
    numbers, signal = datasets.make_friedman1(TRAINING_ROWS + TIMED_ROWS, 12, random_state=0)
    codes = rng.integers([6, 22, 60], size=(len(numbers), 3))
    risk = signal / 10 + rng.normal(0, 0.3, (3, 60))[np.arange(3), codes].sum(axis=1)
    return _split(np.hstack([codes, numbers]), rng.poisson(np.exp(risk - 1)))


def _xgboost(rounds, depth):
    return xgboost.XGBClassifier(n_estimators=rounds, max_depth=depth, learning_rate=0.03)


def _catboost(rounds, depth):
    return catboost.CatBoostClassifier(rounds, depth=depth, verbose=0, allow_writing_files=False)


MODELS = {
    "LightGBM 100 x 31 leaves": (lambda: two_classes(28), lightgbm.LGBMClassifier(verbose=-1), {}),
    "XGBoost 500 x depth 6": (lambda: two_classes(28), _xgboost(500, 6), {}),
    "XGBoost 500 x depth 10": (lambda: two_classes(28), _xgboost(500, 10), {}),
    "LightGBM 500 x 255 leaves": (
        lambda: two_classes(28),
        lightgbm.LGBMClassifier(n_estimators=500, num_leaves=255, min_child_samples=5, learning_rate=0.03, verbose=-1),
        {},
    ),
    "XGBoost 500 x depth 7, 500 features": (lambda: two_classes(500), _xgboost(500, 7), {}),
    "XGBoost 1,000 x depth 6, 10 classes": (digits, _xgboost(100, 6), {}),
    "CatBoost 1,000 x depth 6": (lambda: two_classes(28), _catboost(1000, 6), {}),
    "CatBoost 300 x depth 10": (lambda: two_classes(28), _catboost(300, 10), {}),
    "Random forest, 100 full trees": (lambda: two_classes(28), RandomForestClassifier(random_state=0), {}),
    "LightGBM regressor, 5 features": (few_features, lightgbm.LGBMRegressor(verbose=-1), {}),
    "LightGBM 1,000 x 31, categories": (
        claim_counts,
        lightgbm.LGBMRegressor(n_estimators=1000, objective="poisson", learning_rate=0.02, verbose=-1),
        {"categorical_feature": [0, 1, 2]},
    ),
}
TYPICAL = "XGBoost 500 x depth 6"


@joblib.Memory(CACHE, verbose=0).cache
def fitted(estimator, rows, target, options):
    return estimator.fit(rows, target, **options)


def trained(name):
    """The fitted estimator, and float32 rows that it has not seen."""
    dataset, estimator, options = MODELS[name]
    rows, target, unseen = dataset()
    return fitted(type(estimator)(**estimator.get_params()), rows, target, options), np.ascontiguousarray(unseen)
