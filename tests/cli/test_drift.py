import json
import re

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xgboost
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder
from sklearn.tree import DecisionTreeRegressor

from filbert import add, load
from filbert.drift.binning import baseline_of
from filbert.drift.report import DriftCount
from filbert.readers import read_model
from qa.support.loans import loans, trained_catboost, trained_pipeline
from qa.support.models import ROWS, trained

SAMPLE, LIVE = loans(800)[0], loans(1000, seed=5)[0]


def psi_of(model, baseline, rows):
    (count := DriftCount(model, baseline)).add(rows)
    return {column["column"]: column["psi"] for column in count.facts(None)["columns"]}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return add(trained_pipeline(), tmp_path_factory.mktemp("models"), name="loans", sample=SAMPLE).parent


@pytest.fixture
def drift(filbert, tmp_path):
    def drift(model, rows, *flags, suffix=".csv"):
        path = tmp_path / f"rows{suffix}"
        rows.to_csv(path, index=False) if suffix == ".csv" else rows.to_parquet(path)
        return filbert("drift", model, path, *flags)

    return drift


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
@pytest.mark.parametrize(
    ("column", "cells"),
    [
        (None, None),
        ("loan amount", LIVE["loan amount"] * 100),
        ("income", LIVE.income.fillna(-999).mask(LIVE.index % 5 == 0, -999)),
        ("income", LIVE.income.mask(LIVE.index % 2 == 0)),
        ("state", LIVE.state.str.lower()),
        ("state", LIVE.state.mask(LIVE.index % 5 == 0)),
        ("job", "nurse"),
        ("owner", True),
        ("term", LIVE.term // 12),
    ],
)
def test_the_column_that_moved_comes_first_and_fails_the_run(drift, folder, column, cells, suffix):
    done = drift(folder, LIVE.assign(**{column: cells}) if column else LIVE, "--json", suffix=suffix)
    facts = json.loads(done.out)
    assert (done.status, facts["drifted"], facts["rows"]) == (int(bool(column)), [column] * bool(column), len(LIVE))
    assert len(facts["columns"]) == 7 and all(each["psi"] < 0.06 for each in facts["columns"][bool(column) :])


def test_psi_is_as_defined(drift, folder):
    live = LIVE.assign(state=np.repeat(["CA", "NY", "Québec"], [700, 200, 100]))
    expected, actual = (rows.state.value_counts(normalize=True) for rows in (SAMPLE, live))
    first = json.loads(drift(folder / "1", live, "--json").out)["columns"][0]
    assert first["psi"] == pytest.approx(((actual - expected) * np.log(actual / expected)).sum())


def test_the_report_its_chart_and_its_flags(drift, folder, tmp_path):
    cents = LIVE.assign(**{"loan amount": LIVE["loan amount"] * 100})
    done = drift(folder, cents, "--chart", chart := tmp_path / "drift.svg")
    lines = done.out.splitlines()
    assert re.fullmatch(r"loan amount +1\d\.\d+\*  from \d+: 0.0% -> 100.0%", lines[1])
    assert lines[-1] == "1 of 7 columns past the limit of 0.25, in 1,000 rows against a sample of 800"
    assert done.status == 1 and "loan amount" in chart.read_text()
    assert drift(folder, cents, "--max-psi", 50).status == drift(folder, cents, "--ignore", "loan amount").status == 0
    assert drift(folder, LIVE, "--max-psi", 0.001).status == 1
    assert drift(folder, LIVE, "--max-psi", "nan").fails_with("not a number from 0 up")
    assert drift(folder, LIVE, "--ignore", "incme").fails_with("'incme'", "'income'")
    assert drift(folder, LIVE[:0]).fails_with("no rows")
    assert drift(folder, LIVE.drop(columns="job")).fails_with("'job'")


def test_a_few_rows_drift_only_if_they_are_far_off(drift, folder):
    assert [drift(folder, LIVE[start : start + 25]).status for start in range(0, 200, 25)] == [0] * 8
    assert drift(folder, LIVE[:25].assign(income=LIVE.income * 100)).status == 1


def test_a_file_needs_a_sample(filbert, drift, named, payments, tmp_path):
    rows = payments[0]
    rows[:300].to_parquet(sample := tmp_path / "sample.parquet")
    assert drift(named.path, rows).fails_with("no baseline", "--sample")
    assert drift(named.path, rows[300:], "--sample", sample).status == 0
    assert drift(named.path, rows[300:].assign(country="DE"), "--sample", sample).status == 1
    rows[:99].to_parquet(sample)
    assert drift(named.path, rows, "--sample", sample).fails_with("at least 100 rows")


def test_a_sample_from_csv_and_unseen_categories_of_catboost(filbert, drift, tmp_path):
    trained_catboost().save_model(model := tmp_path / "model.cbm")
    SAMPLE.to_csv(sample := tmp_path / "sample.csv", index=False)
    assert filbert("add", model, tmp_path / "models", "--name", "m", "--sample", sample).status == 0
    assert drift(tmp_path / "models/m", LIVE, suffix=".parquet").status == 0
    assert json.loads(drift(tmp_path / "models/m", LIVE.assign(job="poet"), "--json").out)["drifted"] == ["job"]
    for suffix in ".csv", ".parquet":
        assert "'nurse': " in drift(tmp_path / "models/m", LIVE.assign(job="nurse"), suffix=suffix).out.splitlines()[1]


def test_a_stored_version_keeps_its_baseline_and_a_new_one_says_that_it_has_none(folder, tmp_path, caplog):
    copy = add(folder / "1", tmp_path, name="loans")
    assert load(copy, "numpy").model.baseline == load(folder, "numpy").model.baseline is not None
    add(trained_pipeline(), tmp_path, name="loans")
    assert "version 1 is watched for drift, and this one will not be" in caplog.text


COLUMNS = {
    "cents": lambda random, n: random.lognormal(5, 2, n).round(2),
    "tenths": lambda random, n: random.integers(0, 6, n) / 10,
    "mostly zero": lambda random, n: random.exponential(50, n) * (random.random(n) < 0.3),
    "nearly two": lambda random, n: random.choice([1, 1.5, 2], n, p=[0.49, 0.01, 0.5]),
    "flag": lambda random, n: random.random(n) < 0.9,
    "constant": lambda _, n: np.full(n, 0.1),
    "gappy": lambda random, n: np.where(random.random(n) < 0.6, np.nan, random.normal(size=n)),
    "tiny": lambda random, n: random.random(n) * 1e-30,
    "timestamps": lambda random, n: 1.7e9 + random.integers(0, 3e7, n),
}


@pytest.mark.parametrize("n_rows", [100, 400, 5000])
def test_awkward_columns_in_either_precision_drift_only_when_rescaled(n_rows):
    random = np.random.default_rng(n_rows)
    sample, live = (np.column_stack([make(random, n) for make in COLUMNS.values()]) for n in (n_rows, 2000))
    model = read_model(DecisionTreeRegressor(max_depth=2).fit(sample, sample[:, 0]))
    baseline = baseline_of(model, sample.astype(np.float32))

    def psi(rows):
        return psi_of(model, baseline, rows).values()

    assert max(psi(sample)) < 1e-3 and max(psi(live)) < 0.2 and min(psi(live * 100)) > 0.25
    for column in baseline:
        assert not np.isin(column.marks, sample[:, column.place]).any() and min(column.counts[1:-2]) >= 20


@pytest.mark.parametrize(("n_rows", "n_states", "skew"), [(400, 50, 0), (1000, 50, 0), (3000, 3000, 1), (3000, 900, 0)])
def test_many_categories_drift_when_respelt_and_not_for_a_few_new_ones(n_rows, n_states, skew):
    random, weights = np.random.default_rng(0), np.arange(1.0, n_states + 1) ** -skew
    sample, live = (
        pd.DataFrame({"state": random.choice(n_states, n, p=weights / weights.sum())}).map("S{}".format)
        for n in (n_rows, 2000)
    )
    pipeline = make_pipeline(OrdinalEncoder(), DecisionTreeRegressor(max_depth=2)).fit(sample, range(n_rows))
    baseline = baseline_of(model := read_model(pipeline), sample)
    usual, respelt = (psi_of(model, baseline, rows)["state"] for rows in (live, live.map(str.lower)))
    assert usual < 0.1 and respelt > 0.25


@pytest.mark.parametrize(
    ("share", "change"),
    [
        (0.1, lambda cells: cells * 100),
        (0.1, lambda cells: cells / 100),
        (1, lambda cells: np.where(np.arange(len(cells)) % 12, cells, 0)),
        (0.5, lambda cells: np.where(np.arange(len(cells)) % 12, cells, -1)),
    ],
    ids=["rare amounts in cents", "rare amounts in hundreds", "gaps as 0", "gaps as -1"],
)
def test_changes_that_deciles_would_hide(share, change):
    random = np.random.default_rng(0)
    sample, live = (random.lognormal(6, 1.5, (n, 1)) * (random.random((n, 1)) < share) for n in (5000, 3000))
    baseline = baseline_of(model := read_model(DecisionTreeRegressor(max_depth=2).fit(sample, sample[:, 0])), sample)
    usual, changed = (psi_of(model, baseline, rows)["0"] for rows in (live, change(live[:, 0])[:, None]))
    assert usual < 0.02 and changed > 0.25


def test_nothing_of_a_row_is_stored(tmp_path):
    people = pd.DataFrame({"wage": np.random.default_rng(0).lognormal(10, 1, 300).round(2), "town": "Bath"})
    people.loc[7, "town"] = "Wookey Hole"
    model = trained_catboost().__class__(3, cat_features=["town"], verbose=0, allow_writing_files=False)
    version = add(model.fit(people, people.wage > 2e4), tmp_path, name="m", sample=people)
    (text,) = (path.read_text() for path in version.glob("*.filbert.json"))
    assert "baseline" in text and "Wookey" not in text
    assert set(map(float, re.findall(r"\b\d+\.\d+\b", text))).isdisjoint(people.wage)


def test_a_sparse_sample_and_infinite_cells():
    sparse = scipy.sparse.csr_array(np.where(ROWS > 0, ROWS, 0))
    model = read_model(xgboost.XGBRegressor(n_estimators=2, n_jobs=1).fit(sparse, ROWS[:, 0]))
    assert all(each.counts[-1] == (ROWS[:, each.place] <= 0).sum() for each in baseline_of(model, sparse))
    wild = np.where(ROWS > 1, np.inf, np.where(ROWS < -1, -np.inf, ROWS))
    for each in baseline_of(read_model(trained("lightgbm")), wild):
        assert (each.counts[0], each.counts[-2]) == ((ROWS[:, each.place] < -1).sum(), (ROWS[:, each.place] > 1).sum())
