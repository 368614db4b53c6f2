"""The pool of threads that all forests share."""

import contextlib
import functools
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

MOST_THREADS = 1024


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(MOST_THREADS, "filbert")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def share(work: Callable[[], None], n_threads: int) -> None:
    """Runs `work` here and on further threads. It must be such that any one of the calls can finish the job."""
    helpers: list[Future[None]] = []
    # No new thread starts past the system's limit, or while the interpreter shuts down.
    with contextlib.suppress(RuntimeError):
        helpers.extend(_pool().submit(work) for _ in range(n_threads - 1))
    work()
    for helper in helpers:
        if not helper.cancel():
            helper.result()
