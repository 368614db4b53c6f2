"""`filbert serve` and `filbert install-backend` as commands."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import venv
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from numpy.testing import assert_allclose

from filbert.serving.installation import find_installation
from qa.examples import ROOT
from qa.L0_e2e.client import PROTOCOLS, connect
from qa.L0_e2e.server import FILBERT, HOST, PATIENCE, Server, free_ports, wait_until
from qa.support.models import ROWS, config_text, save, tensors, trained, write_model


def run_serve(*words):
    ports = [f"--{name}-port={port}" for name, port in zip(("http", "grpc", "metrics"), free_ports(3), strict=True)]
    return subprocess.run(
        [*FILBERT, "serve", *ports, *map(str, words)], capture_output=True, text=True, timeout=PATIENCE
    )


@pytest.mark.in_process
def test_a_port_in_use_gets_one_line(tmp_path):
    with socket.create_server((HOST, 0)) as taken:
        result = run_serve(tmp_path, "--grpc-port", taken.getsockname()[1])
    (line,) = result.stderr.splitlines()
    assert (result.returncode, "address already in use" in line) == (1, True)


@pytest.mark.in_process
def test_tritons_own_flags_reach_it(tmp_path):
    write_model(tmp_path / "no_such_card", "binary", tensors([5], [1]) + "instance_group [{kind: KIND_GPU gpus: [99]}]")
    result = run_serve(tmp_path, "--exit-on-error=true")
    assert result.returncode == 1
    assert "no_such_card_0" in result.stderr
    assert result.stderr.splitlines()[-1] == "filbert: Triton exited with status 1; its log says why"


@pytest.mark.in_process
def test_a_flag_that_the_server_lacks_gets_one_line(tmp_path):
    result = run_serve(tmp_path, "--flag-of-the-future=1")
    (line,) = result.stderr.splitlines()
    assert (result.returncode, "--flag-of-the-future is not a flag" in line) == (1, True)


OTHER_MODEL = """
import numpy, only_on_the_system

class TritonPythonModel:
    def execute(self, requests):
        return []
"""


def nvidias_layout(root):
    """A server outside filbert's environment, a system Python with packages of its own, and DALI on PYTHONPATH."""
    ours, backends, program = find_installation(), root / "opt" / "backends", root / "opt" / "bin" / "tritonserver"
    program.parent.mkdir(parents=True)
    shutil.copy(ours.program, program)
    shutil.copytree(ours.backends / "python", backends / "python")
    if ours.stub is not None:
        shutil.copy(ours.stub, backends / "python")
    (backends / "fil").mkdir()
    (backends / "fil" / "libtriton_fil.so").write_text("NVIDIA's library, which must not be opened")
    venv.create(root / "system", symlinks=True)
    (packages,) = (root / "system").glob("lib/*/site-packages")
    (packages / "only_on_the_system.py").touch()
    for folder in (packages, root / "dali"):
        (folder / "numpy").mkdir(parents=True)
        (folder / "numpy" / "__init__.py").write_text(
            "__version__ = '1.26.4'\ndef __getattr__(name): return 'not the NumPy that filbert needs'"
        )
    environment = ours.environment() | {"PATH": f"{root}/system/bin:/usr/bin:/bin", "PYTHONPATH": str(root / "dali")}
    environment["LD_LIBRARY_PATH"] = f"{environment.get('LD_LIBRARY_PATH', '')}:{ours.program.parent.parent / 'lib'}"
    return program, backends, environment


@pytest.mark.parametrize("installed", [False, True])
def test_a_server_laid_out_as_in_nvidias_image(tmp_path, installed):
    """Under `serve`, or after `install-backend` and on its own, with no environment activated."""
    program, backends, environment = nvidias_layout(tmp_path)
    write_model(tmp_path / "models" / "forest", "regressor", tensors([5], [1], 512))
    (other := tmp_path / "models" / "other" / "1").mkdir(parents=True)
    (other / "model.py").write_text(OTHER_MODEL)
    (other.parent / "config.pbtxt").write_text('backend: "python"' + tensors([5], [1]))

    if installed:
        choices = ["--replace", "--like-fil", *["--isolate"] * Server.isolate]
        subprocess.run([*FILBERT, "install-backend", backends, *choices], check=True, env=environment)
        loopback = [f"--{service}-address={HOST}" for service in ("http", "grpc", "metrics")]
        flags = [f"--backend-directory={backends}", *loopback]
        command = ["sh", "-c", 'shift; exec "$0" --model-repository "$@"', program]
    else:
        # The images' own wrapper, beside a link to this environment.
        (tmp_path / "wrappers").mkdir()
        (tmp_path / "bin").mkdir()
        (tmp_path / "bin" / "python").write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
        (tmp_path / "bin" / "python").chmod(0o755)
        flags, command = (
            ["--tritonserver", program, "--like-fil"],
            [shutil.copy(ROOT / "ops/filbert", tmp_path / "wrappers")],
        )
    isolate = Server.isolate and not installed
    with Server(tmp_path / "models", *flags, command=command, env=environment, isolate=isolate) as server:
        assert len(server.workers()) == 1 + Server.isolate
        with connect(server) as client:
            assert_allclose(client.predict("forest", ROWS), trained("regressor").predict(ROWS), atol=1e-6)
            assert client.predict("forest", ROWS).shape == (len(ROWS),)
        assert server.is_ready("other"), server.log
        assert server.stop(signal.SIGINT) == 0
        assert "successfully unloaded 'forest'" in server.log


@pytest.mark.in_process
@pytest.mark.parametrize(("host", "address"), [("localhost", HOST), ("::1", "::1")])
def test_a_command_line_written_for_vertex_ai_and_every_endpoint_on_the_host(tmp_path, host, address):
    if address == "::1" and not any(each.address == "::1" for each in psutil.net_if_addrs()["lo"]):
        pytest.skip("this machine has no IPv6")
    write_model(tmp_path / "forest", "regressor", tensors([5], [1]))
    vertex, sagemaker = free_ports(2)
    routes = {"AIP_HEALTH_ROUTE": "/health", "AIP_PREDICT_ROUTE": "/predict"}
    variables = {"AIP_MODE": "PREDICTION", "AIP_HTTP_PORT": str(vertex), "AIP_STORAGE_URI": str(tmp_path), **routes}
    variables["SAGEMAKER_TRITON_DEFAULT_MODEL_NAME"] = "forest"
    request = {"inputs": [{"name": "input__0", "datatype": "FP32", "shape": [1, 5], "data": ROWS[0].tolist()}]}
    # The shell drops the repository that `Server` names.
    command = ["sh", "-c", 'shift 2; exec "$0" -m filbert serve "$@"', sys.executable]
    flags = ["--allow-ht=true", "--allow-grpc=1", "--exit-on=true", "--allow-sage=on", f"--sagemaker-port={sagemaker}"]
    server = Server(tmp_path, f"--host={host}", *flags, command=command, env=os.environ | variables)
    server.host = address
    with server:
        ports = {vertex, sagemaker, server.http_port, server.grpc_port, server.metrics_port}
        listening = [each.laddr for each in server.triton().net_connections() if each.status == psutil.CONN_LISTEN]
        assert {(ip.removeprefix("::ffff:"), port) for ip, port in listening} == {(address, port) for port in ports}
        for server.http_port, route in (vertex, "/predict"), (sagemaker, "/invocations"):
            status, answer = server.call(route, request)
            assert status == 200
            assert_allclose(answer["outputs"][0]["data"], trained("regressor").predict(ROWS[:1]), atol=1e-6)


def test_configs_from_the_load_api_and_by_name_count_as_files_do(tmp_path):
    def load(model, config=None):
        parameters = {"parameters": {"config": json.dumps({"backend": "fil", **config})}} if config is not None else {}
        assert server.call(f"/v2/repository/models/{model}/load", parameters)[0] == 200, server.log
        return server.call(f"/v2/models/{model}/config")[1]["max_batch_size"]

    for name, usual, named in (("unbatched", "", "max_batch_size: 0"), ("batched", "max_batch_size: 0", "")):
        (write_model(tmp_path / name, "regressor", usual) / "configs").mkdir()
        (tmp_path / name / "configs" / "edge.pbtxt").write_text(config_text(named))
    write_model(tmp_path / "in_folder", None, 'default_model_filename: "saved"', model_type="xgboost_json")
    save(trained("regressor"), tmp_path / "in_folder" / "1" / "saved")
    whole = {
        "max_batch_size": 0,
        "input": [{"name": "input__0", "data_type": "TYPE_FP32", "dims": [5]}],
        "output": [{"name": "output__0", "data_type": "TYPE_FP32", "dims": [1]}],
    }
    with (
        Server(tmp_path, "--model-control-mode=explicit", "--model-config-n", "edge") as server,
        connect(server) as client,
    ):
        assert (load("unbatched"), load("batched"), load("in_folder"), load("batched", whole)) == (0, 65536, 65536, 0)
        expected = trained("regressor").predict(ROWS[:1])
        assert_allclose(client.predict("batched", ROWS[0]), expected, atol=1e-6)
        assert_allclose(client.predict("in_folder", ROWS[:1])[0], expected, atol=1e-6)
        assert load("unbatched", {"parameters": {"cpu_nthread": {"string_value": "1"}}}) == 65536


def test_ctrl_c_lets_requests_in_flight_finish(tmp_path):
    def send(protocol):
        with connect(server, protocol) as client:
            return client.predict("patient", ROWS[:2])

    def are_all_queued():
        """On a busy machine a pair may come and go unseen, and then another is sent."""
        if all(answer.done() for answer in answers):
            answers[:] = [pool.submit(send, protocol) for protocol in PROTOCOLS]
        return 'pending_request_count{model="patient",version="1"} 2' in server.metrics()

    waits, answers = "dynamic_batching {max_queue_delay_microseconds: 2000000}", []
    write_model(tmp_path / "patient", "regressor", tensors([5], [1]) + waits)
    with Server(tmp_path, f"--exit-timeout-secs={PATIENCE}") as server, ThreadPoolExecutor() as pool:
        wait_until(are_all_queued, "the requests to arrive")
        # Two signals at one moment, as when a launcher passes on what the terminal has already sent.
        for number in (signal.SIGSTOP, signal.SIGINT, signal.SIGTERM):
            server.process.send_signal(number)
        assert server.stop(signal.SIGCONT) == 0
        for answer in answers:
            assert_allclose(answer.result()[:, 0], trained("regressor").predict(ROWS[:2]), atol=1e-6)
