"""The C library's functions in place of NumPy's, for a Program that must run where there is no Python."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from filbert.engines.cpu.numpy_floats import OWN_ROUTINES
from filbert.ir.operations import in_c
from filbert.ir.values import Cells
from filbert.model.formulas.formula import INEXACT

_ANGLES = ("deg2rad", "rad2deg", "radians", "degrees")


def in_libm(function: np.ufunc, dtype: np.dtype[Any], *operands: Cells) -> Cells:
    """Or by NumPy's own routine, where this machine's NumPy takes one."""
    return (_as_numpy_does(function, dtype) or _in_c)(function, dtype, *operands)


def is_as_good(function: np.ufunc, dtype: np.dtype[Any]) -> bool:
    return function.__name__ in (*INEXACT, *_ANGLES) and _as_numpy_does(function, dtype) is not None


@cache
def _as_numpy_does(function: np.ufunc, dtype: np.dtype[Any]) -> Callable[..., Cells] | None:
    """A double's last bit counts for nothing, as everywhere in filbert. A narrower float's moves whole groups of rows
    across a split, so there it must be NumPy's own."""
    if dtype == np.float64:
        return _in_c
    ways: list[Callable[..., Cells]] = [_in_c]
    if dtype == np.float32 and function.__name__ in OWN_ROUTINES:
        ways += [partial(_by_own_routine, is_fused) for is_fused in (True, False)]
    random = np.random.default_rng(0)
    cells = random.normal(size=(function.nin, 20_000, 1)) * random.lognormal(0, 2, (20_000, 1))
    # Only halfway between two periods do the last two ways differ.
    cells[0, :400, 0] = np.outer(np.arange(-100, 100) + 0.5, [np.log(2), np.pi / 2]).ravel()
    with np.errstate(all="ignore"):
        wanted = function(*(operands := cells.astype(dtype)))
        return next((way for way in ways if np.array_equal(way(function, dtype, *operands), wanted, True)), None)


def _in_c(function: np.ufunc, dtype: np.dtype[Any], *operands: Cells) -> Cells:
    """NumPy computes a float16 by way of a float32."""
    wide = np.promote_types(dtype, np.float32)
    operands = tuple(wide.type(each) if np.isscalar(each) else each.astype(wide) for each in operands)
    if function.__name__ in _ANGLES:
        return (operands[0] * function(wide.type(1))).astype(dtype)
    return in_c(*operands, name=INEXACT[function.__name__]).astype(dtype)


def _by_own_routine(is_fused: bool, function: np.ufunc, dtype: np.dtype[Any], cells: Cells) -> Cells:
    return OWN_ROUTINES[function.__name__](cells.astype(np.float64), is_fused).astype(dtype)
