"""The Forest's own work: shapes, base margins, class decisions and pickling."""

import pickle

import catboost
import numpy as np
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.ensemble import RandomForestClassifier

import filbert
from filbert.inputs import blocks
from qa.support.cases import check_answers, data, trained

ROWS = data.GAPPY


@pytest.fixture(params=["numpy", "cpu"])
def load(request):
    return lambda source: filbert.load(trained(source).source if isinstance(source, str) else source, request.param)


def close(got, expected):
    assert got.shape == expected.shape
    assert_allclose(got, expected, rtol=1e-5, atol=1e-5)


def margins_like(forest):
    return np.random.default_rng(0).standard_normal(forest.predict_margin(ROWS).shape).astype(np.float32)


def test_what_a_forest_says_of_itself(load):
    forest = load("lgb_multiclass")
    assert (forest.n_features, forest.n_trees, forest.n_outputs) == (6, 12, 3)
    assert forest.classes.tolist() == ["high", "low", "médium"]
    assert repr(forest) == f"<Forest: multiclass classification, 12 trees, 6 features, on {forest.engine}>"
    assert [labels.tolist() for labels in load("sk_forest_two_targets").classes] == [[0, 1, 2], [0, 5]]
    assert load("lgb_regression").classes is None


def test_per_tree_values_are_each_trees_own_prediction(load):
    model = trained("sk_extra_trees_targets").source
    close(load(model).predict_per_tree(ROWS), np.stack([member.predict(ROWS) for member in model.estimators_], axis=1))
    model = trained("lgb_linear").source
    each = [model.predict(ROWS, start_iteration=tree, num_iteration=1) for tree in range(4)]
    close(load(model).predict_per_tree(ROWS), np.stack(each, axis=1))


@pytest.mark.parametrize(
    ("name", "method", "message"),
    [
        ("lgb_regression", "predict_proba", "needs a classifier"),
        ("sk_isolation", "predict_proba", "needs a classifier"),
        ("xgb_binary", "score_samples", "needs an isolation forest"),
        ("lgb_linear", "shap_values", "linear leaves"),
    ],
)
def test_questions_that_a_model_cannot_answer(name, method, message, load):
    with pytest.raises(filbert.UnsupportedModelError, match=message):
        getattr(load(name), method)(ROWS)


@pytest.mark.parametrize("name", ["xgb_binary", "xgb_softprob", "xgb_poisson", "xgb_crossing_quantiles"])
def test_base_margin_replaces_xgboosts_intercept(name, load, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_CELLS", 1000)
    model, forest = trained(name).source, load(name)
    base = margins_like(forest)
    close(forest.predict(ROWS, base_margin=base), model.predict(ROWS, base_margin=base))
    close(forest.predict_margin(ROWS, base_margin=base), model.predict(ROWS, base_margin=base, output_margin=True))
    if forest.classes is not None:
        close(forest.predict_proba(ROWS, base_margin=base), model.predict_proba(ROWS, base_margin=base))
    values = forest.shap_values(ROWS, base_margin=base)
    expected = model.get_booster().predict(xgb.DMatrix(ROWS, base_margin=base), pred_contribs=True)
    close(values, expected.reshape(values.shape))


def test_base_margin_is_lightgbms_init_score(load):
    model, forest = trained("lgb_multiclass").source, load("lgb_multiclass")
    base = margins_like(forest)
    close(forest.predict_proba(ROWS, base_margin=base), softmax(model.predict(ROWS, raw_score=True) + base, axis=1))


@pytest.mark.parametrize("name", ["cat_scale_and_bias", "cat_poisson", "cat_multi_target"])
def test_base_margin_adds_to_catboosts_bias(name, load):
    forest = load(name)
    base = margins_like(forest)
    pool = catboost.Pool(ROWS, baseline=base.reshape(len(ROWS), -1))
    close(forest.predict(ROWS, base_margin=base.tolist()), trained(name).source.predict(pool))


def test_base_margin_replaces_scikit_learns_init(load):
    model, forest = trained("sk_boosted_regressor").source, load("sk_boosted_regressor")
    base, rows = margins_like(forest), data.DENSE
    close(forest.predict(rows, base_margin=base[:, None]), model.predict(rows) - model.init_.predict(rows) + base)


@pytest.mark.parametrize("name", ["cat_scale_and_bias", "cat_uncertainty", "cat_unseen_names", "sk_boosted_multiclass"])
def test_shap_values_sum_to_the_margin_where_the_library_has_none_to_compare(name, load):
    forest = load(name)
    for base in (None, margins_like(forest)):
        margins = forest.predict_margin(ROWS, base_margin=base).reshape(len(ROWS), -1)
        close(forest.shap_values(ROWS, base_margin=base).sum(axis=2), margins)


@pytest.mark.parametrize(
    ("base", "message"),
    [
        (np.zeros(len(ROWS)), rf"shape \({len(ROWS)},\); expected \({len(ROWS)}, 3\)"),
        (np.zeros((1, 3)), "has shape"),
        (0.0, "has shape"),
        ("zero", "real numbers"),
        (np.ma.masked_all((len(ROWS), 3)), "masked"),
        (np.zeros((len(ROWS), 3), complex), "real numbers"),
    ],
)
def test_bad_base_margins(base, message, load):
    with pytest.raises(filbert.InputError, match=message):
        load("xgb_softprob").predict(ROWS, base_margin=base)


def test_near_ties_fall_as_xgboosts_float32_sums_do(load):
    """Base margins that all but cancel the trees put every row within rounding of the boundary."""
    for name in ("xgb_binary", "xgb_hinge", "xgb_softmax", "xgb_softprob"):
        model, rows = trained(name).source, trained(name).rows()
        trees = model.predict(
            rows, output_margin=True, base_margin=np.zeros_like(model.predict(rows, output_margin=True))
        )
        base = -trees + np.random.default_rng(0).integers(-3, 4, trees.shape).astype(np.float32) * np.float32(4e-8)
        assert_array_equal(load(name).predict(rows, base_margin=base), model.predict(rows, base_margin=base), name)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_threshold_is_strict_and_exact(dtype, load):
    model = RandomForestClassifier(10, max_samples=30, random_state=0).fit(ROWS, data.BINARY)
    share = model.predict_proba(ROWS)[:, 1]
    assert (share == 0.3).any()
    assert_array_equal(load(model).predict_class_index(ROWS.astype(dtype), threshold=0.3)[:, 0], share > 0.3)

    model, rows = trained("lgb_regression").source, ROWS.astype(dtype)
    threshold = model.predict(rows)[0]
    assert_array_equal(
        load(model).predict_class_index(rows, threshold=threshold)[:, 0], model.predict(rows) > threshold
    )
    with pytest.raises(filbert.ConfigError, match="threshold is nan"):
        load(model).predict_class_index(rows, threshold=np.nan)


@pytest.mark.parametrize("objective", ["reg:squarederror", "reg:gamma"])
def test_a_threshold_is_exact_among_large_values(objective, load):
    model = xgb.XGBRegressor(objective=objective, n_estimators=60, max_depth=3, n_jobs=1).fit(ROWS, 1e6 * data.POSITIVE)
    forest, values = load(model), model.predict(ROWS)
    for threshold in values[:40].tolist():
        assert_array_equal(forest.predict_class_index(ROWS, threshold=threshold)[:, 0], values > threshold)


def test_a_threshold_for_a_model_without_trees(load):
    booster = xgb.train({"base_score": 0.25}, xgb.DMatrix(ROWS, data.VALUE), 0)
    assert load(booster).predict_class_index(ROWS[:1], threshold=0.2).tolist() == [[1]]


@pytest.mark.parametrize(("given", "read"), [("i1", "f8"), ("f2", "f8"), ("i4", "f8"), (">f4", "f4")])
def test_warming_up_prepares_the_dtype_that_such_rows_become(given, read, load, monkeypatch):
    forest, warmed = load("xgb_binary"), []
    monkeypatch.setattr(forest._runner.engine, "warm_up", lambda dtype, shap: warmed.append(dtype))
    forest.warm_up(given)
    assert warmed == [np.dtype(read)] == [forest.predict_margin(np.ones((1, 6), given)).dtype]
    with pytest.raises(filbert.ConfigError, match="dtype is 'wide'"):
        forest.warm_up("wide")


def test_near_ties_between_linear_leaves(load):
    model, rows = trained("lgb_linear_multiclass").source, ROWS.astype(np.float32)
    margins = model.predict(rows, raw_score=True)
    winner = np.arange(len(rows)) % 3
    base = 1e-10 * np.eye(3)[winner] - margins
    forest = load(model)
    forest.warm_up()
    assert_array_equal(forest.predict(rows, base_margin=base), model.classes_[winner])


def test_an_outliers_decision_function_is_negative_exactly_where_scikit_learns_is(load):
    case = trained("sk_isolation_offset_on_a_score")
    expected = case.expected()["decision_function"]
    assert (expected == 0).any()
    assert_array_equal(np.sign(load(case.source).decision_function(case.rows())), np.sign(expected))


def test_interaction_values_are_xgboosts(load):
    booster = trained("xgb_softprob").source.get_booster()
    expected = booster.predict(xgb.DMatrix(ROWS[:40]), pred_interactions=True)
    close(load(booster).shap_interaction_values(ROWS[:40].tolist()), expected)


@pytest.mark.parametrize("protocol", [2, pickle.HIGHEST_PROTOCOL])
@pytest.mark.parametrize("name", ["sk_histogram_odd_categories", "lgb_linear", "sk_isolation", "xgb_missing_zero"])
def test_a_pickled_forest_answers_alike(name, protocol, load):
    forest = load(name)
    copy = pickle.loads(pickle.dumps(forest, protocol))
    assert copy.engine == forest.engine
    check_answers(copy, trained(name))


def test_a_pickle_holds_only_the_models_arrays(load):
    forest = load(RandomForestClassifier(20, random_state=0).fit(ROWS, data.BINARY))
    forest.shap_values(ROWS[:2])
    buffers = []
    outline = pickle.dumps(forest, 5, buffer_callback=buffers.append)
    assert len(outline) < 4000
    assert sum(buffer.raw().nbytes for buffer in buffers) < 45 * forest.model.ensemble.n_nodes
    assert b"sklearn" not in outline
