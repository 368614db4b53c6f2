"""`filbert serve --json-port`, as clients in other languages meet it."""

import gzip
import http.client
import json
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import jsonschema
import lightgbm
import numpy as np
import openapi_spec_validator
import psutil
import pytest
import xgboost
from numpy.testing import assert_allclose
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import FixedThresholdClassifier

import filbert
from filbert.serving.json_port.settings import MAX_BODY_BYTES, MAX_ROWS
from qa.L0_e2e.server import FILBERT, HOST, PATIENCE, Server, wait_until
from qa.support.loans import fit_pipeline, loans, records_of, trained_catboost, trained_pipeline
from qa.support.models import ROWS, TWO_CLASSES, save, tensors, trained, write_model

SAMPLE, WENT_BAD = loans(800)
TABLE = loans(40, seed=1)[0]
RECORDS = records_of(TABLE)
CODED = SAMPLE.drop(columns=["note", "branch", "state"]).astype(dict.fromkeys(["job", "term"], "category"))
WITH_JSON = "--json-port", 8003


@pytest.fixture(scope="module")
def models():
    words = np.where(WENT_BAD, "bad", "good")
    # Six full trees often tie.
    forest = RandomForestClassifier(6, random_state=0).fit(ROWS[:100], TWO_CLASSES[:100])
    return {
        "loans": trained_pipeline(),
        "catboost": trained_catboost(),
        "lightgbm": lightgbm.LGBMClassifier(n_estimators=10, verbose=-1, n_jobs=1).fit(CODED, words),
        "xgboost": xgboost.XGBClassifier(n_estimators=10, enable_categorical=True, n_jobs=1).fit(CODED, WENT_BAD),
        "codes": fit_pipeline(SAMPLE.assign(branch=7), WENT_BAD),
        "forest": forest,
        "strict": FixedThresholdClassifier(trained("forest"), threshold=0.7).fit(ROWS, TWO_CLASSES),
    }


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("json")


@pytest.fixture(scope="module")
def server(root, models):
    options = {
        "loans": {"sample": SAMPLE, "reasons": 3, "ignored_columns": ["trace"], "required_columns": ["loan amount"]},
        "catboost": {"answer": "class", "ignored_columns": "*"},
        "lightgbm": {"shap": True},
        "codes": {"records": False},
        "forest": {"sample": ROWS},
    }
    for name, model in models.items():
        filbert.add(model, root / "models", name=name, **options.get(name, {}))
    filbert.add(trained("multilabel"), root / "models", name="two_targets")
    fil = {"model_type": "xgboost_json"}
    write_model(root / "models/fil", "regressor", tensors([5], [1], 16), **fil)
    write_model(root / "models/fil_threshold", "binary", tensors([5], [1]), threshold=0.8, is_classifier="true", **fil)
    write_model(root / "models/fil_unbatched", "multiclass", tensors([5], [3], 0), **fil)
    write_model(root / "models/fil_open", "binary", tensors([-1, -1], [-1, 1], 0), **fil)
    write_model(root / "models/fil_cached", "binary", tensors([5], [1]) + "response_cache { enable: true }", **fil)
    flags = "--model-control-mode=explicit", "--load-model=*", "--cache-config=local,size=1000000"
    with Server(root / "models", *WITH_JSON, *flags, "--shadow", "live", "next", root / "shadow.jsonl") as server:
        assert server.is_ready(), server.log
        yield server
        assert "Traceback" not in server.log


def scored(server, name, rows):
    """Each request and answer is also held to the model's published schema."""
    status, answer = server.score(name, rows)
    assert status == 200, answer
    document = server.call(f"/score/{name}/openapi.json", port=server.json_port)[1]
    operation = document["paths"][f"/score/{name}"]["post"]
    for value, part in (rows, operation["requestBody"]), (answer, operation["responses"]["200"]):
        schema = part["content"]["application/json"]["schema"] | {"components": document["components"]}
        fault = jsonschema.exceptions.best_match(jsonschema.Draft202012Validator(schema).iter_errors(value))
        assert fault is None, [each.message for each in (fault, *fault.context)]
    return answer


def about(value):
    """A sum's last bits depend on the batch that its row came in."""
    if isinstance(value, dict):
        return {key: about(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(about, value))
    return pytest.approx(value, abs=1e-6) if isinstance(value, float) else value


def column(results, key):
    return [result[key] for result in results]


def load(server, name):
    assert server.call(f"/v2/repository/models/{name}/load", {})[0] == 200, server.log


def test_an_array_and_one_object_get_the_trained_objects_answers(server, models):
    results, reasons = scored(server, "loans", RECORDS), filbert.load(models["loans"], "numpy").reasons(TABLE, 3)
    assert any(None in record.values() for record in RECORDS) and any(record["owner"] is True for record in RECORDS)
    assert_allclose(column(results, "score"), models["loans"].predict_proba(TABLE), atol=1e-6)
    assert column(results, "label") == models["loans"].predict(TABLE).tolist()
    for own, names, values in zip(column(results, "reasons"), reasons.names, reasons.values, strict=True):
        assert column(own, "name") == [name for name in names if name]
        assert_allclose(column(own, "value"), values[: len(own)], atol=1e-5)
    nested = RECORDS[0] | {"trace": {"spans": [{"id": 2**70}, None], "sampled": True}}
    assert scored(server, "loans", nested) == about(results[0]) and results[0]["version"] == 1
    assert scored(server, "loans", []) == []


@pytest.mark.in_process
@pytest.mark.parametrize("name", ["catboost", "lightgbm", "xgboost", "codes"])
def test_columns_go_by_name_whatever_the_models_input(server, models, name):
    tables = {"catboost": TABLE.drop(columns="note"), "codes": TABLE.assign(branch=7, job=["poet", *TABLE.job[1:]])}
    table = tables.get(name, TABLE[CODED.columns].assign(job=[None, *TABLE.job[1:]]).astype(CODED.dtypes))
    results = scored(server, name, records_of(table[table.columns[::-1]]))
    assert column(results, "label") == models[name].predict(table).tolist()
    expected = models[name].predict(table)[:, None] if name == "catboost" else models[name].predict_proba(table)
    assert_allclose(column(results, "score"), expected, atol=1e-6)


@pytest.mark.parametrize("name", ["forest", "strict", "two_targets"])
def test_labels_are_the_models_own_even_in_a_tie(server, models, name):
    model = models.get(name, trained("multilabel"))
    assert name != "forest" or (model.predict_proba(ROWS) == 0.5).any()
    assert column(scored(server, name, ROWS.tolist()), "label") == model.predict(ROWS).tolist()
    tensor = {"name": "input__0", "datatype": "FP32", "shape": [1, 5], "data": ROWS[0].tolist()}
    assert len(server.call(f"/v2/models/{name}/infer", {"inputs": [tensor]})[1]["outputs"]) == 1


def test_fil_repositories(server):
    rows = np.where(ROWS[:40] > 1.5, np.nan, ROWS[:40])
    arrays = [[None if cell != cell else cell for cell in row] for row in rows.tolist()]
    bad = trained("binary").predict_proba(rows)[:, 1]
    expected = {
        "fil": (trained("regressor").predict(rows), [None] * 40),
        "fil_threshold": (bad > 0.8, bad > 0.8),
        "fil_unbatched": (trained("multiclass").predict_proba(rows), trained("multiclass").predict(rows)),
        "fil_open": (bad, bad > 0.5),
        "fil_cached": (bad, [None] * 40),
    }
    for name, (scores, labels) in expected.items():
        results = scored(server, name, arrays)
        assert_allclose(column(results, "score"), scores, atol=1e-6)
        assert column(results, "label") == list(labels) and column(results, "reasons") == [[]] * 40
        assert scored(server, name, dict(zip("01234", arrays[0], strict=True))) == about(results[0])


BAD_ROWS = {
    b'{"loan amount": "a lot"}': "'loan amount' holds text",
    b'{"loan amount": 1, "state": {"code": "CA"}}': "'state' holds the dict",
    b'{"loan amount": [1]}': "'loan amount' holds the list",
    b'{"loan amount": 1, "state": "Mars", "term": 36}': "'state' holds 'Mars'",
    b'{"loan amount": 1, "incme": 2}': "did you mean 'income'",
    b'{"loan amount": null, "income": 2}': "no value for 'loan amount'",
    b'{"loan amount": 1, "loan amount": 2}': "twice",
    b'{"job": "Qu\xe9bec"}': "not JSON",
    b'{"income": 1%s}' % (b"0" * 5000): "not JSON",
    b'{"trace": %s}' % (b"[" * 50 + b"]" * 50): "nested",
    b"null": "expected one JSON object",
    b"[1, 2]": "expected one JSON object",
}


def test_a_bad_row_costs_the_others_nothing_and_is_counted_once(server):
    def counted():
        return [server.metric(f"filbert_{name}_total", "loans") for name in ("rows", "refused_requests")]

    good = server.score("loans", RECORDS)[1]
    assert "error" in server.score("loans", {})[1]
    wait_until(lambda: counted()[1], "the metrics")
    before = counted()
    rows = [json.dumps(record).encode() for record in RECORDS * 10]
    for place, row in enumerate(BAD_ROWS):
        rows.insert(31 * place, row)
    status, results = server.score("loans", b"[%s]" % b",".join(rows))
    assert status == 200 and [result for result in results if "error" not in result] == about(good * 10)
    for place, message in enumerate(BAD_ROWS.values()):
        assert message in results[31 * place]["error"] and not results[31 * place]["error"].startswith("row ")
    expected = [before[0] + 400, before[1] + len(BAD_ROWS)]
    wait_until(lambda: all(np.greater_equal(counted(), expected)), "the metrics")
    assert counted() == expected
    assert server.score("loans", rows[0]) == (400, results[0])


@pytest.mark.in_process
def test_bad_rows_for_a_matrix(server):
    record = records_of(TABLE[CODED.columns])[0]
    faults = {"income": "a lot", "job": "poet", "term": "36", "owner": {}}
    rows = [record, *({**record, name: value} for name, value in faults.items()), {"incme": 1}, [1, 2], "text", record]
    first, *errors, last = server.score("xgboost", rows)[1]
    assert [first, last] == [about(server.score("xgboost", record)[1])] * 2
    for result, words in zip(errors, [*faults, "did you mean 'income'", "5 numbers", "one JSON object"], strict=True):
        assert words in result["error"]
    # Only the server knows that this column has categories, and it names no row.
    results = server.score("codes", [RECORDS[0] | {"branch": 7, "term": term} for term in (36, 60, 48, 36)])[1]
    assert ["'term'" in result.get("error", "") for result in results] == [False, False, True, False]


@pytest.mark.in_process
def test_an_older_version_never_answers_what_the_newest_refuses(server, root, models):
    for unseen in "missing", "error":
        version = filbert.add(models["codes"], root / "models", name="both", records=False, unseen=unseen)
    with (version.parent / "config.pbtxt").open("a") as config:
        config.write("version_policy { all {} }")
    load(server, "both")
    rows = [RECORDS[0] | {"branch": 7, "term": term} for term in (36, 48)]
    assert column(server.score("both/versions/1", rows)[1], "version") == [1, 1]
    known, unseen = server.score("both", rows)[1]
    assert known["version"] == 2 and "'term'" in unseen["error"]


@pytest.mark.in_process
@pytest.mark.parametrize(
    ("path", "body", "status", "message"),
    [
        ("/score/absent", b"{}", 404, "not serving 'absent'"),
        ("/score/absent", b"[]", 404, "not serving 'absent'"),
        ("/score/loans/versions/9", b"{}", 404, "version 9"),
        ("/score/..%2F..%2Frepository%2Findex", b"{}", 404, "no such route"),
        ("/v2/models/loans/infer", b"{}", 404, "expected POST /score/NAME"),
        ("/score/loans", None, 405, "expected POST"),
        ("/score/loans", b"", 400, "not JSON"),
        ("/score/loans", b"income=3", 400, "not JSON"),
        ("/score/loans", b'[{"income": 3}', 400, "not JSON"),
        ("/score/loans", b'[{"income": 3},]', 400, "from row 1"),
        ("/score/loans", b"[{}] [{}]", 400, "not JSON"),
        pytest.param("/score/loans", b"[" * 100_000, 400, "not JSON", id="deep"),
        pytest.param("/score/loans", b"[%s0]" % (b"0," * MAX_ROWS), 413, "100,000 rows", id="rows"),
        pytest.param("/score/loans", b" " * (MAX_BODY_BYTES + 1), 413, "16,777,216 bytes", id="bytes"),
    ],
)
def test_what_fails_a_whole_request(server, path, body, status, message):
    found, answer = server.call(path, body, server.json_port)
    assert found == status and message in answer["error"]


@pytest.mark.in_process
def test_bodies_as_http_libraries_send_them(server):
    def post(body, **headers):
        with closing(http.client.HTTPConnection(HOST, server.json_port, timeout=PATIENCE)) as connection:
            headers = {name.replace("_", "-"): value for name, value in headers.items()}
            connection.request("POST", "/score/loans", body, headers)
            return (response := connection.getresponse()).status, json.load(response)

    expected, body = about(server.score("loans", RECORDS)), json.dumps(RECORDS, ensure_ascii=False, indent=2).encode()
    # Java's HttpClient offers HTTP/2 in this way.
    assert post(body, Connection="Upgrade, HTTP2-Settings", Upgrade="h2c", HTTP2_Settings="AAEAAEAA") == expected
    assert post(iter([body[:99], body[99:]]), Content_Type="application/json; charset=UTF-8") == expected
    assert post(b"\xef\xbb\xbf\r\n" + body + b"\r\n", Expect="100-continue") == expected
    assert post(gzip.compress(body), Content_Encoding="gzip") == expected
    assert post(body.replace(b"null", b"NaN")) == expected
    spaces = b" " * (MAX_BODY_BYTES + 1)
    assert post(iter([spaces]))[0] == post(gzip.compress(spaces, 1), Content_Encoding="gzip")[0] == 413


@pytest.mark.in_process
def test_the_openapi_document(server):
    document = server.call("/openapi.json", port=server.json_port)[1]
    openapi_spec_validator.validate(document)
    assert {"/score/loans", "/score/fil"} < document["paths"].keys()
    row = document["components"]["schemas"]["loans_Row"]
    assert (row["required"], row["additionalProperties"]) == (["loan amount"], False)
    assert row["properties"]["state"] == {"type": ["string", "null"], "enum": ["CA", "NY", "Québec", None]}
    assert row["properties"]["loan amount"] == {"type": ["number"]} and "nurse" in row["properties"]["job"]["examples"]


def test_shadow_rollout_and_rollback_lose_no_request(server, root, models):
    def keep_asking():
        answers = []
        while not is_over or not answers:
            answers.append(server.score("live", RECORDS[0]))
        return answers

    candidate, is_over = fit_pipeline(*loans(300, seed=4), n_estimators=5), False
    expected = {1: models["loans"].predict_proba(TABLE), 2: candidate.predict_proba(TABLE)}
    filbert.add(models["loans"], root / "models", name="live")
    load(server, "live")
    alone = about(server.score("live", RECORDS))
    filbert.add(candidate, root / "models", name="next", required_columns=["income"])
    load(server, "next")
    assert server.call("/score/live", RECORDS, server.json_port, {"X-Request-Id": 'r"1'}) == alone
    log = root / "shadow.jsonl"
    wait_until(lambda: log.read_text().count("\n") == len(RECORDS), "the shadow's answers")
    for row, line in enumerate(map(json.loads, log.read_text().splitlines())):
        assert (line["request"], line["row"], line["served"]) == ('r"1', row, alone[1][row])
        if RECORDS[row]["income"] is None:
            assert "no value for 'income'" in line["candidate"]["error"]
        else:
            assert_allclose(line["candidate"]["score"], expected[2][row], atol=1e-6)
    assert server.call("/v2/repository/models/next/unload", {})[0] == 200

    with ThreadPoolExecutor() as pool:
        asking = pool.submit(keep_asking)
        try:
            filbert.add(candidate, root / "models", name="live")
            load(server, "live")
            assert server.score("live", RECORDS[0])[1]["version"] == 2
            subprocess.run([*FILBERT, "rollback", root / "models", "--name", "live"], check=True)
            load(server, "live")
            wait_until(lambda: server.score("live", RECORDS[0])[1]["version"] == 1, "the rollback")
            with (root / "models/live/config.pbtxt").open("a") as config:
                config.write('output [{ name: "reason_names" }, { name: "reason_values" }]')
            load(server, "live")
            assert server.score("live", RECORDS[0])[1]["reasons"]
        finally:
            is_over = True
    for status, answer in asking.result():
        assert status == 200, answer
        assert_allclose(answer["score"], expected[answer["version"]][0], atol=1e-6)


def test_drift_reaches_the_metrics_page(server):
    def total(name):
        lines = (line for line in server.metrics().splitlines() if line.startswith(f"filbert_drift_{name}"))
        return sum(float(line.split()[-1]) for line in lines if 'column="loan amount"' in line)

    server.score("loans", RECORDS)
    wait_until(lambda: total("cells_total") == server.metric("filbert_rows_total", "loans") > 0, "the metrics")
    assert total("baseline_share") == pytest.approx(1)


def json_workers(server):
    children = psutil.Process(server.process.pid).children()
    return [child for child in children if "json_port" in " ".join(child.cmdline())]


def listens(port, host=HOST):
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0


@pytest.mark.in_process
def test_it_follows_the_host_and_lives_and_stops_with_the_server(tmp_path):
    def is_answering():
        return server.score("forest", [ROWS[0].tolist()])[0] == 200

    write_model(tmp_path / "forest", "regressor")
    write_model(tmp_path / "patient", "regressor", "dynamic_batching { max_queue_delay_microseconds: 1000000 }")
    server = Server(tmp_path, *WITH_JSON, "--host=127.0.0.2", f"--exit-timeout-secs={PATIENCE}", "--json-workers=2")
    server.host = "127.0.0.2"
    with server, ThreadPoolExecutor() as pool:
        assert is_answering()
        listening = [each.laddr for each in json_workers(server)[0].net_connections() if each.status == "LISTEN"]
        assert listening == [(server.host, server.json_port)]
        triton = server.triton()
        json_workers(server)[0].kill()
        wait_until(lambda: "starting another" in server.log and len(json_workers(server)) == 2, "another worker")
        assert server.triton() == triton and is_answering()
        triton.kill()
        wait_until(lambda: server.has_opened_ports(2), "the restart")
        assert is_answering()
        # So many rows take a second round of requests, which comes after the signal.
        answer = pool.submit(server.score, "patient", [[1] * 5] * 2100)
        wait_until(lambda: answer.done() or server.metric("nv_inference_pending_request_count", "patient"), "a queue")
        workers = json_workers(server)
        assert (
            server.stop() == 0
            and not any(map(psutil.Process.is_running, workers))
            and not listens(server.json_port, server.host)
        )
        assert answer.result()[0] == 200 and len(column(answer.result()[1], "score")) == 2100


@pytest.mark.in_process
def test_with_no_http_endpoint_and_a_restricted_api_and_a_supervisor_that_is_killed(tmp_path):
    class WithoutHttp(Server):
        def _has_started(self):
            return self.has_opened_ports()

    save(trained("binary"), tmp_path / "forest.fil" / "1")
    flags = "--allow-http=false", "--http-restricted-api=inference,metadata:key=a=b"
    with WithoutHttp(tmp_path, *WITH_JSON, *flags) as server:
        for path, body in ("/score/forest.fil", [ROWS[0].tolist()]), ("/openapi.json", None):
            statuses = [server.call(path, body, server.json_port, {"key": key})[0] for key in ("a", "a=b")]
            assert statuses == [403, 200]
        server.stop(signal.SIGKILL)
        wait_until(lambda: not listens(server.json_port), "the port to close")
