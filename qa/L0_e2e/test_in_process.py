"""What only the native host promises: no GIL for sound requests, one process, and memory that comes back."""

import json
import os
import shutil
import subprocess

import lightgbm
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import filbert
from filbert.serving.backends import install_backend
from filbert.serving.installation import find_installation
from qa.L0_e2e.client import connect
from qa.L0_e2e.server import HOST, Server, wait_until
from qa.soak import allocated
from qa.support.loans import loans, records_of, trained_pipeline
from qa.support.models import ROWS, save, tensors, trained, write_model

pytestmark = [pytest.mark.in_process, pytest.mark.filterwarnings("ignore:X does not have valid feature names")]

# Holds the server's GIL from when the test opens the pipe until it closes it.
GIL_HOLDER = """
import ctypes, os, threading

def hold():
    libc = ctypes.PyDLL(None)
    pipe = os.open({pipe!r}, os.O_RDONLY)
    libc.mkdir({sign!r}, 0o700)
    libc.read(pipe, ctypes.create_string_buffer(1), 1)

if open("/proc/self/comm").read().startswith("tritonserver"):
    threading.Thread(target=hold, daemon=True).start()
"""


def control(server, model, action):
    status, answer = server.call(f"/v2/repository/models/{model}/{action}", {})
    assert status == 200, answer


@pytest.mark.sanitized
def test_matrices_records_and_reasons_are_answered_while_python_is_stuck(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    (tmp_path / "sitecustomize.py").write_text(GIL_HOLDER.format(pipe=str(pipe), sign=bytes(tmp_path / "held")))
    models, classifier = tmp_path / "models", {"is_classifier": "true"}
    write_model(models / "values", "regressor", 'output {name: "treeshap_output"}')
    write_model(models / "pairs", "binary", tensors([5], [2], 512), predict_proba="true", **classifier)
    write_model(models / "classes", "multiclass", 'output {name: "output__0" data_type: TYPE_INT64}', **classifier)
    write_model(models / "doubles", "lightgbm", 'input {name: "input__0" data_type: TYPE_FP64}')
    write_model(models / "one_row", "regressor", tensors([5], [1], 0))
    filbert.add(trained_pipeline(), models, name="loans", reasons=2, label=True)
    table = loans(20, seed=1)[0].drop(columns="note").dropna()[:1]
    (record,) = records_of(table)
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    with Server(models, "--exit-on-error=true", env=environment) as server, connect(server) as client, pipe.open("w"):
        wait_until((tmp_path / "held").exists, "the GIL to be taken")
        for rows in ROWS[:1], ROWS:
            assert_allclose(client.predict("values", rows)[:, 0], trained("regressor").predict(rows), atol=1e-6)
            assert_allclose(client.predict("pairs", rows), trained("binary").predict_proba(rows), atol=1e-6)
            assert_array_equal(client.predict("classes", rows)[:, 0], trained("multiclass").predict(rows))
            doubles = rows.astype(float)
            assert_allclose(client.predict("doubles", doubles)[:, 0], trained("lightgbm").predict(doubles), atol=1e-14)
        assert_allclose(client.predict("one_row", ROWS[0]), trained("regressor").predict(ROWS[:1]), atol=1e-6)
        for body in record | {"branch": str(record["branch"]), "id": "r1"}, {"records": json.dumps(record)}:
            status, answer = server.call("/v2/models/loans/generate", body)
            assert (status, len(answer["reason_names"])) == (200, 2)
            assert_allclose(answer["output__0"], trained_pipeline().predict_proba(table)[0], atol=1e-6)
        assert not server.workers()
        assert not [mapped.path for mapped in server.triton().memory_maps() if "numba" in mapped.path]


@pytest.mark.sanitized
def test_instances_come_and_go_and_any_name_will_do(tmp_path):
    name = "prêts (v2)"
    write_model(tmp_path / name, "regressor", 'output {name: "margin_output"}')
    with Server(tmp_path, "--model-control-mode=explicit") as server, connect(server) as client:
        for count in 1, 3, 2, 1:
            config = {"output": [{"name": "margin_output"}], "instance_group": [{"kind": "KIND_CPU", "count": count}]}
            client.triton.load_model(name, config=json.dumps({"backend": "fil", **config}))
            for _ in range(2 * count):
                margins = client.infer(name, ROWS)["margin_output"]
                assert_allclose(margins[:, 0], trained("regressor").predict(ROWS), atol=1e-6)
        assert server.stop() == 0
        assert f"successfully unloaded '{name}'" in server.log


def test_unloading_gives_the_memory_back(tmp_path):
    """These models are large enough to be read in a process of their own."""

    def mib():
        return allocated(server.triton()) / 2**20

    random = np.random.default_rng(0)
    rows = random.random((20_000, 5))
    large = lightgbm.LGBMRegressor(n_estimators=10, num_leaves=4096, min_child_samples=1, verbose=-1)
    save(large.fit(rows, random.random(len(rows))), write_model(tmp_path / "0", None) / "1")
    names = [str(number) for number in range(16)]
    for name in names[1:]:
        shutil.copytree(tmp_path / "0", tmp_path / name)
    write_model(tmp_path / "small", "regressor")
    with Server(tmp_path, "--model-control-mode=explicit", "--load-model=small") as server:
        before = mib()
        for name in names:
            control(server, name, "load")
        taken = mib() - before
        assert taken > 50
        with connect(server) as client:
            few = rows[:500]
            assert_allclose(client.predict(names[-1], few)[:, 0], large.predict(few), atol=1e-6)
        for name in names:
            control(server, name, "unload")
        wait_until(lambda: mib() - before < taken / 5, f"{taken:.0f} MiB to come back")


@pytest.mark.sanitized
@pytest.mark.parametrize(
    ("file", "content", "reason"),
    [
        ("python.paths", None, "python.paths: No such file or directory; run filbert install-backend"),
        ("python.paths", b"x" * 9000, "python.paths is damaged"),
        ("python.paths", b"/gone/libpython.so\0/gone/python\0", "/gone/python: No such file or directory"),
        ("python.paths", b"/gone/libpython.so\0/bin/sh\0", "/gone/libpython.so: cannot open"),
        ("start.py", b"import a_package_that_is_gone", "No module named 'a_package_that_is_gone'"),
    ],
    ids=["no paths", "damaged paths", "no program", "no library", "no package"],
)
def test_a_backend_that_cannot_start_says_why_in_one_line(tmp_path, file, content, reason):
    install_backend(tmp_path / "backends")
    (tmp_path / "backends" / "fil" / file).unlink()
    if content is not None:
        (tmp_path / "backends" / "fil" / file).write_bytes(content)
    write_model(tmp_path / "models" / "forest", "regressor")
    triton = find_installation()
    folders = [f"--model-repository={tmp_path}/models", f"--backend-directory={tmp_path}/backends"]
    services = ["--allow-grpc=false", "--allow-metrics=false", f"--http-address={HOST}", "--http-port=0"]
    environment = triton.environment() | Server.variables
    done = subprocess.run([triton.program, *folders, *services], env=environment, capture_output=True, text=True)
    line = next(line for line in done.stderr.splitlines() if "failed to load 'forest'" in line)
    assert (done.returncode, "filbert cannot start: " in line, reason in line) == (1, True, True), done.stderr
