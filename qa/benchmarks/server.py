"""Throughput and latency through the real Triton server: python -m qa.benchmarks.server --output FILE.json

One server holds the same model under filbert in each of its ways, and under a Python backend that calls XGBoost. Beside
them is a native backend that does nothing, which is the most that any backend could reach. Then records go to a
pipeline, under filbert and under a Python backend that calls it. `wrk` loads each in turn.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import xgboost
from sklearn.datasets import make_classification

from filbert.process.cores import usable_cores
from filbert.runtime.native_library import SOURCES
from filbert.serving.backends import install_backend
from qa.benchmarks import pipeline
from qa.benchmarks.wrk import MatrixRequests, RecordRequests
from qa.L0_e2e.server import Server
from qa.support.models import config_text, tensors

N_TREES, DEPTH, N_FEATURES = 500, 6, 28
N_BODIES = 16
LOADS = ((1, 1), (1, 32), (64, 8), (1024, 8))
"""Rows a request, and connections."""

COMMON = tensors([N_FEATURES], [1], 32768) + "instance_group [{ kind: KIND_CPU }] dynamic_batching {}"
CONFIGS = {
    "nothing": f'backend: "zeros" {COMMON}',
    "values": config_text(COMMON),
    "values_without_metrics": config_text(COMMON, metrics="false"),
    "classes": config_text(COMMON, is_classifier="true"),
    "two_outputs": config_text(COMMON + 'output {name: "margin_output"}'),
    "isolated": f'backend: "isolated" {COMMON}',
    "xgboost": f'backend: "python" {COMMON}',
    "xgboost_one_thread": f'backend: "python" {COMMON}',
}
# XGBoost's threads can cost more than they bring when the server and wrk share its cores, so it runs both ways.
XGBOOST_THREADS = {"xgboost": usable_cores(), "xgboost_one_thread": 1}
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


def typical_model():
    """And rows that it has not seen."""
    rows, labels = make_classification(40_000, N_FEATURES, n_informative=20, flip_y=0.1, random_state=0)
    rows, split = rows.astype(np.float32), 20_000
    model = xgboost.XGBClassifier(n_estimators=N_TREES, max_depth=DEPTH, learning_rate=0.05, n_jobs=1)
    return model.fit(rows[:split], labels[:split]), rows[split:]


def write_repository(root, model):
    for name, config in CONFIGS.items():
        (version := root / name / "1").mkdir(parents=True)
        model.save_model(version / "xgboost.ubj")
        (root / name / "config.pbtxt").write_text(config)
        if name in XGBOOST_THREADS:
            (version / "model.py").write_text(XGBOOST.format(threads=XGBOOST_THREADS[name]))


def write_backends(folder):
    install_backend(folder, isolate=True)
    (folder / "fil").rename(folder / "isolated")
    (folder / "zeros").mkdir()
    source, library = Path(__file__).with_name("zeros.c"), folder / "zeros" / "libtriton_zeros.so"
    subprocess.run(
        ["gcc", "-O2", "-Wall", "-Werror", "-shared", "-fPIC", "-I", SOURCES, source, "-o", library], check=True
    )


def measure(server, requests, names, connections, rounds, seconds):
    """Per backend, the median of each figure over the rounds, and of its ratio to the first's within each round."""
    runs = {name: [] for name in names}
    for turn in range(rounds):
        for name in np.roll(names, turn):
            with requests.flowing(server, name, connections) as figures:
                time.sleep(seconds)
            runs[name].append(figures)
    for done in runs.values():
        for run, yardstick in zip(done, runs[names[0]], strict=True):
            run["throughput_ratio"] = run["per_second"] / yardstick["per_second"]
            run["latency_ratio"] = run["p50_us"] / yardstick["p50_us"]
    return {name: {key: statistics.median(run[key] for run in done) for key in done[0]} for name, done in runs.items()}


def loads(server, folder, model, rows):
    """The rows a request, the connections, the requests and the backends to send them to. All are checked first."""
    truths = dict.fromkeys(list(CONFIGS)[1:], lambda block: model.predict_proba(block)[:, 1]) | {
        "classes": model.predict
    }
    for n_rows, connections in LOADS:
        requests = MatrixRequests(np.split(rows[: N_BODIES * n_rows], N_BODIES), folder)
        for backend, truth in truths.items():
            requests.verify(server, backend, truth)
        yield n_rows, connections, requests, list(CONFIGS)
    records, expected = pipeline.sample(N_BODIES)
    requests = RecordRequests(records, folder)
    for backend in pipeline.BACKENDS:
        requests.verify(server, backend, expected)
    for connections in 1, 32:
        yield 1, connections, requests, pipeline.BACKENDS


def report(result):
    print(f"\n{result['rows']} row(s) a request, {result['connections']} connection(s)")
    for name, figures in result["backends"].items():
        line = "{:24}{per_second:9,.0f}/s ({throughput_ratio:.2f})  p50 {p50_us:7,.0f} us ({latency_ratio:.2f})"
        print(line.format(name, **figures), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--output", type=Path, help="where to store the figures, as JSON")
    parser.add_argument("--rounds", type=int, default=7, help="runs per backend and load (default: %(default)s)")
    parser.add_argument("--seconds", type=float, default=1, help="length of each run (default: %(default)s)")
    args = parser.parse_args()
    # XGBoost may use every core, as filbert may.
    environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    model, rows = typical_model()
    results = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_repository(folder / "models", model)
        pipeline.write_repository(folder / "models")
        write_backends(folder / "backends")
        flags = "--exit-on-error=true", f"--backend-directory={folder / 'backends'}"
        with Server(folder / "models", *flags, env=environment) as server:
            version = server.call("/v2")[1]["version"]
            for n_rows, connections, requests, names in loads(server, folder, model, rows):
                backends = measure(server, requests, names, connections, args.rounds, args.seconds)
                results.append({"rows": n_rows, "connections": connections, "backends": backends})
                report(results[-1])
    if args.output:
        setting = {"trees": N_TREES, "depth": DEPTH, "features": N_FEATURES, "cores": usable_cores()}
        versions = {"triton": version, "xgboost": xgboost.__version__}
        args.output.write_text(json.dumps(setting | {"versions": versions, "loads": results}, indent=2) + "\n")


if __name__ == "__main__":
    main()
