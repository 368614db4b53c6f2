"""Adds the base to sums of leaves, applies the link function and writes the rows out."""

import math
from typing import Any

import numpy as np

from filbert.engines.cpu.response.plan import SUM_LANES, ResponsePlan
from filbert.engines.cpu.simd.jit import inline, routine
from filbert.engines.cpu.simd.memory import is_null, pointer_to
from filbert.engines.cpu.simd.vectors import load, reinterpret, splat, splat_like, store, where
from filbert.engines.protocol import MARGIN, PAIR
from filbert.model.links import Link

_SIGMOID, _SOFTMAX, _EXP = int(Link.SIGMOID), int(Link.SOFTMAX), int(Link.EXP)
_SOFTPLUS, _SIGNED_SQUARE, _STEP = int(Link.SOFTPLUS), int(Link.SIGNED_SQUARE), int(Link.STEP)
_ROUNDER = 1.5 * 2**52
_LN2_HIGH, _LN2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10
_T2, _T3, _T4, _T5, _T6, _T7, _T8, _T9, _T10, _T11, _T12, _T13 = (1 / math.factorial(k) for k in range(2, 14))


@inline
def _exp(x: Any) -> Any:
    """Within two units in the last place: 2**n times a Taylor series in the rest."""
    x = where(x > 710.0, 710.0, where(x < -746.0, -746.0, x))
    rounded = x * (1 / math.log(2)) + _ROUNDER
    n = rounded - _ROUNDER
    r = x - n * _LN2_HIGH - n * _LN2_LOW
    r2 = r * r
    r4 = r2 * r2
    low, middle = (r * _T5 + _T4) * r2 + (r * _T3 + _T2), (r * _T9 + _T8) * r2 + (r * _T7 + _T6)
    high = (r * _T13 + _T12) * r2 + (r * _T11 + _T10)
    series = ((high * r4 + middle) * r4 + low) * r2 + r + 1.0
    # Two factors, since 2**n alone overflows or underflows before the product does.
    biased = reinterpret(np.uint64, rounded) + 2 * 1023
    half = biased >> 1
    return series * reinterpret(np.float64, half << 52) * reinterpret(np.float64, (biased - half) << 52)


@inline
def _link(plan: ResponsePlan, margins: Any, stride: int) -> None:
    """In place, for SUM_LANES rows of all outputs."""
    largest, powers = splat(np.float64, SUM_LANES, 0.0), splat(np.float64, SUM_LANES, 0.0)
    if plan.link == _SOFTMAX:
        largest -= np.inf
        for output in range(plan.n_outputs):
            x = load(margins + output * stride, SUM_LANES) * plan.link_scale
            largest = where(x > largest, x, largest)
    for output in range(plan.n_outputs):
        x = load(margins + output * stride, SUM_LANES) * plan.link_scale
        if plan.link in (_SIGMOID, _SOFTMAX, _EXP):
            x = _exp(x * -1 if plan.link == _SIGMOID else x - largest)
            powers += x
            if plan.link == _SIGMOID:
                x = splat_like(x, 1) / (x + 1)
        elif plan.link == _SIGNED_SQUARE:
            x *= where(x < 0, x * -1, x)
        elif plan.link == _STEP:
            x = where(x > 0, 1, splat_like(x, 0))
        store(margins + output * stride, x)
        if plan.link == _SOFTPLUS:
            for i in range(output * stride, output * stride + SUM_LANES):
                margins[i] = max(margins[i], 0.0) + math.log1p(math.exp(-abs(margins[i])))
    if plan.link == _SOFTMAX:
        share = splat_like(powers, 1) / powers
        for output in range(plan.n_outputs):
            store(margins + output * stride, load(margins + output * stride, SUM_LANES) * share)


@inline
def _write(out: Any, values: Any, stride: int, n_rows: int, n_outputs: int, form: int) -> None:
    if form == PAIR:
        for row in range(n_rows):
            out[2 * row], out[2 * row + 1] = 1 - values[row], values[row]
        return
    for output in range(n_outputs):
        for row in range(n_rows):
            out[row * n_outputs + output] = values[output * stride + row]


@routine
def respond(
    plan: ResponsePlan, sums: Any, stride: int, first: int, n_rows: int, form: int, base: Any, out: Any
) -> None:
    """Turns `sums[output * stride + row]` into rows `first` on of `out`. The stride is a multiple of SUM_LANES."""
    n_outputs = plan.n_outputs
    for output in range(n_outputs):
        margins, divisor = sums + output * stride, plan.divisor[output]
        start = plan.base[output] if is_null(base) else 0.0
        for row in range(0, n_rows, SUM_LANES):
            part = load(margins + row, SUM_LANES)
            store(margins + row, (part if divisor == 1 else part / divisor) + start)
        if not is_null(base):
            for row in range(n_rows):
                margins[row] += pointer_to(np.float64, base)[(first + row) * n_outputs + output]
    if form != MARGIN:
        for row in range(0, n_rows, SUM_LANES):
            _link(plan, sums + row, stride)
    offset = first * (2 if form == PAIR else n_outputs)
    if plan.double_out:
        _write(pointer_to(np.float64, out) + offset, sums, stride, n_rows, n_outputs, form)
    else:
        _write(pointer_to(np.float32, out) + offset, sums, stride, n_rows, n_outputs, form)
