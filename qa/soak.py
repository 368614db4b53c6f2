"""Sends a long stream of mixed good and bad requests to a real server, checks every reply, and watches memory.

    python -m qa.soak [--requests 1000000] [--isolate] [--output FILE.json]

Large batches go to two models of hundreds of trees, on several threads, but the server can start no further thread.
With --isolate, that holds for the worker of one of them.
It fails if any reply is wrong, if the server restarts, or if memory keeps growing once the first fifth is over.
"""

import argparse
import asyncio
import json
import os
import re
import subprocess
import tempfile
import time
from collections import Counter
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path

import lightgbm
import numpy as np
import tritonclient.grpc.aio
import tritonclient.http
import xgboost
from sklearn.datasets import make_classification
from tritonclient.utils import InferenceServerException

from filbert.process.cores import usable_cores
from qa.L0_e2e.client import as_inputs
from qa.L0_e2e.server import FILBERT, HOST, Server
from qa.support.models import N_FEATURES, save, tensors, trained, write_model

HTTP_CLIENTS, GRPC_CLIENTS = 29, 3
N_STAGES, WARM_STAGES = 20, 4
N_DISTINCT = 3000
MOST_ROWS, MOST_LARGE_ROWS = 64, 8192
UNUSED_ID = 54_321
ALLOWED_GROWTH_MIB = 16
MIX = {
    "plain": 0.58,
    "large": 0.01,
    "large_limited": 0.01,
    "every_output": 0.1,
    "base_margin": 0.1,
    "wrong_width": 0.14,
    "wrong_type": 0.02,
    "too_many_rows": 0.02,
    "unknown_output": 0.02,
}


@dataclass
class Exchange:
    """A request, and the outputs or the words of the refusal that it must get."""

    kind: str
    model: str
    inputs: dict
    expected: dict | str
    outputs: tuple = ()
    right_replies: set = field(default_factory=set)
    """HTTP bodies that have passed the check, so that the same bytes need no second look."""

    def is_answered_by(self, result):
        def matches(answer, values):
            return (
                answer is not None and answer.shape == values.shape and abs(answer.astype(float) - values).max() < 1e-5
            )

        return isinstance(self.expected, dict) and all(matches(result.as_numpy(k), v) for k, v in self.expected.items())

    def is_refused_by(self, message):
        return isinstance(self.expected, str) and self.expected in message

    def arguments(self, api):
        outputs = [api.InferRequestedOutput(name) for name in self.outputs]
        return {"inputs": as_inputs(api, self.inputs), "outputs": outputs or None}

    @cached_property
    def http_request(self):
        api = tritonclient.http
        body, json_size = api.InferenceServerClient.generate_request_body(**self.arguments(api))
        lines = [f"POST /v2/models/{self.model}/infer HTTP/1.1", f"Host: {HOST}", f"Content-Length: {len(body)}"]
        return "\r\n".join([*lines, f"Inference-Header-Content-Length: {json_size}", "", ""]).encode() + body


LARGE_MODELS = {
    "large": lightgbm.LGBMClassifier(n_estimators=400, num_leaves=63, min_child_samples=2, n_jobs=1, verbose=-1),
    "large_limited": xgboost.XGBClassifier(n_estimators=500, max_depth=6, learning_rate=0.05, n_jobs=1),
}


@cache
def large_model(name):
    rows, labels = make_classification(4000, N_FEATURES, n_informative=4, n_redundant=0, flip_y=0.2, random_state=0)
    return LARGE_MODELS[name].fit(rows, labels)


def write_repository(root):
    on_cpu = "instance_group [{kind: KIND_CPU}]"
    any_width = tensors([-1], [1], 1024).replace("dims: [-1]", "dims: [-1] allow_ragged_batch: true")
    write_model(root / "plain", "binary", any_width + on_cpu)
    extras = 'input {name: "base_margin"} output [{name: "treeshap_output"}, {name: "label_output"}]'
    write_model(root / "explained", "multiclass", extras + on_cpu)
    singles = 'input {name: "input__0" data_type: TYPE_FP32}'
    for name in LARGE_MODELS:
        write_model(root / name, None, singles + on_cpu, cpu_nthread=4, is_classifier="true", predict_proba="true")
        save(large_model(name), root / name / "1")


def make_exchange(random):
    """The truth comes from XGBoost."""
    kind = str(random.choice(list(MIX), p=list(MIX.values())))
    count = 1025 if kind == "too_many_rows" else random.choice([1, random.integers(1, MOST_ROWS + 1)])
    count = random.integers(2048, MOST_LARGE_ROWS + 1) if kind in LARGE_MODELS else count
    rows = random.standard_normal((count, N_FEATURES), np.float32)
    rows[random.random(rows.shape) < 0.1] = np.nan
    inputs, multiclass = {"input__0": rows}, trained("multiclass")
    match kind:
        case "plain":
            return Exchange(kind, "plain", inputs, {"output__0": trained("binary").predict_proba(rows)[:, 1:]})
        case "large" | "large_limited":
            return Exchange(kind, kind, inputs, {"output__0": large_model(kind).predict_proba(rows)})
        case "every_output":
            expected = {
                "output__0": multiclass.predict_proba(rows),
                "treeshap_output": multiclass.get_booster().predict(xgboost.DMatrix(rows), pred_contribs=True),
                "label_output": multiclass.predict(rows)[:, None],
            }
            return Exchange(kind, "explained", inputs, expected)
        case "base_margin":
            base = random.standard_normal((count, 3), np.float32)
            expected = {"output__0": multiclass.predict_proba(rows, base_margin=base)}
            return Exchange(kind, "explained", inputs | {"base_margin": base}, expected, ("output__0",))
        case "wrong_width":
            return Exchange(kind, "plain", {"input__0": rows[:, 1:]}, "expected [rows, 5]")
        case "wrong_type":
            return Exchange(kind, "plain", {"input__0": rows.astype(np.float64)}, "data-type is 'FP64'")
        case "too_many_rows":
            return Exchange(kind, "plain", inputs, "batch-size must be <= 1024")
        case "unknown_output":
            return Exchange(kind, "explained", inputs, "unexpected inference output 'shap'", ("shap",))


async def visit_by_http(server, exchanges, tally):
    """On a bare connection: a full HTTP client would take more time than the server does."""
    reader, writer = await asyncio.open_connection(HOST, server.http_port)
    for exchange in exchanges:
        writer.write(exchange.http_request)
        head = await reader.readuntil(b"\r\n\r\n")
        lengths = dict(re.findall(rb"\n([\w-]*)Content-Length: (\d+)", head))
        body = await reader.readexactly(int(lengths[b""]))
        if not head.startswith(b"HTTP/1.1 200"):
            right = exchange.is_refused_by(body.decode())
        elif not (right := body in exchange.right_replies):
            json_size = int(lengths[b"Inference-Header-"])
            result = tritonclient.http.InferenceServerClient.parse_response_body(body, header_length=json_size)
            if right := exchange.is_answered_by(result):
                exchange.right_replies.add(body)
        tally[f"{exchange.kind} by http", bool(right)] += 1
    writer.close()


async def visit_by_grpc(server, exchanges, tally):
    api = tritonclient.grpc.aio
    async with api.InferenceServerClient(server.grpc_url) as client:
        for exchange in exchanges:
            try:
                right = exchange.is_answered_by(await client.infer(exchange.model, **exchange.arguments(api)))
            except InferenceServerException as error:
                right = exchange.is_refused_by(str(error))
            tally[f"{exchange.kind} by grpc", bool(right)] += 1


async def send_all(server, count, n_distinct, tally):
    """Counts each (kind of request, whether its reply was right), and returns the memory after each stage."""
    random, samples = np.random.default_rng(0), []
    distinct = [make_exchange(random) for _ in range(n_distinct)]
    visitors = [visit_by_http] * HTTP_CLIENTS + [visit_by_grpc] * GRPC_CLIENTS
    for _ in range(N_STAGES):
        waiting = (distinct[index] for index in random.integers(n_distinct, size=-(-count // N_STAGES)))
        await asyncio.gather(*(visit(server, waiting, tally) for visit in visitors))
        samples.append(memory_mib(server))
        print(f"{tally.total():>9,} requests, MiB: {samples[-1]}", flush=True)
    return samples


def allocated(process):
    """Without pages of files, which the kernel drops as it likes, and whose going could hide a leak."""
    memory = process.memory_full_info()
    return memory.rss - memory.shared + memory.swap


def memory_mib(server):
    """What Triton and its workers have allocated, and the size of their shared-memory regions."""
    workers = server.workers()
    sizes = {
        "triton": allocated(server.triton()),
        "workers": sum(map(allocated, workers)),
        "shared": sum(Path("/dev/shm", worker.cmdline()[2]).stat().st_size for worker in workers),
    }
    return {name: round(size / 2**20, 1) for name, size in sizes.items()}


def run(folder, count, isolate, n_distinct=N_DISTINCT):
    """Returns the tally, the server's log, the memory after each stage, and the seconds that it took."""
    write_repository(folder)
    # No limit on threads binds root, so root runs the server as another user who can still reach every file.
    capability = "+dac_override"
    other_user = ["setpriv", f"--reuid={UNUSED_ID}", f"--inh-caps={capability}", f"--ambient-caps={capability}"]
    as_server = [*other_user, "--securebits=+no_setuid_fixup"] if os.geteuid() == 0 else []
    tally = Counter()
    with Server(folder, "--exit-on-error=true", command=[*as_server, *FILBERT], isolate=isolate) as server:
        workers = [worker for worker in server.workers() if "large_limited" in " ".join(worker.cmdline())]
        (limited,) = workers or [server.triton()]
        subprocess.run([*as_server, "prlimit", f"--pid={limited.pid}", "--nproc=1"], check=True)
        started = time.monotonic()
        samples = asyncio.run(send_all(server, count, n_distinct, tally))
        return tally, server.log, samples, time.monotonic() - started


def unmet_conditions(log):
    limit_bit = usable_cores() == 1 or re.search("large.*no more can start", log)
    return ["the server restarted"] * ("restarting" in log) + ["the thread limit was never met"] * (not limit_bit)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--requests", type=int, default=1_000_000, help="how many to send (default: %(default)s)")
    parser.add_argument("--isolate", action="store_true", help="serve through Triton's Python backend")
    parser.add_argument("--output", type=Path, help="where to store the figures, as JSON")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        tally, log, samples, seconds = run(Path(folder), args.requests, args.isolate)
    wrong = {kind: count for (kind, right), count in tally.items() if not right}
    growth = sum(samples[-1].values()) - sum(samples[WARM_STAGES - 1].values())
    print(f"{tally.total():,} requests in {seconds:.0f} s; wrong replies: {wrong or 'none'}")
    print(f"memory after the first fifth changed by {growth:+.1f} MiB")
    if args.output:
        right = {kind: count for (kind, right), count in sorted(tally.items()) if right}
        figures = {"seconds": seconds, "right": right, "wrong": wrong, "growth_mib": growth, "memory_mib": samples}
        args.output.write_text(json.dumps(figures, indent=2) + "\n")
    print(*unmet_conditions(log), sep="\n")
    raise SystemExit(bool(wrong or unmet_conditions(log)) or growth > ALLOWED_GROWTH_MIB)


if __name__ == "__main__":
    main()
