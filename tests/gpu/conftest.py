import pytest

from tests.gpu.fake import fake_cupy


@pytest.fixture
def cupy():
    with fake_cupy() as module:
        yield module
