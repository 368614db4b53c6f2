"""A real `filbert serve` on free loopback ports, for tests, the soak and the benchmark."""

import http.client
import json
import os
import random
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import psutil

HOST = "127.0.0.1"
FILBERT = (sys.executable, "-m", "filbert")
PATIENCE = 300
"""Seconds. No test depends on how long anything takes, so this only ends a hang."""


def free_ports(count):
    """Below the range from which the system hands out ports, where any connection could take one before it is used."""
    lowest_automatic = int(Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split()[0])
    ports = []
    with ExitStack() as stack:
        while len(ports) < count:
            with suppress(OSError):
                port = random.SystemRandom().randrange(10_000, max(20_000, lowest_automatic))
                ports.append(stack.enter_context(socket.create_server((HOST, port))).getsockname()[1])
    return ports


def wait_until(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {PATIENCE} s for {what}")
        time.sleep(0.05)
    return result


class Server:
    """A context manager. On entry, every model has been loaded or refused. The log is kept if LOG_DIR is set."""

    host = HOST
    isolate = False
    """Whether servers take `--isolate`, unless one is told otherwise."""
    variables = {}  # noqa: RUF012
    """For every server, before any of the same name that it is given."""

    def __init__(self, repository, *flags, command=FILBERT, env=None, cwd=None, isolate=None):
        self.http_port, self.grpc_port, self.metrics_port, self.json_port = free_ports(4)
        self.http_url, self.grpc_url = f"{HOST}:{self.http_port}", f"{HOST}:{self.grpc_port}"
        ports = ["--http-port", self.http_port, "--grpc-port", self.grpc_port, "--metrics-port", self.metrics_port]
        self.isolate = self.isolate if isolate is None else isolate
        # The last one wins, so any --json-port that is asked for becomes a free one.
        flags = (*flags, *["--isolate"] * self.isolate, *["--json-port", self.json_port] * ("--json-port" in flags))
        self._command = [str(word) for word in (*command, "serve", repository, *ports, *flags)]
        env = dict(os.environ if env is None else env)
        env |= {name: ":".join(filter(None, [value, env.get(name)])) for name, value in self.variables.items()}
        self._options = {"env": env, "cwd": cwd}

    def __enter__(self):
        folder = os.environ.get("LOG_DIR") or None
        self._log = tempfile.NamedTemporaryFile(prefix="server-", suffix=".log", dir=folder, delete=not folder)
        self.process = subprocess.Popen(self._command, stdout=self._log, stderr=subprocess.STDOUT, **self._options)
        try:
            wait_until(self._has_started, "the server to start")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        try:
            # Signalled again and again, it does not wait for Triton to unload every model.
            wait_until(lambda: self.process.terminate() or self.process.poll() is not None, "the server to stop")
        finally:
            self.process.kill()
            log = self.log
            self._log.close()
        assert "Sanitizer" not in log and "runtime error" not in log, log

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return self.process.wait(PATIENCE)

    @property
    def log(self):
        return Path(self._log.name).read_text(errors="replace")

    def score(self, model, rows):
        """Through the JSON port."""
        return self.call(f"/score/{model}", rows, self.json_port)

    def call(self, path, body=None, port=None, headers=()):
        """The status and JSON of a GET, or of a POST if there is a body. The status is None if nothing answers."""
        connection = http.client.HTTPConnection(self.host, port or self.http_port, timeout=PATIENCE)
        try:
            content = body if body is None or isinstance(body, bytes) else json.dumps(body)
            connection.request("GET" if body is None else "POST", path, content, dict(headers))
            response = connection.getresponse()
            return response.status, json.loads(response.read() or "null")
        except (ConnectionError, http.client.IncompleteRead):
            return None, None
        finally:
            connection.close()

    def metrics(self):
        with closing(http.client.HTTPConnection(self.host, self.metrics_port, timeout=PATIENCE)) as connection:
            connection.request("GET", "/metrics")
            return connection.getresponse().read().decode()

    def metric(self, name, model):
        """The sum over the model's series."""
        return sum(map(float, re.findall(rf'^{name}{{.*model="{model}".*}} (.+)$', self.metrics(), re.MULTILINE)))

    def triton(self):
        return self._processes("tritonserver")[0]

    def workers(self):
        return self._processes("triton_python_b")

    def _processes(self, prefix):
        found = []
        for process in psutil.Process(self.process.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                found += [process] if process.name().startswith(prefix) else []
        return found

    def is_ready(self, model=None):
        return self.call("/v2/health/ready" if model is None else f"/v2/models/{model}/ready")[0] == 200

    def has_opened_ports(self, times=1):
        """Triton opens gRPC, then HTTP, and the metrics last. It logs each before it listens."""
        return self.log.count("Started Metrics Service") >= times and any(
            each.status == psutil.CONN_LISTEN and each.laddr.port == self.metrics_port
            for each in psutil.net_connections("tcp")
        )

    def _has_started(self):
        if self.process.poll() is not None:
            raise RuntimeError(f"the server exited with status {self.process.returncode}:\n{self.log}")
        return self.has_opened_ports() and self.call("/v2/health/live")[0] == 200
