"""Random wrappers around small forests of every library, and what it takes to answer as they do."""

import warnings
from functools import cache

import numpy as np
from catboost import CatBoostClassifier, CatBoostRegressor
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn import ensemble, multioutput, tree
from sklearn.calibration import CalibratedClassifierCV
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    HalvingGridSearchCV,
    RandomizedSearchCV,
    TunedThresholdClassifierCV,
)
from xgboost import XGBClassifier, XGBRegressor

N_ROWS, N_FEATURES = 360, 4
_QUIET_LIGHTGBM = {"n_estimators": 8, "num_leaves": 6, "min_child_samples": 5, "n_jobs": 1, "verbose": -1}
_QUIET_CATBOOST = {"iterations": 9, "depth": 3, "verbose": 0, "thread_count": 1, "allow_writing_files": False}
_RANDOM_FOREST = {"boosting_type": "rf", "subsample": 0.6, "subsample_freq": 1}


def _xgboost(**options):
    return XGBClassifier(n_estimators=25, max_depth=3, n_jobs=1, **options)


def _tree(kind=tree.DecisionTreeClassifier, **options):
    return kind(max_depth=3, random_state=0, **options)


CLASSIFIERS = {
    "xgboost": lambda n: _xgboost(),
    "xgboost softmax": lambda n: _xgboost(objective="multi:softmax", num_class=n) if n > 2 else _xgboost(missing=0.5),
    "lightgbm": lambda n: LGBMClassifier(**_QUIET_LIGHTGBM),
    "lightgbm forest": lambda n: LGBMClassifier(**_QUIET_LIGHTGBM, **_RANDOM_FOREST),
    "lightgbm linear": lambda n: LGBMClassifier(**_QUIET_LIGHTGBM, linear_tree=True),
    "lightgbm scaled": lambda n: LGBMClassifier(**_QUIET_LIGHTGBM, sigmoid=0.7, objective="ova" if n > 2 else None),
    "catboost": lambda n: CatBoostClassifier(**_QUIET_CATBOOST, boost_from_average=n == 2),
    "forest": lambda n: ensemble.RandomForestClassifier(6, max_depth=5, random_state=0),
    "pure forest": lambda n: ensemble.ExtraTreesClassifier(4, random_state=0),
    "tree": lambda n: _tree(),
    "boosting": lambda n: ensemble.GradientBoostingClassifier(n_estimators=5, random_state=0),
    "histogram": lambda n: ensemble.HistGradientBoostingClassifier(max_iter=5, max_leaf_nodes=6),
    "bagging": lambda n: ensemble.BaggingClassifier(
        _tree(), 6, max_features=3, bootstrap_features=True, random_state=0
    ),
    "adaboost": lambda n: ensemble.AdaBoostClassifier(_tree(), n_estimators=6, random_state=0),
}
REGRESSORS = {
    "xgboost": lambda: XGBRegressor(n_estimators=8, max_depth=3, n_jobs=1),
    "poisson": lambda: LGBMRegressor(**_QUIET_LIGHTGBM, objective="poisson"),
    "catboost": lambda: CatBoostRegressor(**_QUIET_CATBOOST),
    "forest": lambda: ensemble.RandomForestRegressor(4, max_depth=4, random_state=0),
    "bagging": lambda: ensemble.BaggingRegressor(_tree(tree.ExtraTreeRegressor), 4, max_features=0.6, random_state=0),
}


def table(n_classes, seed=0):
    """Rows of float32 values, some of them coarse, and noisy classes."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(N_ROWS, N_FEATURES)).astype(np.float32).astype(np.float64)
    X[:, 3] = rng.integers(0, 4, N_ROWS) / 2
    signal = X[:, 0] + X[:, 1] * X[:, 2] - X[:, 3] + rng.normal(0, 0.7, N_ROWS)
    return X, np.digitize(signal, np.quantile(signal, np.linspace(0, 1, n_classes + 1)[1:-1] ** 0.8))


def probes(X):
    """The rows of training come first, since their scores are the knots of an isotonic calibrator."""
    return np.concatenate([X, table(2, seed=99)[0][:140]])


def fit(estimator, X, y):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return estimator.fit(X, y)


@cache
def fitted(name, n_classes):
    X, y = table(n_classes)
    return fit(CLASSIFIERS[name](n_classes), X[:200], y[:200])


def pick(rng, choices):
    return list(choices)[rng.integers(len(choices))]


def _search(rng, inner):
    kind = pick(rng, [GridSearchCV, RandomizedSearchCV, HalvingGridSearchCV])
    options = {"min_resources": 60} if kind is HalvingGridSearchCV else {}
    return kind(inner, {}, cv=[(np.arange(0, 100), np.arange(100, 160))] if not options else 2, **options)


def random_classifier(rng, n_classes, depth):
    """Not yet fitted."""
    if depth == 0:
        return CLASSIFIERS[pick(rng, CLASSIFIERS)](n_classes)
    kinds = ["calibrated", "calibrated", "voting", "search", "bagging"] + ["fixed", "tuned"] * (n_classes == 2)
    kind, inner = pick(rng, kinds), random_classifier(rng, n_classes, depth - 1)
    if kind == "calibrated":
        method = pick(rng, ["sigmoid", "isotonic", "temperature"])
        return CalibratedClassifierCV(inner, method=method, cv=2, ensemble=bool(rng.integers(2)))
    if kind == "voting":
        voters = [("a", inner), ("b", "drop"), ("c", random_classifier(rng, n_classes, rng.integers(depth)))]
        return ensemble.VotingClassifier(voters, voting="soft", weights=pick(rng, [None, [2, 9, 1], [0.3, 1, 1.1]]))
    if kind == "search":
        return _search(rng, inner)
    if kind == "bagging":
        return ensemble.BaggingClassifier(inner, 2, random_state=0)
    if kind == "fixed":
        return FixedThresholdClassifier(inner, threshold=rng.random(), pos_label=pick(rng, [None, 0, 1]))
    return TunedThresholdClassifierCV(inner, cv=0.3, thresholds=10, random_state=0)


def random_wrapper(seed):
    """A fitted one, and the rows to ask it about."""
    rng = np.random.default_rng(seed)
    n_classes = pick(rng, [2, 2, 3])
    X, y = table(n_classes, seed)
    if seed % 6 == 4:
        voters = [(name, REGRESSORS[name]()) for name in rng.choice(list(REGRESSORS), 2, replace=False)]
        estimator = ensemble.VotingRegressor(voters, weights=pick(rng, [None, [1, 2.5]]))
        if rng.integers(2):
            estimator, y = multioutput.MultiOutputRegressor(estimator), np.stack([y, X[:, 3]], axis=1)
    elif seed % 6 == 5:
        estimator = multioutput.MultiOutputClassifier(random_classifier(rng, n_classes, rng.integers(2)))
        y = np.stack([y, table(n_classes, seed)[1][::-1]], axis=1)
    else:
        estimator = random_classifier(rng, n_classes, rng.integers(1, 3))
    fit(estimator, X, y)
    return (FrozenEstimator(estimator) if rng.random() < 0.2 else estimator), probes(X)


def check(forest, estimator, rows, to_host=np.asarray, given=None):
    """Labels are equal, and numbers are as close as a forest alone comes."""
    given = rows if given is None else given
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        labels = estimator.predict(rows)
        expected = estimator.predict_proba(rows) if hasattr(estimator, "predict_proba") else None
    if forest.classes is None:
        np.testing.assert_allclose(to_host(forest.predict(given)), labels, rtol=2e-6, atol=2e-6)
        return
    # CatBoost gives a multiclass label an axis of its own.
    np.testing.assert_array_equal(to_host(forest.predict(given)), labels.squeeze())
    if expected is None:
        return
    got = forest.predict_proba(given)
    assert isinstance(got, list) == isinstance(expected, list)
    for ours, theirs in zip(got, expected, strict=True) if isinstance(got, list) else [(got, expected)]:
        np.testing.assert_allclose(to_host(ours), theirs, rtol=0, atol=2e-6)
