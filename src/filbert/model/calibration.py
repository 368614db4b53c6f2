"""Calibrators: from a classifier's scores to probabilities, in scikit-learn's own arithmetic.

Each also says how far an error in the scores can move the probabilities, so that only the rows where that matters need
their scores to the last bit.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from filbert.ir.operations import Lists, Weights, clip, join, largest, look_up, search, spread, total
from filbert.ir.values import Cells
from filbert.model.assembly import require
from filbert.model.ensemble import Doubles
from filbert.model.links import Link, apply_link

_LEAST_PROBABILITY = 1e-12


class Estimate(NamedTuple):
    values: Cells
    """(rows, columns), in the precision that the trained object gives them in."""
    error: Any = None
    """The most that each differs from the trained object's, as anything that broadcasts. None if they are exact."""

    def column(self, place: int) -> "Estimate":
        values, error = self
        has_own = getattr(error, "shape", ())[1:] > (1,)
        return Estimate(values[:, [place]], error[:, [place]] if has_own else error)


def largest_error(error: Any) -> Any:
    return largest(error) if getattr(error, "shape", ()) else error


def numpy_softmax(x: Cells) -> Cells:
    """As scikit-learn and SciPy compute it."""
    return apply_link(Link.SOFTMAX, 1, x)


def _moved_by_odds(probabilities: Cells, log_factor: Any) -> Cells:
    """How far probabilities can move if their odds change by at most a factor."""
    # Rounding can make a probability 0 or 1 that is not, and a vast factor must not hide behind that.
    return probabilities * (1 - probabilities) * np.expm1(log_factor) + np.where(log_factor < 1, 0, np.inf)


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
        line = x * self.slopes.astype(dtype) + self.intercepts.astype(dtype)
        values = apply_link(Link.SIGMOID, 1, -line, error is None)
        return Estimate(values, None if error is None else _moved_by_odds(values, error * np.abs(self.slopes)))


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
        x, error = scores.values.astype(np.float64), scores.error
        if error is None and self.in_float32:
            return Estimate(self._float32_lines(x).astype(np.float64))

        def at_line(of: Callable[[Doubles, Doubles], Doubles]) -> Cells:
            return look_up(line, lists=Lists(list(map(of, self.knots, self.heights))))

        # As `np.interp` computes it. The first and the last line lie beyond the knots.
        line = search(x, lists=Lists(self.knots), side="right")
        start = at_line(lambda knots, _: np.pad(knots, (1, 0), "edge"))
        slope = at_line(lambda knots, heights: np.pad(np.diff(heights) / np.diff(knots), 1))
        inside = clip(x, *np.array([knots[[0, -1]] for knots in self.knots]).T)
        values = slope * (inside - start) + at_line(lambda _, heights: np.pad(heights, (1, 0), "edge"))
        if error is None:
            return Estimate(values)
        # Beside a knot, the last bit decides whether a row ties with all those on the level stretch.
        room = np.minimum(np.abs(x - start), at_line(lambda knots, _: np.append(knots, np.inf)) - x)
        return Estimate(values, np.where(room > error, slope * error, np.inf))

    def _float32_lines(self, x: Cells) -> Cells:
        """SciPy leaves doubles to `np.interp`, but in float32 it reaches a knot by way of the line that ends there."""
        # A lone knot has a level line to anywhere.
        xs = [np.append(own, [np.abs(own[0]) * 2 + 1] * (len(own) == 1)).astype(np.float32) for own in self.knots]
        ys = [np.resize(own, max(2, len(own))).astype(np.float32) for own in self.heights]
        at = clip(x.astype(np.float32), *np.array([own[[0, -1]] for own in self.knots], np.float32).T)
        line = search(at, lists=Lists([own[1:-1] for own in xs]), side="left")
        ends = (Lists([own[side] for own in each]) for each in (xs, ys) for side in (slice(-1), slice(1, None)))
        return self._on_line(at, *(look_up(line, lists=each) for each in ends))

    def _on_line(self, x: Cells, left: Cells, right: Cells, low: Cells, high: Cells) -> Cells:
        return (high - low) / (right - left) * (x - left) + low


@dataclass(frozen=True, eq=False)
class IsotonicByWeights(Isotonic):
    """From release 1.18 on, SciPy weighs the two ends of a float32 line, which rounds otherwise."""

    def _on_line(self, x: Cells, left: Cells, right: Cells, low: Cells, high: Cells) -> Cells:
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
        values = values.astype(np.float64)
        if self.n_classes == 2:
            shares = join(1 - values, values)
        else:
            shares = spread(values, weights=Weights.moving(self.classes, self.n_classes))
            whole = total(shares)
            shares = np.where(whole == 0, 1 / self.n_classes, shares / whole)
            if error is not None:
                moved = total(error)
                error = np.where(moved < whole, moved / (whole - moved), np.where(moved == 0, 0, np.inf))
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
            x = join(1 - x if self.takes_logarithms else -x, x)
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
        return Estimate(values, largest(_moved_by_odds(values, 2 * self.scale * largest_error(error))))
