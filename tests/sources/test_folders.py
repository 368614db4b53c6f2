"""Folders as MLflow, Spark and `filbert add` save them."""

import json
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import skops.io
import xgboost
import yaml
from sklearn.ensemble import RandomForestClassifier

import filbert
from filbert.backend.files import read_version

SAVED = Path(__file__).parents[1] / "data" / "saved_models"
ROWS = pd.read_csv(SAVED / "rows.csv")
LABELS = (ROWS.income > 0).astype(int)
NAMES = sorted(path.stem for path in SAVED.glob("*.json"))


def check(source, name):
    forest = filbert.load(source, "numpy")
    answers = json.loads((SAVED / f"{name}.json").read_text())
    assert (forest.classes is not None) == ("predict_proba" in answers)
    for method, expected in answers.items():
        got = getattr(forest, method)(ROWS if forest.feature_names is None else ROWS.iloc[:, ::-1])
        if got.dtype.kind == "f":
            np.testing.assert_allclose(got, expected, atol=1e-6)
        else:
            assert got.tolist() == expected


@pytest.fixture
def copy(tmp_path):
    return lambda name: Path(shutil.copytree(SAVED / name, tmp_path / name))


def edit_params(folder, **params):
    (path,) = folder.glob("metadata/part-*")
    metadata = json.loads(path.read_text())
    metadata["class"] = params.pop("kind", metadata["class"])
    metadata["paramMap"] |= params
    path.write_text(json.dumps(metadata))


def edit_description(folder, change):
    description = yaml.safe_load((folder / "MLmodel").read_text())
    change(description)
    (folder / "MLmodel").write_text(yaml.safe_dump(description))


@pytest.mark.parametrize("name", NAMES)
def test_a_folder_answers_as_what_its_library_loads_from_it(name, tmp_path, caplog):
    check(SAVED / name, name)
    check(shutil.make_archive(tmp_path / "model", "gztar", SAVED / name), name)
    check(shutil.make_archive(tmp_path / "model", "zip", SAVED, name), name)
    check(filbert.add(SAVED / name, tmp_path / "models", name="m"), name)
    assert not [record for record in caplog.records if record.levelname == "WARNING"]


@pytest.mark.parametrize(
    ("name", "file"), [("mlflow_xgboost_stopped", "model.ubj"), ("mlflow_xgboost_regressor", "model.json")]
)
def test_an_estimators_file_answers_the_same_alone(name, file):
    check(SAVED / name / file, name)


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("mlflow_catboost_plain", "model.cb"),
        ("spark_missing_zero", "model/part-00000"),
        ("spark_stopped", "model/part-00000"),
        ("spark_two_rounds", "model/part-00000"),
    ],
)
def test_the_file_alone_would_answer_otherwise(name, file):
    with pytest.raises(AssertionError):
        check(SAVED / name / file, name)


def test_spark_cuts_a_large_model_into_lines_and_a_search_keeps_its_best(copy, tmp_path):
    folder = copy("spark_missing_zero")
    text = (folder / "model" / "part-00000").read_text().strip()
    (folder / "model" / "part-00000").write_text("".join(f"{text[at : at + 99]}\n" for at in range(0, len(text), 99)))
    search = tmp_path / "search"
    shutil.copytree(folder / "metadata", search / "metadata")
    edit_params(search, kind="pyspark.ml.tuning.CrossValidatorModel")
    folder.rename(search / "bestModel")
    check(search, "spark_missing_zero")


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"iteration_range": [1, 2]}, "starts past 0"),
        ({"base_margin_col": "prior"}, "from its column 'prior'; name the file in"),
        ({"missing": "zero"}, "missing_value is 'zero'"),
        ({"kind": "org.apache.spark.ml.classification.GBTClassificationModel"}, "GBTClassificationModel is not"),
        ({"kind": "ml.dmlc.xgboost4j.scala.spark.XGBoostRegressionModel"}, r"XGBoost4J.*missing value \(0.0\)"),
    ],
)
def test_spark_models_that_are_refused(copy, params, message):
    edit_params(folder := copy("spark_missing_zero"), **params)
    with pytest.raises(filbert.FilbertError, match=message):
        filbert.load(folder)


def test_a_spark_pipeline_may_only_assemble_plain_columns(copy):
    with pytest.raises(filbert.UnsupportedModelError, match="Spark's StandardScalerModel is not supported"):
        filbert.load(SAVED / "spark_scaled")
    edit_params(next((folder := copy("mlflow_spark")).glob("sparkml/stages/0_*")), inputCols=["income", "pair"])
    with pytest.raises(filbert.UnsupportedModelError, match="3 features of 2 columns"):
        filbert.load(folder)


class Tells:
    def __reduce__(self):
        return os.mkdir, ("opened",)


def test_mlflows_scikit_learn_flavour(copy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = RandomForestClassifier(2, random_state=0).fit(ROWS, LABELS)
    skops.io.dump(model, (safe := copy("mlflow_sklearn_skops")) / "model.skops")
    ((pickled := copy("mlflow_sklearn_cloudpickle")) / "model.pkl").write_bytes(pickle.dumps(model))
    for forest in (filbert.load(safe, "numpy"), filbert.load(pickled, "numpy", pickle=True)):
        np.testing.assert_allclose(forest.predict_proba(ROWS), model.predict_proba(ROWS))

    # What a description says of its file's format counts for nothing.
    (safe / "model.skops").write_bytes(pickle.dumps(Tells()))
    for source in (safe, pickled, shutil.make_archive("packed", "gztar", safe)):
        with pytest.raises(filbert.UnsupportedModelError, match="--pickle"):
            filbert.load(source)
    assert not Path("opened").exists()


def test_a_signature_names_the_columns_of_a_model_trained_on_an_array(copy):
    model = xgboost.train({}, xgboost.DMatrix(ROWS.to_numpy(), LABELS), 2)
    model.save_model((folder := copy("mlflow_xgboost_booster")) / "model.ubj")
    inputs = json.dumps([{"type": "double", "name": name, "required": True} for name in ROWS])
    edit_description(folder, lambda description: description.update(signature={"inputs": inputs}))
    got = filbert.load(folder, "numpy").predict(ROWS.iloc[:, ::-1])
    np.testing.assert_allclose(got, model.inplace_predict(ROWS.to_numpy()), atol=1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda flavours: flavours.pop("xgboost"), "flavours are 'python_function'; expected 'xgboost'"),
        (lambda flavours: flavours["xgboost"].update(data="gone"), "lacks 'gone'"),
        (lambda flavours: flavours["xgboost"].update(data="../model.ubj"), "outside itself"),
        (lambda flavours: flavours["xgboost"].update(data=str(SAVED / "mlflow_catboost/model.cb")), "outside itself"),
        (lambda flavours: flavours.update(xgboost=3), "damaged"),
    ],
)
def test_a_bad_description_is_named(copy, change, message):
    edit_description(folder := copy("mlflow_xgboost_booster"), lambda description: change(description["flavors"]))
    with pytest.raises(filbert.ModelError, match=f"mlflow_xgboost_booster: .*{message}"):
        filbert.load(folder)


def test_a_plain_folder_must_hold_one_model(tmp_path):
    (tmp_path / "metrics.json").write_text('{"learner": "xgboost", "auc": 0.9}')
    with pytest.raises(filbert.ModelError, match=r"no model file, only 'metrics\.json'"):
        filbert.load(tmp_path)
    shutil.copy(SAVED / "mlflow_xgboost_booster" / "model.ubj", tmp_path / "xgboost-model")
    shutil.copy(tmp_path / "xgboost-model", tmp_path / "._xgboost-model")
    check(tmp_path, "mlflow_xgboost_booster")
    (tmp_path / "scaler").write_bytes(pickle.dumps({}))
    with pytest.raises(filbert.ModelError, match=r"2 things that could be the model.*'scaler', 'xgboost-model'"):
        filbert.load(tmp_path, pickle=True)


def test_a_version_is_read_as_its_config_says(tmp_path, monkeypatch):
    models = [xgboost.XGBClassifier(n_estimators=rounds).fit(ROWS, LABELS) for rounds in (3, 4)]
    first, second = (filbert.add(model, tmp_path / "models", name="m") for model in models)
    folder = first.parent
    shutil.copy(SAVED / "mlflow_lightgbm_booster" / "model.lgb", first / "model.txt")
    parameters = {"iteration_limit": 2, "missing_value": 0.5, "model_type": "xgboost_ubj", "threshold": 0.9}
    lines = (f'parameters {{ key: "{key}" value {{ string_value: "{text}" }} }}' for key, text in parameters.items())
    (folder / "config.pbtxt").write_text('backend: "fil"\n' + "\n".join(lines))

    packed = shutil.make_archive(tmp_path / "model", "gztar", folder.parent)
    monkeypatch.chdir(first)
    for source, model in [(first, 0), (".", 0), (second, 1), (folder, 1), (folder.parent, 1), (packed, 1)]:
        expected = models[model].predict_proba(ROWS.mask(ROWS == 0.5), iteration_range=(0, 2))
        forest = filbert.load(source, "numpy")
        np.testing.assert_allclose(forest.predict_proba(ROWS), expected, atol=1e-6)
        assert (expected[:, 1] > 0.5).any() and forest.predict(ROWS).tolist() == (expected[:, 1] > 0.9).tolist()
    assert filbert.load(first, "numpy", iteration_limit=3).n_trees == 3

    (folder / "config.pbtxt").write_text('backend: "fil"\nversion_policy { all {} }')
    with pytest.raises(filbert.ModelError, match="versions 1, 2; name one"):
        filbert.load(folder)


@pytest.mark.parametrize("file", ["model.skops", "model.tar.gz"])
def test_the_server_opens_neither_skops_nor_archives(tmp_path, file):
    shutil.copy(SAVED / "mlflow_lightgbm_skops" / "model.skops", tmp_path)
    shutil.make_archive(tmp_path / "model", "gztar", SAVED / "mlflow_xgboost_booster")
    with pytest.raises(filbert.UnsupportedModelError, match="compressed"):
        read_version({"default_model_filename": file}, tmp_path)
