"""Takes a sparse matrix to an engine that knows only the features that splits read.

Where those are few beside the trees' own work, they are spread into a narrow matrix for the usual kernels.
Where they are many, the sparse walk reads the stored cells alone.
"""

from dataclasses import replace
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from filbert.engines.cpu.engine import CpuEngine
from filbert.engines.cpu.native import kernels
from filbert.engines.cpu.native.loading import load_kernel
from filbert.engines.cpu.simd.shapes import BROAD_ROWS
from filbert.engines.cpu.sparse.engine import SparseEngine, walk_work
from filbert.engines.cpu.sparse.layout import CELL, MALFORMED, REPEATED
from filbert.engines.cpu.sparse.plan import can_walk
from filbert.engines.protocol import Engine
from filbert.errors import InputError
from filbert.inputs.blocks import Blocks, rows_per_block
from filbert.inputs.sparse import absent_value, as_csr, stored_values
from filbert.model import Model
from filbert.process.cores import usable_cores

COLUMN_WORK = 2.0
"""About the nanoseconds that each column of a narrow matrix adds to a row."""
CACHED_BYTES = 1 << 20
_MALFORMED = "the rows are a damaged sparse matrix: its indices or index pointers are out of range"


class SparseReader:
    """For a model that takes matrices as they are, and has splits but no linear leaves."""

    def __init__(self, model: Model, engine: Engine, threads: int | None) -> None:
        ensemble = model.ensemble
        self._model, self._absent, self._threads = model, absent_value(model), threads or usable_cores()
        self._select = load_kernel(kernels.SELECTING)[0]
        used, narrow_feature = np.unique(ensemble.columns.feature, return_inverse=True)
        self._walks = can_walk(ensemble) and COLUMN_WORK * len(used) > walk_work(ensemble)
        if self._walks:
            self.engine = cast(Engine, SparseEngine(ensemble, self._absent, self._threads))
        elif engine.name == "cpu" and 2 * len(used) > ensemble.n_features:
            self.engine, used = engine, np.arange(ensemble.n_features, dtype=np.int32)
        else:
            columns = replace(ensemble.columns, feature=narrow_feature.astype(np.int32))
            self.engine = CpuEngine(replace(ensemble, n_features=len(used), columns=columns, players=None), threads)
        self._n_columns, self._column_of = len(used), np.full(ensemble.n_features, -1, np.int32)
        self._column_of[used] = np.arange(len(used))

    def blocks(self, matrix: Any) -> tuple[int, Blocks]:
        """As `inputs.row_blocks`, for `engine`."""
        return matrix.shape[0], self._blocks(as_csr(matrix, self._model))

    def _blocks(self, matrix: Any) -> Blocks:
        n_rows, step, dense = matrix.shape[0], self._block_rows(matrix), None
        for start in range(0, max(1, n_rows), step):
            cells, bounds, dtype = self._cells(matrix, start, min(start + step, n_rows))
            if self._walks:
                spans = np.empty((len(bounds) - 1, 2), np.int64)
                spans[:, 0], spans[:, 1] = bounds[:-1] * CELL.itemsize + cells.ctypes.data, bounds[1:] - bounds[:-1]
                yield spans.view(dtype)
                continue
            if dense is None:
                dense = np.empty((len(bounds) - 1, self._n_columns), dtype)
            dense.fill(self._absent)
            dense.ravel()[cells["place"]] = cells["value"].astype(dtype)
            yield dense[: len(bounds) - 1]

    def _block_rows(self, matrix: Any) -> int:
        """As many as stay in the processor's cache, in the whole blocks that kernels and threads take."""
        width = 1 + len(matrix.data) // max(1, matrix.shape[0]) + (0 if self._walks else self._n_columns)
        n_blocks = self._threads * max(1, CACHED_BYTES // (CELL.itemsize * width * BROAD_ROWS))
        return min(n_blocks * BROAD_ROWS, rows_per_block(width))

    def _cells(self, matrix: Any, start: int, stop: int) -> tuple[NDArray[Any], NDArray[np.int64], np.dtype[Any]]:
        """Those that splits read in some rows, where each row's start and the last row's end, and their dtype."""
        pointers = matrix.indptr[start : stop + 1].astype(np.int64)
        if len(pointers) != stop - start + 1:
            raise InputError(_MALFORMED)
        stored = slice(int(pointers[0]), int(pointers[-1]))
        features, values = matrix.indices[stored], np.ascontiguousarray(stored_values(matrix.data[stored], self._model))
        if features.dtype != np.int32:
            features = features.clip(-1, len(self._column_of))
        cells, bounds = np.empty(len(values), CELL), np.zeros(len(pointers), np.int64)
        verdict = self._select(
            self._column_of,
            len(self._column_of),
            pointers - stored.start,
            stop - start,
            np.ascontiguousarray(features, np.int32),
            values,
            min(len(features), len(values)),
            values.itemsize == 8,
            0 if self._walks else self._n_columns,
            np.zeros(self._n_columns + 1, np.int32),
            cells,
            bounds[1:],
        )
        if verdict == MALFORMED:
            raise InputError(_MALFORMED)
        if verdict == REPEATED:
            part = matrix[start:stop].copy()
            part.sum_duplicates()
            return self._cells(part, 0, stop - start)
        return cells[: bounds[-1]], bounds, values.dtype
