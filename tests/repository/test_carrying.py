"""Options and guards go from one version to the next."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose

import filbert
from filbert import ConfigError, InputError
from filbert.backend.receipts import RECEIPT_FILE

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"grade": pd.Categorical(RNG.choice([*"ABC"], 200)), "net income": RNG.random(200)})
TARGET = TABLE["net income"] + (TABLE.grade == "C")
MODEL = lightgbm.LGBMRegressor(n_estimators=5, verbose=-1).fit(TABLE, TARGET)
RECORD = {"grade": "A", "net income": 0.9}
OPTIONS = {"unseen": "error", "missing_value": 0.9, "iteration_limit": 2, "required_columns": ["grade"]}


@pytest.fixture
def add(tmp_path):
    return lambda model=MODEL, **options: filbert.add(model, tmp_path, name="m", **{"records": True} | options)


def refusal(version, record):
    try:
        filbert.load(version, "numpy").predict([record])
    except InputError as error:
        return str(error)
    return ""


@pytest.mark.parametrize("has_receipt", [True, False])
def test_all_carry_over_until_lifted(add, caplog, has_receipt):
    caplog.set_level("INFO")
    first = add(**OPTIONS)
    if not has_receipt:
        (first / RECEIPT_FILE).unlink()
    add()
    third = add()
    expected = MODEL.predict(
        TABLE[:1].assign(**{"grade": pd.Categorical(["A"]), "net income": np.nan}), num_iteration=2
    )
    assert_allclose(filbert.load(third, "numpy").predict([RECORD]), expected)
    assert "'a'" in refusal(third, RECORD | {"grade": "a"}) and "'grade'" in refusal(third, {"net income": 1})
    assert all(flag in caplog.text for flag in ("--unseen error", "--require grade", "--iteration-limit 2"))

    with pytest.raises(ConfigError, match="the value that means missing is nan"):
        add(carry_over=False)
    add(carry_over=False, missing_value=0.9)
    lifted = add()
    assert refusal(lifted, RECORD | {"grade": "a"}) == refusal(lifted, {"net income": 1}) == ""
    assert filbert.load(lifted, "numpy").n_trees == 5


def test_what_is_given_anew_comes_first_and_required_columns_add_up(add):
    add(**OPTIONS)
    add(unseen="missing", iteration_limit=3, required_columns="net income")
    version = add()
    assert (refusal(version, RECORD | {"grade": "a"}), filbert.load(version, "numpy").n_trees) == ("", 3)
    assert "'net_income'" in refusal(version, {"grade": "A"}) and "'grade'" in refusal(version, {"net income": 1})


def test_a_required_column_outlasts_a_version_that_lacks_it(add):
    add(required_columns=["grade"])
    narrow = add(lightgbm.LGBMRegressor(n_estimators=2, verbose=-1).fit(TABLE[["net income"]], TARGET))
    assert refusal(narrow, {"net income": 1}) == ""
    assert "'grade'" in refusal(add(), {"net income": 1})


def test_a_rollback_keeps_its_own_options_and_takes_the_guards(add):
    first = add()
    add(unseen="error", iteration_limit=2)
    restored = add(first)
    assert filbert.load(restored, "numpy").n_trees == 5 and "'a'" in refusal(restored, RECORD | {"grade": "a"})


def test_an_option_that_cannot_apply_names_the_way_on(add):
    add(iteration_limit=4)
    with pytest.raises(ConfigError, match=r"the model has 2.*--iteration-limit 4 from version 1; --no-carry-over"):
        add(lightgbm.LGBMRegressor(n_estimators=2, verbose=-1).fit(TABLE, TARGET))


def test_an_estimators_own_missing_value_is_neither_carried_nor_overridden(add, tmp_path):
    def fitted(**options):
        return xgboost.XGBRegressor(n_estimators=2, **options).fit(TABLE[["net income"]], TARGET)

    add(fitted(missing=-1))
    with pytest.raises(ConfigError, match=r"means missing is nan, not -1\.0"):
        add(fitted())
    add(fitted(), missing_value=-1)
    with pytest.raises(ConfigError, match=r"means missing is -2\.0, not -1\.0"):
        add(fitted(missing=-2))


def test_only_a_column_of_records_can_be_required(add, tmp_path):
    with pytest.raises(ConfigError, match="'grde' cannot be required; the model's columns are 'grade'"):
        add(required_columns=["grde"])
    with pytest.raises(ConfigError, match="only a model that takes records"):
        add(required_columns=["grade"], records=False)
    add(records=False)
    with pytest.raises(ConfigError, match="does not declare records"):
        add(required_columns=["grade"], records=None)
