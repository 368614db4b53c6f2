"""What imputers and encoders do to a column that no arithmetic has touched, and which may therefore hold text.

Each can be asked about one value, to fill a table by category, or be turned into operations on numbers.
"""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from filbert.errors import UnsupportedModelError
from filbert.model.steps.operations import Operation

REFUSED = object()
"""In place of a value that the step raises an error for."""
NumberOf = Callable[[Any], float | None]
"""The number that stands for a value in the matrix, if one can."""


def is_nan(value: Any) -> bool:
    return isinstance(value, float | np.floating) and value != value


def is_too_fine(value: Any) -> bool:
    """For a float32."""
    return isinstance(value, float) and abs(float(np.float32(value)) - value) > 0


def plain_number(value: Any) -> float | None:
    return float(value) if isinstance(value, Real | np.bool_) else None


@dataclass(frozen=True, eq=False)
class Gaps:
    """The values that an imputer takes for missing."""

    step: str
    values: tuple[Any, ...]
    dtype: int | None
    rounds_numbers: bool

    def hold(self, value: Any) -> bool:
        return any(is_nan(value) if is_nan(gap) else value == gap for gap in self.values)

    @property
    def refuse_nan(self) -> bool:
        return not self.hold(np.nan)

    def operations(self, kind: str, number_of: NumberOf, *more: float, is_sparse: bool = False) -> list[Operation]:
        # Among numbers, None has become NaN.
        is_null = self.hold(np.nan) or self.hold(None)
        gap = np.nan if is_null else number_of(self.values[0])
        refusal = [Operation("refuse missing", step=self.step)] * (not is_null)
        # No number is this gap, and NaN has been refused by then, so it matches nothing.
        numbers = (np.nan if gap is None else gap, *more)
        dtype = self.dtype if number_of is plain_number else None
        return [*refusal, Operation(kind, numbers, (), dtype, self.rounds_numbers, is_sparse, self.step)]


@dataclass(frozen=True, eq=False)
class Fill:
    gaps: Gaps
    value: Any
    is_sparse: bool

    def __call__(self, value: Any) -> Any:
        if self.gaps.hold(value):
            return self.value
        return REFUSED if is_nan(value) else value

    def operations(self, number_of: NumberOf) -> list[Operation]:
        if (number := number_of(self.value)) is None:
            raise UnsupportedModelError(f"{self.gaps.step} puts {self.value!r:.40} in a column that is read as numbers")
        return self.gaps.operations("replace", number_of, number, is_sparse=self.is_sparse)


@dataclass(frozen=True, eq=False)
class Flag:
    gaps: Gaps

    def __call__(self, value: Any) -> Any:
        return 1.0 if self.gaps.hold(value) else REFUSED if is_nan(value) else 0.0

    def operations(self, number_of: NumberOf) -> list[Operation]:
        return self.gaps.operations("equals", number_of)


@dataclass(frozen=True, eq=False)
class Refuse:
    """A step's check of its input."""

    operation: Operation

    def __call__(self, value: Any) -> Any:
        return REFUSED if self.operation.kind == "refuse missing" and is_nan(value) else value

    def operations(self, number_of: NumberOf) -> list[Operation]:
        return [self.operation]


class AsText:
    """From release 3 on, pandas gives an array's column of text a dtype in which every gap is NaN."""

    def __call__(self, value: Any) -> Any:
        return np.nan if value is None else value

    def operations(self, number_of: NumberOf) -> list[Operation]:
        return []


class AsNumber(AsText):
    """A step that converts objects to floats makes NaN of every gap too."""


@dataclass(frozen=True, eq=False)
class Encode:
    step: str
    numbers: dict[Any, float]
    """For each category but NaN."""
    unseen: float
    refuses_unseen: bool
    missing: float | None = None
    """If NaN is not simply unseen."""
    none_is_missing: bool = False
    takes_objects: bool = False
    """Whether it was fitted on a column of Python objects."""

    def __call__(self, value: Any) -> Any:
        if self.missing is not None and (is_nan(value) or (value is None and self.none_is_missing)):
            return self.missing
        return self.numbers.get(value, REFUSED if self.refuses_unseen else self.unseen)

    def operations(self, number_of: NumberOf, is_strict: bool = True) -> list[Operation]:
        """Not strict where the input's coder does the refusing, which the caller can overrule."""
        found = {number_of(value): number for value, number in self.numbers.items() if value is not None}
        if None in found or number_of is not plain_number:
            raise UnsupportedModelError(f"{self.step} encodes text in a column that another step reads differently")
        keys = sorted(key for key in found if key is not None)
        has_missing = self.missing is not None or not keys
        values = [*map(found.get, keys), *[self.unseen if self.missing is None else self.missing] * has_missing]
        arrays = np.array(keys + [np.nan] * has_missing), np.array(values, np.float64)
        return [Operation("look up", (self.unseen, float(self.refuses_unseen and is_strict)), arrays, step=self.step)]


Valuewise = Fill | Flag | Refuse | AsText | Encode
