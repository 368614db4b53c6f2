"""The reasons and decisions of `filbert predict`."""

import json

import joblib
import numpy as np
import pytest
import xgboost
from numpy.testing import assert_allclose, assert_array_equal

import filbert
from qa.support.loans import loans, trained_pipeline
from tests.cli.running import run_filbert

TABLE = loans(60, seed=2)[0]
APPROVED, GROUPS = loans(80, seed=3)[0], {"=Dépenses": ["income", "loan amount"]}


@pytest.fixture
def run(capfd, caplog, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    joblib.dump(trained_pipeline(), "model.pkl")
    TABLE.to_csv("rows.csv", index=False)
    APPROVED.to_csv("approved.csv", index=False)
    APPROVED.to_parquet("approved.parquet")
    (tmp_path / "groups.json").write_text(json.dumps(GROUPS, ensure_ascii=False), "utf-8-sig")
    return lambda line: run_filbert(capfd, caplog, *line.split())


def assert_reasons(table, k, **options):
    names, values = filbert.load(trained_pipeline(), background=APPROVED, groups=GROUPS).reasons(TABLE, k, **options)
    # A spreadsheet must not run the group's name.
    names = np.where(names == "=Dépenses", "'=Dépenses", names)
    assert_array_equal(table[[f"reason_{place + 1}" for place in range(k)]].astype(object).fillna(""), names)
    assert_allclose(table[[f"reason_{place + 1}_value" for place in range(k)]], values, atol=1e-9)


@pytest.mark.parametrize("background", ["approved.csv", "approved.parquet"])
def test_flags_give_what_the_library_does(run, background):
    flags = f"--pickle --background {background} --groups groups.json --reason-direction down"
    table = run(f"predict model.pkl rows.csv --reasons 9 --threshold 0.05 {flags}").table
    assert_reasons(table, 9, direction="down")
    assert_array_equal(table.prediction, trained_pipeline().predict_proba(TABLE)[:, 1] > 0.05)
    assert (table.prediction != trained_pipeline().predict(TABLE)).any()


def test_a_version_is_explained_as_its_config_says_unless_a_flag_differs(run):
    flags = "--background approved.csv --groups groups.json --reasons 2 --reason-units probability --reason-class 0"
    assert run(f"add model.pkl models --name m --pickle {flags}").status == 0
    assert_reasons(run("predict models/m rows.csv --reasons 2").table, 2, units="probability", toward=0)
    assert_reasons(run("predict models/m/1 rows.csv --reasons 3 --reason-units margin").table, 3, toward=0)
    assert run(f"add model.pkl models --name m --pickle {flags} --reason-units margin").fails_with("is probability")


@pytest.mark.parametrize(
    ("flags", "groups", "fault"),
    [
        ("--reason-units probability", "{}", "--reason-units needs the number of reasons too"),
        ("--threshold nan", "{}", "threshold is nan"),
        ("--threshold 20", "{}", "expected a probability, from 0 to 1"),
        ("--reasons 2 --reason-class bad", "{}", "'bad'; expected one of 0, 1"),
        ("--background absent.csv", "{}", "absent.csv: there is no such file"),
        ("--background approved.csv -o approved.csv", "{}", "would overwrite an input"),
        ("--groups groups.json", "Income: [salary]", "groups.json: Expecting value"),
        ("--groups groups.json", "null", "groups.json holds no JSON object"),
        ("--groups groups.json", '{"A": ["job"], "A": ["term"]}', "it has 'A' twice"),
    ],
)
def test_faults_are_named(run, tmp_path, flags, groups, fault):
    (tmp_path / "groups.json").write_text(groups)
    assert run(f"predict model.pkl rows.csv --pickle {flags}").fails_with(fault)


@pytest.mark.parametrize(
    ("kind", "fault"), [(xgboost.XGBRegressor, "is a regressor"), (xgboost.XGBClassifier, "has 3")]
)
def test_a_threshold_needs_two_classes(run, kind, fault):
    kind(n_estimators=1, n_jobs=1).fit(TABLE[["income"]], np.arange(len(TABLE)) % 3).save_model("other.json")
    assert run("predict other.json rows.csv --threshold 0.3").fails_with("--threshold lies between two classes", fault)
