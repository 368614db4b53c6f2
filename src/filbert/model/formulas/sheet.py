"""Formulas as a derivation, which like any other computes on arrays and writes a Program on Values."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from filbert.ir.operations import Lists, Weights, guard, in_c, in_numpy, join, look_up, search, spread, total
from filbert.ir.values import Cells, columns
from filbert.model.derivation import CellError, Credits
from filbert.model.ensemble import Bools, Reading
from filbert.model.formulas.formula import EXACT, INEXACT, LOGIC, READINGS, Formula, in_order, numbers_for
from filbert.process.first_use import prepared_property

Refusal = tuple[Formula, str]
"""When the trained object raises an error, and a message that follows the name of a column."""
Listing = list[tuple[str, list[int], tuple[Any, ...]]]
"""Each formula's kind, the places of its operands in the list, and its facts."""


@dataclass(frozen=True, eq=False)
class Formulas:
    """Its rows hold a number for each input, and then one for each of its readings."""

    n_inputs: int
    outputs: tuple[Formula, ...]
    refusals: tuple[Refusal, ...] = ()
    reading: Reading = field(default_factory=Reading)

    @property
    def n_features(self) -> int:
        return len(self.outputs)

    @property
    def credits(self) -> Credits:
        return Credits.evenly([sorted(output.inputs) for output in self.outputs])

    @prepared_property
    def roots(self) -> tuple[Formula, ...]:
        return (*(condition for condition, _ in self.refusals), *self.outputs)

    @prepared_property
    def readings(self) -> list[Formula]:
        return [formula for formula in in_order(self.roots, numbers_for) if formula.kind in READINGS]

    @prepared_property
    def are_doubles(self) -> bool:
        """Whether none is computed in a narrower float."""
        narrow = (each.facts[0] for each in in_order(self.roots) if each.kind in ("rounded", *INEXACT))
        return {"float16", "float32"}.isdisjoint(narrow)

    @prepared_property
    def read_inputs(self) -> list[int]:
        """Those that its readings are taken from."""
        return sorted(frozenset().union(*(reading.inputs for reading in self.readings)))

    def derive(self, rows: Cells, dtypes: Any, misfits: Cells | None = None) -> Cells:
        made = self.evaluated(rows)
        zeros = spread(rows, weights=Weights([], [], [], 1))
        outputs = join(
            *(zeros + made[each] if np.isscalar(made[each]) else _number(made[each]) for each in self.outputs)
        )
        if not self.refusals:
            return outputs
        return guard(outputs, join(*(_truth(made[condition]) for condition, _ in self.refusals)), fault=self._fault)

    def evaluated(self, rows: Cells) -> dict[Formula, Cells]:
        """A column for each formula, or a number for a constant."""
        made = {reading: columns(rows, [place]) for place, reading in enumerate(self.readings, self.n_inputs)}
        joined: dict[tuple[Formula, ...], Cells] = {}
        for formula in in_order(self.roots, numbers_for):
            if formula.kind in ("input", "code"):
                operands = [columns(rows, formula.facts[:1])]
            elif formula.kind == "dot":
                if formula.operands not in joined:
                    joined[formula.operands] = join(*(_number(made[each]) for each in formula.operands))
                operands = [joined[formula.operands]]
            elif formula not in made:
                operands = [made[each] for each in numbers_for(formula)]
            else:
                continue
            made[formula] = computed(formula.kind, operands, formula.facts)
        return made

    def _fault(self, refused: Bools) -> CellError:
        condition, message = self.refusals[int(refused.any(axis=0).argmax())]
        return CellError(min(condition.inputs), message)

    def __reduce__(self) -> tuple[Any, ...]:
        listing, places = listed(self.roots)
        return from_listing, (self.n_inputs, listing, places, [message for _, message in self.refusals])


def listed(formulas: Sequence[Formula]) -> tuple[Listing, list[int]]:
    """All that they need, and their own places in that list."""
    places = {formula: place for place, formula in enumerate(in_order(formulas))}
    listing = [(each.kind, [places[operand] for operand in each.operands], each.facts) for each in places]
    return listing, [places[formula] for formula in formulas]


def from_listing(n_inputs: int, listing: Listing, roots: Iterable[int], messages: Sequence[str]) -> Formulas:
    made: list[Formula] = []
    for kind, operands, facts in listing:
        made.append(Formula(kind, (made[place] for place in operands), *facts))
    found = [made[place] for place in roots]
    return Formulas(n_inputs, tuple(found[len(messages) :]), tuple(zip(found, messages, strict=False)))


def computed(kind: str, operands: Sequence[Cells], facts: tuple[Any, ...]) -> Cells:
    """Truths may come and go as booleans."""
    with np.errstate(all="ignore"):
        match kind:
            case "constant":
                return facts[0]
            case "input" | "named":
                return operands[0]
            case "select":
                return np.where(_truth(operands[0]), *map(_number, operands[1:]))
            case _ if kind in EXACT:
                return getattr(np, kind)(*map(_truth if kind in LOGIC else _number, operands))
        cells = _number(operands[0])
        match kind:
            case "code":
                return np.fmax(cells, -2.0) + 2
            case "rounded":
                return cells.astype(facts[0]).astype(np.float64)
            case "table":
                return look_up(cells, lists=Lists(facts))
            case "hot":
                return cells == facts[0]
            case "bins":
                return search(cells, lists=Lists(facts), side="right")
            case "place":
                keys = facts[0]
                places = search(cells, lists=Lists([keys]), side="left")
                is_key = look_up(places, lists=Lists([np.append(keys, np.nan)])) == cells
                return np.where(is_key | np.isnan(cells), places, len(keys))
            case "dot":
                return total(cells * facts[0], in_order=True)
        if facts[0] in ("float64", "C"):
            return in_c(*map(_number, operands), name=INEXACT[kind])
        # NumPy has narrow functions of its own, whose last bits a split can tell.
        narrow = (np.dtype(facts[0]).type(each) if np.isscalar(each) else each.astype(facts[0]) for each in operands)
        return in_numpy(*narrow, function=getattr(np, kind)).astype(np.float64)


def _number(cells: Cells) -> Cells:
    return cells if np.isscalar(cells) else cells.astype(np.float64, copy=False)


def _truth(cells: Cells) -> Cells:
    return cells if getattr(cells, "dtype", None) == np.bool_ else cells != 0
