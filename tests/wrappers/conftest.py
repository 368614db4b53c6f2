import pytest

from filbert.execution import runner
from tests.gpu.conftest import cupy

__all__ = ["cupy"]


@pytest.fixture(autouse=True)
def few_rows_are_few(monkeypatch):
    """These forests are so small that whole batches would otherwise be added up exactly, and no bound be tested."""
    monkeypatch.setattr(runner, "_FEW_LEAVES", 64)
