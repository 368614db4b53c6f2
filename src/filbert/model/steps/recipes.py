"""All that is kept of a pipeline's steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from filbert.model.categories import CategoryRule, Coder
from filbert.model.derivation import FOREIGN_FLOAT32, CellError, Dtypes
from filbert.model.formulas.sheet import Formulas
from filbert.model.steps.dtypes import FLOAT32, FLOAT64, OBJECT, Dtype, Promotion
from filbert.model.steps.frame_traits import FrameTrait
from filbert.model.steps.operations import Operation

_WIDE = tuple(map(np.dtype, ("f8", "i8", "i4")))
"""NumPy computes with these in float64, whatever floats they meet."""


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
    zone: str | None = None
    """Makes it an input of dates, and says whether they have a time zone."""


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
    formulas: Formulas | None = None
    """Of a traced pipeline. Its recipes start from these, and not from the inputs."""
    dtypes: tuple[Dtype, ...] | None = None
    """Those that it was traced for. Rows that have dtypes of their own must come in such."""
    spelt: tuple[int, ...] = ()
    """The inputs whose numbers it turns into text, in which 3 is not 3.0."""
    frame_traits: tuple[FrameTrait, ...] = ()
    gives_sparse: bool = False
    """Whether its code gave a sparse matrix. This is not stored."""

    def check_dtypes(self, given: Dtypes) -> None:
        for place in self.needed if self.dtypes and self.formulas else ():
            assert self.dtypes and self.formulas
            own, other = self.dtypes[place], given[place] if given else FLOAT64
            is_wide = other in _WIDE and (own in _WIDE or (own.kind != "b" and self.formulas.are_doubles))
            is_alike = is_wide and (place not in self.spelt or own.kind == other.kind)
            if not (other in (own, OBJECT) or own == OBJECT or is_alike):
                own, other = (FLOAT32 if each == FOREIGN_FLOAT32 else each for each in (own, other))
                raise CellError(
                    place,
                    f"has dtype {other}, for which the pipeline may compute otherwise than for the {own} of its "
                    "sample. Convert it, or load the pipeline with a sample of such rows",
                )


class NumberCoder(Coder):
    """Each number is its own code."""

    is_open = True

    def code_values(self, values: Sequence[Any]) -> NDArray[np.float64]:
        return self.code_cells(np.array([np.nan if value is None else value for value in values], np.float64))

    def code_cells(self, cells: NDArray[Any]) -> NDArray[np.float64]:
        return np.where(cells == self.missing_value, np.nan, cells.astype(np.float64))

    def is_unseen(self, codes: NDArray[np.float64]) -> NDArray[np.bool_]:
        return ~(np.isnan(codes) | np.isin(codes, self.known))
