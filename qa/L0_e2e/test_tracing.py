"""A pipeline with code of its own, whose texts and dates the server reads."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import filbert
from qa.L0_e2e.client import connect
from qa.L0_e2e.server import Server
from qa.support.traced import applications, traced_loans

pytestmark = pytest.mark.sanitized

ROWS = applications(60, seed=1)[0]
ROWS.loc[0, ["purpose", "tenure"]] = " Stra\N{LATIN SMALL LETTER SHARP S}e", "7 Jahre \N{GRINNING FACE}"
RECORDS = json.loads(ROWS.to_json(orient="records", date_format="iso", double_precision=15))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    models, (pipeline, sample) = tmp_path_factory.mktemp("models"), traced_loans()
    filbert.add(pipeline, models, name="loans", sample=sample, reasons=2)
    with Server(models, "--json-port", 8003) as running:
        yield running


def test_records_and_named_inputs(server):
    expected = traced_loans()[0].predict_proba(ROWS)
    records = np.array([[json.dumps(record).encode()] for record in RECORDS], object)
    with connect(server) as client:
        assert_allclose(client.predict("loans", records, name="records"), expected, atol=1e-6)
    for record, own in list(zip(RECORDS, expected, strict=True))[:8]:
        given = {name: value for name, value in record.items() if value is not None}
        status, answer = server.call("/v2/models/loans/generate", given)
        assert status == 200, answer
        assert_allclose(answer["output__0"], own, atol=1e-6)


def test_a_row_that_the_code_refuses_costs_the_others_nothing(server):
    status, results = server.score("loans", [RECORDS[1], RECORDS[2] | {"first_credit": "soon"}, RECORDS[3]])
    assert status == 200
    assert "'first_credit'" in results[1]["error"] and "traced.py" in results[1]["error"]
    assert_allclose(
        [results[at]["score"] for at in (0, 2)], traced_loans()[0].predict_proba(ROWS.iloc[[1, 3]]), atol=1e-6
    )
    assert {reason["name"] for reason in results[0]["reasons"]} <= {*ROWS.columns}
