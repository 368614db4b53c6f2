"""What a CatBoost model takes as a category, whatever holds the rows."""

from decimal import Decimal
from functools import cache

import catboost
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import filbert
from filbert.model.categories import counting_unseen
from qa.support.cases.catboost_categories import fitted, probes, table
from qa.support.cases.of_catboost import SMALL

FRAME, SCORE = table(np.random.default_rng(0), 500)
CODES = np.random.default_rng(0).integers(-2, 9, (400, 3))


@cache
def mixed():
    return fitted(FRAME, SCORE, one_hot_max_size=3)


@cache
def of_integers(scale=1):
    rows = CODES * [scale, 1, 1] // [1, 1, 6]
    target = np.sin(CODES[:, 0]) + CODES[:, 1] / 5 + rows[:, 2]
    return catboost.CatBoostRegressor(**{**SMALL, "iterations": 9}, cat_features=[0, 2], one_hot_max_size=3).fit(
        rows, target
    )


def same(got, expected):
    assert_allclose(got, expected, rtol=0, atol=1e-12)


def as_text(frame):
    return frame.astype({"flag": int}).astype(dict.fromkeys(["flag", "id", "grade", "plan"], str))


HOLDERS = {
    "text for integers": as_text,
    "all categorical": lambda frame: frame.astype(dict.fromkeys(["town", "flag", "id"], "category")),
    "objects": lambda frame: frame.astype(object),
    "nullable": lambda frame: frame.astype({"flag": "boolean", "id": "Int64", "grade": "UInt8"}),
    "bytes": lambda frame: frame.assign(town=[town.encode() for town in frame.town]),
    "decimals": lambda frame: frame.assign(grade=[Decimal(grade) for grade in frame.grade]),
    "text and integers": lambda frame: frame.assign(id=[[i, str(i)][row % 2] for row, i in enumerate(frame.id)]),
    "shuffled": lambda frame: frame.iloc[:, ::-1],
    "object matrix": lambda frame: frame.to_numpy(object),
    "lists": lambda frame: frame.to_numpy(object).tolist(),
    "dicts": lambda frame: frame.to_dict("records"),
    "columns": lambda frame: frame.to_dict("list"),
    "arrow": pa.Table.from_pandas,
    "polars": lambda frame: pl.DataFrame(frame.to_dict("list")),
}


@cache
def forest_on(engine):
    return filbert.load(mixed(), engine)


@pytest.mark.parametrize("engine", ["numpy", "cpu"])
@pytest.mark.parametrize("holder", HOLDERS)
def test_every_holder_of_rows(holder, engine):
    rows = probes(mixed(), 0, 200)
    for part in (rows[:2], rows, rows[rows.town.map(lambda town: len(town.encode()) <= 64)][9:]):
        same(forest_on(engine).predict(HOLDERS[holder](part)), mixed().predict(part))


@pytest.mark.parametrize("n_rows", [2, 200])
@pytest.mark.parametrize(
    ("cell", "message"),
    [
        (None, "missing value"),
        (np.nan, "missing value"),
        (pd.NA, "missing value"),
        (7.0, "only text and integers"),
        (np.float32(0.5), "only text and integers"),
        (Decimal("1.5"), "only text and integers"),
        (pd.Timestamp(0), "Timestamp"),
        (2**64, "over 64 bits"),
        ("\ud800", "not valid Unicode"),
    ],
    ids=ascii,
)
def test_what_catboost_refuses_is_named(cell, message, n_rows):
    for name in ("town", "id"):
        rows = FRAME[:n_rows].assign(**{name: pd.Series([*FRAME[name][: n_rows - 1], cell], dtype=object)})
        with pytest.raises((catboost.CatBoostError, TypeError, OverflowError, SystemError, UnicodeError)):
            mixed().predict(rows)
        for given in (rows, rows.to_dict("records")):
            with pytest.raises(filbert.InputError, match=f"row {n_rows - 1}: column '{name}' .*{message}"):
                forest_on("cpu").predict(given)


@pytest.mark.parametrize("n_rows", [2, 200])
@pytest.mark.parametrize("dtype", [float, "Float64"])
def test_a_frames_floats_are_never_categories(dtype, n_rows):
    with pytest.raises(filbert.InputError, match=r"column 'grade' .*only text and integers"):
        forest_on("cpu").predict(FRAME[:n_rows].astype({"grade": dtype}))


@pytest.mark.parametrize(
    "form", [np.int8, np.int64, np.float32, np.float64, np.ndarray.tolist, scipy.sparse.csr_matrix]
)
def test_a_matrix_of_small_integers(form):
    rows = CODES + 3
    same(filbert.load(of_integers(), "numpy").predict(form(rows)), of_integers().predict(rows))


def test_large_integers_stay_exact():
    model, rows = of_integers(2**59 + 1), CODES * [2**59 + 1, 1, 1]
    forest = filbert.load(model, "numpy")
    same(forest.predict(rows), model.predict(rows))
    with_floats = [[first, second + 0.5, third] for first, second, third in rows.tolist()]
    same(forest.predict(with_floats), model.predict(with_floats))
    with pytest.raises(filbert.InputError, match=r"column 0 .*a matrix of floats cannot stand for its categories"):
        forest.predict(rows.astype(float))


def test_a_float_matrix_is_never_taken_for_codes_of_text():
    with pytest.raises(filbert.InputError, match=r"column 'town' .*a matrix of floats cannot stand for its categories"):
        forest_on("cpu").predict(np.ones((2, 7), np.float32))


@pytest.mark.parametrize(
    ("cell", "message"), [(0.5, "whole"), (np.inf, "whole"), (2**24, "whole"), (np.nan, "missing")]
)
def test_floats_that_are_no_exact_integer(cell, message):
    with pytest.raises(filbert.InputError, match=f"column 0 .*{message}"):
        filbert.load(of_integers(), "numpy").predict(np.array([[1, 1, 1], [cell, 1, 1]], np.float32))


@pytest.mark.parametrize("engine", ["numpy", "cpu"])
def test_the_option_for_unseen_categories(engine):
    rows = FRAME[:60].assign(town=["Atlantis", *FRAME.town[1:60]])
    with counting_unseen() as counts:
        same(filbert.load(mixed(), engine).predict(rows), expected := mixed().predict(rows))
    assert +counts == {0: 1}
    strict = filbert.load(mixed(), engine, unseen="error")
    same(strict.predict(rows[1:]), expected[1:])
    with pytest.raises(filbert.InputError, match="column 'town' holds 'Atlantis'"):
        strict.predict(rows)
    for given in (rows, rows.assign(town=[None, *rows.town[1:]])):
        same(filbert.load(mixed(), engine, unseen="missing").predict(given), expected)


def test_missing_value_applies_to_numbers_alone():
    rows = CODES.astype(object)
    rows[CODES[:, 1] == 3, 1] = np.nan
    same(filbert.load(of_integers(), "cpu", missing_value=3).predict(CODES), of_integers().predict(rows))
