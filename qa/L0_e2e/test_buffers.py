"""The native host with split buffers, GPU memory and failing copies, which `buffers.c` brings about."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from numpy.testing import assert_allclose, assert_array_equal
from tritonclient.utils import InferenceServerException

from qa.gpu.cards import SHIM
from qa.L0_e2e.client import connect
from qa.L0_e2e.server import Server
from qa.support.models import ROWS, tensors, trained, write_model

pytestmark = [pytest.mark.in_process, pytest.mark.sanitized]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("buffers")
    source, library = Path(__file__).with_name("buffers.c"), root / "buffers.so"
    subprocess.run(["gcc", "-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", source, "-o", library], check=True)
    extras = 'input {name: "base_margin"} output [{name: "margin_output"}, {name: "label_output"}]'
    for name, kind in ("cpu", "KIND_CPU"), ("gpu", "KIND_MODEL"):
        write_model(root / "models" / name, "multiclass", f"{extras} instance_group [{{kind: {kind}}}]")
    in_fours = "dynamic_batching {preferred_batch_size: 10 max_queue_delay_microseconds: 60000000}"
    write_model(
        root / "models" / "joined", "regressor", tensors([5], [1]) + in_fours + "instance_group {kind: KIND_CPU}"
    )
    (kind := root / "kind").touch()
    variables = {"LD_PRELOAD": str(library), "BUFFER_KIND": str(kind), "PYTHONPATH": str(SHIM)}
    variables["FAKE_CUPY_NON_BLOCKING"] = "1"
    with Server(root / "models", "--exit-on-error=true", env=os.environ | variables) as server:
        server.use_buffers = kind.write_text
        yield server


@pytest.mark.parametrize(("model", "kind"), [("cpu", "s"), ("cpu", "d"), ("gpu", "s"), ("gpu", "v")])
@pytest.mark.parametrize("count", [1, 50])
def test_every_output_is_right(server, model, kind, count):
    server.use_buffers(kind)
    rows, base, truth = ROWS[:count], ROWS[:count, 2:].copy(), trained("multiclass")
    with connect(server) as client:
        assert_allclose(client.predict(model, rows), truth.predict_proba(rows), atol=1e-6)
        answers = client.infer(model, rows, base_margin=base)
    assert_allclose(answers["output__0"], truth.predict_proba(rows, base_margin=base), atol=1e-6)
    assert_allclose(answers["margin_output"], truth.predict(rows, base_margin=base, output_margin=True), atol=1e-5)
    assert_array_equal(answers["label_output"][:, 0].astype(int), truth.predict(rows, base_margin=base))


@pytest.mark.parametrize(
    ("kind", "failure"), [("s", None), ("d", None), ("c", "invalid argument"), ("o", "out of memory")]
)
def test_a_buffer_that_fails_costs_the_rest_of_its_batch_nothing(server, kind, failure):
    """The four requests make one batch. The faults strike that of two rows."""

    def send(rows):
        if failure and len(rows) == 2:
            with pytest.raises(InferenceServerException, match=failure):
                client.predict("joined", rows)
        else:
            assert_allclose(client.predict("joined", rows)[:, 0], trained("regressor").predict(rows), atol=1e-6)

    server.use_buffers(kind)
    with connect(server) as client, ThreadPoolExecutor(4) as pool:
        list(pool.map(send, [ROWS[:1], ROWS[1:3], ROWS[3:6], ROWS[6:10]]))
