"""Seeded random data and settings, for the combinations that the named cases do not list."""

import catboost
import lightgbm as lgb
import numpy as np
import pytest
import xgboost as xgb
from sklearn import ensemble

import filbert
from qa.support.cases import check_answers, of_catboost, of_lightgbm, of_scikit_learn, of_xgboost


def random_table(rng):
    """Columns of wildly different scales, with zeros and gaps. The first holds categories."""
    rows = rng.standard_normal((250, 5))
    rows[:, 0] = rng.integers(0, rng.integers(3, 40), len(rows))
    rows[rng.random(rows.shape) < rng.choice([0, 0.4], 5)] = 0
    target = np.sin(rows[:, 0] * 7) + np.sign(rows[:, 1]) + rows[:, 2] * rows[:, 3]
    rows[:, 1:] *= 10.0 ** rng.choice([-36, -8, 0, 0, 12], 4)
    rows[:, 4] += rng.choice([0, 1e7])
    rows[rng.random(rows.shape) < rng.choice([0, 0.15], 5)] = np.nan
    n_classes = rng.choice([0, 2, 3])
    return rows, np.argsort(np.argsort(target)) * n_classes // len(rows) if n_classes else target, n_classes > 0


def pick(rng, **choices):
    return {name: options[rng.integers(len(options))] for name, options in choices.items()}


def train_xgboost(rng, rows, target, classifies):
    settings = pick(
        rng,
        tree_method=["hist", "approx"],
        max_depth=[1, 4],
        gamma=[0, 2],
        num_parallel_tree=[1, 2],
        missing=[np.nan, 0.0],
        feature_types=[None, ["c", "q", "q", "q", "q"]],
        max_cat_to_onehot=[1, 50],
    )
    kind = xgb.XGBClassifier if classifies else xgb.XGBRegressor
    return of_xgboost.fitted(kind, target, rows, enable_categorical=True, **settings)


def train_lightgbm(rng, rows, target, classifies):
    settings = pick(
        rng,
        boosting_type=["gbdt", "dart", "rf"],
        zero_as_missing=[False, True],
        use_missing=[True, True, False],
        extra_trees=[False, True],
        max_bin=[7, 255],
        fit=[None, {"categorical_feature": [0]}],
    )
    kind = lgb.LGBMClassifier if classifies else lgb.LGBMRegressor
    small_leaves = {"min_child_samples": 3, "min_data_per_group": 3}
    return of_lightgbm.fitted(kind, target, rows, subsample=0.8, subsample_freq=1, **small_leaves, **settings)


def train_scikit_learn(rng, rows, target, classifies):
    family = rng.choice(["RandomForest", "ExtraTrees", "HistGradientBoosting"])
    if family == "HistGradientBoosting":
        settings = pick(rng, max_iter=[3], categorical_features=[None, [0]], max_bins=[50, 255])
    else:
        settings = pick(rng, n_estimators=[2, 4], max_leaf_nodes=[4, 20], bootstrap=[False, True])
    kind = getattr(ensemble, family + ("Classifier" if classifies else "Regressor"))
    return of_scikit_learn.fitted(kind, target, rows, **settings)


def train_catboost(rng, rows, target, classifies):
    settings = pick(rng, grow_policy=["SymmetricTree", "Depthwise", "Lossguide"], nan_mode=["Min", "Max"], depth=[1, 4])
    kind = catboost.CatBoostClassifier if classifies else catboost.CatBoostRegressor
    return of_catboost.fitted(kind, target, rows, **settings)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("train", [train_xgboost, train_lightgbm, train_scikit_learn, train_catboost])
def test_answers(train, seed):
    rng = np.random.default_rng(seed)
    case = train(rng, *random_table(rng))
    for engine in ("numpy", "cpu"):
        check_answers(filbert.load(case.source, engine), case)
