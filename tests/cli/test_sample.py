"""`--sample`, and the dtypes in which a file's rows are read."""

import json
from functools import cache
from pathlib import Path

import joblib
import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xgboost
from numpy.testing import assert_allclose
from pyarrow import parquet
from sklearn import calibration, compose, pipeline, preprocessing

import filbert as library

random = np.random.default_rng(0)
TYPED = pd.DataFrame(
    {
        "rate": random.integers(100, 140, 400) / 7,
        "visits": random.integers(0, 100, 400),
        "state": random.choice(["007", "7", "NA"], 400),
    }
).round(2)
"""As a file of text has them."""
ROWS = TYPED.astype({"rate": np.float32, "visits": np.int8})
LABELS = (np.sin(ROWS.rate * 3) + ROWS.visits % 3 + (ROWS.state == "7") + random.normal(size=400) > 1.5).astype(int)
READING = "--pickle", "--engine", "numpy"


@cache
def narrow():
    columns = compose.make_column_transformer(
        (preprocessing.StandardScaler(), ["rate"]),
        (preprocessing.FunctionTransformer(np.log1p), ["visits"]),
        (preprocessing.OneHotEncoder(), ["state"]),
    )
    steps = pipeline.make_pipeline(columns, xgboost.XGBClassifier(n_estimators=8, n_jobs=1))
    model = calibration.CalibratedClassifierCV(steps, cv=2).fit(ROWS, LABELS)
    assert not np.allclose(model.predict_proba(ROWS), model.predict_proba(TYPED), atol=1e-3)
    return model


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    joblib.dump(narrow(), "model.pkl")
    TYPED.to_csv("rows.csv", index=False)
    ROWS.assign(label=LABELS).to_parquet("training.parquet")
    ROWS.to_parquet("training", partition_cols=["state"])


def check(outcome, rows=ROWS):
    assert_allclose(outcome.table.proba_1, narrow().predict_proba(rows)[:, 1], atol=1e-6)


@pytest.mark.parametrize("sample", ["training.parquet", "training"])
def test_csv_rows_are_cast_to_the_samples_dtypes(filbert, sample):
    check(filbert("predict", "model.pkl", "rows.csv", "--sample", sample, "--proba", *READING))
    assert filbert("add", "model.pkl", "models", "--name=m", "--pickle", "--sample", sample).status == 0
    check(filbert("predict", "models/m/1", "rows.csv", "--proba", *READING))


def test_a_partitions_name_is_cast_and_a_files_own_dtypes_are_kept(filbert):
    version = library.add(narrow(), "models", name="m", sample=ROWS)
    ROWS.assign(id=range(400)).to_parquet("by_visits", partition_cols=["visits"])
    table = filbert("predict", version, "by_visits", "--proba", "--keep", "id", *READING).table
    assert_allclose(table.proba_1, narrow().predict_proba(ROWS.iloc[table.id.astype(int)])[:, 1], atol=1e-6)
    TYPED.to_parquet("wide.parquet")
    check(filbert("predict", version, "wide.parquet", "--proba", *READING), TYPED)


@pytest.mark.parametrize("writer", ["pandas", "polars"])
def test_narrow_columns_that_numpy_does_not_hold(filbert, writer):
    rows = ROWS[["rate", "visits"]].astype({"visits": "Int8"})
    if writer == "polars":
        (rows := pl.from_pandas(rows)).write_parquet("rows.parquet")
    else:
        rows.to_parquet("rows.parquet")
    model = pipeline.make_pipeline(preprocessing.StandardScaler(), xgboost.XGBRegressor(n_estimators=10)).fit(
        rows, LABELS
    )
    table = filbert("predict", library.add(model, "models", name="m", sample=rows), "rows.parquet", *READING).table
    assert_allclose(table.prediction, model.predict(rows), atol=1e-6)


def test_a_gap_among_small_integers_changes_no_other_rows_answer(filbert):
    rows = ROWS[["visits"]]
    steps = preprocessing.FunctionTransformer(np.log1p), xgboost.XGBRegressor(n_estimators=10)
    model = pipeline.make_pipeline(*steps).fit(rows, LABELS)
    parquet.write_table(pa.table({"visits": pa.array([*rows.visits.tolist(), None], pa.int8())}), "rows.parquet")
    table = filbert("predict", library.add(model, "models", name="m", sample=rows), "rows.parquet", *READING).table
    assert_allclose(table.prediction[:-1], model.predict(rows), atol=1e-6)


@pytest.mark.parametrize("flags", [[], ["--sample", "rows.csv"]], ids=["no sample", "CSV sample"])
def test_text_is_no_proof_of_float64(filbert, flags):
    outcome = filbert("predict", "model.pkl", "rows.csv", "--proba", *flags, *READING)
    check(outcome) if outcome.status == 0 else outcome.fails_with("sample")


def test_compare_reads_the_rows_in_each_models_own_dtypes(filbert):
    wide = calibration.CalibratedClassifierCV(narrow().estimator, cv=2).fit(TYPED, LABELS)
    joblib.dump(wide, "wide.pkl")
    TYPED.to_parquet("wide.parquet")
    samples = "--sample", "training.parquet", "--new-sample", "wide.parquet"
    facts = json.loads(filbert("compare", "model.pkl", "wide.pkl", "rows.csv", "--json", *samples, *READING).out)
    (score,) = facts["scores"]["by_score"]
    truth = narrow().predict_proba(ROWS)[:, 1].mean(), wide.predict_proba(TYPED)[:, 1].mean()
    assert_allclose([score["old_mean"], score["new_mean"]], truth, atol=1e-7)


@pytest.mark.parametrize("sample", ["sample.npy", "sample.parquet"])
def test_a_model_without_names(filbert, sample):
    rows = ROWS[["rate", "visits"]].astype(np.float32)
    model = pipeline.make_pipeline(preprocessing.StandardScaler(), xgboost.XGBRegressor(n_estimators=8))
    joblib.dump(model.fit(rows.to_numpy(), LABELS), "model.pkl")
    np.save("sample.npy", rows.to_numpy())
    rows.to_parquet("sample.parquet")
    table = filbert("predict", "model.pkl", "rows.csv", "--keep", "state", "--sample", sample, *READING).table
    assert_allclose(table.prediction, model.predict(rows.to_numpy()), atol=1e-6)


def test_a_csv_sample_takes_the_csv_flags_and_keeps_its_text(filbert):
    rows = TYPED.astype({"state": "category"})
    joblib.dump(lightgbm.LGBMClassifier(n_estimators=3, verbose=-1).fit(rows, LABELS), "model.pkl")
    rows.to_csv("sample.csv", sep=";", decimal=",")
    command = "add", "model.pkl", "models", "--name=m", "--pickle", "--sample", "sample.csv"
    assert filbert(*command).fails_with("sample.csv", "--decimal")
    assert filbert(*command, "--decimal", ",").status == 0


@pytest.mark.parametrize(
    "command",
    [["inspect"], ["bench"], ["predict", "rows.csv"], ["compare", "model.pkl", "rows.csv"], ["add", "models"]],
)
def test_every_command_refuses_a_sample_that_does_not_fit(filbert, command):
    ROWS.drop(columns="rate").to_parquet("narrow.parquet")
    ROWS[:0].to_parquet("empty.parquet")
    words = command[0], "model.pkl", *command[1:], "--pickle", *["--name=m"] * (command[0] == "add")
    for sample, message in ("narrow.parquet", "'rate'"), ("empty.parquet", "no rows"), ("absent.csv", "no such file"):
        assert filbert(*words, "--sample", sample).fails_with(sample, message)
    assert not Path("models").exists()
