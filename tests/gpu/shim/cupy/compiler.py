"""g++, in the place of NVRTC."""

import hashlib
import os
import subprocess
import tempfile
from pathlib import Path

CACHE = Path(tempfile.gettempdir(), f"filbert-host-shim-{os.getuid()}")


class CompileException(Exception):
    pass


def build(source, *flags):
    """A shared library, kept between runs and processes."""
    CACHE.mkdir(mode=0o700, exist_ok=True)
    library = CACHE / f"{hashlib.sha256(repr((source, flags)).encode()).hexdigest()[:32]}.so"
    if not library.exists():
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            fresh = Path(folder, library.name)
            command = ["g++", "-shared", "-fPIC", "-xc++", "-", "-xnone", *flags, "-o", fresh]
            environment = {name: value for name, value in os.environ.items() if not name.startswith("LD_")}
            done = subprocess.run(command, input=source, capture_output=True, encoding="utf-8", env=environment)
            if done.returncode:
                raise CompileException(done.stderr)
            fresh.replace(library)
    return library
