"""Margins, SHAP values and reasons, and what other packages ask of a Forest."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
import shap
import xgboost
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble, multioutput
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.inspection import permutation_importance
from sklearn.metrics import get_scorer
from sklearn.model_selection import FixedThresholdClassifier

import filbert
from tests.wrappers.training import CLASSIFIERS, REGRESSORS, fit, fitted, table

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
X, Y = table(2)
FRAME = pd.DataFrame(X, columns=["age", "debt", "income", "term"])


def own_shap(estimator, **options):
    return estimator.get_booster().predict(xgboost.DMatrix(X), **(options or {"pred_contribs": True}))


def check_reasons(reasons, pushes, names, k, sign=1):
    """Against a plain sort of each row's (columns,) pushes."""
    assert reasons.names.shape == reasons.values.shape == (len(pushes), k)
    for row, got_names, got_values in zip(pushes, *reasons, strict=True):
        found = sorted(
            (pair for pair in zip(names, row, strict=True) if sign * pair[1] > 0), key=lambda p: -sign * p[1]
        )
        expected_names, expected_values = zip(*(found + [("", 0)] * k)[:k], strict=True)
        assert tuple(got_names) == expected_names
        assert_allclose(got_values, expected_values, atol=1e-5)


@pytest.mark.parametrize("engine", ["numpy", "cpu", "gpu"])
def test_folds_are_explained_by_the_mean_of_their_own_values(engine, cupy):
    estimator = fit(CalibratedClassifierCV(CLASSIFIERS["xgboost"](2), cv=2), X, Y)
    forest, folds = filbert.load(estimator, engine), [fold.estimator for fold in estimator.calibrated_classifiers_]
    for got, options in (
        (forest.predict_margin(X), {"output_margin": True}),
        (forest.shap_values(X)[:, 0], {"pred_contribs": True}),
        (forest.shap_interaction_values(X)[:, 0], {"pred_interactions": True}),
    ):
        assert_allclose(got, np.mean([own_shap(fold, **options) for fold in folds], axis=0), atol=1e-5)


def test_voting_regressors_are_explained_by_their_weights():
    voters = [(name, REGRESSORS[name]()) for name in ("xgboost", "bagging")]
    estimator = fit(ensemble.VotingRegressor(voters, weights=[3, 1]), X, Y)
    assert_allclose(filbert.load(estimator).shap_values(X).sum(axis=2)[:, 0], estimator.predict(X), atol=1e-5)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_committees_sum_to_their_own_scores(n_classes):
    for name, method in (("adaboost", "decision_function"), ("bagging", "predict_proba")):
        estimator = fitted(name, n_classes)
        assert_allclose(
            filbert.load(estimator).shap_values(X).sum(axis=2).squeeze(), getattr(estimator, method)(X), atol=1e-12
        )


def test_a_calibrator_that_turns_the_score_around_turns_the_reasons_too():
    estimator = fit(CalibratedClassifierCV(FrozenEstimator(fitted("xgboost", 2)), cv=2), X, 1 - Y)
    check_reasons(filbert.load(estimator).reasons(X, 2), -own_shap(fitted("xgboost", 2))[:, :-1], "0123", 2)


@pytest.mark.parametrize("k", [1, 6])
def test_reasons_of_two_classes(k):
    estimator = fit(CLASSIFIERS["lightgbm"](2), FRAME, np.array(["good", "risky"])[Y])
    forest, pushes = filbert.load(estimator), estimator.predict(FRAME, pred_contrib=True)[:, :-1]
    check_reasons(forest.reasons(FRAME, k), pushes, FRAME.columns, k)
    check_reasons(forest.reasons(FRAME, k, direction="down"), pushes, FRAME.columns, k, sign=-1)
    check_reasons(forest.reasons(FRAME, k, toward="risky"), pushes, FRAME.columns, k)
    check_reasons(forest.reasons(FRAME, k, toward="good"), -pushes, FRAME.columns, k)
    assert forest.reasons(FRAME[:0], k).names.shape == (0, k)


def test_reasons_of_more_classes_are_for_each_rows_own_unless_one_is_named(cupy):
    estimator = fitted("xgboost", 3)
    forest, pushes = filbert.load(estimator, "gpu"), own_shap(estimator)[:, :, :-1]
    check_reasons(forest.reasons(cupy.asarray(X)), pushes[np.arange(len(X)), estimator.predict(X)], "0123", 3)
    check_reasons(forest.reasons(X, toward=1), pushes[:, 1], "0123", 3)
    calibrated = fit(CalibratedClassifierCV(FrozenEstimator(estimator), cv=2), *table(3))
    reasons = filbert.load(calibrated, "gpu").reasons(cupy.asarray(X))
    check_reasons(reasons, pushes[np.arange(len(X)), calibrated.predict(X)], "0123", 3)


def test_reasons_of_one_of_several_targets():
    estimator = fit(multioutput.MultiOutputClassifier(CLASSIFIERS["xgboost"](2)), X, np.stack([table(3)[1], Y], axis=1))
    forest, (three, two) = filbert.load(estimator), map(own_shap, estimator.estimators_)
    check_reasons(forest.reasons(X, target=0, toward=2), three[:, 2, :-1], "0123", 3)
    check_reasons(forest.reasons(X, target=1, toward=0), -two[:, :-1], "0123", 3)
    assert_allclose(forest.shap_values(X).sum(axis=2), forest.predict_margin(X), atol=1e-9)
    with pytest.raises(filbert.ConfigError, match="one of the model's 2 target"):
        forest.reasons(X)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_column_that_changes_nothing_is_no_reason(dtype):
    """Its splits lie between leaves that vote alike."""
    labels = (X[:, 0] > 0.3) ^ (np.random.default_rng(0).random(len(X)) < np.where(X[:, 1] > 0.2, 0.3, 0.02))
    boost = ensemble.AdaBoostClassifier(CLASSIFIERS["tree"](2).set_params(max_depth=2), n_estimators=1)
    forest, rows = filbert.load(fit(boost, X[:, :2], labels), "numpy"), X[:, :2].astype(dtype)
    assert 0 < np.abs(forest.shap_values(rows)[:, 0, 1]).max() < 1e-12
    for direction in ("up", "down"):
        assert set(forest.reasons(rows, 2, direction=direction).names.flat) == {"0", ""}


def test_the_reason_for_an_outlier_is_its_strange_column():
    forest, strange = filbert.load(ensemble.IsolationForest(n_estimators=30, random_state=0).fit(X)), [[0, 50, 0, 0.5]]
    assert forest.reasons(strange, 1, toward=-1).names.tolist() == [["1"]]
    assert forest.reasons(strange, 1, direction="down").names.tolist() == [["1"]]


@pytest.mark.parametrize(
    "options", [{"k": 0}, {"k": 1.5}, {"k": 10**9}, {"direction": "left"}, {"toward": "cat"}, {"target": 1}], ids=str
)
def test_a_bad_question_names_its_argument(options):
    with pytest.raises(filbert.ConfigError, match=f"{next(iter(options))} is "):
        filbert.load(fitted("xgboost", 2)).reasons(X, **options)


@pytest.mark.parametrize(("name", "n_classes"), [("xgboost", 2), ("xgboost", 3), ("forest", 2)])
def test_an_explanation_is_the_one_that_shap_makes(name, n_classes):
    estimator = fit(CLASSIFIERS[name](n_classes), FRAME, table(n_classes)[1])
    forest, rows = filbert.load(estimator), FRAME[:9]
    expected, shuffled = shap.TreeExplainer(estimator)(rows), rows[rows.columns[::-1]].assign(id="x")
    matrices = (rows.to_numpy(), rows.to_numpy().tolist())
    for given in (shuffled, pl.DataFrame(shuffled.to_dict("list")), shuffled.to_dict("records"), *matrices):
        got = forest.explain(given)
        assert got.shape == expected.shape and got.feature_names == expected.feature_names
        for part in ("values", "base_values", "data"):
            assert_allclose(getattr(got, part), getattr(expected, part), atol=1e-5)
    assert_allclose(got[2, "debt"].values, expected[2, "debt"].values, atol=1e-5)
    assert_array_equal(forest.explain(scipy.sparse.csr_matrix(X[:3])).data, X[:3])


def test_an_explanation_of_dicts_that_leave_a_column_out():
    forest = filbert.load(fit(CLASSIFIERS["lightgbm"](2), FRAME.rename(columns={"age": "age now"}), Y))
    assert_array_equal(
        forest.explain([{"term": 1, "age now": 2, "debt": None}]).data.astype(float), [[2, np.nan, np.nan, 1]]
    )


def test_decision_function_is_the_margin_unless_the_wrapper_has_none():
    estimator = fit(CLASSIFIERS["xgboost"](2).set_params(objective="multi:softprob", num_class=2), X, Y)
    assert_allclose(filbert.load(estimator).decision_function(X), own_shap(estimator, output_margin=True), atol=1e-5)
    assert not hasattr(
        filbert.load(fit(CalibratedClassifierCV(CLASSIFIERS["tree"](2), cv=2), X, Y)), "decision_function"
    )


def scored_estimators():
    labels = np.array(["no", "yes"])[Y]
    two = ["accuracy", "roc_auc", "neg_log_loss", "f1_macro"]
    isotonic = CalibratedClassifierCV(CLASSIFIERS["lightgbm"](2), method="isotonic", cv=2)
    return [
        (CLASSIFIERS["xgboost"](2), Y, [*two, "average_precision", "neg_brier_score"]),
        (CLASSIFIERS["forest"](2), labels, two),
        (isotonic, labels, two),
        (CLASSIFIERS["catboost"](3).set_params(loss_function="MultiClass"), Y, two[:3]),
        (CLASSIFIERS["forest"](2), np.stack([Y, Y[::-1]], axis=1), ["roc_auc", "f1_macro"]),
        (FixedThresholdClassifier(CLASSIFIERS["boosting"](2), threshold=0.2), labels, two),
        (CLASSIFIERS["boosting"](3), table(3)[1], ["roc_auc_ovr", "top_k_accuracy", "balanced_accuracy"]),
        (REGRESSORS["forest"](), X[:, 0], ["r2", "neg_mean_squared_error"]),
    ]


@pytest.mark.parametrize(("estimator", "y", "scorers"), scored_estimators(), ids=range(8))
def test_scorers_and_permutation_importance_take_a_forest(estimator, y, scorers):
    forest = filbert.load(fit(estimator, FRAME, y))
    for scorer in map(get_scorer, scorers):
        assert scorer(forest, FRAME, y) == pytest.approx(scorer(estimator, FRAME, y), abs=1e-6)
    got, expected = (
        permutation_importance(each, FRAME, y, n_repeats=1, random_state=0) for each in (forest, estimator)
    )
    assert_allclose(got.importances, expected.importances, atol=1e-9)
    assert_array_equal(forest.feature_names_in_, FRAME.columns)
    with pytest.raises(filbert.UnsupportedModelError, match="cannot be fitted"):
        forest.fit(FRAME, y)
