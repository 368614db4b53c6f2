"""How many threads the process may use, and the pool that all forests share."""

import contextlib
import functools
import math
import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

MOST_THREADS = 1024


def usable_cores(root: Path = Path("/")) -> int:
    """The cores in the process's affinity mask, cut down to its cgroups' CPU quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, math.floor(min([cores, *_quotas(root)])))


def _quotas(root: Path) -> Iterator[float]:
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        path = Path(group.lstrip("/"))
        for ancestor in (path, *path.parents):
            folder = root / "sys/fs/cgroup" / controllers / ancestor
            files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            match " ".join(_read(folder / name) for name in files).split():
                case [quota, period] if quota.isdigit():
                    yield int(quota) / int(period)


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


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
