"""The example repository answers as its training libraries do."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from tritonclient.utils import InferenceServerException, np_to_triton_dtype, shared_memory

from qa.examples import EXAMPLES, RECORD_EXAMPLES, load_estimator, load_example
from qa.examples.raw_columns import make_loans
from qa.L0_e2e.client import PROTOCOLS, connect
from qa.L0_e2e.server import HOST, wait_until
from qa.support.loans import records_of

every_example = pytest.mark.parametrize("name", EXAMPLES)
both_protocols = pytest.mark.parametrize("protocol", PROTOCOLS)
example = cache(load_example)
COMPLETED = "minimal"
"""The one example whose config is not FIL's. Its model compares doubles."""


def draw_rows(name, count, seed):
    """Training values, each column drawn on its own so that rows are new. scikit-learn and the rest all take NaN."""
    random, known = np.random.default_rng(seed), example(name).rows
    rows = np.take_along_axis(known, random.integers(len(known), size=(count, known.shape[1])), axis=0)
    rows[random.random(rows.shape) < 0.03] = np.nan
    return rows.astype(np.float64 if name == COMPLETED else np.float32)


def expected_of(name, rows):
    """FIL drops an axis of length 1."""
    return {
        output: values[:, 0] if values.shape[1:] == (1,) and name != COMPLETED else values
        for output, values in example(name).expected(rows).items()
    }


def assert_right(name, rows, answers):
    expected = expected_of(name, rows)
    assert answers.keys() == expected.keys()
    for output, values in expected.items():
        assert (answers[output].dtype, answers[output].shape) == (rows.dtype, values.shape)
        assert_allclose(answers[output], values, rtol=1e-5, atol=1e-5)


@every_example
@both_protocols
@given(seed=st.integers(0, 2**32), odd=st.lists(st.floats(-1e6, 1e6, width=32) | st.just(np.nan), max_size=6))
def test_single_rows(example_server, name, protocol, seed, odd):
    row = draw_rows(name, 1, seed)
    row[0, np.random.default_rng(seed).permutation(row.shape[1])[: len(odd)]] = odd
    with connect(example_server, protocol) as client:
        assert_right(name, row, client.infer(name, row))


@every_example
def test_the_largest_batch_and_one_row_more(example_server, name):
    largest = example_server.call(f"/v2/models/{name}/config")[1]["max_batch_size"]
    assert largest == (example(name).max_batch_size or 65536)
    pool = draw_rows(name, 512, 0)
    order = np.random.default_rng(0).integers(len(pool), size=largest + 1)
    expected = expected_of(name, pool)
    for protocol in PROTOCOLS:
        with connect(example_server, protocol) as client:
            with pytest.raises(InferenceServerException, match=f"batch-size must be <= {largest}"):
                client.infer(name, pool[order])
            answers = client.infer(name, pool[order[1:]])
        for output, values in expected.items():
            assert_allclose(answers[output], values[order[1:]], rtol=1e-5, atol=1e-5)


@both_protocols
@given(requests=st.lists(st.tuples(st.sampled_from(list(EXAMPLES)), st.integers(1, 70)), min_size=8, max_size=16))
def test_concurrent_ragged_requests(example_server, protocol, requests):
    def send(name, rows):
        with connect(example_server, protocol) as client:
            return client.infer(name, rows)

    sent = [(name, draw_rows(name, count, seed)) for seed, (name, count) in enumerate(requests)]
    with ThreadPoolExecutor(8) as pool:
        futures = [pool.submit(send, *request) for request in sent]
    for request, future in zip(sent, futures, strict=True):
        assert_right(*request, future.result())


@contextmanager
def shared_region(client, name, size):
    def unregister():
        # Triton lets go of a region a moment after it has answered.
        with suppress(InferenceServerException):
            client.triton.unregister_system_shared_memory(name)
            return True

    key = f"/filbert-e2e-{os.getpid()}-{name}"
    region = shared_memory.create_shared_memory_region(name, key, size)
    client.triton.register_system_shared_memory(name, key, size)
    try:
        yield region
    finally:
        shared_memory.destroy_shared_memory_region(region)
        wait_until(unregister, "the region to be free")


@every_example
@both_protocols
def test_system_shared_memory(example_server, name, protocol):
    rows = draw_rows(name, 100, 1)
    expected = expected_of(name, rows)["output__0"].astype(rows.dtype)
    with (
        connect(example_server, protocol) as client,
        shared_region(client, "rows", rows.nbytes) as rows_region,
        shared_region(client, "answers", expected.nbytes) as answers_region,
    ):
        shared_memory.set_shared_memory_region(rows_region, [rows])
        given = client.api.InferInput("input__0", list(rows.shape), np_to_triton_dtype(rows.dtype))
        given.set_shared_memory("rows", rows.nbytes)
        wanted = client.api.InferRequestedOutput("output__0")
        wanted.set_shared_memory("answers", expected.nbytes)
        client.triton.infer(name, [given], outputs=[wanted])
        answers = shared_memory.get_contents_as_numpy(answers_region, rows.dtype, expected.shape).copy()
    assert_allclose(answers, expected, rtol=1e-5, atol=1e-5)


def test_plain_json(example_server):
    rows = example("regression").rows[:2]
    body = {"inputs": [{"name": "input__0", "shape": rows.shape, "datatype": "FP32", "data": rows.tolist()}]}
    (output,) = example_server.call("/v2/models/regression/infer", body)[1]["outputs"]
    assert_right("regression", rows, {output["name"]: np.float32(output["data"]).reshape(output["shape"])})


@pytest.mark.parametrize("name", RECORD_EXAMPLES)
@both_protocols
def test_records_with_gaps_and_unseen_categories(example_server, name, protocol):
    rows = make_loans(500, seed=1)[0]
    rows.loc[::7, "job"] = "astronaut"
    records = np.array([[json.dumps(record).encode()] for record in records_of(rows)], object)
    with connect(example_server, protocol) as client:
        answers = client.infer(name, records, name="records")
    assert_allclose(answers["output__0"], load_estimator(name).predict_proba(rows), atol=1e-6)
    assert set(answers["reason_names"].flat) == {b"", b"income", b"state", b"job"}
    assert ((answers["reason_values"] > 0) == (answers["reason_names"] != b"")).all()


def test_only_loopback_is_listened_on(example_server):
    family = psutil.Process(example_server.process.pid).children(recursive=True)
    sockets = [socket for process in family for socket in process.net_connections() if socket.status == "LISTEN"]
    assert {(socket.laddr.ip.removeprefix("::ffff:"), socket.laddr.port) for socket in sockets} == {
        (HOST, port) for port in (example_server.http_port, example_server.grpc_port, example_server.metrics_port)
    }
