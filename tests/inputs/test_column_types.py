"""Every type of column, to every library and encoder: the trained object's answer, or an InputError that names it."""

import re
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose
from sklearn.ensemble import VotingRegressor
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import filbert
from filbert.readers import export_model
from tests.inputs.column_types import MODELS, TARGET, VALUES, attempt, forms_of, in_pandas, strange_forms

TRAINING = ("objects with nan", "objects with None", "objects", "category", "ordered", "nullable")
MUST_BE_ANSWERED = re.compile("objects|nullable|str|category|ordered|arrow-backed$")
NATIVE_LIGHTGBM = ("lightgbm", "native voters")
TELL_NONE_AMONG_NUMBERS = ("frequent", "encoded and scaled")
"""None and NaN go different ways there, in a column that filbert reads as floats."""


@cache
def trained(name):
    """(family, form, model) for all that the library can be trained on."""
    found = []
    for family in VALUES:
        for form in TRAINING:
            rows, model = forms_of(family).get(form), MODELS[name]()
            if rows is None or (form == "ordered" and "lightgbm" not in name):
                continue
            if attempt(model.fit, rows, TARGET) is not None and attempt(model.predict, rows) is not None:
                found.append((family, form, model))
    assert found
    return found


def loaded(name, model, form):
    if name == "encoded and scaled" and form == "objects with None":
        with pytest.raises(filbert.UnsupportedModelError, match="encodes None in a column that is also read as num"):
            filbert.load(model, "numpy")
        return None
    return filbert.load(model, "numpy")


def for_the_library(name, rows, as_trained):
    if isinstance(rows, pd.DataFrame):
        return rows
    if name in NATIVE_LIGHTGBM and as_trained.x.dtype == "category":
        return as_trained  # LightGBM would take the values in an Arrow or Polars frame for codes.
    # CatBoost 1.2.10 can crash on the nulls of a Polars category.
    return rows.to_pandas() if name == "catboost categories" else rows


@pytest.mark.parametrize("name", MODELS)
def test_numbers_text_and_gaps_get_the_trained_objects_answer(name):
    for family, training, model in trained(name):
        forms = forms_of(family)
        if (forest := loaded(name, model, training)) is None:
            continue
        for form, rows in forms.items():
            case = f"{family}: trained on {training}, asked with {form}"
            expected = attempt(model.predict, for_the_library(name, rows, forms[training]))
            try:
                got = forest.predict(rows)
            except filbert.InputError as error:
                assert "'x'" in str(error), case
                may_refuse = name in TELL_NONE_AMONG_NUMBERS and "None or pandas.NA among objects" in str(error)
                assert expected is None or may_refuse or not MUST_BE_ANSWERED.match(form), f"{case}: {error}"
            else:
                if expected is not None:
                    assert_allclose(got, expected, atol=1e-5, err_msg=case)


@pytest.mark.parametrize("name", MODELS)
def test_other_types_are_refused_by_column_and_type(name):
    for family, (training, model) in {family: rest for family, *rest in trained(name)}.items():
        forest = loaded(name, model, training)
        for form, rows in strange_forms().items():
            if forest.model.features.takes_pandas_codes and form.startswith("categorical"):
                rows = rows[rows.x.notna()]
                assert_allclose(forest.predict(rows), model.predict(rows.assign(x=rows.x.cat.codes)), atol=1e-5)
                continue
            # The first row at fault is the one that is named, and a gap may be a fault too.
            rows = rows[rows.x.notna()] if isinstance(rows, pd.DataFrame) else rows
            with pytest.raises(filbert.InputError, match=r"column 'x' (has type \S+|holds the \w+)"):
                forest.predict(rows)
                pytest.fail(f"{family}: {form} is answered")


@pytest.mark.parametrize("name", ["one-hot", "two ways", "frequent", "histogram categories", "lightgbm", "voters"])
def test_a_stored_model_reads_every_type_as_the_loaded_one_does(name, tmp_path):
    for number, (family, _, model) in enumerate(trained(name)):
        forest, stored = (
            filbert.load(each, "numpy") for each in (model, export_model(model, tmp_path / str(number)).path)
        )
        for rows in forms_of(family).values():
            np.testing.assert_equal(outcome(stored, rows), outcome(forest, rows))


def outcome(forest, rows):
    try:
        return forest.predict(rows)
    except filbert.InputError as error:
        return str(error)


def test_none_is_a_value_in_an_array_of_objects_but_a_gap_in_a_list_or_dict():
    with_nan, with_none = (in_pandas(VALUES["integers"], gap) for gap in (np.nan, None))
    model = MODELS["ordinal"]().fit(with_nan, TARGET)
    forest = filbert.load(model, "numpy")
    assert not np.allclose(model.predict(with_none), model.predict(with_nan))
    assert_allclose(forest.predict(with_none.to_numpy()), model.predict(with_none))
    for rows in with_none.to_numpy().tolist(), with_none.to_dict("records"), with_none.to_dict("list"):
        assert_allclose(forest.predict(rows), model.predict(with_nan))


def test_a_category_none_is_found_in_rows_without_text():
    rows = in_pandas(VALUES["integers"], None)
    model = MODELS["ordinal"]().fit(rows, TARGET)
    for given in rows.to_numpy(), rows.to_numpy().tolist(), rows.to_dict("records"):
        assert_allclose(filbert.load(model, "numpy").predict(given), model.predict(rows))


@pytest.mark.parametrize(("first", "dtype"), [(10**17, np.float64), (2**24, np.float32)])
def test_a_float_never_stands_for_one_of_several_integer_categories(first, dtype):
    rows = in_pandas([first, first + 1, first + 2], first + 3, np.int64)
    forest = filbert.load(model := MODELS["target"]().fit(rows, TARGET), "numpy")
    assert_allclose(forest.predict(rows), model.predict(rows))
    for given in rows.to_numpy(dtype), *[rows.astype({"x": dtype})] * (dtype == np.float64):
        with pytest.raises(filbert.InputError, match=r"'x' holds the float .*, which stands for several integers"):
            forest.predict(given)


@pytest.mark.parametrize("engine", ["numpy", "cpu"])
@pytest.mark.parametrize("first", [2**53, -(2**62)])
def test_nor_does_a_float_in_a_dict_that_equals_one_of_them(first, engine):
    rows = in_pandas([first, first + 1, first + 2], first + 3, np.int64)
    forest = filbert.load(model := MODELS["target"]().fit(rows, TARGET), engine)
    assert_allclose(forest.predict(rows.to_dict("records")), model.predict(rows))
    record = rows.to_dict("records")[0] | {"x": float(first + 1)}
    for given in [record], {name: [value] for name, value in record.items()}:
        with pytest.raises(filbert.InputError, match="stands for several integers"):
            forest.predict(given)


def test_integers_that_no_double_holds_cannot_be_both_encoded_and_scaled():
    rows = in_pandas([10**17, 10**17 + 1, 10**17 + 2], 10**17 + 3, np.int64)
    with pytest.raises(filbert.UnsupportedModelError, match="integers that no double holds"):
        filbert.load(MODELS["encoded and scaled"]().fit(rows, TARGET), "numpy")


def test_a_column_that_no_tree_needs_still_decides_the_dtype_of_its_step():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.integers(60, size=(300, 3)) / 7, columns=list("abc")).astype(np.float32)
    last = xgb.XGBRegressor(n_estimators=5, n_jobs=1)
    model = make_pipeline(StandardScaler(), SelectKBest(f_regression, k=2), last).fit(rows, rows.a + rows.b)
    forest, wider = filbert.load(model, "numpy"), rows.astype({"c": np.float64})
    assert (model.predict(rows) != model.predict(wider)).any()
    for frame in rows, wider:
        for given in frame, pa.table(frame), {name: cells.to_numpy() for name, cells in frame.items()}:
            assert_allclose(forest.predict(given), model.predict(frame), atol=1e-5)


def test_catboosts_unread_categories_are_known_behind_pipelines_and_wrappers(tmp_path):
    rows = in_pandas(VALUES["text"], "d").assign(x="same")
    passing = FunctionTransformer().set_output(transform="pandas")
    alone = MODELS["catboost categories"]
    for name, model in {"alone": alone(), "pipeline": make_pipeline(passing, alone())}.items():
        stored = export_model(model.fit(rows, TARGET), tmp_path / name).path
        assert filbert.load(stored, "numpy").model.features.spare_categories == (0,)
    wrapper = FrozenEstimator(alone().fit(rows, TARGET))
    assert filbert.load(VotingRegressor([("a", wrapper)]).fit(rows, TARGET)).model.features.spare_categories == (0,)
