"""Reads a large model in a process of its own, for a server that is answering requests.

Parsing holds the GIL for up to a quarter of a second at a time, and every request that needs Python would wait.
"""

import json
import logging
import os
import subprocess
import sys
from collections.abc import Mapping
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

from filbert import errors
from filbert.backend.files import find_model_file, read_version
from filbert.backend.native import handover
from filbert.model import Model

logger = logging.getLogger("filbert")

LARGE_BYTES = 1 << 20
"""A smaller folder is read sooner than a process could start."""
NICENESS = 10
_PROGRAM = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import main; main(sys.argv[1])"


def read_apart(config: Mapping[str, Any], version_folder: Path) -> Model:
    path = find_model_file(config, version_folder)
    if sum(file.stat().st_size for file in path.parent.iterdir() if file.is_file()) < LARGE_BYTES:
        return read_version(config, version_folder)
    command = [sys.executable, "-X", "utf8", "-S", "-c", _PROGRAM, str(version_folder), *sys.path]
    with os.fdopen(os.memfd_create("model"), "w+b") as answer:
        done = subprocess.run(command, input=json.dumps(config).encode(), stdout=answer, stderr=subprocess.PIPE)
        if done.returncode:
            # The last line of a traceback, or nothing if the system killed it for its memory.
            why = "".join(done.stderr.decode(errors="replace").splitlines()[-1:])
            raise errors.ModelError(
                f"cannot load {path}: its reader ended with status {done.returncode}. {why}".strip()
            )
        answer.seek(0)
        lines, model, refusal = handover.read(answer)
    for level, line in lines:
        logger.log(level, "%s", line)
    if refusal is not None:
        raise getattr(errors, refusal[0])(refusal[1])
    return model


def main(version_folder: str) -> None:
    os.nice(NICENESS)
    logger.addHandler(log := BufferingHandler(sys.maxsize))
    logger.setLevel(logging.INFO)
    model = refusal = None
    try:
        model = read_version(json.load(sys.stdin), Path(version_folder))
    except errors.FilbertError as error:
        public = next(kind for kind in type(error).__mro__ if kind.__module__ == errors.__name__)
        refusal = public.__name__, str(error)
    handover.write(([(line.levelno, line.getMessage()) for line in log.buffer], model, refusal), sys.stdout.buffer)
