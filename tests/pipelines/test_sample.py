"""A sample gives the dtypes of training, and the rows on which a fitted object's conversion is checked."""

import json
import pickle

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import xgboost
import yaml
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MaxAbsScaler, MinMaxScaler, OneHotEncoder, StandardScaler

import filbert
from filbert.readers import export_model, read_model, sidecar
from qa.support.cases import CASES, trained
from tests.pipelines.narrow_training import INTEGERS
from tests.pipelines.test_dtypes import DOWNCAST, RAW, RECORDS, SINGLES, TARGET, assert_right, boosted, fit, inscrutable


@pytest.mark.parametrize(
    "form",
    [pd.DataFrame, pa.table, lambda rows: rows[rows.columns[::-1]].assign(other="x"), lambda rows: dict(rows.items())],
)
def test_it_gives_each_columns_dtype_and_no_row_is_stored(form, tmp_path):
    rows = RAW.assign(owner=RAW.age > 40, state=np.where(RAW.cards > 1, "CA", "NY"))
    dtypes = DOWNCAST | {"score": "f2", "term": "u2", "owner": "?"}
    steps = make_column_transformer((OneHotEncoder(), ["state"]), remainder=StandardScaler())
    model = fit(make_pipeline(steps, boosted()), dtypes, rows)
    paths = [export_model(model, tmp_path / str(n), sample=form(rows[:n].astype(dtypes))).path for n in (3, 300)]
    assert sidecar.path_beside(paths[0]).read_bytes() == sidecar.path_beside(paths[1]).read_bytes()
    forest = filbert.load(paths[0], "numpy")
    assert forest.model.features.dtypes == tuple(np.dtype(dtypes.get(name, object)) for name in rows)
    assert_right(forest, rows.to_dict("records"), model.predict(rows.astype(dtypes)))


@pytest.mark.parametrize(
    "form",
    [
        lambda rows: rows.astype("Float32"),
        lambda rows: pl.DataFrame({name: rows[name].to_numpy("f4") for name in rows}),
        lambda rows: rows.to_numpy("f4"),
        lambda rows: scipy.sparse.csr_matrix(rows.to_numpy("f4")),
    ],
    ids=["nullable", "polars", "array", "sparse"],
)
def test_other_holders_of_float32(form):
    model = make_pipeline(MaxAbsScaler(), HistGradientBoostingRegressor(max_iter=9))
    if scipy.sparse.issparse(form(RAW)):
        model = make_pipeline(StandardScaler(with_mean=False), lightgbm.LGBMRegressor(n_estimators=9, verbose=-1))
    expected = model.fit(form(RAW), TARGET).predict(form(RAW))
    for sample in None, form(RAW[:9]):
        forest = filbert.load(model, "numpy", sample=sample)
        if scipy.sparse.issparse(form(RAW)):
            assert set(forest.model.features.dtypes) == {np.dtype("f4")}
        else:
            assert_right(forest, RAW.to_numpy().tolist(), expected)


@pytest.mark.parametrize("sample", [RECORDS[:9], RAW[:9].to_dict("list"), RAW[:9].to_numpy().tolist()])
def test_one_with_no_dtypes_leaves_them_to_the_model(sample):
    model = fit(make_pipeline(StandardScaler(), boosted()), SINGLES)
    assert_right(filbert.load(model, "numpy", sample=sample), RECORDS, model.predict(RAW.astype(SINGLES)))


@pytest.mark.parametrize(("trained_on", "given"), [("f4", "f8"), ("f8", "f4")])
@pytest.mark.parametrize("step", [MinMaxScaler(), StandardScaler(), "passthrough"])
def test_one_that_the_model_contradicts_is_refused(step, trained_on, given):
    model = fit(make_pipeline(step, HistGradientBoostingRegressor(max_iter=9)), trained_on)
    with pytest.raises(filbert.ConfigError, match=r"the sample has columns .*'rate'.* trained on other dtypes"):
        filbert.load(model, "numpy", sample=RAW.astype(given))


def test_float32_values_that_were_trained_on_as_float64_are_no_contradiction():
    rows = RAW.astype("f4").astype("f8")
    model = fit(make_pipeline(StandardScaler(), HistGradientBoostingRegressor(max_iter=9)), "f8", rows)
    for sample in None, rows:
        assert_right(filbert.load(model, "numpy", sample=sample), rows.to_dict("records"), model.predict(rows))


@pytest.mark.parametrize(
    ("sample", "message"),
    [
        ("rows.csv", "sample is a str"),
        (3, "sample is a int"),
        (RAW[:0], "no rows"),
        ({name: [] for name in RAW}, "no rows"),
        (RAW.drop(columns="age"), "lacks 1 .* 'age'"),
        (RAW.assign(age="old"), "cannot read the sample: .*'age' holds text"),
        (RAW.to_numpy()[:, :2], "cannot read the sample"),
        ([{"agee": 3}], "did you mean"),
    ],
)
def test_one_that_does_not_fit_is_refused(sample, message):
    with pytest.raises(filbert.ConfigError, match=message):
        filbert.load(fit(boosted(), "f8"), "numpy", sample=sample)


@pytest.mark.parametrize("name", CASES)
def test_every_kind_of_model_passes_on_its_own_rows(name):
    case = trained(name)
    assert read_model(case.source, sample=case.training_rows).features.n_inputs == case.training_rows.shape[1]


@pytest.mark.parametrize(
    "make",
    [
        lambda: fit(boosted(), "f8"),
        lambda: fit(boosted(), "f8").get_booster(),
        lambda: fit(lightgbm.LGBMRegressor(n_estimators=9, verbose=-1), "f8").booster_,
        lambda: fit(make_pipeline(StandardScaler(), boosted()), "f8"),
    ],
)
@pytest.mark.parametrize("sample", [RAW[:30], RECORDS[:30]])
def test_a_single_row_that_differs_refuses_the_model(make, sample, monkeypatch):
    source = make()
    last = source[-1] if hasattr(source, "steps") else source
    kind = next(kind for kind in type(last).__mro__ if "predict" in vars(kind))
    filbert.load(source, "numpy", sample=sample, iteration_limit=2)
    own = kind.predict

    def predict(*arguments, **options):
        values = own(*arguments, **options)
        return values + 0.01 * (np.arange(len(values)) == 17)

    monkeypatch.setattr(kind, "predict", predict)
    with pytest.raises(filbert.UnsupportedModelError, match=r"for the sample \(1 of 30 differ, first row 17\)"):
        filbert.load(source, "numpy", sample=sample)


def test_an_object_that_takes_no_made_up_row_needs_a_sample(monkeypatch):
    model, own = fit(make_pipeline(StandardScaler(), boosted()), "f8"), xgboost.XGBModel.predict

    def choosy(self, X):
        if len(X) != 5:
            raise ValueError("not these")
        return own(self, X)

    monkeypatch.setattr(xgboost.XGBModel, "predict", choosy)
    with pytest.raises(filbert.UnsupportedModelError, match=r"made-up rows: .*not these.* Give a sample"):
        filbert.load(model, "numpy")
    assert_right(filbert.load(model, "numpy", sample=RAW[:5]), RECORDS[:5], model.predict(RAW[:5]))


def test_a_file_takes_its_dtypes_and_says_that_it_has_no_answers_to_check(tmp_path, caplog):
    fit(boosted(), "f2").save_model(tmp_path / "model.json")
    with pytest.raises(filbert.InputError, match="Give a sample"):
        filbert.load(tmp_path / "model.json", "numpy").predict(RECORDS)
    forest = filbert.load(tmp_path / "model.json", "numpy", sample=RAW.astype("f2"))
    assert "no answers of its own to check" in caplog.text
    assert_right(forest, RECORDS, fit(boosted(), "f2").predict(RAW.astype("f2")))
    with pytest.raises(filbert.ConfigError, match=r"cannot read the sample: .*'age'"):
        filbert.load(tmp_path / "model.json", "numpy", sample=RAW.assign(age="old"))


def logged_by_mlflow(model, folder, inputs, **more):
    (folder / "model.pkl").write_bytes(pickle.dumps(model))
    flavours = {"sklearn": {"pickled_model": "model.pkl"}, "python_function": {"loader_module": "mlflow.sklearn"}}
    signature = {"inputs": json.dumps(inputs), "params": json.dumps(more.pop("params", []))}
    (folder / "MLmodel").write_text(yaml.safe_dump({"flavors": flavours | more, "signature": signature}))
    return folder


@pytest.mark.parametrize(
    "inputs",
    [
        [{"type": "float", "name": name} for name in ("other", "score")],
        [{"type": "tensor", "tensor-spec": {"dtype": "float32", "shape": [-1, 1]}}],
    ],
)
def test_an_mlflow_signature_settles_what_thresholds_cannot(inputs, tmp_path):
    rows = RAW[["score"]]
    model = fit(make_pipeline(FunctionTransformer(np.log1p), boosted()), "f4", rows)
    assert read_model(model).features.unknown_dtypes
    version = filbert.add(logged_by_mlflow(model, tmp_path, inputs), tmp_path / "models", name="m", pickle=True)
    assert_right(filbert.load(version, "numpy"), rows.to_dict("records"), model.predict(rows.astype("f4")))


def test_mlflow_calls_every_small_integer_the_same(tmp_path):
    folder = logged_by_mlflow(inscrutable(), tmp_path, [{"type": "integer", "name": name} for name in INTEGERS])
    with pytest.raises(filbert.InputError, match="Give a sample"):
        filbert.load(folder, "numpy", pickle=True).predict(RAW[INTEGERS].to_dict("records"))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"python_function": {"loader_module": "ours.loader"}}, "code in 'ours.loader'"),
        ({"params": [{"name": "raw_score", "default": True}]}, "signature sets 'raw_score'"),
    ],
)
def test_an_mlflow_model_that_answers_in_its_own_way_is_refused(changes, message, tmp_path):
    with pytest.raises(filbert.UnsupportedModelError, match=message):
        filbert.load(logged_by_mlflow(inscrutable(), tmp_path, [], **changes), "numpy", pickle=True)
