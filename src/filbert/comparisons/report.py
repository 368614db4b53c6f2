"""A comparison's facts as a screen of text. Users' own text is quoted and escaped."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from filbert.comparisons.interface import Facts
from filbert.errors import listed

_MOST_LINES = 12
_MEASURES = ("missing", "unseen", "refused")
_SHARES = {
    "changed": "change their decision",
    "shifted": "move by more than {by_more_than:g}",
    "uncompared": "are refused by OLD (see --max-uncompared)",
}


def as_lines(facts: Facts) -> Iterator[str]:
    sections = {
        "old": [_model(facts["old"])],
        "new": [_model(facts["new"])],
        "rows": _rows(facts),
        "decisions": _decisions(facts),
        "scores": _scores(facts["scores"]),
        "moved most": _top(facts["scores"]),
        "refused": _few(list(_refusals(facts["refusals"]))),
        "cells": _cells(facts),
        "interface": _few(list(_interface(facts["interface"])), 4 * _MOST_LINES) or ["the same"],
        "gate": _gate(facts["gate"]),
    }
    for heading, lines in sections.items():
        yield from (f"{'' if number else heading:<12}{line}".rstrip() for number, line in enumerate(lines))


def ends_of(move: Facts, facts: Facts) -> tuple[str, str]:
    target = f"target {move['target']}: " if len(facts["old"]["labels"]) > 1 else ""
    return target + _quoted(move["old"]), "refused" if move["new"] is None else _quoted(move["new"])


def notable_columns(facts: Facts) -> list[Facts]:
    """Those with any cell to tell of. First come the ones that the models read most differently, then unseen cells."""

    def weight(column: Facts) -> tuple[int, ...]:
        old, new = ([side[measure] if side else 0 for measure in _MEASURES] for side in (column["old"], column["new"]))
        return sum(abs(a - b) for a, b in zip(old[1:], new[1:], strict=True)), sum(old[1:] + new[1:]), old[0] + new[0]

    return sorted((column for column in facts["cells"] if any(weight(column))), key=weight, reverse=True)


def share_of(count: int, total: int) -> str:
    return f"{count:,} of {total:,} rows" + (f" ({_percent(count / total)})" if total else "")


def _model(model: Facts) -> str:
    rule = ""
    if model["threshold"] is not None:
        label = f"class {_quoted(model['labels'][0][1])}" if len(model["labels"]) == 1 else "each label"
        rule = f", {label} above {model['threshold']}"
    return f"{model['source']} ({model['library']}, {model['trees']:,} trees{rule})"


def _rows(facts: Facts) -> list[str]:
    left_out = facts["rows"] - facts["compared"]
    return [f"{facts['rows']:,}" + (f", of which OLD refuses {left_out:,}; those are not compared" if left_out else "")]


def _decisions(facts: Facts) -> list[str]:
    if not (decisions := facts["decisions"]):
        return []
    moves = [(" -> ".join(ends_of(move, facts)), f"{move['rows']:,}") for move in decisions["moves"]]
    return [f"{share_of(decisions['changed'], facts['compared'])} change", *_few(_table(moves, "<>"))]


def _scores(scores: Facts) -> Iterator[str]:
    yield f"{share_of(scores['moved'], scores['rows'])} move"
    if scores["unbounded"]:
        yield f"{scores['unbounded']:,} of them to or from NaN or infinity; those are not in the figures below"
    if scores["shift"]:
        yield "size of shift: " + ", ".join(f"{name} {size:.3g}" for name, size in scores["shift"].items())
    finite = [each for each in scores["by_score"] if each["old_mean"] is not None]
    yield from _few([f"mean {each['score']}: {each['old_mean']:.6g} -> {each['new_mean']:.6g}" for each in finite])


def _top(scores: Facts) -> list[str]:
    top = scores["top"]
    columns = {
        "row": (">", [f"{row['row']:,}" for row in top]),
        "id": ("<", ["" if row["id"] is None else _quoted(row["id"], bare=True) for row in top]),
        "score": ("<", [row["score"] if len(scores["by_score"]) > 1 else "" for row in top]),
        "old": (">", [f"{row['old']:.6g}" for row in top]),
        "new": (">", [f"{row['new']:.6g}" for row in top]),
        "shift": (">", [f"{row['shift']:+.3g}" for row in top]),
        "decision": ("<", [_decision(row["old_decision"], row["new_decision"]) for row in top]),
    }
    shown = {heading: column for heading, column in columns.items() if any(column[1])}
    rows = zip(*([heading, *cells] for heading, (_, cells) in shown.items()), strict=True)
    return _table(list(rows), "".join(side for side, _ in shown.values()))


def _decision(old: list[Any], new: list[Any]) -> str:
    return listed(old) if old == new else f"{listed(old)} -> {listed(new)}"


def _refusals(refusals: Facts) -> Iterator[str]:
    for side, faults in refusals.items():
        for each in faults:
            yield f"{each['rows']:,} by {side.upper()}, first in data row {each['first_row']:,}: {each['fault']}"


def _cells(facts: Facts) -> list[str]:
    if not (columns := notable_columns(facts)):
        return ["none missing or unseen"]
    rows = [["column", "missing: old", "new", "unseen: old", "new", "such as"]]
    for column in columns:
        sides = column["old"], column["new"]
        counts = [f"{side[measure]:,}" if side else "-" for measure in _MEASURES[:2] for side in sides]
        examples = [side["unseen_example"] for side in sides if side and side["unseen_example"] is not None]
        rows.append([_quoted(column["column"]), *counts, listed(list(dict.fromkeys(examples)))])
    return _few(_table(rows, "<>>>><"), _MOST_LINES + 1)


def _interface(changes: Facts) -> Iterator[str]:
    for kind in ("added", "dropped"):
        if changes[kind]:
            yield f"columns {kind}: {listed(changes[kind])}"
    if changes["reordered"]:
        yield f"columns reordered: {listed([each['column'] for each in changes['reordered']])}"
    for each in changes["retyped"]:
        yield f"{_quoted(each['column'])} retyped: {each['old']} -> {each['new']}"
    for each in changes["unseen_rules"]:
        yield f"an unseen {_quoted(each['column'])}: {each['old']} -> {each['new']}"
    for each in changes["labels"]:
        yield f"labels{f' of target {target}' if (target := each['target']) else ''}: {_in_list(each, 'reordered')}"
    for each in changes["categories"]:
        yield f"categories of {_quoted(each['column'])}: {_in_list(each, 'recoded')}"
    for reason in changes["breaks_tensor_clients"]:
        yield f"NEW breaks clients that send a matrix: {reason}"


def _in_list(changes: Facts, moved: str) -> str:
    kinds = {"added": changes["added"], "dropped": changes["dropped"], moved: [e["value"] for e in changes[moved]]}
    return "; ".join(f"{kind} {listed(values)}" for kind, values in kinds.items() if values)


def _gate(gate: Facts | None) -> Iterator[str]:
    if gate is None:
        yield "no limit was given, so nothing was checked"
        return
    for check in gate["checks"]:
        if check["name"] == "mean_shift":
            size = f"{check['value']:.6g}" if math.isfinite(check["value"]) else "unbounded (refusals, NaN or infinity)"
            found = f"the mean shift is {size}; the limit is {check['limit']:g}"
        else:
            what = _SHARES[check["name"]].format_map(check)
            found = f"{_percent(check['value'])} of rows {what}; the limit is {_percent(check['limit'])}"
        yield f"{'passed' if check['passed'] else 'FAILED'}: {found}"


def _percent(share: float) -> str:
    return f"{100 * share:.4g}%"


def _quoted(value: Any, bare: bool = False) -> str:
    return f"{value!s:.60}" if bare and str(value).isprintable() else listed([value])


def _table(rows: Sequence[Sequence[str]], sides: str) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(f"{cell:{sides[at]}{widths[at]}}" for at, cell in enumerate(row)) for row in rows]


def _few(lines: list[str], most: int = _MOST_LINES) -> list[str]:
    return lines if len(lines) <= most else [*lines[:most], f"and {len(lines) - most:,} more (see --json)"]
