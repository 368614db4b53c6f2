import os

import pytest
from hypothesis import HealthCheck, settings

from qa.examples import CPU_REPOSITORY, GPU_REPOSITORY, ROOT
from qa.L0_e2e.server import Server

settings.register_profile(
    "e2e", max_examples=12, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("e2e")


@pytest.fixture(scope="module")
def example_server():
    repository = ROOT / (GPU_REPOSITORY if os.environ.get("CPU_ONLY") == "0" else CPU_REPOSITORY)
    assert repository.is_dir(), "run qa/generate_example_models.sh first"
    with Server(repository, "--allow-client-shm=true") as server:
        assert server.is_ready(), server.log
        yield server
