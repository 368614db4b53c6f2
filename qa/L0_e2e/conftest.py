import os

import pytest
from hypothesis import HealthCheck, settings

from qa.examples import CPU_REPOSITORY, GPU_REPOSITORY
from qa.examples.repositories import DIRECTORY
from qa.L0_e2e import sanitizing
from qa.L0_e2e.server import Server

settings.register_profile(
    "e2e", max_examples=12, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("e2e")


def pytest_addoption(parser):
    parser.addoption("--isolate", action="store_true", help="serve through Triton's Python backend")
    parser.addoption("--sanitize", action="store_true", help="only the tests of the C library, under AddressSanitizer")


def pytest_configure(config):
    Server.isolate = config.getoption("--isolate")
    config.addinivalue_line("markers", "in_process: for the native host alone, or the same under either host")
    config.addinivalue_line("markers", "sanitized: also runs with --sanitize")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--sanitize"):
        items[:] = [item for item in items if item.get_closest_marker("sanitized")]
    if Server.isolate:
        items[:] = [item for item in items if not item.get_closest_marker("in_process")]


@pytest.fixture(scope="session", autouse=True)
def sanitizer(request, tmp_path_factory):
    if request.config.getoption("--sanitize"):
        Server.variables = sanitizing.prepare(tmp_path_factory.mktemp("sanitized"))


@pytest.fixture(scope="module")
def example_server():
    repository = DIRECTORY / (GPU_REPOSITORY if os.environ.get("CPU_ONLY") == "0" else CPU_REPOSITORY)
    assert repository.is_dir(), "run qa/generate_example_models.sh first"
    with Server(repository, "--allow-client-shm=true") as server:
        assert server.is_ready(), server.log
        yield server
