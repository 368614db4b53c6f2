"""Calibrators that first turn probabilities into logits, as scikit-learn's do from release 1.10 on."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from filbert.ir.operations import clip, in_c, join, total
from filbert.ir.values import Cells
from filbert.model.calibration import Estimate, Platt, Temperature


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
            p = join(1 - p, p)
        logits = np.log(p / np.exp(total(np.log(p)) / p.shape[1]))
        # The mean moves all of a row's logits alike, which a softmax ignores.
        return Estimate(logits, None if error is None else _moved_log(p, error))


def _clipped(p: Cells) -> Cells:
    least = np.finfo(p.dtype).eps
    return clip(p, least, p.dtype.type(1) - least)


def _moved_log(p: Cells, error: Any) -> Cells:
    """How far an error can move the logarithm of a clipped probability."""
    return np.log1p(error / np.maximum(p - error, np.finfo(p.dtype).eps))


def _exact_logit(p: Cells) -> Cells:
    """SciPy's, to the last bit. Near a half it takes a form that loses no digits."""
    is_near, offsets = (p.astype(np.float64) >= 0.3) & (p.astype(np.float64) <= 0.65), 2 * (p - 0.5)
    return np.where(is_near, in_c(offsets, name="log1p") - in_c(-offsets, name="log1p"), in_c(p / (1 - p), name="log"))
