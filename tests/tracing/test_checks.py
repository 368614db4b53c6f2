"""The check against the real steps catches a formula that is wrong only where the sample does not go."""

import datetime
import enum

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeRegressor

import filbert
from filbert.cli import main
from filbert.readers.scikit_learn.tracing import pipeline as tracing
from tests.tracing.holding import tame

ROWS = tame()[["a", "b", "i", "u", "when", "day"]]
HOLIDAYS = [datetime.date(2031, 12, 25)]


class Purpose(enum.Enum):
    BOAT = "boat"


class Learned(TransformerMixin, BaseEstimator):
    def fit(self, rows, y=None):
        self.factors_ = pd.Series({99501: 3.0})
        return self

    def transform(self, rows):
        return plain(rows).mul(rows["i"].map(self.factors_).fillna(1), axis=0)


def plain(rows):
    return rows[["b"]].fillna(0.0)


def unless(test):
    return FunctionTransformer(lambda rows: plain(rows).mask(test(rows), 77))


STEPS = {
    "a constant": unless(lambda rows: rows["a"] == -999),
    "a part of a text": unless(lambda rows: rows["u"].str.split(",").str[0].str.startswith("test:")),
    "an enumeration": unless(lambda rows: rows["u"] == Purpose.BOAT.value),
    "a global date": unless(lambda rows: rows["when"].dt.date.isin(HOLIDAYS)),
    "a date as text": unless(lambda rows: pd.to_datetime(rows["day"]).dt.date.isin(HOLIDAYS)),
    "an argument": FunctionTransformer(lambda rows, code: plain(rows).mask(rows["i"] == code), kw_args={"code": 404}),
    "a learned key": Learned(),
    "the batch's mode": FunctionTransformer(lambda rows: rows[["b"]].fillna(rows["b"].clip(lower=0).mode()[0])),
}


@pytest.mark.parametrize("name", STEPS)
def test_a_branch_that_the_tracer_misses_is_refused(name, monkeypatch):
    pipeline = make_pipeline(STEPS[name], DecisionTreeRegressor(max_depth=3)).fit(ROWS, ROWS["a"])
    follow = tracing.through
    monkeypatch.setattr(tracing, "through", lambda _, rows, path: follow(FunctionTransformer(plain), rows, path))
    fault = "a batch that is mostly one row" if name == "the batch's mode" else "rows with values that its code names"
    with pytest.raises(filbert.UnsupportedModelError, match=f"cannot be reproduced: for {fault}"):
        filbert.load(pipeline, sample=ROWS)


def test_a_word_for_a_gap_is_text_in_a_csv_file_if_the_sample_has_it(tmp_path):
    rows = pd.DataFrame({"garage": np.resize(np.array(["None", "NA", "attached", np.nan], object), 40)})
    step = FunctionTransformer(lambda rows: (rows["garage"].str.len().fillna(0)).to_frame())
    pipeline = make_pipeline(step, DecisionTreeRegressor()).fit(rows, np.arange(40) % 4)
    filbert.add(pipeline, tmp_path, name="houses", sample=rows)
    rows.assign(number=1).to_csv(tmp_path / "rows.csv", index=False)
    assert (
        main(["predict", str(tmp_path / "houses/1"), str(tmp_path / "rows.csv"), "-o", str(tmp_path / "out.csv")]) == 0
    )
    assert_allclose(pd.read_csv(tmp_path / "out.csv")["prediction"], pipeline.predict(rows))
