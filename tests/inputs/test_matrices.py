"""Arrays of any dtype and layout, lists and sparse matrices."""

from decimal import Decimal
from functools import cache

import catboost
import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.tree import DecisionTreeRegressor

import filbert
from filbert.inputs import blocks
from qa.support.cases import data, trained
from qa.support.cases.case import compare

ONE_OF_EACH = [
    "xgb_squared_error",
    "lgb_categorical",
    "sk_forest_regressor",
    "sk_histogram_categories",
    "cat_symmetric",
]


def load(name):
    return filbert.load(trained(name).source, "numpy")


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_CELLS", 1000)


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"])
@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_any_real_dtype(name, dtype):
    rows = np.abs(data.DENSE).clip(max=120).astype(dtype)
    got = load(name).predict(rows)
    assert got.dtype == (np.float32 if dtype == "f4" else np.float64)
    assert_allclose(got, trained(name).source.predict(rows.astype(np.float64)), atol=1e-5)


@cache
def trained_on_big_integers():
    """Neighbouring integers that float32 cannot tell apart, and the libraries treat each in their own way."""
    rows = (2**26 + np.arange(200) % 50)[:, None]
    target = rows[:, 0] % 50 // 3
    quiet = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
    models = [
        xgb.XGBRegressor(n_estimators=2, n_jobs=1),
        lgb.LGBMRegressor(n_estimators=2, min_child_samples=1, min_data_in_bin=1, verbose=-1, n_jobs=1),
        DecisionTreeRegressor(),
        HistGradientBoostingRegressor(max_iter=2, min_samples_leaf=1),
        catboost.CatBoostRegressor(iterations=2, **quiet),
    ]
    return rows, [model.fit(rows.astype(np.float64), target) for model in models]


@pytest.mark.parametrize("form", [np.int32, np.int64, np.uint64, np.float64, np.ndarray.tolist, pd.DataFrame])
def test_big_integers_are_rounded_as_each_library_rounds_them(form):
    rows, models = trained_on_big_integers()
    for model in models:
        assert_allclose(filbert.load(model, "numpy").predict(form(rows)), model.predict(form(rows)), atol=1e-5)


def unaligned(rows):
    copy = np.frombuffer(bytearray(rows.nbytes + 1), rows.dtype, offset=1).reshape(rows.shape)
    copy[:] = rows
    return copy


def with_objects(rows, null):
    return np.where(np.isnan(rows), np.array(null, object), rows)


FORMS = {
    "fortran": np.asfortranarray,
    "strided": lambda rows: np.repeat(np.repeat(rows, 2, axis=0), 3, axis=1)[::2, ::3],
    "reversed": lambda rows: rows[::-1, ::-1].copy()[::-1, ::-1],
    "unaligned": unaligned,
    "big-endian": lambda rows: rows.astype(">f8"),
    "read-only": lambda rows: np.broadcast_to(rows, rows.shape),
    "matrix": lambda rows: rows.view(np.matrix),
    "masked": lambda rows: np.ma.array(np.nan_to_num(rows, nan=3), mask=np.isnan(rows)),
    "lists": np.ndarray.tolist,
    "tuples": lambda rows: tuple(map(tuple, rows)),
    "None": lambda rows: with_objects(rows, None).tolist(),
    "pandas NA": lambda rows: with_objects(rows, pd.NA),
    "decimals": lambda rows: [[Decimal(cell) for cell in row] for row in rows.tolist()],
    "memoryview": memoryview,
}


@pytest.mark.parametrize("engine", ["numpy", "cpu"])
@pytest.mark.parametrize("form", FORMS)
def test_any_layout(form, engine):
    for name in ("lgb_categorical", "sk_histogram_categories"):
        source, rows = trained(name).source, data.GAPPY.copy()
        assert_allclose(filbert.load(source, engine).predict(FORMS[form](rows)), source.predict(data.GAPPY))
        assert_array_equal(rows, data.GAPPY)


def test_long_doubles():
    for name in ("lgb_regression", "sk_forest_regressor"):
        rows = trained(name).rows(np.longdouble)
        reference = getattr(trained(name).source, "booster_", trained(name).source)
        assert_allclose(load(name).predict(rows), reference.predict(rows))


@pytest.mark.parametrize(
    "rows",
    [[], np.empty((0, 6)), np.empty((0, 6), int), scipy.sparse.csr_array((0, 6)), pd.DataFrame(np.empty((0, 6)))],
)
def test_zero_rows(rows):
    forest = load("lgb_multiclass")
    assert forest.predict(rows).shape == (0,)
    assert forest.predict_proba(rows).shape == forest.predict_margin(rows).shape == (0, 3)
    assert forest.apply(rows).shape == forest.predict_per_tree(rows).shape == (0, 12)
    assert forest.shap_values(rows).shape == (0, 3, 7)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (np.zeros((2, 5), np.float32), r"shape \(2, 5\); expected \(rows, 6\)"),
        (np.zeros(6), "single row in a list"),
        (np.zeros((1, 2, 6)), r"shape \(1, 2, 6\)"),
        (scipy.sparse.csr_array((2, 7)), r"shape \(2, 7\)"),
        ([[0] * 6, [0] * 5], "do not form a matrix"),
        (np.zeros((1, 6), complex), "dtype complex128"),
        (scipy.sparse.csr_array((1, 6), dtype=complex), "dtype complex128"),
        (np.zeros((1, 6), "datetime64[s]"), "dtype datetime64"),
        ([[0, 0, "seven", 0, 0, 0]], "column 2 holds text"),
        ([[0, 0, {}, 0, 0, 0]], "column 2 holds the dict"),
        ([[0, 0, 10**400, 0, 0, 0]], "must hold real numbers"),
        ({"a": 1}, "are a dict"),
        (None, "are a NoneType"),
    ],
)
def test_bad_rows_say_what_came(rows, message):
    with pytest.raises(filbert.InputError, match=message):
        load("xgb_squared_error").predict(rows)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "name",
    [
        *("xgb_squared_error", "xgb_sparse_training", "xgb_missing_tenth", "lgb_regression", "lgb_zero_as_missing"),
        *("lgb_categorical", "sk_boosted_multiclass", "sk_isolation", "cat_nan_above"),
    ],
)
def test_an_absent_cell_means_what_it_does_to_the_library(name, dtype):
    case = trained(name)
    rows = scipy.sparse.csr_matrix(case.rows(dtype))
    rows.data[::11] = 0
    compare(load(name), rows, case.answers(rows))


@pytest.mark.parametrize("layout", ["csc", "coo", "lil", "dok"])
def test_any_sparse_layout(layout):
    rows = scipy.sparse.csr_array(data.DENSE)
    assert_array_equal(load("xgb_binary").apply(rows.asformat(layout)), load("xgb_binary").apply(rows))


def test_repeated_sparse_entries_add_up_and_are_left_alone():
    rows = scipy.sparse.csr_array(([2.0, -3.0], [0, 0], [0, 2]), shape=(1, 6))
    assert_array_equal(load("lgb_regression").apply(rows), load("lgb_regression").apply([[-1, 0, 0, 0, 0, 0]]))
    assert rows.nnz == 2


def test_sparse_rows_have_their_categories_looked_up():
    source = trained("sk_histogram_categories").source
    got = load("sk_histogram_categories").predict(scipy.sparse.csr_array(data.DENSE))
    assert_allclose(got, source.predict(data.DENSE))


def test_categories_past_what_a_double_tells_apart():
    rows = (2**60 + np.arange(120) % 3)[:, None]
    model = HistGradientBoostingRegressor(max_iter=2, categorical_features=[0]).fit(rows, rows[:, 0] % 4)
    assert_allclose(filbert.load(model, "numpy").predict(rows), model.predict(rows))
