"""A TransformedTargetRegressor: what takes a regressor's predictions back to the target's own scale."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from filbert.errors import InputError
from filbert.ir.operations import Lists, clip, look_up, search
from filbert.ir.values import Cells
from filbert.model.assembly import require
from filbert.model.calibration import Estimate, Isotonic
from filbert.model.formulas.sheet import Formulas
from filbert.model.members import MemberAnswers, Outline, Part, with_faults_of

if TYPE_CHECKING:
    from filbert.model.model import Model

_LEAST_SHARE = 1e-7
"""A QuantileTransformer takes less of a normal distribution for none."""
_GRID, _TERMS = np.arange(-48, 49) / 8, 12


@dataclass(frozen=True, eq=False)
class Quantiles:
    """The inverse of a QuantileTransformer: for each column, straight lines from a share to its quantile."""

    lines: Isotonic
    is_normal: bool

    @property
    def n_inputs(self) -> int:
        return len(self.lines.knots)

    n_features = n_inputs

    def derive(self, rows: Cells, dtypes: None) -> Cells:
        if self.is_normal:
            shares = _normal_shares(rows)
            rows = np.where(shares - _LEAST_SHARE < 0, 0, np.where(shares + _LEAST_SHARE > 1, 1, shares))
        return self.lines.apply(Estimate(rows)).values


def _normal_shares(x: Cells) -> Cells:
    """The normal distribution function, by its Taylor series at the nearest point of a grid."""
    terms = [np.array([math.erfc(-at / 2**0.5) / 2 for at in _GRID]), np.exp(-(_GRID**2) / 2) / (2 * np.pi) ** 0.5]
    for n in range(_TERMS - 2):
        # Its second derivative is minus `x` times its first.
        terms.append(-(_GRID * (n + 1) * terms[n + 1] + n * terms[n]) / ((n + 1) * (n + 2)))
    nearest = search(x, lists=Lists([(_GRID[1:] + _GRID[:-1]) / 2] * x.shape[1]), side="left")
    point, shares, *lower = (look_up(nearest, lists=Lists([each] * x.shape[1])) for each in (_GRID, *terms[::-1]))
    step = clip(x, _GRID[0], _GRID[-1]) - point
    for term in lower:
        shares = shares * step + term
    return shares


@dataclass(frozen=True, eq=False)
class Inverse:
    """Of one transformer, for predictions of one dtype."""

    function: Formulas | Quantiles
    gives_float32: bool

    def __post_init__(self) -> None:
        require(isinstance(self.function, Quantiles) or not self.function.readings, "its target's inverse reads text")

    def apply(self, cells: Cells) -> Cells:
        cells = cells.astype(np.float64)
        made = self.function.derive(cells, None)
        made = with_faults_of(lambda error: InputError(f"the regressor's prediction {error}"), made, cells)
        return made.astype(np.float32 if self.gives_float32 else np.float64)


@dataclass(frozen=True, eq=False)
class TargetTransformed(Part):
    """An inverse can be steep or jump, so it is given the regressor's exact predictions, and rounds as they do."""

    part: Part
    of_doubles: tuple[Inverse, ...]
    """One for each transformer, in the order in which they are undone."""
    of_float32: tuple[Inverse, ...] | None
    """The same, if the regressor may predict float32."""

    def describe(self) -> str:
        return f"a target transformed back from {self.part.describe()}"

    def outline(self, models: tuple["Model", ...]) -> Outline:
        inner = self.part.outline(models)
        require(not inner.n_classes, "its transformed target is a classifier's")
        width = inner.n_outputs
        for wide, narrow in zip(self.of_doubles, self.of_float32 or self.of_doubles, strict=True):
            shapes = {(each.function.n_inputs, each.function.n_features) for each in (wide, narrow)}
            require(shapes == {(width, wide.function.n_features)}, "its target's inverse does not fit its regressor")
            width = wide.function.n_features
        # Margins stay on the transformed scale, which no other part is known to share.
        terms = inner.terms if width == inner.n_outputs else None
        return replace(inner, n_outputs=width, terms=terms, margin_kind=self)

    def values(self, block: MemberAnswers) -> Estimate:
        cells = self.part.values(block.exact).values
        for wide, narrow in zip(self.of_doubles, self.of_float32 or self.of_doubles, strict=True):
            cells = (narrow if cells.dtype == np.float32 else wide).apply(cells)
        return Estimate(cells, None if block.is_exact else np.inf)
