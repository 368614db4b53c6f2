"""Adds the base to sums of leaves, applies the link function and writes the rows out."""

import math
from typing import Any

import numpy as np

from filbert.engines.cpu.codes import MARGIN, PAIR, Link
from filbert.engines.cpu.response.layout import SUM_LANES, ResponsePlan
from filbert.engines.cpu.simd.jit import as_int, inline, routine
from filbert.engines.cpu.simd.memory import is_null, pointer_to
from filbert.engines.cpu.simd.shuffles import load_columns
from filbert.engines.cpu.simd.vectors import (
    convert,
    greatest,
    load,
    reinterpret,
    splat,
    splat_like,
    store,
    total,
    where,
)

_IDENTITY, _SIGMOID, _SOFTMAX, _EXP = int(Link.IDENTITY), int(Link.SIGMOID), int(Link.SOFTMAX), int(Link.EXP)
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
def _scaled(plan: ResponsePlan, margins: Any, place: int) -> Any:
    """Lanes past a row's last output are minus infinity, which has no share in a softmax."""
    x = load(margins + place, SUM_LANES) * plan.link_scale
    return where(load(plan.divisor + place, SUM_LANES) == 0, -math.inf, x) if plan.row_step > 1 else x


@inline
def _link(plan: ResponsePlan, margins: Any, n_vectors: int, stride: int) -> None:
    """In place: for SUM_LANES rows of each output or, where a row's sums lie together, for one row."""
    largest, powers = splat(np.float64, SUM_LANES, 0.0), splat(np.float64, SUM_LANES, 0.0)
    if plan.link == _SOFTMAX:
        largest -= np.inf
        for output in range(n_vectors):
            x = _scaled(plan, margins, output * stride)
            largest = where(x > largest, x, largest)
        if plan.row_step > 1:
            largest = splat_like(largest, greatest(largest))
    for output in range(n_vectors):
        x = _scaled(plan, margins, output * stride)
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
        share = splat_like(powers, 1) / (splat_like(powers, total(powers)) if plan.row_step > 1 else powers)
        for output in range(n_vectors):
            store(margins + output * stride, load(margins + output * stride, SUM_LANES) * share)


@inline
def _write(plan: ResponsePlan, out: Any, values: Any, stride: int, n_rows: int, form: int) -> None:
    n_outputs = plan.n_outputs
    if form == PAIR:
        for row in range(n_rows):
            out[2 * row], out[2 * row + 1] = 1 - values[row], values[row]
    elif n_outputs == 1:
        for row in range(n_rows):
            out[row] = values[row]
    elif plan.row_step > 1:
        whole = n_outputs & -SUM_LANES
        for row in range(n_rows):
            own, own_out = values + row * plan.row_step, out + row * n_outputs
            for output in range(0, whole, SUM_LANES):
                store(own_out + output, convert(out, load(own + output, SUM_LANES)))
            for output in range(whole, n_outputs):
                own_out[output] = own[output]
    else:
        whole = n_outputs & -SUM_LANES
        for first in range(0, n_rows, 4):
            n = min(4, n_rows - first)
            for output in range(0, whole if n == 4 else 0, SUM_LANES):
                four = load_columns(values + (output * stride + first), stride, SUM_LANES)
                for i in range(4):
                    store(out + ((first + i) * n_outputs + output), convert(out, four[i]))
            for output in range(whole if n == 4 else 0, n_outputs):
                for row in range(first, first + n):
                    out[row * n_outputs + output] = values[output * stride + row]


@inline
def _margins_by_output(plan: ResponsePlan, sums: Any, stride: int, n_rows: int, base: Any) -> None:
    for output in range(plan.n_outputs):
        margins, divisor = sums + output * stride, plan.divisor[output]
        start = plan.base[output] if is_null(base) else 0.0
        for row in range(0, n_rows, SUM_LANES):
            part = load(margins + row, SUM_LANES)
            store(margins + row, (part if divisor == 1 else part / divisor) + start)
        if not is_null(base):
            for row in range(n_rows):
                margins[row] += base[row * plan.n_outputs + output]


@inline
def _margins_by_row(plan: ResponsePlan, sums: Any, n_rows: int, base: Any) -> None:
    for row in range(n_rows):
        margins = sums + row * plan.row_step
        for output in range(0, plan.n_outputs, SUM_LANES):
            part = load(margins + output, SUM_LANES) / load(plan.divisor + output, SUM_LANES)
            store(margins + output, part + load(plan.base + output, SUM_LANES) if is_null(base) else part)
        if not is_null(base):
            for output in range(plan.n_outputs):
                margins[output] += base[row * plan.n_outputs + output]


@inline
def clear_sums(plan: ResponsePlan, sums: Any, stride: int, n_rows: int) -> None:
    for run in range(plan.n_outputs if plan.row_step == 1 else 1):
        for i in range(0, n_rows * plan.row_step, SUM_LANES):
            store(sums + (run * stride + i), splat(np.float64, SUM_LANES, 0))


@routine
def respond(
    plan: ResponsePlan, sums: Any, stride: int, first: int, n_rows: int, form: int, base: Any, out: Any
) -> None:
    """Turns `sums[output * stride + row * row_step]` into rows `first` on of `out`.

    Of the stride and the step, one is 1 and the other a multiple of SUM_LANES.
    """
    n_outputs, own_base = plan.n_outputs, pointer_to(np.float64, base)
    if not is_null(base):
        own_base += first * n_outputs
    if plan.row_step == 1:
        _margins_by_output(plan, sums, stride, n_rows, own_base)
        step, n_vectors, vector_step = as_int(SUM_LANES), n_outputs, stride
    else:
        _margins_by_row(plan, sums, n_rows, own_base)
        step, n_vectors, vector_step = plan.row_step, (n_outputs + SUM_LANES - 1) // SUM_LANES, as_int(SUM_LANES)
    place = 0
    while form != MARGIN and (plan.link != _IDENTITY or plan.link_scale != 1) and place < n_rows * plan.row_step:
        _link(plan, sums + place, n_vectors, vector_step)
        place += step
    offset = first * (2 if form == PAIR else n_outputs)
    if plan.double_out:
        _write(plan, pointer_to(np.float64, out) + offset, sums, stride, n_rows, form)
    else:
        _write(plan, pointer_to(np.float32, out) + offset, sums, stride, n_rows, form)
