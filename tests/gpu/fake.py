"""Puts the host shim in CuPy's place. Another process needs only `SHIM` on its PYTHONPATH."""

import importlib.util
import sys
from contextlib import contextmanager
from functools import cache
from pathlib import Path

SHIM = Path(__file__).parent / "shim"


@cache
def _load():
    spec = importlib.util.spec_from_file_location("host_shim", SHIM / "cupy" / "__init__.py")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@contextmanager
def fake_cupy():
    """Within this, `import cupy` gives the shim. Engines made meanwhile keep it."""
    before = sys.modules.get("cupy")
    sys.modules["cupy"] = _load()
    try:
        yield _load()
    finally:
        del sys.modules["cupy"]
        if before is not None:
            sys.modules["cupy"] = before
