"""Counts what an instance is sent and what it answers: rows, cells of each kind and bin, scores, and refusals."""

import math
import threading
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.backend.parameters import MOST_BOUNDS
from filbert.backend.records import Record
from filbert.drift.cells import CellReader
from filbert.model import Model
from filbert.model.baseline import MOST_MARKS

MOST_SCORES = 10
"""Of a row's scores, so many have a distribution."""
MOST_WATCHED = 256
"""Of a baseline's columns, so many are counted into their bins."""
_N_BINS = MOST_MARKS + 2
_FEW_ROWS = 64
_MOST_WAITING = 256


@dataclass(frozen=True)
class Scores:
    """Which columns of the main output are watched, and the upper bounds of their buckets."""

    first: int
    count: int
    bounds: tuple[float, ...]

    @property
    def padded_bounds(self) -> NDArray[np.float64]:
        return np.array([*self.bounds, *[math.inf] * (MOST_BOUNDS + 1 - len(self.bounds))])


class Counts:
    """Views of one array, which the native host can add to as well."""

    def __init__(self, n_columns: int, n_scores: int, n_watched: int) -> None:
        self.all = np.zeros(2 + 2 * n_columns + n_watched * _N_BINS + n_scores * (MOST_BOUNDS + 1), np.int64)
        parts = np.split(self.all, np.cumsum([1, 1, n_columns, n_columns, n_watched * _N_BINS]))
        self.rows, self.refused, self.missing, self.unseen, bins, buckets = parts
        self.bins = bins.reshape(n_watched, _N_BINS)
        self.buckets = buckets.reshape(n_scores, MOST_BOUNDS + 1)
        self.sums = np.zeros(n_scores)
        """Of the finite scores."""


class Tally:
    """What is added counts only once its host settles the batch, since it may yet fail to reach a client."""

    def __init__(self, model: Model, scores: Scores) -> None:
        self.scores, self.names = scores, model.features.column_names
        self.missing_value = model.features.reading.missing_value
        self.watched = (model.baseline or ())[:MOST_WATCHED]
        self._cell_reader = CellReader(model) if self.watched else None
        self._sizes = len(self.names), scores.count, len(self.watched)
        self.native = Counts(*self._sizes)
        """Only the native host writes to these."""
        self._own = Counts(*self._sizes)
        self._needed = [(place, self.names[place]) for place in model.features.needed_inputs]
        self._waiting: list[tuple[Any, Any]] = []
        self._lock = threading.Lock()
        self._unsettled: list[tuple[Any, Any]] = []
        self._unsettled_unseen: Counter[int] = Counter()

    def begin(self) -> None:
        """Starts a batch. What a failed one left unsettled points into requests that are gone."""
        self._unsettled.clear()
        self._unsettled_unseen.clear()

    def add(self, rows: Any, scores: Any) -> None:
        """For answered rows, and their main output or None. Cells and scores in GPU memory are not looked at."""
        self._unsettled.append((rows, scores))

    def add_unseen(self, unseen: Counter[int]) -> None:
        self._unsettled_unseen.update(unseen)

    def take_back(self) -> Counter[int]:
        """Forgets what is not settled, and gives its unseen cells."""
        unseen = self._unsettled_unseen.copy()
        self.begin()
        return unseen

    def settle(self, n_refused: int = 0) -> None:
        """Call it before the responses go, since a client that has one may take its shared memory back."""
        with self._lock:
            while self._unsettled:
                self._settle(*self._unsettled.pop())
            if self._unsettled_unseen:
                for place, count in self.take_back().items():
                    self._own.unseen[place] += count
            if n_refused:
                self._own.refused[0] += n_refused

    def progress(self) -> int:
        """It changes whenever the totals do."""
        return sum(counts.rows.item() + counts.refused.item() for counts in (self.native, self._own))

    def totals(self) -> Counts:
        totals = Counts(*self._sizes)
        with self._lock:
            self._count_waiting()
            np.add(self._own.all, self.native.all, out=totals.all)
            np.add(self._own.sums, self.native.sums, out=totals.sums)
        return totals

    def _settle(self, rows: Any, scores: Any) -> None:
        self._own.rows[0] += len(rows)
        if not isinstance(rows, list | np.ndarray) or not len(rows):
            return
        if len(rows) > _FEW_ROWS:
            self._count(rows, scores)
            return
        # NumPy's calls would cost a small batch a tenth of its time, so many are counted at once.
        self._waiting.append((rows.copy(), scores))
        if len(self._waiting) > _MOST_WAITING:
            self._count_waiting()

    def _count_waiting(self) -> None:
        if self._waiting:
            blocks, scores = (
                [rows for rows, _ in self._waiting],
                [each.reshape(len(each), -1) for _, each in self._waiting if each is not None],
            )
            self._waiting = []
            rows = [row for block in blocks for row in block] if isinstance(blocks[0], list) else np.concatenate(blocks)
            self._count(rows, np.concatenate(scores) if scores else None)

    def _count(self, rows: list[Record] | NDArray[Any], scores: NDArray[Any] | None) -> None:
        if isinstance(rows, list):
            for place, name in self._needed:
                cells = (record.get(name) for record in rows)
                self._own.missing[place] += sum([x is None or x != x or x == self.missing_value for x in cells])
        else:
            missing = np.isnan(rows)
            if not math.isnan(self.missing_value):
                with np.errstate(over="ignore"):
                    missing |= rows == rows.dtype.type(self.missing_value)
            if missing.any():
                self._own.missing += missing.sum(axis=0)
        if self._cell_reader is not None:
            for bins, counts in zip(self._own.bins, self._cell_reader.count(rows, self.watched), strict=True):
                bins[: len(counts)] += counts
        if scores is not None:
            watched = scores.reshape(len(scores), -1)[:, self.scores.first :][:, : self.scores.count]
            for place, column in enumerate(watched.T.astype(np.float64)):
                buckets = np.searchsorted(self.scores.bounds, column)
                self._own.buckets[place] += np.bincount(buckets, minlength=MOST_BOUNDS + 1)
                self._own.sums[place] += column.sum(where=np.isfinite(column))
