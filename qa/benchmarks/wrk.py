"""Requests as bytes, and `wrk` to send them as fast as a server answers."""

import http.client
import json
import shutil
import signal
import subprocess
from contextlib import closing, contextmanager

import numpy as np

from qa.L0_e2e.server import HOST

SCRIPT = """
local requests, turn = {}, 0

function init(args)
  local headers = { ["Inference-Header-Content-Length"] = args[1] ~= "0" and args[1] or nil }
  for i = 2, #args do
    local file = io.open(args[i], "rb")
    requests[i - 1] = wrk.format("POST", nil, headers, file:read("*a"))
    file:close()
  end
end

function request()
  turn = turn % #requests + 1
  return requests[turn]
end

function done(summary, latency)
  local e = summary.errors
  print(summary.requests, summary.duration, latency:percentile(50), latency:percentile(99), latency.max,
        e.connect + e.read + e.write + e.status + e.timeout)
end
"""


class Requests:
    def __init__(self, bodies, folder, route, header_length=0):
        if shutil.which("wrk") is None:
            raise SystemExit("this benchmark needs wrk: apt-get install wrk")
        self._script, self._route, self._header_length = folder / "requests.lua", route, header_length
        self._script.write_text(SCRIPT)
        self._bodies = [folder / f"body-{number}" for number in range(len(bodies))]
        for path, body in zip(self._bodies, bodies, strict=True):
            path.write_bytes(body)

    @contextmanager
    def flowing(self, server, model, connections):
        """Yields a dict, which afterwards holds the figures of the time within."""
        options = ["--threads=1", f"--connections={connections}", "--duration=1h", "--timeout=60s"]
        url = "http://{}:{}{}".format(HOST, *self._target(server, model))
        command = ["wrk", *options, f"--script={self._script}", url, "--", str(self._header_length), *self._bodies]
        figures = {}
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                yield figures
            finally:
                process.send_signal(signal.SIGINT)
            printed = process.communicate()[0]
        requests, microseconds, p50, p99, worst, errors = map(float, printed.splitlines()[-1].split())
        if errors or not requests:
            raise SystemExit(f"requests to {model} failed:\n{printed}")
        figures |= {"per_second": requests / microseconds * 1e6, "p50_us": p50, "p99_us": p99, "max_us": worst}

    def _target(self, server, model):
        return server.http_port, f"/v2/models/{model}/{self._route}"

    def _answers(self, server, model):
        """Each response's JSON, and the bytes after it."""
        headers = {"Inference-Header-Content-Length": self._header_length} if self._header_length else {}
        port, route = self._target(server, model)
        for path in self._bodies:
            with closing(http.client.HTTPConnection(HOST, port)) as connection:
                connection.request("POST", route, path.read_bytes(), headers)
                response = connection.getresponse()
                answer = response.read()
            if response.status != 200:
                raise SystemExit(f"{model} refused a request: {answer.decode()}")
            json_size = int(response.headers.get("Inference-Header-Content-Length", len(answer)))
            yield json.loads(answer[:json_size]), answer[json_size:]


class MatrixRequests(Requests):
    """One binary request for each block of rows. The blocks are of one shape. A base margin is one column of zeros."""

    def __init__(self, blocks, folder, with_base_margin=False):
        self._blocks = blocks
        base = np.zeros((len(blocks[0]), int(with_base_margin)), np.float32)
        tensors = [
            {"name": name, "shape": values.shape, "datatype": "FP32", "parameters": {"binary_data_size": values.nbytes}}
            for name, values in (("input__0", blocks[0]), ("base_margin", base))
            if values.size
        ]
        header = json.dumps({"inputs": tensors, "parameters": {"binary_data_output": True}}).encode()
        super().__init__([header + rows.tobytes() + base.tobytes() for rows in blocks], folder, "infer", len(header))

    def verify(self, server, model, truth):
        for rows, (answer, data) in zip(self._blocks, self._answers(server, model), strict=True):
            place = [output["name"] for output in answer["outputs"]].index("output__0")
            start = sum(output["parameters"]["binary_data_size"] for output in answer["outputs"][:place])
            values = np.frombuffer(data, np.float32, len(rows), start)
            np.testing.assert_allclose(values, truth(rows), atol=1e-5, err_msg=f"{model} answers wrongly")


class RecordRequests(Requests):
    """One flat JSON object for each record. A model named `score/NAME` is asked through the JSON port."""

    def __init__(self, records, folder):
        super().__init__([json.dumps(record).encode() for record in records], folder, "generate")

    def _target(self, server, model):
        return (server.json_port, f"/{model}") if model.startswith("score/") else super()._target(server, model)

    def verify(self, server, model, expected):
        values = [answer.get("output__0") or answer["score"] for answer, _ in self._answers(server, model)]
        np.testing.assert_allclose(values, expected, atol=1e-5, err_msg=f"{model} answers wrongly")
