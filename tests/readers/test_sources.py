"""Files as users really save them, and the sources that are refused by name."""

import gzip
import json
import os
import pickle
import subprocess
import sys

import catboost
import joblib
import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from sklearn import decomposition, ensemble, linear_model, pipeline

import filbert
from filbert.readers import export_model
from qa.support.cases import check_answers, data, of_catboost, trained
from qa.support.cases.case import compare

QUIET_CATBOOST = {"iterations": 2, "verbose": 0, "allow_writing_files": False, "thread_count": 1}
XGBOOST_KINDS = ["xgb_binary", "xgb_dart", "xgb_pruned", "xgb_vector_leaves", "xgb_partitioned_categories"]


def check_file(path, content, name):
    path.write_bytes(content)
    check_answers(filbert.load(path, "numpy"), trained(name))


def xgboost_document(name):
    return json.loads(trained(name).source.get_booster().save_raw("json"))


@pytest.mark.parametrize("name", [*XGBOOST_KINDS, "xgb_softprob", "xgb_crossing_quantiles", "xgb_single_leaves"])
def test_xgboost_json_under_a_misleading_name(name, tmp_path):
    check_file(tmp_path / "model.ubj", trained(name).source.get_booster().save_raw("json"), name)


def test_xgboost_json_reformatted_and_with_unknown_fields(tmp_path):
    document = xgboost_document("xgb_binary")
    forest = document["learner"]["gradient_booster"]["model"]
    for part in (document, document["learner"], forest, forest["trees"][0], forest["trees"][1]["tree_param"]):
        part["a_later_field"] = {"nested": [1, [2, "three"]]}
    document["learner"]["attributes"]["best_iteration"] = "the user's own words"
    text = json.dumps(document, indent=2, sort_keys=True).replace("\n", "\r\n")
    check_file(tmp_path / "model", b"\xef\xbb\xbf\r\n" + text.encode(), "xgb_binary")


def test_xgboost_memory_snapshot(tmp_path):
    snapshot = trained("xgb_binary").source.get_booster().__getstate__()["handle"]
    check_file(tmp_path / "snapshot", bytes(snapshot), "xgb_binary")


def test_xgboost_booster_without_trees():
    booster = xgb.train({"base_score": 0.25}, xgb.DMatrix(data.DENSE, data.VALUE), 0)
    assert filbert.load(booster, "numpy").predict(data.DENSE[:2]).tolist() == [0.25, 0.25]


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n") + "\r\n\r\n",
        lambda text: text[: text.index("pandas_categorical")],
        lambda text: text[: text.index("\nfeature_importances")],
        lambda text: "\n".join(line for line in text.split("\n") if not line.startswith("tree_sizes")),
        lambda text: text.replace("label_index", "a_later_field=1\nlabel_index"),
    ],
    ids=["plain", "windows", "command line", "trees only", "no sizes", "unknown field"],
)
def test_lightgbm_text(edit, tmp_path):
    text = trained("lgb_categorical").source.booster_.model_to_string()
    check_file(tmp_path / "modèle.bin", edit(text).encode(), "lgb_categorical")


def test_lightgbm_training_continued_with_linear_leaves():
    parameters = {"verbose": -1, "num_leaves": 5, "num_threads": 1}
    plain = lgb.train(parameters, lgb.Dataset(data.GAPPY, data.VALUE), 2)
    mixed = lgb.train({**parameters, "linear_tree": True}, lgb.Dataset(data.GAPPY, data.VALUE), 3, init_model=plain)
    np.testing.assert_allclose(filbert.load(mixed, "numpy").predict(data.GAPPY), mixed.predict(data.GAPPY), atol=1e-12)


def test_catboost_sum_of_models():
    total = catboost.sum_models([trained("cat_symmetric").source, trained("cat_quantile").source], [0.3, 0.7])
    np.testing.assert_allclose(filbert.load(total, "numpy").predict(data.GAPPY), total.predict(data.GAPPY), atol=1e-12)


def test_catboost_regressor_made_from_a_sum_answers_without_the_link():
    total = catboost.to_regressor(catboost.sum_models([trained("cat_poisson").source] * 2))
    compare(filbert.load(total, "numpy"), data.GAPPY, {"predict": total.predict(data.GAPPY)})


def test_lightgbm_takes_an_objective_in_any_case():
    model = lgb.LGBMRegressor(objective="Binary", n_estimators=2, verbose=-1).fit(data.GAPPY, data.BINARY)
    compare(filbert.load(model, "numpy"), data.GAPPY, {"predict": model.predict(data.GAPPY)})


class SquaredError:
    def calc_ders_range(self, margins, targets, weights):
        return [(targets[row] - 0.5 - margins[row], -1.0) for row in range(len(targets))]


def test_catboost_classifier_with_a_custom_loss():
    model = catboost.CatBoostClassifier(loss_function=SquaredError(), eval_metric="Logloss", **QUIET_CATBOOST)
    model.fit(data.GAPPY, np.where(data.BINARY, "yes", "no"))
    compare(filbert.load(model, "numpy"), data.GAPPY, of_catboost.estimator_answers(model, data.GAPPY))

    model = catboost.CatBoostClassifier(loss_function=SquaredError(), eval_metric="AUC", **QUIET_CATBOOST)
    with pytest.raises(filbert.UnsupportedModelError, match="no classes"):
        filbert.load(model.fit(data.GAPPY, data.BINARY))


def test_files_load_without_their_libraries(tmp_path):
    names = ["xgb_binary", "lgb_multiclass", "sk_histogram_categories", "cat_binary"]
    paths = [export_model(trained(name).source, tmp_path / name).path for name in names]
    script = """
import sys
sys.modules.update(dict.fromkeys(["xgboost", "lightgbm", "sklearn", "catboost", "pandas", "polars"]))
import filbert
print([filbert.load(path, "numpy").predict([[1.0] * 6]).tolist() for path in sys.argv[1:]])
"""
    output = subprocess.run([sys.executable, "-c", script, *paths], capture_output=True, check=True, encoding="utf-8")
    assert output.stdout.strip() == str([trained(name).source.predict(np.ones((1, 6))).tolist() for name in names])


class Overriding(ensemble.RandomForestRegressor):
    def predict(self, X):
        return super().predict(X) + 1


def shifted(base, **parameters):
    class Shifted(base):
        def predict(self, X):
            return super().predict(X) + 1

    return fit(Shifted(**parameters))


def histogram_with(categories):
    frame = pd.DataFrame({"kind": pd.Categorical.from_codes(data.CLASS, categories)})
    return ensemble.HistGradientBoostingRegressor(max_iter=1).fit(frame, data.VALUE)


def catboost_with(**features):
    frame = pd.DataFrame({"number": data.NOISE, "word": data.WORD, "vector": list(data.VALUES)})
    columns = ["number", *next(iter(features.values()))]
    return catboost.CatBoostClassifier(**QUIET_CATBOOST, **features).fit(frame[columns], data.BINARY)


def fit(estimator):
    return estimator.fit(data.DENSE, data.VALUE)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fit(xgb.XGBRegressor(booster="gblinear", n_estimators=1)), "gblinear"),
        (lambda: fit(lgb.LGBMRegressor(n_estimators=1, pred_early_stop=True, verbose=-1)), "pred_early_stop"),
        (lambda: catboost_with(embedding_features=["vector"]), "embedding features"),
        (lambda: fit(ensemble.AdaBoostRegressor(n_estimators=1)), "AdaBoostRegressor"),
        (
            lambda: fit(pipeline.make_pipeline(decomposition.PCA(), ensemble.RandomForestRegressor(1))),
            "Pipeline.*PCA",
        ),
        (lambda: fit(Overriding(n_estimators=1)), "overrides scikit-learn's predict"),
        (lambda: fit(ensemble.GradientBoostingRegressor(n_estimators=1, init=linear_model.Ridge())), "Ridge"),
        (lambda: shifted(xgb.XGBRegressor, n_estimators=1), "overrides XGBoost's predict"),
        (lambda: shifted(lgb.LGBMRegressor, n_estimators=1, verbose=-1), "overrides LightGBM's predict"),
        (lambda: shifted(catboost.CatBoostRegressor, **QUIET_CATBOOST), "overrides CatBoost's predict"),
        (lambda: histogram_with(pd.period_range("2020-01", periods=3, freq="M")), "categories of type Period"),
        (lambda: histogram_with(pd.interval_range(0, 3)), "categories of type Interval"),
        (lambda: xgb.DMatrix(data.DENSE), "neither a booster nor an estimator"),
        (lambda: b"tree\n", "expected a path"),
        (lambda: None, "expected a path"),
    ],
)
def test_unsupported_objects(make, message):
    with pytest.raises(filbert.UnsupportedModelError, match=message):
        filbert.load(make())


@pytest.mark.parametrize(
    "kind",
    [xgb.XGBClassifier, lgb.LGBMRegressor, catboost.CatBoostRegressor, ensemble.HistGradientBoostingClassifier],
)
def test_unfitted_estimators(kind):
    with pytest.raises(filbert.ModelError, match=f"{kind.__name__}: it is not fitted"):
        filbert.load(kind())


def with_objective(name):
    document = xgboost_document("xgb_binary")
    document["learner"]["objective"]["name"] = name
    return json.dumps(document)


def with_catboost_features(path, key):
    trained("cat_binary").source.save_model(path, format="json")
    document = json.loads(path.read_text())
    document["features_info"][key] = [{"feature_index": 0, "flat_feature_index": 6}]
    path.write_text(json.dumps(document))


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: None, "No such file"),
        (lambda path: path.mkdir(), "holds no files"),
        (os.mkfifo, "not a regular file"),
        (lambda path: path.touch(), "empty"),
        (lambda path: path.write_text("a,b\n1,2\n"), "not an XGBoost, LightGBM"),
        (lambda path: path.write_text('{"name": 1}'), "neither XGBoost's nor CatBoost's"),
        (lambda path: path.write_bytes(pickle.dumps(trained("xgb_binary").source)), "pickle.*--pickle"),
        (lambda path: joblib.dump(trained("sk_forest_binary").source, path, compress=3), "joblib.*--pickle"),
        (lambda path: path.write_bytes(gzip.compress(b"tree\n")), "compressed"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"), "Git LFS"),
        (lambda path: trained("xgb_binary").source.get_booster().dump_model(path, dump_format="json"), "dump"),
        (lambda path: with_catboost_features(path, "text_features"), "text features"),
        (lambda path: path.write_text(with_objective("reg:later")), "objective 'reg:later'"),
    ],
)
def test_unusable_files_are_named(write, message, tmp_path):
    write(tmp_path / "the model")
    with pytest.raises(filbert.ModelError, match=f"the model: .*{message}"):
        filbert.load(tmp_path / "the model")
