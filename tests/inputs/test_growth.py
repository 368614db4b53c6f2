"""Work grows in step with columns and categories. It is counted, never timed."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, TargetEncoder

import filbert
from filbert.model.categories import Coder
from filbert.readers.scikit_learn.steps import encoders

rng = np.random.default_rng(0)
SIZES = [3, 900, 4, 150, *[2] * 8]
FRAME = pd.DataFrame({f"c{at}": rng.permutation(np.arange(2000) % size).astype(str) for at, size in enumerate(SIZES)})
FRAME = FRAME.mask(rng.random(FRAME.shape) < [0, 0, 0.1, 0.1, *[0] * 8])
CLASS = rng.integers(3, size=len(FRAME))


@pytest.mark.parametrize(
    "encoder",
    [
        OneHotEncoder(drop="first"),
        OneHotEncoder(drop="if_binary", max_categories=20, handle_unknown="infrequent_if_exist"),
        OrdinalEncoder(min_frequency=3, encoded_missing_value=-1),
        TargetEncoder(cv=2),
    ],
    ids=repr,
)
def test_one_long_list_of_categories_costs_the_other_columns_nothing(encoder, monkeypatch):
    asked, questions = [], encoders._questions
    monkeypatch.setattr(encoders, "_questions", lambda lists: asked.append(made := questions(lists)) or made)
    pipeline = make_pipeline(encoder, RandomForestClassifier(3, random_state=0)).fit(FRAME, CLASS)
    assert_allclose(filbert.load(pipeline, "numpy").predict_proba(FRAME), pipeline.predict_proba(FRAME), atol=1e-6)
    assert sum(each.size for each in asked) < 2 * sum(SIZES)


def test_a_few_rows_do_not_look_up_a_whole_arrow_dictionary(monkeypatch):
    pipeline = make_pipeline(OrdinalEncoder(), RandomForestClassifier(3, random_state=0)).fit(FRAME[["c1"]], CLASS)
    forest, looked_up, code_values = filbert.load(pipeline, "numpy"), [], Coder.code_values
    monkeypatch.setattr(
        Coder, "code_values", lambda self, values: looked_up.extend(values) or code_values(self, values)
    )
    table = pa.table({"c1": pa.array(FRAME.c1).dictionary_encode()})
    assert_allclose(forest.predict_proba(table[:60]), pipeline.predict_proba(FRAME[["c1"]][:60]), atol=1e-6)
    assert len(looked_up) <= 61
