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

Floats = NDArray[np.floating[Any]]

_LEAST_PROBABILITY = 1e-12


class Estimate(NamedTuple):
    values: Floats
    """(rows, columns), in the precision that the trained object gives them in."""
    error: Any
    """The most that any of a row's values differs from the trained object's: a number, or (rows, 1) of them."""


def c_exp(x: Floats) -> Floats:
    """The C library's `exp` or `expf`, to the last bit. NumPy calls them only for complex numbers."""
    with np.errstate(all="ignore"):
        return np.exp(x.astype(np.result_type(x.dtype, np.complex64))).real


def sigmoid(x: Floats, is_exact: bool) -> Floats:
    return 1 / (1 + (c_exp if is_exact else np.exp)(-x))


def numpy_softmax(x: Floats) -> Floats:
    """As scikit-learn and SciPy compute it."""
    powers = np.exp(x - x.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


def _moved_by_odds(probabilities: Floats, log_factor: Any) -> Floats:
    """How far probabilities can move if their odds change by at most a factor."""
    # Rounding can make a probability 0 or 1 that is not; the cap keeps a vast factor from hiding behind that.
    return np.where(log_factor < 1, probabilities * (1 - probabilities) * np.expm1(log_factor), 1)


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

    def apply(self, scores: Estimate, is_exact: bool) -> tuple[Floats, Floats]:
        """The values, and the error of each."""
        dtype = np.float64 if self.widens else scores.values.dtype
        values = sigmoid(-(self.slopes.astype(dtype) * scores.values + self.intercepts.astype(dtype)), is_exact)
        return values, _moved_by_odds(values, np.abs(self.slopes) * scores.error)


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

    def apply(self, scores: Estimate, is_exact: bool) -> tuple[Floats, Floats]:
        values, errors = np.empty(scores.values.shape), np.zeros(scores.values.shape)
        for column, (knots, heights) in enumerate(zip(self.knots, self.heights, strict=True)):
            x = scores.values[:, column, None].astype(np.float64)
            if is_exact:
                values[:, column, None] = (_float32_lines if self.in_float32 else np.interp)(x, knots, heights)
            else:
                low, high = (np.interp(edge, knots, heights) for edge in (x - scores.error, x + scores.error))
                errors[:, column, None] = high - low
                values[:, column, None] = np.interp(x, knots, heights)
        return values, errors


def _float32_lines(x: Doubles, knots: Doubles, heights: Doubles) -> Floats:
    """SciPy leaves doubles to `np.interp`, but in float32 it reaches a knot by way of the line that ends there."""
    if len(knots) == 1:
        return np.full(x.shape, heights[0])
    at, xs, ys = (values.astype(np.float32) for values in (x.clip(knots[0], knots[-1]), knots, heights))
    start = np.maximum(np.searchsorted(xs, at), 1) - 1
    return (np.diff(ys) / np.diff(xs))[start] * (at - xs[start]) + ys[start]


@dataclass(frozen=True, eq=False)
class OneVsRest:
    """A curve for the second of two classes, or else one for each class, whose values are then made to sum to 1."""

    curves: Platt | Isotonic
    classes: tuple[int, ...]
    """The class of each curve. A fold may have seen only some."""
    n_classes: int

    def __post_init__(self) -> None:
        n_curves, are_inside = len(self.curves.directions), all(0 <= each < self.n_classes for each in self.classes)
        fits = self.classes == (1,) if self.n_classes == 2 else are_inside
        require(fits and 0 < n_curves == len(self.classes), "a calibrator's curves do not fit its classes")

    def calibrate(self, scores: Estimate, is_exact: bool) -> Estimate:
        values, errors = self.curves.apply(scores, is_exact)
        shares = np.zeros((len(values), self.n_classes))
        if self.n_classes == 2:
            shares[:, 1:] = values
            shares[:, 0] = 1 - shares[:, 1]
            error = errors
        else:
            shares[:, self.classes] = values
            total, moved = shares.sum(axis=1, keepdims=True), errors.sum(axis=1, keepdims=True)
            shares = np.where(total == 0, 1 / self.n_classes, shares / total)
            error = np.where(moved < total, moved / (total - moved), moved > 0)
        # Rounding can carry a line past its end.
        return Estimate(np.minimum(shares, 1), error)


@dataclass(frozen=True)
class Temperature:
    """A softmax of scaled logits: margins, or the logarithms of probabilities."""

    scale: float
    takes_logarithms: bool

    def __post_init__(self) -> None:
        require(0 < self.scale < np.inf, "a calibrator's temperature is not a positive number")

    def calibrate(self, scores: Estimate, is_exact: bool) -> Estimate:
        logits, error = scores
        if logits.shape[1] == 1:
            logits = np.concatenate([1 - logits if self.takes_logarithms else -logits, logits], axis=1)
        if self.takes_logarithms:
            least = logits.min(axis=1, keepdims=True).astype(np.float64)
            error = np.log1p(error / (np.maximum(least - error, 0) + _LEAST_PROBABILITY))
            logits = np.log(logits + logits.dtype.type(_LEAST_PROBABILITY))
        values = numpy_softmax(logits.dtype.type(self.scale) * logits)
        return Estimate(values, _moved_by_odds(values, 2 * self.scale * error).max(axis=1, keepdims=True))
