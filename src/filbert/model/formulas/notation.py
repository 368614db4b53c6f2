"""Formulas as text that a reviewer can read, in the manner of Python."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from filbert.model.formulas.algebra import NAN, NO, YES, make, named, rewritten
from filbert.model.formulas.formula import Formula, in_order
from filbert.model.formulas.texts import PARSERS

_INFIX = {
    **{"bitwise_or": ("or", 1), "bitwise_and": ("and", 2), "less": ("<", 4), "less_equal": ("<=", 4)},
    **{"greater": (">", 4), "greater_equal": (">=", 4), "equal": ("==", 4), "not_equal": ("!=", 4)},
    **{"add": ("+", 5), "subtract": ("-", 5), "concatenate": ("+", 5), "multiply": ("*", 6), "divide": ("/", 6)},
    **{"floor_divide": ("//", 6), "remainder": ("%", 6), "power": ("**", 8)},
}
"""With how tightly each binds."""
_CALLS = {"isnan": "is_missing", "absolute": "abs", "minimum": "min", "maximum": "max", "rint": "round"}
_TIGHTEST, _MOST_ENTRIES, _LONGEST_REPEAT, _LONGEST = 9, 12, 60, 2000


class Notation:
    """`known` has the texts that each coded input is tested for."""

    def __init__(self, names: Sequence[str], known: Mapping[int, Sequence[Any]]) -> None:
        self._names = list(map(spelt, names))
        self._known = known

    def lines(self, formulas: Mapping[str, Formula]) -> Iterator[tuple[str, str]]:
        """Names and their formulas. A long part that is used more than once comes first, under a number."""
        self._texts: dict[Formula, tuple[str, int]] = {}
        formulas = dict(zip(formulas, rewritten(list(formulas.values()), lambda _, new: _plainer(new)), strict=True))
        order = list(in_order(formulas.values(), _parts))
        uses = Counter([*formulas.values(), *(part for formula in order for part in _parts(formula))])
        n_parts = 0
        for formula in order:
            text, _ = self._texts[formula] = self._text(formula)
            if len(text) > (_LONGEST_REPEAT if uses[formula] > 1 else _LONGEST):
                n_parts += 1
                self._texts[formula] = f"${n_parts}", _TIGHTEST
                yield f"${n_parts}", text
        yield from ((name, self._of(formula)) for name, formula in formulas.items())

    def _of(self, formula: Formula, binding: int = 0) -> str:
        text, own = self._texts[formula]
        return f"({text})" if own < binding else text

    def _text(self, formula: Formula) -> tuple[str, int]:
        kind, facts, parts = formula.kind, formula.facts, _parts(formula)
        if kind == "add" and parts[1] is NO:
            return self._texts[parts[0]]
        if kind in _INFIX:
            sign, binding = _INFIX[kind]
            return (
                f"{self._of(parts[0], binding + (binding in (4, 8)))} {sign} {self._of(parts[1], binding + 1)}",
                binding,
            )
        match kind:
            case "constant":
                return _number(facts[0]), 7 if facts[0] < 0 else _TIGHTEST
            case "input" | "code" | "text":
                return self._names[facts[0]], _TIGHTEST
            case "digits" | "is absent":
                return _call(kind, self._names[facts[0]])
            case "literal":
                return repr(facts[0]), _TIGHTEST
            case "invert":
                return f"not {self._of(parts[0], 4)}", 3
            case "negative":
                return f"-{self._of(parts[0], 8)}", 7
            case "select" if len(parts) == 2:
                return _call("fill_missing", *map(self._of, parts))
            case "select":
                return f"{self._of(parts[1], 1)} if {self._of(parts[0], 1)} else {self._of(parts[2])}", 0
            case "table" | "hot":
                return self._table(formula, parts[0])
            case "dot":
                return " + ".join(f"{_number(w)} * {self._of(x, 7)}" for w, x in zip(facts[0], parts, strict=True)), 5
            case "slice":
                return (
                    f"{self._of(parts[0], _TIGHTEST)}[{facts[0] or ''}:{facts[1] if facts[1] < 2**31 - 1 else ''}]",
                    9,
                )
            case "named" if not facts[0]:
                return self._texts[parts[0]]
            case "group":
                return _call(
                    "extract",
                    *map(self._of, parts[0].operands),
                    repr(parts[0].facts[0]),
                    *[str(facts[0])] * (facts[0] != 1),
                )
            case "match":
                return (
                    f"{self._of(parts[0])}, {facts[0]!r}{f', {re.RegexFlag(facts[1])}' * bool(facts[1] & ~re.ASCII)}",
                    0,
                )
            case "named" | "rounded" | "case":
                return _call(facts[0], *map(self._of, parts))
            case "strip":
                return _call(facts[0], self._of(parts[0]), *(repr(each) for each in facts[1:] if each not in "isspace"))
            case "bins" | "place" | "find":
                return _call(kind, self._of(parts[0]), f"[{_few(list(map(_value, facts[0])))}]")
        shown = [repr(fact) for fact in facts if fact not in ("C", "float64", *PARSERS)]
        return _call(_CALLS.get(kind, kind), *map(self._of, parts), *shown)

    def _table(self, formula: Formula, subject: Formula) -> tuple[str, int]:
        index = formula.operands[0]
        entries = index.facts[0] if index.kind == "table" and formula.kind == "hot" else None
        keys = self._keys(index if entries is None else index.operands[0])
        if formula.kind == "hot":
            is_own = [(at if entries is None else entries[at]) == formula.facts[0] for at in range(len(keys))]
            chosen = [key for key, is_hot in zip(keys, is_own, strict=True) if is_hot] or [_number(formula.facts[0])]
            return f"{self._of(subject, 5)} in [{_few(chosen)}]", 4
        pairs = dict(zip(keys or map(str, range(len(formula.facts[0]))), map(_number, formula.facts[0]), strict=False))
        other = pairs.pop("other", None)
        pairs = {
            key: value
            for key, value in pairs.items()
            if value != other and (key, value) != ("None", pairs.get("missing"))
        }
        if formula.is_truth and other is not None:
            return f"{self._of(subject, 5)} {'not ' * (other == '1')}in [{_few(list(pairs))}]", 4
        listed = f"{{{_few([f'{key}: {value}' for key, value in pairs.items()])}}}"
        return _call("map", self._of(subject), listed, *[f"other={other}"] * (other is not None))

    def _keys(self, index: Formula) -> list[str]:
        """What each of its values stands for."""
        if index.kind == "code":
            return ["missing", "other", *map(_value, self._known[index.facts[0]])]
        if index.kind == "bins":
            edges = list(map(_number, index.facts[0]))
            has_gap = edges[-1:] == ["missing"]
            return [*(f"under {edge}" for edge in edges[: len(edges) - has_gap]), "other", *["missing"] * has_gap]
        return [*map(_value, index.facts[0]), "other"] if index.kind in ("place", "find") else []


def _plainer(formula: Formula) -> Formula:
    """The same, as a person would put it."""
    match formula.kind, formula.operands:
        case "hot", [index] if index.kind == "select":
            sides = (_plainer(make("hot", side, facts=formula.facts)) for side in index.operands[1:])
            return _plainer(make("select", index.operands[0], *sides))
        case "select", [condition, one, other] if one is NAN and condition is make("equal", other, NO):
            return named("zero as missing", formula, other)
        case "select", [condition, one, other] if one.is_truth and other in (NO, YES):
            return (
                make("bitwise_and", condition, one)
                if other is NO
                else make("bitwise_or", make("invert", condition), one)
            )
        case "select", [condition, one, other] if other is NAN and _only_passes_gaps_on(condition, one):
            return Formula("named", [formula, one], "", 0, 0)
        case "add", [one, other] if other.kind == "constant" and other.facts[0] < 0:
            return make("subtract", one, -other.facts[0])
    return formula


def _only_passes_gaps_on(condition: Formula, value: Formula) -> bool:
    """A reader takes it for granted that a gap, or text that does not fit, gives a gap."""
    tested = condition.operands[0] if condition.operands else condition
    is_of_gaps = tested.kind == "code" and condition.kind == "table" and condition.facts[0][1:-1].all()
    return (is_of_gaps or "is number" in condition.kind or tested.kind == "start") and condition.inputs <= value.inputs


def spelt(name: str) -> str:
    return name if name.isidentifier() else f"`{repr(name)[1:-1]}`"


def _parts(formula: Formula) -> Sequence[Formula]:
    """The operands that are shown."""
    first = formula.operands[0] if formula.operands else formula
    match formula.kind:
        case "named":
            return formula.operands[1:]
        case "select" if first.kind == "isnan" and first.operands[0] is formula.operands[2]:
            return formula.operands[:0:-1]
        case "table" | "hot":
            first = (
                first.operands[0]
                if first.kind == "table" and first.operands[0].kind in ("code", "find", "place", "bins")
                else first
            )
            return first.operands if first.kind in ("place", "find", "bins") else [first]
    return formula.operands


def _call(name: str, *arguments: str) -> tuple[str, int]:
    return f"{re.sub(r'[^A-Za-z0-9]+', '_', name).strip('_')}({', '.join(arguments)})", _TIGHTEST


def _number(value: float) -> str:
    return "missing" if value != value else f"{value:.0f}" if value % 1 == 0 and abs(value) < 1e15 else f"{value:.8g}"


def _value(value: Any) -> str:
    return _number(value) if isinstance(value, float) else f"{value!r:.60}"


def _few(entries: list[str]) -> str:
    rest = [f"and {len(entries) - _MOST_ENTRIES:,} more"] * (len(entries) > _MOST_ENTRIES)
    return ", ".join(entries[:_MOST_ENTRIES] + rest)
