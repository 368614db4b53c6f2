"""Every way of serving counts the same rows into the same bins, and those are the bins that their labels name."""

import ast
import json
from functools import cache

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import filbert
from filbert.backend import tally
from qa.support.loans import loans, records_of, trained_catboost, trained_pipeline
from qa.support.models import ROWS, trained
from qa.support.traced import applications, traced_loans
from tests.backend.fake_python_backend import Isolated
from tests.backend.fake_triton import Request, Served
from tests.backend.test_metrics import family
from tests.backend.test_records import in_records

SAMPLE, WENT_BAD = loans(800)
LIVE = loans(150, seed=3)[0].assign(job=lambda rows: rows.job.mask(rows.index < 9, "poet"))
GAPPY = SAMPLE.assign(job=SAMPLE.job.mask(SAMPLE.index % 9 == 0))[["income", "job", "term"]]
GAPPY_LIVE = LIVE.assign(job=LIVE.job.mask(LIVE.index > 130))[GAPPY.columns]
QUIET = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}


def count_by_labels(cells, names):
    def is_in(name):
        match name.split():
            case ["missing"]:
                return cells.isna()
            case ["present"]:
                return cells.notna()
            case ["under", high]:
                return cells < float(high)
            case ["from", low]:
                return cells >= float(low)
            case [low, "to", high]:
                return (cells >= float(low)) & (cells < float(high))
        return cells == ast.literal_eval(name)

    counts = {name: int(is_in(name).sum()) for name in names if name != "other"}
    return counts | ({"other": len(cells) - sum(counts.values())} if "other" in names else {})


def by_column(series, name):
    columns = {}
    for (column, _, holds), value in family(series, name).items():
        columns.setdefault(column, {})[holds] = value
    return columns


def assert_counted(folder, request, sample, live, calls=()):
    """Natively, by the default host's Python, and by the isolated host."""
    native, through_python = Served(folder), Served(folder)
    through_python.state.most_rows = 0
    found = []
    for host in native, through_python, Isolated(folder):
        responses = host.execute(request(slice(0, 100)), request(slice(100, 101)), request(slice(101, None)))
        assert [response.error for response in responses] == [None] * 3
        series = host.final_metrics()
        found.append([by_column(series, f"filbert_drift_{name}") for name in ("cells_total", "baseline_share")])
    assert found[0] == found[1] == found[2] and native.python_calls == list(calls)
    counts, shares = found[0]
    for column, bins in counts.items():
        if any(name.startswith("hash") for name in bins):
            common = sample[column].value_counts().index
            assert sorted(bins.values()) == sorted(
                [0, (~live[column].isin(common)).sum(), *map(list(live[column]).count, common)]
            )
        else:
            assert bins == count_by_labels(live[column], bins)
            expected = {name: count / len(sample) for name, count in count_by_labels(sample[column], bins).items()}
            assert shares[column] == pytest.approx(expected)
    return counts


@cache
def one_hot_with_gaps():
    columns = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["job", "term"]), remainder="passthrough"
    )
    return make_pipeline(columns, xgboost.XGBClassifier(n_estimators=10, n_jobs=1)).fit(GAPPY, WENT_BAD)


def folds_that_saw_other_jobs():
    sample = GAPPY.assign(job=GAPPY.job.mask(GAPPY.index < 30, "acrobat"))
    folds = [(np.arange(400, 800), np.arange(400)), (np.arange(400), np.arange(400, 800))]
    return CalibratedClassifierCV(one_hot_with_gaps(), cv=folds).fit(sample, WENT_BAD), sample, GAPPY_LIVE


@cache
def with_own_categories():
    sample = GAPPY.astype({"job": "category", "term": "category"})
    return lightgbm.LGBMClassifier(n_estimators=10, verbose=-1, n_jobs=1).fit(sample, WENT_BAD), sample, GAPPY_LIVE


@pytest.mark.parametrize(
    "case",
    [
        lambda: (trained_pipeline(), SAMPLE, LIVE),
        lambda: (trained_catboost(), SAMPLE.drop(columns="note"), LIVE.drop(columns="note")),
        lambda: (one_hot_with_gaps(), GAPPY, GAPPY_LIVE),
        folds_that_saw_other_jobs,
        with_own_categories,
    ],
    ids=["pipeline", "catboost", "gaps", "folds", "lightgbm"],
)
def test_records(tmp_path, case):
    model, sample, live = case()
    folder, records = filbert.add(model, tmp_path, name="m", sample=sample, records=True).parent, records_of(live)
    counts = assert_counted(folder, lambda rows: in_records(*records[rows]), sample, live)
    assert counts["job"]["other"] == 9 and counts["income"]["missing"] == live.income.isna().sum() > 0
    assert len(counts["income"]) == 13 and "note" not in counts


def test_dates_and_free_text_that_move_on_count_only_their_gaps(tmp_path):
    (model, sample), live = traced_loans(), applications(150, seed=1)[0]
    live = live.assign(applied=live.applied.mask(live.index < 3) + pd.Timedelta(days=900), first_credit="Jan-2024")
    records = json.loads(live.to_json(orient="records", date_format="iso"))
    folder = filbert.add(model, tmp_path, name="m", sample=sample).parent
    counts = assert_counted(folder, lambda rows: in_records(*records[rows]), sample, live)
    assert counts["applied"] == {"present": 147, "missing": 3} and counts["first_credit"] == {
        "other": 150,
        "missing": 0,
    }


@pytest.mark.parametrize("fp64", [False, True])
def test_a_matrix_with_its_own_value_for_missing(tmp_path, fp64):
    live = np.where(ROWS > 1, 0.1, np.where(ROWS < -1, np.nan, 2 * ROWS.astype(float)))
    folder = filbert.add(trained("regressor"), tmp_path, name="m", sample=ROWS, missing_value=0.1, fp64=fp64).parent
    sample, expected = (pd.DataFrame(rows, columns=list("01234")).replace(0.1, np.nan) for rows in (ROWS, live))
    counts = assert_counted(folder, lambda rows: Request(live[rows].astype("f8" if fp64 else "f4")), sample, expected)
    assert len(counts) == 5


def test_a_matrix_of_codes(tmp_path):
    model, sample, _ = with_own_categories()
    live = GAPPY_LIVE[9:].astype(sample.dtypes)
    matrix = np.column_stack([live.income, live.job.cat.codes.replace(-1, np.nan), live.term.cat.codes])
    folder = filbert.add(model, tmp_path, name="m", sample=sample).parent
    assert_counted(folder, lambda rows: Request(matrix[rows]), sample, live)


def test_a_matrix_of_values_that_are_looked_up_and_codes_of_which_one_is_a_gap(tmp_path):
    sample = GAPPY.assign(job=GAPPY.job.astype(object).where(GAPPY.job.notna(), None))
    model = clone(one_hot_with_gaps()).fit(sample, WENT_BAD)
    known = list(model[0].transformers_[0][1].categories_[0])
    codes = [-1 if job == "poet" else known.index(job if job == job else None) for job in GAPPY_LIVE.job]
    matrix = GAPPY_LIVE.assign(job=codes).to_numpy(float)
    folder = filbert.add(model, tmp_path, name="m", sample=sample, records=False).parent
    assert_counted(folder, lambda rows: Request(matrix[rows]), sample, GAPPY_LIVE, ["run"])


def test_a_matrix_of_integers_that_catboost_hashes(tmp_path):
    sample, live = SAMPLE[["income", "term"]], LIVE[["income", "term"]].replace({"term": {60: 48}})
    model = catboost.CatBoostClassifier(10, depth=3, cat_features=["term"], **QUIET).fit(sample, WENT_BAD)
    folder = filbert.add(model, tmp_path, name="m", sample=sample, records=False, fp64=True).parent
    counts = assert_counted(folder, lambda rows: Request(live.to_numpy(float)[rows]), sample, live, ["run"])
    assert counts["term"]["60"] == 0 < counts["term"]["other"]


def test_a_wide_model_has_series_for_the_columns_that_it_uses_most(tmp_path, monkeypatch):
    monkeypatch.setattr(tally, "MOST_WATCHED", 2)
    model = RandomForestRegressor(2, max_depth=4, random_state=0).fit(ROWS, ROWS[:, 4] + ROWS[:, 2])
    series = Served(filbert.add(model, tmp_path, name="m", sample=ROWS).parent).final_metrics()
    assert by_column(series, "filbert_drift_cells_total").keys() == {"2", "4"}


def test_refused_rows_are_in_no_bin(tmp_path):
    served = Served(filbert.add(trained_pipeline(), tmp_path, name="m", sample=SAMPLE).parent)
    records = records_of(LIVE)
    served.execute(in_records(*records[:5]), in_records(records[5], records[6] | {"state": "Mars"}))
    counts = by_column(served.final_metrics(), "filbert_drift_cells_total")
    assert {sum(bins.values()) for bins in counts.values()} == {5}
