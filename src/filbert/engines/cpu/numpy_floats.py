"""The float32 functions that NumPy computes in its own way wherever a processor has fused multiply-adds.

They are the same approximations, rounded at the same places, so they give NumPy's last bit where the C library's would
not. Each takes and gives doubles that hold floats.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np

from filbert.ir.operations import clip, in_c
from filbert.ir.values import Cells

# Polynomials start with their highest power.
_LOG_ABOVE = 0.025899792, 0.38088378, 1.4800006, 2.1126776, 1, 0
_LOG_BELOW = 0.0058750953, 0.15464763, 0.9864943, 2.453006, 2.6126776, 1
_EXP_ABOVE = 0.0005082763, 0.006757897, 0.05114512, 0.24736154, 0.7257665, 1
_EXP_BELOW = 0.021595094, -0.27423355, 1
_SINE = 2.8404097e-06, -0.00019856491, 0.008333397, -0.16666667, 0
_COSINE = 2.4372266e-05, -0.001388652, 0.04166662, -0.5, 1
# Each is in parts, of which the first has few digits.
_LOG_OF_TWO = 0.693145752, 1.42860677e-6
_RIGHT_ANGLE = 1.570796, 3.1391647e-07, 5.3903025e-15


def _float(cells: Cells) -> Cells:
    return float(np.float32(cells)) if isinstance(cells, int | float) else cells.astype(np.float32).astype(np.float64)


def _polynomial(x: Cells, terms: Sequence[float]) -> Cells:
    """A product of floats is exact in a double, so each step is as good as fused."""
    return reduce(lambda total, term: _float(x * total + term), map(_float, terms))


def _reduced(x: Cells, period: Sequence[float], is_fused: bool) -> tuple[Cells, Cells]:
    """The nearest number of periods, and what is left. NumPy's compiler may have fused the product and its rounding."""
    periods = x * _float(1 / sum(map(_float, period)))
    count = np.rint(periods if is_fused else _float(periods))
    return count, reduce(lambda rest, part: _float(rest - count * part), map(_float, period), x)


def _log(x: Cells, _: bool) -> Cells:
    rough = in_c(x / _float(0.5**0.5), name="log2")
    power = np.ceil(rough) - 1
    near_zero = x / in_c(power, name="exp2") - 1
    ratio = _float(_polynomial(near_zero, _LOG_ABOVE) / _polynomial(near_zero, _LOG_BELOW))
    return np.where(np.isfinite(rough), power * _float(np.log(2)) + ratio, rough)


def _exp(x: Cells, is_fused: bool) -> Cells:
    power, rest = _reduced(clip(x, -110.0, 90.0), _LOG_OF_TWO, is_fused)
    return _float(_polynomial(rest, _EXP_ABOVE) / _polynomial(rest, _EXP_BELOW)) * in_c(power, name="exp2")


def _wave(name: str, largest: float, x: Cells, is_fused: bool) -> Cells:
    count, rest = _reduced(x, _RIGHT_ANGLE, is_fused)
    quadrant, square = (count + (name == "cos")) % 4, _float(rest * rest)
    size = np.where(quadrant % 2 == 0, _polynomial(square, _SINE) * rest + rest, _polynomial(square, _COSINE))
    far = in_c(x.astype(np.float32), name=name).astype(np.float64)
    return np.where(np.abs(x) <= _float(largest), np.where(quadrant < 2, size, 0 - size), far)


OWN_ROUTINES: dict[str, Callable[[Cells, bool], Cells]] = {
    "log": _log,
    "exp": _exp,
    "sin": partial(_wave, "sin", 117435.992),
    "cos": partial(_wave, "cos", 71476.0625),
}
