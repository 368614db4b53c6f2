"""Counts the cells of a file that hold a category which training never saw."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from filbert.model import Model
from filbert.model.categories import counting_unseen

logger = logging.getLogger("filbert")


class UnseenCells:
    def __init__(self, model: Model) -> None:
        self._features = model.features
        self.counts: Counter[int] = Counter()
        self.examples: dict[int, Any] = {}

    @contextmanager
    def counting(self, rows: Any) -> Iterator[None]:
        """Around one call with these rows, whose columns are in the model's order."""
        with counting_unseen() as counts:
            yield
        self.counts += counts
        for place in counts.keys() - self.examples.keys():
            self.examples[place] = self._example(rows, place)

    def report(self, n_rows: int) -> None:
        names = self._features.names
        for place, count in sorted(self.counts.items()):
            column = repr(names[place]) if names else place + 1
            example = "" if self.examples[place] is None else f", such as {self.examples[place]!r:.60}"
            logger.warning("column %s: %d of %d cells were unseen in training%s", column, count, n_rows, example)

    def _example(self, rows: Any, place: int) -> Any:
        coder = (self._features.coder_of_input or {}).get(place)
        if coder is None or isinstance(rows, np.ndarray):
            return None
        cells = rows.column(place).drop_null().to_pylist()
        values = [value for value in cells if value not in coder.spellings]
        unseen = np.flatnonzero(coder.is_unseen(coder.code_values(values)))
        return values[unseen[0]] if len(unseen) else None
