"""Rows with no dtypes of their own get the answer that the trained object gives for them in those of training."""

import json
import pickle
from collections import Counter
from functools import cache

import lightgbm
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingRegressor, VotingRegressor
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from xgboost import XGBClassifier, XGBRegressor

import filbert
from filbert.model.untyped_rows import require_dtypes, untyped
from filbert.readers import export_model, read_model, sidecar
from tests.pipelines.asking import answers
from tests.pipelines.narrow_training import FLOATS, INTEGERS, N_ROWS, random_case, raw_rows
from tests.pipelines.training import quietly

RAW, TARGET = raw_rows(np.random.default_rng(0), 2 * N_ROWS)
RECORDS = RAW.to_dict("records")
SINGLES = dict.fromkeys(RAW, "f4")
DOWNCAST = dict.fromkeys(INTEGERS, "i1") | dict.fromkeys(FLOATS, "f4")
MIXED = dict.fromkeys(FLOATS, "f4")


def boosted():
    return XGBRegressor(n_estimators=20, n_jobs=1)


def finely_binned():
    """Some of its thresholds lie midway between values with one between them, which later rows then have."""
    return lightgbm.LGBMRegressor(n_estimators=60, min_child_samples=3, min_data_in_bin=1, verbose=-1)


def fit(model, dtypes, rows=RAW, target=TARGET):
    with quietly():
        return model.fit(rows[:N_ROWS].astype(dtypes), target[:N_ROWS])


def assert_right(forest, given, expected):
    np.testing.assert_allclose(answers(forest, given), expected, rtol=1e-5, atol=1e-5)


def check_every_route(source, model, dtypes, folder, rows=RAW, **options):
    expected, doubles = answers(model, rows.astype(dtypes)), rows.astype("f8")
    assert (np.abs(answers(model, doubles) - expected) > 1e-4).any(), "the dtypes make no difference here"
    stored = read_model(export_model(source, folder, **options).path)
    for forest in filbert.load(source, "cpu", **options), pickle.loads(pickle.dumps(filbert.Forest(stored, "numpy"))):
        for given in rows.to_dict("records"), rows.to_dict("list"), doubles.to_numpy().tolist(), rows.astype(dtypes):
            assert_right(forest, given, expected)
        assert_right(forest, doubles, answers(model, doubles))
    for engine in "numpy", "cpu":
        served = filbert.Forest(pickle.loads(pickle.dumps(untyped(stored))), engine)
        for given in doubles.to_numpy().copy(order="C"), pa.table(doubles), rows.to_dict("records"):
            assert_right(served, given, expected)


@pytest.mark.parametrize("has_sample", [False, True])
def test_a_calibrated_pipeline_that_was_trained_on_float32(has_sample, tmp_path):
    inner = make_pipeline(SimpleImputer(), StandardScaler(), XGBClassifier(n_estimators=20, n_jobs=1))
    model = fit(CalibratedClassifierCV(inner, method="isotonic", cv=2), SINGLES, target=TARGET > 0)
    check_every_route(model, model, SINGLES, tmp_path, sample=RAW[:20].astype(SINGLES) if has_sample else None)
    assert (filbert.load(model, "numpy").predict(RECORDS) == model.predict(RAW.astype(SINGLES))).all()


@pytest.mark.parametrize(
    ("make", "dtypes"),
    [
        (lambda: make_pipeline(StandardScaler(), boosted()), DOWNCAST),
        (lambda: make_pipeline(StandardScaler(), boosted()), MIXED),
        (lambda: make_pipeline(StandardScaler(), HistGradientBoostingRegressor(max_iter=9)), MIXED),
        (lambda: HistGradientBoostingRegressor(max_iter=9), SINGLES),
        (lambda: HistGradientBoostingRegressor(max_iter=9), {"rate": "f4", "amount": "f4"}),
        (finely_binned, DOWNCAST),
        (lambda: VotingRegressor([("a", HistGradientBoostingRegressor(max_iter=9)), ("b", boosted())]), MIXED),
    ],
)
def test_thresholds_show_the_dtypes(make, dtypes, tmp_path):
    model = fit(make(), dtypes)
    check_every_route(model, model, dtypes, tmp_path)


@pytest.mark.parametrize("function", [np.sqrt, np.log1p])
def test_one_float32_column_among_doubles_that_each_go_through_a_function(function, tmp_path):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.uniform(0, 40, (2 * N_ROWS, 2)).round(1), columns=["debt", "rate"])
    steps = make_column_transformer((FunctionTransformer(function), ["debt", "rate"]))
    model = fit(make_pipeline(steps, boosted()), {"debt": "f4"}, rows, np.sin(rows.debt) + np.sin(rows.rate))
    check_every_route(model, model, {"debt": "f4"}, tmp_path, rows)


def test_a_lightgbm_file_shows_them_and_needs_no_sidecar(tmp_path):
    model = fit(finely_binned(), SINGLES)
    model.booster_.save_model(tmp_path / "model.txt")
    check_every_route(tmp_path / "model.txt", model, SINGLES, tmp_path / "stored")
    assert len(list((tmp_path / "stored").iterdir())) == 1
    assert untyped(read_model(tmp_path / "model.txt")).features.takes_matrices_as_they_are


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2"])
@pytest.mark.parametrize("scaler", ["passthrough", StandardScaler()])
def test_the_logarithm_of_small_integers(dtype, scaler, tmp_path):
    model = fit(make_pipeline(FunctionTransformer(np.log1p), scaler, boosted()), dtype, RAW[INTEGERS])
    expected = model.predict(RAW[INTEGERS].astype(dtype))
    assert_right(filbert.load(model, "numpy"), RAW[INTEGERS].to_dict("records"), expected)


def test_a_value_that_its_dtype_cannot_hold_widens_its_own_row():
    model = fit(make_pipeline(SimpleImputer(), StandardScaler(), boosted()), DOWNCAST)
    forest = filbert.load(model, "numpy", sample=RAW[:9].astype(DOWNCAST))
    for name, value in ("age", 300), ("age", -200), ("cards", 1.5), ("cards", np.nan), ("amount", 1e39):
        odd, usual = RAW[:100].assign(**{name: float(value)}), RAW[:100]
        expected = [model.predict(odd.astype(DOWNCAST | {name: "f8"})), model.predict(usual.astype(DOWNCAST))]
        if value == 1e39:
            # XGBoost itself reads float32, once the scaler has brought the value within its range.
            assert np.isfinite(model[:-1].transform(odd).astype("f4")).all()
        assert_right(forest, [*odd.to_dict("records"), *usual.to_dict("records")], np.concatenate(expected))


@pytest.mark.parametrize(
    "make",
    [
        lambda: make_pipeline(make_column_transformer((OneHotEncoder(), ["rate"])), boosted()),
        lambda: HistGradientBoostingRegressor(max_iter=9, categorical_features=["rate"], min_samples_leaf=3),
    ],
)
def test_a_category_that_training_rounded_is_still_found(make):
    rows = RAW[["rate", "age"]].assign(rate=RAW.rate // 3 / 7)
    model = fit(make(), "f4", rows)
    expected, read = model.predict(rows.astype("f4")), read_model(model)
    assert_right(filbert.Forest(read, "numpy"), rows.to_dict("records"), expected)
    assert_right(filbert.Forest(untyped(read), "numpy"), rows.to_numpy(), expected)


@pytest.mark.parametrize("make", [boosted, lambda: HistGradientBoostingRegressor(max_iter=9)])
def test_round_numbers_are_no_sign_of_a_narrow_dtype(make):
    rng = np.random.default_rng(1)
    ranges = {"feet": (2048, 4096), "ids": (2**24, 2**25), "seconds": (16 * 10**8, 17 * 10**8)}
    rows = pd.DataFrame({name: rng.integers(*ends, N_ROWS) for name, ends in ranges.items()})
    rows = rows.assign(tens=rows.ids // 5 * 10, days=rows.seconds // 86400 * 86400, pixel=rows.feet % 256 / 256)
    model = make().fit(rows, np.sin(rows.rank(pct=True) * 7).sum(axis=1))
    assert set(read_model(model).features.dtypes) == {np.dtype("f8")}


@cache
def inscrutable():
    """Its thresholds are random, and the logarithm of an int8 is a float16."""
    return fit(
        make_pipeline(FunctionTransformer(np.log1p), ExtraTreesRegressor(9, random_state=0)), "i1", RAW[INTEGERS]
    )


def test_dtypes_that_matter_and_stay_unknown_are_refused_until_a_sample_gives_them(tmp_path):
    model, rows = inscrutable(), RAW[INTEGERS]
    stored = read_model(export_model(model, tmp_path / "a").path)
    # A sample with no dtypes of its own is no proof of float64.
    for read in read_model(model), stored, read_model(model, sample=rows.to_dict("list")):
        forest = filbert.Forest(read, "numpy")
        assert_right(forest, rows.astype("i1"), model.predict(rows.astype("i1")))
        for given in rows.to_dict("records"), rows.to_dict("list"), rows.to_numpy().tolist():
            with pytest.raises(filbert.InputError, match=r"'age'.* Give a sample"):
                forest.predict(given)
        with pytest.raises(filbert.InputError, match="Give a sample"):
            filbert.Forest(untyped(read), "numpy").predict(rows.to_numpy("f8"))
        with pytest.raises(filbert.UnsupportedModelError, match="Give a sample"):
            require_dtypes(read)
    check_every_route(model, model, "i1", tmp_path / "b", rows, sample=rows[:5].astype("i1"))


def test_what_was_stored_without_dtypes_goes_on_answering(tmp_path):
    path, rows = export_model(inscrutable(), tmp_path).path, RAW[INTEGERS]
    fields = json.loads(sidecar.path_beside(path).read_text())
    head = {key: fields.pop(key) for key in ("filbert_sidecar", "model_sha256", "notes_sha256")}
    del fields["dtypes"]
    head |= {"filbert_sidecar": 2, "notes_sha256": sidecar._digest(fields)}
    sidecar.path_beside(path).write_text(json.dumps(head | fields))
    assert_right(filbert.load(path, "numpy"), rows.to_dict("records"), inscrutable().predict(rows))


def test_random_models_are_right_or_refused():
    outcomes = Counter()
    for seed in range(40):
        case = random_case(seed)
        is_wide = set(case.dtypes.values()) <= {"i8", "f8"}
        forest = filbert.load(case.model, "numpy")
        outcomes[is_wide, bool(forest.model.features.unknown_dtypes)] += 1
        if forest.model.features.unknown_dtypes:
            forest = filbert.load(case.model, "numpy", sample=case.raw[:50].astype(case.dtypes))
        assert_right(forest, case.raw.to_dict("records"), case.expected())
    assert outcomes[True, True] <= outcomes[True, False] / 10
    assert outcomes[False, True] <= outcomes[False, False] / 2
