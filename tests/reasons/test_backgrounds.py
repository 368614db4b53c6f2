"""SHAP values against a background, for what the real libraries train."""

import pickle

import catboost
import lightgbm
import numpy as np
import pandas as pd
import polars
import pytest
import shap
import xgboost
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import RandomForestClassifier

import filbert
from filbert import ConfigError, UnsupportedModelError
from filbert.readers import backgrounds
from qa.support.loans import loans, records_of, trained_catboost, trained_pipeline
from qa.support.shapley import by_definition
from tests.gpu.fake import fake_cupy

RNG = np.random.default_rng(0)
X = np.where(RNG.random((400, 5)) < 0.1, np.nan, RNG.normal(size=(400, 5)))
SIGNAL = np.nan_to_num(X[:, 0] * X[:, 1] + X[:, 2]) + np.isnan(X[:, 3])
LOANS, IS_BAD = loans(400)
TABLE = LOANS[["income", "loan amount", "state", "job"]].astype({"state": "category", "job": "category"})
BOOSTER = xgboost.XGBClassifier(n_estimators=8, n_jobs=1).fit(X, SIGNAL > 0)


def of_xgboost():
    model = xgboost.XGBClassifier(n_estimators=5, n_jobs=1).fit(X, np.digitize(SIGNAL, [0, 1]))
    return model, lambda rows: model.predict(rows, output_margin=True), X


def of_lightgbm():
    model = lightgbm.LGBMClassifier(n_estimators=8, min_data_per_group=5, verbose=-1, n_jobs=1).fit(TABLE, IS_BAD)
    return model, lambda rows: model.predict(rows, raw_score=True), TABLE


def of_catboost():
    options = {"verbose": 0, "allow_writing_files": False, "thread_count": 1, "max_ctr_complexity": 1}
    model = catboost.CatBoostClassifier(15, depth=4, cat_features=["state", "job"], **options).fit(TABLE, IS_BAD)
    return model, lambda rows: model.predict(rows, prediction_type="RawFormulaVal", thread_count=1), TABLE


def of_a_deep_forest():
    model = RandomForestClassifier(3, random_state=0).fit(X, RNG.integers(3, size=len(X)))
    return model, model.predict_proba, X


def of_a_pipeline():
    return trained_pipeline(), lambda rows: trained_pipeline().predict(rows, output_margin=True), LOANS


def of_a_wrapper():
    model = CalibratedClassifierCV(BOOSTER, cv=2).fit(X, SIGNAL > 0)
    folds = [fold.estimator for fold in model.calibrated_classifiers_]
    return model, lambda rows: np.mean([fold.predict(rows, output_margin=True) for fold in folds], axis=0), X


@pytest.mark.parametrize("train", [of_xgboost, of_lightgbm, of_catboost, of_a_deep_forest, of_a_pipeline, of_a_wrapper])
def test_they_follow_shapleys_definition_on_the_trained_objects_own_answers(train, tmp_path):
    model, margin, rows = train()
    expected = by_definition(margin, rows[:4], rows[4:24])
    stored = filbert.add(model, tmp_path, name="m", sample=rows, background=rows[4:24])
    forest = filbert.load(model, "cpu", background=rows[4:24])
    for each in forest, pickle.loads(pickle.dumps(forest)), filbert.load(stored, "numpy"):
        assert_allclose(each.shap_values(rows[:4]), expected, atol=2e-6)


@pytest.mark.parametrize("kind", [lightgbm.LGBMRegressor(n_estimators=10, verbose=-1), RandomForestClassifier(3)])
def test_they_are_those_of_the_shap_package(kind):
    rows = np.random.default_rng(1).integers(50, size=(500, 20)) / 4
    model = kind.set_params(n_jobs=1, random_state=0).fit(rows, rows[:, :8].sum(axis=1) % 20 > 10)
    theirs = shap.TreeExplainer(model, rows[:100], feature_perturbation="interventional")(rows[-10:])
    ours = filbert.load(model, "cpu", background=rows[:100]).explain(rows[-10:])
    assert_allclose(ours.values, theirs.values, atol=1e-6)
    assert_allclose(ours.base_values, theirs.base_values, atol=1e-6)


def test_catboosts_combinations_still_sum_to_the_margin_from_the_backgrounds_mean():
    rows = LOANS.drop(columns="note")
    values = filbert.load(trained_catboost(), "cpu", background=rows[:50]).shap_values(rows)[:, 0]
    margins = trained_catboost().predict(rows, prediction_type="RawFormulaVal")
    assert_allclose(values.sum(axis=1), margins, atol=1e-12)
    assert_allclose(values[:, -1], margins[:50].mean())
    assert_allclose(values[:50, :-1].mean(axis=0), 0, atol=1e-12)


def test_a_background_comes_in_any_form_and_order():
    def values(background):
        return filbert.load(trained_pipeline(), "cpu", background=background).shap_values(LOANS[:3])

    frame = polars.DataFrame(LOANS[:40].to_dict("list"))
    expected = values(LOANS[:40])
    for form in records_of(LOANS[:40]), frame.lazy(), pd.concat([LOANS[39::-1]] * 2)[LOANS.columns[::-1]]:
        assert_allclose(values(form), expected, atol=1e-12)


def test_absent_cells_and_a_missing_value_are_read_as_in_any_rows():
    def values(background, **options):
        return filbert.load(BOOSTER, "cpu", background=background, **options).shap_values(X[:3])

    assert_allclose(values(sparse.csr_matrix(np.nan_to_num(X))), values(X))
    assert_allclose(values(np.nan_to_num(X, nan=0.1).astype("f4"), missing_value=0.1), values(X))


def test_a_base_margin_moves_only_the_bias_and_interactions_are_refused():
    forest, base = filbert.load(BOOSTER, "cpu", background=X[:1]), np.array([3.0, -2.0])
    values = forest.shap_values(X[1:3], base_margin=base)[:, 0]
    assert_allclose(values[:, :-1], forest.shap_values(X[1:3])[:, 0, :-1])
    assert_allclose(values.sum(axis=1), BOOSTER.predict(X[1:3], output_margin=True, base_margin=base), atol=1e-6)
    with pytest.raises(UnsupportedModelError, match="no interaction values against a background"):
        forest.shap_interaction_values(X[:1])


@pytest.mark.parametrize("engine", ["gpu", "auto"])
def test_the_gpu_engine_gives_the_same(engine):
    rows = X[:9].astype("f4")
    on_cpu = filbert.load(BOOSTER, "cpu", background=X)
    with fake_cupy() as cupy:
        forest = filbert.load(BOOSTER, engine, background=X)
        forest.warm_up(shap=True)
        assert forest.engine == "gpu"
        assert (forest.shap_values(rows) == on_cpu.shap_values(rows)).all()
        assert (forest.shap_values(cupy.asarray(rows)).get() == on_cpu.shap_values(rows)).all()
        got, expected = (
            each.reasons(X, units="probability") for each, X in [(forest, cupy.asarray(rows)), (on_cpu, rows)]
        )
    assert (got.names == expected.names).all()
    assert_allclose(got.values, expected.values, atol=1e-6)


@pytest.mark.parametrize(
    ("background", "fault"),
    [
        (X[:0], "the background has no rows"),
        ([], "the background has no rows"),
        (X[:, :3], "cannot read the background"),
        (X[0], "cannot read the background"),
        ("approved.csv", "background is a str"),
        (7, "background is a int"),
    ],
)
def test_a_bad_background_is_named(background, fault):
    with pytest.raises(ConfigError, match=fault):
        filbert.load(BOOSTER, "numpy", background=background)


def test_linear_leaves_are_refused_at_once():
    model = lightgbm.LGBMRegressor(n_estimators=3, linear_tree=True, verbose=-1, n_jobs=1).fit(X, SIGNAL)
    with pytest.raises(UnsupportedModelError, match="linear leaves"):
        filbert.load(model, "numpy", background=X)


@pytest.mark.parametrize(("limit", "cause"), [(10_000, "its 400 rows"), (30_000, "its counts for trees of this size")])
def test_the_limit_on_memory_holds(limit, cause, monkeypatch):
    monkeypatch.setattr(backgrounds, "MAX_POPULATION_BYTES", limit)
    with pytest.raises(ConfigError, match=f"{cause} would take more than the limit of {limit:,} bytes.*random sample"):
        filbert.load(BOOSTER, "numpy", background=X)
