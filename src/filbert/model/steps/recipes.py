"""All that is kept of a pipeline's steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from filbert.model.categories import CategoryRule, Coder
from filbert.model.steps.dtypes import Promotion
from filbert.model.steps.operations import Operation


class Recipe(NamedTuple):
    """How one feature is made."""

    input: int
    operations: tuple[Operation, ...]

    @property
    def starts_with_table(self) -> bool:
        return bool(self.operations) and self.operations[0].kind == "table"


@dataclass(frozen=True)
class CodedInput:
    """An input that holds categories. Its cells become their places among the known values, unless said otherwise."""

    known: tuple[Any, ...]
    rule: CategoryRule
    stays_number: bool = False
    """Whether some step reads it as a number as well."""
    coded_as: int | None = None
    """The feature of the last step whose own open-ended coder reads it."""


@dataclass(frozen=True, eq=False)
class Steps:
    n_inputs: int
    needed: tuple[int, ...]
    coded: dict[int, CodedInput]
    promotions: tuple[Promotion, ...]
    recipes: dict[int, Recipe]
    """For each feature of the last step that its trees read."""
    sparse_recipes: dict[int, Recipe] | None = None
    """The same for rows in a sparse matrix, if the steps take one."""
    spare_categories: tuple[int, ...] = ()
    refuse_none: tuple[int, ...] = ()
    """These two become those of `Features`."""


class NumberCoder(Coder):
    """Each number is its own code."""

    is_open = True

    def code_values(self, values: Sequence[Any]) -> NDArray[np.float64]:
        return self.code_cells(np.array([np.nan if value is None else value for value in values], np.float64))

    def code_cells(self, cells: NDArray[Any]) -> NDArray[np.float64]:
        return np.where(cells == self.missing_value, np.nan, cells.astype(np.float64))

    def is_unseen(self, codes: NDArray[np.float64]) -> NDArray[np.bool_]:
        return ~(np.isnan(codes) | np.isin(codes, self.known))
