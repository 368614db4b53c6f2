"""Moves rows to a kernel and answers back, through buffers that are kept from call to call."""

import struct
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from filbert.engines.gpu.cuda import Card
from filbert.engines.gpu.plans import LAYOUT, TICKETS, Plan
from filbert.engines.gpu.tables import Tables, by_value
from filbert.engines.protocol import Array

WORKERS = 4
"""One core copies to pinned memory several times slower than the bus carries it on."""
SMALLEST_PIECE, LARGEST_PIECE = 1 << 20, 8 << 20
IN_PLACE_BYTES = 16 << 10
"""A kernel reads or writes up to this much straight in pinned memory, which costs less than starting a copy."""

_BATCH = struct.Struct(f"5P3q{LAYOUT.size}s")
_ALIGNMENT = 256


class Job(NamedTuple):
    kernel: Any
    tables: Tables
    plan: Plan


JobFor = Callable[[int], Job]
"""Gives the job for a number of rows."""


class Lane:
    """A stream and the buffers of one call at a time. Every method returns with its work finished."""

    def __init__(self, card: Card) -> None:
        self._card, self._stream = card, card.new_stream()
        self._tickets = card.upload(np.zeros(TICKETS, np.uint32))
        self._batch = bytearray(_BATCH.size)
        self._batch_argument = by_value(self._batch)
        self._scratch = self._mirror = card.allocate(0)
        self._pinned, self._pinned_address = np.empty(0, np.uint8), 0

    def run_on_device(self, job: Job, form: int, rows: Array, base: Array | None, out: Array) -> None:
        """Runs on the caller's stream, behind whatever is making the rows."""
        stream = self._card.current_stream()
        try:
            self._launch(
                job, form, rows.data.ptr, 0 if base is None else base.data.ptr, out.data.ptr, len(rows), stream
            )
        finally:
            # The rows' owner knows nothing of this stream, and may reuse them once the call returns.
            stream.synchronize()

    def run_on_host(
        self, job: Job, form: int, rows: NDArray[Any], base: NDArray[Any] | None, out: NDArray[Any]
    ) -> None:
        """Pinned memory and its mirror on the card each hold the rows, then the base margins, then the answers."""
        base_at = rows.nbytes + -rows.nbytes % _ALIGNMENT
        out_at = base_at if base is None else base_at + base.nbytes
        if out_at + out.nbytes > len(self._pinned):
            self._grow(out_at + out.nbytes)
        pinned, card, stream = self._pinned, self._card, self._stream
        np.ndarray(rows.shape, rows.dtype, pinned)[...] = rows
        if base is not None:
            np.ndarray(base.shape, base.dtype, pinned, base_at)[...] = base

        host, mirror = self._pinned_address, self._mirror.data.ptr
        source = host if out_at * job.plan.row_reads <= IN_PLACE_BYTES else mirror
        target = host if out.nbytes <= IN_PLACE_BYTES else mirror
        try:
            if source != host:
                card.copy_async(mirror, host, out_at, stream)
            self._launch(job, form, source, 0 if base is None else source + base_at, target + out_at, len(rows), stream)
            if target != host:
                card.copy_async(host + out_at, mirror + out_at, out.nbytes, stream)
        finally:
            stream.synchronize()
        out[...] = np.ndarray(out.shape, out.dtype, pinned, out_at)

    def _launch(self, job: Job, form: int, rows: int, base: int, out: int, n_rows: int, stream: Any) -> None:
        kernel, tables, plan = job
        n_groups = -(-n_rows // plan.tile_rows) * plan.groups_per_tile
        step = min(n_groups, plan.groups_per_launch)
        if step * plan.group_scratch > self._scratch.size:
            self._scratch = self._card.allocate(_roomy(step * plan.group_scratch))
        scratch, tickets = self._scratch.data.ptr, self._tickets.data.ptr
        for first in range(0, n_groups, step):
            # A launch copies its arguments, so they can be overwritten at once.
            _BATCH.pack_into(self._batch, 0, rows, base, out, scratch, tickets, n_rows, first, form, plan.layout)
            grid, arguments = (min(step, n_groups - first), plan.parts), (tables.argument, self._batch_argument)
            kernel(grid, (plan.threads,), arguments, shared_mem=plan.shared_bytes, stream=stream)

    def _grow(self, n_bytes: int) -> None:
        size = _roomy(n_bytes)
        self._mirror = self._card.allocate(size)
        self._pinned, self._pinned_address = self._card.allocate_pinned(size)


def _roomy(n_bytes: int) -> int:
    """Buffers grow by doubling, so they soon stop."""
    return max(1 << 16, 1 << (n_bytes - 1).bit_length())


class Lanes:
    """As many lanes as have been busy at once, shared by all the forests on a card."""

    def __init__(self, card: Card) -> None:
        self._card = card
        self._idle: list[Lane] = []
        self._workers = ThreadPoolExecutor(WORKERS, "filbert-gpu")

    def run(
        self, job_for: JobFor, form: int, rows: Array, base: Array | None, shape: tuple[int, ...], dtype: Any
    ) -> Array:
        """Answers of the given shape and dtype, where the rows are."""
        on_host = isinstance(rows, np.ndarray)
        out = np.empty(shape, dtype) if on_host else self._card.empty(shape, dtype)
        if not out.size:
            return out
        if not on_host:
            self._borrow(Lane.run_on_device, job_for(len(rows)), form, rows, base, out)
        elif rows.nbytes + out.nbytes <= SMALLEST_PIECE:
            self._borrow(Lane.run_on_host, job_for(len(rows)), form, rows, base, out)
        else:
            self._run_in_pieces(job_for, form, rows, base, out)
        return out

    def _borrow(self, method: Callable[..., None], *arguments: Any) -> None:
        try:
            lane = self._idle.pop()
        except IndexError:
            lane = Lane(self._card)
        try:
            method(lane, *arguments)
        finally:
            self._idle.append(lane)

    def _run_in_pieces(
        self, job_for: JobFor, form: int, rows: NDArray[Any], base: NDArray[Any] | None, out: NDArray[Any]
    ) -> None:
        """Each worker has a lane, so one piece's copies overlap the others' kernels."""
        total = rows.nbytes + out.nbytes + (0 if base is None else base.nbytes)
        piece_bytes = min(LARGEST_PIECE - _ALIGNMENT, max(SMALLEST_PIECE, total // (2 * WORKERS)))
        n_pieces = -(-len(rows) // max(1, piece_bytes * len(rows) // total))
        step = -(-len(rows) // n_pieces)
        job, starts = job_for(step), range(0, len(rows), step)

        def work(my_starts: range) -> None:
            with self._card.activate():
                for start in my_starts:
                    piece = slice(start, start + step)
                    piece_base = None if base is None else base[piece]
                    self._borrow(Lane.run_on_host, job, form, rows[piece], piece_base, out[piece])

        futures = [self._workers.submit(work, starts[w::WORKERS]) for w in range(min(WORKERS, len(starts)))]
        wait(futures)
        for future in futures:
            future.result()


@cache
def lanes_of(card: Card) -> Lanes:
    return Lanes(card)
