"""A straight list of operations, from matrices of rows to one of answers."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from filbert.ir.values import Value
from filbert.process.first_use import prepared_property

INPUT = "input"
"""Its attribute `number` counts the matrices that a Program is given."""

SCORES, CLASSES, TOTALS, LEAVES, PER_TREE = "scores", "classes", "totals", "leaves", "per_tree"
SHAP, INTERACTIONS, COUNTERS = "shap", "interactions", "counters"
"""The operations that an engine does, each for the forest that its attribute `forest` numbers."""


class Program:
    """Engines add trees in any order, so scores differ from the training library's in their last bits.

    A Program marks the rows for which that could matter as doubtful. `exact` answers those, in the library's own
    order and precision, and so has no doubts of its own.
    """

    def __init__(self, answer: Value, exact: Callable[[], Value] | None = None, is_exact: bool = False) -> None:
        self.values, self.answer, self.is_exact, self._exact = list(_in_order(answer)), answer, is_exact, exact
        self.has_doubts = any(value.kind in ("doubt", CLASSES) for value in self.values)
        self.last_use = {operand: value for value in self.values for operand in _values_among(value.operands)}

    @prepared_property
    def exact(self) -> "Program":
        assert self._exact is not None
        return Program(self._exact(), is_exact=True)

    def __str__(self) -> str:
        names = {value: f"%{place}" for place, value in enumerate(self.values)}

        def shown(operand: Any) -> str:
            if isinstance(operand, Value):
                return names[operand]
            return np.array2string(np.asarray(operand), 10**6, 6, separator=", ", threshold=6, edgeitems=2)

        def line(value: Value) -> str:
            facts = (f"{name}={fact}" for name, fact in value.attributes.items() if isinstance(fact, int | str))
            call = ", ".join([*map(shown, value.operands), *facts])
            return f"{names[value]}: {value.dtype}[{value.shape[1]}] = {value.kind}({call})"

        return "\n".join(map(line, self.values))


def _values_among(operands: tuple[Any, ...]) -> list[Value]:
    return [operand for operand in operands if isinstance(operand, Value)]


def _in_order(answer: Value) -> Iterator[Value]:
    """Each value that the answer needs, after its operands. A bag of a thousand forests is too deep to recurse."""
    done: set[Value] = set()
    waiting = [answer]
    while waiting:
        if needed := [operand for operand in _values_among(waiting[-1].operands) if operand not in done]:
            waiting += reversed(needed)
        elif (value := waiting.pop()) not in done:
            done.add(value)
            yield value
