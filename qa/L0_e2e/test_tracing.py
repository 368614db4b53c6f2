"""A pipeline with code of its own, in a server that cannot import that code."""

import json
import urllib.request

import pytest
from numpy.testing import assert_allclose

import filbert
from qa.L0_e2e.client import connect
from qa.L0_e2e.server import HOST, Server
from qa.support.traced import applications, traced_loans

ROWS = applications(60, seed=1)[0]
RECORDS = json.loads(ROWS.to_json(orient="records", date_format="iso", double_precision=15))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    models, (pipeline, sample) = tmp_path_factory.mktemp("models"), traced_loans()
    filbert.add(pipeline, models, name="loans", sample=sample, reasons=2)
    with Server(models, "--json-port", 8003) as running:
        yield running
