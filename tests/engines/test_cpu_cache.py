import os
import subprocess
import sys

SCRIPT = """
import sys
from numba.core import caching, event
from filbert.engines.cpu.jit import compile_kernel
from filbert.engines.cpu.linear import linear_kernel
from filbert.engines.cpu.program import SIGNATURE

if sys.argv[1:]:
    def refuse(self):
        raise PermissionError("read-only file system")
    caching._CacheLocator.ensure_cache_path = refuse
with event.install_recorder("numba:compile") as compilations:
    assert callable(compile_kernel(linear_kernel, SIGNATURE))
print("compiled" if compilations.buffer else "cached")
"""


def start(cache, *args):
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(cache)}
    return subprocess.run([sys.executable, "-c", SCRIPT, *args], env=environment, capture_output=True, text=True)


def test_a_kernel_compiles_once_and_again_if_its_cache_is_damaged(tmp_path):
    assert [start(tmp_path).stdout, start(tmp_path).stdout] == ["compiled\n", "cached\n"]
    for stored in tmp_path.rglob("*.nbc"):
        stored.write_bytes(stored.read_bytes()[:100])
    assert start(tmp_path).stdout == "compiled\n"


def test_kernels_work_with_nowhere_to_cache(tmp_path):
    done = start(tmp_path, "read-only")
    assert done.stdout == "compiled\n"
    assert "NUMBA_CACHE_DIR" in done.stderr
