"""A list of dicts and a dict of columns: raw values, by name."""

import pickle
from collections import OrderedDict
from datetime import date
from decimal import Decimal
from types import MappingProxyType

import lightgbm as lgb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn import ensemble

import filbert
from filbert.inputs import blocks
from qa.support.cases import data, trained
from tests.inputs.test_frames import ESTIMATORS, FRAME, LIGHTGBM, UNSEEN, WITH_CATEGORIES, check, fitted


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_CELLS", 5000)


def records(frame):
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def columns(frame):
    return frame.astype(object).where(frame.notna(), None).to_dict("list")


FORMS = {
    "None": records,
    "NaN": lambda frame: frame.to_dict("records"),
    "absent keys": lambda frame: [{k: v for k, v in row.items() if v is not None} for row in records(frame)],
    "other keys": lambda frame: tuple(records(frame.iloc[:, ::-1].assign(id="x", when=date(2020, 1, 1)))),
    "other mappings": lambda frame: [MappingProxyType(OrderedDict(row)) for row in records(frame)],
    "NumPy's scalars": lambda frame: [{name: frame[name].iloc[row] for name in frame} for row in range(len(frame))],
    "pandas' null": lambda frame: frame.astype(object).where(frame.notna(), pd.NA).apply(dict, axis=1).tolist(),
    "lists": columns,
    "arrays": lambda frame: {name: frame[name].to_numpy() for name in frame.iloc[:, ::-1]},
    "pandas columns": lambda frame: dict(frame.items()),
    "Arrow columns": lambda frame: {name: pa.array(cells) for name, cells in columns(frame).items()},
    "Polars columns": lambda frame: pl.DataFrame(columns(frame)).to_dict(),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("library", ESTIMATORS)
def test_dicts_get_the_librarys_answer_for_the_frame(library, form):
    model, frame = fitted(library)
    check(model, FORMS[form](frame[:150]), model.predict(frame[:150]))


@pytest.mark.parametrize("library", WITH_CATEGORIES)
def test_a_row_without_text_still_holds_values_and_not_codes(library):
    model, frame = fitted(library)
    rows = frame[frame.city.isna()]
    forest = filbert.load(model, "numpy")
    for form in (lambda row: [row], lambda row: {key: [value] for key, value in row.items()}):
        got = [forest.predict(form(row))[0] for row in FORMS["absent keys"](rows)]
        np.testing.assert_allclose(got, model.predict(rows), atol=1e-5)


@pytest.mark.parametrize("form", [records, columns])
def test_unseen_categories_follow_the_library_or_the_option(form):
    model, row = fitted("lightgbm")[0], int(np.argmax(UNSEEN.city == "Quito"))
    check(model, form(UNSEEN), model.predict(UNSEEN))
    for forest in (filbert.load(model, "numpy", unseen="error"), filbert.load(fitted("xgboost")[0], "numpy")):
        with pytest.raises(filbert.InputError, match=f"row {row}: column 'city' holds 'Quito'"):
            forest.predict(form(UNSEEN))


@pytest.mark.parametrize("form", [records, columns, pa.Table.from_pandas])
def test_numbers_keep_float64_and_integer_categories_stay_exact(form):
    ids = [2**53 + step if step < 3 else None for step in range(4)] * 100
    frame = pd.DataFrame({"id": pd.Categorical(pd.array(ids, "Int64").astype(object)), "t": 1.7e9 + np.arange(400) / 9})
    frame["id"] = frame.id.cat.set_categories(frame.id.cat.categories.astype("int64"))
    model = lgb.LGBMRegressor(**LIGHTGBM).fit(frame, frame.id.cat.codes + np.arange(400) / 99)
    assert len(set(model.predict(frame[:4]))) > 2
    given = frame.assign(id=pd.Series(ids, dtype=object))
    check(model, form(given), model.predict(frame))


def test_decimals_and_a_record_of_nothing():
    model, frame = fitted("lightgbm")
    check(model, [{**records(frame[:1])[0], "visits": Decimal(int(frame.visits[0]))}], model.predict(frame[:1]))
    check(model, [dict.fromkeys(frame)], model.booster_.predict(np.full((1, 6), np.nan)))
    for nothing in [{}], [{"id": 1}], {"id": [1]}, pd.DataFrame({"id": [1]}), pd.DataFrame(index=[0]):
        with pytest.raises(filbert.InputError, match=r"none of the model's|no column 'id'|lacks 6|has 0 columns"):
            check(model, nothing, None)
    check(model, {name: [] for name in frame}, [])


def test_none_and_nan_are_told_apart_where_scikit_learn_does():
    kinds = pd.Series(["a", "b", None] * 100, dtype=object)
    model = ensemble.HistGradientBoostingRegressor(max_iter=9, categorical_features=["kind"])
    model.fit(kinds.to_frame("kind"), [0, 1, 5] * 100)
    rows = pd.Series([None, np.nan, "b"], dtype=object).to_frame("kind")
    for given in (rows, [{"kind": kind} for kind in rows.kind]):
        check(model, given, model.predict(rows))
    check(model, rows.astype("category"), model.predict(rows.astype("category")))


def test_a_model_without_names_takes_numbered_keys():
    source = trained("lgb_regression").source
    frame = pd.DataFrame(data.GAPPY).iloc[:, ::-1]
    for rows in (frame, frame.rename(columns=str), frame.add_prefix("Column_")):
        check(source, records(rows), source.predict(data.GAPPY))
    with pytest.raises(filbert.InputError, match=r"no feature names, so 'x5', .* cannot be matched"):
        check(source, records(frame.add_prefix("x")), None)


def test_lightgbm_that_cannot_tell_which_columns_had_categories():
    frame = FRAME.drop(columns="shop").assign(city=FRAME.city.cat.as_ordered())
    model = lgb.LGBMRegressor(**LIGHTGBM).fit(frame, data.VALUE)
    check(model, records(frame), model.predict(frame))


@pytest.mark.parametrize("form", [lambda rows: rows, lambda rows: {key: [row[key] for row in rows] for key in rows[0]}])
@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("visits", "3", "holds text, '3'"),
        ("visits", [3], r"holds the list \[3\]; expected numbers"),
        ("visits", date(2020, 1, 1), "holds the date"),
        ("visits", 1j, "holds the complex"),
        ("visits", 10**400, "holds a number too large"),
        ("city", 1, "holds the int 1, but its categories in training were '01'"),
        ("city", b"Oslo", "holds the bytes"),
        ("city", {"name": "Oslo"}, "holds the dict"),
        ("shop", "5", "holds the str '5', but its categories in training were -5"),
    ],
)
def test_a_wrong_type_names_its_column_and_row(form, column, value, message):
    rows = records(FRAME)
    rows[171][column] = rows[190][column] = value
    with pytest.raises(filbert.InputError, match=f"^row 171: column '{column}' {message}") as caught:
        check(fitted("lightgbm")[0], form(rows), None)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


GOOD = records(FRAME[:1])[0]
MISSPELT = {key.replace("visits", "vists"): value for key, value in GOOD.items()}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([GOOD, MISSPELT], "row 1: the model has no column 'vists', and 'visits' is left out; did you mean 'visits'"),
        ({key: [value] for key, value in MISSPELT.items()}, "no column 'vists'"),
        ([{"City": "Oslo"}], "no column 'City'"),
        ([GOOD | {"loan_amount": 1}], "two of its keys stand for 'loan_amount'"),
        ([GOOD, list(GOOD.values())], "row 1: it is a list; expected a dict"),
        (GOOD, "put a single row in a list"),
        ({"city": "Oslo"}, "'city' is a str"),
        ({"visits": np.zeros((2, 2))}, "one-dimensional"),
        ({"visits": [1, 2], "new": [True]}, "'visits' has 2, 'new' has 1"),
        ({"visits": FRAME.visits, "new": FRAME.new[::-1]}, "indexes differ"),
        (FRAME.to_dict(), "is a dict; expected a list"),
        ({}, "empty"),
    ],
)
def test_bad_dicts_say_what_came(rows, message):
    with pytest.raises(filbert.InputError, match=message):
        check(fitted("lightgbm")[0], rows, None)


def test_a_frame_that_changes_between_calls_is_read_anew():
    model, frame = fitted("lightgbm")
    forest, frame = filbert.load(model, "numpy"), frame.copy()
    changes = [
        lambda: None,
        lambda: setattr(frame, "columns", frame.rename(columns={"visits": "âge", "âge": "visits"}).columns),
        lambda: frame.insert(0, "new", frame.pop("new").astype(float)),
        lambda: frame.insert(2, "visits", frame.pop("visits").astype("Float64")),
    ]
    for change in changes:
        change()
        np.testing.assert_allclose(forest.predict(frame), model.predict(frame[FRAME.columns]))
        np.testing.assert_allclose(forest.predict(frame[7:8]), model.predict(frame[FRAME.columns][7:8]))
