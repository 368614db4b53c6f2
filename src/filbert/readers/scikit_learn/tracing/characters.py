"""A loop over a text's characters that counts or keeps some. The real code is asked about every character."""

import inspect
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from types import FunctionType
from typing import Any

from filbert.model.formulas.formula import Formula
from filbert.readers.scikit_learn.tracing.cellwise import one_by_one
from filbert.readers.scikit_learn.tracing.journal import Untraceable
from filbert.readers.scikit_learn.tracing.stand_ins import CellStandIn, Traced, as_cell, traced_in
from filbert.readers.scikit_learn.tracing.strings import class_of, substituted_in
from filbert.readers.scikit_learn.tracing.variants import INTEGER, TEXT, Varying, combined, text_formula

_KEPT = object()
"""What a character gives that is yielded as it is."""


@dataclass(eq=False, repr=False)
class Characters(Traced):
    text: CellStandIn
    loop: Callable[[Iterator[str]], Iterator[Any]] = field(default=iter)
    rest: Iterator[Any] | None = None

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        """Any other use is followed a character at a time."""
        self.rest = self.rest or iter(self.text)
        if self.loop is not iter:
            raise Untraceable("a generator over characters is compiled only in sum, any, all or ''.join")
        return next(self.rest)

    def outcomes(self) -> dict[Any, list[str]]:
        """The characters for which the loop yields each value."""
        outcomes, letter = defaultdict(list), ""
        for value in self.loop(letter := chr(point) for point in range(sys.maxunicode + 1)):
            outcomes[_KEPT if value is letter else value].append(letter)
        return outcomes

    def changed(self, real: Callable[[Any], Any], change: Callable[[Varying], Varying]) -> Any:
        return as_cell(combined([self.text.column], one_by_one(lambda text: real(self.loop(iter(text)))), change))


def is_plain_text(cell: Any) -> bool:
    varying = (
        [each for each in cell.column.options if isinstance(each, Varying)] if isinstance(cell, CellStandIn) else []
    )
    return bool(varying) and all(each.dtype == TEXT and not each.is_list for each in varying)


def of_characters(function: Any, *args: Any) -> Any:
    """NotImplemented for any other call."""
    given: Characters = args[-1]
    if function is iter:
        return given
    if function is filter:
        return replace(given, loop=lambda letters: filter(args[0], given.loop(letters)))
    if isinstance(function, FunctionType) and function.__code__.co_flags & inspect.CO_GENERATOR:
        names = [cell.cell_contents for cell in function.__closure__ or ()]
        if function.__name__ != "<genexpr>" or next(traced_in(names), None) is not None:
            return NotImplemented
        return replace(given, loop=lambda letters: function(given.loop(letters)))
    outcomes = given.outcomes() if function in (sum, any, all, "".join) else {}
    if function == "".join and outcomes.keys() == {_KEPT}:
        others = f"[^{class_of(outcomes[_KEPT])[1:]}"
        return given.changed(function, lambda text: substituted_in(text, others, ""))
    if function in (sum, any, all) and outcomes.keys() <= {0, 1} and (counted := outcomes[function is not all]):
        count = given.changed(
            lambda values: sum(value == (function is not all) for value in values),
            lambda text: Varying(Formula("count", [text_formula(text)], class_of(counted), 0), INTEGER, is_python=True),
        )
        return count if function is sum else count > 0 if function is any else count == 0
    return NotImplemented
