"""The C library's functions in place of NumPy's, for a Program that must run where there is no Python."""

from functools import cache
from typing import Any

import numpy as np

from filbert.ir.operations import in_c
from filbert.ir.values import Cells
from filbert.model.formulas.formula import INEXACT

_ANGLES = ("deg2rad", "rad2deg", "radians", "degrees")


def in_libm(function: np.ufunc, dtype: np.dtype[Any], *operands: Cells) -> Cells:
    """NumPy computes a float16 by way of a float32."""
    wide = np.promote_types(dtype, np.float32)
    operands = tuple(wide.type(each) if np.isscalar(each) else each.astype(wide) for each in operands)
    if function.__name__ in _ANGLES:
        return (operands[0] * function(wide.type(1))).astype(dtype)
    return in_c(*operands, name=INEXACT[function.__name__]).astype(dtype)


@cache
def is_as_good(function: np.ufunc, dtype: np.dtype[Any]) -> bool:
    """Doubles are, as everywhere in filbert. A narrower float's last bit moves whole groups of rows across a split, so
    there NumPy must call the C library itself, and not have a routine of its own for this processor."""
    if function.__name__ not in (*INEXACT, *_ANGLES):
        return False
    random = np.random.default_rng(0)
    with np.errstate(all="ignore"):
        operands = (random.normal(size=(function.nin, 20_000, 1)) * random.lognormal(0, 2, (20_000, 1))).astype(dtype)
        return dtype == np.float64 or np.array_equal(function(*operands), in_libm(function, dtype, *operands), True)
