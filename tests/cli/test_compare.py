"""What `filbert compare` reports is worked out again from the training libraries' own answers."""

import json
import re
import sys
import tracemalloc
from collections import Counter
from functools import cache

import catboost
import joblib
import lightgbm
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xgboost
from sklearn import calibration, compose, ensemble, impute, pipeline, preprocessing

import filbert as library
from filbert.comparisons.refusals import sift
from filbert.comparisons.shifts import Shifts
from filbert.tables import scorer, text
from tests.sources.test_folders import SAVED

N = 300
random = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {
        "income": random.lognormal(10, 0.5, N).round(),
        "age": random.integers(18, 80, N).astype(float),
        "debt": random.normal(size=N).round(3),
        "state": random.choice(["CA", "NY", "TX", "NA"], N),
        "job": random.choice(["nurse", "clerk", "pilot"], N),
    }
)
RISK = ROWS.debt + (ROWS.state == "TX") - (ROWS.job == "pilot") + ROWS.age / 40 + random.normal(size=N) / 2
ROWS.loc[::9, "debt"] = np.nan
NUMBERS = ["income", "age", "debt"]
IS_BAD = (RISK.median() < RISK).astype(int)
VERDICTS = IS_BAD.map({0: "fine", 1: "risky"})
GRADES = pd.qcut(RISK, 4, labels=list("abcd")).astype(str)
IDS = [f"{number:04}" for number in range(N)]


def forest(seed=0):
    return ensemble.RandomForestClassifier(7, max_depth=4, random_state=seed)


def with_steps(categories=("state", "job"), numbers=NUMBERS, unseen="ignore", seed=0):
    encoder = preprocessing.OneHotEncoder(handle_unknown=unseen)
    columns = compose.make_column_transformer((impute.SimpleImputer(), numbers), (encoder, list(categories)))
    return pipeline.make_pipeline(columns, forest(seed))


def cat(**options):
    return catboost.CatBoostClassifier(10, verbose=0, allow_writing_files=False, thread_count=1, **options)


@cache
def boosted(rounds):
    return xgboost.XGBClassifier(n_estimators=rounds, max_depth=3, n_jobs=1).fit(ROWS[NUMBERS], IS_BAD)


@cache
def regressor(rounds):
    return lightgbm.LGBMRegressor(n_estimators=rounds, verbose=-1, n_jobs=1).fit(ROWS[NUMBERS], RISK)


@pytest.fixture
def compare(filbert, tmp_path, monkeypatch):
    """Takes estimators and frames, or paths. Batches are small, so that every tally spans several."""
    monkeypatch.setattr(scorer, "BATCH_CELLS", 1000)
    monkeypatch.setattr(text, "BLOCK_BYTES", 4096)
    for module in scorer, text:
        monkeypatch.setattr(module, "FEWEST_ROWS", 8)

    def saved(model, name):
        return joblib.dump(model, tmp_path / name)[0] if hasattr(model, "fit") else model

    def run(old, new, data=ROWS, *flags):
        if isinstance(data, pd.DataFrame):
            data.assign(id=IDS[: len(data)]).to_csv(data := tmp_path / "rows.csv", index=False)
        models = saved(old, "old.pkl"), saved(new, "new.pkl")
        return filbert("compare", *models, data, "--pickle", "--engine", "numpy", *flags)

    return run


@pytest.fixture
def facts(compare):
    def run(old, new, data=ROWS, *flags):
        outcome = compare(old, new, data, "--json", *flags)
        assert outcome.status in (0, 3), outcome.err
        return json.loads(outcome.out, parse_constant=pytest.fail)

    return run


def check_decisions(found, old, new):
    old, new = (np.asarray(labels).reshape(len(labels), -1) for labels in (old, new))
    expected = Counter((int(target), old[row, target], new[row, target]) for row, target in np.argwhere(old != new))
    moves = found["decisions"]["moves"]
    assert expected and {(move["target"], move["old"], move["new"]): move["rows"] for move in moves} == expected
    assert found["decisions"]["changed"] == (old != new).any(axis=1).sum()
    assert found["decisions"]["share"] == (old != new).any(axis=1).mean()


def check_scores(found, old, new):
    old, new = (np.asarray(scores, float).reshape(len(scores), -1) for scores in (old, new))
    sizes, scores = np.abs(new - old).max(axis=1), found["scores"]
    percentiles = {f"p{each}": np.percentile(sizes, each, method="inverted_cdf") for each in (50, 90, 99)}
    assert {name: scores["shift"][name] for name in percentiles} == pytest.approx(percentiles, rel=1e-3, abs=1e-6)
    assert [scores["shift"]["mean"], scores["shift"]["max"]] == pytest.approx([sizes.mean(), sizes.max()], abs=1e-6)
    assert [each["old_mean"] for each in scores["by_score"]] == pytest.approx(old.mean(axis=0), abs=1e-6)
    assert [each["new_mean"] for each in scores["by_score"]] == pytest.approx(new.mean(axis=0), abs=1e-6)
    assert [abs(row["shift"]) for row in scores["top"]] == pytest.approx(np.sort(sizes)[::-1][:10], abs=1e-6)
    names = [each["score"] for each in scores["by_score"]]
    for row in scores["top"] if found["compared"] == found["rows"] and not found["newly_refused"] else ():
        at = row["row"] - 1, names.index(row["score"])
        assert [row["old"], row["new"], row["shift"]] == pytest.approx([old[at], new[at], new[at] - old[at]], abs=1e-6)


def counts(found, side, measure):
    return {each["column"]: n for each in found["cells"] if each[side] and (n := each[side][measure])}


def by_label(model, rows, labels):
    return pd.DataFrame(model.predict_proba(rows), columns=model.classes_).reindex(columns=labels, fill_value=0)


@pytest.mark.parametrize("kind", ["csv", "csv.gz", "parquet", "folder", "npy"])
def test_two_classifiers_on_each_kind_of_file(facts, tmp_path, kind):
    old, new, rows, path = boosted(3), boosted(12), ROWS[NUMBERS], tmp_path / f"rows.{kind}"
    if kind == "npy":
        np.save(path, rows.to_numpy())
    elif kind == "folder":
        ROWS.assign(id=IDS, part=np.arange(N) // 120).to_parquet(path, partition_cols=["part"])
    else:
        getattr(ROWS.assign(id=IDS), f"to_{kind.partition('.')[0]}")(path)
    found = facts(old, new, path, *([] if kind == "npy" else ["--id", "ID"]))
    check_decisions(found, old.predict(rows), new.predict(rows))
    check_scores(found, old.predict_proba(rows)[:, 1], new.predict_proba(rows)[:, 1])
    for row in found["scores"]["top"]:
        assert row["id"] == (None if kind == "npy" else IDS[row["row"] - 1])
        assert row["new_decision"] == [new.predict(rows)[row["row"] - 1]]
    assert counts(found, "old", "missing") == counts(found, "new", "missing") == {"debt": ROWS.debt.isna().sum()}
    assert (found["rows"], found["gate"], any(found["interface"].values())) == (N, None, False)


def test_a_model_is_the_same_as_its_saved_folder(compare, facts):
    folder, rows = SAVED / "mlflow_lightgbm_booster", SAVED / "rows.csv"
    limits = "--max-shift", "0", "--max-mean-shift", "0"
    assert compare(folder, folder / "model.lgb", rows, *limits).status == 0
    scores = facts(folder, folder / "model.lgb", rows)["scores"]
    assert scores["rows"] > 0 and (scores["moved"], scores["top"], set(scores["shift"].values())) == (0, [], {0})


def test_classes_are_matched_by_label_whatever_their_order(compare, facts):
    old, rows = forest().fit(ROWS[NUMBERS], VERDICTS), ROWS[NUMBERS]
    new = cat(class_names=["risky", "fine"]).fit(rows, VERDICTS)
    found = facts(old, new)
    check_decisions(found, old.predict(rows), new.predict(rows))
    check_scores(found, by_label(old, rows, ["risky"]), by_label(new, rows, ["risky"]))
    assert [each["value"] for each in found["interface"]["labels"][0]["reordered"]] == ["fine", "risky"]
    assert "the class labels differ" in found["interface"]["breaks_tensor_clients"][0]
    assert compare(old, new, ROWS, "--threshold", "0.4").fails_with("not the same one", "--old-threshold")


def test_a_class_that_one_model_lacks_has_no_probability_there(facts):
    rows = ROWS[NUMBERS]
    old, new = forest().fit(rows, GRADES.replace("b", "a")), forest().fit(rows, GRADES.replace("d", "c"))
    found = facts(old, new)
    check_decisions(found, old.predict(rows), new.predict(rows))
    check_scores(found, by_label(old, rows, list("acdb")), by_label(new, rows, list("acdb")))
    labels = found["interface"]["labels"][0]
    assert (labels["added"], labels["dropped"]) == (["b"], ["d"])


def test_labels_with_nothing_in_common_are_matched_only_when_asked(compare, facts):
    old, new, rows = boosted(3), forest().fit(ROWS[NUMBERS], VERDICTS), ROWS[NUMBERS]
    assert compare(old, new).fails_with("none in common", "--match-classes index")
    found = facts(old, new, ROWS, "--match-classes", "index")
    assert found["decisions"]["changed"] == (old.predict(rows) != (new.predict(rows) == "risky")).sum()
    assert {(move["old"], move["new"]) for move in found["decisions"]["moves"]} == {(0, "risky"), (1, "fine")}
    check_scores(found, old.predict_proba(rows)[:, 1], new.predict_proba(rows)[:, 1])


def version_with(model, repository, **parameters):
    version = library.add(model, repository, name="m")
    lines = (f'parameters {{ key: "{key}" value {{ string_value: "{text}" }} }}' for key, text in parameters.items())
    (version.parent / "config.pbtxt").write_text('backend: "fil"\n' + "\n".join(lines))
    return version


def test_thresholds_come_from_configs_and_flags(compare, facts, tmp_path):
    model = boosted(12)
    scores, version = model.predict_proba(ROWS[NUMBERS])[:, 1], version_with(model, tmp_path / "a", threshold=0.3)
    check_decisions(facts(version, model), scores > 0.3, scores > 0.5)
    assert compare(version, model).warnings.endswith("pass --threshold 0.3\n")
    check_decisions(facts(version, version.parent, ROWS, "--new-threshold", "0.7"), scores > 0.3, scores > 0.7)
    check_decisions(
        facts(model, version, ROWS, "--threshold", "0.2", "--old-threshold", "0.6"), scores > 0.6, scores > 0.2
    )
    alike = compare(version, model, ROWS, "--threshold", "0.3", "--max-changed", "0")
    assert (alike.status, alike.warnings) == (0, "")


def test_a_threshold_counts_only_where_the_server_would_heed_it(compare, facts, tmp_path):
    two, four = (forest().fit(ROWS[NUMBERS], labels) for labels in (IS_BAD, GRADES))
    heeded, ignored = (version_with(two, tmp_path / fil, threshold=0.3, like_fil=fil) for fil in ("false", "true"))
    check_decisions(facts(heeded, ignored), two.predict_proba(ROWS[NUMBERS])[:, 1] > 0.3, two.predict(ROWS[NUMBERS]))
    assert facts(version_with(four, tmp_path / "four", threshold=0.3), four)["decisions"]["changed"] == 0
    assert compare(four, four, ROWS, "--threshold", "0.3").fails_with("OLD has 4 outputs")


def test_regressors_decide_only_by_a_threshold(compare, facts, tmp_path):
    old, new = (regressor(rounds).predict(ROWS[NUMBERS]) for rounds in (5, 20))
    found = facts(regressor(5), regressor(20))
    check_scores(found, old, new)
    assert found["decisions"] is None
    check_decisions(facts(regressor(5), regressor(20), ROWS, "--threshold", "1.5"), old > 1.5, new > 1.5)
    served = version_with(regressor(5), tmp_path / "models", is_classifier="true", threshold=1)
    check_decisions(facts(served, boosted(3)), old > 1, boosted(3).predict(ROWS[NUMBERS]))
    assert compare(regressor(5), regressor(20), ROWS, "--max-changed", "1%").fails_with("regressors")
    assert compare(boosted(3), regressor(5)).fails_with("OLD decides between classes", "--new-threshold")


def test_several_targets(compare, facts):
    rows, labels = ROWS[NUMBERS], np.c_[IS_BAD, ROWS.age > 50]
    old, new = xgboost.XGBClassifier(n_estimators=2, n_jobs=1).fit(rows, labels), forest().fit(rows, labels)
    found = facts(old, new)
    check_decisions(found, old.predict(rows), new.predict(rows))
    check_scores(found, old.predict_proba(rows), np.stack(new.predict_proba(rows))[:, :, 1].T)
    assert compare(old, boosted(3)).fails_with("NEW has 1 targets, not 2")

    old, new = (forest(seed).fit(rows, np.c_[VERDICTS, GRADES]) for seed in (0, 1))
    found = facts(old, new)
    check_decisions(found, old.predict(rows), new.predict(rows))
    check_scores(found, *(np.hstack(model.predict_proba(rows))[:, 1:] for model in (old, new)))

    old, new = (ensemble.RandomForestRegressor(n, random_state=0).fit(rows, np.c_[RISK, -RISK * 2]) for n in (2, 4))
    check_scores(facts(old, new), old.predict(rows), new.predict(rows))


def test_isolation_forests(compare, facts):
    rows = ROWS[["income", "age"]]
    old, new = (ensemble.IsolationForest(n_estimators=10, random_state=seed).fit(rows) for seed in (0, 1))
    found = facts(old, new)
    check_decisions(found, old.predict(rows), new.predict(rows))
    check_scores(found, -old.score_samples(rows), -new.score_samples(rows))
    assert compare(old, boosted(3)).fails_with("anomaly detection", "binary classification")


def test_models_without_names_each_drop_their_own_columns(compare, facts):
    narrow, wide = ROWS[["income", "age"]].to_numpy(), ROWS[NUMBERS].to_numpy()
    old, new = forest().fit(narrow, IS_BAD), forest().fit(wide, IS_BAD)
    assert compare(old, new).fails_with("as OLD reads it", "--id or --drop")
    found = facts(old, new, ROWS, "--id", "id", "--drop", "state", "--drop", "job", "--old-drop", "debt")
    check_decisions(found, old.predict(narrow), new.predict(wide))
    assert found["interface"]["added"] == [2]


def test_each_model_encodes_the_rows_for_itself(facts):
    def trained(rows, rounds):
        coded = rows.astype({"state": "category", "job": "category"})
        return lightgbm.LGBMClassifier(n_estimators=rounds, min_data_per_group=5, verbose=-1, n_jobs=1).fit(
            coded, IS_BAD
        )

    old, new = trained(ROWS, 10), trained(ROWS.replace({"CA": "WA"}), 15)
    rows = ROWS.assign(job=ROWS.job.mask(ROWS.index < 40, ROWS.job.str.upper()).mask(ROWS.index > 294))
    found, coded = facts(old, new, rows), rows.astype({"state": "category", "job": "category"})
    check_scores(found, old.predict_proba(coded)[:, 1], new.predict_proba(coded)[:, 1])
    assert counts(found, "old", "unseen") == {"job": 40}
    assert counts(found, "new", "unseen") == {"job": 40, "state": (ROWS.state == "CA").sum()}
    assert counts(found, "new", "missing") == {"job": 5, "debt": ROWS.debt.isna().sum()}
    assert counts(found, "new", "unseen_example") == {"state": "CA", "job": ROWS.job[0].upper()}
    recoded = [{"value": value, "old": code + 1, "new": code} for code, value in enumerate(["NA", "NY", "TX"])]
    assert found["interface"]["categories"] == [
        {"column": "state", "added": ["WA"], "dropped": ["CA"], "recoded": recoded}
    ]


def test_columns_added_dropped_reordered_and_retyped(compare, facts):
    old = with_steps(["state"], ["income", "age"]).fit(ROWS[["income", "age", "state"]], IS_BAD)
    new = with_steps(["state", "job", "age"], ["debt"]).fit(ROWS[["state", "job", "age", "debt"]], IS_BAD)
    found = facts(old, new)
    check_scores(found, old.predict_proba(ROWS)[:, 1], new.predict_proba(ROWS)[:, 1])
    changes = found["interface"]
    assert (changes["added"], changes["dropped"]) == (["job", "debt"], ["income"])
    assert changes["reordered"] == [{"column": "age", "old": 1, "new": 2}, {"column": "state", "old": 2, "new": 0}]
    assert changes["retyped"] == [{"column": "age", "old": "number", "new": "category (numbers)"}]
    assert compare(old, new, ROWS.drop(columns="job")).fails_with("as NEW reads it", "lacks", "'job'")


def test_a_pipeline_against_a_wrapper_and_catboost(facts):
    rows = ROWS.assign(state=ROWS.state.mask(ROWS.index % 10 == 0, "??"))
    old = calibration.CalibratedClassifierCV(with_steps(), cv=2).fit(ROWS, IS_BAD)
    new = cat(cat_features=["state", "job"], depth=8).fit(ROWS, IS_BAD)
    found = facts(old, new, rows)
    check_decisions(found, old.predict(rows), new.predict(rows))
    check_scores(found, old.predict_proba(rows)[:, 1], new.predict_proba(rows)[:, 1])
    assert counts(found, "old", "unseen") == counts(found, "new", "unseen") == {"state": N // 10}
    assert found["interface"]["retyped"] == []


def test_the_missing_value_is_counted_under_its_own_model(facts):
    new = xgboost.XGBClassifier(n_estimators=2, missing=-0.1).fit(ROWS[NUMBERS], IS_BAD)
    found = facts(boosted(3), new, ROWS.assign(age=ROWS.age.mask(ROWS.index < 7, -0.1)))
    assert (counts(found, "old", "missing").get("age"), counts(found, "new", "missing")["age"]) == (None, 7)


def test_rows_that_one_model_refuses(compare, facts):
    lenient, strict = with_steps().fit(ROWS, IS_BAD), with_steps(unseen="error", seed=1).fit(ROWS, IS_BAD)
    odd_state, odd_job = ROWS.index % 7 == 3, ROWS.index % 5 == 4
    rows = ROWS.assign(state=ROWS.state.mask(odd_state, ROWS.state.str.lower()), job=ROWS.job.mask(odd_job, IDS))
    refused = odd_state | odd_job
    before, after = lenient.predict(rows), np.full(N, None)
    after[~refused] = strict.predict(rows[~refused])
    scores = [model.predict_proba(rows[~refused])[:, 1] for model in (lenient, strict)]

    found = facts(lenient, strict, rows)
    check_decisions(found, before, after)
    check_scores(found, *scores)
    assert (found["compared"], found["newly_refused"]) == (N, refused.sum())
    assert counts(found, "new", "unseen") == {"state": odd_state.sum(), "job": odd_job.sum()}
    assert sum(counts(found, "new", "refused").values()) == refused.sum()
    state, job = found["refusals"]["new"]
    assert (state["first_row"], job["first_row"]) == (4, 5) and "column 'job' holds '0004'" in job["fault"]
    assert not set(np.flatnonzero(refused) + 1) & {row["row"] for row in found["scores"]["top"]}
    for limit in ("--max-shift", "--max-mean-shift"):
        assert compare(lenient, strict, rows, limit, "1").status == 3

    found = facts(strict, lenient, rows)
    check_decisions(found, after[~refused], before[~refused])
    assert (found["rows"], found["compared"], found["newly_refused"]) == (N, N - refused.sum(), 0)
    unchecked = compare(strict, lenient, rows, "--max-shift", "1")
    assert unchecked.status == 3 and f"FAILED: {refused.mean():.2%} of rows are refused by OLD" in unchecked.out
    assert compare(strict, lenient, rows, "--max-shift", "1", "--max-uncompared", "40%").status == 0
    assert compare(strict, lenient, ROWS.assign(job="?"), "--max-changed", "1%").fails_with("OLD refuses every row")


def test_refused_rows_of_a_matrix(compare, facts, tmp_path):
    matrix = np.c_[ROWS.income, ROWS.age // 20]
    model = with_steps([1], [0], unseen="error").fit(matrix, IS_BAD)
    matrix[[5, 200], 1], matrix[17, 0] = 9, np.inf
    np.save(tmp_path / "rows.npy", matrix)
    found = facts(forest().fit(np.c_[ROWS.income, ROWS.age], IS_BAD), model, tmp_path / "rows.npy")
    assert [(each["first_row"], each["rows"]) for each in found["refusals"]["new"]] == [(6, 2), (18, 1)]
    assert compare(model, boosted(3), tmp_path / "rows.npy").fails_with("as NEW reads it", "expected (rows, 3)")


@pytest.mark.parametrize("kind", [pa.string(), pa.string_view(), pa.dictionary(pa.int32(), pa.string())], ids=str)
def test_a_refused_cell_is_found_once_however_many_rows_hold_it(kind):
    model, calls = library.load(with_steps(unseen="error").fit(ROWS, IS_BAD), "numpy"), []
    rows = pa.RecordBatch.from_pandas(ROWS.drop(columns="job"))
    rows = rows.append_column("job", pa.array(ROWS.job.replace("nurse", "Nurse").tolist(), kind))
    sifted = sift(rows, model.model.features, lambda part: calls.append(len(part)) or model.predict(part))
    assert [each.rows.tolist() for each in sifted.refusals] == [np.flatnonzero(ROWS.job == "nurse").tolist()]
    assert len(calls) <= 4 and sum(len(answer) for _, answer in sifted.answers) == (ROWS.job != "nurse").sum()


def test_scores_that_are_not_finite(compare, facts, tmp_path):
    rows = ROWS[["income", "age"]]
    old = lightgbm.LGBMRegressor(n_estimators=3, verbose=-1, n_jobs=1).fit(rows, RISK)
    new = lightgbm.LGBMRegressor(n_estimators=3, linear_tree=True, verbose=-1, n_jobs=1).fit(rows, ROWS.age)
    rows = rows.assign(age=rows.age.mask(rows.index % 100 == 1, np.inf))
    is_finite = np.isfinite(new.predict(rows))
    found = facts(old, new, rows, "--max-mean-shift", "1e300", "--max-shift", "1e300", "--chart", tmp_path / "c.png")
    assert found["scores"]["unbounded"] == (~is_finite).sum() == 3
    assert found["scores"]["shift"]["max"] == pytest.approx(
        np.abs(new.predict(rows) - old.predict(rows))[is_finite].max()
    )
    assert [row["row"] for row in found["scores"]["top"][:3]] == [2, 102, 202]
    assert [check["value"] for check in found["gate"]["checks"]] == [0.01, "Infinity"]
    assert "3 of them to or from NaN or infinity" in compare(old, new, rows).out
    assert compare(new, new, rows, "--max-shift", "0").status == 0


def test_a_score_that_stays_nan_or_infinite_has_not_moved():
    values = np.array([np.nan, np.inf, -np.inf, 1.0])
    old, new = (each.reshape(-1, 1) for each in np.meshgrid(values, values))
    sizes = np.abs(Shifts(["value"], None).add(old, new)[1]).reshape(4, 4)
    np.testing.assert_array_equal(sizes, np.where(np.eye(4), 0, np.inf))


def test_limits_may_be_reached_but_not_exceeded(compare):
    old, new, rows = regressor(5), regressor(20), ROWS[:100]
    before, after = old.predict(rows[NUMBERS]), new.predict(rows[NUMBERS])
    n_changed, sizes = ((before > 1.5) != (after > 1.5)).sum(), np.sort(np.abs(after - before))
    seventh = sizes[-8:-6].mean()
    assert sizes[-8] < sizes[-7]
    for flags, within, past in [
        (["--threshold", 1.5, "--max-changed"], f"{n_changed}%", f"{n_changed - 0.01}%"),
        (["--max-shift"], sizes[-1] + 1e-9, sizes[-1] - 1e-9),
        (["--max-shift", seventh, "--max-shifted"], "0.07", "0.0699"),
        (["--max-shift", 100, "--max-mean-shift"], sizes.mean() + 1e-9, sizes.mean() - 1e-9),
    ]:
        passed, failed = (compare(old, new, rows, *flags, limit) for limit in (within, past))
        assert (passed.status, "FAILED" in passed.out, failed.status, "FAILED" in failed.out) == (0, False, 3, True)
    unchecked = compare(old, new, rows)
    assert unchecked.status == 0 and "no limit was given" in unchecked.out


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--max-changed", "1"], 2, "such as 0.01 or 1%"),
        (["--max-changed", "nan"], 2, "not a number"),
        (["--max-shift", "-1"], 2, "negative"),
        (["--threshold", "inf"], 2, "not a number"),
        (["--chart", "chart.csv"], 2, ".png"),
        (["--max-shifted", "1%"], 1, "--max-shift, which is not given"),
        (["--max-uncompared", "1%"], 1, "eases a gate"),
        (["--chart", "no/such/folder.png"], 1, "cannot write"),
        (["--id", "customer"], 1, "no column 'customer'"),
    ],
)
def test_faults_have_another_status_than_a_failed_gate(compare, flags, status, message):
    outcome = compare(boosted(3), boosted(12), ROWS, *flags)
    assert outcome.fails_with(message) and outcome.status == status


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_no_rows_show_the_interface_and_pass_no_gate(compare, facts, tmp_path, suffix):
    getattr(ROWS[:0], f"to_{suffix}")(path := tmp_path / f"empty.{suffix}", index=False)
    new = with_steps().fit(ROWS, IS_BAD)
    found = facts(boosted(3), new, path, "--chart", tmp_path / "chart.png")
    assert (found["rows"], found["decisions"]["share"], found["scores"]["shift"]) == (0, None, None)
    assert "columns added: 'state', 'job'" in compare(boosted(3), new, path).out
    assert compare(boosted(3), new, path, "--max-changed", "1%").fails_with("DATA holds no rows")


def test_rows_never_slip_out_of_step(facts, tmp_path):
    old, new = (forest().fit(ROWS[[name]], IS_BAD) for name in ("income", "age"))
    (path := tmp_path / "rows.csv").write_text("income,age\n1,2\n,\n3,4\n")
    assert facts(old, new, path, "--empty-rows", "skip")["rows"] == 2
    path.write_text("income,age\nNA,\n1,2\n,NA\n")
    assert facts(old, new, path, "--empty-rows", "skip")["rows"] == 3


def test_the_text_says_what_the_json_does(compare, facts):
    old, new = (
        with_steps().fit(ROWS, VERDICTS),
        with_steps(unseen="error", seed=1).fit(ROWS.replace("CA", "WA"), VERDICTS),
    )
    rows = ROWS.assign(name="two\nlines\x1b[2J")
    found, out = facts(old, new, rows), compare(old, new, rows, "--id", "name", "--top", "2").out
    assert f"{found['decisions']['changed']} of 300 rows" in out and len(found["decisions"]["moves"]) == 4
    for move in found["decisions"]["moves"]:
        assert re.search(rf"'{move['old']}' -> '?{move['new'] or 'refused'}'? +{move['rows']}\n", out)
    assert re.search(rf"'state' +0 +0 +0 +{(ROWS.state == 'CA').sum()} +'CA'\n", out)
    assert "categories of 'state': added 'WA'; dropped 'CA'" in out and "an unseen 'job': own rule -> error" in out
    assert out.count(r"'two\nlines\x1b[2J'") == 2 and "\x1b" not in out


def test_chart(compare, facts, tmp_path, monkeypatch):
    from filbert.comparisons import chart

    figures, save = [], chart.save
    monkeypatch.setattr(chart, "save", lambda figure, *more: figures.append(figure) or save(figure, *more))
    old, new = (forest(seed).fit(ROWS[NUMBERS], IS_BAD.map({0: r"$\no$", 1: "$10_$"})) for seed in (0, 1))
    found = facts(old, new, ROWS, "--chart", path := tmp_path / "chart.PNG")
    shifts, decisions, cells = figures[0].axes
    assert sum(bar.get_height() for bar in shifts.patches) == N
    assert [bar.get_width() for bar in decisions.patches] == [move["rows"] for move in found["decisions"]["moves"]]
    assert [bar.get_width() for bar in cells.patches] == [ROWS.debt.isna().sum()] * 2
    assert (drawn := path.read_bytes()).startswith(b"\x89PNG")

    assert compare(old, new, tmp_path / "absent.csv", "--chart", path).fails_with("no such file")
    assert path.read_bytes() == drawn and not list(tmp_path.glob(".*"))
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert compare(old, new, ROWS, "--chart", path).fails_with("filbert[chart]")


def test_memory_does_not_grow_with_the_rows(facts, tmp_path, monkeypatch):
    monkeypatch.setattr(scorer, "BATCH_CELLS", 16_000)
    old, new, peaks = boosted(3), boosted(12), []
    for n_rows in (10_000, 10_000, 100_000):
        np.save(tmp_path / "rows.npy", np.random.default_rng(0).normal(size=(n_rows, 3)) * [1e4, 50, 1])
        tracemalloc.start()
        assert facts(old, new, tmp_path / "rows.npy")["rows"] == n_rows
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    # Under half a double for each further row.
    assert peaks[2] - peaks[1] < 4 * 90_000
