"""The GPU engine inside the real server. Without a card it runs on the host shim for CuPy."""

import os

import numpy as np
import pytest
from numpy.testing import assert_allclose

from qa.examples import ROOT
from qa.L0_e2e.client import connect
from qa.L0_e2e.server import Server
from qa.support.models import ROWS, trained, write_model

SHIM = ROOT / "tests" / "gpu" / "shim"
HAS_CARD = os.environ.get("CPU_ONLY") == "0"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("gpu")
    # Triton refuses KIND_GPU where it sees no card, but KIND_MODEL leaves the choice to the backend.
    text = f"instance_group [{{kind: {'KIND_GPU gpus: [0]' if HAS_CARD else 'KIND_MODEL'} count: 2}}]"
    write_model(root / "forest", "multiclass", text, transfer_threshold=2, FORCE_CPU_ONLY_INPUT_TENSORS="no")
    environment = os.environ | ({} if HAS_CARD else {"PYTHONPATH": str(SHIM)})
    with Server(root, "--exit-on-error=true", "--allow-client-shm=true", env=environment) as server:
        yield server


@pytest.mark.parametrize("count", [1, 2, 3, len(ROWS)])
def test_host_rows_on_either_side_of_the_transfer_threshold(server, count):
    assert server.log.count("on gpu>, using GPU 0") == 2
    with connect(server) as client:
        answer = client.predict("forest", ROWS[:count])
    assert_allclose(answer, trained("multiclass").predict_proba(ROWS[:count]), atol=1e-6)


@pytest.mark.skipif(not HAS_CARD, reason="needs a GPU: set CPU_ONLY=0")
def test_cuda_shared_memory(server):
    from tritonclient.utils import cuda_shared_memory as cuda

    expected = trained("multiclass").predict_proba(ROWS).astype(np.float32)
    with connect(server) as client:
        given = client.api.InferInput("input__0", list(ROWS.shape), "FP32")
        wanted = client.api.InferRequestedOutput("output__0")
        regions = {}
        for name, tensor, size in ("rows", given, ROWS.nbytes), ("answers", wanted, expected.nbytes):
            regions[name] = cuda.create_shared_memory_region(name, size, 0)
            client.triton.register_cuda_shared_memory(name, cuda.get_raw_handle(regions[name]), 0, size)
            tensor.set_shared_memory(name, size)
        cuda.set_shared_memory_region(regions["rows"], [ROWS])
        client.triton.infer("forest", [given], outputs=[wanted])
        assert_allclose(cuda.get_contents_as_numpy(regions["answers"], np.float32, expected.shape), expected, atol=1e-6)
