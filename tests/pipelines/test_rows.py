"""What the cells of a pipeline's rows mean: dtypes, gaps, unseen categories, dicts and sparse matrices."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from lightgbm import LGBMRegressor
from sklearn import preprocessing
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestRegressor
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, StandardScaler
from xgboost import XGBRegressor

import filbert
from filbert.model.categories import counting_unseen
from filbert.model.category_pairs import taking_codes
from filbert.model.precision import float32_risk
from tests.gpu.fake import fake_cupy
from tests.pipelines.asking import assert_same, with_cell
from tests.pipelines.training import GAPPY, NUMBERS, QUIET_LIGHTGBM, SMALL_XGBOOST, loans, quietly

FRAME, SCORE = loans(np.random.default_rng(0))


def fitted(*steps, rows=FRAME, last=None):
    with quietly():
        pipeline = make_pipeline(*steps, XGBRegressor(**SMALL_XGBOOST) if last is None else last).fit(rows, SCORE)
    return filbert.load(pipeline, "numpy"), pipeline


def usual(encoder=None, **options):
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    encoder = encoder or OneHotEncoder(handle_unknown="ignore")
    return make_column_transformer((numbers, NUMBERS), (encoder, ["state", "job"]), **options)


def test_the_dtype_of_the_rows_decides_as_it_does_in_scikit_learn():
    wide = FRAME[NUMBERS].astype("f4").astype("f8")
    forest, pipeline = fitted(StandardScaler(), rows=wide.astype("f4"))
    assert (pipeline.predict(wide) != pipeline.predict(wide.astype("f4"))).any()
    for dtypes in "f8", "f4", "f2", "Float32", {"age": "f4"}, dict.fromkeys(NUMBERS, "f4") | {"age": "i2"}:
        assert_same(forest, pipeline, wide.astype(dtypes))
    assert_same(forest, pipeline, pl.DataFrame({name: wide[name].to_numpy("f4") for name in wide}))
    assert float32_risk(forest.model) is None
    assert float32_risk(fitted(StandardScaler(), rows=FRAME[NUMBERS])[0].model).is_grave


def test_a_float32_column_whose_fate_is_unknown_is_refused():
    rows = FRAME[["amount"]].astype("f4")
    forest, _ = fitted(FunctionTransformer(np.log1p), rows=rows)
    with pytest.raises(filbert.InputError, match="'amount' is a narrow column that NumPy does not hold"):
        forest.predict(rows.astype("Float32"))
    assert_same(*fitted(SimpleImputer(strategy="most_frequent"), rows=rows), rows.astype("Float32"))


@pytest.mark.parametrize("dtype", ["u1", "i2", "i8", "f2"])
def test_numpy_computes_on_small_integers_in_small_floats(dtype):
    rows = FRAME[["age", "debts"]].astype(dtype)
    assert_same(*fitted(FunctionTransformer(np.log1p), StandardScaler(), rows=rows), rows)


def test_lightgbm_rounds_a_matrix_of_integers_to_float32():
    rows = FRAME[["age", "debts"]] + 2**25
    for output in "default", "pandas":
        steps = make_column_transformer(("passthrough", ["age", "debts"])).set_output(transform=output)
        assert_same(*fitted(steps, rows=rows, last=LGBMRegressor(**QUIET_LIGHTGBM)), rows)


def test_integer_categories_stay_exact():
    rows = pd.DataFrame({"account": FRAME["debts"] + 2**60})
    forest, pipeline = fitted(OneHotEncoder(), rows=rows)
    assert_same(forest, pipeline, rows)
    assert_same(forest, pipeline, rows, rows.to_dict("records"))


def test_xgboost_takes_the_zeros_of_sparse_output_for_missing():
    forest, pipeline = fitted(usual(sparse_threshold=1))
    assert scipy.sparse.issparse(features := pipeline[0].transform(FRAME))
    assert (pipeline[-1].predict(features.toarray()) != pipeline.predict(FRAME)).any()
    at_the_mean = FRAME.assign(**dict(zip(NUMBERS, pipeline[0].transformers_[0][1][-1].mean_, strict=True)))
    assert_same(forest, pipeline, pd.concat([FRAME, at_the_mean]))


def test_a_zero_that_an_imputer_stores_is_not_missing():
    steps = make_column_transformer(("passthrough", GAPPY), (OneHotEncoder(), ["job"]), sparse_threshold=1)
    assert_same(*fitted(steps, SimpleImputer(strategy="constant"), preprocessing.MaxAbsScaler()), FRAME)


@pytest.mark.parametrize(
    "step",
    [
        preprocessing.MaxAbsScaler(),
        StandardScaler(with_mean=False),
        preprocessing.QuantileTransformer(n_quantiles=20),
        FunctionTransformer(np.log1p),
        SimpleImputer(strategy="constant", add_indicator=True),
    ],
    ids=lambda step: type(step).__name__,
)
def test_sparse_rows(step):
    matrix = scipy.sparse.csr_matrix(FRAME[NUMBERS].abs().to_numpy())
    matrix.data[::7] = 0
    forest, pipeline = fitted(step, rows=matrix)
    for rows in matrix, matrix.astype("f4"), matrix.toarray():
        assert_same(forest, pipeline, rows)


def test_sparse_rows_are_refused_where_a_step_takes_none():
    forest, _ = fitted(StandardScaler(), rows=FRAME[NUMBERS].to_numpy())
    with pytest.raises(filbert.InputError, match="sparse matrix, which a step of this pipeline does not take"):
        forest.predict(scipy.sparse.csr_matrix(np.ones((1, len(NUMBERS)))))


@pytest.mark.parametrize("output", ["default", "pandas"])
@pytest.mark.parametrize("gap", [np.nan, None, pd.NA], ids=str)
def test_none_and_nan_are_told_apart_as_the_imputer_does(gap, output):
    rows = FRAME[["grade"]] if gap is None else FRAME[["grade", "state"]]
    steps = SimpleImputer(missing_values=gap, strategy="most_frequent", add_indicator=True)
    encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
    forest, pipeline = fitted(steps.set_output(transform=output), encoder, rows=rows)
    assert_same(forest, pipeline, rows)
    assert_same(forest, pipeline, rows, rows.to_dict("records"))
    if gap is not None:
        assert_same(forest, pipeline, pd.concat([with_cell(rows, "grade", np.nan), with_cell(rows, "state", None)]))


@pytest.mark.parametrize("imputes", [False, True])
def test_a_dicts_none_is_read_alike_beside_any_other_row(imputes):
    rows = FRAME[["grade"]] if imputes else with_cell(FRAME[["grade"]], "grade", np.nan)
    imputer = SimpleImputer(missing_values=None, strategy="constant") if imputes else "passthrough"
    forest, pipeline = fitted(imputer, OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1), rows=rows)
    for cells in [None], [None, "A"], [None, "unseen"]:
        assert_same(forest, pipeline, pd.DataFrame({"grade": cells}, dtype=object), [{"grade": cell} for cell in cells])


def test_an_imputer_can_look_for_none_among_numbers():
    rows = FRAME[["income"]].astype(object).where(FRAME[["income"]].notna(), None)
    forest, pipeline = fitted(SimpleImputer(missing_values=None, strategy="constant", fill_value=30), rows=rows)
    assert_same(forest, pipeline, rows)
    assert_same(forest, pipeline, rows, rows.to_dict("records"))


def test_an_indicator_alone_can_watch_a_column_of_text():
    steps = make_column_transformer((make_union(MissingIndicator(), OrdinalEncoder()), ["state"]))
    assert_same(*fitted(steps), FRAME)


def test_dicts_and_codes_give_what_a_frame_does():
    forest, pipeline = fitted(usual())
    records = [{name: cell for name, cell in row.items() if cell == cell} for row in FRAME.to_dict("records")]
    assert_same(forest, pipeline, FRAME, records)
    assert_same(forest, pipeline, FRAME, FRAME.drop(columns=["grade", "branch"]).iloc[:, ::-1])
    coded = FRAME.assign(grade=0.0)
    for place, known in forest.model.features.tensor_codes:
        coded.isetitem(place, FRAME.iloc[:, place].map({value: code for code, value in enumerate(known)}))
    with pytest.raises(filbert.InputError, match="'state' holds numbers, but its categories in training were"):
        forest.predict(coded.to_numpy(float))
    forest = filbert.Forest(taking_codes(forest.model), "numpy")
    assert not forest.model.features.takes_matrices_as_they_are
    assert_same(forest, pipeline, FRAME, coded.to_numpy(float))
    with fake_cupy() as cupy:
        on_device = filbert.Forest(forest.model, "gpu").predict(cupy.asarray(coded.to_numpy(float)))
        np.testing.assert_allclose(on_device.get(), pipeline.predict(FRAME), atol=3e-6)


def test_unseen_categories_follow_the_encoder_unless_told_otherwise():
    rows, gaps = with_cell(FRAME, "state", "Mars"), with_cell(FRAME, "state", np.nan)
    forest, lenient = fitted(usual())
    with counting_unseen() as counts:
        assert_same(forest, lenient, rows)
    assert counts == {1: 2}
    assert_same(filbert.load(lenient, "numpy", unseen="missing"), lenient, gaps, rows)
    with pytest.raises(filbert.InputError, match="'state' holds 'Mars', which unseen='error' refuses"):
        filbert.load(lenient, "numpy", unseen="error").predict(rows)

    forest, strict = fitted(usual(OneHotEncoder()))
    with pytest.raises(filbert.InputError, match=r"'state' holds 'Mars', which step .*\(OneHotEncoder\) refuses"):
        forest.predict(rows)
    with pytest.raises(filbert.InputError, match="'job' has a missing value"):
        forest.predict(with_cell(FRAME, "job", np.nan))
    assert_same(filbert.load(strict, "numpy", unseen="missing"), strict, gaps, rows)


def test_a_number_can_be_a_category_too():
    steps = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["debts"]), (StandardScaler(), ["debts"]))
    forest, pipeline = fitted(steps)
    with counting_unseen() as counts:
        assert_same(forest, pipeline, with_cell(FRAME, "debts", 2.5))
    assert counts == {6: 2}


def test_a_category_rounded_to_float32_is_refused():
    forest, pipeline = fitted(OneHotEncoder(handle_unknown="ignore"), rows=FRAME[["rate"]])
    assert_same(forest, pipeline, pd.DataFrame({"rate": [0.25, 0.3, np.nan]}, dtype="f4"))
    with pytest.raises(filbert.InputError, match=r"row 1: column 'rate' gives .* a category rounded to float32"):
        forest.predict(pd.DataFrame({"rate": [0.25, 0.1]}, dtype="f4"))


def test_missing_value_is_that_of_the_raw_cells():
    _, pipeline = fitted(usual(), last=XGBRegressor(**SMALL_XGBOOST, missing=0))
    forest = filbert.load(pipeline, "numpy", missing_value=-9999)
    assert_same(forest, pipeline, FRAME, FRAME.fillna(dict.fromkeys(GAPPY, -9999)))


@pytest.mark.parametrize(
    ("step", "cell", "message"),
    [
        (StandardScaler(), np.inf, r"step 'standardscaler' \(StandardScaler\) an infinite value"),
        (preprocessing.Binarizer(threshold=1), np.nan, r"step 'binarizer' \(Binarizer\) a missing value"),
        (preprocessing.PowerTransformer("box-cox"), 0.0, r"step .*\(PowerTransformer\) a value that is too low"),
    ],
)
def test_a_cell_that_a_step_refuses_is_an_error(step, cell, message):
    forest, pipeline = fitted(step, rows=FRAME[["amount"]], last=RandomForestRegressor(2))
    rows = pd.DataFrame({"amount": [1.0, cell]})
    with pytest.raises(ValueError, match=r"infinity|NaN|positive"):
        pipeline.predict(rows)
    with pytest.raises(filbert.InputError, match=f"row 1: column 'amount' gives {message}"):
        forest.predict(rows)


def test_nan_made_by_a_step_is_imputed_by_the_next():
    rows = FRAME[["balance"]].replace(0, 1)
    assert_same(*fitted(FunctionTransformer(np.log), SimpleImputer(add_indicator=True), rows=rows), rows)
