"""The running tally of how two models answer the same rows."""

from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from filbert.comparisons.alignment import Alignment
from filbert.comparisons.cells import CellCounts
from filbert.comparisons.contender import REFUSED, Contender, Outcome
from filbert.comparisons.interface import Facts, interface_changes, paired_columns
from filbert.comparisons.shifts import Shifts


class Comparison:
    """A row that the old model refuses has no answer to change, so it is counted but not compared."""

    def __init__(self, alignment: Alignment, n_top: int, shift_limit: float | None) -> None:
        self.alignment, self.old, self.new, self._n_top = alignment, alignment.old, alignment.new, n_top
        self.shifts = Shifts([score.name for score in alignment.scores], shift_limit)
        self.n_rows = self.n_compared = self.n_changed = 0
        self._old_cells, self._new_cells = CellCounts(self.old.model), CellCounts(self.new.model)
        self._moves: Counter[tuple[int, int, int]] = Counter()
        """By target, old class index and new class index."""
        self._top: list[Facts] = []

    @property
    def n_newly_refused(self) -> int:
        return self.n_compared - self.shifts.n_rows

    def add(self, old_rows: Any, old: Outcome, new_rows: Any, new: Outcome, ids: pa.Array | None) -> None:
        """One batch, as each model read and answered it."""
        self._old_cells.add(old_rows, old.refusals, self.n_rows + 1)
        self._new_cells.add(new_rows, new.refusals, self.n_rows + 1)
        self._add_decisions(old, new)
        self._add_scores(old, new, ids)
        self.n_rows += len(old_rows)
        self.n_compared += int(old.is_answered.sum())

    def facts(self) -> Facts:
        columns = paired_columns(self.old.model, self.new.model)
        return {
            "old": _described(self.old),
            "new": _described(self.new),
            "rows": self.n_rows,
            "compared": self.n_compared,
            "newly_refused": self.n_newly_refused,
            "decisions": self._decisions() if self.alignment.classes else None,
            "scores": self.shifts.facts() | {"top": self._top},
            "refusals": {"old": self._old_cells.refusals(), "new": self._new_cells.refusals()},
            "cells": [
                {
                    "column": column.name,
                    "old": None if column.old is None else self._old_cells.of_column(column.old),
                    "new": None if column.new is None else self._new_cells.of_column(column.new),
                }
                for column in columns
            ],
            "interface": interface_changes(self.old.model, self.new.model, columns),
        }

    def _add_decisions(self, old: Outcome, new: Outcome) -> None:
        changed = self.alignment.is_changed(old, new) & old.is_answered[:, None]
        self.n_changed += int(changed.any(axis=1).sum())
        rows, targets = changed.nonzero()
        before, after = old.classes[rows, targets], new.classes[rows, targets]
        self._moves.update(zip(targets.tolist(), before.tolist(), after.tolist(), strict=True))

    def _add_scores(self, old: Outcome, new: Outcome, ids: pa.Array | None) -> None:
        rows = np.flatnonzero(old.is_answered & new.is_answered)
        before, after = (scores[rows] for scores in self.alignment.scores_in(old, new))
        scores, shifts = self.shifts.add(before, after)
        # Of equal shifts, the earlier rows stay.
        floor = abs(self._top[-1]["shift"]) if len(self._top) == self._n_top else 0
        rivals = np.flatnonzero(np.abs(shifts) > floor)
        for at in rivals[np.argsort(-np.abs(shifts[rivals]), kind="stable")[: self._n_top]].tolist():
            row, score = int(rows[at]), scores[at]
            self._top.append(
                {
                    "row": self.n_rows + row + 1,
                    "id": None if ids is None else ids[row].as_py(),
                    "score": self.alignment.scores[score].name,
                    "old": before[at, score].item(),
                    "new": after[at, score].item(),
                    "shift": shifts[at].item(),
                    "old_decision": _labels(self.old, old.classes[row]),
                    "new_decision": _labels(self.new, new.classes[row]),
                }
            )
        self._top = sorted(self._top, key=lambda each: -abs(each["shift"]))[: self._n_top]

    def _decisions(self) -> Facts:
        moves = sorted(self._moves.items(), key=lambda item: (-item[1], item[0]))
        return {
            "changed": self.n_changed,
            "share": self.n_changed / self.n_compared if self.n_compared else None,
            "moves": [
                {
                    "target": target,
                    "old": self.old.labels[target][before],
                    "new": None if after == REFUSED else self.new.labels[target][after],
                    "rows": n_rows,
                }
                for (target, before, after), n_rows in moves
            ],
        }


def _labels(contender: Contender, indexes: NDArray[np.int64]) -> list[Any]:
    return [labels[index] for labels, index in zip(contender.labels, indexes, strict=True)]


def _described(contender: Contender) -> Facts:
    return {
        "source": contender.source,
        "library": contender.model.library,
        "trees": contender.forest.n_trees,
        "labels": contender.labels,
        "threshold": contender.threshold,
    }
