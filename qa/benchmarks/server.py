"""Throughput and latency through the real Triton server, beside two plain Python backends.

    python -m qa.benchmarks.server --output FILE.json

One server holds the same model under filbert, under a Python backend that calls XGBoost, and under
one that does nothing, which is the most that any Python backend could reach. `wrk` loads each in turn.
"""

import argparse
import http.client
import json
import os
import shutil
import statistics
import subprocess
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import xgboost
from sklearn.datasets import make_classification

from filbert.process.cores import usable_cores
from qa.L0_e2e.server import HOST, Server

N_TREES, DEPTH, N_FEATURES = 500, 6, 28
N_BODIES = 16

TENSORS = f"""
max_batch_size: 32768
input [{{ name: "input__0" data_type: TYPE_FP32 dims: [{N_FEATURES}] }}]
output [{{ name: "output__0" data_type: TYPE_FP32 dims: [1] }}]
instance_group [{{ kind: KIND_CPU }}]
dynamic_batching {{}}
"""

NOTHING = """
import numpy as np
import triton_python_backend_utils as pb_utils

ZERO = np.zeros((1, 1), np.float32)


class TritonPythonModel:
    def execute(self, requests):
        return [pb_utils.InferenceResponse([pb_utils.Tensor("output__0", ZERO)]) for _ in requests]
"""
XGBOOST = """
import triton_python_backend_utils as pb_utils
import xgboost


class TritonPythonModel:
    def initialize(self, args):
        self.booster = xgboost.Booster(model_file=pb_utils.get_model_dir() + "/xgboost.ubj")
        self.booster.set_param("nthread", {threads})

    def execute(self, requests):
        responses = []
        for request in requests:
            values = self.booster.inplace_predict(request.inputs()[0].as_numpy())
            responses.append(pb_utils.InferenceResponse([pb_utils.Tensor("output__0", values.reshape(-1, 1))]))
        return responses
"""
# XGBoost's threads can cost more than they bring when the server and wrk share its cores, so it runs both ways.
PYTHON_BACKENDS = {
    "nothing": NOTHING,
    "xgboost": XGBOOST.format(threads=usable_cores()),
    "xgboost_one_thread": XGBOOST.format(threads=1),
}
BACKENDS = ("filbert", *PYTHON_BACKENDS)

WRK_SCRIPT = """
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
  print(summary.requests, summary.duration, latency:percentile(50), latency:percentile(99),
        e.connect + e.read + e.write + e.status + e.timeout)
end
"""


@dataclass(frozen=True)
class Load:
    rows: int
    connections: int
    binary: bool
    """Parsing a thousand rows of JSON would take longer than any of the backends."""
    rivals: tuple[str, ...]
    """filbert is compared with the fastest of these."""


LOADS = (
    Load(1, 1, False, ("nothing",)),
    Load(1, 32, False, ("nothing",)),
    Load(1024, 8, True, ("xgboost", "xgboost_one_thread")),
)


def write_repository(root):
    """Returns the model, and rows that it has not seen."""
    rows, labels = make_classification(40_000, N_FEATURES, n_informative=20, flip_y=0.1, random_state=0)
    rows, split = rows.astype(np.float32), 20_000
    model = xgboost.XGBClassifier(n_estimators=N_TREES, max_depth=DEPTH, learning_rate=0.05, n_jobs=1)
    model.fit(rows[:split], labels[:split])
    for name in BACKENDS:
        (version := root / name / "1").mkdir(parents=True)
        model.save_model(version / "xgboost.ubj")
        (root / name / "config.pbtxt").write_text(f'backend: "{"fil" if name == "filbert" else "python"}"{TENSORS}')
        if name in PYTHON_BACKENDS:
            (version / "model.py").write_text(PYTHON_BACKENDS[name])
    return model, rows[split:]


def encode(rows, binary):
    """A request's body, and the length of its JSON header if binary data follows that."""
    tensor = {"name": "input__0", "shape": rows.shape, "datatype": "FP32"}
    if not binary:
        return json.dumps({"inputs": [tensor | {"data": rows.ravel().tolist()}]}).encode(), 0
    tensor["parameters"] = {"binary_data_size": rows.nbytes}
    header = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}}).encode()
    return header + rows.tobytes(), len(header)


def verify(server, backend, body, header_length, expected):
    connection = http.client.HTTPConnection(HOST, server.http_port)
    headers = {"Inference-Header-Content-Length": header_length} if header_length else {}
    connection.request("POST", f"/v2/models/{backend}/infer", body, headers)
    response = connection.getresponse()
    answer = response.read()
    connection.close()
    if response.status != 200:
        raise SystemExit(f"{backend} refused a request: {answer.decode()}")
    if header_length:
        values = np.frombuffer(answer[int(response.headers["Inference-Header-Content-Length"]) :], np.float32)
    else:
        values = json.loads(answer)["outputs"][0]["data"]
    np.testing.assert_allclose(values, expected, atol=1e-5, err_msg=f"{backend} answers wrongly")


def run_wrk(server, backend, load, seconds, script, script_arguments):
    url = f"http://{server.http_url}/v2/models/{backend}/infer"
    options = ["--threads=1", f"--connections={load.connections}", f"--duration={seconds}s", f"--script={script}"]
    printed = subprocess.check_output(["wrk", *options, url, "--", *map(str, script_arguments)], text=True)
    requests, microseconds, p50, p99, errors = map(float, printed.splitlines()[-1].split())
    if errors or not requests:
        raise SystemExit(f"requests to {backend} failed:\n{printed}")
    return {"requests_per_second": requests / microseconds * 1e6, "p50_ms": p50 / 1e3, "p99_ms": p99 / 1e3}


def measure(server, folder, model, rows, load, rounds, seconds):
    """The median of each figure over the rounds, per backend."""
    bodies = []
    for number, block in enumerate(np.split(rows[: N_BODIES * load.rows], N_BODIES)):
        body, header_length = encode(block, load.binary)
        for backend in "filbert", "xgboost", "xgboost_one_thread":
            verify(server, backend, body, header_length, model.predict_proba(block)[:, 1])
        bodies.append(folder / f"body-{number}")
        bodies[-1].write_bytes(body)
    (script := folder / "load.lua").write_text(WRK_SCRIPT)
    runs = {backend: [] for backend in BACKENDS}
    for turn in range(rounds):
        for backend in np.roll(BACKENDS, turn):
            runs[backend].append(run_wrk(server, backend, load, seconds, script, [header_length, *bodies]))
    medians = {
        backend: {figure: statistics.median(run[figure] for run in done) for figure in done[0]}
        for backend, done in runs.items()
    }
    rates = {backend: figures["requests_per_second"] for backend, figures in medians.items()}
    rival = max(load.rivals, key=rates.get)
    return asdict(load) | {
        "rival": rival,
        "ratio_to_rival": rates["filbert"] / rates[rival],
        "backends": medians,
        "rounds": runs,
    }


def report(result):
    print(f"\n{result['rows']} row(s) a request, {result['connections']} connection(s)")
    print(f"  {'backend':20}{'requests/s':>12}{'p50 ms':>10}{'p99 ms':>10}")
    for backend, figures in result["backends"].items():
        print("  {:20}{requests_per_second:12,.0f}{p50_ms:10.2f}{p99_ms:10.2f}".format(backend, **figures))
    print(f"  filbert's throughput is {result['ratio_to_rival']:.2f} times that of {result['rival']}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--output", type=Path, help="where to store the figures, as JSON")
    parser.add_argument("--rounds", type=int, default=5, help="runs per backend and load (default: %(default)s)")
    parser.add_argument("--seconds", type=int, default=2, help="length of each run (default: %(default)s)")
    args = parser.parse_args()
    if shutil.which("wrk") is None:
        raise SystemExit("this benchmark needs wrk: apt-get install wrk")
    # XGBoost may use every core, as filbert may.
    environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    results = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model, rows = write_repository(folder / "models")
        with Server(folder / "models", "--exit-on-error=true", env=environment) as server:
            version = server.call("/v2")[1]["version"]
            for load in LOADS:
                results.append(measure(server, folder, model, rows, load, args.rounds, args.seconds))
                report(results[-1])
    if args.output:
        setting = {"trees": N_TREES, "depth": DEPTH, "features": N_FEATURES, "cores": usable_cores()}
        versions = {"triton": version, "xgboost": xgboost.__version__}
        args.output.write_text(json.dumps(setting | {"versions": versions, "loads": results}, indent=2) + "\n")


if __name__ == "__main__":
    main()
