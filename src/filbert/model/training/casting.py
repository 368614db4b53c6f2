"""Reads a block of doubles as the columns of training would have held them.

A value that its column's dtype cannot hold, such as 300, 1.5 or a gap in an int8, is never wrapped or cut. That row
is read as if the column were float64, whatever its neighbours hold.
"""

import copy
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.model.categories import Coder
from filbert.model.derivation import FOREIGN_FLOAT32, Derivation
from filbert.model.ensemble import Bools, Doubles
from filbert.model.steps.dtypes import FLOAT16, FLOAT32, FLOAT64, Dtype, precision_of
from filbert.model.steps.program import program_in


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
        numbers, program = list(numbers), program_in(derivation)
        places = ((own, [at for at in numbers if rounding_of(dtypes[at]) == own]) for own in (FLOAT16, FLOAT32))
        self.rounded_inputs = [(precision, np.array(own)) for precision, own in places if own]
        self._missing_value = missing_value
        self._dtypes = tuple(dtypes) if program and program.depends_on(dtypes) else None
        integers = [at for at in numbers if dtypes[at].kind in "biu"] if self._dtypes else []
        self._integers = np.array(integers, np.intp)
        ranges = [(0, 1) if dtypes[at].kind == "b" else _range_of(dtypes[at]) for at in integers]
        self._lowest, self._highest = np.array(ranges, np.float64).reshape(-1, 2).T

    def rounded(self, rows: NDArray[Any]) -> NDArray[Any]:
        return self._rounded(rows)[0]

    def derived(self, derivation: Derivation, rows: Doubles) -> NDArray[Any]:
        rows, misfits = self._rounded(rows)
        if len(self._integers):
            cells = rows[:, self._integers]
            if np.count_nonzero(is_other := np.clip(np.trunc(cells), self._lowest, self._highest) != cells):
                misfits = np.zeros(rows.shape, bool) if misfits is None else misfits
                misfits[:, self._integers] = is_other
        if misfits is None or self._dtypes is None:
            return derivation.derive(rows, self._dtypes)
        derived = np.empty((len(rows), derivation.n_features))
        patterns, pattern_of_row = np.unique(misfits, axis=0, return_inverse=True)
        for number, pattern in enumerate(patterns):
            alike = pattern_of_row.ravel() == number
            dtypes = tuple(FLOAT64 if widens else own for widens, own in zip(pattern, self._dtypes, strict=True))
            derived[alike] = derivation.derive(rows[alike], dtypes)
        return derived

    def _rounded(self, rows: NDArray[Any]) -> tuple[NDArray[Any], Bools | None]:
        """Also says which cells are too large to round, if any are."""
        misfits, rounded = None, rows.copy() if self.rounded_inputs else rows
        for precision, places in self.rounded_inputs:
            cells = rows[:, places]
            with np.errstate(over="ignore"):
                narrow = cells.astype(precision)
                if precision == FLOAT32 and self._missing_value == self._missing_value:
                    narrow[narrow == np.float32(self._missing_value)] = np.nan
            if np.count_nonzero(overflows := np.isinf(narrow)):
                misfits = np.zeros(rows.shape, bool) if misfits is None else misfits
                misfits[:, places] = overflows & np.isfinite(cells)
                narrow = np.where(overflows, cells, narrow)
            rounded[:, places] = narrow
        return rounded, misfits


def _range_of(dtype: Dtype) -> tuple[int, int]:
    return np.iinfo(dtype).min, np.iinfo(dtype).max
