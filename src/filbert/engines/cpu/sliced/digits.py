"""Chooses the step that small trees' leaves are rounded to, so that they can be added as whole numbers.

A leaf is then four digits of seven bits, each of which one byte shuffle looks up for a whole vector of rows.
The sums are exact. In every row, the rounding costs about what adding in float32 does, or a tree does not take part.
"""

from typing import Any

import numpy as np

from filbert.engines.cpu.response.plan import FLOAT32_ERROR_BUDGET
from filbert.engines.cpu.sliced.layout import MOST_STEPS
from filbert.model.ensemble import Doubles, Ensemble
from filbert.model.links import Link

_STEP_OF_TYPICAL_LEAF, _STEP_OF_SMALLEST_LEAF = 2.0**-21, 2.0**-24
"""`execution/error_bounds.py` allows for these."""
_FEWEST_BOOSTED = 16
_ERROR_OF_SMALLEST_ROW = 2.0**-21


def leaf_steps(ensemble: Ensemble, dtype: np.dtype[Any]) -> Doubles:
    """Per tree: its output's step, a power of two, or 0 if its leaves are too large for that."""
    output, response, largest = ensemble.trees.output, ensemble.response, ensemble.largest_leaves()
    if dtype == np.float64 or ensemble.leaf_width > 1 or not ensemble.n_trees:
        return np.zeros(ensemble.n_trees)
    n_trees = np.bincount(output, minlength=ensemble.n_outputs)
    # A boosted margin is a sum of many leaves of either sign. Any other can be as small as its smallest leaves.
    is_boosted = (response.divisor == 1) & (n_trees >= _FEWEST_BOOSTED)
    with np.errstate(all="ignore"):
        smallest, typical = _leaf_sizes(ensemble)
        own = np.fmax(_STEP_OF_SMALLEST_LEAF * smallest, _STEP_OF_TYPICAL_LEAF * typical * is_boosted[output])
        step = np.bincount(output, np.fmin(own, _STEP_OF_TYPICAL_LEAF * largest), ensemble.n_outputs) / n_trees
        if not response.sums_in_float32:
            step = np.fmin(step, FLOAT32_ERROR_BUDGET * response.divisor / np.sqrt(n_trees))
        step = np.exp2(np.floor(np.log2(step)))[output]
        counts = ensemble.leaves.value[:, 0] / np.repeat(step, np.diff(ensemble.leaf_start))
        if (counts != np.rint(counts)).any():
            finest = _error_allowed_in_any_row(ensemble) / np.sqrt(n_trees)
            step = np.minimum(step, np.exp2(np.floor(np.log2(finest)))[output])
        return np.where(np.isfinite(step) & (largest < (MOST_STEPS - 1) * step), step, 0)


def _error_allowed_in_any_row(ensemble: Ensemble) -> Doubles:
    """Per output, for a sum of leaves. Where targets differ in scale, some rows reach only the smallest leaves."""
    response, sizes = ensemble.response, np.abs(ensemble.leaves.value[:, 0])
    least = np.bincount(ensemble.trees.output, np.minimum.reduceat(sizes, ensemble.leaf_start[:-1]), ensemble.n_outputs)
    if response.link in (Link.SIGMOID, Link.SOFTMAX, Link.EXP):
        # An error in such a margin is that share of the value.
        floor: Any = FLOAT32_ERROR_BUDGET / abs(response.link_scale)
    else:
        # XGBoost, which sums in float32, estimates a base even where training's own margins take its place.
        floor = _ERROR_OF_SMALLEST_ROW * np.abs(response.base) * (not response.sums_in_float32)
    allowed: Doubles = np.maximum(_ERROR_OF_SMALLEST_ROW * least, floor * response.divisor)
    return allowed


def _leaf_sizes(ensemble: Ensemble) -> tuple[Doubles, Doubles]:
    """Per tree, the least magnitude and the geometric mean over training's rows, or NaN. Zeros stay exact anyway."""
    nodes, first = ensemble.nodes, ensemble.leaf_start[:-1]
    size = np.abs(ensemble.leaves.value[:, 0])
    weight = (0 if nodes.weight is None else nodes.weight[nodes.column < 0].clip(0)) * (size > 0)
    logs = np.add.reduceat(weight * np.log2(np.where(size > 0, size, 1)), first)
    return np.fmin.reduceat(np.where(size > 0, size, np.nan), first), np.exp2(logs / np.add.reduceat(weight, first))
