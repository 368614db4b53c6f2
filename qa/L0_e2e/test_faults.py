"""What goes wrong in operation: models change under load, files are damaged, processes are killed."""

import json
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import cache
from http.client import HTTPConnection
from itertools import groupby
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from lightgbm import LGBMRegressor
from xgboost import XGBClassifier

from filbert.backend import roll_call
from filbert.serving import supervisor
from qa import soak
from qa.L0_e2e.client import connect
from qa.L0_e2e.server import PATIENCE, Server, wait_until
from qa.support.models import ROWS, TWO_CLASSES, save, tensors, trained, write_model

pytestmark = pytest.mark.filterwarnings("ignore:X does not have valid feature names")
KINDS = ("binary", "regressor")


@cache
def retrained():
    """What may follow the binary model as its next version."""
    return XGBClassifier(n_estimators=3, max_depth=2, n_jobs=1).fit(ROWS, TWO_CLASSES)


def whose_answer(client, model):
    """The kind of model that gave all of an answer."""
    answer, rows = client.predict(model, ROWS[:8])[:, 0], ROWS[:8]
    known = {
        "binary": trained("binary").predict_proba(rows)[:, 1],
        "retrained": retrained().predict_proba(rows)[:, 1],
        "regressor": trained("regressor").predict(rows),
    }
    (kind,) = [kind for kind, values in known.items() if np.allclose(answer, values, atol=1e-6)]
    return kind


@contextmanager
def under_load(server, model):
    """Yields, per client, the kinds that have answered it so far. A lost request or a mixed answer raises."""
    done, histories = threading.Event(), [[], []]
    retrained()

    def keep_asking(history):
        with connect(server) as client:
            while not done.wait(0.002):
                history.append(whose_answer(client, model))

    with ThreadPoolExecutor(len(histories)) as pool:
        futures = [pool.submit(keep_asking, history) for history in histories]
        try:
            wait_until(lambda: all(histories), "the first answers")
            yield histories
        finally:
            done.set()
            for future in futures:
                future.result()


def add_version(folder, number, keep_bytes=None):
    """Moves the version in whole, as Triton's polling requires."""
    staged = folder.parent.parent / "staged"
    save(retrained(), staged)
    (staged / "xgboost.json").write_bytes((staged / "xgboost.json").read_bytes()[:keep_bytes])
    staged.rename(folder / str(number))


@contextmanager
def leaves_nothing(server):
    """Checks that the server's processes, shared memory and temporary folder as of now are gone afterwards."""
    family = psutil.Process(server.process.pid).children(recursive=True)
    files = [Path("/dev/shm", worker.cmdline()[2]) for worker in server.workers()]
    files += [Path(server.triton().cwd())]
    assert all(path.exists() for path in files)
    yield

    def remains():
        alive = []
        for process in family:
            with suppress(psutil.NoSuchProcess):
                alive += [process] if process.status() != psutil.STATUS_ZOMBIE else []
        return alive + [path for path in files if path.exists()]

    wait_until(lambda: not remains(), "everything to be gone")


def count_loaded(server):
    """The instances that are serving, or have yet to finish unloading."""
    signed_in = len(list(Path(server.triton().environ()[roll_call.FOLDER_VARIABLE]).glob("*.serving")))
    return max(signed_in, len(server.workers()))


def wait_for_start(server, count):
    wait_until(lambda: server.has_opened_ports(count), f"start {count} of the server")


@pytest.fixture
def root(tmp_path):
    for kind in KINDS:
        write_model(tmp_path / "models" / kind, kind, tensors([5], [1]))
    return tmp_path / "models"


def test_loading_unloading_and_replacing_under_load_and_then_a_killed_process(root):
    def control(model, action):
        return server.call(f"/v2/repository/models/{model}/{action}", {})

    with Server(root, "--model-control-mode=explicit", "--load-model=binary") as server:
        with under_load(server, "binary") as histories:
            assert control("regressor", "load")[0] == 200
            add_version(root / "binary", 2, keep_bytes=900)
            status, refusal = control("binary", "load")
            assert (status, "2/xgboost.json" in refusal["error"]) == (400, True)
            assert control("regressor", "unload")[0] == 200
            assert {kind for history in histories for kind in history} == {"binary"}
            shutil.rmtree(root / "binary" / "2")
            add_version(root / "binary", 3)
            assert control("binary", "load")[0] == 200
            wait_until(lambda: all(history[-1] == "retrained" for history in histories), "the new version")
        assert [[kind for kind, _ in groupby(history)] for history in histories] == [["binary", "retrained"]] * 2
        assert "restarting" not in server.log

        # What clients have loaded and unloaded must outlast the restart.
        assert (control("regressor", "load")[0], control("binary", "unload")[0]) == (200, 200)
        wait_until(lambda: count_loaded(server) == 1, "the unloaded model to be gone")
        regions = [Path("/dev/shm", worker.cmdline()[2]) for worker in server.workers()]
        assert all(region.name.startswith("triton_python_backend_shm_region_") for region in regions)
        (victim,) = server.workers() if server.isolate else [server.triton()]
        victim.kill()
        wait_for_start(server, 2)
        assert server.is_ready("regressor")
        with connect(server) as client:
            assert whose_answer(client, "regressor") == "regressor"
        assert not server.is_ready("binary")
        assert not any(region.exists() for region in regions)
        cause = "a worker of regressor has died" if server.isolate else "Triton crashed with status 137"
        assert f"{cause}; restarting the server" in server.log

        with leaves_nothing(server):
            assert server.stop(signal.SIGTERM) == 0


@pytest.mark.sanitized
def test_polling_keeps_the_old_version_until_a_sound_one_comes_and_a_killed_serve_leaves_nothing(root):
    shutil.rmtree(root / "regressor")
    with Server(root, "--model-control-mode=poll", "--repository-poll-secs=1") as server:
        with under_load(server, "binary") as histories:
            add_version(root / "binary", 2, keep_bytes=900)
            wait_until(lambda: "failed to load 'binary' version 2" in server.log, "the refusal")
            assert server.is_ready("binary")
            add_version(root / "binary", 3)
            wait_until(lambda: all(history[-1] == "retrained" for history in histories), "the new version")
        assert [[kind for kind, _ in groupby(history)] for history in histories] == [["binary", "retrained"]] * 2
        wait_until(lambda: count_loaded(server) == 1, "the old version to be gone")
        with leaves_nothing(server):
            server.stop(signal.SIGKILL)


@pytest.mark.in_process
def test_triton_is_restarted_after_each_crash_up_to_a_limit_and_then_serve_cleans_up_and_fails(root):
    huge = {"inputs": [{"name": "input__0", "datatype": "FP32", "shape": [2**50, 5], "data": [1, 2, 3, 4, 5]}]}
    with Server(root, "--model-control-mode=explicit") as server:
        assert server.call("/v2/repository/models/regressor/load", {})[0] == 200
        for crash in range(1, supervisor.MOST_CRASHES + 1):
            # Triton 2.51 aborts on this request. Later ones refuse it.
            if crash > 1 or server.call("/v2/models/regressor/infer", huge)[0] is not None:
                server.triton().kill()
            wait_for_start(server, crash + 1)
            with connect(server) as client:
                assert (whose_answer(client, "regressor"), server.is_ready("binary")) == ("regressor", False)
        with leaves_nothing(server):
            server.triton().kill()
            assert server.process.wait(PATIENCE) == 128 + signal.SIGKILL
        assert f"after {supervisor.MOST_CRASHES} restarts" in server.log


@pytest.mark.sanitized
def test_a_shape_whose_size_overflows_is_refused_and_harms_no_one(tmp_path):
    def send(model, shape, n_bytes):
        given = {"name": "input__0", "datatype": "FP32", "shape": shape, "parameters": {"binary_data_size": n_bytes}}
        header = json.dumps({"inputs": [given]}).encode()
        with closing(HTTPConnection(server.http_url, timeout=PATIENCE)) as connection:
            lengths = {"Inference-Header-Content-Length": len(header)}
            connection.request("POST", f"/v2/models/{model}/infer", header + bytes(n_bytes), lengths)
            return connection.getresponse().status

    write_model(tmp_path / "any_rows", "regressor", tensors([-1, 5], [-1, 1], 0))
    write_model(tmp_path / "any_width", "regressor", tensors([-1], [1]))
    write_model(tmp_path / "any_shape", "regressor", tensors([-1, -1], [-1, 1], 0))
    with Server(tmp_path) as server, connect(server) as client:
        for model, shape, n_bytes in (
            ("any_rows", [2**62, 5], 0),
            ("any_rows", [2**62 + 1, 5], 20),
            ("any_width", [4, 2**62], 0),
            ("any_shape", [2**62, 0], 0),
            ("any_shape", [2**32, 2**32], 0),
        ):
            assert send(model, shape, n_bytes) == 400
            assert whose_answer(client, model) == "regressor"
        assert "restarting" not in server.log


@pytest.mark.in_process
def test_the_log_says_what_clients_cannot_see(tmp_path):
    frame = pd.DataFrame(ROWS.astype(float), columns=list("abcde")).assign(a=1.7e9 + np.arange(len(ROWS)))
    for version, rows in (("1", frame), ("2", frame.iloc[:, ::-1])):
        save(LGBMRegressor(n_estimators=3, verbose=-1).fit(rows, frame.a % 100), tmp_path / "model" / version)
    write_model(tmp_path / "model", None, tensors([5], [1]))
    with Server(tmp_path) as server:
        assert "clients of version 1 would be answered wrongly by version 2" in server.log
        assert "too coarse for this model's feature(s) 'a'" in server.log and "TYPE_FP64" in server.log


def test_large_batches_under_a_thread_limit(tmp_path):
    tally, log = soak.run(tmp_path, 1500, Server.isolate, n_distinct=300)[:2]
    assert {"large by http", "large_limited by http"} <= {kind for kind, _ in tally}
    assert all(right for _, right in tally) and not soak.unmet_conditions(log)
