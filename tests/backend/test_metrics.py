"""What a model's metrics count."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestRegressor, StackingRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import filbert
from filbert.backend import metrics
from filbert.backend.score_buckets import PROBABILITIES
from qa.support.loans import records_of, trained_catboost, trained_pipeline
from qa.support.models import ROWS, tensors, write_model
from tests.backend.fake_python_backend import Isolated
from tests.backend.fake_triton import Request, Served, TritonModelException
from tests.backend.test_records import RECORD, TABLE, added, in_records


def family(series, name):
    return {
        labels[0] if len(labels) == 1 else tuple(labels): value
        for (each, *labels), value in series.items()
        if each == name
    }


def assert_distribution(series, scores, output="0"):
    buckets = {
        float(bound): count for (each, bound), count in family(series, "filbert_score_bucket").items() if each == output
    }
    assert buckets == {bound: (scores.astype(float) <= bound).sum() for bound in buckets}
    assert family(series, "filbert_score_count")[output] == len(scores)
    assert family(series, "filbert_score_sum")[output] == pytest.approx(scores.sum(dtype=float))
    return list(buckets)


@pytest.mark.parametrize("model", [trained_pipeline, trained_catboost])
def test_answered_records_are_counted_once_and_refused_ones_not_at_all(tmp_path, model):
    served = added(tmp_path, model(), reasons=2, shap=True, ignored_columns=["note"])
    shouted = records_of(TABLE.assign(job=TABLE.job.str.upper()))
    responses = served.execute(
        in_records(*shouted[:10]),
        in_records(shouted[0], RECORD | {"income": "high"}),
        in_records(*shouted[10:], outputs=["output__0"]),
        in_records(shouted[0] | {"income": None}, outputs=["reason_names"]),
    )
    series = served.final_metrics()
    assert series[("filbert_rows_total",)] == len(TABLE) + 1
    assert series[("filbert_refused_requests_total",)] == 1
    missing, unseen = (family(series, f"filbert_{kind}_cells_total") for kind in ("missing", "unseen"))
    assert {name: count for name, count in missing.items() if count} == {"income": TABLE.income.isna().sum() + 1}
    assert {name: count for name, count in unseen.items() if count} == {"job": len(TABLE) + 1}
    assert "state" in unseen and "income" not in unseen
    scores = np.concatenate([responses[place].outputs["output__0"][:, 1] for place in (0, 2)])
    assert assert_distribution(series, scores, "1") == [*PROBABILITIES, np.inf]


@pytest.mark.parametrize("host", [Served, Isolated])
@pytest.mark.parametrize("n_cancelled", [1, 2])
def test_cancelled_records_leave_no_trace_and_take_none_from_their_batch(tmp_path, monkeypatch, n_cancelled, host):
    served = host(filbert.add(trained_pipeline(), tmp_path, name="loans", ignored_columns=["note"]).parent)
    if host is Isolated:
        monkeypatch.setattr("filbert.backend.isolated.responder.ASKING_SECONDS", 0)
    shouted = records_of(TABLE.assign(job=TABLE.job.str.upper(), income=None))
    requests = in_records(*shouted[:10]), in_records(*shouted[10:13])
    for request in requests[:n_cancelled]:
        request.is_cancelled = True
    scores = served.execute(*requests)[1].outputs["output__0"][: 3 * (n_cancelled == 1), 1]
    series = served.final_metrics()
    counts = ("filbert_rows_total",), ("filbert_missing_cells_total", "income"), ("filbert_unseen_cells_total", "job")
    assert [series[key] for key in counts] == [len(scores)] * 3
    assert_distribution(series, scores, "1")


def test_a_worker_asks_whether_requests_were_cancelled_if_they_may_have_waited(tmp_path):
    waits = "dynamic_batching { max_queue_delay_microseconds: 100000 }"
    served = Isolated(write_model(tmp_path, "regressor", tensors([5], [1]) + waits))
    (cancelled := Request(ROWS[:7])).is_cancelled = True
    scores = served.execute(cancelled, Request(ROWS[7:10]))[1].outputs["output__0"].ravel()
    series = served.final_metrics()
    assert series[("filbert_rows_total",)] == 3
    assert_distribution(series, scores)


def test_a_matrix_in_small_and_large_batches(tmp_path):
    served = Served(write_model(tmp_path, "regressor", missing_value=0.1))
    rows = np.where(ROWS > 0.9, np.float32(0.1), np.where(ROWS < 0.05, np.nan, ROWS))
    scores = np.concatenate([served.infer(block) for block in (rows, *np.split(rows, len(rows)))])[:, 0]
    series = served.final_metrics()
    counts = 2 * ((ROWS > 0.9) | (ROWS < 0.05)).sum(axis=0)
    assert family(series, "filbert_missing_cells_total") == dict(zip("01234", counts, strict=True))
    bounds = assert_distribution(series, scores)
    assert len(np.unique(np.searchsorted(bounds, scores))) >= 8


@pytest.mark.parametrize("has_sample", [False, True])
@pytest.mark.parametrize("has_steps", [False, True])
def test_a_wrappers_buckets_span_its_own_values(tmp_path, has_steps, has_sample):
    rows, trees = np.exp(ROWS.astype(float)), RandomForestRegressor(3, max_depth=4, random_state=0)
    model = StackingRegressor([("trees", make_pipeline(StandardScaler(), trees) if has_steps else trees)], cv=2)
    model.fit(rows, ROWS[:, 0]).final_estimator_.intercept_ += 1000
    served = Served(filbert.add(model, tmp_path, name="m", fp64=True, sample=rows if has_sample else None).parent)
    scores = served.infer(rows)[:, 0]
    assert len(np.unique(np.searchsorted(assert_distribution(served.final_metrics(), scores), scores))) >= 8


def test_classes_are_counted_by_index(tmp_path):
    served = Served(write_model(tmp_path, "multiclass", is_classifier="true"))
    classes = served.infer(ROWS)[:, 0]
    assert assert_distribution(served.final_metrics(), classes) == [0, 1, 2, np.inf]


def test_labels_are_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(metrics, "MOST_COLUMNS", 2)
    table = pd.DataFrame(ROWS, columns=["x" * 1000, *"bcde"])
    model = RandomForestRegressor(2, max_depth=3).fit(table, np.tile(ROWS, 6))
    served = Served(filbert.add(model, tmp_path, name="wide").parent)
    served.infer(np.full((2, 5), np.nan, np.float32))
    series = served.final_metrics()
    assert family(series, "filbert_missing_cells_total") == {"x" * 200: 2, "b": 2, "(others)": 6}
    assert list(family(series, "filbert_score_count")) == list("0123456789")


def test_a_config_can_choose_the_buckets_or_no_metrics(tmp_path):
    served = Served(write_model(tmp_path / "own", "binary", tensors([5], [1], 512), score_buckets="0.25, 0.75"))
    scores = served.infer(ROWS)[:, 0]
    assert assert_distribution(served.final_metrics(), scores) == [0.25, 0.75, np.inf]
    served = Served(write_model(tmp_path / "none", "binary", metrics="false"))
    assert served.execute(Request(ROWS))[0].error is None and not served.final_metrics()
    with pytest.raises(TritonModelException, match="expected up to 31 rising numbers"):
        Served(write_model(tmp_path / "falling", "binary", score_buckets="2, 1"))
