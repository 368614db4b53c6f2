"""Reasons in business terms, and on the scale of the score."""

import lightgbm
import numpy as np
import pytest
import xgboost
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import RandomForestClassifier, VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.multioutput import MultiOutputClassifier

import filbert
from filbert import ConfigError
from filbert.execution import executions
from qa.support.loans import loans
from tests.backend.test_records import added, in_records

TABLE, IS_BAD = loans(500)
TABLE = TABLE[["income", "loan amount", "term", "owner"]].astype(float).fillna(4e4)
GRADE = IS_BAD * (1 + (TABLE.term == 60))
APPROVED, ROWS = TABLE[~IS_BAD], TABLE[:150]
BOOSTER = lightgbm.LGBMClassifier(n_estimators=15, num_leaves=8, verbose=-1, n_jobs=1).fit(TABLE, IS_BAD)
FOREST = RandomForestClassifier(5, max_depth=4, random_state=0)


def all_reasons(forest, rows=ROWS, **options):
    return [forest.reasons(rows, 4, direction=way, **options) for way in ("up", "down")]


@pytest.mark.parametrize("engine", ["cpu", "numpy"])
def test_a_group_is_the_sum_of_its_columns(engine):
    forest = filbert.load(
        BOOSTER, engine, background=APPROVED, groups={"Burden": ["loan amount", "income"], "Home": "owner"}
    )
    shares = forest.shap_values(ROWS)[:, 0]
    summed = np.column_stack([shares[:, 0] + shares[:, 1], shares[:, 2:4], np.zeros((len(ROWS), 4))])
    order = np.argsort(-summed, axis=1, kind="stable")[:, :4]
    values = np.take_along_axis(summed, order, axis=1)
    reasons = forest.reasons(ROWS, 4)
    assert_array_equal(reasons.names, np.array(["Burden", "term", "Home", *[""] * 4])[order])
    assert_allclose(reasons.values, values, atol=1e-12)


def test_columns_with_no_names_are_grouped_by_number_for_each_class():
    model = xgboost.XGBClassifier(n_estimators=3, n_jobs=1).fit(rows := TABLE.to_numpy(), GRADE)
    forest = filbert.load(model, "cpu", groups={"All": range(4)})
    names, values = forest.reasons(rows, 1)
    total = forest.shap_values(rows)[np.arange(len(rows)), model.predict(rows), :-1].sum(axis=1)
    assert_allclose(values[:, 0], total.clip(0))
    assert_array_equal(names[:, 0] == "All", total > 0)


@pytest.mark.parametrize(
    ("groups", "fault"),
    [
        ({"Pay": ["salary"]}, "group 'Pay' holds 'salary', but the model's columns are 'income'"),
        ({"A": ["term"], "B": ["term"]}, "column 'term' is in two groups, 'A', 'B'"),
        ({"term": ["owner"]}, "group 'term' has the name of a column that is in no group"),
        ({"": ["term"]}, "a group is named ''"),
        ({"A": []}, "group 'A' holds"),
        ({"A": [["term"]]}, "group 'A' holds"),
        ([["term"]], "groups is a list"),
    ],
)
def test_bad_groups_are_named(groups, fault):
    with pytest.raises(ConfigError, match=fault):
        filbert.load(BOOSTER, "numpy", groups=groups)


@pytest.mark.parametrize("background", [APPROVED, None], ids=["approved", "training"])
@pytest.mark.parametrize("method", [None, "sigmoid", "isotonic"])
def test_one_margin_is_scaled_by_the_slope_from_the_mean(method, background):
    model = CalibratedClassifierCV(FrozenEstimator(BOOSTER), method=method).fit(TABLE, IS_BAD) if method else BOOSTER
    curve = model.calibrated_classifiers_[0].calibrators[0].predict if method else expit
    forest = filbert.load(model, "cpu", background=background)
    margins = BOOSTER.predict(ROWS, raw_score=True)
    mean = BOOSTER.predict(TABLE if background is None else APPROVED, raw_score=True).mean(keepdims=True)
    slopes = (model.predict_proba(ROWS)[:, 1] - curve(mean)) / (margins - mean)
    for toward in True, False:
        pairs = zip(
            all_reasons(forest, toward=toward), all_reasons(forest, toward=toward, units="probability"), strict=True
        )
        for plain, scaled in pairs:
            assert_array_equal(scaled.names, plain.names)
            assert_allclose(scaled.values, plain.values * slopes[:, None], atol=1e-9)


def test_shares_that_cancel_exactly_take_the_curves_own_slope():
    rows = np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]] * 50)
    labels = np.concatenate([[0, 0, 0, 1] * 25, [0, 1, 1, 1] * 25])
    model = xgboost.XGBClassifier(n_estimators=2, max_depth=1, n_jobs=1).fit(rows, labels)
    forest = filbert.load(model, "cpu", background=rows[1:2])
    p, plain, scaled = (
        model.predict_proba(rows[2:3])[0, 1],
        *(forest.reasons(rows[2:3], 1, units=u) for u in ("margin", "probability")),
    )
    assert plain.values > 0.1
    assert_allclose(scaled.values, plain.values * p * (1 - p), rtol=1e-2)


MODELS = {
    "folds": (CalibratedClassifierCV(BOOSTER, cv=3), IS_BAD),
    "steps": (FixedThresholdClassifier(CalibratedClassifierCV(FOREST, method="isotonic", cv=2), threshold=0.2), IS_BAD),
    "voters": (VotingClassifier([("a", FOREST), ("b", FOREST)], voting="soft", weights=[1, 3]), GRADE),
    "softmax": (xgboost.XGBClassifier(n_estimators=5, max_depth=3, n_jobs=1), GRADE),
    "calibrated classes": (CalibratedClassifierCV(BOOSTER, cv=2), GRADE),
    "targets": (MultiOutputClassifier(BOOSTER), np.column_stack([GRADE, IS_BAD])),
}


@pytest.mark.parametrize("name", MODELS)
def test_any_probability_is_that_of_the_background_plus_all_the_reasons(name, monkeypatch):
    """Against one row, the background's probability is that row's own."""
    model = MODELS[name][0].fit(TABLE, MODELS[name][1])
    options = {"toward": 1, "target": 1 if name == "targets" else None}
    forest, statement = (filbert.load(model, engine, background=TABLE[:1]) for engine in ("cpu", "numpy"))
    expected = all_reasons(statement, units="probability", **options)
    monkeypatch.setattr(executions, "interpret", lambda *_: pytest.fail("it left the runtime"))
    up, down = all_reasons(forest, units="probability", **options)
    probabilities = (model.predict_proba(ROWS)[1] if name == "targets" else model.predict_proba(ROWS))[:, 1]
    has_both = (up.names[:, 0] != "") & (down.names[:, 0] != "")
    assert has_both.sum() > 10
    assert_allclose(
        (up.values + down.values).sum(axis=1)[has_both], (probabilities - probabilities[0])[has_both], atol=1e-6
    )
    assert (up.values >= 0).all() and (down.values <= 0).all() and up.values.max() < 1.5
    for scaled, plain, stated in zip((up, down), all_reasons(forest, **options), expected, strict=True):
        assert_array_equal(scaled.names, plain.names)
        assert_allclose(scaled.values, stated.values, atol=1e-6)


def test_each_row_has_the_probability_of_its_own_class():
    model = MODELS["softmax"][0].fit(TABLE, GRADE)
    forest = filbert.load(model, "cpu", background=APPROVED)
    total = sum(each.values.sum(axis=1) for each in all_reasons(forest, units="probability"))
    change = model.predict_proba(ROWS) - softmax(model.predict(APPROVED, output_margin=True).mean(axis=0))
    classes = model.predict(ROWS)
    assert_allclose(total[classes > 0], change[np.arange(len(ROWS)), classes][classes > 0], atol=1e-5)


def test_units_are_checked():
    with pytest.raises(ConfigError, match="units is 'odds'; expected 'margin' or 'probability'"):
        filbert.load(BOOSTER, "numpy").reasons(ROWS, units="odds")
    regressor = lightgbm.LGBMRegressor(n_estimators=2, verbose=-1, n_jobs=1).fit(TABLE, GRADE)
    with pytest.raises(ConfigError, match="this model gives no probabilities"):
        filbert.load(regressor, "numpy").reasons(ROWS, units="probability")


def test_a_column_that_agrees_with_all_the_background_is_no_reason():
    forest, rows = filbert.load(BOOSTER, "cpu", background=TABLE[TABLE.term == 60]), TABLE[TABLE.term == 60]
    assert not any("term" in each.names for each in all_reasons(forest, rows))
    alone = filbert.load(BOOSTER, "cpu", background=TABLE[:1])
    assert all(
        (each.names == "").all() and not each.values.any()
        for each in all_reasons(alone, TABLE[:1], units="probability")
    )


def test_the_server_needs_no_python_for_any_of_it(tmp_path):
    options = {"background": APPROVED, "groups": {"Burden": ["income", "loan amount"]}}
    model = CalibratedClassifierCV(BOOSTER, method="isotonic", cv=2).fit(TABLE, IS_BAD)
    served = added(tmp_path, model, records=True, reasons=2, reason_units="probability", shap=True, **options)
    rows = TABLE[:40]
    [response] = served.execute(in_records(*rows.to_dict("records")))
    assert served.python_calls == []
    forest = filbert.load(model, "numpy", **options)
    assert_allclose(response.outputs["reason_values"], forest.reasons(rows, 2, units="probability").values, atol=1e-9)
    assert_allclose(response.outputs["treeshap_output"], forest.shap_values(rows)[:, 0], atol=1e-9)
