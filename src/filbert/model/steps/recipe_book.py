"""Recipes as a derivation. Columns that take the same kinds of operation go through them together."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import numpy as np

from filbert.ir.operations import Weights, join, spread
from filbert.ir.values import Cells, columns
from filbert.model.derivation import CellError, Chain, Credits, Derivation, Dtypes
from filbert.model.ensemble import Doubles, Reading
from filbert.model.steps.dtypes import FLOAT64, OBJECT, Dtype, Promotion, resolve
from filbert.model.steps.operations import Operation, apply
from filbert.model.steps.recipes import Recipe


@dataclass(frozen=True, eq=False)
class RecipeBook:
    n_inputs: int
    promotions: Sequence[Promotion]
    recipes: Sequence[Recipe]
    reading: Reading = field(default_factory=Reading)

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

    def derive(self, rows: Cells, dtypes: Dtypes, misfits: Cells | None = None) -> Cells:
        computed_in = resolve(self.promotions, dtypes or [FLOAT64] * self.n_inputs)
        widening = _Widening(self, computed_in, misfits)
        alike: dict[Any, dict[int, Recipe]] = defaultdict(dict)
        for feature, recipe in enumerate(self.recipes):
            recipe = recipe if any(map(widening.changes, recipe.operations)) else _folded(recipe, computed_in)
            alike[tuple((_form(op, computed_in), widening.changes(op)) for op in recipe.operations)][feature] = recipe
        if not alike:
            return spread(rows, weights=Weights([], [], [], 1))
        parts = []
        for recipes in alike.values():
            inputs = [recipe.input for recipe in recipes.values()]
            parts.append(_through(list(recipes.values()), computed_in, columns(rows, inputs), widening))
        return columns(join(*parts), np.argsort([feature for recipes in alike.values() for feature in recipes]))


class _Widening:
    """A row's one misfit makes float64 of every dtype that follows from its input's, whatever the others are."""

    def __init__(self, book: RecipeBook, dtypes: list[Dtype], misfits: Cells | None) -> None:
        self._misfits: Cells = misfits
        self._rows: dict[tuple[Any, ...], Cells] = {}
        self._inputs: list[set[int]] = [] if misfits is None else [{place} for place in range(book.n_inputs)]
        for promotion in () if misfits is None else book.promotions:
            self._inputs.append(set().union(*(self._inputs[earlier] for earlier in promotion.of)))
        self._narrow = {at for at, own in enumerate(self._inputs) if own and dtypes[at] not in (FLOAT64, OBJECT)}

    def changes(self, operation: Operation) -> bool:
        return operation.dtype in self._narrow

    def rows(self, numbers: tuple[Any, ...]) -> Cells:
        """Where each of those dtypes is widened: a column for each, or one for all."""
        if numbers not in self._rows:
            distinct, places = np.unique(numbers, return_inverse=True)
            source, target = np.array([(at, to) for to, each in enumerate(distinct) for at in self._inputs[each]]).T
            weights = Weights(source, target, np.ones(len(source)), len(distinct))
            is_wide = spread(self._misfits.astype(np.float64), weights=weights) > 0
            self._rows[numbers] = columns(is_wide, places) if len(distinct) > 1 else is_wide
        return self._rows[numbers]


def recipe_book_in(derivation: Derivation | None) -> RecipeBook | None:
    first = derivation.first if isinstance(derivation, Chain) else derivation
    return first if isinstance(first, RecipeBook) else None


def dtype_of(operation: Operation, dtypes: Sequence[Dtype] | Mapping[int, Dtype]) -> Dtype:
    return FLOAT64 if operation.dtype is None else dtypes[operation.dtype]


def follow(recipe: Recipe, cells: Any, dtypes: Sequence[Dtype] | Mapping[int, Dtype]) -> Doubles:
    """What one recipe makes of a list of cells."""
    return _through([recipe], dtypes, np.array([cells], np.float64).T)[:, 0]


def _folded(recipe: Recipe, dtypes: list[Dtype]) -> Recipe:
    """Whatever follows a table is done to the table instead, unless it refuses a value that a row may not hold."""
    if len(recipe.operations) > 1 and recipe.starts_with_table:
        with suppress(CellError):
            values = follow(Recipe(recipe.input, recipe.operations[1:]), recipe.operations[0].arrays[0], dtypes)
            return Recipe(recipe.input, (Operation("table", arrays=(values,)),))
    return recipe


def _form(operation: Operation, dtypes: list[Dtype]) -> tuple[Any, ...]:
    is_measured = operation.curve is None
    return operation.kind, dtype_of(operation, dtypes), operation.rounds_numbers, operation.skips_absent, is_measured


def _through(
    recipes: list[Recipe],
    dtypes: Sequence[Dtype] | Mapping[int, Dtype],
    cells: Cells,
    widening: _Widening | None = None,
) -> Cells:
    """A run of operations whose dtype a misfit would change is computed both ways, and each row takes its own."""
    inputs, steps = [recipe.input for recipe in recipes], zip(*(recipe.operations for recipe in recipes), strict=True)
    with np.errstate(all="ignore"):
        for numbers, run in groupby(steps, lambda alike: tuple(operation.dtype for operation in alike)):
            operations = list(run)
            is_wide = widening.rows(numbers) if widening and widening.changes(operations[0][0]) else None
            wide, is_narrow = cells, None if is_wide is None else ~is_wide
            for alike in operations:
                cells = apply(alike, dtype_of(alike[0], dtypes), inputs, cells, is_narrow)
                wide = wide if is_wide is None else apply(alike, FLOAT64, inputs, wide, is_wide)
            cells = cells if is_wide is None else np.where(is_wide, wide, cells)
    return cells
