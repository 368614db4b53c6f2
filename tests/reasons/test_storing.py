"""What `add` keeps of a background and of groups, and what the next version takes over."""

import base64
import json
import shutil
import zlib
from dataclasses import replace
from pathlib import Path

import lightgbm
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import filbert
from filbert import ConfigError, ModelError
from filbert.backend.receipts import RECEIPT_FILE
from filbert.readers import backgrounds, sidecar
from filbert.readers.sources import read_file
from filbert.repository.findings import check_repository
from qa.support.loans import loans
from qa.support.shapley import by_definition

TABLE, IS_BAD = loans(300)
TABLE = TABLE[["income", "loan amount", "term"]].astype(float)
GROUPS = {"Burden": ["income", "loan amount"]}


def trained(rows=TABLE):
    return lightgbm.LGBMClassifier(n_estimators=6, num_leaves=8, verbose=-1, n_jobs=1).fit(rows, IS_BAD)


MODEL = trained()


@pytest.fixture
def add(tmp_path):
    return lambda model=MODEL, **options: filbert.add(model, tmp_path, name="m", records=True, reasons=2, **options)


def names_in(version):
    return {*filbert.load(version, "cpu").reasons(TABLE).names.ravel()} - {""}


def test_nothing_stored_tells_the_rows_order_or_their_values(add):
    """Other rows that fall between the same thresholds give the very same bytes."""
    others = TABLE.sample(frac=1, random_state=0) * (1 + 1e-12)
    first, second = (sidecar.path_beside(add(background=rows) / "model.txt") for rows in (TABLE, others))
    assert first.read_bytes() == second.read_bytes()
    larger = sidecar.path_beside(add(background=loans(30_000, seed=1)[0]) / "model.txt")
    assert larger.stat().st_size < 2 * first.stat().st_size


def test_a_tiny_background_is_stored_only_by_force(add, tmp_path):
    for _ in "first", "next":
        before = sorted(tmp_path.rglob("*"))
        with pytest.raises(ConfigError, match=r"only 9 row\(s\).*at least 10, or pass --force"):
            add(background=TABLE[:9])
        assert sorted(tmp_path.rglob("*")) == before
        add(background=TABLE[:1], force=True)


def test_the_next_version_needs_the_background_again(add):
    first = add(background=TABLE)
    with pytest.raises(ConfigError, match=r"version 1 measures .* Give --background again, or pass --no-carry-over"):
        add()
    plain = add(carry_over=False)
    assert_allclose(filbert.load(plain, "cpu").shap_values(TABLE)[:, 0], MODEL.predict(TABLE, pred_contrib=True))
    assert_allclose(*(filbert.load(each, "cpu").shap_values(TABLE) for each in (add(first), first)))
    add(plain)


def test_a_version_copied_in_by_hand_may_not_lose_them(add, tmp_path):
    second = add(background=TABLE, groups=GROUPS).with_name("2")
    second.mkdir()
    MODEL.booster_.save_model(second / "model.txt")
    [finding] = check_repository(tmp_path)
    assert "not against a background" in finding.detail and "not grouped" in finding.detail


@pytest.mark.parametrize("has_receipt", [True, False])
def test_groups_carry_over_until_lifted(add, caplog, has_receipt):
    caplog.set_level("INFO")
    first = add(groups=GROUPS)
    if not has_receipt:
        (first / RECEIPT_FILE).unlink()
    assert names_in(add(trained(TABLE[["loan amount", "term"]]))) == {"Burden", "term"}
    assert "carrying over --groups ('Burden')" in caplog.text
    assert names_in(add(force=True)) == {"Burden", "term"}
    assert names_in(add(groups={"Length": ["term"]})) == {"income", "loan_amount", "Length"}
    add(groups={})
    assert names_in(add()) == {"income", "loan_amount", "term"}


def with_ratio(rows):
    return rows.assign(ratio=rows["loan amount"] / rows["income"])


def test_a_pipeline_with_code_of_its_own_takes_both(add):
    pipeline = make_pipeline(FunctionTransformer(with_ratio), clone(MODEL)).fit(TABLE, IS_BAD)
    add(pipeline, sample=TABLE, groups=GROUPS)
    forest = filbert.load(add(pipeline, sample=TABLE, background=TABLE[:20]), "cpu")
    # The ratio's two columns share its value.
    rows = with_ratio(TABLE[:23])
    own = by_definition(lambda X: pipeline[-1].predict(X, raw_score=True), rows[20:], rows[:20])[:, 0]
    assert_allclose(
        forest.shap_values(TABLE[20:23])[:, 0], own[:, [0, 1, 2, 4]] + own[:, [3]] * [0.5, 0.5, 0, 0], atol=1e-12
    )
    assert {*forest.reasons(TABLE).names.ravel()} == {"Burden", "term", ""}


def test_counts_serve_fewer_rounds_but_no_other_reading(add):
    version = add(background=TABLE, iteration_limit=4)
    expected = filbert.load(MODEL, "cpu", iteration_limit=2, background=TABLE).shap_values(TABLE)
    assert_allclose(filbert.load(version, "cpu", iteration_limit=2).shap_values(TABLE), expected)
    for options, fault in ({"iteration_limit": "all"}, "fewer rounds"), ({"missing_value": 36}, "nan, not 36"):
        with pytest.raises(ConfigError, match=fault):
            filbert.load(version, "cpu", **options)
        given_anew, direct = (
            filbert.load(each, "cpu", background=TABLE, **{"iteration_limit": 4} | options) for each in (version, MODEL)
        )
        assert_allclose(given_anew.shap_values(TABLE), direct.shap_values(TABLE))


@pytest.mark.parametrize(
    "damage",
    [
        lambda own: {"words": own.words | 8},
        lambda own: {"words": own.words[:-1]},
        lambda own: {"counts": own.counts + 1},
        lambda own: {"n_patterns": own.n_patterns - 1},
        lambda own: {"n_rows": 0, "counts": own.counts * 0},
    ],
)
def test_counts_that_do_not_fit_never_reach_a_kernel(add, damage):
    saved = read_file(file := add(background=TABLE) / "model.txt")
    [own] = saved.notes.populations
    notes = replace(saved.notes, populations=(replace(own, **damage(own)),))
    sidecar.path_beside(file).write_bytes(sidecar.encode(notes, saved.data))
    with pytest.raises(ModelError, match="the counts of its background do not fit its trees"):
        filbert.load(file)


def test_the_limit_holds_for_stored_counts_too(monkeypatch):
    monkeypatch.setattr(backgrounds, "MAX_POPULATION_BYTES", 1000)
    zeros = base64.b64encode(zlib.compress(bytes(400))).decode()
    stored = {"n_rows": 1, "missing_value": "nan", "n_patterns": zeros, "words": zeros, "counts": zeros}
    with pytest.raises(ModelError, match="more than the limit of 1,000 bytes"):
        backgrounds.decode_populations([stored])


def test_stored_counts_keep_their_meaning(tmp_path):
    """They depend on the order of leaves, and of the players on a path. This pipeline was stored with ten loans."""
    folder = shutil.copytree(Path(__file__).parents[1] / "data" / "stored_background", tmp_path / "stored")
    assert json.loads(sidecar.path_beside(folder / "xgboost.ubj").read_text())["filbert_sidecar"] == 3
    forest, rows = filbert.load(folder / "xgboost.ubj", "cpu"), loans(12, seed=5)[0]
    assert_allclose(
        forest.shap_values(rows[10:]), by_definition(forest.predict_margin, rows[10:], rows[:10]), atol=1e-12
    )
    assert "Burden" in forest.reasons(rows).names
