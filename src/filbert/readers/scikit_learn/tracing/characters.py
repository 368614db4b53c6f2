"""A loop over a text's characters that counts or keeps some. The real code is asked about every character."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from types import FunctionType
from typing import Any

from filbert.model.formulas.formula import Formula
from filbert.readers.scikit_learn.tracing.cellwise import one_by_one
from filbert.readers.scikit_learn.tracing.journal import Untraceable, journal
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
    key: tuple[Any, ...] = ()
    """Equal for loops that do the same."""
    is_list: bool = False

    def __bool__(self) -> bool:
        return not self.is_list or bool(of_characters(len, self) > 0)

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        """Any other use is followed a character at a time."""
        self.rest = self.rest or iter(self.text)
        if self.loop is not iter:
            raise Untraceable("a comprehension over characters is compiled only in len, sum, any, all or ''.join")
        return next(self.rest)

    def through(self, function: Any, loop: Callable[[Iterator[Any]], Iterator[Any]]) -> "Characters":
        names = [cell.cell_contents for cell in getattr(function, "__closure__", None) or ()]
        key = (
            *self.key,
            getattr(function, "__code__", function),
            *map(id, names),
            repr(getattr(function, "__defaults__", 0)),
        )
        journal().remembered.setdefault(("names", key), names)
        return Characters(self.text, lambda letters: loop(self.loop(letters)), key=key)

    def outcomes(self) -> dict[Any, str]:
        """The class of the characters for which the loop yields each value. Empty unless those are truths or kept."""
        if (key := ("outcomes", self.key)) not in journal().remembered:
            found, letter, last = defaultdict[Any, list[str]](list), "", None
            for value in self.loop(letter := chr(point) for point in range(sys.maxunicode + 1)):
                if letter is last or not (value is letter or value in (0, 1)):
                    found.clear()
                    break
                found[_KEPT if value is letter else value].append(last := letter)
            journal().remembered[key] = {value: class_of(letters) for value, letters in found.items()}
        return journal().remembered[key]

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
        return given.through(args[0], partial(filter, args[0]))
    if function is len and given.is_list:
        return of_characters(sum, given.through(len, lambda values: (1 for _ in values)))
    if isinstance(function, FunctionType):
        names = [cell.cell_contents for cell in function.__closure__ or ()]
        if function.__name__ not in ("<genexpr>", "<listcomp>") or next(traced_in(names), None) is not None:
            return NotImplemented
        if function.__name__ == "<genexpr>":
            return given.through(function, function)
        made = given.through(function, lambda values: (own for value in values for own in function(iter([value]))))
        with suppress(Exception):
            return replace(made, is_list=True) if made.outcomes() else NotImplemented
    outcomes = given.outcomes() if function in (sum, any, all, "".join) else {}
    if function == "".join and outcomes.keys() == {_KEPT}:
        return given.changed(function, lambda text: substituted_in(text, f"[^{outcomes[_KEPT][1:]}", ""))
    if function in (sum, any, all) and _KEPT not in outcomes and (counted := outcomes.get(function is not all)):
        count = given.changed(
            lambda values: sum(value == (function is not all) for value in values),
            lambda text: Varying(Formula("count", [text_formula(text)], counted, 0), INTEGER, is_python=True),
        )
        return count if function is sum else count > 0 if function is any else count == 0
    return NotImplemented
