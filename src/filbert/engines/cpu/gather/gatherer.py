"""Gives `inputs` the native ways to read large frames, arrays and lists."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.engines.cpu.costs import Costs
from filbert.engines.cpu.gather import layout
from filbert.engines.cpu.native import kernels
from filbert.engines.cpu.native.library import load_kernel, runtime
from filbert.engines.cpu.simd.shapes import BROAD_ROWS
from filbert.inputs.blocks import Blocks
from filbert.inputs.grids import Grid
from filbert.model.ensemble import Doubles, Ensemble
from filbert.process.cores import usable_cores
from filbert.process.first_use import prepared_property
from filbert.process.threads import share

FEWEST_CELLS = 1 << 17
"""NumPy is as quick for fewer."""
CACHED_BYTES = 1 << 20
CELLS_PER_THREAD = 1 << 17

_KINDS = {
    np.dtype(np.float32): layout.FLOAT32,
    np.dtype(np.float64): layout.FLOAT64,
    np.dtype(np.int32): layout.INT32,
    np.dtype(np.int64): layout.INT64,
}


class CpuGatherer:
    """An `inputs.grids.Gatherer` for one Ensemble's engine."""

    def __init__(self, ensemble: Ensemble, threads: int | None) -> None:
        self._ensemble, self._width, self._threads = ensemble, ensemble.n_features, threads or usable_cores()
        is_read = np.full(self._width, ensemble.leaves.linear is not None)
        is_read[ensemble.columns.feature] = True
        self._unread = np.flatnonzero(~is_read)

    def takes(self, n_rows: int) -> bool:
        return self._width >= layout.BAND and n_rows * self._width >= FEWEST_CELLS

    def blocks(self, grids: Sequence[Grid], n_rows: int, dtype: np.dtype[Any], rounds: bool) -> Blocks:
        # The table holds only the addresses of these.
        grids = [_readable(grid, dtype, rounds) for grid in grids]
        table, width, run = self._table(grids, n_rows * self._width), self._width, load_kernel(kernels.COLUMNS).run
        step = self._step(n_rows, dtype)
        starts = range(0, n_rows - step + 1, step)
        out = (np.zeros if _skips_bands(table) else np.empty)((n_rows - starts[-1], width), dtype)
        per_row = width // len(table)
        for start in starts:
            block = out if start == starts[-1] else out[:step]
            arguments = table, len(table), start * per_row, len(block) * per_row, block, dtype.itemsize == 8, rounds
            if (n_threads := min(self._threads, block.size // CELLS_PER_THREAD)) > 1:
                share(partial(run, *arguments, np.zeros(1, np.int64)), n_threads)
            else:
                run(*arguments, None)
            yield block

    def listed(self, rows: Sequence[Any]) -> Doubles | None:
        if not rows or type(rows[0]) not in (list, tuple):
            return None
        return runtime().read_lists(rows, len(rows), self._width) if len(rows[0]) == self._width else None

    def _step(self, n_rows: int, dtype: np.dtype[Any]) -> int:
        """The rows of a block that stays in the cache. The last takes the odd rows too."""
        step = self._threads * BROAD_ROWS * max(1, CACHED_BYTES // (BROAD_ROWS * self._width * dtype.itemsize))
        if n_rows < 2 * step:
            return n_rows
        # Each kernel adds in its own order, so all must go to the one that would take them together.
        choices = {self._costs.choose(size)[0] for size in (n_rows, step, step + n_rows % step)}
        return step if len(choices) == 1 else n_rows

    def _table(self, grids: Sequence[Grid], size: int) -> NDArray[np.int64]:
        """A column for each input or, where the cells lie by row already, one of them all."""
        table, lone = np.zeros((self._width, layout.COLUMN_WORDS), np.int64), {}
        for inputs, cells, within in grids:
            column = cells.ctypes.data, cells.strides[1], _KINDS[cells.dtype]
            if len(cells) == 1 and isinstance(inputs, slice):
                lone[inputs.start] = column
            elif cells.flags.f_contiguous and isinstance(within, slice) and cells[within].size == cells.size == size:
                return np.array([[column[layout.ADDRESS], cells.itemsize, column[layout.KIND]]], np.int64)
            else:
                table[inputs] = column
                table[inputs, layout.ADDRESS] += cells.strides[0] * np.arange(len(cells))[within]
        if lone:
            table[list(lone)] = list(lone.values())
        table[self._unread] = layout.UNREAD
        return table

    @prepared_property
    def _costs(self) -> Costs:
        return Costs(self._ensemble, self._threads)


def _skips_bands(table: NDArray[np.int64]) -> bool:
    return bytes([layout.UNREAD] * layout.BAND) in table[:, layout.KIND].astype(np.uint8).tobytes()


def _readable(grid: Grid, dtype: np.dtype[Any], rounds: bool) -> Grid:
    """One that the kernel can copy into blocks of that dtype."""
    kind = grid.cells.dtype
    if kind != dtype and not (kind in _KINDS and dtype.itemsize == 8):
        kind = np.dtype(np.float32) if rounds or np.can_cast(kind, np.float32) else dtype
    elif grid.cells.flags.aligned:
        return grid
    with np.errstate(over="ignore"):
        return Grid(grid.inputs, grid.cells[grid.within].astype(kind))
