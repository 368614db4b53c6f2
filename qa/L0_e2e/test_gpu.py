"""GPU instances of the real server, on a card or else on the stand-ins. `qa.gpu.serving` checks many more answers."""

import json
import os
import signal
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from qa.gpu.cards import SERVER_FLAGS, RealCard, StandInCard
from qa.gpu.stored_requests import Request
from qa.L0_e2e.client import connect
from qa.L0_e2e.server import Server, wait_until
from qa.support.models import ROWS, config_text, trained, write_model

HAS_CARD = os.environ.get("CPU_ONLY") == "0"
TWO_ON_THE_CARD = "instance_group [{kind: KIND_GPU gpus: [0] count: 2}]"
INSIDE = """
import ctypes, os, pathlib, threading, time
folder = pathlib.Path({folder!r})
def run():
    while not (folder / "go").exists():
        time.sleep(0.05)
    exec({code!r}, globals())
if os.readlink("/proc/self/exe").endswith("tritonserver"):
    threading.Thread(target=run, daemon=True).start()
"""
ASK_AS_A_CURRENT_SERVER_DOES = """
from filbert.backend.native import host
del os.environ["FILBERT_ROLL_CALL"]
(instance,) = host._hosts[0]._instances
ask = ctypes.CDLL(os.path.abspath("backends/fil/libtriton_fil.so")).TRITONBACKEND_ModelInstanceReady
ask.restype = ctypes.c_void_p
while not ask(ctypes.c_void_p(instance)):
    (folder / "ready").touch()
    time.sleep(0.05)
(folder / "not ready").touch()
"""
needs_stand_in = pytest.mark.skipif(HAS_CARD, reason="a real card cannot be made to do this safely")


@pytest.fixture(scope="module")
def card(tmp_path_factory):
    return RealCard() if HAS_CARD else StandInCard(tmp_path_factory.mktemp("gpu") / "card")


@pytest.fixture(scope="module")
def server(tmp_path_factory, card):
    root = tmp_path_factory.mktemp("gpu")
    write_model(root / "forest", "multiclass", TWO_ON_THE_CARD, transfer_threshold=2)
    write_model(root / "automatic", "multiclass")
    with Server(root, "--model-control-mode=explicit", "--load-model=*", *SERVER_FLAGS, env=card.environment) as server:
        server.repository = root
        yield server


def check(server, model, count, card=None):
    request = Request({"input__0": ROWS[:count]}, {"output__0": trained("multiclass").predict_proba(ROWS[:count])})
    with connect(server) as client, request.prepared(client, card) as (send, read):
        assert_allclose(read(send(model))["output__0"].ravel(), np.ravel(request.expected["output__0"]), atol=1e-6)


@pytest.mark.parametrize("count", [1, 2, 3, len(ROWS)])
def test_host_rows_on_either_side_of_the_transfer_threshold(server, count):
    assert "forest_0_1: version 1 is <Forest: multiclass" in server.log and "on cpu>" not in server.log
    check(server, "forest", count)


@pytest.mark.in_process
def test_cuda_shared_memory(server, card):
    check(server, "forest", len(ROWS), card)


@contextmanager
def serving_with(code, card, folder):
    """A model under KIND_AUTO. Yields the server, and a function that has its own Python run the code."""
    write_model(folder / "models" / "automatic", "multiclass")
    (folder / "sitecustomize.py").write_text(INSIDE.format(folder=str(folder), code=code))
    environment = card.environment | {"PYTHONPATH": f"{folder}:{card.environment['PYTHONPATH']}"}
    with Server(folder / "models", *SERVER_FLAGS, env=environment) as server:
        assert "on gpu>, using GPU 0" in server.log
        yield server, (folder / "go").touch


@pytest.mark.in_process
@needs_stand_in
def test_a_lone_row_under_kind_auto_takes_no_gil(tmp_path, card):
    hold_the_gil = "libc = ctypes.PyDLL(None); libc.mkdir(os.fsencode(folder / 'held'), 0o700) or libc.sleep(3600)"
    with serving_with(hold_the_gil, card, tmp_path) as (server, run):
        run()
        wait_until((tmp_path / "held").exists, "the GIL to be held")
        status, answer = server.call(
            "/v2/models/automatic/infer",
            {"inputs": [{"name": "input__0", "datatype": "FP32", "shape": [1, 5], "data": ROWS[0].tolist()}]},
        )
        server.stop(signal.SIGKILL)
    assert status == 200
    assert_allclose(answer["outputs"][0]["data"], trained("multiclass").predict_proba(ROWS[:1])[0], atol=1e-6)


@pytest.mark.in_process
@needs_stand_in
def test_compiled_code_alone_answers_from_and_into_cuda_shared_memory(tmp_path, card):
    code = "from filbert.execution.runner import Runner; del Runner.answer; (folder / 'done').touch()"
    with serving_with(code, card, tmp_path) as (server, run):
        run()
        wait_until((tmp_path / "done").exists, "Python to be unable to answer")
        check(server, "automatic", len(ROWS), card)
        check(server, "automatic", len(ROWS))


@pytest.mark.in_process
@needs_stand_in
def test_an_instance_whose_context_is_lost_is_not_ready(tmp_path, card):
    with serving_with(ASK_AS_A_CURRENT_SERVER_DOES, card, tmp_path) as (server, run):
        run()
        wait_until((tmp_path / "ready").exists, "the instance to be ready")
        assert not (tmp_path / "not ready").exists()
        card.lose_context(server.triton().pid)
        wait_until((tmp_path / "not ready").exists, "the instance to say that it is not")


@needs_stand_in
def test_a_lost_context_restarts_the_server_with_the_instances_that_it_had(server, card):
    def load(model, **parameters):
        assert server.call(f"/v2/repository/models/{model}/load", {"parameters": parameters})[0] == 200

    (server.repository / "automatic" / "config.pbtxt").write_text(config_text(TWO_ON_THE_CARD))
    load("automatic")
    write_model(server.repository / "grown", "multiclass")
    load("grown")
    load("grown", config=json.dumps({"backend": "fil", "instance_group": [{"count": 2}]}))
    folder = Path(server.triton().environ()["FILBERT_ROLL_CALL"])
    wait_until(lambda: len(list(folder.glob("*.serving"))) == 6, "the replaced instances to be gone")

    card.lose_context((server.workers()[0] if server.isolate else server.triton()).pid)
    wait_until(lambda: server.has_opened_ports(2), "the restart")
    assert "GPU 0 is lost (cudaErrorIllegalAddress" in server.log and "restarting the server" in server.log
    assert [server.is_ready(model) for model in ("forest", "automatic", "grown")] == [True, True, False]
    check(server, "forest", len(ROWS))
