"""The first stage: from a row as the user has it to the matrix that splits read.

`filbert.inputs` takes arrays and frames apart, into a matrix of numbers and category codes. What their cells mean is
stated here, once for all of them. For most models the splits read that matrix; for the rest, what is derived from it.
"""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.errors import InputError, listed
from filbert.ir.values import Cells, columns
from filbert.model.casts import Cast, rounding_first, rounding_of
from filbert.model.categories import (
    SEEN_BY_OTHERS,
    UNSEEN,
    UNSEEN_COUNTS,
    Categories,
    CategoryRule,
    Coder,
    UnseenOption,
)
from filbert.model.derivation import CellError, Credits, Derivation, Dtypes
from filbert.model.ensemble import Reading
from filbert.model.formulas.sheet import Formulas
from filbert.model.formulas.texts import MOST_CHARACTERS, read_texts
from filbert.model.spelling import Spelling
from filbert.model.steps.recipe_book import recipe_book_in
from filbert.model.steps.recipes import NumberCoder, Steps
from filbert.process.first_use import prepared_property

FLOATS = (np.dtype(np.float32), np.dtype(np.float64))
"""The dtypes that engines read."""


@dataclass(frozen=True, eq=False)
class Features:
    n_inputs: int
    """The columns of a row as it is given. The splits read `Ensemble.n_features`."""
    reading: Reading
    """With no derivation, the Ensemble shares this so that kernels can apply it as they load each cell."""
    names: tuple[str, ...] | None = None
    categories: Categories | None = None
    needed: tuple[int, ...] | None = None
    """The inputs that a frame must have, if not all. The others may be absent, or hold anything."""
    required: tuple[str, ...] = ()
    """The columns that a record must have a value for."""
    absent_is_missing: bool = False
    """For sparse matrices. Otherwise an absent cell is zero."""
    integers_as_float32: bool = False
    """For matrices, even though the splits compare doubles."""
    stored_cells_skip_zero_band: bool = False
    """Whether a sparse matrix escapes the rule that reads a tiny value as zero."""
    spelling: Spelling = field(default_factory=Spelling)
    takes_pandas_codes: bool = False
    """Whether, knowing no categories, it reads a pandas categorical column as its codes and not its values."""
    pairs_categories_in_order: bool = False
    """Whether its lists of categories go to a pandas frame's categorical columns in turn, whichever those are."""
    spare_categories: tuple[int, ...] = ()
    """The inputs that CatBoost took as categories, but that it does not need."""
    refuse_none: frozenset[int] = frozenset()
    """The inputs read as numbers in which a step tells None, among objects, from NaN. A matrix of floats cannot."""
    derivation: Derivation | None = None
    sparse_derivation: Derivation | None = None
    """Where rows in a sparse matrix come to the same features in another way."""
    takes_sparse: bool = True
    unseen: UnseenOption | None = None
    """The caller's rule for categories that training never saw, in place of the library's own."""
    least_width: int = 0
    """Makes the members of a wrapper cut their rows into the same blocks."""
    dtypes: tuple[np.dtype[Any] | None, ...] | None = None
    """Each input's dtype in training, or one that gives the same answers. None where it matters and is unknown."""
    cast: Cast | None = None
    """Set where all rows are to be read in those dtypes, whatever their own."""
    steps: Steps | None = None
    feature_names: tuple[str, ...] | None = None
    """Of a pipeline: what its derivation was made from, and the names that its last step has for their results."""
    n_readings: int = 0
    """The numbers that formulas take from a row's texts. In the matrix, they follow the inputs."""
    first_reading: int = 0
    """Its own follow those of a wrapper's earlier members."""
    native_texts: Callable[[dict[int, list[Any]]], NDArray[np.float64] | None] | None = None
    """Where there is a runtime: each row's readings, from the values in each input, or None if it declines."""

    @property
    def width(self) -> int:
        """Of the matrix that rows are read into."""
        return self.n_inputs + self.n_readings

    @property
    def formulas(self) -> Formulas | None:
        return None if self.steps is None else self.steps.formulas

    @property
    def n_features(self) -> int:
        """The width of the matrix that splits read."""
        return self.n_inputs if self.derivation is None else self.derivation.n_features

    @prepared_property
    def widest(self) -> int:
        """The cells that a row takes at its widest, by which to size a block of rows."""
        return max(self.width, self.n_features, self.least_width)

    @property
    def split_reading(self) -> Reading:
        return self.reading if self.derivation is None else self.derivation.reading

    @property
    def n_explained(self) -> int:
        """The SHAP values of one output, without the bias: one for each input."""
        return self.n_inputs

    @property
    def takes_matrices_as_they_are(self) -> bool:
        """Whether a float matrix of the right width is already what the splits read."""
        return self.derivation is None and self.cast is None and not self.looks_up_matrices

    @prepared_property
    def unknown_dtypes(self) -> str:
        """Why rows with no dtypes of their own cannot be read, if they cannot."""
        if not (unknown := [place for place, dtype in enumerate(self.dtypes or ()) if dtype is None]):
            return ""
        return (
            f"the model's answers depend on the dtype that {self.named(unknown)} had in training, which it does not "
            "show. Give a sample of the training rows in their own dtypes: a frame or an array as sample=, or a "
            "Parquet file as --sample"
        )

    def for_untyped_rows(self) -> "Features":
        if self.cast is not None:
            return self
        if self.steps and self.formulas:
            return replace(self, steps=replace(self.steps, dtypes=None))
        dtypes = [FLOATS[1] if dtype is None else dtype for dtype in self.dtypes or [None] * self.n_inputs]
        coders, has_steps = self.coder_of_input or {}, recipe_book_in(self.derivation) is not None
        numbers = [at for at in self.needed_inputs if at not in coders or isinstance(coders[at], NumberCoder)]
        if self.reading.float32:
            numbers = [at for at in numbers if rounding_of(dtypes[at]) != FLOATS[0]]
        cast = Cast(dtypes, numbers, self.derivation, self.reading.missing_value)
        features = replace(self, cast=cast) if has_steps or cast.rounded_inputs or self.unknown_dtypes else self
        rounding = tuple(rounding_first(coder, dtypes[place]) for place, coder in coders.items())
        if self.categories is None or rounding == tuple(coders.values()):
            return features
        return replace(features, categories=replace(self.categories, coders=rounding))

    @property
    def rounds_integers(self) -> bool:
        """Whether a matrix of them is read as float32."""
        return self.reading.float32 or self.integers_as_float32

    @property
    def looks_up_matrices(self) -> bool:
        """Whether a matrix of numbers holds categories that have yet to be coded."""
        return self.n_readings > 0 or (self.categories is not None and self.categories.in_matrices)

    @prepared_property
    def needed_inputs(self) -> Collection[int]:
        """In order, and quick to search."""
        return range(self.n_inputs) if self.needed is None else dict.fromkeys(self.needed)

    @prepared_property
    def coders(self) -> list[Coder]:
        """One for each list of categories."""
        if (categories := self.categories) is None:
            return []
        rule = CategoryRule(categories.unseen_is_error)
        return list(
            categories.coders or (Coder(known, self.reading.missing_value, rule) for known in categories.values)
        )

    @prepared_property
    def coder_of_input(self) -> dict[int, Coder] | None:
        """None where there are lists of categories, but only the rows can tell which inputs they belong to."""
        inputs = self.categories.features if self.categories else ()
        return None if inputs is None else dict(zip(inputs, self.coders, strict=True))

    @property
    def tensor_codes(self) -> list[tuple[int | None, tuple[Any, ...]]]:
        """The categories that a matrix gives by their place in a list, with each list's input where that is known."""
        inputs = self.coder_of_input or [None] * len(self.coders)
        pairs = zip(inputs, self.coders, strict=True)
        return [(place, coder.known) for place, coder in pairs if coder.is_text or not self.looks_up_matrices]

    def matrix_as_floats(self, cells: Any) -> Any:
        """For a NumPy or CuPy matrix of any real dtype."""
        if cells.dtype.kind == "f" and cells.dtype.itemsize in (4, 8):
            return cells if cells.dtype.isnative else cells.astype(cells.dtype.newbyteorder("="))
        with np.errstate(over="ignore"):
            # Going straight to float32, as the library does, can round otherwise than going by way of float64.
            if self.rounds_integers:
                cells = cells.astype(np.float32)
            return cells.astype(np.float64, order="C")

    def column_as_read(self, cells: NDArray[Any]) -> NDArray[Any]:
        """For a frame's column of numbers, which may then be stored in a wider dtype."""
        if self.reading.float32:
            with np.errstate(over="ignore"):
                return cells.astype(np.float32, copy=False)
        if cells.dtype == np.float32 and self.has_missing_value:
            return self.reading.keep_missing(cells.astype(np.float64), cells.dtype)
        return cells

    @property
    def has_missing_value(self) -> bool:
        """Besides NaN."""
        return not math.isnan(self.reading.missing_value)

    def matrix_with_codes(self, floats: NDArray[Any], cells: NDArray[Any]) -> NDArray[Any]:
        """The floats, with codes for the categories in `cells` if the training library looks them up in a matrix."""
        if not self.looks_up_matrices:
            return floats
        floats = np.array(floats, None if self.derivation is None else np.float64, order="C")
        for place, coder in (self.coder_of_input or {}).items():
            column = cells[:, place]
            try:
                floats[:, place] = self.settled(place, coder, coder.code_cells(column), column.item, "the model")
            except InputError as error:
                raise self.fault_in(place, error) from None
        return self.with_readings(floats, lambda place: floats[:, place].tolist())

    def with_readings(self, block: NDArray[Any], values_of: Callable[[int], list[Any]]) -> NDArray[Any]:
        """For a matrix of numbers and codes. `values_of` gives an input's values as they came."""
        if not self.n_readings:
            return block
        block = np.hstack([block, np.zeros((len(block), self.n_readings))])
        if self.formulas and (values := {place: values_of(place) for place in self.formulas.read_inputs}):
            read = self.native_texts(values) if self.native_texts else None
            block[:, self._own_columns[self.n_inputs :]] = self._read_texts(values) if read is None else read
        return block

    def _read_texts(self, values: dict[int, list[Any]]) -> NDArray[np.float64]:
        assert self.formulas is not None
        for place, cells in values.items():
            if (length := max((len(cell) for cell in cells if isinstance(cell, str)), default=0)) > MOST_CHARACTERS:
                raise self.fault_in(place, f"holds {length:,} characters; the limit is {MOST_CHARACTERS:,}")
        return read_texts(self.formulas.readings, values).T

    @property
    def _own_columns(self) -> list[int]:
        first, count = self.n_inputs + self.first_reading, len(self.formulas.readings) if self.formulas else 0
        return [*range(self.n_inputs), *range(first, first + count)]

    def code_column(
        self, coder: Coder, values: Sequence[Any], places: NDArray[Any], library: str, place: int = -1
    ) -> NDArray[np.float64]:
        """The codes of `values[places]`, for input `place`. An error's message follows the name of the column."""
        return self.settled(place, coder, coder.code_values(values)[places], lambda row: values[places[row]], library)

    def settled(
        self, place: int, coder: Coder, codes: NDArray[np.float64], value_at: Callable[[int], Any], library: str
    ) -> NDArray[np.float64]:
        """A coder's codes, after the rule for unseen and missing cells: the caller's or else the library's."""
        rule, counts = coder.rule, UNSEEN_COUNTS.get()
        if rule.missing_is_error and self.unseen != "missing" and np.isnan(codes).any():
            raise InputError(f"has a missing value, which {rule.refuser or library} refuses there")
        unseen = None
        if self.unseen is not None or counts is not None or rule.unseen_is_error or not rule.keeps_unseen:
            unseen = coder.is_unseen(codes)
        if unseen is not None and (count := int(np.count_nonzero(unseen))):
            if self.unseen == "error" or (self.unseen is None and rule.unseen_is_error):
                who = (rule.refuser or library) if rule.unseen_is_error else "unseen='error'"
                raise coder.refusal_of(value_at(int(unseen.argmax())), who)
            if counts is not None and coder.is_counted:
                counts[place] += count
            if self.unseen == "missing" or not rule.keeps_unseen:
                codes = np.where(unseen, np.nan, codes)
        if coder.is_shared and (strange := codes == SEEN_BY_OTHERS).any():
            if rule.unseen_is_error and self.unseen != "missing":
                raise coder.refusal_of(value_at(int(strange.argmax())), f"one of its {library} members")
            codes = np.where(strange, UNSEEN if rule.keeps_unseen else np.nan, codes)
        return codes

    def derived(self, rows: Cells, dtypes: Dtypes = None, is_sparse: bool = False) -> Cells:
        """What the splits read, for a float matrix of numbers and codes.

        If the rows came in a sparse matrix, the zeros that it stored are -0.0.
        """
        rows = columns(rows, self._own_columns) if self.n_readings else rows
        derivation = self.sparse_derivation if is_sparse and self.sparse_derivation else self.derivation
        if derivation is None:
            return rows if self.cast is None else self.cast.rounded(rows).astype(rows.dtype)
        if is_sparse and not self.takes_sparse:
            raise InputError("the rows are a sparse matrix, which a step of this pipeline does not take; pass an array")
        if self.has_missing_value:
            with np.errstate(over="ignore"):
                cells = rows.astype(np.float32) if self.reading.float32 else rows
                missing = np.full(rows.shape[1], self.reading.missing_value).astype(cells.dtype)
            missing[[*(self.coder_of_input or ()), *range(self.n_inputs, len(missing))]] = np.nan
            rows = np.where(cells == missing, np.nan, rows)
        rows = rows.astype(np.float64, copy=False)
        try:
            if self.steps:
                self.steps.check_dtypes(dtypes)
            return derivation.derive(*(self.cast.read(rows) if self.cast else (rows, dtypes, None)))
        except CellError as error:
            raise self.fault_in(error.place, error) from None

    def credited(self, values: Cells, pairs: bool = False) -> Cells:
        """An engine's SHAP values, or its interaction values, by input. Each row is flat."""
        if self.derivation is None:
            return values
        values = self.credits.gather(values, self.n_features, self.n_inputs)
        return self.credits.gather(values, self.n_features, self.n_inputs, self.n_inputs + 1) if pairs else values

    @prepared_property
    def column_names(self) -> tuple[str, ...]:
        """Columns that have no names go by their numbers."""
        return self.names or tuple(map(str, range(self.n_inputs)))

    @prepared_property
    def credits(self) -> Credits:
        if self.derivation is None:
            return Credits(np.arange(self.n_inputs), np.arange(self.n_inputs), np.ones(self.n_inputs))
        return self.derivation.credits

    def named(self, places: Sequence[int]) -> str:
        return f"column{'s' * (len(places) > 1)} {listed([self.names[at] if self.names else at for at in places])}"

    def fault_in(self, place: int, fault: Exception | str) -> InputError:
        return InputError(f"column {self.names[place] if self.names else place!r} {fault}")
