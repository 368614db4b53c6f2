"""Calibrators that first turn probabilities into logits, as scikit-learn's do from release 1.10 on."""

import ctypes
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from filbert.model.calibration import Estimate, Floats, Platt, Temperature


@dataclass(frozen=True, eq=False)
class PlattOnLogits(Platt):
    """Its score is each probability's log-odds."""

    def apply(self, scores: Estimate) -> Estimate:
        p, error = _clipped(scores.values), scores.error
        if error is None:
            return super().apply(Estimate(_exact_logit(p)))
        return super().apply(Estimate(np.log(p / (1 - p)), _moved_log(p, error) + _moved_log(1 - p, error)))


@dataclass(frozen=True)
class TemperatureOnLogits(Temperature):
    """Its logits are the logarithms of the probabilities over their geometric mean, whatever they sum to."""

    needs_sum_of_one = False

    def logits(self, scores: Estimate) -> Estimate:
        p, error = _clipped(scores.values), scores.error
        if p.shape[1] == 1:
            p = np.concatenate([1 - p, p], axis=1)
        logits = np.log(p / np.exp(np.log(p).mean(axis=1, keepdims=True)))
        # The mean moves all of a row's logits alike, which a softmax ignores.
        return Estimate(logits, None if error is None else _moved_log(p, error))


def _clipped(p: Floats) -> Floats:
    least = np.finfo(p.dtype).eps
    return np.minimum(np.maximum(p, least), p.dtype.type(1) - least)


def _moved_log(p: Floats, error: Any) -> Floats:
    """How far an error can move the logarithm of a clipped probability."""
    return np.log1p(error / np.maximum(p - error, np.finfo(p.dtype).eps))


def _exact_logit(p: Floats) -> Floats:
    """SciPy's, to the last bit. Near a half it takes a form that loses no digits."""
    log, log1p = _in_c("log", p.itemsize), _in_c("log1p", p.itemsize)
    logits, is_near = np.empty_like(p), (p.astype(np.float64) >= 0.3) & (p.astype(np.float64) <= 0.65)
    far, offsets = p[~is_near], 2 * (p[is_near] - 0.5)
    logits[~is_near] = log(far / (1 - far))
    logits[is_near] = log1p(offsets) - log1p(-offsets)
    return logits


@cache
def _in_c(name: str, itemsize: int) -> Callable[[Floats], Floats]:
    """A function of the C library, for flat arrays. NumPy's own logarithms round otherwise."""
    kind, suffix = (ctypes.c_float, "f") if itemsize == 4 else (ctypes.c_double, "")
    library = ctypes.PyDLL("ucrtbase" if sys.platform == "win32" else None)
    function = ctypes.PYFUNCTYPE(kind, kind)((name + suffix, library))
    return lambda x: np.fromiter(map(function, x.tolist()), x.dtype, len(x))
