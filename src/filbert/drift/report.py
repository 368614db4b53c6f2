"""What `filbert drift` finds, as plain data and as text."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from filbert.drift.cells import CellReader, bin_names, hashed_texts
from filbert.model import Model
from filbert.model.baseline import Baseline, Distribution, psi_terms
from filbert.model.categories import counting_unseen

Facts = dict[str, Any]

USUAL_LIMIT = 0.25
_CHANCE = 60
"""Rows that have not drifted have a PSI of about 10 over their number, and hardly ever this much over it."""
_FEWEST_LISTED = 20


class DriftCount:
    """Counts rows into a baseline's bins, a batch at a time."""

    def __init__(self, model: Model, baseline: Baseline) -> None:
        self._model, self._baseline, self.reader, self.n_rows = model, baseline, CellReader(model), 0
        self._counts = [np.zeros(len(column.counts), np.int64) for column in baseline]
        self._unseen = Counter[int]()
        self._texts: dict[float, str] = {}

    def add(self, rows: Any) -> None:
        with counting_unseen() as unseen:
            for total, counts in zip(self._counts, self.reader.count(rows, self._baseline), strict=True):
                total += counts
        self._unseen += unseen
        self._texts = self._texts or hashed_texts(self._model, rows)
        self.n_rows += len(rows)

    def facts(self, limit: float | None) -> Facts:
        limit = max(USUAL_LIMIT, _CHANCE / self.n_rows) if limit is None else limit
        columns = sorted(map(self._column, self._baseline, self._counts), key=lambda column: -column["psi"])
        return {
            "rows": self.n_rows,
            "sample_rows": sum(self._baseline[0].counts),
            "limit": limit,
            "drifted": [column["column"] for column in columns if column["psi"] > limit],
            "columns": columns,
        }

    def _column(self, column: Distribution, counts: Any) -> Facts:
        shares = column.shares_beside(counts, self._unseen[column.place] * column.is_category)
        names, terms = [*bin_names(self._model, column, self._texts), "unseen"], psi_terms(shares)
        parts = zip(names, *shares.tolist(), terms.tolist(), strict=False)
        bins = [dict(zip(("holds", "sample", "data", "psi"), each, strict=True)) for each in parts]
        return {"column": self._model.features.column_names[column.place], "psi": float(terms.sum()), "bins": bins}


def as_lines(facts: Facts) -> Iterator[str]:
    """Every column past the limit, and the next few."""
    shown = facts["columns"][: max(_FEWEST_LISTED, len(facts["drifted"]))]
    width = max(len("column"), *(len(column["column"]) for column in shown))
    yield f"{'column':<{width}}  {'PSI':>7}   the bin that grew most"
    for column in shown:
        most, mark = max(column["bins"], key=_movement), "*" * (column["psi"] > facts["limit"])
        moved = f"{most['holds']}: {most['sample']:.1%} -> {most['data']:.1%}"
        yield f"{column['column']:<{width}}  {column['psi']:7.3f}{mark:<1}  {moved}"
    if rest := len(facts["columns"]) - len(shown):
        yield f"and {rest:,} more"
    yield summary(facts)


def summary(facts: Facts) -> str:
    return (
        f"{len(facts['drifted']):,} of {len(facts['columns']):,} columns past the limit of {facts['limit']:.3g}, "
        f"in {facts['rows']:,} rows against a sample of {facts['sample_rows']:,}"
    )


def _movement(own: Facts) -> tuple[bool, float]:
    """Of the bins that grew, the one that adds most to the PSI says where the rows went."""
    return own["data"] > own["sample"], own["psi"]
