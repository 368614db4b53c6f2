"""What one model makes of each column's cells: which are missing, unseen in training, or refused."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from filbert.comparisons.refusals import Refusal, sift
from filbert.inputs import read_rows
from filbert.model import Model
from filbert.tables.unseen import UnseenCells


class CellCounts:
    def __init__(self, model: Model) -> None:
        self._features = model.features
        # With no refusal and no later step, every row is counted, even one that the model itself refuses.
        lenient = replace(model.features, unseen="missing", derivation=None, sparse_derivation=None)
        self._lenient, self._unseen = replace(model, features=lenient), UnseenCells(model)
        self._missing = np.zeros(model.features.n_inputs, np.int64)
        self._refused: Counter[int | None] = Counter()
        self._first_refusal: dict[int | None, tuple[int, str]] = {}

    def add(self, rows: Any, refusals: Sequence[Refusal], first_row: int) -> None:
        if not isinstance(rows, np.ndarray):
            for place in self._features.needed_inputs:
                self._missing[place] += self._missing_in_column(rows.column(place))
        elif rows.dtype.kind in "biuf":
            self._missing += self._missing_among(rows)
        if self._features.categories:
            sift(rows, self._features, self._count_unseen)
        for refusal in refusals:
            self._refused[refusal.column] += len(refusal.rows)
            this = (first_row + int(refusal.rows[0]), refusal.fault)
            self._first_refusal[refusal.column] = min(this, self._first_refusal.get(refusal.column, this))

    def of_column(self, place: int) -> dict[str, Any]:
        return {
            "missing": int(self._missing[place]),
            "unseen": self._unseen.counts[place],
            "unseen_example": self._unseen.examples.get(place),
            "refused": self._refused[place],
        }

    def refusals(self) -> list[dict[str, Any]]:
        """One for each column at fault. A row with several faults is counted once."""
        firsts = sorted(self._first_refusal.items(), key=lambda item: item[1])
        return [{"rows": self._refused[column], "first_row": row, "fault": fault} for column, (row, fault) in firsts]

    def _count_unseen(self, rows: Any) -> None:
        with self._unseen.counting(rows):
            for _ in read_rows(rows, self._lenient).blocks:
                pass

    def _missing_in_column(self, cells: pa.Array) -> int:
        kind = cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type
        if pa.types.is_decimal(kind):
            cells = cells.cast(kind).cast(pa.string()).cast(kind := pa.float64())
        if not (pa.types.is_floating(kind) or pa.types.is_integer(kind)):
            return cells.null_count
        return int(self._missing_among(cells.cast(kind).to_numpy(zero_copy_only=False)))

    def _missing_among(self, numbers: NDArray[Any]) -> Any:
        """For each column: NaN, and the model's own value for missing."""
        numbers = self._features.column_as_read(numbers)
        numbers = self._features.reading.keep_missing(numbers.astype(np.float64), np.result_type(numbers, np.float32))
        return np.count_nonzero(np.isnan(numbers), axis=0)
