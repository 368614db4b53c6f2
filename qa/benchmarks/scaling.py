"""Threads, load time and memory: python -m qa.benchmarks.scaling OUTPUT.json"""

import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import treelite

import filbert
from filbert.benchmark.timings import time_in_turns
from filbert.readers import export_model
from qa.benchmarks.models import MODELS, TYPICAL, trained

# Each runs in a process of its own, and prints JSON. The peak is VmHWM, since ru_maxrss survives exec.
PEAK = """
import json, re, sys, time
def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
"""
LOAD = """
began = time.perf_counter()
import filbert.engines.cpu.engine, filbert.loader
imported, before = time.perf_counter(), peak()
forest = filbert.load(sys.argv[1], "cpu")
forest.warm_up()
ended, nodes = time.perf_counter(), forest.model.ensemble.n_nodes
print(json.dumps({"import": imported - began, "load": ended - imported, "bytes": peak() - before, "nodes": nodes}))
"""
SCRATCH = """
import filbert, numpy
forest, rows = filbert.load(sys.argv[1], "cpu"), numpy.empty((int(sys.argv[2]), 28), "f4")
numpy.random.default_rng(0).standard_normal(dtype="f4", out=rows)
forest.warm_up()
open("/proc/self/clear_refs", "w").write("5")
before = peak()
answer = forest.predict_proba(rows)
print(json.dumps({"rows": len(rows), "bytes": peak() - before - answer.nbytes}))
"""


def in_new_process(script, *args):
    command = [sys.executable, "-c", PEAK + script, *map(str, args)]
    return json.loads(subprocess.check_output(command))


def thread_gains():
    """The bound is what the machine gives two callers that share nothing, each with the same rows."""
    helper = ThreadPoolExecutor(1)
    for name in MODELS:
        estimator, rows = trained(name)
        one, other, two = (filbert.load(estimator, "cpu", threads).predict_value for threads in (1, 1, 2))

        def apart(batch, one=one, other=other):
            done = helper.submit(other, batch)
            return one(batch), done.result()

        for size in (1, 64, 1024, 65536):
            timings = time_in_turns({"1": one, "2": two, "apart": apart}, rows, size, 1 if size > 1024 else 0.1)
            gain, bound = (timings["1"].p50 / timings[way].p50 for way in ("2", "apart"))
            yield {"model": name, "rows": size, "gain": gain, "bound": 2 * bound}


def repeated_model(estimator, times, path):
    """The same trees, so many times over."""
    model = treelite.frontend.from_xgboost(estimator.get_booster())
    treelite.Model.concatenate([model] * times).serialize(path)
    return path


def main(output):
    typical, deep = trained(TYPICAL)[0], trained("XGBoost 500 x depth 10")[0]
    results = {"threads": list(thread_gains())}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        path = export_model(typical, folder).path
        loads = [in_new_process(LOAD, path) for _ in range(5)]
        results["typical"] = sorted(loads, key=lambda run: run["load"])[2]
        nodes = filbert.load(deep, "numpy").model.ensemble.n_nodes
        results["large"] = [
            in_new_process(LOAD, repeated_model(deep, -(-wanted // nodes), folder / "large.tl"))
            for wanted in (1_000_000, 3_000_000, 10_000_000)
        ]
        results["scratch"] = [in_new_process(SCRATCH, path, n_rows) for n_rows in (100_000, 1_000_000, 10_000_000)]
    Path(output).write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main(*sys.argv[1:])
