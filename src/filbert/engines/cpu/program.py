"""A kernel bound to one forest's plan, and the calling convention that all kernels share."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numba import types
from numpy.typing import NDArray

from filbert.engines.cpu.simd.jit import compile_kernel, inline
from filbert.engines.cpu.simd.memory import DATA, PackedPlan, aligned_zeros, fetch_add, is_null, pointer_to
from filbert.process.threads import share

SIGNATURE = (DATA, DATA, DATA, types.int64, types.int64, DATA, DATA, DATA)
"""(plan, scratch, rows, n_rows, form, base margins or None, out, shared cursor or None)"""


class Program:
    def __init__(self, kernel: Callable[..., None], plan: PackedPlan, scratch_bytes: int) -> None:
        self._kernel = compile_kernel(kernel, SIGNATURE)
        self._plan, self._words = plan, plan.words
        self._scratch_bytes = scratch_bytes
        self._spare_scratch: list[NDArray[np.uint8]] = []

    def run(self, rows: NDArray[Any], form: int, base: Any, out: NDArray[Any], cursor: Any = None) -> None:
        try:
            scratch = self._spare_scratch.pop()
        except IndexError:
            scratch = aligned_zeros(self._scratch_bytes)
        self._kernel(self._words, scratch, rows, len(rows), form, base, out, cursor)
        self._spare_scratch.append(scratch)

    def run_scheduled(
        self, rows: NDArray[Any], form: int, base: Any, out: NDArray[Any], n_threads: int, rows_per_call: int
    ) -> None:
        if len(rows) > rows_per_call:
            for part in (slice(start, start + rows_per_call) for start in range(0, len(rows), rows_per_call)):
                part_base = None if base is None else base[part]
                self.run_scheduled(rows[part], form, part_base, out[part], n_threads, rows_per_call)
        elif n_threads < 2:
            self.run(rows, form, base, out)
        else:
            share(partial(self.run, rows, form, base, out, np.zeros(1, np.int64)), n_threads)


@inline
def next_block(cursor: Any, following: int, block_rows: int) -> int:
    """The first row of the block to do next: the following one or, among threads, the first unclaimed."""
    return following if is_null(cursor) else fetch_add(pointer_to(np.int64, cursor), block_rows)
