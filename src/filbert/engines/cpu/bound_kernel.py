"""A kernel bound to one forest's plan, and the calling convention that such kernels share:

int64 kernel(plan, scratch, rows, n_rows, form, base margins or null, out, shared cursor or null)
"""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.engines.cpu.native.library import load_kernel
from filbert.engines.cpu.plans import CACHE_LINE, Callee, PackedPlan, aligned_zeros, round_up
from filbert.process.threads import share


class Scratch:
    """Lays out a kernel's working memory. Each part starts on a cache line, and the first at 0."""

    def __init__(self, first_bytes: int) -> None:
        self.size = round_up(int(first_bytes), CACHE_LINE)

    def take(self, n_bytes: int, before: int = 0) -> int:
        """Where a further part starts. The kernel may also use so many bytes `before` that."""
        start = self.size + round_up(before, CACHE_LINE)
        self.size = start + round_up(int(n_bytes), CACHE_LINE)
        return start


class BoundKernel:
    def __init__(self, kernel: str, plan: PackedPlan, scratch_bytes: int) -> None:
        self._kernel, self._address = load_kernel(kernel)
        self._plan, self.words = plan, plan.words
        self.scratch_bytes = scratch_bytes
        self._spare_scratch: list[NDArray[np.uint8]] = []

    def as_callee(self, scratch_at: int) -> Callee:
        return Callee(self._address, self._plan.address, scratch_at)

    def run(self, rows: NDArray[Any], form: int, base: Any, out: NDArray[Any], cursor: Any = None) -> None:
        try:
            scratch = self._spare_scratch.pop()
        except IndexError:
            scratch = aligned_zeros(self.scratch_bytes)
        self._kernel(self.words, scratch, rows, len(rows), form, base, out, cursor)
        self._spare_scratch.append(scratch)

    def run_scheduled(
        self, rows: NDArray[Any], form: int, base: Any, out: NDArray[Any], n_threads: int, rows_per_call: int, *_: int
    ) -> None:
        if len(rows) <= rows_per_call and n_threads < 2:
            return self.run(rows, form, base, out)
        for part in (slice(start, start + rows_per_call) for start in range(0, len(rows), rows_per_call)):
            own_base, cursor = None if base is None else base[part], np.zeros(1, np.int64)
            share(partial(self.run, rows[part], form, own_base, out[part], cursor), n_threads)
