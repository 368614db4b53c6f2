"""Whole pipelines with code of their own, through the library and the commands."""

import json
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import feature_engine.pipeline
import joblib
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from catboost import CatBoostRegressor
from feature_engine.imputation import MeanMedianImputer
from lightgbm import LGBMRegressor
from numpy.testing import assert_allclose
from scipy.sparse import csr_matrix
from scipy.stats import norm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    ExtraTreesRegressor,
    HistGradientBoostingRegressor,
    RandomForestRegressor,
    StackingRegressor,
)
from sklearn.feature_extraction import DictVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, PowerTransformer, QuantileTransformer
from xgboost import XGBClassifier, XGBRegressor

import filbert
from filbert.cli import main
from filbert.model.formulas.formula import Formula
from filbert.readers import sidecar
from qa.support.traced import applications, loan_steps, traced_loans
from tests.tracing.holding import PANDAS, tame, wild

NEW_ROWS = applications(200, seed=1)[0]
TARGET = np.log(tame().a) + tame().u.isin(["Car", "house"]) * 2 + tame().b.fillna(0) / 3 + tame().j


@pytest.fixture(scope="module")
def loans():
    pipeline, rows = traced_loans()
    return filbert.load(pipeline, sample=rows)


def as_json(rows):
    return json.loads(rows.to_json(orient="records", date_format="iso", double_precision=15))


@pytest.mark.parametrize(
    "form",
    [
        pd.DataFrame.copy,
        lambda rows: rows.drop(columns="reference").iloc[:, ::-1],
        lambda rows: rows.to_dict("records"),
        lambda rows: rows.to_dict("list"),
        lambda rows: rows.to_numpy().tolist(),
        as_json,
        pa.Table.from_pandas,
        lambda rows: pytest.importorskip("polars").from_pandas(rows),
    ],
)
def test_rows_in_any_form(loans, form):
    assert_allclose(loans.predict_proba(form(NEW_ROWS)), traced_loans()[0].predict_proba(NEW_ROWS), atol=1e-6)


def test_the_numpy_engine_and_a_pickled_forest(loans):
    pipeline, rows = traced_loans()
    for forest in filbert.load(pipeline, "numpy", sample=rows), pickle.loads(pickle.dumps(loans)):
        assert_allclose(forest.predict_proba(as_json(NEW_ROWS)), pipeline.predict_proba(NEW_ROWS), atol=1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"income": 0}, r"row 1: column 'income' gives step .*simpleimputer.* an infinite value"),
        ({"first_credit": "yesterday"}, r"row 1: column 'first_credit' gives step 'loanfeatures'.*traced.py:\d+"),
        ({"applied": "03/04/2023"}, r"row 1: column 'applied' holds '03/04/2023'; expected a date with no time zone"),
        ({"applied": "2023-03-04T10:00:00Z"}, "expected a date with no time zone"),
        ({"applied": 1677924000000}, "expected a date"),
        ({"purpose": 3}, "column 'purpose' holds the int 3; expected text"),
        ({"purpose": "x" * 10_001}, "row 1: column 'purpose' holds 10,001 characters; the limit is 10,000"),
    ],
)
def test_a_bad_cell_is_named(loans, change, message):
    first, second = as_json(NEW_ROWS.dropna()[:2])
    with pytest.raises(filbert.InputError, match=message):
        loans.predict([first, second | change])


def test_rows_in_another_dtype_than_the_sample_had(loans):
    wider = NEW_ROWS.astype({"amount": float})
    assert_allclose(loans.predict_proba(wider), traced_loans()[0].predict_proba(wider), atol=1e-6)
    with pytest.raises(filbert.InputError, match=r"column 'income' has dtype float32, .* float64 of its sample"):
        loans.predict(NEW_ROWS.astype({"income": "float32"}))


def test_explanations_are_by_raw_column(loans):
    values = loans.shap_values(NEW_ROWS)[:, 0]
    assert values.shape == (200, NEW_ROWS.shape[1] + 1)
    assert_allclose(values.sum(axis=1), loans.predict_margin(NEW_ROWS), atol=1e-4)
    assert not values[:, NEW_ROWS.columns.get_loc("reference")].any()
    assert {name for row in loans.reasons(as_json(NEW_ROWS), 2).names for name in row} <= {"", *NEW_ROWS.columns}


def test_a_feature_of_two_columns_is_shared_evenly():
    rows = tame()[["a", "i", "f"]]
    ratio = FunctionTransformer(lambda X: pd.DataFrame({"ratio": X.a / X.i, "f": X.f}))
    pipeline = make_pipeline(ratio, XGBRegressor(n_estimators=5, n_jobs=1)).fit(rows, rows.a / rows.i + rows.f)
    ours = filbert.load(pipeline, sample=rows).shap_values(rows)
    theirs = filbert.load(pipeline[-1]).shap_values(ratio.transform(rows))
    assert_allclose(ours, theirs[..., [0, 0, 1, 2]] * [0.5, 0.5, 1, 1], atol=1e-5)


def with_categories(X):
    made = X[["a", "b"]].assign(u=X.u.fillna("?").str.strip().astype("category"), j=X.j.astype("category"))
    return made.assign(size=pd.cut(X.a, [-np.inf, 1, 3, np.inf], labels=["s", "m", "l"], include_lowest=True))


def with_texts(X):
    return X[["a", "b", "i"]].assign(u=X.u.fillna("?").str.lower(), size=np.where(X.a > 3, "l", "s"))


def curves(X):
    return pd.DataFrame(
        {"x": np.log1p(X.a.abs() / (X.i.abs() + 1)), "y": np.where(X.b > 0, np.log(X.b), 0), "z": np.exp(X.f / 9)}
    )


def sparse_columns():
    encoder = OneHotEncoder(handle_unknown="ignore")
    return make_column_transformer((encoder, ["u", "size", "i"]), remainder="passthrough", sparse_threshold=1)


LIGHTGBM = {
    "n_estimators": 8,
    "min_child_samples": 3,
    "min_data_per_group": 3,
    "cat_smooth": 0,
    "n_jobs": 1,
    "verbose": -1,
}
CATBOOST = {"iterations": 8, "thread_count": 1, "verbose": 0, "allow_writing_files": False}
LAST_STEPS = {
    "LightGBM's categories": lambda: (with_categories, LGBMRegressor(**LIGHTGBM)),
    "HistGradientBoosting's": lambda: (with_categories, HistGradientBoostingRegressor(max_iter=8, min_samples_leaf=3)),
    "CatBoost's": lambda: (with_texts, CatBoostRegressor(cat_features=["u", "size", "i"], **CATBOOST)),
    "CatBoost's, computed": lambda: (
        lambda X: X[["a"]].assign(band=X.i // 3, share=norm.cdf(X.b, 1, 3)),
        CatBoostRegressor(cat_features=["band"], **CATBOOST),
    ),
    "sparse XGBoost": lambda: (with_texts, sparse_columns(), XGBRegressor(n_estimators=8, n_jobs=1)),
    "sparse LightGBM": lambda: (with_texts, sparse_columns(), LGBMRegressor(**LIGHTGBM)),
    "XGBoost's missing": lambda: (
        with_texts,
        sparse_columns().set_params(sparse_threshold=0),
        XGBRegressor(n_estimators=8, missing=0),
    ),
    "curves": lambda: (curves, XGBRegressor(n_estimators=30, n_jobs=1)),
    "fitted curves": lambda: (
        curves,
        PowerTransformer(),
        QuantileTransformer(n_quantiles=20),
        HistGradientBoostingRegressor(max_iter=8),
    ),
    "linear leaves": lambda: (curves, LGBMRegressor(linear_tree=True, **LIGHTGBM)),
}


@pytest.mark.parametrize("name", LAST_STEPS)
def test_last_steps(name):
    function, *steps = LAST_STEPS[name]()
    pipeline = make_pipeline(FunctionTransformer(function), *steps).fit(tame(), TARGET)
    rows = pd.concat([tame(), wild()], ignore_index=True)
    rows = rows[~np.isinf(rows[["a", "b", "f"]]).any(axis=1)]
    forest = filbert.load(pipeline, sample=tame()[:40])
    for given in rows, rows.to_dict("records"):
        assert_allclose(forest.predict(given), pipeline.predict(rows), atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("last", [RandomForestRegressor(5, random_state=0), XGBRegressor(n_estimators=8, n_jobs=1)])
def test_dicts_whose_keys_vary(last):
    rows = [{"u": row.u, "a": row.a, **({"i": row.i % 3} if row.flag else {})} for row in tame().itertuples()]
    pipeline = make_pipeline(DictVectorizer(), last).fit(rows, TARGET + [row.get("i", 7) for row in rows])
    rows += [{"u": "new", "a": 0}, {"a": 2.0, "i": 0}, {"u": "Car"}]
    if isinstance(last, XGBRegressor):
        rows += [{"u": None, "a": None, "i": 1}]
    assert_allclose(filbert.load(pipeline, sample=rows[:50]).predict(rows), pipeline.predict(rows), atol=1e-5)


def test_dicts_with_keys_that_the_sample_lacks_or_has_late():
    rows = [{"income": np.nan, "job": "clerk"}, {"job": "cook"}, {"income": 5.0, "job": "nurse"}] * 30
    rows += [{"job": "cook", "cars": 2, "town": "Ely"}, {"job": "cook", "town": "Ely"}] * 10
    target = [len(row) + row.get("cars", 0) for row in rows]
    pipeline = make_pipeline(DictVectorizer(), XGBRegressor(n_estimators=8, n_jobs=1)).fit(rows, target)
    assert_allclose(filbert.load(pipeline, sample=rows[1:30]).predict(rows), pipeline.predict(rows), atol=1e-5)


def traced(function, rows, *steps):
    last = ExtraTreesRegressor(5, random_state=0)
    pipeline = make_pipeline(FunctionTransformer(function), *steps, last).fit(rows, TARGET)
    return pipeline, filbert.load(pipeline, sample=rows)


def test_code_on_dicts_tells_absent_keys_from_none():
    def prepare(rows):
        return [{**row, "a": row["a"] or 5.0, "u": row.get("u", "Car"), "has": float("i" in row)} for row in rows]

    rows = tame()[["a", "u", "i"]].to_dict("records")
    rows[3]["a"] = None
    pipeline, forest = traced(prepare, rows, DictVectorizer(sparse=False))
    rows = [{key: cell for key, cell in row.items() if key != "uij"[at % 3]} for at, row in enumerate(rows)]
    assert_allclose(forest.predict(rows), pipeline.predict(rows), atol=1e-6)
    with pytest.raises(filbert.InputError, match="KeyError: 'a'"):
        forest.predict([{"u": "Car"}])


def test_a_fraction_in_a_column_of_integers():
    pipeline, forest = traced(lambda X: X.round(), tame()[["i", "j"]].astype(int))
    rows = tame()[["i", "j"]] + 0.4
    assert_allclose(forest.predict(rows.to_dict("records")), pipeline.predict(rows), atol=1e-6)


@pytest.mark.parametrize(
    ("function", "change", "message"),
    [
        (lambda X: X.assign(**X.select_dtypes("float").fillna(0)), {"i": None}, "'i' has a gap"),
        (lambda X: X.assign(**X.select_dtypes("float") * 2), {"i": 2.5}, "'i' has a fraction"),
        (lambda X: X.assign(a=np.where(X.flag, X.a, 0)), {"flag": None}, "'flag' has a gap"),
        (lambda X: X.assign(i=X.i.map({i: i % 3 for i in range(30)}).astype(str) == "1"), {"i": 77}, "other rows"),
    ],
)
def test_a_value_that_would_change_how_its_column_is_treated_is_refused(function, change, message):
    _, forest = traced(function, tame()[["a", "i", "flag"]])
    with pytest.raises(filbert.InputError, match=message):
        forest.predict([{"a": 1.0, "i": 2, "flag": True} | change])


def takes_only_small_counts(X):
    if (X.i > 99).any():
        raise ValueError("too many")
    return X[["a"]]


def keeps_an_array(X):
    before = X["a"].to_numpy()
    X.loc[X.i > 99, "a"] = 0.0
    return before[:, None]


@pytest.mark.parametrize(
    ("function", "change", "message"),
    [
        (lambda X: X.i.astype(str).str.len().to_frame(), {"i": 2**60}, "2..53"),
        (lambda X: X[["i"]] * X[["i"]].isin([5, 2**60]).astype(float), {"i": 2**60 + 1}, "2..53"),
        (lambda X: (X.i == 2**60).to_frame().assign(i=X.i), {"i": 2**60 + 1}, "2..53"),
        (takes_only_small_counts, {"i": 100}, "too many"),
        (lambda X: X.u.str.split(",", expand=True).count(axis=1).to_frame(), {"u": ",,,,"}, "more parts"),
        (lambda X: pd.to_datetime(X.i * 99, unit="s").dt.minute.to_frame(), {"i": 10**13}, "too large|edge"),
        (lambda X: X.i.apply(lambda i: i / 3 if i > 99 else i).astype(str).to_frame() == "5", {"i": 300}, "a float"),
        (lambda X: X[["i"]].values * ((X[["a"]].values.min() < -5) or 1), {"a": None}, "a gap"),
    ],
)
def test_a_row_that_would_take_the_code_another_way_is_refused(function, change, message):
    rows = tame()[["a", "i", "u"]]
    _, forest = traced(function, rows.assign(u=rows.u.where(rows.index > 0, "a,b,c")))
    with pytest.raises(filbert.InputError, match=message):
        forest.predict([{"a": 1.0, "i": 2, "u": "Car"} | change])


@pytest.mark.skipif(PANDAS < 3, reason="before, the array always shows the change")
def test_an_array_of_a_column_that_then_changes_is_refused():
    with pytest.raises(filbert.UnsupportedModelError, match="whose array it has kept"):
        traced(keeps_an_array, tame()[["a", "i"]])


def test_a_text_with_more_parts_than_were_followed_is_refused():
    _, forest = traced(lambda X: X.u.apply(lambda text: len([*text.split(",")])).to_frame(), tame()[["u"]])
    with pytest.raises(filbert.InputError, match="a text of over 24 parts"):
        forest.predict([{"u": "," * 24}])


def test_a_loop_that_branches_is_followed_for_fewer_parts(monkeypatch):
    monkeypatch.setattr("filbert.readers.scikit_learn.tracing.branches._MOST_WAYS_TO_TRY", 20)
    count = lambda text: len([part for part in text.split(",") if part.strip()])  # noqa: E731
    pipeline, forest = traced(lambda X: X.u.apply(count).to_frame(), tame()[["u"]])
    rows = pd.DataFrame({"u": ["a, ,c", ",,", "a,b,c"]})
    assert_allclose(forest.predict(rows), pipeline.predict(rows))
    with pytest.raises(filbert.InputError, match="a text of over 3 parts"):
        forest.predict([{"u": "a,b,c,d"}])


def test_feature_engines_own_pipeline():
    rows = tame()[["a", "b"]]
    pipeline = feature_engine.pipeline.Pipeline([("fill", MeanMedianImputer()), ("trees", RandomForestRegressor(3))])
    forest = filbert.load(pipeline.fit(rows, TARGET), sample=rows)
    assert_allclose(forest.predict(rows), pipeline.predict(rows), atol=1e-6)


def test_a_stack_does_not_pass_the_sparse_matrix_of_a_function_through():
    last = XGBRegressor(n_estimators=3, n_jobs=1)
    stack = StackingRegressor([("forest", RandomForestRegressor(2))], last, passthrough=True, cv=2)
    pipeline = make_pipeline(FunctionTransformer(lambda X: csr_matrix(X[["a", "i"]].values)), stack)
    with pytest.raises(filbert.UnsupportedModelError, match="cannot pass a sparse matrix through"):
        filbert.load(pipeline.fit(tame(), TARGET), sample=tame())


def test_each_fold_of_a_calibrator_has_its_own_steps():
    rows, defaulted = applications()
    pipeline = make_pipeline(*loan_steps(), XGBClassifier(n_estimators=5, n_jobs=1))
    calibrated = CalibratedClassifierCV(pipeline, cv=2).fit(rows, defaulted)
    forest = filbert.load(calibrated, sample=rows)
    for given in NEW_ROWS, as_json(NEW_ROWS):
        assert_allclose(forest.predict_proba(given), calibrated.predict_proba(NEW_ROWS), atol=1e-6)


def test_a_pipeline_of_matrices():
    rows = tame()[["a", "b", "i"]].to_numpy(np.float32)
    pipeline = make_pipeline(
        FunctionTransformer(lambda X: X[:, :2] / X[:, 2:]), XGBRegressor(n_estimators=20, n_jobs=1)
    )
    forest = filbert.load(pipeline.fit(rows, TARGET), sample=rows)
    for given in rows, rows.tolist():
        assert_allclose(forest.predict(given), pipeline.predict(rows), atol=1e-5)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """Added by the command, with a CSV file for a sample."""
    folder, (pipeline, rows) = tmp_path_factory.mktemp("traced"), traced_loans()
    joblib.dump(pipeline, folder / "loans.joblib")
    rows.to_csv(folder / "sample.csv", index=False)
    arguments = [folder / "loans.joblib", folder / "models", "--name", "loans", "--sample", folder / "sample.csv"]
    assert main(["add", *map(str, arguments), "--pickle"]) == 0
    return folder / "models" / "loans" / "1"


def test_it_is_stored_as_data(stored):
    code = f"""
import json, sys
sys.modules.update(dict.fromkeys(["pandas", "sklearn", "xgboost", "qa"]))
import filbert
print(filbert.load({str(stored)!r}).predict_proba(json.load(sys.stdin)).tolist())
"""
    done = subprocess.run(
        [sys.executable, "-c", code], input=json.dumps(as_json(NEW_ROWS)), capture_output=True, text=True
    )
    assert_allclose(json.loads(done.stdout or done.stderr), traced_loans()[0].predict_proba(NEW_ROWS), atol=1e-6)
    text = next(stored.glob(f"*{sidecar.SUFFIX}")).read_text()
    assert not any(f'"{value}"' in text for value in traced_loans()[1][["reference", "first_credit"]].to_numpy().flat)


def test_threads_that_make_one_formula_at_once_get_one_whole_object(monkeypatch):
    both = threading.Barrier(2)
    monkeypatch.setattr("filbert.model.formulas.formula._values_of", lambda *_: both.wait(60) * 0)
    with ThreadPoolExecutor(2) as pool:
        one, other = pool.map(lambda _: Formula("input", (), 987_654), range(2))
    assert one is other and one.values == 0


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_predicting_a_file(stored, tmp_path, suffix):
    getattr(NEW_ROWS, f"to_{suffix}")(data := tmp_path / f"rows.{suffix}", index=False)
    assert main(["predict", str(stored), str(data), "--output", str(tmp_path / "scores.csv"), "--proba"]) == 0
    scores = pd.read_csv(tmp_path / "scores.csv")
    assert_allclose(scores.iloc[:, -1], traced_loans()[0].predict_proba(NEW_ROWS)[:, 1], atol=1e-6)


def test_inspect_shows_formulas(stored, capsys):
    assert main(["inspect", str(stored), "--formulas"]) == 0
    text = capsys.readouterr().out
    cap = traced_loans()[0][0].cap_
    assert f"clip(amount, -inf, {cap:.8g}) / income" in text
    assert "log1p(income)" in text
    assert "fill_missing(number(extract(tenure, '(\\\\d+)'))" in text
    assert "days(applied - date(first_credit, '%b-%Y'))" in text
    assert "lower(strip(purpose)) in ['debt']" in text


def test_damaged_formulas_are_refused(stored):
    document = json.loads(next(stored.glob(f"*{sidecar.SUFFIX}")).read_text())["steps"]
    listing = document["formulas"]["listing"]
    text = next(at for at, formula in enumerate(listing) if formula[0] == "text")
    for damage in (
        ["eval", []],
        ["add", [text, text]],
        ["add", [10**6, 0]],
        ["input", [], 99],
        ["case", [text], "x", "", ""],
    ):
        damaged = document | {"formulas": document["formulas"] | {"listing": [*listing, damage]}}
        with pytest.raises((filbert.ModelError, KeyError)):
            sidecar.decode_notes({"steps": damaged})
