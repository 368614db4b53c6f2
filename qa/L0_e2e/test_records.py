"""Raw records in, scores and reasons out, and the metrics of both, through the real server."""

import json
import re
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.ensemble import RandomForestRegressor
from tritonclient.utils import InferenceServerException

import filbert
from qa.examples import ROOT
from qa.L0_e2e.client import PROTOCOLS, as_inputs, connect
from qa.L0_e2e.server import FILBERT, Server, wait_until
from qa.support.loans import fit_pipeline, loans, records_of, trained_catboost, trained_pipeline
from qa.support.models import ROWS, write_model

pytestmark = pytest.mark.sanitized
both_protocols = pytest.mark.parametrize("protocol", PROTOCOLS)

TABLE = loans(40, seed=1)[0].drop(columns="note")
RECORD = records_of(TABLE.dropna())[0]
FLAT = RECORD | {"branch": str(RECORD["branch"])}
"""As the `generate` route wants it: that column's input is text."""
RETRAINED = fit_pipeline(*loans(300, jobs=("baker", "nurse", "pilot")))
WITH_ID = pd.DataFrame(ROWS.astype(float), columns=["id", "records", "c", "d", "e"])
BY_ID = RandomForestRegressor(3, max_depth=5, random_state=0).fit(WITH_ID, WITH_ID.id + WITH_ID.records)
ENSEMBLE = """
    platform: "ensemble"
    max_batch_size: 8
    input {name: "json" data_type: TYPE_STRING dims: [1]}
    output {name: "score" data_type: TYPE_FP64 dims: [1]}
    ensemble_scheduling {step {model_name: "by_id" model_version: -1
        input_map {key: "records" value: "json"} output_map {key: "output__0" value: "score"}}}
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root, pickled = tmp_path_factory.mktemp("models"), tmp_path_factory.mktemp("pickles") / "by_id.pkl"
    for name in "loans", "watched":
        filbert.add(trained_pipeline(), root, name=name, reasons=3, sample=loans(200)[0])
    filbert.add(RETRAINED, root, name="loans")
    with (root / "loans" / "config.pbtxt").open("a") as config:
        config.write("version_policy {all {}}")
    filbert.add(trained_catboost(), root, name="cats")
    write_model(root / "matrix", "regressor", 'output {name: "margin_output"}', missing_value=0.1)
    joblib.dump(BY_ID, pickled)
    printed = subprocess.check_output(
        [*FILBERT, "add", pickled, root, "--name=by_id", "--pickle", "--records"], text=True
    )
    (root / "in_ensemble" / "1").mkdir(parents=True)
    (root / "in_ensemble" / "config.pbtxt").write_text(ENSEMBLE)
    forwarding = [f"--{protocol}-header-forward-pattern=^X-|traceparent" for protocol in PROTOCOLS]
    with Server(root, "--exit-on-error=true", "--model-control-mode=explicit", "--load-model=*", *forwarding) as server:
        server.printed_by_add = printed
        yield server


def truth(model, records):
    return model.predict_proba(pd.DataFrame(records).astype({"income": float}).assign(note=""))


def as_records(records):
    return np.array([[json.dumps(record).encode()] for record in records], object)


def test_one_json_object_gets_the_probability_and_its_reasons(server):
    status, answer = server.call("/v2/models/loans/versions/1/generate", FLAT | {"id": "request 7", "note": "x"})
    assert status == 200, answer
    assert_allclose(answer["output__0"], truth(trained_pipeline(), [RECORD])[0], atol=1e-6)
    names, values = filbert.load(trained_pipeline(), "numpy").reasons([RECORD], 3)
    assert answer["reason_names"] == names[0].tolist()
    assert_allclose(answer["reason_values"], values[0], atol=1e-6)


def test_each_version_encodes_for_itself(server):
    records = records_of(TABLE)
    for version, model in ("1", trained_pipeline()), ("2", RETRAINED):
        body = {"records": list(map(json.dumps, records))}
        answer = server.call(f"/v2/models/loans/versions/{version}/generate", body)[1]
        assert_allclose(np.reshape(answer["output__0"], (-1, 2)), truth(model, records), atol=1e-6)


@both_protocols
@pytest.mark.parametrize(("name", "model"), [("loans", RETRAINED), ("cats", None)])
def test_columns_and_records_by_either_protocol(server, protocol, name, model):
    expected = trained_catboost().predict_proba(TABLE) if model is None else truth(model, records_of(TABLE))
    dtypes = {"FP64": float, "BOOL": bool}
    columns = {
        each["name"]: TABLE[[each["name"]]].to_numpy(dtypes[each["datatype"]])
        if each["datatype"] in dtypes
        else np.array([[str(value).encode()] for value in TABLE[each["name"]]], object)
        for each in server.call(f"/v2/models/{name}")[1]["inputs"][1:]
    }
    with connect(server, protocol) as client:
        assert_allclose(client.predict(name, as_records(records_of(TABLE)), name="records"), expected, atol=1e-6)
        assert_allclose(client.predict(name, columns.pop("job"), name="job", **columns), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"incme": 52000}, "row 0: the model has no column 'incme'; did you mean 'income'?"),
        ({"incme": 52000.5}, "row 0: the model has no column 'incme'; did you mean 'income'?"),
        ({"state": "ca"}, "row 0: column 'state' holds 'ca'"),
        ({"records": '{"income": "high"}'}, "row 0: column 'income' holds text"),
    ],
)
def test_a_mistake_is_a_400_that_names_the_column(server, change, message):
    body = {name: value for name, value in FLAT.items() if name != "income"} | change
    status, answer = server.call("/v2/models/loans/generate", body)
    assert (status, answer["error"][: len(message)]) == (400, message)


@both_protocols
def test_forwarded_headers_and_an_ensembles_parameters_are_no_columns(server, protocol):
    expected = BY_ID.predict(WITH_ID[:1] * np.array([np.nan, np.nan, 0, np.nan, np.nan]) + 1)
    with connect(server, protocol) as client:
        named, headers = as_inputs(client.api, {"c": np.ones((1, 1))}), {"x-request-id": "7", "traceparent": "00"}
        assert_allclose(client.triton.infer("by_id", named, headers=headers).as_numpy("output__0")[0], expected)
        with pytest.raises(InferenceServerException, match="no column 'salary'"):
            client.triton.infer("by_id", named, headers=headers, parameters={"salary": 1})
        inputs = as_inputs(client.api, {"json": as_records([{"c": 1}])})
        result = client.triton.infer("in_ensemble", inputs, parameters={"tenant": "eu"})
        assert_allclose(result.as_numpy("score")[0], expected)


def test_bad_records_fail_alone_among_many(server):
    records = records_of(TABLE)

    def send(row):
        if row % 5 == 0:
            with pytest.raises(InferenceServerException, match=r"INVALID_ARGUMENT.*row 1: column 'state' holds 'ca'"):
                client.predict("loans", as_records([RECORD, RECORD | {"state": "ca"}]), name="records")
        else:
            assert_allclose(
                client.predict("loans", as_records([records[row]]), name="records")[0], expected[row], atol=1e-6
            )

    expected = truth(RETRAINED, records)
    with connect(server) as client, ThreadPoolExecutor(16) as pool:
        list(pool.map(send, range(len(records))))


def test_the_request_that_add_prints_works(server):
    words = shlex.split(server.printed_by_add.splitlines()[-1].replace("localhost:8000", server.http_url))
    answer = json.loads(subprocess.check_output([*words, "--silent", "--noproxy", "*"]))
    assert_allclose(answer["output__0"], BY_ID.predict(WITH_ID[:1] * 0 + 1))


def test_a_column_named_id_is_never_taken_for_missing(server):
    assert server.call("/v2/models/by_id/generate", {"id": "0.5", "c": 1})[0] != 200


def series_of(server, model):
    found = re.findall(rf'^filbert_(\w+){{(.*)model="{model}",(.*)version="1"}} (.+)$', server.metrics(), re.MULTILINE)
    return {(name, *re.findall('"(.*?)"', before + after)): float(value) for name, before, after, value in found}


def test_metrics_show_unseen_and_missing_cells_until_the_model_is_unloaded(server):
    with connect(server) as client:
        shouted = as_records(records_of(TABLE.assign(job=TABLE.job.str.upper())))
        scores = client.infer("watched", shouted, name="records")["output__0"][:, 1]
    wait_until(lambda: series_of(server, "watched")["score_sum", "1"], "the metrics")
    series = series_of(server, "watched")
    assert (series["rows_total",], series["unseen_cells_total", "job"], series["unseen_cells_total", "state"]) == (
        40,
        40,
        0,
    )
    assert series["missing_cells_total", "income"] == TABLE.income.isna().sum()
    assert series["score_bucket", "0.5", "1"] == (scores <= 0.5).sum()
    assert server.call("/v2/repository/models/watched/unload", {})[0] == 200
    wait_until(lambda: not series_of(server, "watched"), "the series to go")


def test_the_alerts_name_only_metrics_that_the_server_has(server):
    rules = (ROOT / "ops" / "alerts.yaml").read_text()
    named = set(re.findall(r"(?<![\w:])(?:filbert|nv)_\w+", rules))
    assert len(named) >= 6 and named <= set(re.findall(r"^\w+", server.metrics(), re.MULTILINE))


def test_a_matrix_is_counted_alike_with_and_without_python(server):
    rows = np.where(ROWS > 0.9, np.float32(0.1), np.where(ROWS < 0.05, np.nan, ROWS))
    with connect(server) as client:
        scores = np.append(client.predict("matrix", rows), client.infer("matrix", rows)["output__0"]).astype(float)
    total = pytest.approx(scores.sum())
    wait_until(lambda: series_of(server, "matrix")["score_sum", "0"] == total, "the metrics")
    series = series_of(server, "matrix")
    assert [series["missing_cells_total", name] for name in "01234"] == list(2 * ((ROWS > 0.9) | (ROWS < 0.05)).sum(0))
    buckets = {float(key[1]): count for key, count in series.items() if key[0] == "score_bucket"}
    assert len(buckets) > 8 and buckets == {bound: (scores <= bound).sum() for bound in buckets}
