"""A formula is one operation on earlier ones. Its numbers are doubles, and its truths are 0 and 1."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from filbert.model.ensemble import Doubles

COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
LOGIC = ("bitwise_and", "bitwise_or", "invert")
EXACT = (
    *COMPARISONS,
    *LOGIC,
    *("isnan", "isinf", "add", "subtract", "multiply", "divide", "floor_divide", "remainder", "minimum", "maximum"),
    *("negative", "absolute", "sqrt", "floor", "ceil", "trunc", "rint", "sign"),
)
"""NumPy's functions that give the same bits on any machine."""
INEXACT = {
    **{name: name for name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "cbrt", "hypot")},
    **{name: name for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    "power": "pow",
}
"""The others, with their names in the C library. Each has one fact: the dtype that NumPy computed it in, or "C"."""

SHAPES: dict[str, tuple[str, tuple[type, ...]]] = {
    **{name: ("n" * getattr(np, name).nin, ()) for name in EXACT},
    **{name: ("n" * getattr(np, name).nin, (str,)) for name in INEXACT},
    "constant": ("", (float,)),
    "input": ("", (int,)),
    "code": ("", (int, int)),  # Of an input with so many texts: 0 for a gap, 1 for any other text, and then each.
    "rounded": ("n", (str,)),  # To a dtype.
    "select": ("nnn", ()),
    "table": ("n", (np.ndarray,)),
    "hot": ("n", (float,)),  # As "equal", for an operand that says which of several columns is 1.
    "bins": ("n", (np.ndarray,)),  # How many edges it has reached. NaN is past them all.
    "place": ("n", (np.ndarray,)),  # Among ascending numbers, of which NaN may be the last; or else their count.
    "dot": ("n*", (np.ndarray,)),
    # The first operand, shown as a function of the others. It is a whole number in that range, if there is one, or NaN.
    "named": ("n.*", (str, int, int)),
}
"""For each kind, its operands and the types of its facts. An operand is a number, a text or a match."""
TEXTS: dict[str, tuple[str, tuple[type, ...]]] = {
    "text": ("", (int,)),
    "digits": ("", (int,)),
    "literal": ("", (str,)),
    "case": ("t", (str, str, str)),
    "strip": ("t", (str, str, str)),
    "slice": ("t", (int, int)),
    "reverse": ("t", ()),
    "zfill": ("t", (int,)),
    "concatenate": ("tt", ()),
    "part": ("t", (str, int, int)),
    "substitute": ("t", (str, int, str, int)),
    "match": ("t", (str, int)),
    "group": ("m", (int,)),
}
READINGS: dict[str, tuple[str, tuple[type, ...]]] = {
    "is absent": ("", (int,)),
    "find": ("t", (tuple,)),
    "length": ("t", ()),
    "compare": ("tt", ()),
    "count": ("t", (str, int)),
    "start": ("m", (int,)),
    "number": ("t", (str,)),
    "is number": ("t", (str,)),
    "date": ("t", (str,)),
    "hash": ("t", ()),
}
"""Numbers that are taken from a row's texts as it is read. `texts.py` says what these and the texts mean."""
SHAPES |= TEXTS | READINGS

_TRUTHS = (*COMPARISONS, *LOGIC, "isnan", "isinf", "hot", "is absent", "is number")
_MADE: WeakValueDictionary[Any, "Formula"] = WeakValueDictionary()
_ADDING = threading.Lock()


class Formula:
    """Equal formulas are one object."""

    kind: str
    operands: tuple["Formula", ...]
    facts: tuple[Any, ...]
    inputs: frozenset[int]
    values: Doubles | None
    """All that it can be, if that is a known few."""

    def __new__(cls, kind: str, operands: Iterable["Formula"] = (), *facts: Any) -> "Formula":
        operands = tuple(operands)
        key = kind, operands, *(fact.tobytes() if isinstance(fact, np.ndarray) else repr(fact) for fact in facts)
        if (made := _MADE.get(key)) is None:
            made = super().__new__(cls)
            made.kind, made.operands, made.facts = kind, operands, facts
            is_raw = not operands and kind not in ("constant", "literal")
            made.inputs = frozenset(facts[:1] if is_raw else ()).union(*(each.inputs for each in operands))
            made.values = _values_of(kind, operands, facts)
            with _ADDING:
                made = _MADE.setdefault(key, made)
        return made

    @property
    def is_truth(self) -> bool:
        return self.values is not None and bool(((self.values == 0) | (self.values == 1)).all())


def in_order(
    formulas: Iterable[Formula], parts: Callable[[Formula], Sequence[Formula]] = attrgetter("operands")
) -> Iterator[Formula]:
    """Each once, after its parts. A long sum is too deep to recurse."""
    done: set[Formula] = set()
    waiting = list(formulas)[::-1]
    while waiting:
        last = waiting[-1]
        if needed := [each for each in parts(last) if each not in done]:
            waiting += reversed(needed)
        elif waiting.pop() not in done:
            done.add(last)
            yield last


def numbers_for(formula: Formula) -> Sequence[Formula]:
    """The operands that a Program computes it from."""
    return () if formula.kind in READINGS else formula.operands[:1] if formula.kind == "named" else formula.operands


def _values_of(kind: str, operands: tuple[Formula, ...], facts: tuple[Any, ...]) -> Doubles | None:
    match kind:
        case "constant" | "table":
            return np.unique(facts[0])
        case "code":
            return np.arange(facts[1] + 2.0)
        case "gap":
            return np.arange(3.0)
        case "bins" | "place" | "find":
            return np.arange(len(facts[0]) + 1.0)
        case "named":
            return np.append(np.arange(facts[1], facts[2] + 1.0), np.nan) if facts[1] < facts[2] else operands[0].values
        case "select" if operands[1].values is not None and operands[2].values is not None:
            return np.union1d(operands[1].values, operands[2].values)
    return np.arange(2.0) if kind in _TRUTHS else None
