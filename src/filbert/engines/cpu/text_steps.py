"""Lays a model's readings out as the steps that `runtime/texts.c` takes for each record."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import zip_longest
from typing import Any

import numpy as np

from filbert.engines.cpu.plans import address_of
from filbert.model.formulas.formula import READINGS, TEXTS, Formula, in_order
from filbert.model.formulas.moments import ZONES
from filbert.model.formulas.patterns import compiled_pattern, every_character
from filbert.model.formulas.texts import PARSERS, case

_KINDS = [*TEXTS, *READINGS]
_LAST_CASED = 0x1F200


def text_steps(readings: Sequence[Formula], keys_of: Callable[[list[bytes]], Any]) -> tuple[list[list[int]], list[int]]:
    """The words of each step, and the step of each reading. Steps count from 1."""
    literals = {
        each: Formula("literal", (), each.facts[_LITERALS[each.kind]])
        for each in in_order(readings)
        if each.kind in _LITERALS
    }
    numbers = {formula: number for number, formula in enumerate(in_order([*literals.values(), *readings]), 1)}

    def words(formula: Formula) -> list[int]:
        operands = [numbers[each] for each in (*formula.operands, literals.get(formula)) if each]
        x, y, table = _parameters(formula.kind, *formula.facts)
        keys = keys_of([_points(key).tobytes() for key in formula.facts[0]] if formula.kind == "find" else [])
        step = [_KINDS.index(formula.kind), *(*operands, 0, 0)[:2], x, y, address_of(table, np.int32), len(table)]
        return [*step, *keys, min(formula.inputs, default=0)]

    return list(map(words, numbers)), [numbers[reading] for reading in readings]


_LITERALS = {"part": 0, "substitute": 2}
"""The facts that are a step's second operand."""


def _parameters(kind: str, *facts: Any) -> tuple[int, int, Any]:
    match kind:
        case "literal":
            return 0, 0, _points(facts[0])
        case "case":
            return facts[0] != "title", 0, _cases(*facts)
        case "strip":
            return facts[0] != "rstrip", facts[0] != "lstrip", _bounds(*facts[1:])
        case "slice" | "part":
            return facts[-2], facts[-1], []
        case "zfill" | "group" | "start":
            return facts[0], 0, []
        case "match" | "count" | "substitute":
            return facts[3] if kind == "substitute" else 0, 0, compiled_pattern(*facts[:2], kind == "match")
        case "number" | "is number" | "date":
            return (ZONES if kind == "date" else PARSERS).index(facts[0]), 0, []
    return 0, 0, []


def _points(text: str) -> Any:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.int32)


@cache
def _bounds(characters: str, test: str) -> Any:
    passing = filter(getattr(str, test), every_character()) if test else ()
    points = np.unique(_points(characters + "".join(passing)))
    return np.setxor1d(points, points + 1)


@cache
def _cases(*facts: str) -> list[int]:
    def entries(letter: str) -> list[int]:
        first, last, inner = (case(text, *facts) for text in (letter, f"a{letter}", f"a{letter}a"))
        forms = zip_longest(map(ord, first), map(ord, last[1:]) if inner.startswith(last) else [-1], fillvalue=-2)
        return [word for pair in forms for word in (ord(letter), *pair, facts[0] != "title" or inner[-1] == "a")]

    letters = (
        each for each in every_character()[128:_LAST_CASED] if each.islower() or each.istitle() or each in facts[1]
    )
    return [word for letter in (*map(chr, range(128)), *letters) for word in entries(letter)]
