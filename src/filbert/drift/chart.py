"""The ranking of the columns, and the bins of those that drifted most, as one picture."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from filbert.drift.report import Facts, summary

_SAMPLE, _DATA, _PAST, _WITHIN = "#0072b2", "#e69f00", "#d55e00", "#56616b"
_MOST_RANKED, _MOST_IN_DETAIL = 20, 3


def draw(facts: Facts) -> Figure:
    ranked, in_detail = facts["columns"][:_MOST_RANKED], facts["columns"][:_MOST_IN_DETAIL]
    heights = [1 + 0.25 * size for size in (len(ranked), *(len(column["bins"]) for column in in_detail))]
    figure = Figure(figsize=(9, sum(heights)), dpi=120, layout="constrained")
    figure.suptitle(summary(facts), fontweight="bold")
    first, *others = figure.subplots(len(heights), height_ratios=heights)
    values = [column["psi"] for column in ranked]
    colors = [_PAST if value > facts["limit"] else _WITHIN for value in values]
    first.bar_label(first.barh(range(len(values)), values, 0.6, color=colors), fmt="{:.3f}", padding=3)
    first.axvline(facts["limit"], color=_WITHIN, linestyle=":")
    _label(first, "PSI", [column["column"] for column in ranked])
    for axes, column in zip(others, in_detail, strict=True):
        for side, color, offset in ("sample", _SAMPLE, -0.2), ("data", _DATA, 0.2):
            shares = [each[side] for each in column["bins"]]
            axes.barh(np.arange(len(shares)) + offset, shares, 0.38, color=color, label=side)
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.legend(frameon=False, ncols=2, loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0)
        _label(axes, column["column"], [each["holds"] for each in column["bins"]])
    return figure


def _label(axes: Any, title: str, names: list[str]) -> None:
    # matplotlib would read what lies between dollar signs as a formula.
    axes.set_title(title[:60], loc="left", parse_math=False)
    axes.set_yticks(range(len(names)), [name[:40] for name in names], parse_math=False)
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.spines[["top", "right"]].set_visible(False)
