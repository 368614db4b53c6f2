"""What models cost each other in one server: python -m qa.benchmarks.many_models --output FILE.json

First the time and memory that each small model adds. Then one model's latency while a million nodes load beside it.
"""

import argparse
import json
import statistics
import tempfile
import time
from pathlib import Path

import lightgbm
import numpy as np
import psutil
import xgboost

from qa.benchmarks.wrk import MatrixRequests
from qa.L0_e2e.server import Server
from qa.support.models import save, write_model

N_FEATURES = 5
COUNTS = (100, 1000)
ROUNDS, QUIET_SECONDS = 5, 2
ON_CPU = "instance_group [{ kind: KIND_CPU }]"
TAKES_FLOAT32 = 'input {name: "input__0" data_type: TYPE_FP32}'
ROW = np.random.default_rng(1).random((1, N_FEATURES), np.float32)


def trained_on_noise(estimator):
    random = np.random.default_rng(0)
    return estimator.fit(random.random((20_000, N_FEATURES), np.float32), random.random(20_000))


def write_large_models(root):
    """A million nodes in each format."""
    boosted = xgboost.XGBRegressor(n_estimators=250, max_depth=0, max_leaves=2048, learning_rate=0.01, reg_lambda=0)
    leafy = lightgbm.LGBMRegressor(n_estimators=250, num_leaves=2048, min_child_samples=1, verbose=-1)
    save(trained_on_noise(leafy), write_model(root / "lightgbm", None, ON_CPU) / "1")
    trained_on_noise(boosted)
    for suffix in "json", "ubj":
        (version := write_model(root / f"xgboost_{suffix}", None, ON_CPU) / "1").mkdir()
        boosted.save_model(version / f"xgboost.{suffix}")
    return ["lightgbm", "xgboost_json", "xgboost_ubj"]


def start_up(root, count, small, requests):
    """The seconds until so many copies are ready, and the proportional memory of all the server's processes in MB."""
    text = small.booster_.model_to_string()
    for number in range(count):
        (version := write_model(root / str(number), None, ON_CPU + TAKES_FLOAT32) / "1").mkdir()
        # No two files are the same, so that nothing could be shared between them.
        (version / "model.txt").write_text(text.replace("[data: ", f"[data: {number}"))
    began = time.monotonic()
    with Server(root, "--exit-on-error=true") as server:
        seconds = time.monotonic() - began
        for number in range(count):
            requests.verify(server, number, small.predict)
        supervisor = psutil.Process(server.process.pid)
        size = sum(process.memory_full_info().pss for process in (supervisor, *supervisor.children(recursive=True)))
    return {"models": count, "seconds": seconds, "mb": size / 1e6}


def cost_of_each(folder, small):
    folder.mkdir()
    requests = MatrixRequests([ROW], folder)
    start_up(folder / "reading-the-libraries", 1, small, requests)
    alone = start_up(folder / "1", 1, small, requests)
    for count in COUNTS:
        run = start_up(folder / str(count), count, small, requests)
        yield run | {f"{key}_each": (run[key] - alone[key]) / (count - 1) for key in ("seconds", "mb")}


def latency_beside_loading(folder, small):
    """A request with a base margin is answered through Python, and so needs the GIL. One without does not."""

    def control(model, action):
        status, answer = server.call(f"/v2/repository/models/{model}/{action}", {})
        assert status == 200, answer

    def one_round(requests, large):
        with requests.flowing(server, "bystander", 1) as quiet:
            time.sleep(QUIET_SECONDS)
        with requests.flowing(server, "bystander", 1) as busy:
            began = time.monotonic()
            control(large, "load")
            seconds = time.monotonic() - began
        control(large, "unload")
        time.sleep(1)
        figures = {"quiet_p99_us": quiet["p99_us"], "p99_us": busy["p99_us"], "max_us": busy["max_us"]}
        return figures | {"ratio": busy["p99_us"] / quiet["p99_us"], "load_seconds": seconds}

    larges = write_large_models(root := folder / "models")
    save(small, write_model(root / "bystander", None, ON_CPU + TAKES_FLOAT32 + 'input {name: "base_margin"}') / "1")
    with Server(root, "--model-control-mode=explicit") as server:
        control("bystander", "load")
        for way in "native", "through Python":
            requests = MatrixRequests([ROW], folder, with_base_margin=way != "native")
            requests.verify(server, "bystander", small.predict)
            for large in larges:
                runs = [one_round(requests, large) for _ in range(ROUNDS)]
                medians = {key: statistics.median(run[key] for run in runs) for key in runs[0]}
                yield {"requests": way, "loading": large} | medians


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--output", type=Path, help="where to store the figures, as JSON")
    args = parser.parse_args()
    small = trained_on_noise(lightgbm.LGBMRegressor(n_estimators=100, num_leaves=31, verbose=-1))
    results = {"each": [], "beside_loading": []}
    with tempfile.TemporaryDirectory() as name:
        for part, measure in ("each", cost_of_each), ("beside_loading", latency_beside_loading):
            for result in measure(Path(name, part), small):
                results[part].append(result)
                print(result, flush=True)
    if args.output:
        args.output.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
