"""Runs Triton and the JSON port: passes signals on, restarts them after a crash, and leaves nothing behind."""

import logging
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from filbert.backend import listing, roll_call
from filbert.errors import ConfigError
from filbert.runtime.native_library import LISTENERS_LIBRARY, find_library
from filbert.serving import janitor
from filbert.serving.backends import lay_out_backends
from filbert.serving.endpoints import JSON, LISTENERS_VARIABLE, Endpoint, check_ports, handing_over
from filbert.serving.flags import Flags, is_shell_safe, link_repositories
from filbert.serving.installation import Installation, preloading
from filbert.serving.json_port.process import JsonPort, JsonPortOptions
from filbert.serving.loaded_models import LoadedModels

logger = logging.getLogger("filbert")

POLL_SECONDS = 0.1
DRAIN_SECONDS = 2.0
"""How long healthy models get to finish their requests before a restart."""
ECHO_SECONDS = 0.5
"""A launcher may pass on a Ctrl-C that the terminal has already sent us. Signals this close count as one."""
MOST_CRASHES, CRASH_MEMORY_SECONDS = 5, 600.0
"""After so many restarts for a crash in so long, the next crash is final."""
_KILLED_BY = 128


def serve(
    installation: Installation,
    flags: Flags,
    endpoints: Sequence[Endpoint],
    isolate: bool,
    json_options: JsonPortOptions,
) -> int:
    """Serves until a signal says stop or Triton exits, and returns the exit status."""
    check_ports(endpoints, flags)
    with _stop_signals() as signals, _run_folder() as (folder, janitor_input):
        flags = _prepare(installation, flags, folder, isolate)
        crashes: list[float] = []
        while True:
            run = _Run(installation, flags, endpoints, folder, janitor_input, json_options)
            try:
                if fault := run.watch(signals):
                    logger.error("%s; restarting the server", fault)
                    run.stop(DRAIN_SECONDS, signals)
                elif signals:
                    run.stop(float(flags.get("exit-timeout-secs", "30")) + DRAIN_SECONDS, signals)
            finally:
                status = run.finish()
            if signals:
                return 0
            if not fault and not _restarts_after(status, crashes):
                return status
            flags = run.loaded_models.flags_to_restore()


def _restarts_after(status: int, crashes: list[float]) -> bool:
    """Triton exits with a small status for what a restart cannot mend, such as a wrong flag. A crash is a signal."""
    crashes[:] = [moment for moment in crashes if time.monotonic() - moment < CRASH_MEMORY_SECONDS]
    if status > _KILLED_BY and len(crashes) < MOST_CRASHES:
        crashes.append(time.monotonic())
        logger.error("Triton crashed with status %d; restarting the server", status)
        return True
    if status:
        again = f" after {len(crashes)} restarts" if status > _KILLED_BY else ""
        logger.error("Triton exited with status %d%s; its log says why", status, again)
    return False


class _Run:
    """One life of the server, in a process group of its own, so that Ctrl-C reaches only the supervisor."""

    def __init__(
        self,
        installation: Installation,
        flags: Flags,
        endpoints: Sequence[Endpoint],
        folder: Path,
        janitor_input: IO[str],
        json_options: JsonPortOptions,
    ) -> None:
        self._folder, self._janitor_input = folder, janitor_input
        self._workers = Path(tempfile.mkdtemp(prefix="run-", dir=folder))
        self.loaded_models = LoadedModels(flags, endpoints, self._workers)
        environment = installation.environment() | {roll_call.FOLDER_VARIABLE: str(self._workers)}
        self._json_port = None
        if endpoint := next((each for each in endpoints if each.service == JSON), None):
            self._json_port = JsonPort(endpoint, endpoints, flags, self._workers, json_options)
            environment[listing.VARIABLE] = "1"
        with handing_over(endpoints, flags) as listeners:
            if listeners:
                # A copy, since the list of libraries to preload has no way to quote a space.
                library = Path(shutil.copy(find_library(LISTENERS_LIBRARY), folder))
                environment = preloading(environment, [library])
                environment[LISTENERS_VARIABLE] = " ".join(f"{port} {each}" for port, each in listeners.items())
            self._process = subprocess.Popen(
                [installation.program, *self.loaded_models.flags_to_start().words()],
                env=environment,
                # Workers import from their working folder first, where a user's own model.py would replace the backend.
                cwd=folder,
                stdin=subprocess.DEVNULL,
                start_new_session=True,
                pass_fds=list(listeners.values()),
            )
        self._tell_janitor(self._process.pid)

    def watch(self, signals: list[float]) -> str | None:
        """Waits for a signal, the server's end, or a fault that only a restart mends, which it returns."""
        suspects: dict[int, str] = {}
        while not signals and self._is_running():
            time.sleep(POLL_SECONDS)
            # Twice in a row, since a worker that Triton ends on purpose is dead and unnoticed for an instant.
            earlier, suspects = suspects, roll_call.dead_workers(self._workers)
            dead = ", ".join(sorted({suspects[worker] for worker in earlier.keys() & suspects.keys()}))
            if fault := f"a worker of {dead} has died" if dead else roll_call.lost_card(self._workers):
                self.loaded_models.ask()
                self.loaded_models.take_roll()
                return fault
            self.loaded_models.ask_if_due()
            if self._json_port:
                self._json_port.revive()
        self.loaded_models.take_roll()
        return None

    def stop(self, patience: float, signals: list[float]) -> None:
        """Asks the server to finish its requests and exit. A later signal cuts the wait short."""
        # First, since each of its requests may take several to Triton.
        self._stop_json_port(patience, signals)
        os.kill(self._process.pid, signal.SIGTERM)
        _wait_while(self._is_running, patience, signals)

    def finish(self) -> int:
        janitor.kill_group(self._process.pid)
        self._tell_janitor(janitor.NO_GROUP)
        status = self._process.wait()
        # As a container's first process we inherit the workers, and must collect them.
        with suppress(ChildProcessError):
            while True:
                os.waitpid(-self._process.pid, 0)
        janitor.remove_regions(self._folder)
        # After a crash, its clients are still to be told.
        self._stop_json_port(DRAIN_SECONDS, [])
        return status if status >= 0 else _KILLED_BY - status

    def _stop_json_port(self, patience: float, signals: list[float]) -> None:
        if self._json_port:
            self._json_port.stop()
            _wait_while(self._json_port.is_running, patience, signals)
            self._json_port.kill()

    def _is_running(self) -> bool:
        # Left uncollected, the process keeps its number, so that signalling its group cannot hit a stranger.
        return os.waitid(os.P_PID, self._process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None

    def _tell_janitor(self, group: int) -> None:
        with suppress(BrokenPipeError):
            os.write(self._janitor_input.fileno(), b"%d\n" % group)


def _wait_while(is_busy: Callable[[], bool], patience: float, signals: list[float]) -> None:
    deadline = time.monotonic() + patience
    while is_busy() and time.monotonic() < deadline and not (signals and signals[-1] - signals[0] > ECHO_SECONDS):
        time.sleep(POLL_SECONDS / 5)


@contextmanager
def _stop_signals() -> Iterator[list[float]]:
    """When each signal so far has come. Under nohup, a hang-up stays ignored."""
    received: list[float] = []
    numbers = [signal.SIGINT, signal.SIGTERM] + [signal.SIGHUP] * (signal.getsignal(signal.SIGHUP) != signal.SIG_IGN)
    previous = {number: signal.signal(number, lambda *_: received.append(time.monotonic())) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


@contextmanager
def _run_folder() -> Iterator[tuple[Path, IO[str]]]:
    with tempfile.TemporaryDirectory(prefix="filbert-") as name:
        command = [sys.executable, "-I", "-S", janitor.__file__, name]
        with subprocess.Popen(command, stdin=subprocess.PIPE, text=True, start_new_session=True) as process:
            assert process.stdin is not None
            yield Path(name), process.stdin


def _prepare(installation: Installation, flags: Flags, folder: Path, isolate: bool) -> Flags:
    if not is_shell_safe(folder) or ":" in str(folder) or os.statvfs(folder).f_flag & os.ST_NOEXEC:
        raise ConfigError(f"Triton cannot run programs from {folder.parent}; set TMPDIR to a plain path that allows it")
    extra = flags.get("backend-directory")
    is_native = lay_out_backends(installation, Path(extra) if extra else None, folder / "backends", isolate)
    prefix = f"shm-region-prefix-name={janitor.region_prefix(folder)}"
    return (
        link_repositories(flags, folder, is_native)
        .without("backend-directory")
        .plus("backend-directory", folder / "backends")
        .plus("backend-config", f"fil,{prefix}", f"python,{prefix}")
        .with_default("cache-directory", installation.caches)
    )
