"""Sends a long stream of mixed good and bad requests to a real server, checks every reply, and watches memory.

    python -m qa.soak [--requests 1000000] [--output FILE.json]

It fails if any reply is wrong, if the server restarts, or if memory keeps growing once the first fifth is over.
"""

import argparse
import http.client
import json
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import xgboost
from tritonclient.utils import InferenceServerException

from qa.L0_e2e.client import connect
from qa.L0_e2e.server import HOST, Server
from tests.backend.models import N_FEATURES, tensors, trained, write_model

N_CLIENTS, N_STAGES, WARM_STAGES = 8, 20, 4
MOST_ROWS = 64
ALLOWED_GROWTH_MIB = 16

_random = np.random.default_rng(1)
POOL = _random.standard_normal((4096, N_FEATURES)).astype(np.float32)
POOL[_random.random(POOL.shape) < 0.1] = np.nan
BASES = _random.standard_normal((len(POOL), 3)).astype(np.float32)


def write_repository(root):
    """Returns the training library's answers for the whole pool of rows."""
    any_width = tensors([-1], [1], 1024).replace("dims: [-1]", "dims: [-1] allow_ragged_batch: true")
    write_model(root / "plain", "binary", any_width + "instance_group [{kind: KIND_CPU}]")
    extras = 'input {name: "base_margin"} output [{name: "treeshap_output"}, {name: "label_output"}]'
    write_model(root / "explained", "multiclass", extras + "instance_group [{kind: KIND_CPU}]")
    multiclass = trained("multiclass")
    return {
        "plain": trained("binary").predict_proba(POOL)[:, 1:],
        "probabilities": multiclass.predict_proba(POOL),
        "based": multiclass.predict_proba(POOL, base_margin=BASES),
        "shap": multiclass.get_booster().predict(xgboost.DMatrix(POOL), pred_contribs=True),
        "labels": multiclass.predict(POOL)[:, None],
    }


class Visitor:
    """One client. Each kind of request is a method that sends it and says whether the reply was right."""

    def __init__(self, grpc, connection, truth):
        self._grpc, self._connection, self._truth = grpc, connection, truth

    def plain_grpc(self, rows):
        return self._is(self._grpc.predict("plain", POOL[rows]), "plain", rows)

    def plain_http(self, rows):
        block = POOL[rows]
        tensor = {"name": "input__0", "shape": block.shape, "datatype": "FP32"}
        header = json.dumps({"inputs": [tensor | {"parameters": {"binary_data_size": block.nbytes}}]}).encode()
        status, reply = self._post(header + block.tobytes(), {"Inference-Header-Content-Length": len(header)})
        return status == 200 and self._is(np.reshape(reply["outputs"][0]["data"], (-1, 1)), "plain", rows)

    def every_output(self, rows):
        answers = self._grpc.infer("explained", POOL[rows])
        return (
            self._is(answers["output__0"], "probabilities", rows)
            and self._is(answers["treeshap_output"], "shap", rows)
            and self._is(answers["label_output"].astype(int), "labels", rows)
        )

    def base_margin(self, rows):
        return self._is(self._grpc.predict("explained", POOL[rows], base_margin=BASES[rows]), "based", rows)

    def wrong_width(self, rows):
        return self._is_refused("expected [rows, 5]", "plain", POOL[rows, 1:])

    def wrong_type(self, rows):
        return self._is_refused("data-type is 'FP64'", "plain", POOL[rows].astype(np.float64))

    def too_many_rows(self, _):
        return self._is_refused("batch-size must be <= 1024", "plain", POOL[:1025])

    def unknown_output(self, rows):
        return self._is_refused("unexpected inference output 'shap'", "explained", POOL[rows], ["shap"])

    def broken_json(self, _):
        status, reply = self._post(b'{"inputs": [{"name": "input__0", "shape": [1,', {})
        return status >= 400 and "failed to parse" in reply["error"]

    def _is(self, answer, key, rows):
        expected = self._truth[key][rows]
        return answer.shape == expected.shape and bool((abs(answer - expected) <= 1e-5).all())

    def _is_refused(self, reason, *request):
        try:
            self._grpc.infer(*request)
        except InferenceServerException as error:
            return reason in str(error)
        return False

    def _post(self, body, headers):
        self._connection.request("POST", "/v2/models/plain/infer", body, headers)
        response = self._connection.getresponse()
        return response.status, json.loads(response.read())


MIX = {
    Visitor.plain_http: 0.4,
    Visitor.plain_grpc: 0.2,
    Visitor.every_output: 0.1,
    Visitor.base_margin: 0.1,
    Visitor.wrong_width: 0.12,
    Visitor.wrong_type: 0.02,
    Visitor.too_many_rows: 0.02,
    Visitor.unknown_output: 0.02,
    Visitor.broken_json: 0.02,
}


def visit(server, truth, count, seed):
    """Counts of (kind of request, whether its reply was right)."""
    random, tally, kinds = np.random.default_rng(seed), Counter(), list(MIX)
    picks = random.choice(len(kinds), count, p=list(MIX.values()))
    starts = random.integers(len(POOL) - MOST_ROWS, size=count)
    sizes = np.where(random.random(count) < 0.5, 1, random.integers(1, MOST_ROWS + 1, size=count))
    connection = http.client.HTTPConnection(HOST, server.http_port, timeout=60)
    with connect(server) as grpc:
        visitor = Visitor(grpc, connection, truth)
        for pick, start, size in zip(picks, starts, sizes, strict=True):
            tally[kinds[pick].__name__, kinds[pick](visitor, slice(start, start + size))] += 1
    connection.close()
    return tally


def memory_mib(server):
    """What Triton and its workers hold, each page counted in full, and the size of their shared-memory regions."""
    family = psutil.Process(server.process.pid).children(recursive=True)
    workers = [process for process in family if process.name().startswith("triton_python_b")]
    sizes = {
        "triton": workers[0].parent().memory_info().rss,
        "workers": sum(worker.memory_info().rss for worker in workers),
        "shared": sum(Path("/dev/shm", worker.cmdline()[2]).stat().st_size for worker in workers),
    }
    return {name: round(size / 2**20, 1) for name, size in sizes.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--requests", type=int, default=1_000_000, help="how many to send (default: %(default)s)")
    parser.add_argument("--output", type=Path, help="where to store the figures, as JSON")
    args = parser.parse_args()
    per_visit, tally, samples = -(-args.requests // (N_STAGES * N_CLIENTS)), Counter(), []
    with tempfile.TemporaryDirectory() as folder:
        truth = write_repository(Path(folder))
        with Server(folder, "--exit-on-error=true") as server, ThreadPoolExecutor(N_CLIENTS) as pool:
            started = time.monotonic()
            for stage in range(N_STAGES):
                visits = [pool.submit(visit, server, truth, per_visit, [stage, client]) for client in range(N_CLIENTS)]
                tally = sum((future.result() for future in visits), tally)
                samples.append(memory_mib(server))
                print(f"{tally.total():>9,} requests, MiB: {samples[-1]}", flush=True)
            seconds, restarted = time.monotonic() - started, "restarting" in server.log
    wrong = {kind: count for (kind, right), count in tally.items() if not right}
    growth = sum(samples[-1].values()) - sum(samples[WARM_STAGES - 1].values())
    print(f"{tally.total():,} requests in {seconds:.0f} s; wrong replies: {wrong or 'none'}")
    print(f"memory after the first fifth changed by {growth:+.1f} MiB")
    if args.output:
        right = {kind: count for (kind, right), count in sorted(tally.items()) if right}
        figures = {"seconds": seconds, "right": right, "wrong": wrong, "growth_mib": growth, "memory_mib": samples}
        args.output.write_text(json.dumps(figures, indent=2) + "\n")
    raise SystemExit(bool(wrong) or restarted or growth > ALLOWED_GROWTH_MIB)


if __name__ == "__main__":
    main()
