"""What a test of a server needs of its card: the real one, or the stand-ins for CuPy and for the CUDA runtime."""

import base64
import mmap
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import numpy as np

SHIM = Path(__file__).parents[2] / "tests" / "gpu" / "shim"
SERVER_FLAGS = ("--allow-client-shm=true", "--allow-gpu-metrics=false")


class RealCard:
    environment = os.environ
    slack = 32 << 20
    """Bytes by which the driver's own use of memory may move."""

    def bytes_taken(self):
        import cupy

        free, total = cupy.cuda.runtime.memGetInfo()
        return total - free

    @contextmanager
    def region(self, name, content):
        """CUDA shared memory that starts with those bytes. Yields its handle, and a function that reads it."""
        from tritonclient.utils import cuda_shared_memory as shared

        region = shared.create_shared_memory_region(name, len(content), 0)
        try:
            shared.set_shared_memory_region(region, [content])
            yield shared.get_raw_handle(region), lambda: shared.get_contents_as_numpy(region, np.uint8, content.shape)
        finally:
            shared.destroy_shared_memory_region(region)


class StandInCard:
    """A server in its environment fails any work on a stream that is not non-blocking."""

    slack = 0

    def __init__(self, folder):
        self._folder, runtime = folder, folder / "cudart.so"
        folder.mkdir()
        subprocess.run(
            ["gcc", "-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", SHIM / "cudart.c", "-o", runtime], check=True
        )
        self.environment = os.environ | {
            "LD_PRELOAD": str(runtime),
            "PYTHONPATH": os.pathsep.join(filter(None, [str(SHIM), os.environ.get("PYTHONPATH")])),
            "FAKE_CUPY_CARD": str(folder),
            "FAKE_CUPY_DEVICES": "1",
            "FAKE_CUPY_NON_BLOCKING": "1",
        }

    def bytes_taken(self):
        files = (path for path in self._folder.glob("[0-9]*") if Path("/proc", path.name).exists())
        return sum(int.from_bytes(path.read_bytes()) for path in files)

    def lose_context(self, pid):
        (self._folder / "lost").write_text(str(pid))

    @contextmanager
    def region(self, name, content):
        file = self._folder / f"region-{name}"
        file.write_bytes(len(content).to_bytes(mmap.PAGESIZE, "little") + content.tobytes())
        try:
            handle = base64.b64encode(file.name.encode().ljust(64, b"\0"))
            yield handle, lambda: np.fromfile(file, np.uint8, offset=mmap.PAGESIZE)
        finally:
            file.unlink()
