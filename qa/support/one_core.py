"""A pytest plugin for runs that share the machine with each other. `pyproject.toml` always loads it."""

import gc
import os

import pytest

# The training libraries would each take every core, and their threads spin while they wait for one. LightGBM's
# estimators ask joblib how many there are, and not OpenMP.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("LOKY_MAX_CPU_COUNT", "1")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Imports make millions of objects that stay, and the collector would look through them again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000)
        gc.enable()


def pytest_unconfigure():
    """Otherwise XGBoost's models would outlive its library, and each complain."""
    gc.unfreeze()
