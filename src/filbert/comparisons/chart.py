"""A comparison as one picture. This is the only module that needs matplotlib."""

from typing import IO, Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from filbert.comparisons.interface import Facts
from filbert.comparisons.report import ends_of, notable_columns, share_of
from filbert.comparisons.shifts import Shifts

_OLD, _NEW, _PLAIN = "#0072b2", "#e69f00", "#56616b"
_MOST_BARS = 8
_BINS = 61
"""Odd, so that the rows which stay put are in the middle of one."""
_LARGEST_DRAWN = 1e300
"""matplotlib overflows on an axis much longer than this."""


def draw(facts: Facts, shifts: Shifts) -> Figure:
    panels = [_decisions] if facts["decisions"] and facts["decisions"]["moves"] else []
    panels += [_cells] if _cell_counts(facts) else []
    figure = Figure(figsize=(9, 3.6 + 2.6 * len(panels)), dpi=120, layout="constrained")
    first, *others = figure.subplots(1 + len(panels), squeeze=False, height_ratios=[3] + [2] * len(panels))[:, 0]
    title = f"{facts['old']['source'][-40:]} \N{RIGHTWARDS ARROW} {facts['new']['source'][-40:]}"
    if facts["decisions"]:
        title += f"\n{share_of(facts['decisions']['changed'], facts['compared'])} change their decision"
    figure.suptitle(_plain(title), fontweight="bold")
    _shifts(first, facts["scores"], shifts)
    for panel, axes in zip(panels, others, strict=True):
        panel(axes, facts)
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def save(figure: Figure, file: IO[bytes], suffix: str) -> None:
    figure.savefig(file, format=suffix.lower().removeprefix("."))


def _shifts(axes: Any, scores: Facts, shifts: Shifts) -> None:
    values, counts = shifts.histogram()
    values = values.clip(-_LARGEST_DRAWN, _LARGEST_DRAWN)
    reach = np.abs(values).max(initial=0) or 1.0
    axes.hist(values, np.linspace(-1, 1, _BINS + 1) * reach, weights=counts, color=_PLAIN, log=bool(len(values)))
    axes.set_ylim(bottom=0.7)
    name = scores["by_score"][0]["score"] if len(scores["by_score"]) == 1 else "the score that moves most"
    unbounded = f"; {scores['unbounded']:,} to or from NaN or infinity are not drawn" if scores["unbounded"] else ""
    axes.set_title(f"Scores move in {share_of(scores['moved'], scores['rows'])}{unbounded}", loc="left")
    axes.set(xlabel=_plain(f"{name}: new less old"), ylabel="rows (log scale)")


def _decisions(axes: Any, facts: Facts) -> None:
    moves = facts["decisions"]["moves"]
    counts = [move["rows"] for move in moves[:_MOST_BARS]]
    axes.bar_label(axes.barh(range(len(counts)), counts, 0.6, color=_PLAIN), fmt="{:,.0f}", padding=3)
    names = [" \N{RIGHTWARDS ARROW} ".join(_short(end, 24) for end in ends_of(move, facts)) for move in moves]
    _label_bars(axes, "Changed decisions", names, "rows")


def _cell_counts(facts: Facts) -> list[tuple[str, list[int]]]:
    return [
        (f"{measure} in {_short(repr(column['column']), 40)}", counts)
        for measure in ("unseen", "missing")
        for column in notable_columns(facts)
        if any(counts := [column[side][measure] if column[side] else 0 for side in ("old", "new")])
    ]


def _cells(axes: Any, facts: Facts) -> None:
    bars = _cell_counts(facts)
    for side, (label, color) in enumerate((("old", _OLD), ("new", _NEW))):
        widths = [counts[side] for _, counts in bars[:_MOST_BARS]]
        drawn = axes.barh(np.arange(len(widths)) + 0.4 * side - 0.2, widths, 0.38, color=color, label=label)
        axes.bar_label(drawn, fmt="{:,.0f}", padding=3, fontsize="x-small" if len(widths) > 4 else "small")
    axes.legend(frameon=False, ncols=2, loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0)
    _label_bars(axes, "Cells that are unseen or missing", [name for name, _ in bars], "cells")


def _label_bars(axes: Any, title: str, names: list[str], unit: str) -> None:
    shown = names[:_MOST_BARS]
    axes.set_title(title + (f" ({len(shown)} of {len(names):,} kinds)" if shown != names else ""), loc="left")
    axes.set_yticks(range(len(shown)), list(map(_plain, shown)))
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.set_xlabel(unit)


def _short(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 3]}..."


def _plain(text: str) -> str:
    """matplotlib reads what lies between dollar signs as a formula."""
    return text.replace("$", r"\$")
