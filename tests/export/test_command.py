"""`filbert export`, from a stored model."""

from functools import partial

import pytest
import xgboost
from numpy.testing import assert_array_equal

import filbert
from filbert.export.library import built_sets
from qa.support import loans
from qa.support.cases import trained
from tests.cli.running import run_filbert
from tests.export.calling import Exported

TABLE = loans.loans(200, seed=3)[0]
RECORDS = loans.records_of(TABLE[:20])


@pytest.fixture
def export(capfd, caplog, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return partial(run_filbert, capfd, caplog, "export")


def test_a_stored_model_keeps_its_choices_and_needs_no_compiler(export, tmp_path, monkeypatch):
    options = {"background": TABLE, "groups": {"Money": ["income", "loan amount"]}}
    source = loans.trained_pipeline()
    filbert.add(source, "models", name="loans", reasons=2, reason_units="probability", **options)
    with (tmp_path / "models/loans/config.pbtxt").open("a") as config:
        config.write('parameters { key: "threshold" value { string_value: "0.2" } }\n')
    assert export("models/loans", "first").status == 0
    monkeypatch.setenv("PATH", "")
    outcome = export("models/loans", "new/folder")
    assert outcome.status == 0 and "processor" in outcome.out and all(name in outcome.out for name in built_sets())

    model, forest = Exported(tmp_path / "new/folder"), filbert.load(source, **options)
    assert_array_equal([model.classes(record)[0] for record in RECORDS], source.predict_proba(TABLE[:20])[:, 1] > 0.2)
    for record in RECORDS:
        expected = forest.reasons([record], 3, units="probability")
        assert_array_equal(model.reasons(record, 3), [expected.names[0], expected.values[0]])


def test_it_says_what_it_leaves_out_and_writes_nothing_when_it_fails(export, tmp_path):
    trained("lgb_linear_multiclass").source.booster_.save_model("linear.txt")
    assert export("linear.txt", "out", "--reasons", 3).fails_with("linear")
    assert export("linear.txt", "out", "--threshold", 0.5).fails_with("--threshold", "two classes")
    assert export("absent.txt", "out").fails_with("absent.txt")
    assert not (tmp_path / "out").exists()
    assert export("linear.txt", "linear.txt").fails_with("linear.txt")
    assert "exported without reasons" in export("linear.txt", "out").out
    xgboost.XGBRegressor(n_estimators=1).fit(TABLE[["term"]], TABLE[["term", "term"]].to_numpy()).save_model("two.ubj")
    assert "give --reasons K and --reason-target N" in export("two.ubj", "out").out
