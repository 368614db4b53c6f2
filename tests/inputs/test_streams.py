"""A stream gets the answers of the frame that it adds up to, and is never held whole."""

import weakref

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xgboost
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import filbert
from qa.support.loans import loans, trained_catboost, trained_pipeline

ROWS = loans(300, seed=1)[0]
TABLE = pa.Table.from_pandas(ROWS, preserve_index=False)


class Capsule:
    """Of a library that filbert has never heard of."""

    def __init__(self, table):
        self._table = table

    def __arrow_c_stream__(self, requested_schema=None):
        return self._table.to_reader(70).__arrow_c_stream__(requested_schema)


class IteratingCapsule(Capsule):
    """As arro3's and nanoarrow's readers, which also give batches of their own type."""

    def __iter__(self):
        return self

    def __next__(self):
        return object()


STREAMS = {
    "reader": lambda table: table.to_reader(70),
    "capsule": Capsule,
    "iterating capsule": IteratingCapsule,
    "column of structs": lambda table: pl.from_arrow(table).to_struct(),
    "lazy frame": lambda table: pl.from_arrow(table).lazy(),
    "relation": lambda table: duckdb.connect().from_arrow(table).select("*"),
    "batches": lambda table: iter([*table[:0].to_batches(), *table.to_batches(70)]),
    "pandas chunks": lambda table: (batch.to_pandas() for batch in table.to_batches(70)),
}
each_stream = pytest.mark.parametrize("stream", STREAMS.values(), ids=STREAMS)


def test_a_sample_may_be_a_stream(tmp_path):
    filbert.add(trained_pipeline(), tmp_path, name="loans", sample=TABLE.to_reader(70))
    for forest in filbert.load(tmp_path / "loans" / "1"), filbert.load(trained_pipeline(), sample=TABLE.to_reader(70)):
        assert_allclose(forest.predict_proba(ROWS), trained_pipeline().predict_proba(ROWS), atol=1e-6)


@each_stream
@pytest.mark.parametrize("train", [trained_pipeline, trained_catboost])
def test_the_answers_are_the_trained_objects(train, stream):
    model, rows = train(), ROWS.drop(columns="note") if train is trained_catboost else ROWS
    forest = filbert.load(model)
    assert_allclose(forest.predict_proba(stream(TABLE)), model.predict_proba(rows), atol=1e-6)
    assert_array_equal(forest.predict(stream(TABLE)), model.predict(rows))
    assert_array_equal(forest.reasons(stream(TABLE), 2).names, forest.reasons(ROWS, 2).names)
    assert forest.predict_proba(stream(TABLE[:0])).shape == (0, 2)
    assert forest.reasons(stream(TABLE[:0]), 2).names.shape == (0, 2)


@pytest.mark.parametrize("stream", ["reader", "lazy frame", "relation"])
@pytest.mark.parametrize("holder", [pd.DataFrame, pl.from_pandas])
def test_gaps_and_narrow_floats_are_read_as_in_training(holder, stream):
    """For both, scikit-learn makes one thing of pandas' frames and another of Polars'."""
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"rate": random.normal(11, 3, 300).round(1).astype("f4"), "job": ["clerk", "cook", None] * 100})
    steps = make_column_transformer((StandardScaler(), ["rate"]), (OneHotEncoder(handle_unknown="ignore"), ["job"]))
    given = holder(rows.astype({"job": "category"}))
    pipeline = make_pipeline(steps, xgboost.XGBRegressor(n_estimators=20))
    pipeline.fit(given, random.normal(size=300) + rows.job.isna() * 9)
    forest = filbert.load(pipeline, sample=given.lazy() if holder is pl.from_pandas else given)
    assert_allclose(forest.predict(STREAMS[stream](pa.table(rows))), pipeline.predict(given), atol=1e-5)


@each_stream
def test_a_fault_is_placed_in_the_whole_stream(stream):
    table = pa.Table.from_pandas(ROWS.assign(state=ROWS.state.mask(ROWS.index == 222, "TX")))
    with pytest.raises(filbert.InputError, match="row 222: column 'state' holds 'TX'"):
        filbert.load(trained_pipeline()).predict(stream(table))


def test_base_margins_keep_in_step():
    rows, margins = ROWS[["income", "term"]], np.linspace(-2, 2, len(ROWS))
    model = xgboost.XGBRegressor(n_estimators=3).fit(rows, margins)
    forest, table = filbert.load(model), TABLE.select(["term", "income"])
    got = forest.predict(table.to_reader(70), base_margin=margins)
    assert_allclose(got, model.predict(rows, base_margin=margins), atol=1e-5)
    for wrong in margins[:-1], np.append(margins, 0):
        with pytest.raises(filbert.InputError, match="base_margin"):
            forest.predict(table.to_reader(70), base_margin=wrong)


def test_no_batch_outlives_the_next():
    given, forest = [], filbert.load(trained_pipeline())

    def batches():
        for _ in range(8):
            assert sum(each() is not None for each in given) <= 1
            given.append(weakref.ref(batch := ROWS.copy()))
            yield batch

    assert len(forest.predict(batches())) == 8 * len(ROWS)


@pytest.mark.parametrize(
    ("rows", "fault"),
    [(iter([[1, 2]]), "gives a list; expected frames"), (pd.Series([1.0]), "shape"), (pl.Series([1.0]), "shape")],
)
def test_what_holds_no_frames_is_refused(rows, fault):
    with pytest.raises(filbert.InputError, match=fault):
        filbert.load(trained_pipeline()).predict(rows)
