"""What a scoring kernel needs to finish its sums, and the precision that they may take."""

from typing import Any

import numpy as np

from filbert.engines.cpu.response.layout import SUM_LANES, WIDE_LANES, ResponsePlan
from filbert.model.ensemble import Ensemble

FLOAT32_ERROR_BUDGET = 1e-6


def padded_width(ensemble: Ensemble) -> int:
    """A leaf's values fill whole vectors: one of 1, 2 or SUM_LANES lanes, or any number of WIDE_LANES."""
    width = ensemble.leaf_width
    return width if width <= 2 else SUM_LANES if width <= SUM_LANES else width + -width % WIDE_LANES


def plan_response(ensemble: Ensemble, dtype: np.dtype[Any], by_row: bool = False) -> ResponsePlan:
    response, n_outputs = ensemble.response, ensemble.n_outputs
    reach = max(n_outputs, ensemble.trees.output.max(initial=0) + padded_width(ensemble))
    row_step = reach + -reach % SUM_LANES if by_row else 1
    divisor = np.pad(response.divisor, (0, SUM_LANES))
    return ResponsePlan(
        n_outputs, response.base, divisor, response.link, response.link_scale, dtype == np.float64, row_step
    )


def float32_suffices(ensemble: Ensemble, dtype: np.dtype[Any]) -> bool:
    """Whether a few leaves at a time may be added in float32 before they join the float64 sums.

    They may for float32 rows, if the training library itself sums in float32 or the typical error
    that this adds to a margin is within FLOAT32_ERROR_BUDGET.
    """
    if dtype == np.float64 or not ensemble.n_trees:
        return False
    with np.errstate(over="ignore"):
        squares = np.bincount(ensemble.trees.output, ensemble.largest_leaves() ** 2, ensemble.n_outputs)
    error = 2.0**-24 * np.sqrt(8 * squares) / ensemble.response.divisor
    return ensemble.response.sums_in_float32 or bool(error.max() <= FLOAT32_ERROR_BUDGET)
