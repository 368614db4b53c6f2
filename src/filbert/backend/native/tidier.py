"""Gives the system back what reading a model, or an unloaded one, took."""

import ctypes
import gc
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

PAUSE_SECONDS = 0.5
"""Between two rounds, which would otherwise come once for each of a thousand models."""
_BUSY_SHARE = 0.05


class Tidier:
    def __init__(self) -> None:
        self._is_due = threading.Event()
        threading.Thread(target=self._keep_tidy, name="filbert-tidier", daemon=True).start()

    @contextmanager
    def afterwards(self) -> Iterator[None]:
        try:
            yield
        finally:
            self._is_due.set()

    def _keep_tidy(self) -> None:
        trim = ctypes.CDLL(None).malloc_trim
        while self._is_due.wait():
            self._is_due.clear()
            began = time.thread_time()
            # Forests hold cycles, and glibc keeps what is freed for later.
            gc.collect()
            trim(ctypes.c_size_t(0))
            time.sleep(max(PAUSE_SECONDS, (time.thread_time() - began) / _BUSY_SHARE))
