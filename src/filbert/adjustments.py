"""The last step of the few objectives whose outputs depend on each other."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.model import Adjustment

_LEAST_GAP = 1e-6


def adjusted(adjustment: Adjustment, values: NDArray[Any]) -> NDArray[Any]:
    """Changes (rows, outputs) values in place, and returns them."""
    with np.errstate(over="ignore"):
        match adjustment:
            case Adjustment.SORT:
                values.sort(axis=1)
            case Adjustment.ACCUMULATE:
                values[:, 1:] = np.logaddexp(0, values[:, 1:]) + _LEAST_GAP
                values.cumsum(axis=1, out=values)
            case Adjustment.VARIANCE:
                values[:, 1] = np.exp(2 * values[:, 1])
    return values
