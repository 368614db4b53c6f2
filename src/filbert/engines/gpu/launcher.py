"""Moves rows to a kernel and answers back, through buffers that are kept from call to call."""

import ctypes
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from filbert.engines.gpu.cuda import FAILURES, Card
from filbert.engines.gpu.holdings import Buffer
from filbert.engines.gpu.launch_configs import TICKETS, LaunchConfig
from filbert.engines.gpu.structs import BATCH, by_value
from filbert.engines.gpu.tables import Tables
from filbert.engines.protocol import Array
from filbert.process.threads import share

MOST_WORKERS = 8
"""One core copies to pinned memory several times slower than the bus carries it on."""
SMALLEST_PIECE, LARGEST_PIECE = 4 << 20, 8 << 20
"""Below 4 MB, handing a piece to another thread costs more than it saves."""
IN_PLACE_BYTES = 16 << 10
"""A kernel reads or writes up to this much straight in pinned memory, which costs less than starting a copy."""
MOST_FLAGS = 1 << 22
"""Classes of more rows than this are decided in pieces, since each row has a flag in pinned memory."""

NO_ROWS = np.empty(0, np.int64)
_ALIGNMENT = 256
_Reserve = ctypes.CFUNCTYPE(None, ctypes.py_object, ctypes.c_int64, ctypes.c_int64)

Result = TypeVar("Result")


class Launch(NamedTuple):
    kernel: Any
    tables: Tables
    config: LaunchConfig


LaunchFor = Callable[[int], Launch]
"""Gives the launch for a number of rows."""


class Wanted(NamedTuple):
    """What a kernel is to give for each row."""

    form: int
    row_shape: tuple[int, ...]
    dtype: Any
    rule: Tables | None = None
    """For classes."""


class _Lane(ctypes.Structure):
    """As in `runtime/card.h`."""

    _fields_ = (
        *((name, ctypes.c_int64) for name in ("stream", "tickets", "scratch", "pinned", "mirror")),
        *((name, ctypes.c_int64) for name in ("scratch_bytes", "staged_bytes")),
        ("reserve", _Reserve),
        ("owner", ctypes.c_void_p),
    )


@_Reserve
def _reserve_for_runtime(launcher: "Launcher", scratch_bytes: int, staged_bytes: int) -> None:
    """If there is no room the runtime declines, and CuPy's way then words the error."""
    with suppress(*FAILURES):
        launcher.reserve(scratch_bytes, staged_bytes)


class Launcher:
    """A stream and the buffers of one call at a time, for the native runtime or for a launch through CuPy.

    Both of its own ways to run finish their work, and return the near ties.
    """

    def __init__(self, card: Card) -> None:
        with card.activate():
            self._card, self._stream = card, card.new_stream()
            self._tickets = Buffer.copy_of(card, np.zeros(TICKETS, np.uint32))
        self.lane = _Lane(self._stream.ptr, self._tickets.address, reserve=_reserve_for_runtime, owner=id(self))
        self.address = ctypes.addressof(self.lane)
        self._batch = bytearray(BATCH.size)
        self._batch_argument = by_value(self._batch)
        self._fields: dict[str, Any] = {"tickets": self._tickets.address, "near_ties": 0}
        self.pinned = self._flags = np.empty(0, np.uint8)

    def reserve(self, scratch_bytes: int, staged_bytes: int) -> None:
        lane = self.lane
        if scratch_bytes > lane.scratch_bytes:
            self._scratch = Buffer(self._card, _roomy(scratch_bytes))
            lane.scratch, lane.scratch_bytes = self._scratch.address, self._scratch.size
        if staged_bytes > lane.staged_bytes:
            mirror = Buffer(self._card, _roomy(staged_bytes))
            self.pinned, lane.pinned = self._card.allocate_pinned(mirror.size)
            self._mirror, lane.mirror, lane.staged_bytes = mirror, mirror.address, mirror.size

    def run_on_device(
        self, launch: Launch, question: Wanted, rows: Array, base: Array | None, out: Array
    ) -> NDArray[Any]:
        """Runs on the caller's stream, behind whatever is making the rows."""
        stream, base_address = self._card.current_stream(), 0 if base is None else base.data.ptr
        try:
            self._launch(launch, question, rows.data.ptr, base_address, out.data.ptr, len(rows), stream)
        finally:
            # The rows' owner knows nothing of this stream, and may reuse them once the call returns.
            stream.synchronize()
        return self._near_ties(question, len(rows))

    def run_on_host(
        self, launch: Launch, question: Wanted, rows: NDArray[Any], base: NDArray[Any] | None, out: NDArray[Any]
    ) -> NDArray[Any]:
        """Pinned memory and its mirror on the card each hold the rows, then the base margins, then the answers."""
        base_at = rows.nbytes + -rows.nbytes % _ALIGNMENT
        out_at = base_at if base is None else base_at + base.nbytes
        self.reserve(0, out_at + out.nbytes)
        pinned, card, stream = self.pinned, self._card, self._stream
        np.ndarray(rows.shape, rows.dtype, pinned)[...] = rows
        if base is not None:
            np.ndarray(base.shape, base.dtype, pinned, base_at)[...] = base

        host, mirror = self.lane.pinned, self.lane.mirror
        source = host if out_at * launch.config.row_reads <= IN_PLACE_BYTES else mirror
        target = host if out.nbytes <= IN_PLACE_BYTES else mirror
        try:
            if source != host:
                card.copy_async(mirror, host, out_at, stream)
            base_address = 0 if base is None else source + base_at
            self._launch(launch, question, source, base_address, target + out_at, len(rows), stream)
            if target != host:
                card.copy_async(host + out_at, mirror + out_at, out.nbytes, stream)
        finally:
            stream.synchronize()
        out[...] = np.ndarray(out.shape, out.dtype, pinned, out_at)
        return self._near_ties(question, len(rows))

    def _launch(
        self, launch: Launch, question: Wanted, rows: int, base: int, out: int, n_rows: int, stream: Any
    ) -> None:
        (kernel, tables, config), fields, rule = launch, self._fields, question.rule
        n_groups = -(-n_rows // config.tile_rows) * config.groups_per_tile
        step = min(n_groups, config.groups_per_launch)
        self.reserve(step * config.group_scratch, 0)
        if rule is not None and n_rows >= len(self._flags):
            self._flags, fields["near_ties"] = self._card.allocate_pinned(_roomy(n_rows + 1))
            self._flags[:] = 0
        fields["rows"], fields["base_margin"], fields["out"], fields["n_rows"] = rows, base, out, n_rows
        fields["form"], fields["layout"], fields["scratch"] = question.form, config.layout, self.lane.scratch
        fields["rule"] = b"" if rule is None else rule.packed
        for first in range(0, n_groups, step):
            # A launch copies its arguments, so they can be overwritten at once.
            fields["first_group"] = first
            BATCH.pack_into(self._batch, fields)
            grid, arguments = (min(step, n_groups - first), config.parts), (tables.argument, self._batch_argument)
            kernel(grid, (config.threads,), arguments, shared_mem=config.shared_bytes, stream=stream)

    def _near_ties(self, question: Wanted, n_rows: int) -> NDArray[Any]:
        if question.rule is None or not self._flags[0]:
            return NO_ROWS
        flags = self._flags[: n_rows + 1].view(np.bool_)
        ties = flags[1:].nonzero()[0]
        flags[:] = False
        return ties


def _roomy(n_bytes: int) -> int:
    """Buffers grow by doubling, so they soon stop."""
    return max(1 << 16, 1 << (n_bytes - 1).bit_length())


class LauncherPool:
    """As many launchers as have been busy at once, shared by all the forests on a card."""

    def __init__(self, card: Card) -> None:
        self._card = card
        self._idle: list[Launcher] = []

    def run(
        self, launch_for: LaunchFor, question: Wanted, rows: Array, base: Array | None, n_threads: int = 1
    ) -> tuple[Array, NDArray[Any]]:
        """The answers, where the rows are, and for classes the rows that are left undecided."""
        n_rows, on_host = len(rows), isinstance(rows, np.ndarray)
        out = (np.empty if on_host else self._card.empty)((n_rows, *question.row_shape), question.dtype)
        if not out.size:
            return out, NO_ROWS
        host_bytes = on_host * (rows.nbytes + out.nbytes + (0 if base is None else base.nbytes))
        step, n_workers = cut_batch(n_rows, host_bytes, MOST_FLAGS if question.rule else n_rows, n_threads)
        method, launch = Launcher.run_on_host if on_host else Launcher.run_on_device, launch_for(step)

        def run_piece(launcher: Launcher, *arrays: Array) -> NDArray[Any]:
            return method(launcher, launch, question, *arrays)

        return out, self.share_out(run_piece, (rows, base, out), step, n_workers)

    def shed(self) -> None:
        """Drops the idle launchers, whose buffers may have grown for work that will not come again."""
        self._idle = []

    def borrow(self, method: Callable[..., Result], *arguments: Any) -> Result:
        """A launcher whose call was cut short is dropped, since its flags and tickets may not be clear."""
        try:
            launcher = self._idle.pop()
        except IndexError:
            launcher = Launcher(self._card)
        result = method(launcher, *arguments)
        self._idle.append(launcher)
        return result

    def share_out(
        self, method: Callable[..., NDArray[Any]], arrays: Sequence[Array], step: int, n_workers: int
    ) -> NDArray[Any]:
        """Gives the method a launcher and each piece of the arrays, and joins the numbers of the rows that it returns.

        Each worker has a launcher, so one piece's copies overlap the others' kernels.
        """
        if (n_rows := len(arrays[0])) <= step:
            return self.borrow(method, *arrays)
        starts, ties = iter(range(0, n_rows, step)), []

        def work() -> None:
            try:
                with self._card.activate():
                    for start in starts:
                        pieces = (None if each is None else each[start : start + step] for each in arrays)
                        ties.append(start + self.borrow(method, *pieces))
            finally:
                # After a fault, the others need not go on.
                list(starts)

        share(work, min(n_workers, -(-n_rows // step)))
        return np.sort(np.concatenate(ties))


def cut_batch(n_rows: int, host_bytes: int, most_rows: int, n_threads: int) -> tuple[int, int]:
    """The rows of each piece, and the number of workers, for a batch that has so many bytes in host memory."""
    if host_bytes <= SMALLEST_PIECE:
        return min(n_rows, most_rows), 1
    n_workers = min(n_threads, MOST_WORKERS)
    piece_bytes = min(LARGEST_PIECE - _ALIGNMENT, max(SMALLEST_PIECE, host_bytes // (2 * n_workers)))
    n_pieces = -(-n_rows // min(most_rows, max(1, piece_bytes * n_rows // host_bytes)))
    return -(-n_rows // n_pieces), n_workers


@cache
def launchers_of(card: Card) -> LauncherPool:
    return LauncherPool(card)
