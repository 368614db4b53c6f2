"""Objects of the oldest supported releases. `qa/check_oldest.sh` runs this file with those releases installed."""

import json
import os
import sys

import numpy as np
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import compose, ensemble, preprocessing
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

import filbert
from filbert.readers.estimators import OLDEST, installed_release
from qa.support.cases import CASES, check_answers, check_shap, data, trained
from qa.support.cases.case import compare

with_the_oldest = pytest.mark.skipif(not os.environ.get("OLDEST_RELEASES"), reason="run by qa/check_oldest.sh")
# What those releases cannot train. Given `num_class` and a custom objective, XGBoost 1.6 switches to softmax.
NEWER_FEATURES = {
    "xgb_absolute_error",
    "xgb_quantile",
    "xgb_crossing_quantiles",
    "xgb_custom_multiclass",
    "sk_histogram_odd_categories",
}
SAMPLES = {"xgboost": "xgb_binary", "lightgbm": "lgb_binary", "catboost": "cat_binary", "sklearn": "sk_tree_regressor"}


@with_the_oldest
def test_the_installed_releases_are_the_stated_ones():
    assert {package: installed_release(package) for package in OLDEST} == {
        package: release for package, (_, release, _) in OLDEST.items()
    }


@with_the_oldest
@pytest.mark.parametrize("name", [name for name in CASES if name not in NEWER_FEATURES])
def test_answers_and_shap_values(name):
    case = trained(name)
    forest = filbert.load(case.source, "numpy")
    if name == "sk_histogram_categories":
        # Past the 254 that it allows a category, scikit-learn 1.3 casts to a byte, which C leaves undefined.
        rows = case.rows()[~(case.rows()[:, data.CATEGORICAL] > 255).any(axis=1)]
        compare(forest, rows, case.answers(rows))
    else:
        check_answers(forest, case)
    if case.shap:
        check_shap(forest, case)


@with_the_oldest
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_pipeline(dtype):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.lognormal(size=(300, 2)).round(1), columns=["a", "b"], dtype=dtype)
    rows = rows.assign(kind=rng.choice(list("xyz"), 300)).mask(rng.random((300, 3)) < 0.1)
    steps = compose.make_column_transformer(
        (make_pipeline(SimpleImputer(add_indicator=True), preprocessing.StandardScaler()), ["a"]),
        (preprocessing.PowerTransformer(), ["b"]),
        (preprocessing.OneHotEncoder(), ["kind"]),
        sparse_threshold=1,
    )
    model = make_pipeline(steps, xgboost.XGBRegressor(n_estimators=5)).fit(rows, rng.normal(size=300))
    assert_allclose(filbert.load(model, "numpy").predict(rows), model.predict(rows), atol=1e-6)


@with_the_oldest
def test_an_xgboost_estimator_restored_with_its_label_encoder(tmp_path):
    booster = xgboost.train({"objective": "binary:logistic"}, xgboost.DMatrix(data.GAPPY, data.BINARY), 4)
    booster.set_attr(scikit_learn=json.dumps({"n_classes_": 2, "classes_": [3, 7], "_le": {"classes_": [3, 7]}}))
    booster.save_model(tmp_path / "model.json")
    model = xgboost.XGBClassifier()
    model.load_model(tmp_path / "model.json")
    assert set(model.predict(data.GAPPY)) == {3, 7}
    for source in (model, tmp_path / "model.json"):
        assert_array_equal(filbert.load(source, "numpy").predict(data.GAPPY), model.predict(data.GAPPY))


@pytest.mark.parametrize("kind", [ensemble.RandomForestClassifier, ensemble.ExtraTreesClassifier])
def test_weights_that_sum_to_one(kind):
    weights = np.full(data.N_ROWS, 1 / data.N_ROWS)
    model = kind(4, max_depth=3, random_state=0).fit(data.DENSE, data.CLASS, sample_weight=weights)
    assert_allclose(filbert.load(model, "numpy").predict_proba(data.DENSE), model.predict_proba(data.DENSE), atol=1e-14)


@pytest.mark.skipif(installed_release("sklearn") < (1, 4), reason="1.3 reads its own pickles")
def test_a_forest_pickled_by_1_3_is_refused_even_if_its_weights_sum_to_one():
    model = ensemble.ExtraTreesClassifier(2, max_depth=3, random_state=0).fit(data.DENSE, data.CLASS)
    for tree in (member.tree_ for member in model.estimators_):
        tree.value[:] *= (tree.weighted_n_node_samples / data.N_ROWS)[:, None, None]
    with pytest.raises(filbert.UnsupportedModelError, match=r"pickled by scikit-learn 1\.3 or earlier"):
        filbert.load(model)


@pytest.mark.parametrize("package", OLDEST)
def test_an_older_release_is_refused_by_name(package, monkeypatch):
    source, (library, (major, minor), _) = trained(SAMPLES[package]).source, OLDEST[package]
    monkeypatch.setattr(sys.modules[package], "__version__", f"{major}.{minor - 1}.9")
    message = rf"{library} {major}\.{minor - 1}\.9 is installed.* only from {major}\.{minor} on"
    with pytest.raises(filbert.UnsupportedModelError, match=message):
        filbert.load(source)
