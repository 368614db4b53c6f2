"""Columns that pandas holds in odd ways give the trained object's answer, from every kind of data file."""

import json
from functools import cache

import joblib
import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xgboost
from sklearn import calibration, compose, ensemble, impute, pipeline, preprocessing

random = np.random.default_rng(0)
N = 240
PICKS = random.integers(4, size=N)
SIZE = random.normal(size=N).round(3)
LABELS = (SIZE + np.array([1.5, -1, 0.3, -2])[PICKS] > 0).astype(int)
LIGHTGBM = {"n_estimators": 5, "min_data_per_group": 2, "min_child_samples": 2, "cat_smooth": 1, "verbose": -1}


def column(values, dtype):
    return pd.Series([values[pick] for pick in PICKS], dtype=dtype)


COLUMNS = {
    "text with gaps": column(["a", "b", "c", np.nan], object),
    "integers with NA": column([10, 20, 30, pd.NA], "Int64"),
    "booleans with NA": column([True, False, False, pd.NA], "boolean"),
    "object booleans": column([True, False, False, np.nan], object),
    "object numbers": column([10, 2.5, 30, np.nan], object),
    "ordered text": column(["low", "high", "mid", None], pd.CategoricalDtype(["low", "mid", "high"], ordered=True)),
    "ordered numbers": column([60, 12, 36, 2], pd.CategoricalDtype([60, 36, 12, 2], ordered=True)),
    "unordered numbers": column([3, 0, 2, 7], pd.CategoricalDtype([7, 3, 2, 0])),
    "mixed categories": column([1, "other", 2.5, 0], "category"),
}


def encoding():
    columns = compose.make_column_transformer(
        (preprocessing.OneHotEncoder(handle_unknown="ignore"), ["odd"]), remainder="passthrough"
    )
    return pipeline.make_pipeline(columns, ensemble.RandomForestClassifier(3, random_state=0))


MODELS = {
    "lightgbm": lambda: lightgbm.LGBMClassifier(**LIGHTGBM),
    "xgboost": lambda: xgboost.XGBClassifier(n_estimators=5, enable_categorical=True),
    "histogram": lambda: ensemble.HistGradientBoostingClassifier(max_iter=5),
    "encoding": encoding,
    "imputing": lambda: pipeline.make_pipeline(impute.SimpleImputer(), xgboost.XGBClassifier(n_estimators=5)),
    "calibrated": lambda: calibration.CalibratedClassifierCV(lightgbm.LGBMClassifier(**LIGHTGBM), cv=2),
}
TRAINABLE = {
    "lightgbm": ["booleans with NA", "ordered text", "ordered numbers", "unordered numbers", "mixed categories"],
    "xgboost": ["integers with NA", "ordered text", "unordered numbers"],
    "histogram": ["object booleans", "object numbers", "ordered numbers"],
    "encoding": ["booleans with NA", "object booleans", "object numbers", "text with gaps"],
    "imputing": ["integers with NA", "object numbers"],
    "calibrated": ["ordered numbers", "mixed categories"],
}
CASES = [(kind, odd) for kind, columns in TRAINABLE.items() for odd in columns]


@cache
def fitted(kind, odd):
    rows = pd.DataFrame({"size": SIZE, "odd": COLUMNS[odd]})
    return MODELS[kind]().fit(rows, LABELS), rows


def save(rows, path):
    """Parquet holds one type in a column, so mixed categories are written as text."""
    if path.suffix == ".csv":
        return rows.to_csv(path, index=False)
    if rows.odd.dtype == "category" and rows.odd.cat.categories.inferred_type.startswith("mixed"):
        rows = rows.astype({"odd": str})
    if path.stem == "polars":
        return pl.from_pandas(rows).write_parquet(path)
    if path.stem == "partitions":
        rows = rows.astype({"odd": object})
    return rows.to_parquet(path, partition_cols=["odd"] if path.stem == "partitions" else None)


@pytest.mark.parametrize("name", ["rows.csv", "rows.parquet", "polars.parquet", "partitions"])
@pytest.mark.parametrize(("kind", "odd"), CASES)
def test_an_odd_column(filbert, tmp_path, kind, odd, name):
    model, rows = fitted(kind, odd)
    joblib.dump(model, tmp_path / "model.pkl")
    save(rows.assign(id=range(N)), data := tmp_path / name)
    flags = "--pickle", "--proba", "--keep", "id", "--engine", "numpy", "--sample", data
    table = filbert("predict", tmp_path / "model.pkl", data, *flags).table.astype({"id": int}).sort_values("id")
    np.testing.assert_allclose(table.proba_1, model.predict_proba(rows)[:, 1], atol=1e-6)


@pytest.mark.parametrize("name", ["rows.csv", "rows.parquet"])
def test_numbers_are_not_taken_for_the_codes_of_text(filbert, tmp_path, name):
    for kind in "lightgbm", "xgboost":
        model, rows = fitted(kind, "ordered text")
        joblib.dump(model, tmp_path / "model.pkl")
        save(rows.assign(odd=rows.odd.cat.codes), tmp_path / name)
        assert filbert("predict", tmp_path / "model.pkl", tmp_path / name, "--pickle", "--engine=numpy").fails_with(
            name, "training"
        )


def test_a_number_among_text_is_an_unseen_category(filbert, tmp_path):
    model, rows = fitted("encoding", "text with gaps")
    joblib.dump(model, tmp_path / "model.pkl")
    (rows := rows.replace({"odd": {"a": "1"}})).to_csv(tmp_path / "rows.csv", index=False)
    table = filbert(
        "predict", tmp_path / "model.pkl", tmp_path / "rows.csv", "--pickle", "--proba", "--engine=numpy"
    ).table
    np.testing.assert_allclose(table.proba_1, model.predict_proba(rows)[:, 1])


@pytest.mark.parametrize("odd", ["ordered text", "unordered numbers"])
def test_a_file_that_lists_no_categories_asks_for_a_sample(filbert, tmp_path, odd):
    """As XGBoost saved them before 3.1."""
    model, rows = fitted("xgboost", odd)
    document = json.loads(model.get_booster().save_raw("json"))
    del document["learner"]["gradient_booster"]["model"]["cats"]
    document["version"] = [2, 1, 0]
    (tmp_path / "model.json").write_text(json.dumps(document))
    rows.to_csv(tmp_path / "rows.csv", index=False)
    command = "predict", tmp_path / "model.json", tmp_path / "rows.csv", "--proba", "--engine", "numpy"
    assert filbert(*command).fails_with("does not list the categories of 'odd'", "--sample")
    if odd == "ordered text":
        rows.to_parquet(tmp_path / "sample.parquet")
        table = filbert(*command, "--sample", tmp_path / "sample.parquet").table
        np.testing.assert_allclose(table.proba_1, model.predict_proba(rows)[:, 1], atol=1e-6)
