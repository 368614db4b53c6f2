"""Pipelines, wrappers and CatBoost's categories, through every command."""

import json
from functools import cache
from inspect import signature
from pathlib import Path

import catboost
import joblib
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn import calibration, compose, impute, pipeline, preprocessing

import filbert as library
from filbert.backend.files import read_version
from filbert.cli import parse_arguments
from filbert.serving.model_folders import read_config
from filbert.tables.records import Dialect
from tests.backend.fake_triton import Served
from tests.sources.test_folders import SAVED

random = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {
        "time": 1.7e9 + random.random(400) * 600,
        "branch": random.choice(["007", "7", "NA", "a/b c"], 400),
        "online": random.random(400) < 0.5,
        "grade": random.choice([1, 2, 30, np.nan], 400),
        "shop": 2**60 + random.integers(3, size=400),
    }
)
RISK = (ROWS.time - 1.7e9) / 300 + (ROWS.branch == "007") - (ROWS.branch == "NA") + ROWS.online + ROWS.shop % 3
LABELS = (RISK + ROWS.grade.fillna(3) % 4 + random.normal(size=400) > 4.5).astype(int)
CATEGORIES = ["branch", "online", "grade", "shop"]
WHOLE_GRADES = ROWS.assign(grade=ROWS.grade.fillna(0).astype(int))


def with_steps():
    numbers = pipeline.make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler())
    encoders = [(preprocessing.OneHotEncoder(handle_unknown="ignore"), [name]) for name in CATEGORIES]
    columns = compose.make_column_transformer((numbers, ["time"]), *encoders)
    return pipeline.make_pipeline(columns, xgboost.XGBClassifier(n_estimators=8, n_jobs=1))


def with_counters(categories=CATEGORIES):
    return catboost.CatBoostClassifier(
        20, cat_features=categories, verbose=0, allow_writing_files=False, thread_count=1
    )


MODELS = {
    "pipeline": (with_steps, ROWS),
    "calibrated": (lambda: calibration.CalibratedClassifierCV(with_steps(), cv=2), ROWS),
    "catboost": (with_counters, WHOLE_GRADES),
}
each_model = pytest.mark.parametrize("kind", MODELS)


@cache
def fitted(kind):
    make, rows = MODELS[kind]
    return make().fit(rows, LABELS), rows


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def predict(filbert):
    def predict(kind, *arguments):
        version = library.add(fitted(kind)[0], "models", name=kind)
        return filbert("predict", version, *arguments, "--proba", "--engine", "numpy")

    return predict


def about_cells(outcome):
    return [line for line in outcome.warnings.splitlines() if "cells" in line]


@each_model
@pytest.mark.parametrize("grades", ["Int64", float])
def test_csv_columns_are_read_as_the_models_types(predict, kind, grades):
    model, rows = fitted(kind)
    rows.astype({"grade": grades}).iloc[:, ::-1].to_csv("rows.csv", index=False)
    outcome = predict(kind, "rows.csv")
    np.testing.assert_allclose(outcome.table.proba_1, model.predict_proba(rows)[:, 1], atol=1e-6)
    assert about_cells(outcome) == []


@each_model
def test_unseen_cells_are_counted_once_or_refused(predict, kind):
    model, rows = fitted(kind)
    rows = rows.copy()
    rows.loc[[5, 9, 300], "branch"], rows.loc[7, "grade"] = "07", 4
    rows.to_csv("rows.csv", index=False)
    outcome = predict(kind, "rows.csv", "--margin", "--shap")
    np.testing.assert_allclose(outcome.table.proba_1, model.predict_proba(rows)[:, 1], atol=1e-6)
    branch, grade = about_cells(outcome)
    assert branch == "column 'branch': 3 of 400 cells were unseen in training, such as '07'"
    assert grade.startswith("column 'grade': 1 of 400 cells")
    assert predict(kind, "rows.csv", "--unseen", "error").fails_with("data row 6: column 'branch' holds '07'")


@each_model
def test_a_partitioned_folder(predict, kind):
    model, rows = fitted(kind)
    rows.assign(id=range(400)).to_parquet("rows", partition_cols=["branch", "online", "shop"])
    Path("rows/_SUCCESS").touch()
    table = predict(kind, "rows", "--keep", "id", "--keep", "branch", "-o", "out.parquet") and pd.read_parquet(
        "out.parquet"
    )
    table = table.sort_values("id")
    np.testing.assert_allclose(table.proba_1, model.predict_proba(rows)[:, 1], atol=1e-6)
    assert table.branch.tolist() == rows.branch.tolist()


def test_partitions_that_hold_gaps_or_lack_a_column(predict):
    model, rows = fitted("pipeline")
    rows.assign(id=range(400)).astype({"grade": "Int64"}).to_parquet("rows", partition_cols=["grade"])
    table = predict("pipeline", "rows", "--keep", "id").table.astype({"id": int}).sort_values("id")
    np.testing.assert_allclose(table.proba_1, model.predict_proba(rows)[:, 1], atol=1e-6)

    assert predict("pipeline", "rows", "-o", "rows/out.parquet").fails_with("would become a part of the input")
    rows.drop(columns="time").to_parquet("rows/later.parquet")
    assert predict("pipeline", "rows").fails_with("later.parquet", "lacks 1", "'time'")
    Path("rows/_delta_log").mkdir()
    assert predict("pipeline", "rows").fails_with("Delta table")


def test_a_model_without_names_takes_no_feature_from_a_folders_name(filbert, nameless):
    nameless.rows.assign(day="monday").to_parquet("rows", partition_cols=["day"])
    table = filbert("predict", nameless.path, "rows", "--keep", "day", "--engine", "numpy").table
    np.testing.assert_allclose(table.prediction, nameless.estimator.predict(nameless.rows.to_numpy()), rtol=1e-6)
    nameless.rows.iloc[:, ::-1].to_parquet("rows/other.parquet")
    assert filbert("predict", nameless.path, "rows").fails_with("differ in their columns")


@pytest.mark.parametrize("kind", ["pipeline", "calibrated"])
def test_the_schema_tells_a_client_how_to_get_the_models_own_answer(filbert, kind, caplog):
    make, rows = MODELS[kind]
    rows = rows.assign(shop=rows.shop % 3)
    model = make().fit(rows, LABELS)
    version = library.add(model, "models", name="m", shap=True, records=False)
    assert "each category of 'branch' as its code" in caplog.text
    assert read_config(version.parent)["input"][0]["data_type"] == "TYPE_FP64"

    schema = json.loads(filbert("inspect", version, "--json", "--engine", "numpy").out)["features"]
    assert [(each["name"], each["type"], each["tensor"]) for each in schema] == [
        ("time", "number", "value"),
        ("branch", "category", "code"),
        *((name, "category", "value") for name in CATEGORIES[1:]),
    ]
    tensor = rows.assign(branch=rows.branch.map(schema[1]["categories"].index)).to_numpy(float)
    np.testing.assert_allclose(Served(version.parent).infer(tensor), model.predict_proba(rows), atol=1e-6)
    assert json.loads(filbert("inspect", "models", "--json").out)[0]["verdict"] == "ok"


def test_catboost_is_served_only_where_numbers_can_stand_for_its_categories(caplog):
    rows = WHOLE_GRADES[["time", "grade"]]
    model = with_counters(["grade"]).fit(rows, LABELS)
    version = library.add(model, "models", name="m", records=False)
    assert caplog.text == ""
    np.testing.assert_allclose(Served(version.parent).infer(rows.to_numpy("f4")), model.predict_proba(rows), atol=1e-6)

    with_text = with_counters(["grade"]).fit(rows.assign(grade="grade " + rows.grade.astype(str)), LABELS)
    with pytest.raises(library.ConfigError, match="no number in a tensor can stand for its categories of 'grade'"):
        library.add(with_text, "models", name="m")
    library.add(with_text, "models", name="other", records=False)
    assert "the server will refuse this model's requests" in caplog.text


@pytest.mark.parametrize("kind", ["pipeline", "calibrated"])
def test_a_retrained_pipeline_must_keep_its_codes(kind):
    with pytest.raises(library.ConfigError, match="no float tells the categories of 'shop' apart"):
        library.add(fitted(kind)[0], "models", name="m", records=False)

    def add(rows):
        return library.add(MODELS[kind][0]().fit(rows, LABELS), "models", name="m", records=False, sample=rows)

    add(rows := ROWS.assign(shop=ROWS.shop % 3))
    assert add(rows[::-1].replace({"grade": {30: 5}})).name == "2"
    with pytest.raises(library.ConfigError, match="in feature 'branch', 0 means '0', not '007'"):
        add(rows.replace({"branch": {"NA": "0"}}))


def test_a_pipeline_of_doubles_is_refused_under_a_config_for_float32():
    rows = ROWS[["time"]]
    library.add(xgboost.XGBClassifier(n_estimators=2).fit(rows, LABELS), "models", name="m")
    scaled = pipeline.make_pipeline(preprocessing.StandardScaler(), xgboost.XGBClassifier(n_estimators=2))
    with pytest.raises(library.ConfigError, match="declare the input TYPE_FP64"):
        library.add(scaled.fit(rows, LABELS), "models", name="m", sample=rows)


def test_the_function_stores_what_the_command_does(filbert):
    model = lightgbm.LGBMClassifier(n_estimators=3, verbose=-1).fit(ROWS.astype({"branch": "category"}), LABELS)
    joblib.dump(model, "model.pkl")
    switches = ["shap", "margin", "leaf", "per_tree", "label", "base_margin", "fp64", "force", "pickle"]
    options = {"answer": "class", "kind": "cpu", "iteration_limit": 2, "missing_value": -1, "unseen": "error"}
    flags = [f"--{name}" for name in switches] + [f"--{name}={value}" for name, value in options.items()]
    assert filbert("add", "model.pkl", "a", "--name=m", *(flag.replace("_", "-") for flag in flags)).status == 0
    assert library.add("model.pkl", "b", name="m", **options, **dict.fromkeys(switches, True)) == Path("b/m/1")
    stored = [{path.name: path.read_bytes() for path in Path(root).rglob("*.*")} for root in "ab"]
    assert stored[0] == stored[1] and read_version({}, Path("b/m/1")).features.unseen == "error"

    flags = vars(parse_arguments(["add", "model", "repository", "--name=m"])).keys()
    others = {"command", "version", "run", "model", "extra_outputs", "ignore_column", *vars(Dialect())}
    assert flags - others <= signature(library.add).parameters.keys()
    for wrong in ({"answer": "label"}, {"kind": "tpu"}, {"unseen": "ignore"}):
        with pytest.raises(library.ConfigError, match="expected"):
            library.add(model, "c", name="m", **wrong)
    assert not Path("c").exists()


def test_inspect_stays_short_and_its_json_is_whole(filbert):
    rows = pd.DataFrame({"job": [f"job {number}" for number in range(4000)]})
    model = pipeline.make_pipeline(preprocessing.OrdinalEncoder(), xgboost.XGBRegressor(n_estimators=1))
    version = library.add(model.fit(rows, np.arange(4000)), "models", name="m")
    text = filbert("inspect", version, "--engine", "numpy").out
    assert len(text) < 1000 and "and 3,988 more (see --json)" in text
    (job,) = json.loads(filbert("inspect", version, "--json", "--engine", "numpy").out)["features"]
    assert (job["categories"], job["unseen"]) == (sorted(rows.job), "error")


@pytest.mark.parametrize("name", ["mlflow_spark", "spark_stopped", "mlflow_lightgbm_skops"])
def test_inspect_describes_a_folder_that_is_no_repository(filbert, name):
    assert "3: 'income', 'age', 'debt'" in filbert("inspect", SAVED / name, "--engine", "numpy").out


@pytest.mark.parametrize(("kind", "data"), [("calibrated", []), ("catboost", ["--data", "rows.parquet"])])
def test_bench_times_the_whole_model_beside_the_trained_object(filbert, kind, data, monkeypatch):
    monkeypatch.setattr("filbert.benchmark.timings.FEWEST_TURNS", 1)
    model, rows = fitted(kind)
    joblib.dump(model, "model.pkl")
    rows.to_parquet("rows.parquet")
    outcome = filbert("bench", "model.pkl", "--pickle", "--engine", "numpy", "--rows", 500, *data)
    assert [line[11:28].strip() for line in outcome.out.splitlines()[-2:]] == ["filbert", "training library"]
