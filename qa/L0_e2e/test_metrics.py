"""What the metrics count, and what becomes of their series, through the real server."""

import os
import re
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.grpc as grpc
from tritonclient.utils import InferenceServerException, shared_memory

from qa.L0_e2e.client import as_inputs, connect
from qa.L0_e2e.server import Server, wait_until
from qa.L0_e2e.test_restarts import write_ensemble
from qa.support.models import ROWS, tensors, write_model

pytestmark = pytest.mark.sanitized

WARM_UP = 'inputs {{ key: "input__0" value {{ data_type: TYPE_FP32 dims: [5] {} }} }}'
WARM_UPS = f"""
    model_warmup {{ name: "zeros" batch_size: 4 count: 3 {WARM_UP.format("zero_data: true")} }}
    model_warmup {{ name: "skipped" batch_size: 0 {WARM_UP.format("zero_data: true")} }}
    model_warmup {{ name: "once" batch_size: 1 {WARM_UP.format("zero_data: true")} }}
"""
# Triton drops what is cancelled in its queue, and a client cannot time its call to come later. So this is preloaded.
CANCELLING = """
#include <stdbool.h>
#include <string.h>
void *TRITONBACKEND_RequestId(void *request, const char **id);
void *TRITONBACKEND_RequestIsCancelled(void *request, bool *is_cancelled) {
  const char *id;
  void *error = TRITONBACKEND_RequestId(request, &id);
  *is_cancelled = !error && !strcmp(id, "cancelled");
  return error;
}
"""
TWO_INSTANCES = "instance_group { count: 2 kind: KIND_CPU }"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("namespaces")


@pytest.fixture(scope="module")
def server(root):
    write_model(root / "a/warmed", "regressor", tensors([5], [1]) + WARM_UPS + TWO_INSTANCES)
    write_model(root / "a/any_width", "regressor", tensors([-1], [1]))
    waits = "dynamic_batching { preferred_batch_size: [10] max_queue_delay_microseconds: 300000000 }"
    write_model(root / "a/patient", "regressor", tensors([5], [1]) + waits + 'output { name: "treeshap_output" }')
    for namespace in "ab":
        write_model(root / namespace / "twin", "regressor", tensors([5], [1]))
        write_ensemble(root / namespace / f"to_{namespace}", "twin")
    flags = ["--model-namespacing=true", "--model-control-mode=explicit", "--load-model=*", "--allow-client-shm=true"]
    subprocess.run(
        ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", root / "cancelling.so"], input=CANCELLING.encode(), check=True
    )
    with Server(root / "a", root / "b", *flags, env=os.environ | {"LD_PRELOAD": str(root / "cancelling.so")}) as server:
        assert server.is_ready(), server.log
        yield server


def counted(server, model, at_least):
    """Rows, scores and refusals, once the scores have reached the page."""
    wait_until(lambda: server.metric("filbert_score_count", model) >= at_least, "the metrics")
    names = "rows_total", "score_count", "refused_requests_total"
    return [server.metric(f"filbert_{name}", model) for name in names]


def test_every_counter_is_named_as_one(server):
    kinds = dict(re.findall(r"^# TYPE (filbert_\w+) (\w+)", server.metrics(), re.MULTILINE))
    assert {"filbert_rows_total", "filbert_score_bucket", "filbert_score_count"} <= kinds.keys()
    assert all(name.endswith("_total") == (kind == "counter") for name, kind in kinds.items())


def test_warm_ups_are_not_counted_and_series_outlast_a_reload_and_a_lost_instance(server, root):
    def load(before, after):
        file = root / "a/warmed/config.pbtxt"
        file.write_text(file.read_text().replace(before, after))
        assert server.call("/v2/repository/models/warmed/load", {})[0] == 200

    def ask_and_count(expected):
        with connect(server) as client:
            for _ in range(4):
                client.predict("warmed", ROWS[:25])
        assert counted(server, "warmed", expected) == [expected, expected, 0]

    ask_and_count(100)
    n_workers = len(server.workers())
    load("max_batch_size: 64", "max_batch_size: 32")
    wait_until(lambda: len(server.workers()) == n_workers, "the old instances to go")
    ask_and_count(200)
    load("count: 2", "count: 1")
    wait_until(lambda: len(server.workers()) == n_workers - server.isolate, "an instance to go")
    ask_and_count(300)
    assert server.call("/v2/repository/models/warmed/unload", {})[0] == 200
    wait_until(lambda: not re.search(r'filbert_.*model="warmed"', server.metrics()), "the series to go")
    assert "restarting" not in server.log


def test_refusals_are_counted_and_their_rows_are_not(server):
    with connect(server) as client:
        for _ in range(2):
            with pytest.raises(InferenceServerException, match="has shape"):
                client.predict("any_width", ROWS[:9, :4])
        client.predict("any_width", ROWS[:3])
    assert counted(server, "any_width", 3) == [3, 3, 2]


@pytest.mark.in_process
def test_an_answer_that_does_not_fit_the_clients_memory_is_a_refusal(server):
    before = counted(server, "any_width", 0)
    region = shared_memory.create_shared_memory_region("small", key := f"/filbert_{uuid.uuid4().hex}", 4)
    try:
        with connect(server) as client:
            client.triton.register_system_shared_memory("small", key, 4)
            (wanted := grpc.InferRequestedOutput("output__0")).set_shared_memory("small", 4)
            with pytest.raises(InferenceServerException, match="shared memory size"):
                client.triton.infer("any_width", as_inputs(grpc, {"input__0": ROWS[:9]}), outputs=[wanted])
            client.predict("any_width", ROWS[:1])
    finally:
        shared_memory.destroy_shared_memory_region(region)
    assert counted(server, "any_width", before[0] + 1) == [each + 1 for each in before]


@pytest.mark.in_process
@pytest.mark.parametrize("outputs", [["output__0"], ["output__0", "treeshap_output"]], ids=["plain", "in Python"])
def test_a_cancelled_request_is_not_counted_and_its_batch_is(server, outputs):
    def send(rows, request_id):
        wanted = list(map(grpc.InferRequestedOutput, outputs))
        with connect(server) as client:
            client.triton.infer("patient", as_inputs(grpc, {"input__0": rows}), outputs=wanted, request_id=request_id)

    before = counted(server, "patient", 0)[0]
    with ThreadPoolExecutor() as pool:
        list(pool.map(send, [ROWS[:7] * np.nan, ROWS[:3]], ["cancelled", "wanted"]))
    assert counted(server, "patient", before + 3) == [before + 3, before + 3, 0]
    assert server.metric("filbert_missing_cells_total", "patient") == 0


def test_namespaces_have_series_of_their_own_with_tritons_label(server, root):
    def by_namespace(name):
        found = re.findall(rf'^{name}{{model="twin",namespace="(.*?)".* (.+)$', server.metrics(), re.MULTILINE)
        return {namespace: float(value) for namespace, value in found}

    with connect(server) as client:
        client.predict("to_a", ROWS[:2])
        client.predict("to_b", ROWS[:5])
    counted(server, "twin", 7)
    assert by_namespace("filbert_rows_total") == by_namespace("nv_inference_count") == {f"{root}/a": 2, f"{root}/b": 5}
