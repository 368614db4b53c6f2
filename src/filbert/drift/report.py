"""What `filbert drift` finds, as plain data and as text."""

from collections.abc import Iterator, Sequence
from typing import Any

from filbert.drift.cells import bin_names
from filbert.model import Model
from filbert.model.baseline import Baseline, Distribution, shares_of

Facts = dict[str, Any]

USUAL_LIMIT = 0.25
_CHANCE = 60
"""Rows that have not drifted have a PSI of about 10 over their number, and hardly ever this much over it."""
_FEWEST_LISTED = 20


def drift_facts(model: Model, baseline: Baseline, counts: Sequence[Any], limit: float | None) -> Facts:
    n_rows = int(counts[0].sum())
    limit = max(USUAL_LIMIT, _CHANCE / n_rows) if limit is None else limit
    columns = sorted((_column(model, *pair) for pair in zip(baseline, counts, strict=True)), key=lambda c: -c["psi"])
    drifted = [column["column"] for column in columns if column["psi"] > limit]
    return {
        "rows": n_rows,
        "sample_rows": sum(baseline[0].counts),
        "limit": limit,
        "drifted": drifted,
        "columns": columns,
    }


def as_lines(facts: Facts) -> Iterator[str]:
    """Every column past the limit, and the next few."""
    shown = facts["columns"][: max(_FEWEST_LISTED, len(facts["drifted"]))]
    width = max(len("column"), *(len(column["column"]) for column in shown))
    yield f"{'column':<{width}}  {'PSI':>7}   the bin that moved most"
    for column in shown:
        most, mark = max(column["bins"], key=lambda each: each["psi"]), "*" * (column["psi"] > facts["limit"])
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


def _column(model: Model, column: Distribution, counts: Any) -> Facts:
    terms = column.psi_terms(counts)
    parts = bin_names(model, column), shares_of(column.counts).tolist(), shares_of(counts).tolist(), terms.tolist()
    bins = [dict(zip(("holds", "sample", "data", "psi"), each, strict=True)) for each in zip(*parts, strict=True)]
    return {"column": model.features.column_names[column.place], "psi": float(terms.sum()), "bins": bins}
