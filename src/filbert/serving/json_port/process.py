"""Starts and stops the JSON port's workers. Each reads its settings on standard input, and ends when that closes."""

import json
import logging
import os
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filbert.errors import EngineError
from filbert.process.cores import usable_cores
from filbert.serving.endpoints import PRIVATE_SOCKET, Endpoint, http_endpoint
from filbert.serving.flags import Flags
from filbert.serving.json_port.settings import JsonPortSettings

logger = logging.getLogger("filbert")

MOST_USUAL_WORKERS = 8
# It finds packages just where this process does, which in an image is not on PYTHONPATH.
_PROGRAM = "import sys; sys.path[:] = sys.argv[1:]; from filbert.serving.json_port.routes import main; main()"


@dataclass(frozen=True)
class JsonPortOptions:
    n_workers: int | None = None
    shadows: Sequence[tuple[str, str, str]] = ()


class JsonPort:
    def __init__(
        self, endpoint: Endpoint, endpoints: Sequence[Endpoint], flags: Flags, roll_call: Path, options: JsonPortOptions
    ) -> None:
        http, self._listener = http_endpoint(endpoints), endpoint.listen()
        self._settings = JsonPortSettings(
            listener=self._listener.fileno(),
            # A socket's path must be short, so it starts from the working folder.
            triton_address=PRIVATE_SOCKET if http is None else http.local_address,
            triton_port=None if http is None else http.port,
            roll_call=os.fspath(roll_call),
            keys=flags.restricted_apis(),
            shadows=list(options.shadows),
        )
        # A worker spends about as long on a request as Triton does.
        n_workers = options.n_workers or max(1, min(usable_cores() // 2, MOST_USUAL_WORKERS))
        self._workers = [self._start_worker() for _ in range(n_workers)]

    def is_running(self) -> bool:
        return any(worker.poll() is None for worker in self._workers)

    def revive(self) -> None:
        """Replaces any worker that has crashed. Meanwhile, new connections wait."""
        for place, worker in enumerate(self._workers):
            if (status := worker.poll()) is None:
                continue
            if status >= 0:
                raise EngineError(f"the JSON port exited with status {status}; its log says why")
            logger.error("a worker of the JSON port was ended by signal %d; starting another", -status)
            self._workers[place] = self._start_worker()

    def stop(self) -> None:
        """The port closes, and each worker answers the requests that it has and exits."""
        self._listener.close()
        for worker in self._workers:
            assert worker.stdin is not None
            worker.stdin.close()

    def kill(self) -> None:
        for worker in self._workers:
            worker.kill()
            worker.wait()

    def _start_worker(self) -> subprocess.Popen[bytes]:
        worker = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _PROGRAM, *map(os.path.abspath, sys.path)],
            bufsize=0,
            cwd=self._settings["roll_call"],
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            stdin=subprocess.PIPE,
            start_new_session=True,
            pass_fds=[self._listener.fileno()],
        )
        assert worker.stdin is not None
        with suppress(BrokenPipeError):
            worker.stdin.write(json.dumps(self._settings).encode() + b"\n")
        return worker
