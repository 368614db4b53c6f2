"""Packs leaf values in the precision that they are added in."""

from typing import Any

import numpy as np

from filbert.engines.cpu.leaves.layout import LeafValues
from filbert.engines.cpu.response.layout import SUM_LANES
from filbert.engines.cpu.response.plan import float32_suffices, padded_width
from filbert.model.ensemble import Doubles, Ensemble


def pack_leaf_values(ensemble: Ensemble, values: Doubles, dtype: np.dtype[Any]) -> LeafValues:
    """A spare leaf of zeros follows the given ones."""
    width, in_float32 = padded_width(ensemble), float32_suffices(ensemble, dtype)
    entry = np.empty(0, np.int64)
    if width >= SUM_LANES:
        is_vote = (np.count_nonzero(values, axis=1) == 1) & (values.max(axis=1) == 1)
        classes, of_vote = np.unique(values.argmax(axis=1)[is_vote], return_inverse=True)
        entry = len(classes) + np.cumsum(np.append(~is_vote, True)) - 1
        entry[:-1][is_vote] = of_vote
        values = np.vstack([classes[:, None] == np.arange(ensemble.leaf_width), values[~is_vote]])
    packed = np.zeros((len(values) + 1, width), np.float32 if in_float32 else np.float64)
    packed[:-1, : ensemble.leaf_width] = values
    return LeafValues(width, in_float32, packed.view(np.uint8), entry)
