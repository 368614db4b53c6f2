"""`iteration_limit`, `missing_value` and `model_type`."""

import catboost
import lightgbm as lgb
import numpy as np
import pytest
import scipy.sparse
import treelite
import xgboost as xgb
from numpy.testing import assert_allclose

import filbert
from filbert.readers import export_model, read_model
from qa.support.cases import data, trained


def load(source, **options):
    return filbert.load(source, "numpy", **options)


def close(got, expected):
    assert_allclose(got, expected, rtol=1e-5, atol=1e-5)


@pytest.fixture(params=["json", "ubj"])
def stopped_file(tmp_path, request):
    trained("xgb_early_stopping").source.save_model(path := tmp_path / f"model.{request.param}")
    return path


def test_an_estimators_file_stops_at_its_best_iteration(stopped_file, tmp_path, caplog):
    expected = trained("xgb_early_stopping").source.predict(data.GAPPY)
    stored = export_model(stopped_file, tmp_path / "stored").path
    for model in read_model(stopped_file), read_model(stored), read_model(stored, as_booster=True):
        close(filbert.Forest(model, "numpy").predict(data.GAPPY), expected)
    assert not caplog.text


def test_all_rounds_of_an_estimators_file(stopped_file, tmp_path):
    booster = xgb.Booster(model_file=stopped_file)
    assert booster.best_iteration + 1 < booster.num_boosted_rounds()
    for model in (
        read_model(stopped_file, as_booster=True),
        read_model(stopped_file, iteration_limit="all"),
        read_model(trained("xgb_early_stopping").source, iteration_limit="all"),
        read_model(export_model(stopped_file, tmp_path / "all", iteration_limit="all").path),
        read_model(export_model(booster, tmp_path / "booster").path),
    ):
        close(filbert.Forest(model, "numpy").predict(data.GAPPY), booster.predict(xgb.DMatrix(data.GAPPY)))


def test_a_boosters_file_stops_at_its_best_iteration_only_if_asked(tmp_path, caplog):
    estimator = trained("xgb_early_stopping").source
    estimator.get_booster().save_model(path := tmp_path / "model.json")
    close(load(path).predict(data.GAPPY), estimator.get_booster().predict(xgb.DMatrix(data.GAPPY)))
    close(load(path, iteration_limit="best").predict(data.GAPPY), estimator.predict(data.GAPPY))
    assert not caplog.text


@pytest.mark.parametrize(
    ("kind", "objective", "n_targets"),
    [
        (xgb.XGBRegressor, "binary:logistic", 1),
        (xgb.XGBClassifier, "reg:logistic", 1),
        (xgb.XGBClassifier, "binary:logistic", 2),
    ],
)
def test_an_estimators_file_gives_labels_or_values_as_its_kind_does(kind, objective, n_targets, tmp_path):
    target = np.squeeze(data.DENSE[:, :n_targets] > 0).astype(int)
    kind(n_estimators=3, objective=objective).fit(data.GAPPY, target).save_model(tmp_path / "model.ubj")
    (reloaded := kind()).load_model(tmp_path / "model.ubj")
    close(load(tmp_path / "model.ubj").predict(data.GAPPY), reloaded.predict(data.GAPPY))


def test_a_limit_overrides_an_estimators_best_iteration():
    for name, predict in (
        ("xgb_early_stopping", lambda model, n: model.predict(data.GAPPY, iteration_range=(0, n))),
        ("lgb_early_stopping", lambda model, n: model.predict(data.GAPPY, num_iteration=n)),
    ):
        source = trained(name).source
        rounds = read_model(source).best_rounds + 2
        close(load(source, iteration_limit=rounds).predict(data.GAPPY), predict(source, rounds))


def test_catboost_best_iteration():
    model = catboost.CatBoostRegressor(
        iterations=15, learning_rate=1, use_best_model=False, verbose=0, allow_writing_files=False, thread_count=1
    )
    held_out = data.GAPPY[data.HELD_OUT], data.NOISY[data.HELD_OUT]
    model.fit(data.GAPPY[data.TRAIN], data.NOISY[data.TRAIN], eval_set=held_out)
    assert model.best_iteration_ + 1 < model.tree_count_
    close(load(model).predict(data.GAPPY), model.predict(data.GAPPY))
    best = model.predict(data.GAPPY, ntree_end=model.best_iteration_ + 1)
    close(load(model, iteration_limit="best").predict(data.GAPPY), best)


FIRST_TWO_ROUNDS = {
    "xgb": lambda model, rows: model.predict_proba(rows, iteration_range=(0, 2)),
    "lgb": lambda model, rows: model.predict_proba(rows, num_iteration=2),
    "cat": lambda model, rows: model.predict_proba(rows, ntree_end=2),
    "sk": lambda model, rows: list(model.staged_predict_proba(rows))[1],
}


@pytest.mark.parametrize(
    "name",
    [
        *("xgb_softprob", "xgb_dart_multiclass", "xgb_vector_leaf_classes", "xgb_partitioned_categories"),
        *("lgb_multiclass", "lgb_forest_multiclass", "lgb_linear_multiclass", "lgb_one_hot_categories"),
        *("cat_multiclass", "cat_loss_guided_classes", "sk_boosted_multiclass", "sk_histogram_multiclass"),
    ],
)
def test_a_limit_counts_rounds(name):
    case = trained(name)
    expected = FIRST_TWO_ROUNDS[name.partition("_")[0]](case.source, case.training_rows)
    close(load(case.source, iteration_limit=np.int64(2)).predict_proba(case.training_rows), expected)


def test_a_limit_on_a_forest_averages_its_first_trees():
    model = trained("sk_forest_regressor").source
    expected = np.mean([member.predict(data.GAPPY) for member in model.estimators_[:3]], axis=0)
    close(load(model, iteration_limit=3).predict(data.GAPPY), expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"iteration_limit": 5}, "asks for 5 rounds, but the model has 4"),
        ({"iteration_limit": "best"}, "records no best iteration"),
        *(
            ({"iteration_limit": limit}, "expected 'all', 'best' or a whole number")
            for limit in (0, -1, 1.5, True, "2")
        ),
        ({"missing_value": "0"}, "missing_value is '0'"),
        ({"model_type": "lightgbm"}, "model_type is 'lightgbm', but the model is 'xgboost_ubj'"),
        ({"model_type": "onnx"}, "expected one of xgboost, "),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(filbert.ConfigError, match=message):
        read_model(trained("xgb_binary").source, **options)


def test_a_limit_is_refused_where_rounds_cannot_be_told():
    converted = treelite.frontend.from_xgboost(trained("xgb_forest").source.get_booster())
    with pytest.raises(filbert.ConfigError, match="which trees make up a round"):
        load(converted, iteration_limit=1)


def test_missing_value_serves_dense_rows_to_a_model_trained_on_sparse_ones():
    booster = trained("xgb_sparse_training").source.get_booster()
    expected = booster.predict(xgb.DMatrix(scipy.sparse.csr_matrix(data.DENSE)))
    close(load(booster, missing_value=0).predict(data.DENSE), expected)
    assert not np.allclose(load(booster).predict(data.DENSE), expected, atol=1e-3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["lgb_linear", "lgb_categorical", "sk_histogram_categories", "cat_nan_above"])
def test_missing_value_reads_as_nan(name, dtype):
    source, rows = trained(name).source, data.GAPPY.astype(dtype)
    close(load(source, missing_value=-99.9).predict(np.nan_to_num(rows, nan=-99.9)), source.predict(rows))


def test_nan_cancels_an_estimators_missing_value():
    model = trained("xgb_missing_zero").source
    close(load(model, missing_value=np.nan).predict(data.DENSE), model.get_booster().inplace_predict(data.DENSE))


def test_a_missing_value_that_is_also_a_code_is_refused():
    with pytest.raises(filbert.UnsupportedModelError, match="also the code"):
        load(trained("sk_histogram_categories").source, missing_value=0)


def test_a_saved_lightgbm_booster_holds_only_its_best_rounds(tmp_path):
    booster = trained("lgb_early_stopping").source
    booster.save_model(tmp_path / "model.txt")
    expected = lgb.Booster(model_file=tmp_path / "model.txt").predict(data.GAPPY)
    close(load(tmp_path / "model.txt").predict(data.GAPPY), expected)
