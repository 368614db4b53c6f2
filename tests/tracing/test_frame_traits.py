"""A frame that differs from the sample in more than its cells gets the pipeline's own answer, or a refusal."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.ensemble import VotingRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeRegressor

import filbert
from tests.tracing.holding import tame

ROWS = tame()[["a", "b", "u", "grade", "when"]].assign(
    when=lambda rows: rows["when"].dt.tz_localize("UTC").dt.as_unit("us"),
    grade=lambda rows: rows["grade"].cat.as_ordered(),
)
GUISES = {
    "order": (ROWS[["b", "a", "u", "grade", "when"]], "in their order"),
    "other columns": (ROWS.assign(target=np.where(ROWS["a"] > 2, np.nan, 50)), "not just those"),
    "index": (ROWS.sample(frac=1, random_state=0), "reset_index"),
    "time zone": (ROWS.assign(when=ROWS["when"].dt.tz_convert("Asia/Tokyo")), "'when' is not in .* time zone, UTC"),
    "unit": (ROWS.assign(when=ROWS["when"].dt.as_unit("ms")), "'when' is not in the sample's unit, 'us'"),
    "categories": (ROWS.assign(grade=ROWS["grade"].cat.reorder_categories(list("CAB"))), "'grade' does not have"),
}
CODE = {
    "by name": (None, lambda X: X[["b", "a"]].assign(c=X["when"].dt.tz_convert("UTC").dt.hour, d=X["grade"] == "B")),
    "by place": ("order", lambda X: X.iloc[:, :1].to_numpy() * 2),
    "all numbers": ("other columns", lambda X: X.select_dtypes("number").max(axis=1).to_frame("most")),
    "all gaps": ("other columns", lambda X: X.isna().sum(axis=1).to_frame("gaps")),
    "a new series": ("index", lambda X: X[["b"]].assign(c=pd.Series(X["a"].to_numpy() * 2))),
    "local hours": ("time zone", lambda X: X["when"].dt.hour.to_frame()),
    "ticks": ("unit", lambda X: X["when"].astype("int64").to_frame() // 10**6),
    "ranks": ("categories", lambda X: (X["grade"] > "A").to_frame()),
}


def fitted(code):
    return make_pipeline(FunctionTransformer(code), DecisionTreeRegressor(random_state=0)).fit(ROWS, ROWS["a"])


@pytest.mark.parametrize("name", CODE)
def test_a_frame_is_refused_just_where_the_code_would_answer_otherwise(name, tmp_path):
    trait, code = CODE[name]
    pipeline = fitted(code)
    filbert.add(pipeline, tmp_path, name="traced", sample=ROWS.set_axis(ROWS.index[::-1]))
    forest, usual = filbert.load(tmp_path / "traced/1"), pd.Series(pipeline.predict(ROWS))
    for kind, (rows, message) in GUISES.items():
        if kind == trait:
            assert not np.allclose(pipeline.predict(rows), usual[rows.index])
            with pytest.raises(filbert.InputError, match=message):
                forest.predict(rows)
        else:
            assert_allclose(forest.predict(rows), pipeline.predict(rows), err_msg=kind)
    assert_allclose(forest.predict(ROWS[ROWS.columns[::-1]].to_dict("records")), usual)


@pytest.mark.parametrize(
    ("code", "extra"),
    [
        (lambda X: X.filter(like="spend_").max(axis=1), {"spend_c": 99.0}),
        (lambda X: X[[name for name in X.columns if name.endswith("_1")]].sum(axis=1), {"rent_1": 3.0}),
        (lambda X: X.filter(regex=r"^spend_\d+$").sum(axis=1), {"spend_3": 3.0}),
        (lambda X: X.select_dtypes("bool").sum(axis=1), {"late": True}),
    ],
)
def test_a_further_column_that_the_code_would_pick_is_refused(code, extra):
    rows = tame()[["a", "i", "flag"]].set_axis(["spend_1", "spend_2", "flag"], axis=1)
    step = FunctionTransformer(lambda X: code(X).to_frame("made"))
    pipeline = make_pipeline(step, DecisionTreeRegressor()).fit(rows, rows["spend_1"])
    assert not np.allclose(pipeline.predict(rows.assign(**extra)), pipeline.predict(rows))
    with pytest.raises(filbert.InputError, match="not just those"):
        filbert.load(pipeline, sample=rows).predict(rows.assign(**extra))


def test_columns_that_are_passed_on_are_found_by_name():
    pipeline = fitted(lambda X: X.drop(columns=["u", "grade", "when"]).assign(c=X["a"] * X["b"]))
    forest = filbert.load(pipeline, sample=ROWS)
    assert_allclose(forest.predict(GUISES["order"][0]), pipeline.predict(ROWS))


def test_any_member_of_a_wrapper_can_refuse_a_frame():
    members = [(name, fitted(CODE[name][1])) for name in ("by name", "local hours")]
    forest = filbert.load(VotingRegressor(members).fit(ROWS, ROWS["a"]), sample=ROWS)
    with pytest.raises(filbert.InputError, match="time zone"):
        forest.predict(GUISES["time zone"][0])
