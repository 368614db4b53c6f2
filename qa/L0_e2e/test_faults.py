"""What goes wrong in operation: models change under load, files are damaged, processes are killed."""

import os
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import groupby
from pathlib import Path

import numpy as np
import psutil
import pytest

from qa.L0_e2e.client import connect
from qa.L0_e2e.server import Server, wait_until
from tests.backend.models import ROWS, save, tensors, trained, write_model

pytestmark = pytest.mark.filterwarnings("ignore:X does not have valid feature names")
KINDS = ("binary", "regressor")


def whose_answer(client, model):
    """The kind of model that gave all of an answer."""
    answer = client.predict(model, ROWS[:8])[:, 0]
    known = trained("binary").predict_proba(ROWS[:8])[:, 1], trained("regressor").predict(ROWS[:8])
    (kind,) = [kind for kind, values in zip(KINDS, known, strict=True) if np.allclose(answer, values, atol=1e-6)]
    return kind


@contextmanager
def under_load(server, model):
    """Yields, per client, the kinds that have answered it so far. A lost request or a mixed answer raises."""
    done, histories = threading.Event(), [[], []]

    def keep_asking(history):
        with connect(server) as client:
            while not done.wait(0.002):
                history.append(whose_answer(client, model))

    with ThreadPoolExecutor(len(histories)) as pool:
        futures = [pool.submit(keep_asking, history) for history in histories]
        try:
            wait_until(lambda: all(histories), 30, "the first answers")
            yield histories
        finally:
            done.set()
            for future in futures:
                future.result()


def add_version(folder, number, kind, keep_bytes=None):
    """Moves the version in whole, as Triton's polling requires."""
    staged = folder.parent.parent / "staged"
    save(trained(kind), staged)
    (staged / "xgboost.json").write_bytes((staged / "xgboost.json").read_bytes()[:keep_bytes])
    staged.rename(folder / str(number))


def workers(server):
    found = []
    for process in psutil.Process(server.process.pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            found += [process] if process.name().startswith("triton_python_b") else []
    return found


@contextmanager
def leaves_nothing(server):
    """Checks that the server's processes, shared memory and temporary folder as of now are gone afterwards."""
    family = psutil.Process(server.process.pid).children(recursive=True)
    files = [Path("/dev/shm", worker.cmdline()[2]) for worker in workers(server)]
    files += [Path(workers(server)[0].cwd())]
    assert all(path.exists() for path in files)
    yield

    def remains():
        alive = []
        for process in family:
            with suppress(psutil.NoSuchProcess):
                alive += [process] if process.status() != psutil.STATUS_ZOMBIE else []
        return alive + [path for path in files if path.exists()]

    wait_until(lambda: not remains(), 10, "everything to be gone")


@pytest.fixture
def root(tmp_path):
    for kind in KINDS:
        write_model(tmp_path / "models" / kind, kind, tensors([5], [1]))
    return tmp_path / "models"


def test_loading_unloading_and_replacing_under_load_and_then_a_killed_worker(root):
    def control(model, action):
        return server.call(f"/v2/repository/models/{model}/{action}", {})

    with Server(root, "--model-control-mode=explicit", "--load-model=binary") as server:
        with under_load(server, "binary") as histories:
            assert control("regressor", "load")[0] == 200
            add_version(root / "binary", 2, "regressor", keep_bytes=900)
            status, refusal = control("binary", "load")
            assert (status, "2/xgboost.json" in refusal["error"]) == (400, True)
            assert control("regressor", "unload")[0] == 200
            assert {kind for history in histories for kind in history} == {"binary"}
            shutil.rmtree(root / "binary" / "2")
            add_version(root / "binary", 3, "regressor")
            assert control("binary", "load")[0] == 200
            wait_until(lambda: all(history[-1] == "regressor" for history in histories), 30, "the new version")
        assert [[kind for kind, _ in groupby(history)] for history in histories] == [["binary", "regressor"]] * 2
        assert "restarting" not in server.log

        # What clients have loaded and unloaded must outlast the restart.
        assert (control("regressor", "load")[0], control("binary", "unload")[0]) == (200, 200)
        wait_until(lambda: len(workers(server)) == 1, 30, "the unloaded model's workers to end")
        (worker,) = workers(server)
        region = Path("/dev/shm", worker.cmdline()[2])
        worker.kill()
        wait_until(lambda: not server.is_ready("regressor"), 10, "the model to stop reporting ready")
        wait_until(lambda: server.is_ready("regressor"), 120, "the model to return")
        with connect(server) as client:
            assert whose_answer(client, "regressor") == "regressor"
        assert not server.is_ready("binary")
        assert not region.exists()
        assert "a worker of regressor has died; restarting the server" in server.log

        with leaves_nothing(server):
            assert server.stop(signal.SIGTERM) == 0


def test_polling_keeps_the_old_version_until_a_sound_one_comes_and_a_killed_serve_leaves_nothing(root):
    shutil.rmtree(root / "regressor")
    with Server(root, "--model-control-mode=poll", "--repository-poll-secs=1") as server:
        with under_load(server, "binary") as histories:
            add_version(root / "binary", 2, "regressor", keep_bytes=900)
            wait_until(lambda: "failed to load 'binary' version 2" in server.log, 60, "the refusal")
            assert server.is_ready("binary")
            add_version(root / "binary", 3, "regressor")
            wait_until(lambda: all(history[-1] == "regressor" for history in histories), 60, "the new version")
        assert [[kind for kind, _ in groupby(history)] for history in histories] == [["binary", "regressor"]] * 2
        wait_until(lambda: len(workers(server)) == 1, 30, "the old version's worker to end")
        with leaves_nothing(server):
            server.stop(signal.SIGKILL)


def test_when_triton_is_killed_serve_cleans_up_and_fails(root):
    shutil.rmtree(root / "regressor")
    with Server(root) as server, leaves_nothing(server):
        os.kill(workers(server)[0].ppid(), signal.SIGKILL)
        assert server.process.wait(30) == 128 + signal.SIGKILL
