"""How many cores the process may really use, and of what kind they are."""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path


def usable_cores(root: Path = Path("/")) -> int:
    """The cores in the process's affinity mask, cut down to its cgroups' CPU quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, math.floor(min([cores, *_quotas(root)])))


def processor_model() -> str:
    """As Linux names it, on x86-64 or on aarch64."""
    found = re.search(r"^(?:model name|CPU part)\s*: (.*)", _read(Path("/proc/cpuinfo")), re.MULTILINE)
    return found[1] if found else ""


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
