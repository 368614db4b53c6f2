"""A worker's series on Triton's page, which it shares with the other workers of its model's version.

Each worker has to make families of its own, and Triton counts a series' users by family. So one worker's going would
free the series under the others. Only the last to go may remove them, and a lock tells which that is.
"""

import ctypes
import fcntl
import hashlib
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import triton_python_backend_utils as pb_utils

from filbert.backend.metrics import Family, Series
from filbert.backend.roll_call import FOLDER_VARIABLE


class SharedSeries:
    def __init__(self, model_labels: Mapping[str, str]) -> None:
        self._families: dict[Family, Any] = {}
        self._lock = None
        # With no `filbert serve` around the server there is no place for a lock, and the series stay.
        if folder := os.environ.get(FOLDER_VARIABLE):
            name = hashlib.sha256(json.dumps(model_labels).encode()).hexdigest()
            self._lock = Path(folder, f"series-{name}").open("a+")  # noqa: SIM115
            fcntl.lockf(self._lock, fcntl.LOCK_SH)

    def new(self, family: Family, labels: Mapping[str, str]) -> Series:
        if family not in self._families:
            kind = pb_utils.MetricFamily.GAUGE if family.is_gauge else pb_utils.MetricFamily.COUNTER
            self._families[family] = pb_utils.MetricFamily(name=family.name, description=family.meaning, kind=kind)
        return self._families[family].Metric(labels=dict(labels))

    def close(self) -> None:
        """A family takes its series with it when it is freed."""
        if self._lock is not None:
            with self._lock, suppress(BlockingIOError):
                # Letting go first, so that of two that leave together, one is the last.
                fcntl.lockf(self._lock, fcntl.LOCK_UN)
                fcntl.lockf(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self._families.clear()
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._families))
