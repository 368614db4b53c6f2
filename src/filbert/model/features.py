"""The first stage: from a row as the user has it to the matrix that splits read.

`filbert.inputs` takes arrays and frames apart. What their cells mean is stated here, once for all of them.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.model.categories import UNSEEN, Categories, Coder
from filbert.model.ensemble import Reading
from filbert.process.preparing import prepared_property

FLOATS = (np.dtype(np.float32), np.dtype(np.float64))
"""The dtypes that engines read."""


@dataclass(frozen=True, eq=False)
class Features:
    n_inputs: int
    """The columns of a row as it is given. The splits read `Ensemble.n_features`."""
    reading: Reading
    """The last step of this stage, which the Ensemble shares so that kernels can take it as they load each cell."""
    names: tuple[str, ...] | None = None
    categories: Categories | None = None
    needed: tuple[int, ...] | None = None
    """The inputs that a frame must have, if not all. The others may be absent, or hold anything."""
    absent_is_missing: bool = False
    """For sparse matrices. Otherwise an absent cell is zero."""
    integers_as_float32: bool = False
    """For matrices, even though the splits compare doubles."""
    stored_cells_skip_zero_band: bool = False
    """Whether a sparse matrix escapes the rule that reads a tiny value as zero."""
    underscores_in_names: bool = False
    """Whether the names had their spaces replaced."""
    takes_pandas_codes: bool = False
    """Whether, knowing no categories, it reads a pandas categorical column as its codes and not its values."""
    pairs_categories_in_order: bool = False
    """Whether its lists of categories go to a pandas frame's categorical columns in turn, whichever those are."""

    @property
    def n_explained(self) -> int:
        """The SHAP values of one output, without the bias: one for each input."""
        return self.n_inputs

    @property
    def takes_matrices_as_they_are(self) -> bool:
        """Whether a float matrix of the right width is already what the splits read."""
        return self.categories is None or not self.categories.in_matrices

    @prepared_property
    def needed_inputs(self) -> Collection[int]:
        """In order, and quick to search."""
        return range(self.n_inputs) if self.needed is None else dict.fromkeys(self.needed)

    @prepared_property
    def coders(self) -> list[Coder]:
        """One for each list of categories."""
        lists = self.categories.values if self.categories else ()
        return [Coder(known, self.reading.missing_value) for known in lists]

    @prepared_property
    def coder_of_input(self) -> dict[int, Coder] | None:
        """None where there are lists of categories, but only the rows can tell which inputs they belong to."""
        inputs = self.categories.features if self.categories else ()
        return None if inputs is None else dict(zip(inputs, self.coders, strict=True))

    @property
    def tensor_codes(self) -> list[tuple[int | None, tuple[Any, ...]]]:
        """The categories that a matrix gives by their place in a list, with each list's input where that is known."""
        inputs = self.coder_of_input or [None] * len(self.coders)
        by_value = not self.takes_matrices_as_they_are
        pairs = zip(inputs, self.coders, strict=True)
        return [(place, coder.known) for place, coder in pairs if coder.is_text or not by_value]

    def matrix_as_floats(self, cells: Any) -> Any:
        """For a NumPy or CuPy matrix of any real dtype."""
        if cells.dtype.kind == "f" and cells.dtype.itemsize in (4, 8):
            return cells.astype(cells.dtype.newbyteorder("="), copy=False)
        with np.errstate(over="ignore"):
            # Going straight to float32, as the library does, can round otherwise than going by way of float64.
            if self.reading.float32 or self.integers_as_float32:
                cells = cells.astype(np.float32)
            return cells.astype(np.float64, order="C")

    def column_as_read(self, cells: NDArray[Any]) -> NDArray[Any]:
        """For a frame's column of numbers, which may then be stored in a wider dtype."""
        if self.reading.float32:
            with np.errstate(over="ignore"):
                return cells.astype(np.float32, copy=False)
        if cells.dtype == np.float32 and self.has_missing_value:
            return self.keep_missing(cells.astype(np.float64), cells.dtype)
        return cells

    @property
    def has_missing_value(self) -> bool:
        """Besides NaN."""
        return not math.isnan(self.reading.missing_value)

    def keep_missing(self, wide: Any, dtype: np.dtype[Any]) -> Any:
        """For NumPy or CuPy cells just widened from `dtype`: sets NaN where one was missing in its own precision."""
        if self.has_missing_value:
            # The float32 nearest to 0.1, say, stops being equal to 0.1 once it is a float64.
            with np.errstate(over="ignore"):
                wide[wide == float(dtype.type(self.reading.missing_value))] = np.nan
        return wide

    def matrix_with_codes(self, floats: NDArray[Any], cells: NDArray[Any]) -> NDArray[Any]:
        """The floats, with codes for the categories in `cells` if the training library looks them up in a matrix."""
        if self.takes_matrices_as_they_are:
            return floats
        floats = np.array(floats, order="C")
        for place, coder in (self.coder_of_input or {}).items():
            codes = coder.code_cells(cells[:, place])
            floats[:, place] = np.where(codes == UNSEEN, np.nan, codes)
        return floats

    def code_column(self, coder: Coder, values: list[Any], places: NDArray[Any], library: str) -> NDArray[np.float64]:
        """The codes of `values[places]`. What training never saw is missing, or an error, as the library has it."""
        codes = coder.code_values(values)[places]
        unseen = codes == UNSEEN
        if unseen.any() and self.categories and self.categories.unseen_is_error:
            raise coder.refusal_of(values[places[unseen][0]], library)
        return np.where(unseen, np.nan, codes)
