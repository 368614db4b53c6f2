"""Calibrators: from a classifier's scores to probabilities, in scikit-learn's own arithmetic.

Each also says how far an error in the scores can move the probabilities, so that only the rows where that matters need
their scores to the last bit.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from filbert.model.assemble import require
from filbert.model.ensemble import Doubles
from filbert.process.preparing import prepared_property

Floats = NDArray[np.floating[Any]]

_LEAST_PROBABILITY = 1e-12


class Estimate(NamedTuple):
    values: Floats
    """(rows, columns), in the precision that the trained object gives them in."""
    error: Any = None
    """The most that each differs from the trained object's, as anything that broadcasts. None if they are exact."""

    def column(self, place: int) -> "Estimate":
        values, error = self
        return Estimate(values[:, place, None], error[:, place, None] if np.shape(error)[1:] > (1,) else error)


def c_exp(x: Floats) -> Floats:
    """The C library's `exp` or `expf`, to the last bit. NumPy calls them only for complex numbers."""
    return np.exp(x.astype(np.complex64 if x.itemsize == 4 else np.complex128)).real


def sigmoid(x: Floats, is_exact: bool) -> Floats:
    return 1 / (1 + (c_exp if is_exact else np.exp)(-x))


def largest_in_rows(x: Any) -> Any:
    """As a column. Along so short an axis, NumPy's own reduction is many times slower than along the other."""
    return np.asfortranarray(x).max(axis=1, keepdims=True) if np.ndim(x) else x


def numpy_softmax(x: Floats) -> Floats:
    """As scikit-learn and SciPy compute it."""
    powers = np.exp(x - largest_in_rows(x))
    return powers / powers.sum(axis=1, keepdims=True)


def _moved_by_odds(probabilities: Floats, log_factor: Any) -> Floats:
    """How far probabilities can move if their odds change by at most a factor."""
    # Rounding can make a probability 0 or 1 that is not, and a vast factor must not hide behind that.
    return np.where(log_factor < 1, probabilities * (1 - probabilities) * np.expm1(log_factor), np.inf)


@dataclass(frozen=True, eq=False)
class Platt:
    """`1 / (1 + exp(slope * score + intercept))`, for each column of scores."""

    slopes: Doubles
    intercepts: Doubles
    widens: bool
    """Whether float32 scores are computed with as doubles, which depends on the release of NumPy."""

    def __post_init__(self) -> None:
        require(self.slopes.shape == self.intercepts.shape, "a calibrator's slopes and intercepts differ in number")
        require(np.isfinite([self.slopes, self.intercepts]).all(), "a calibrator holds a number that is not finite")

    @property
    def directions(self) -> Doubles:
        """For each column, 1 if the probability rises with the score, and otherwise -1."""
        return np.where(self.slopes > 0, -1.0, 1.0)

    def apply(self, scores: Estimate) -> Estimate:
        (x, error), dtype = scores, np.float64 if self.widens else scores.values.dtype
        values = sigmoid(-(self.slopes.astype(dtype) * x + self.intercepts.astype(dtype)), error is None)
        return Estimate(values, None if error is None else _moved_by_odds(values, np.abs(self.slopes) * error))


@dataclass(frozen=True, eq=False)
class Isotonic:
    """For each column of scores, straight lines through rising knots, and level beyond them."""

    knots: tuple[Doubles, ...]
    heights: tuple[Doubles, ...]
    in_float32: bool

    def __post_init__(self) -> None:
        for knots, heights in zip(self.knots, self.heights, strict=True):
            require(0 < len(knots) == len(heights), "a calibrator's knots and heights differ in number")
            require(np.isfinite([knots, heights]).all(), "a calibrator holds a number that is not finite")
            require((np.diff(knots) > 0).all() and (np.diff(heights) >= 0).all(), "a calibrator's knots do not rise")

    @property
    def directions(self) -> Doubles:
        return np.ones(len(self.knots))

    def apply(self, scores: Estimate) -> Estimate:
        values = np.empty(scores.values.shape)
        errors = None if scores.error is None else np.empty(values.shape)
        interpolate = self._float32_lines if errors is None and self.in_float32 else np.interp
        for place, (knots, heights) in enumerate(zip(self.knots, self.heights, strict=True)):
            x, error = scores.column(place)
            values[:, place, None] = interpolate(x.astype(np.float64), knots, heights)
            if errors is not None:
                line, (ends, slopes) = knots.searchsorted(x), self._lines[place]
                # Beside a knot, the last bit decides whether a row ties with all those on the level stretch.
                is_clear = np.minimum(x - ends[line], ends[1:][line] - x) > error
                errors[:, place, None] = np.where(is_clear, slopes[line] * error, np.inf)
        return Estimate(values, errors)

    @prepared_property
    def _lines(self) -> list[tuple[Doubles, Doubles]]:
        """For each column, the ends and slopes of its lines, with the two that lie beyond the knots."""
        return [
            (np.pad(knots, 1, constant_values=(-np.inf, np.inf)), np.pad(np.diff(heights) / np.diff(knots), 1))
            for knots, heights in zip(self.knots, self.heights, strict=True)
        ]

    def _float32_lines(self, x: Doubles, knots: Doubles, heights: Doubles) -> Floats:
        """SciPy leaves doubles to `np.interp`, but in float32 it reaches a knot by way of the line that ends there."""
        if len(knots) == 1:
            return np.full(x.shape, heights[0])
        xs, ys = knots.astype(np.float32), heights.astype(np.float32)
        at = np.minimum(np.maximum(x.astype(np.float32), xs[0]), xs[-1])
        start = xs[1:].searchsorted(at)
        return self._on_line(at, xs[start], xs[1:][start], ys[start], ys[1:][start])

    def _on_line(self, x: Floats, left: Floats, right: Floats, low: Floats, high: Floats) -> Floats:
        return (high - low) / (right - left) * (x - left) + low


@dataclass(frozen=True, eq=False)
class IsotonicByWeights(Isotonic):
    """From release 1.18 on, SciPy weighs the two ends of a float32 line, which rounds otherwise."""

    def _on_line(self, x: Floats, left: Floats, right: Floats, low: Floats, high: Floats) -> Floats:
        return (x - left) / (right - left) * high + (right - x) / (right - left) * low


@dataclass(frozen=True, eq=False)
class OneVsRest:
    """A curve for the second of two classes, or else one for each class, whose values are then made to sum to 1."""

    curves: Platt | Isotonic
    classes: tuple[int, ...]
    """The class of each curve. A fold may have seen only some."""
    n_classes: int

    @property
    def method(self) -> str:
        return "sigmoid" if isinstance(self.curves, Platt) else "isotonic"

    def __post_init__(self) -> None:
        n_curves, are_inside = len(self.curves.directions), all(0 <= each < self.n_classes for each in self.classes)
        fits = self.classes == (1,) if self.n_classes == 2 else are_inside
        require(fits and 0 < n_curves == len(self.classes), "a calibrator's curves do not fit its classes")

    def calibrate(self, scores: Estimate) -> Estimate:
        values, error = self.curves.apply(scores)
        shares = np.zeros((len(values), self.n_classes))
        if self.n_classes == 2:
            shares[:, 1:] = values
            shares[:, 0] = 1 - shares[:, 1]
        else:
            shares[:, self.classes] = values
            total = shares.sum(axis=1, keepdims=True)
            shares = np.where(total == 0, 1 / self.n_classes, shares / total)
            if error is not None:
                moved = error.sum(axis=1, keepdims=True)
                error = np.where(moved < total, moved / (total - moved), np.where(moved == 0, 0, np.inf))
        # Rounding can carry a line past its end.
        return Estimate(np.minimum(shares, 1), error)


@dataclass(frozen=True)
class Temperature:
    """A softmax of scaled logits: margins, or the logarithms of probabilities."""

    scale: float
    takes_logarithms: bool
    method = "temperature"
    needs_sum_of_one = True

    def __post_init__(self) -> None:
        require(0 < self.scale < np.inf, "a calibrator's temperature is not a positive number")

    def logits(self, scores: Estimate) -> Estimate:
        x, error = scores
        if x.shape[1] == 1:
            x = np.concatenate([1 - x if self.takes_logarithms else -x, x], axis=1)
        if not self.takes_logarithms:
            return Estimate(x, error)
        if error is not None:
            error = np.log1p(error / (np.maximum(x - error, 0) + _LEAST_PROBABILITY))
        return Estimate(np.log(x + x.dtype.type(_LEAST_PROBABILITY)), error)

    def calibrate(self, scores: Estimate) -> Estimate:
        logits, error = self.logits(scores)
        values = numpy_softmax(logits.dtype.type(self.scale) * logits)
        if error is None:
            return Estimate(values)
        return Estimate(values, largest_in_rows(_moved_by_odds(values, 2 * self.scale * largest_in_rows(error))))
