import os
import subprocess
import sys

import pytest

from filbert.process import cache

SCRIPT = """
from numba.core import event
from filbert.engines.cpu.simd.jit import compile_kernel
from filbert.engines.cpu.linear.kernel import linear_kernel
from filbert.engines.cpu.program import SIGNATURE

with event.install_recorder("numba:compile") as compilations:
    assert callable(compile_kernel(linear_kernel, SIGNATURE))
print("compiled" if compilations.buffer else "cached")
"""


def start(folder):
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(folder)}
    return subprocess.run([sys.executable, "-c", SCRIPT], env=environment, capture_output=True, text=True)


def test_a_kernel_compiles_once_and_again_if_its_machine_code_is_damaged(tmp_path):
    assert [start(tmp_path).stdout, start(tmp_path).stdout] == ["compiled\n", "cached\n"]
    (stored,) = tmp_path.rglob("*.nbc")
    with stored.open("r+b") as file:
        file.seek(1024)
        file.write(bytes(4096))
    done = start(tmp_path)
    assert (done.stdout, "is damaged" in done.stderr) == ("compiled\n", True)
    assert start(tmp_path).stdout == "cached\n"


def test_kernels_work_with_nowhere_to_cache():
    done = start("/dev/null/cache")
    assert done.stdout == "compiled\n"
    assert "NUMBA_CACHE_DIR" in done.stderr


@pytest.mark.parametrize(
    "damage", [lambda stored: b"", lambda stored: stored[:-1], lambda stored: stored[:40] + b"?" + stored[41:]]
)
def test_a_damaged_entry_counts_as_absent(damage, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    cache.write_entry("entry", b"some machine code")
    assert cache.read_entry("entry") == b"some machine code"
    (path,) = tmp_path.glob("*/*")
    path.with_name("other").write_bytes(path.read_bytes())
    path.write_bytes(damage(path.read_bytes()))
    assert [cache.read_entry(name) for name in ("entry", "other", "absent")] == [None] * 3
