"""Takes a sparse matrix to an engine that knows only the features that splits read.

Where those are few beside the trees' own work, they are spread into a narrow matrix for the usual kernels.
Where they are many, the sparse walk reads the stored cells alone.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from filbert.engines.cpu.engine import CpuEngine
from filbert.engines.cpu.native import kernels
from filbert.engines.cpu.native.library import load_kernel
from filbert.engines.cpu.simd.shapes import BROAD_ROWS
from filbert.engines.cpu.sparse.engine import SparseEngine
from filbert.engines.cpu.sparse.layout import MALFORMED, REPEATED
from filbert.engines.cpu.sparse.plan import can_walk
from filbert.engines.cpu.sparse.rare_columns import find_rare_columns
from filbert.engines.protocol import Engine
from filbert.errors import InputError
from filbert.inputs.blocks import Blocks, Rows, rows_per_block
from filbert.inputs.matrices import REAL_KINDS, check_matrix
from filbert.inputs.sparse import absent_value, stored_values
from filbert.model import Features, Model
from filbert.process.cores import usable_cores

COLUMN_WORK = 2.0
"""About the nanoseconds that each column of a narrow matrix adds to a row."""
CELLS_WORK = 800.0
"""What the walk pays for the cells of a long row, of 200. So a few hundred columns, which may be full, are spread."""
CACHED_BYTES, WALKED_BYTES = 1 << 20, 1 << 22
"""Of a block. Reading one drives the walk's nodes out of the cache, so that is done less often."""
SEARCHED_CELLS = 10
"""Searching for a row's start takes as long as copying so many of its cells."""
_CELL_BYTES = 16
_MALFORMED = "the rows are a damaged sparse matrix: its indices or index pointers are out of range"


class _Rows(NamedTuple):
    """As much of a CSR matrix as is read here."""

    shape: tuple[int, int]
    indptr: NDArray[Any]
    indices: NDArray[Any]
    data: NDArray[Any]
    tocsr: Callable[[], Any]


def _by_row(matrix: Any) -> Any:
    """COO cells that are in order already need no copy."""
    has_long_rows = matrix.format == "coo" and matrix.nnz > SEARCHED_CELLS * matrix.shape[0]
    if has_long_rows and matrix.has_canonical_format and ((rows := matrix.row)[1:] >= rows[:-1]).all():
        pointers = rows.searchsorted(np.arange(matrix.shape[0] + 1, dtype=rows.dtype))
        if pointers[-1] - pointers[0] == len(rows):
            return _Rows(matrix.shape, pointers, matrix.col, matrix.data, matrix.tocsr)
    return matrix.tocsr()


def _readable(array: NDArray[Any]) -> NDArray[Any]:
    return array if array.flags.c_contiguous and array.flags.aligned else array.copy()


class SparseReader:
    @staticmethod
    def can_read_for(model: Model) -> bool:
        ensemble = model.ensemble
        return model.features.takes_matrices_as_they_are and ensemble.leaves.linear is None and ensemble.max_depth > 0

    def __init__(self, model: Model, engine: Engine, threads: int | None) -> None:
        ensemble = model.ensemble
        self._model, self._threads = model, threads or usable_cores()
        self._select = load_kernel(kernels.SELECTING)[0]
        used, narrow_feature = np.unique(ensemble.columns.feature, return_inverse=True)
        rarity = find_rare_columns(ensemble, absent_value(model))
        self._walks = can_walk(ensemble) and COLUMN_WORK * len(used) > rarity.row_work + CELLS_WORK
        if self._walks:
            self.engine = cast(Engine, SparseEngine(ensemble, rarity, self._threads))
        elif engine.name == "cpu" and 2 * len(used) > ensemble.n_features:
            self.engine, used = engine, np.arange(ensemble.n_features, dtype=np.int32)
        else:
            columns = replace(ensemble.columns, feature=narrow_feature.astype(np.int32))
            self.engine = CpuEngine(replace(ensemble, n_features=len(used), columns=columns, players=None), threads)
        self._used, self._features = used, Features(len(used), ensemble.reading)
        self._n_columns, self._column_of = len(used), np.full(ensemble.n_features, len(used), np.int32)
        self._column_of[used] = np.arange(len(used))

    def read(self, matrix: Any) -> Rows:
        """For `engine`."""
        check_matrix(matrix, len(self._column_of), REAL_KINDS)
        blocks = self._blocks_by_column(matrix) if matrix.format == "csc" and not self._walks else None
        return Rows(matrix.shape[0], blocks or self._blocks(_by_row(matrix)), self._features)

    def _blocks(self, matrix: Any) -> Blocks:
        n_rows, step = matrix.shape[0], self._block_rows(matrix)
        for start in range(0, max(1, n_rows), step):
            # The walk's rows hold only the addresses of these cells.
            rows, _cells = self._read(matrix, start, min(start + step, n_rows))
            yield rows

    def _blocks_by_column(self, matrix: Any) -> Blocks | None:
        """None unless each column's rows are in order."""
        if matrix.indices.dtype != np.int32 or len(matrix.indptr) != len(self._column_of) + 1:
            return None
        spread, n_rows, step = load_kernel(kernels.BY_COLUMN).run, matrix.shape[0], self._block_rows(matrix)
        rows = _readable(matrix.indices)
        values = _readable(stored_values(matrix.data, self._model))
        spans = matrix.indptr[self._used[:, None] + (0, 1)].astype(np.int64, order="C")
        given = spans, self._n_columns, rows, values, min(len(rows), len(values)), values.itemsize == 8

        def block(start: int) -> NDArray[Any]:
            out = np.full((min(step, n_rows - start), self._n_columns), absent_value(self._model), values.dtype)
            spread(*given, start, start + len(out), out)
            return out

        return map(block, range(0, max(1, n_rows), step)) if spread(*given, 0, n_rows, None) else None

    def _block_rows(self, matrix: Any) -> int:
        """As many as stay in the processor's cache, in the whole blocks that kernels and threads take."""
        width = 1 + len(matrix.data) // max(1, matrix.shape[0]) + (0 if self._walks else self._n_columns)
        n_bytes = WALKED_BYTES if self._walks else CACHED_BYTES
        n_blocks = self._threads * max(1, n_bytes // (_CELL_BYTES * width * BROAD_ROWS))
        return min(n_blocks * BROAD_ROWS, rows_per_block(width))

    def _read(self, matrix: Any, start: int, stop: int) -> tuple[NDArray[Any], Any]:
        """Some rows for the engine, and the arrays that have their cells."""
        n_rows, pointers = stop - start, matrix.indptr[start : stop + 1].astype(np.int64)
        if len(pointers) != n_rows + 1:
            raise InputError(_MALFORMED)
        stored = slice(int(pointers[0]), int(pointers[-1]))
        features, values = matrix.indices[stored], stored_values(matrix.data[stored], self._model)
        if features.dtype != np.int32:
            features = features.clip(-1, len(self._column_of)).astype(np.int32)
        features, values, pointers = _readable(features), _readable(values), pointers - stored.start
        cells = None if self._walks else np.empty(n_rows * self._n_columns + 1, values.dtype)
        verdict = self._select(
            self._column_of,
            len(self._column_of),
            self._n_columns,
            pointers,
            n_rows,
            features,
            values,
            min(len(features), len(values)),
            values.itemsize == 8,
            self._model.features.absent_is_missing,
            np.zeros(self._n_columns + 1, np.int32),
            cells,
        )
        if verdict == MALFORMED:
            raise InputError(_MALFORMED)
        if verdict == REPEATED:
            part = matrix.tocsr()[start:stop].copy()
            part.sum_duplicates()
            return self._read(part, 0, n_rows)
        if cells is not None:
            return cells[:-1].reshape(n_rows, self._n_columns), cells
        return cast(SparseEngine, self.engine).rows_of(pointers, features, values)
