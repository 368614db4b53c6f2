"""The helper threads that all forests share: at most one a core, started as they are needed.

A caller invites helpers to its work and then does the work itself, so it never depends on one. Each invitation has a
lock. A helper holds it while it works, and the caller takes it before it leaves, so no helper outlasts the call.
"""

import logging
import os
import threading
import time
from collections.abc import Callable
from queue import SimpleQueue

from filbert.process.cores import usable_cores

logger = logging.getLogger("filbert")

RETRY_SECONDS = 10.0
"""Between tries to start a thread after one fails. Python 3.11 leaks a few hundred bytes at each failure."""


class _Invitation:
    def __init__(self, work: Callable[[], object]) -> None:
        self.error: BaseException | None = None
        self._work: Callable[[], object] | None = work
        # Re-entrant, so that a caller who was interrupted can withdraw again.
        self._lock = threading.RLock()

    def accept(self) -> None:
        if not self._lock.acquire(blocking=False):
            return
        try:
            if self._work is not None:
                self._work()
        except BaseException as error:
            self.error = error
        finally:
            self._lock.release()

    def withdraw(self) -> None:
        self._lock.acquire()
        # The queue may hold this for a while, and must not keep the caller's arrays alive.
        self._work = None


class _Helpers:
    def __init__(self) -> None:
        self.start_afresh()

    def start_afresh(self) -> None:
        self._most, self._count, self._next_try = 0, 0, 0.0
        self._hiring = threading.Lock()
        self._queue: SimpleQueue[_Invitation] = SimpleQueue()
        self._open: set[_Invitation] = set()

    def invite(self, invitations: list[_Invitation]) -> None:
        self._open.update(invitations)
        with self._hiring:
            self._most = self._most or usable_cores()
            self._hire(min(self._most, len(self._open)))
        for invitation in invitations[: self._count]:
            self._queue.put(invitation)

    def withdraw(self, invitations: list[_Invitation]) -> None:
        """Waits for the helpers that came, even through a further interrupt."""
        try:
            for invitation in invitations:
                invitation.withdraw()
            self._open.difference_update(invitations)
        except BaseException:
            self.withdraw(invitations)
            raise

    def _hire(self, count: int) -> None:
        try:
            while self._count < count and time.monotonic() >= self._next_try:
                threading.Thread(target=self._serve, name="filbert", daemon=True).start()
                self._count += 1
        except RuntimeError as error:
            # At the system's limit, or as the interpreter shuts down. Callers do whatever work no helper takes.
            if not self._next_try:
                logger.warning("going on with %d helper thread(s), since no more can start: %s", self._count, error)
            self._next_try = time.monotonic() + RETRY_SECONDS

    def _serve(self) -> None:
        while True:
            self._queue.get().accept()


_helpers = _Helpers()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_helpers.start_afresh)


def share(work: Callable[[], object], n_threads: int) -> None:
    """Runs `work` here and on up to `n_threads - 1` helpers, and raises what any of them raised.

    The calls must claim their pieces from a common stock, so that any one of them can finish the job.
    """
    invitations = [_Invitation(work) for _ in range(n_threads - 1)]
    try:
        _helpers.invite(invitations)
        work()
        _helpers.withdraw(invitations)
    except BaseException:
        # Not `finally`, whose own call an interrupt could prevent.
        _helpers.withdraw(invitations)
        raise
    for invitation in invitations:
        if invitation.error is not None:
            raise invitation.error
