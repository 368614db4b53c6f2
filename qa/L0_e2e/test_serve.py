"""`filbert serve` and `filbert install-backend` as commands."""

import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

import pytest
from numpy.testing import assert_allclose

from filbert.serving.installation import find_installation
from qa.L0_e2e.client import PROTOCOLS, connect
from qa.L0_e2e.server import FILBERT, HOST, Server, free_ports, wait_until
from tests.backend.models import ROWS, tensors, trained, write_model


def run_serve(*words):
    ports = [f"--{name}-port={port}" for name, port in zip(("http", "grpc", "metrics"), free_ports(3), strict=True)]
    return subprocess.run([*FILBERT, "serve", *ports, *map(str, words)], capture_output=True, text=True, timeout=120)


def test_a_port_in_use_gets_one_line(tmp_path):
    with socket.create_server((HOST, 0)) as taken:
        result = run_serve(tmp_path, "--grpc-port", taken.getsockname()[1])
    (line,) = result.stderr.splitlines()
    assert (result.returncode, "address already in use" in line) == (1, True)


def test_tritons_own_flags_reach_it(tmp_path):
    write_model(tmp_path / "no_such_card", "binary", tensors([5], [1]) + "instance_group [{kind: KIND_GPU gpus: [99]}]")
    result = run_serve(tmp_path, "--exit-on-error=true")
    assert result.returncode == 1
    assert "no_such_card_0" in result.stderr
    assert result.stderr.splitlines()[-1] == "filbert: Triton exited with status 1; its log says why"


@pytest.mark.parametrize("installed", [False, True])
def test_a_server_laid_out_as_in_nvidias_image(tmp_path, installed):
    """Under `serve`, or after `install-backend` and on its own, with no environment activated."""
    ours, backends = find_installation(), tmp_path / "opt" / "backends"
    program = tmp_path / "opt" / "bin" / "tritonserver"
    program.parent.mkdir(parents=True)
    shutil.copy(ours.program, program)
    shutil.copytree(ours.backends / "python", backends / "python")
    if ours.stub is not None:
        shutil.copy(ours.stub, backends / "python")
    (backends / "fil").mkdir()
    (backends / "fil" / "libtriton_fil.so").write_text("NVIDIA's library, which must not be opened")
    write_model(tmp_path / "models" / "forest", "regressor", tensors([5], [1], 512))
    environment = ours.environment() | {"PATH": f"{sys.base_prefix}/bin:/usr/bin:/bin", "FILBERT_SQUEEZE_OUTPUTS": "1"}
    environment["LD_LIBRARY_PATH"] = f"{environment.get('LD_LIBRARY_PATH', '')}:{ours.program.parent.parent / 'lib'}"

    if installed:
        subprocess.run([*FILBERT, "install-backend", backends, "--replace"], check=True)
        loopback = [f"--{service}-address={HOST}" for service in ("http", "grpc", "metrics")]
        flags = [f"--backend-directory={backends}", *loopback]
        command = ["sh", "-c", 'shift; exec "$0" --model-repository "$@"', program]
    else:
        flags, command = ["--tritonserver", program], FILBERT
    with Server(tmp_path / "models", *flags, command=command, env=environment) as server:
        with connect(server) as client:
            assert_allclose(client.predict("forest", ROWS), trained("regressor").predict(ROWS), atol=1e-6)
        assert server.stop(signal.SIGINT) == 0
        assert "successfully unloaded 'forest'" in server.log


def test_ctrl_c_lets_requests_in_flight_finish(tmp_path):
    def send(protocol):
        with connect(server, protocol) as client:
            return client.predict("patient", ROWS[:2])

    def are_all_queued():
        with closing(HTTPConnection(HOST, server.metrics_port)) as connection:
            connection.request("GET", "/metrics")
            return b'pending_request_count{model="patient",version="1"} 2' in connection.getresponse().read()

    waits = "dynamic_batching {max_queue_delay_microseconds: 2000000}"
    write_model(tmp_path / "patient", "regressor", tensors([5], [1]) + waits)
    with Server(tmp_path) as server, ThreadPoolExecutor() as pool:
        answers = pool.map(send, PROTOCOLS)
        wait_until(are_all_queued, 10, "the requests to arrive")
        # Twice, as when a launcher passes on what the terminal has already sent.
        server.process.send_signal(signal.SIGINT)
        assert server.stop(signal.SIGINT) == 0
        for answer in answers:
            assert_allclose(answer[:, 0], trained("regressor").predict(ROWS[:2]), atol=1e-6)
