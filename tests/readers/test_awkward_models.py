"""Ordinary models and files with something unusual about them, each against its own library."""

import json

import catboost
import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pytest
import treelite
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal
from treelite import model_builder

import filbert
from filbert.readers import export_model
from qa.support.cases import data, trained
from qa.support.cases.of_catboost import SMALL as CATBOOST
from qa.support.cases.of_xgboost import VERSION as XGBOOST_VERSION
from tests.gpu.fake import fake_cupy

X, Y = data.DENSE[:, :4], data.VALUE
FRAME = pd.DataFrame(X, columns=list("abcd"))
LIGHTGBM = {"n_estimators": 4, "num_leaves": 6, "n_jobs": 1, "verbose": -1, "min_data_per_group": 5, "cat_smooth": 1}
CODE = data.DENSE[:, 4].astype(int) % 3


@pytest.fixture(params=["numpy", "cpu", "gpu"])
def load(request):
    with fake_cupy():
        yield lambda source: filbert.load(source, request.param)


def same(got, expected):
    assert_allclose(got, expected, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("values", [[1.0, 2.5, "missing"], ["red", "1", 0], [True, False, "unknown"]], ids=str)
def test_categories_that_mix_numbers_and_text(load, values):
    cells = pd.Series([values[code] for code in CODE], dtype=object)
    frame = pd.DataFrame({"a": X[:, 0], "c": cells.astype("category")})
    model = lightgbm.LGBMRegressor(**LIGHTGBM).fit(frame, Y + 9 * CODE)
    forest, expected = load(model), model.predict(frame)
    same(forest.predict(frame), expected)
    same(forest.predict(frame.assign(c=cells)), expected)
    is_text = np.array([isinstance(cell, str) for cell in cells])
    same(forest.predict(frame[is_text].to_numpy(object).tolist()), expected[is_text])
    # Alone in a list, the numbers would be codes.
    with pytest.raises(filbert.InputError, match="column 1 holds numbers, which could be its categories or their"):
        forest.predict(frame.to_numpy(object).tolist())
    same(forest.predict(pl.DataFrame({"a": X[:, 0], "c": list(map(str, cells))})), expected)
    for some in (values[:1], values[2:], [values[1], None, "new", 7, values[0]]):
        other = pd.DataFrame({"a": 0.0, "c": pd.Series(some, dtype=object).astype("category")})
        same(forest.predict(other), model.predict(other))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_category_codes_past_what_float32_can_count(load, dtype):
    days = 20240100 + data.DENSE[:, 4]
    rows = np.column_stack([data.DENSE[:, 3], days])
    model = lightgbm.LGBMRegressor(**{**LIGHTGBM, "n_estimators": 1}).fit(rows, Y, categorical_feature=[1])
    probes = np.vstack([rows, [[0, day] for day in range(20240096, 20240110)], [[0, 2**31 - 200], [0, 3]]]).astype(
        dtype
    )
    forest = load(model)
    for batch in (probes, probes[-5:]):
        assert_array_equal(forest.apply(batch), model.predict(batch, pred_leaf=True))


@pytest.mark.parametrize("estimator", [xgb.XGBRegressor(n_estimators=3), catboost.CatBoostRegressor(**CATBOOST)])
def test_two_levels_of_column_names(estimator):
    frame = FRAME.set_axis(pd.MultiIndex.from_product([["spend", "visits"], ["mean", "max"]]), axis=1)
    forest = filbert.load(estimator.fit(frame, Y), "numpy")
    for given in (frame, frame.iloc[:, ::-1]):
        assert_allclose(forest.predict(given), estimator.predict(frame), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("ignored", ["a", "b", "d"])
@pytest.mark.parametrize("dropped", [False, True])
def test_catboost_needs_no_column_that_it_ignored(load, ignored, dropped, tmp_path):
    model = catboost.CatBoostRegressor(ignored_features=[ignored], **CATBOOST).fit(FRAME, Y)
    if dropped:
        model.drop_unused_features()
    expected, stored = model.predict(FRAME), export_model(model, tmp_path).path
    same(catboost.CatBoost().load_model(stored, "json").predict(X), expected)
    for forest in (load(model), load(stored)):
        for rows in (X, FRAME, FRAME.drop(columns=ignored), FRAME.assign(**{ignored: "text"}).iloc[:, ::-1]):
            same(forest.predict(rows), expected)
        same(forest.shap_values(X[:9])[:, 0], model.get_feature_importance(catboost.Pool(FRAME[:9]), type="ShapValues"))
        with pytest.raises(filbert.InputError, match="lacks"):
            forest.predict(FRAME[[ignored]])


def test_catboost_with_an_ignored_column_of_text(load):
    frame = FRAME.assign(b=[f"customer {number}" for number in range(len(X))])
    model = catboost.CatBoostRegressor(ignored_features=["b"], cat_features=["b"], **CATBOOST).fit(frame, Y)
    for rows in (frame, frame.drop(columns="b"), frame.to_numpy(object)):
        same(load(model).predict(rows), model.predict(frame))


def test_catboosts_shap_values_under_monotone_constraints_depend_on_its_batch(tmp_path):
    model = catboost.CatBoostRegressor(**{**CATBOOST, "depth": 4}, monotone_constraints=[1, 0, 0, 0]).fit(X, Y)
    forest = filbert.load(model, "numpy")

    def its_own(rows):
        return model.get_feature_importance(catboost.Pool(rows), type="ShapValues", thread_count=1)

    assert abs(its_own(X)[:9] - its_own(X[:9])).max() > 1e-3
    values = forest.shap_values(X[:9])[:, 0]
    same(values.sum(axis=1), model.predict(X[:9]))
    # It adds the batch's rows to the training weights. Here they weigh next to nothing.
    model.save_model(path := tmp_path / "model.json", format="json")
    document = json.loads(path.read_text())
    for tree in document["oblivious_trees"]:
        tree["leaf_weights"] = [10**9 * weight + 1000 for weight in tree["leaf_weights"]]
    path.write_text(json.dumps(document))
    model.load_model(path, "json")
    assert_allclose(values, its_own(X[:9]), atol=1e-5)


@pytest.mark.parametrize("name", ["xgb_dart", "xgb_dart_multiclass"])
def test_dart_counts_a_base_margin_once(load, name):
    booster = trained(name).source.get_booster()
    forest = load(booster)
    base = np.random.default_rng(0).standard_normal(forest.predict_margin(data.GAPPY).shape).astype(np.float32)
    expected = booster.predict(xgb.DMatrix(data.GAPPY, base_margin=base), output_margin=True)
    assert_allclose(forest.predict_margin(data.GAPPY, base_margin=base), expected, rtol=1e-5, atol=1e-5)
    # Up to 3.2, XGBoost's in-place prediction adds it once more for every tree, and so disagrees with its DMatrix.
    in_place = booster.inplace_predict(data.GAPPY, predict_type="margin", base_margin=base)
    assert np.allclose(in_place, expected, atol=1e-5) == (XGBOOST_VERSION > (3, 2))


def test_a_nan_threshold_in_xgboost(load, tmp_path):
    document = json.loads(trained("xgb_squared_error").source.get_booster().save_raw("json"))
    for tree in document["learner"]["gradient_booster"]["model"]["trees"][:3]:
        tree["split_conditions"][0] = np.nan
    (path := tmp_path / "model.json").write_text(json.dumps(document))
    assert_array_equal(
        load(path).apply(data.GAPPY), xgb.Booster(model_file=path).predict(xgb.DMatrix(data.GAPPY), pred_leaf=True)
    )


@pytest.mark.parametrize("name", ["lgb_regression", "lgb_never_missing", "lgb_zero_as_missing"])
def test_a_nan_threshold_in_lightgbm(load, name, tmp_path):
    head, *trees = trained(name).source.booster_.model_to_string().split("\nthreshold=")
    text = "\nthreshold=".join([head, *("nan".ljust(tree.index(" ")) + tree[tree.index(" ") :] for tree in trees)])
    (path := tmp_path / "model.txt").write_text(text)
    rows = np.vstack([data.GAPPY, np.full((3, 6), [[np.inf], [-np.inf], [np.nan]])])
    assert_array_equal(load(path).apply(rows), lightgbm.Booster(model_file=path).predict(rows, pred_leaf=True))


@pytest.mark.parametrize("test", ["<", "<=", ">", ">="])
def test_a_nan_threshold_in_a_checkpoint(load, test):
    builder = model_builder.ModelBuilder(
        threshold_type="float64",
        leaf_output_type="float64",
        metadata=model_builder.Metadata(1, "kRegressor", False, 1, [1], (1, 1)),
        tree_annotation=model_builder.TreeAnnotation(1, [0], [0]),
        postprocessor=model_builder.PostProcessorFunc("identity"),
        base_scores=[0.0],
    )
    builder.start_tree()
    for node in range(3):
        builder.start_node(node)
        if node:
            builder.leaf(float(node))
        else:
            builder.numerical_test(0, np.nan, default_left=True, opname=test, left_child_key=1, right_child_key=2)
        builder.end_node()
    builder.end_tree()
    model, rows = builder.commit(), np.array([[-np.inf], [0], [np.inf], [np.nan]])
    assert_array_equal(load(model).predict(rows), treelite.gtil.predict(model, rows).ravel())


def test_lightgbms_json_dump_is_named(tmp_path):
    (path := tmp_path / "model.json").write_text(json.dumps(trained("lgb_binary").source.booster_.dump_model()))
    with pytest.raises(filbert.UnsupportedModelError, match=r"LightGBM's JSON dump.*save_model"):
        filbert.load(path)


@pytest.mark.parametrize("base_score", [0.6151543, 0.3696656, 0.41555327])
def test_xgboosts_base_margin_to_the_last_bit(base_score):
    rows = np.zeros((4, 1), "f4")
    model = xgb.XGBClassifier(n_estimators=1, learning_rate=0, base_score=base_score).fit(rows, [0, 1, 0, 1])
    assert_array_equal(filbert.load(model, "numpy").predict_margin(rows), model.predict(rows, output_margin=True))
