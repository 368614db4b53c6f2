"""Packs leaf values in the precision that they are added in."""

from typing import Any, NamedTuple

import numpy as np

from filbert.engines.cpu.plans import Bytes
from filbert.engines.cpu.response.plan import float32_suffices, padded_width
from filbert.model.ensemble import Doubles, Ensemble


class LeafValues(NamedTuple):
    width: int
    """Padded with zeros."""
    in_float32: bool
    values: Bytes
    """(leaves, width) floats or doubles."""


def pack_leaf_values(ensemble: Ensemble, values: Doubles, dtype: np.dtype[Any]) -> LeafValues:
    """A spare leaf of zeros follows the given ones."""
    width, in_float32 = padded_width(ensemble), float32_suffices(ensemble, dtype)
    packed = np.zeros((len(values) + 1, width), np.float32 if in_float32 else np.float64)
    packed[:-1, : ensemble.leaf_width] = values
    return LeafValues(width, in_float32, packed.view(np.uint8))
