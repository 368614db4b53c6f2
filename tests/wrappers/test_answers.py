"""A wrapped model gives the trained object's own answers, on knots and thresholds too."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble, multioutput, tree
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import f1_score, make_scorer
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV, TunedThresholdClassifierCV
from xgboost import XGBClassifier

import filbert
from filbert.engines.numpy import NumpyEngine
from filbert.inputs import blocks
from filbert.readers import export_model, read_model
from qa.support.models import handed_over
from tests.wrappers.training import CLASSIFIERS, check, fit, fitted, probes, random_wrapper, table

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
METHODS = ["sigmoid", "isotonic", "temperature"]


@cache
def calibrated(name, n_classes, method):
    X, y = table(n_classes)
    return fit(CalibratedClassifierCV(FrozenEstimator(fitted(name, n_classes)), method=method, cv=2), X[200:], y[200:])


@pytest.mark.parametrize("seed", range(18))
def test_random_wrappers_on_every_engine_and_after_export(seed, cupy, tmp_path):
    estimator, rows = random_wrapper(seed)
    check(filbert.load(estimator, "cpu"), estimator, rows.astype(np.float32))
    check(filbert.Forest(handed_over(read_model(export_model(estimator, tmp_path).path)), "numpy"), estimator, rows)
    if seed % 3 == 1:
        on_device = cupy.asarray(rows.astype(np.float32))
        check(filbert.load(estimator, "gpu"), estimator, rows, lambda array: array.get(), on_device)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_every_calibrator_around_every_forest(name, n_classes):
    rows = probes(table(n_classes)[0])
    for method in METHODS:
        estimator = calibrated(name, n_classes, method)
        check(filbert.load(estimator, "cpu"), estimator, rows.astype(np.float32))


def thresholds_at_scores(inner, rows, method, positive):
    scores = getattr(inner, method)(rows[7:9])
    scores = scores[:, positive] if scores.ndim == 2 else scores * (2 * positive - 1)
    # NumPy rounds a Python float to the precision of the scores, and from release 2 on does not round one of its own.
    return [float(scores[0]), float(np.nextafter(scores[0], 9)), np.nextafter(np.float64(scores[1]), 9)]


def check_thresholds(inner, engine="cpu"):
    rows = probes(table(2)[0])
    for method in filter(lambda method: hasattr(inner, method), ["predict_proba", "decision_function"]):
        for positive in (0, 1):
            for threshold in thresholds_at_scores(inner, rows, method, positive):
                estimator = FixedThresholdClassifier(inner, pos_label=positive, response_method=method)
                estimator.set_params(threshold=threshold)
                forest = filbert.load(estimator, engine)
                assert_array_equal(forest.predict(rows.astype(np.float32)), estimator.predict(rows))


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_a_threshold_on_a_rows_own_score(name):
    check_thresholds(fitted(name, 2))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", ["xgboost", "lightgbm"])
def test_a_threshold_on_a_rows_own_calibrated_probability(name, method):
    check_thresholds(calibrated(name, 2, method))


@pytest.mark.parametrize(("other", "weights"), [("xgboost softmax", None), ("xgboost softmax", [1, 2]), ("tree", None)])
def test_a_threshold_on_a_rows_own_vote(other, weights):
    voters = [(name, FrozenEstimator(fitted(name, 2))) for name in ("xgboost", other)]
    check_thresholds(fit(ensemble.VotingClassifier(voters, voting="soft", weights=weights), *table(2)), "numpy")


@pytest.mark.parametrize("method", METHODS)
def test_a_callers_threshold_is_strict_and_replaces_the_models(method):
    inner, rows = calibrated("xgboost", 2, method), probes(table(2)[0])
    forest, scores = filbert.load(FixedThresholdClassifier(inner, threshold=0.9)), inner.predict_proba(rows)[:, 1]
    for threshold in scores[:12]:
        assert_array_equal(forest.predict_class_index(rows, threshold=threshold)[:, 0], scores > threshold)


def test_an_isotonic_step_as_narrow_as_rounding():
    """Two rows a few float32 apart, of different classes, make a line so steep that the last bit shows."""
    X, y = table(2)
    inner = XGBClassifier(n_estimators=80, learning_rate=0.05, max_depth=5, n_jobs=1).fit(X, y)
    rows = np.random.default_rng(0).normal(size=(6000, 4))
    scores = inner.predict_proba(rows)[:, 1]
    distinct = np.unique(scores[scores > 0.5])
    # scikit-learn merges scores that are closer than 1e-6.
    step = distinct[np.abs(np.diff(distinct) - 1.5e-6).argmin()]
    estimator = fit(CalibratedClassifierCV(FrozenEstimator(inner), method="isotonic", cv=2), rows, scores > step)
    assert np.diff(estimator.calibrated_classifiers_[0].calibrators[0].X_thresholds_).min() < 2e-6
    assert_array_equal(filbert.load(estimator).predict_proba(rows), estimator.predict_proba(rows))


def test_only_a_few_rows_are_added_up_again(monkeypatch):
    counts, leaves = [], NumpyEngine.leaves
    forest = filbert.load(calibrated("xgboost", 2, "isotonic"), "numpy")

    def counting(self, rows):
        counts.append(len(rows))
        return leaves(self, rows)

    monkeypatch.setattr(NumpyEngine, "leaves", counting)
    forest.predict(np.random.default_rng(1).normal(size=(4000, 4)))
    assert 0 < sum(counts) < 800


def test_labels_that_are_text_and_a_positive_label_that_comes_first():
    X, y = table(2)
    frame, labels = pd.DataFrame(X, columns=["a b", "c", "d", "e"]), np.array(["fraud", "ok"])[y]
    voters = [(name, CLASSIFIERS[name](2)) for name in ("lightgbm", "forest")]
    inner = CalibratedClassifierCV(ensemble.VotingClassifier(voters, voting="soft"), cv=2)
    scorer = make_scorer(f1_score, pos_label="fraud")
    estimator = fit(TunedThresholdClassifierCV(inner, scoring=scorer, cv=0.3, thresholds=9), frame, labels)
    forest = pickle.loads(pickle.dumps(filbert.load(estimator)))
    check(forest, estimator, frame, given=frame[["e", "d", "c", "a b"]])
    assert forest.feature_names == tuple(frame) and forest.classes.tolist() == ["fraud", "ok"]
    assert forest.n_trees == 2 * (8 + 6) == forest.apply(frame).shape[1]


@pytest.mark.parametrize("method", ["sigmoid", "isotonic"])
@pytest.mark.parametrize("n_classes", [3, 4])
def test_a_fold_that_lacks_a_class(method, n_classes):
    X, y = table(n_classes)
    folds = [(np.flatnonzero(y != 1)[:150], np.arange(200, 360)), (np.arange(200), np.arange(200, 360))]
    estimator = fit(CalibratedClassifierCV(CLASSIFIERS["boosting"](3), method=method, cv=folds), X, y)
    forest = filbert.load(estimator)
    check(forest, estimator, probes(X))
    with pytest.raises(filbert.UnsupportedModelError, match="no margin"):
        forest.shap_values(X)


def test_targets_with_different_classes_and_their_own_thresholds():
    X, y = table(3)
    targets = np.stack([y, 5 * (y > 0), np.full(len(y), 7)], axis=1)
    estimator = fit(multioutput.MultiOutputClassifier(CLASSIFIERS["forest"](3)), X, targets)
    check(filbert.load(estimator), estimator, probes(X))
    tuned = TunedThresholdClassifierCV(CLASSIFIERS["xgboost"](2), cv=0.3, thresholds=9)
    estimator = fit(multioutput.MultiOutputClassifier(tuned), X, np.stack([y > 0, y > 1], axis=1).astype(int))
    check(filbert.load(estimator), estimator, probes(X))


def test_each_voter_reads_sparse_and_missing_cells_in_its_own_way(monkeypatch):
    X, y = table(2)
    X[np.abs(X) < 0.5] = 0
    voters = [(name, CLASSIFIERS[name](2)) for name in ("xgboost softmax", "lightgbm", "forest")]
    estimator = fit(ensemble.VotingClassifier(voters, voting="soft"), scipy.sparse.csr_matrix(X), y)
    forest = filbert.load(estimator)
    monkeypatch.setattr(blocks, "BLOCK_ROWS", 50)
    check(forest, estimator, scipy.sparse.csr_matrix(X))
    check(forest, estimator, np.where(X > 1.2, np.nan, X))
    assert forest.predict_proba(X[:0]).shape == (0, 2) and forest.predict(X[:0]).shape == (0,)


def test_a_bag_gives_its_members_the_values_of_a_categorical_column():
    X, y = table(2)
    frame = pd.DataFrame(X[:, :3], columns=list("abc")).assign(d=pd.Categorical(9 - 4 * X[:, 3]))
    estimator = fit(ensemble.BaggingClassifier(CLASSIFIERS["lightgbm"](2), 2, random_state=0), frame, y)
    check(filbert.load(estimator), estimator, frame, given=frame[list("dcba")])


@pytest.mark.parametrize("n_classes", [2, 3, 5])
@pytest.mark.parametrize("engine", ["numpy", "cpu", "gpu"])
def test_committees_of_few_trees_which_often_tie(engine, n_classes, cupy):
    X, y = table(n_classes)
    stump = tree.DecisionTreeClassifier(max_depth=1)
    for estimator in (
        ensemble.AdaBoostClassifier(stump, n_estimators=12, random_state=0),
        ensemble.AdaBoostClassifier(tree.DecisionTreeClassifier(), n_estimators=3, random_state=0),
        ensemble.BaggingClassifier(n_estimators=4, max_samples=6, max_features=2, random_state=0),
    ):
        fit(estimator, X[:24], np.array(list("vwxyz"))[y[:24]])
        forest = filbert.load(estimator, engine)
        assert not forest.model.members
        check(forest, estimator, probes(X))
        if hasattr(estimator, "decision_function"):
            assert_allclose(forest.decision_function(X), estimator.decision_function(X), atol=1e-12)


@pytest.mark.parametrize("name", ["BalancedBagging", "BalancedRandomForest", "EasyEnsemble", "RUSBoost"])
def test_the_committees_of_imbalanced_learn(name):
    X, y = table(2)
    committees = pytest.importorskip("imblearn.ensemble", exc_type=ImportError)
    estimator = fit(getattr(committees, f"{name}Classifier")(n_estimators=2, random_state=0), X, y)
    check(filbert.load(estimator), estimator, probes(X))


def test_a_bag_with_several_targets():
    X, y = table(3)
    estimator = fit(ensemble.BaggingRegressor(n_estimators=3, max_features=3), X, np.stack([y, X[:, 0]], axis=1))
    check(filbert.load(estimator), estimator, probes(X))


def test_a_search_is_its_best_estimator(tmp_path):
    X, y = table(2)
    search = fit(GridSearchCV(CLASSIFIERS["xgboost"](2), {"max_depth": [1, 2]}, cv=2), X, y)
    check(filbert.load(FrozenEstimator(search)), search, X)
    assert [path.name for path in export_model(search, tmp_path).path.parent.iterdir()] == ["xgboost.ubj"]


def test_options_reach_every_member():
    X, y = table(2)
    estimator = fit(CalibratedClassifierCV(CLASSIFIERS["lightgbm"](2), cv=2), np.where(X > 1, np.nan, X), y)
    check(
        filbert.load(estimator, missing_value=-9), estimator, np.where(X > 1, np.nan, X), given=np.where(X > 1, -9, X)
    )
    assert filbert.load(estimator, iteration_limit=3).predict_per_tree(X).shape == (len(X), 6)
