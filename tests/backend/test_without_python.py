"""The requests that users send are answered, and counted, without a call into Python."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import RandomForestRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import filbert
from filbert.execution.runner import Runner
from qa.support.loans import loans, records_of, trained_catboost, trained_pipeline
from qa.support.models import ROWS, write_model
from tests.backend.fake_triton import Request, Served
from tests.backend.test_metrics import family
from tests.backend.test_records import RECORD, TABLE, added, answer, in_columns, in_records
from tests.backend.test_requests import EXTRAS

LACKING = {name: value for name, value in RECORD.items() if name != "income"}


def calibrated():
    return CalibratedClassifierCV(trained_pipeline(), cv=2).fit(*loans(300))


@pytest.mark.parametrize("model", [trained_pipeline, trained_catboost, calibrated])
def test_records_with_reasons_labels_and_metrics(tmp_path, model):
    model, table = model(), TABLE.assign(job=["poet", *TABLE.job[1:]])
    served = added(tmp_path, model, reasons=2, label=True, ignored_columns=["note"])
    requests = in_columns(served, table), in_records(*records_of(table))
    requests[1].n_buffers = 3
    responses = served.execute(*requests)
    assert (served.python_calls, served.batch_sizes) == ([], [2 * len(table)])

    table = table if hasattr(model, "feature_names_in_") and "note" in model.feature_names_in_ else table.iloc[:, :-1]
    reasons = filbert.load(model, "numpy").reasons(table, 2)
    for outputs in (response.outputs for response in responses):
        assert_allclose(outputs["output__0"], model.predict_proba(table), atol=1e-6)
        assert_array_equal(outputs["label_output"].astype(str)[:, 0], model.predict(table).astype(str))
        assert_allclose(outputs["reason_values"], reasons.values, atol=1e-5)
        assert [[name.decode() for name in row] for row in outputs["reason_names"]] == reasons.names.tolist()
    series = served.final_metrics()
    assert series[("filbert_rows_total",)] == 2 * len(table)
    assert family(series, "filbert_missing_cells_total")["income"] == 2 * table.income.isna().sum()
    assert family(series, "filbert_unseen_cells_total")["job"] == 2


@pytest.mark.parametrize("output", ["output__0", "margin_output", "treeshap_output", "leaf_output", "label_output"])
def test_a_matrix(tmp_path, output):
    served = Served(write_model(tmp_path, "multiclass", EXTRAS))
    ours = served.infer(ROWS[:9], output)
    assert served.python_calls == []
    served.state.most_rows = 0
    assert_array_equal(ours, served.infer(ROWS[:9], output))
    assert served.python_calls == ["answer"]


@pytest.mark.parametrize(
    ("ignored", "others", "parameters"),
    [
        (["trace"], {"trace": {"spans": [{"id": 1}, {"id": 2**70}], "tags": {}}, "note": 2**63 - 1}, {}),
        (["trace"], {}, {"id": "r1", "tenant": "eu", "trace": ""}),
        ("*", {"channel": "web", "device": {"os": ["a", None]}} | {f"x{n}": n for n in range(200)}, {"id": "r1"}),
    ],
)
def test_a_record_that_lacks_a_column_and_has_more_besides(tmp_path, ignored, others, parameters):
    served = added(tmp_path, trained_pipeline(), ignored_columns=ignored)
    expected = trained_pipeline().predict_proba(TABLE.dropna()[:1].assign(income=np.nan))
    assert_allclose(answer(served, in_records(LACKING | others, parameters=parameters)), expected, atol=1e-6)
    named = in_columns(served, TABLE.dropna()[:1].drop(columns="income"), parameters={"id": "r1"})
    assert_allclose(answer(served, named), expected, atol=1e-6)
    assert served.python_calls == []


def test_only_the_bad_request_of_a_batch_reaches_python(tmp_path):
    served = added(tmp_path, trained_pipeline())
    responses = served.execute(in_records(RECORD), in_records(RECORD, json.dumps(RECORD)[:-1]), in_records(LACKING))
    assert [response.error is None for response in responses] == [True, False, True]
    assert (served.python_calls, served.batch_sizes) == (["answer"], [2])


@pytest.mark.parametrize("mishap", ["cancelled", "failed"])
def test_a_joined_matrix_counts_its_unseen_cells_once(tmp_path, monkeypatch, mishap):
    def answer(runner, question, *rest, original=Runner.answer):
        if question.explains and failures:
            raise failures.pop()
        return original(runner, question, *rest)

    table, labels = loans(300)
    model = make_pipeline(OneHotEncoder(handle_unknown="ignore"), RandomForestRegressor(2)).fit(table[["term"]], labels)
    served = added(tmp_path, model, records=False, shap=True)
    requests, failures = [Request(np.array([[48.0]])) for _ in range(2)], []
    if mishap == "cancelled":
        requests[0].is_cancelled = True
    else:
        failures.append(MemoryError())
    monkeypatch.setattr(Runner, "answer", answer)
    assert [response.error for response in served.execute(*requests)] == [None, None] and not failures
    assert family(served.final_metrics(), "filbert_unseen_cells_total")["term"] == (1 if mishap == "cancelled" else 2)
