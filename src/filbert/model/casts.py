"""Reads a block of doubles as the columns of training would have held them.

A value that its column's dtype cannot hold, such as 300, 1.5 or a gap in an int8, is never wrapped or cut. That row
is read as if the column were float64, whatever its neighbours hold.
"""

import copy
from collections.abc import Iterable, Sequence
from functools import partial, reduce
from operator import or_
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.ir.operations import clip
from filbert.ir.values import Cells
from filbert.model.categories import Coder
from filbert.model.derivation import FOREIGN_FLOAT32, Derivation, Dtypes
from filbert.model.ensemble import Doubles, Reading
from filbert.model.steps.dtypes import FLOAT16, FLOAT32, FLOAT64, Dtype, precision_of
from filbert.model.steps.recipe_book import recipe_book_in


def rounding_of(dtype: Dtype) -> Dtype:
    """The precision to which a column of that dtype rounds a double."""
    return FLOAT32 if dtype == FOREIGN_FLOAT32 else precision_of(dtype)


def rounding_first(coder: Coder, dtype: Dtype) -> Coder:
    """Training in float32 saw the category 0.1 as 0.10000000149, which a record's 0.1 must find."""
    precision = rounding_of(dtype)
    if precision == FLOAT64 or not any(isinstance(value, float) and value % 1 > 0 for value in coder.known):
        return coder
    rounding = copy.copy(coder)
    vars(rounding).update(
        code_values=partial(_code_values, coder, precision), code_cells=partial(_code_cells, coder, precision)
    )
    return rounding


def _code_values(coder: Coder, precision: Dtype, values: Sequence[Any]) -> Doubles:
    with np.errstate(over="ignore"):
        return coder.code_values([float(precision.type(v)) if isinstance(v, float) else v for v in values])


def _code_cells(coder: Coder, precision: Dtype, cells: NDArray[Any]) -> Doubles:
    with np.errstate(over="ignore"):
        return coder.code_cells(cells.astype(precision).astype(np.float64))


class Cast:
    """`numbers` are the inputs whose cells are numbers, and not codes."""

    def __init__(
        self, dtypes: Sequence[Dtype], numbers: Iterable[int], derivation: Derivation | None, missing_value: float
    ) -> None:
        numbers, program = list(numbers), recipe_book_in(derivation)
        places = ((own, [at for at in numbers if rounding_of(dtypes[at]) == own]) for own in (FLOAT16, FLOAT32))
        self.rounded_inputs = [(precision, np.array(own)) for precision, own in places if own]
        self._reading = Reading(missing_value=missing_value)
        self._dtypes = tuple(dtypes) if program and program.depends_on(dtypes) else None
        self._is_integer = np.zeros(len(dtypes), bool)
        self._is_integer[[at for at in numbers if self._dtypes and dtypes[at].kind in "biu"]] = True
        self._lowest, self._highest = np.array(list(map(_range_of, dtypes)), np.float64).T

    def rounded(self, rows: Cells) -> Cells:
        return self._rounded(rows.astype(np.float64))[0]

    def read(self, rows: Cells) -> tuple[Cells, Dtypes, Cells | None]:
        """The rounded doubles, the dtypes that steps compute by, and which cells those cannot hold."""
        rows, misfits = self._rounded(rows)
        if self._is_integer.any():
            misfits.append((clip(np.trunc(rows), self._lowest, self._highest) != rows) & self._is_integer)
        return rows, self._dtypes, reduce(or_, misfits) if misfits and self._dtypes else None

    def _rounded(self, rows: Cells) -> tuple[Cells, list[Cells]]:
        """Also says which cells are too large to round."""
        misfits = []
        for precision, places in self.rounded_inputs:
            is_own = np.isin(np.arange(rows.shape[1]), places)
            with np.errstate(over="ignore"):
                narrow = rows.astype(precision).astype(np.float64)
            if precision == FLOAT32:
                narrow = self._reading.keep_missing(narrow, precision)
            misfits.append(np.isinf(narrow) & np.isfinite(rows) & is_own)
            rows = np.where(~misfits[-1] & is_own, narrow, rows)
        return rows, misfits


def _range_of(dtype: Dtype) -> tuple[int, int]:
    return (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else (0, 1)
