"""Options of the steps, and kinds of column, that random pipelines do not draw."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
from sklearn import feature_selection, preprocessing
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, StandardScaler
from xgboost import XGBRegressor

import filbert
from tests.pipelines.asking import assert_same, with_cell
from tests.pipelines.training import GAPPY, SMALL_XGBOOST, WHOLE, loans, quietly

FRAME, SCORE = loans(np.random.default_rng(4))
FRAME = FRAME.assign(
    owner=np.median(SCORE) < SCORE,
    region=FRAME["state"].astype("category"),
    children=FRAME["debts"].astype("Int64").mask(FRAME["age"] > 60),
    empty=np.nan,
    constant=1.0,
    day=pd.Timestamp("2020-01-01"),
)
LENIENT = {"handle_unknown": "use_encoded_value", "unknown_value": -1}
BRANCHES = {
    "booleans": (OneHotEncoder(drop="if_binary"), ["owner"]),
    "booleans among numbers": (make_pipeline(SimpleImputer(strategy="constant"), StandardScaler()), ["owner", "rate"]),
    "pandas categories": (make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder()), ["region"]),
    "nullable integers": (make_union(OrdinalEncoder(**LENIENT), SimpleImputer(), "passthrough"), ["children"]),
    "stated categories": (OneHotEncoder(categories=[["TX", "CA", "Mars", np.nan]], handle_unknown="ignore"), ["state"]),
    "stated drops": (OneHotEncoder(drop=["NY", 7], handle_unknown="ignore"), ["state", "branch"]),
    "warnings": (OneHotEncoder(handle_unknown="warn", min_frequency=0.05), ["job", "state"]),
    "fractions as categories": (make_pipeline(SimpleImputer(), OneHotEncoder()), ["rate"]),
    "scaled categories": (make_pipeline(StandardScaler(), OrdinalEncoder()), ["branch"]),
    "an empty column": (SimpleImputer(add_indicator=True), ["empty", *GAPPY]),
    "a kept empty column": (SimpleImputer(keep_empty_features=True), ["empty", *GAPPY]),
    "a strategy of one's own": (SimpleImputer(strategy=np.max), GAPPY),
    "a constant column": (preprocessing.KBinsDiscretizer(3, strategy="kmeans"), ["constant", "amount"]),
    "a constant quantile": (preprocessing.QuantileTransformer(n_quantiles=9), ["constant", "empty", "debts"]),
    "validation": (FunctionTransformer(np.log1p, np.expm1, validate=True), WHOLE),
    "no copy": (make_pipeline(SimpleImputer(), StandardScaler(copy=False)), GAPPY),
    "clipping": (preprocessing.MaxAbsScaler(clip=True), WHOLE),
    "a selector of columns": (StandardScaler(), make_column_selector(dtype_include="float64")),
    "a mask": (feature_selection.SelectKBest(feature_selection.f_regression, k=2), FRAME.columns.isin(WHOLE)),
    "a slice": ("passthrough", slice("balance", "age")),
    "no columns": (StandardScaler(), []),
}


def fit(*steps, rows=FRAME, y=SCORE):
    with quietly():
        return make_pipeline(*steps, XGBRegressor(**SMALL_XGBOOST)).fit(rows, y)


@pytest.mark.parametrize("name", BRANCHES)
def test_a_branch(name):
    pipeline = fit(make_column_transformer(BRANCHES[name], ("passthrough", ["age"])))
    rows = pd.concat([FRAME, with_cell(FRAME[:4], "state", "Mars"), with_cell(FRAME[:4], "job", "unseen")])
    assert_same(filbert.load(pipeline, "numpy"), pipeline, rows)


def test_pandas_output_by_the_global_setting():
    with sklearn.config_context(transform_output="pandas"):
        numbers = make_pipeline(SimpleImputer(add_indicator=True), preprocessing.PowerTransformer())
        pipeline = fit(make_column_transformer((numbers, GAPPY), (numbers, WHOLE), (OrdinalEncoder(), ["grade"])))
        assert_same(filbert.load(pipeline, "numpy"), pipeline, FRAME)


def test_frames_of_polars_and_arrow():
    rows = FRAME[["state", "branch", *GAPPY]].astype({"state": "str"})
    texts = make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder(handle_unknown="ignore"))
    steps = make_column_transformer((texts, ["state"]), (OneHotEncoder(), ["branch"]), remainder=StandardScaler())
    pipeline, table = fit(steps, rows=rows), pa.Table.from_pandas(rows)
    assert_same(filbert.load(pipeline, "numpy"), pipeline, rows, table)
    assert_same(filbert.load(pipeline, "numpy"), pipeline, pl.from_arrow(table))
    pipeline = fit(steps, rows=pl.from_arrow(table))
    assert_same(filbert.load(pipeline, "numpy"), pipeline, pl.from_arrow(table))


def test_an_array_of_objects():
    rows = FRAME[["state", "grade", "branch", "income"]].to_numpy()
    pipeline = fit(make_column_transformer((OneHotEncoder(), [0, 1, 2]), (StandardScaler(), [3])), rows=rows)
    assert_same(filbert.load(pipeline, "numpy"), pipeline, rows)


def test_trees_that_never_split_and_no_rows():
    pipeline = fit(StandardScaler(), rows=FRAME[GAPPY], y=np.ones(len(FRAME)))
    forest = filbert.load(pipeline, "cpu")
    assert_same(forest, pipeline, FRAME[GAPPY])
    assert forest.shap_values(FRAME[GAPPY][:0]).shape == (0, 1, 4)


def test_an_iteration_limit():
    pipeline = fit(make_column_transformer((OneHotEncoder(), ["job"]), (StandardScaler(), GAPPY)))
    expected = pipeline.predict(FRAME, iteration_range=(0, 2))
    np.testing.assert_allclose(filbert.load(pipeline, "numpy", iteration_limit=2).predict(FRAME), expected, atol=3e-6)


def test_leaves_keep_their_numbers():
    pipeline = fit(make_column_transformer((OneHotEncoder(), ["job", "state"]), sparse_threshold=1))
    expected = pipeline[-1].apply(pipeline[0].transform(FRAME))
    np.testing.assert_array_equal(filbert.load(pipeline, "cpu").apply(FRAME), expected)
