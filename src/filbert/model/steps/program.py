"""Recipes as a derivation. Columns that take the same kinds of operation go through them together."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from filbert.model.derivation import CellError, Chain, Credits, Derivation, Dtypes
from filbert.model.ensemble import Doubles, Reading
from filbert.model.steps.dtypes import FLOAT64, Dtype, Promotion, resolve
from filbert.model.steps.operations import Operation, Pass, bind
from filbert.model.steps.recipes import Recipe

_KEPT_PLANS = 16


class Group(NamedTuple):
    inputs: NDArray[np.intp]
    passes: list[Pass]
    features: NDArray[np.intp] | slice


@dataclass(frozen=True, eq=False)
class Program:
    n_inputs: int
    promotions: Sequence[Promotion]
    recipes: Sequence[Recipe]
    reading: Reading = field(default_factory=Reading)
    _plans: dict[Dtypes, list[Group]] = field(default_factory=dict, init=False, repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return Program, (self.n_inputs, self.promotions, self.recipes, self.reading)

    @property
    def n_features(self) -> int:
        """Trees that never split still need a column."""
        return len(self.recipes) or 1

    @property
    def credits(self) -> Credits:
        return Credits.evenly([[recipe.input] for recipe in self.recipes])

    def depends_on(self, dtypes: Sequence[Dtype]) -> bool:
        """Whether any operation computes otherwise for inputs of these dtypes than for doubles."""
        own, usual = (resolve(self.promotions, inputs) for inputs in (dtypes, [FLOAT64] * self.n_inputs))
        return any(dtype_of(op, own) != dtype_of(op, usual) for recipe in self.recipes for op in recipe.operations)

    def derive(self, rows: Doubles, dtypes: Dtypes) -> Doubles:
        if (plan := self._plans.get(dtypes)) is None:
            if len(self._plans) >= _KEPT_PLANS:
                self._plans.clear()
            with np.errstate(over="ignore"):
                plan = self._plans[dtypes] = self._plan(resolve(self.promotions, dtypes or [FLOAT64] * self.n_inputs))
        by_input, derived = rows.T, np.zeros((len(rows), self.n_features))
        with np.errstate(all="ignore"):
            for inputs, passes, features in plan:
                cells = by_input[inputs]
                for one in passes:
                    cells = one(cells)
                derived.T[features] = cells
        return derived

    def _plan(self, dtypes: list[Dtype]) -> list[Group]:
        alike: dict[Any, dict[int, Recipe]] = defaultdict(dict)
        for feature, recipe in enumerate(self.recipes):
            recipe = _folded(recipe, dtypes)
            kinds = ((op.kind, dtype_of(op, dtypes), op.rounds_numbers, op.skips_absent) for op in recipe.operations)
            alike[tuple(kinds)][feature] = recipe
        return [_group(recipes, dtypes) for recipes in alike.values()]


def program_in(derivation: Derivation | None) -> Program | None:
    first = derivation.first if isinstance(derivation, Chain) else derivation
    return first if isinstance(first, Program) else None


def dtype_of(operation: Operation, dtypes: Sequence[Dtype] | Mapping[int, Dtype]) -> Dtype:
    return FLOAT64 if operation.dtype is None else dtypes[operation.dtype]


def follow(recipe: Recipe, cells: Any, dtypes: Sequence[Dtype] | Mapping[int, Dtype]) -> Doubles:
    """What one recipe makes of a list of cells."""
    column = np.array([cells], np.float64)
    with np.errstate(all="ignore"):
        for operation in recipe.operations:
            for one in bind([operation], dtype_of(operation, dtypes), [recipe.input]):
                column = one(column)
    return column[0]


def _folded(recipe: Recipe, dtypes: list[Dtype]) -> Recipe:
    """Whatever follows a table is done to the table instead, unless it refuses a value that a row may not hold."""
    if len(recipe.operations) > 1 and recipe.starts_with_table:
        with suppress(CellError):
            values = follow(Recipe(recipe.input, recipe.operations[1:]), recipe.operations[0].arrays[0], dtypes)
            return Recipe(recipe.input, (Operation("table", arrays=(values,)),))
    return recipe


def _group(recipes: dict[int, Recipe], dtypes: list[Dtype]) -> Group:
    inputs, features = [recipe.input for recipe in recipes.values()], list(recipes)
    in_step = zip(*(recipe.operations for recipe in recipes.values()), strict=True)
    passes = [one for alike in in_step for one in bind(alike, dtype_of(alike[0], dtypes), inputs)]
    run = range(features[0], features[0] + len(features))
    return Group(np.array(inputs), passes, slice(run.start, run.stop) if features == list(run) else np.array(features))
