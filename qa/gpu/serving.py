"""Serves the models of `qa.gpu.cases` through GPU instances of the real Triton, checks them and times them."""

import argparse
import re
import shutil
import statistics
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import count, groupby, product
from pathlib import Path

import cupy

from qa.gpu.cards import SERVER_FLAGS, RealCard, StandInCard
from qa.gpu.stored_requests import MAIN, Case
from qa.L0_e2e.client import PROTOCOLS, connect
from qa.L0_e2e.server import Server, wait_until

NAMES = ("xgboost", "lightgbm", "forest", "pipeline", "catboost", "calibrated")
GROUPS = {"cpu": "kind: KIND_CPU", "auto": "kind: KIND_AUTO gpus: [0]", "gpu": "kind: KIND_GPU gpus: [0] count: 2"}
ONE_ROW_TARGET = 1.2
"""The most that a lone row may take under KIND_AUTO, as a multiple of its time on a CPU instance."""


class Trial:
    def __init__(self, cases, repository, card, rehearsal):
        self._folder, self._repository, self.card, self._rehearsal = cases, repository, card, rehearsal
        self.cases = {name: Case(cases / name) for name in (*NAMES, "retrained")}
        self.sizes = (1, 70, 200) if rehearsal else (1, 1024, 65_536)
        for name, (kind, group) in product(NAMES, GROUPS.items()):
            file = shutil.copytree(cases / name, repository / f"{name}_{kind}") / "config.pbtxt"
            file.write_text(file.read_text().replace(f'name: "{name}"', "", 1) + f"\ninstance_group {{{group}}}\n")
        self.server = Server(repository, "--model-control-mode=explicit", *SERVER_FLAGS, env=card.environment)

    def control(self, action, kinds=GROUPS):
        for name, kind in product(NAMES, kinds):
            self._control(action, f"{name}_{kind}")

    def instances_start_on_the_card(self):
        self.control("load")
        assert "failed a check of filbert's runtime" not in self.server.log
        for name, (kind, n_instances) in product(NAMES, {"cpu": 0, "auto": 1, "gpu": 2}.items()):
            found = re.findall(rf"{name}_{kind}_0_\d: .* on gpu>, using GPU 0", self.server.log)
            assert len(found) == n_instances, f"{name}_{kind} has {len(found)} instances on the card"

    def every_output_over_http_and_grpc(self):
        for protocol in PROTOCOLS:
            with connect(self.server, protocol) as client:
                for name, kind, n_rows in product(NAMES, ("auto", "gpu"), self.sizes[:2]):
                    for as_json in {False, self.cases[name].takes_records}:
                        request = self.cases[name].request(n_rows, as_json=as_json)
                        request.check(request.ask(client, f"{name}_{kind}"), f"{name}_{kind} over {protocol}")

    def cuda_shared_memory_in_and_out(self):
        for protocol, misaligned in zip(PROTOCOLS, (False, True), strict=True):
            with connect(self.server, protocol) as client:
                for name, kind, n_rows in product(NAMES, GROUPS, self.sizes[:2]):
                    request = self.cases[name].request(n_rows)
                    with request.prepared(client, self.card, misaligned) as (send, read):
                        request.check(read(send(f"{name}_{kind}")), f"{name}_{kind} in shared memory, over {protocol}")

    def all_models_at_once_on_two_instances_each(self):
        with self._load([(f"{name}_gpu", [name]) for name in NAMES] * 2) as (histories, wait):
            n_requests = 4 if self._rehearsal else 200
            wait(lambda: min(map(len, histories)) >= n_requests, "every client's answers")

    def a_reload_under_load(self):
        """No request is lost, each is answered by one version, and a model beside it goes on."""
        self._reload("xgboost_gpu")
        self._reload("xgboost_auto")

    def unloading_gives_the_memory_back(self):
        """Against a server that has had these models before, since compiled kernels stay with the context."""
        self.control("unload", ("auto", "gpu"))
        wait_until(self._has_unloaded, "the models to be gone")
        before = 0 if isinstance(self.card, StandInCard) else self._settled_bytes()
        self.control("load", ("gpu",))
        request = self.cases["xgboost"].request(self.sizes[-1])
        with connect(self.server) as client, request.prepared(client, self.card) as (send, read):
            request.check(read(send("xgboost_gpu")), "a large batch")
        taken = self.card.bytes_taken() - before
        assert taken > self.card.slack, f"the models took only {taken} bytes, so this would show nothing"
        self.control("unload", ("gpu",))
        wait_until(lambda: self.card.bytes_taken() <= before + self.card.slack, "the card's memory")
        print(f"the models took {taken >> 10} KiB, and {(self.card.bytes_taken() - before) >> 10} KiB stayed")

    def time(self):
        """Prints a table, and returns the worst time of one row under KIND_AUTO over that on a CPU instance."""
        print("Microseconds a request over gRPC: the client's median and, in brackets, the mean inside the backend.")
        print(f"{'model':10}{'rows':>6} {'tensors in':14}" + "".join(f"{kind.upper():>20}" for kind in GROUPS))
        worst = 0
        with connect(self.server) as client:
            for name, n_rows, card in product(NAMES, self.sizes, (None, self.card)):
                if card is None or not self.cases[name].takes_records:
                    times = self._race(client, name, n_rows, card)
                    cells = "".join(f"{f'{whole:.0f} ({inside:.1f})':>20}" for whole, inside in times.values())
                    print(f"{name:10}{n_rows:6} {'CUDA memory' if card else 'the request':14}{cells}", flush=True)
                    if (n_rows, card) == (1, None):
                        worst = max(worst, times["auto"][0] / times["cpu"][0])
        return worst

    def _reload(self, model):
        clients = [(model, ["xgboost", "retrained"])] * 2 + [("pipeline_gpu", ["pipeline"])]
        with self._load(clients) as (histories, wait):
            wait(lambda: all(histories), "the old version's answers")
            shutil.copytree(self._folder / "retrained" / "1", self._repository / model / "2")
            self._control("load", model)
            wait(lambda: all("retrained" in each for each in histories[:2]), "the new version's answers")
        assert [[name for name, _ in groupby(each)] for each in histories[:2]] == [["xgboost", "retrained"]] * 2
        shutil.rmtree(self._repository / model / "2")
        self._control("load", model)

    def _race(self, client, name, n_rows, card):
        """The kinds take turns, so that drift falls on all alike."""
        request, seconds = self.cases[name].request(n_rows, outputs=[MAIN]), 0 if self._rehearsal else 0.6
        models, times = {kind: f"{name}_{kind}" for kind in GROUPS}, {kind: [] for kind in GROUPS}
        for model in models.values():
            with request.prepared(client, card) as (send, read):
                request.check(read(send(model)), f"{n_rows} rows to {model}")
        before = {kind: self._nanoseconds_inside(model) for kind, model in models.items()}
        with request.prepared(client, card) as (send, _):
            while len(times["cpu"]) < 3 or sum(map(sum, times.values())) < seconds:
                for kind, model in models.items():
                    start = time.perf_counter()
                    send(model)
                    times[kind].append(time.perf_counter() - start)
        inside = {kind: self._nanoseconds_inside(model) - before[kind] for kind, model in models.items()}
        return {kind: (statistics.median(each) * 1e6, inside[kind] / len(each) / 1e3) for kind, each in times.items()}

    def _nanoseconds_inside(self, model):
        counts = self.server.call(f"/v2/models/{model}/stats")[1]["model_stats"][0]["inference_stats"]
        return sum(counts[f"compute_{part}"]["ns"] for part in ("input", "infer", "output"))

    def _control(self, action, model):
        status, reply = self.server.call(f"/v2/repository/models/{model}/{action}", {})
        assert status == 200, reply

    def _has_unloaded(self):
        return all(model.get("state") != "UNLOADING" for model in self.server.call("/v2/repository/index", {})[1])

    def _settled_bytes(self):
        """The server frees an unloaded model a moment later."""
        time.sleep(3)
        return self.card.bytes_taken()

    @contextmanager
    def _load(self, clients):
        """A client for each model and the cases that it may answer as.

        Yields the case of each answer so far, and a `wait_until` that also ends if a client has failed.
        """
        histories, is_done = [[] for _ in clients], threading.Event()

        def keep_asking(model, names, history):
            with connect(self.server) as client:
                for turn in count():
                    requests = {name: self.cases[name].request((1, 3, 70)[turn % 3], 17 * turn) for name in names}
                    answers = requests[names[0]].ask(client, model)
                    history.append(_whose(answers, requests, model))
                    if is_done.is_set():
                        return

        def wait(condition, what):
            wait_until(lambda: condition() or any(future.done() for future in futures), what)

        with ThreadPoolExecutor(len(clients)) as pool:
            futures = [pool.submit(keep_asking, *client, each) for client, each in zip(clients, histories, strict=True)]
            try:
                yield histories, wait
            finally:
                is_done.set()
            for future in futures:
                future.result()


def _whose(answers, requests, model):
    *others, last = requests
    for name in others:
        with suppress(AssertionError):
            requests[name].check(answers, model)
            return name
    requests[last].check(answers, f"{model} under load")
    return last


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path, help="the folder that qa.gpu.cases filled")
    parser.add_argument("--rehearsal", action="store_true", help="tiny batches, and no target")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        card = StandInCard(Path(scratch, "card")) if cupy.__version__ == "host shim" else RealCard()
        trial = Trial(args.cases, Path(scratch, "models"), card, args.rehearsal)

        def run(check):
            check()
            print("passed:", check.__name__.replace("_", " "), flush=True)

        with trial.server as server:
            try:
                run(trial.instances_start_on_the_card)
                run(trial.every_output_over_http_and_grpc)
                run(trial.cuda_shared_memory_in_and_out)
                run(trial.all_models_at_once_on_two_instances_each)
                run(trial.a_reload_under_load)
                worst = trial.time()
                run(trial.unloading_gives_the_memory_back)
                assert "restarting the server" not in server.log
            except BaseException:
                print(*server.log.splitlines()[-15:], sep="\n")
                raise
    print(f"One row under KIND_AUTO takes at worst {worst:.2f} times a CPU instance's time (target {ONE_ROW_TARGET}).")
    return int(worst > ONE_ROW_TARGET and not args.rehearsal)


if __name__ == "__main__":
    sys.exit(main())
