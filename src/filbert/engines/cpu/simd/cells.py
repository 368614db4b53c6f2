"""Vectors of cells as the keys of `keys.py`."""

from typing import Any

import numpy as np

from filbert.engines.cpu.cell_layout import LAST_KEY32, LAST_KEY64
from filbert.engines.cpu.simd.jit import inline
from filbert.engines.cpu.simd.vectors import reinterpret, where


@inline
def is_missing(values: Any, missing_value: float, zero_band: Any) -> Any:
    return (values != values) | (values == missing_value) | (where(values < 0, values * -1, values) <= zero_band)


@inline
def narrow_keys(values: Any) -> Any:
    bits = reinterpret(np.int32, values)
    return bits ^ ((bits >> 31) & LAST_KEY32)


@inline
def wide_keys(values: Any) -> Any:
    bits = reinterpret(np.int64, values)
    return where(bits < 0, bits ^ LAST_KEY64, bits)
