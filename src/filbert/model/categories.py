"""From category values to the codes that training gave them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from filbert.errors import InputError, listed
from filbert.process.first_use import prepared_property

UNSEEN = -1.0
SEEN_BY_OTHERS = -2.0
"""Unseen by one member of a wrapper, but not by all."""
LOST_CHARACTER = "\N{REPLACEMENT CHARACTER}"
"""Pads the name of a category whose end the training library failed to save."""
GAP_WORDS = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "None")
"""In a CSV file these are gaps, unless training saw them as text."""
_EXACT_INTEGERS = 2**53

UnseenOption = Literal["error", "missing"]
UNSEEN_COUNTS: ContextVar[Counter[int] | None] = ContextVar("unseen_counts", default=None)


@contextmanager
def counting_unseen() -> Iterator[Counter[int]]:
    """By input, how many cells held a category that training never saw, in the calls that this thread makes inside."""
    counts: Counter[int] = Counter()
    token = UNSEEN_COUNTS.set(counts)
    try:
        yield counts
    finally:
        UNSEEN_COUNTS.reset(token)


@dataclass(frozen=True)
class CategoryRule:
    """What the trained object does with the cells of one categorical input that hold no known value."""

    unseen_is_error: bool = False
    keeps_unseen: bool = False
    """Whether an unseen value keeps its code, for a derivation to read. Otherwise it becomes missing."""
    missing_is_error: bool = False
    tells_none_from_nan: bool = False
    """Whether None is a value, known or unseen, in a column of Python objects."""
    null_is_none: bool = True
    """Whether a null that is neither None nor NaN, such as Arrow's or an absent key, stands for None."""
    refuser: str = ""
    """Named in errors, if it is not the training library."""
    refuses_na: bool = False
    """Whether steps read `pandas.NA` so differently that no code stands for it."""
    is_free_text: bool = False
    """Whether the known values are only those that a pipeline's code tests it for, so that no other is unseen."""


class _PandasNA:
    """Where `pandas.NA` is a value like any other. That itself cannot be compared."""

    def __repr__(self) -> str:
        return "pandas.NA"


NA = _PandasNA()


def read_na_as(known: Sequence[Any], rule: CategoryRule) -> Any:
    """The value to look up for `pandas.NA` among objects. Steps that fill None fill it too; encoders never saw it."""
    if not rule.tells_none_from_nan:
        return np.nan
    return None if not rule.null_is_none and None in known else NA


@dataclass(frozen=True)
class CategoryClues:
    """What a file says of which inputs had categories, where it does not say so outright."""

    declared: tuple[int, ...]
    """The inputs that training was told to split as categories."""
    spans: tuple[float, ...] = ()
    """For each input, the fewest categories whose codes its cells could have been. Infinite if they were no codes."""


@dataclass(frozen=True)
class Categories:
    """The values that training saw in each categorical feature. Splits test a value's place in its list."""

    values: tuple[tuple[Any, ...], ...]
    features: tuple[int, ...] | None
    """The feature of each list. None where only rows can tell, or where the file has lost the lists."""
    in_matrices: bool = False
    """Whether a matrix of numbers holds the values too, and not already their places."""
    unseen_is_error: bool = False
    """Otherwise an unseen value is missing."""
    coders: tuple["Coder", ...] | None = None
    """One for each list, where they have rules of their own. These are made as a model is read, and never stored."""
    clues: CategoryClues | None = None
    """Never stored either."""

    @classmethod
    def coded_by(cls, coders: dict[int, "Coder"], in_matrices: bool) -> "Categories":
        lists = tuple(coder.known for coder in coders.values())
        return cls(lists, tuple(coders), in_matrices, coders=tuple(coders.values()))


class Coder:
    """For one feature. A missing value gets the code NaN, and one that training never saw gets UNSEEN.

    An open-ended subclass has a code for every value, and overrides `code_values`, `code_cells` and `is_unseen`.
    """

    is_open = False
    is_date = False
    is_shared = False
    """Whether it can give the code SEEN_BY_OTHERS."""
    is_counted = True
    """Whether its unseen cells are. Of several models that read one column, only the first counts them."""
    takes_codes = False
    """Whether a matrix of numbers, whose cells are otherwise values, gives text categories by their codes."""

    def __init__(self, known: tuple[Any, ...], missing_value: float, rule: CategoryRule | None = None) -> None:
        self.known, self.rule = known, rule or CategoryRule()
        self.null = None if self.rule.null_is_none else np.nan
        """The value to look up for a null."""
        self.na = read_na_as(known, self.rule)
        self.is_text = self.rule.is_free_text or any(isinstance(value, str) for value in known)
        self.is_mixed = self.is_text and any(isinstance(value, Real) for value in known)
        self.has_cut_names = any(isinstance(value, str) and value.endswith(LOST_CHARACTER) for value in known)
        # scikit-learn takes None for a category of its own.
        gaps = [missing_value] if self.rule.tells_none_from_nan else [None, missing_value]
        self._codes = dict.fromkeys(gaps, np.nan) | {value: code for code, value in enumerate(known)}
        self.usual_codes: dict[Any, float] = {
            value: code for code, value in enumerate(known) if value is not None and not self.is_open
        }
        """Values whose codes no rule or option changes: a short cut for reading one cell. None may be a null."""
        self.missing_value = missing_value
        self._largest_integer = max((abs(value) for value in known if type(value) is int), default=0)
        self.has_large_integers = self._largest_integer >= _EXACT_INTEGERS

    def _check_exact(self, floats: Any, limit: float = _EXACT_INTEGERS) -> None:
        """From the limit on, one float stands for several integers."""
        if self._largest_integer >= limit and (vague := np.abs(floats) >= limit).any():
            raise InputError(
                f"holds the float {np.asarray(floats)[vague][0].item()!r}, which stands for several integers, "
                "and its categories are that large; pass integers"
            )

    def code_values(self, values: Sequence[Any]) -> NDArray[np.float64]:
        if self.has_large_integers:
            self._check_exact([value for value in values if isinstance(value, float | np.floating)])
        return np.array([self._codes.get(value, UNSEEN if value == value else np.nan) for value in values], np.float64)

    def is_unseen(self, codes: NDArray[np.float64]) -> NDArray[np.bool_]:
        return (codes == UNSEEN) & (not self.rule.is_free_text)

    def could_be(self, values: Sequence[Any]) -> bool:
        """Whether these are the known categories, in order, as far as their names were saved."""
        return len(values) == len(self.known) and all(
            value == known
            or (self.is_text and len(value) == len(known) and value.startswith(known.rstrip(LOST_CHARACTER)))
            for value, known in zip(values, self.known, strict=True)
        )

    def refusal_of(self, unseen: Any, library: str) -> InputError:
        """Its message follows the name of a column."""
        if self.has_cut_names:
            return InputError(
                f"holds {unseen!r:.60}, which cannot be looked up: XGBoost before 3.4 cuts short category names that "
                "are not ASCII. Pass a pandas column with just the categories of training, or a matrix of their codes"
            )
        expected = f"; expected one of {listed(self.known)}" if self.known else ""
        return InputError(f"holds {unseen!r:.60}, which {library} refuses since training never saw it{expected}")

    def code_cells(self, cells: NDArray[Any]) -> NDArray[np.float64]:
        """For a column of a matrix of numbers."""
        if self.is_text and not self.takes_codes and not (np.isnan(cells) | (cells == self.missing_value)).all():
            raise InputError(
                f"holds numbers, but its categories in training were {listed(self.known)}. They are not taken for "
                "codes, since the trained model would not; pass the categories themselves, in a frame, dicts or lists"
            )
        return self.look_up(cells)

    def look_up(self, cells: NDArray[Any]) -> NDArray[np.float64]:
        """The same, where numbers stand for text categories by code."""
        values, codes = self._sorted
        if cells.dtype.kind == "f" and not self.is_text:
            self._check_exact(cells, 2.0 ** (np.finfo(cells.dtype).nmant + 1))
        elif self.has_large_integers and not self.is_text:
            distinct, place = np.unique(cells, return_inverse=True)
            return self.code_values(distinct.tolist())[place]
        place = np.searchsorted(values, cells)
        # Among codes NaN is the only way to write a null. Among values it is itself.
        gap = np.nan if self.rule.tells_none_from_nan and not self.is_text else self.null
        unmatched = np.where(np.isnan(cells) | (cells == self.missing_value), self.code_values([gap])[0], UNSEEN)
        return np.where(values[place] == cells, codes[place], unmatched)

    @prepared_property
    def spellings(self) -> dict[Any, Any]:
        """The known values by the text that stands for them. Text that is itself known stands for itself."""
        spelt: dict[Any, Any] = {}
        for value in self.known if self.is_mixed else ():
            if isinstance(value, bool):
                spelt |= dict.fromkeys((str(value), str(value).lower(), str(value).upper()), value)
            elif isinstance(value, Real):
                spelt |= dict.fromkeys((str(value), str(float(value)), str(float(value)).removesuffix(".0")), value)
        return spelt | {value: value for value in self.known if isinstance(value, str)}

    @prepared_property
    def _sorted(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The known values in order, and their codes. NaN comes last, so that every search lands somewhere."""
        values = np.array([*(range(len(self.known)) if self.is_text else self.known), np.nan], np.float64)
        order = np.argsort(values)
        return values[order], order.astype(np.float64)
