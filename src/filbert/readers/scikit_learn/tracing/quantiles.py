"""A QuantileTransformer's very values, to within rounding, for a linear model."""

from functools import cache, reduce
from typing import Any

import numpy as np

from filbert.model.ensemble import Doubles
from filbert.model.formulas.algebra import make, named, table
from filbert.model.formulas.formula import Formula

_SLACK = 1e-7
"""For a normal output: how near to an end a value counts as that end, and the least share that it takes."""
_LEAST_SHARE = _SLACK - np.spacing(1)
_DEGREE = 20


def quantile_of(x: Formula, step: Any, place: int) -> Formula:
    """Its share rises in straight lines between the quantiles, and takes the middle of a jump where they repeat."""
    knots, firsts, counts = np.unique(step.quantiles_[:, place].astype(float), return_index=True, return_counts=True)
    low, high = step.references_[firsts], step.references_[firsts + counts - 1]
    line, slopes = make("bins", x, facts=[knots[1:]]), np.append((low[1:] - high[:-1]) / np.diff(knots), 0)
    past = make("subtract", x, table(line, knots))
    share = make("add", make("multiply", past, table(line, slopes)), table(line, high))
    share = make("select", make("equal", past, 0), table(line, (low + high) / 2), share)
    if step.output_distribution == "uniform":
        is_last, is_first = make("greater_equal", x, knots[-1]), make("less_equal", x, knots[0])
    else:
        is_last = make("greater", make("add", x, _SLACK), knots[-1])
        is_first = make("less", make("subtract", x, _SLACK), knots[0])
    share = make("select", is_first, 0, make("select", is_last, 1, share))
    return named("quantile", share if step.output_distribution == "uniform" else _deviations(share), x)


def _deviations(share: Formula) -> Formula:
    """Of a normal distribution. As a function of `log(-log(tail))`, they are close to a polynomial."""
    share = make("minimum", make("maximum", share, _LEAST_SHARE), 1 - _LEAST_SHARE)
    tail = make("minimum", share, make("subtract", 1, share))
    offset, scale, coefficients = _polynomial()
    x = make("log", make("negative", make("log", tail, facts=["C"])), facts=["C"])
    x = make("add", make("multiply", x, scale), offset)
    size = reduce(lambda total, one: make("add", make("multiply", total, x), one), coefficients[::-1].tolist())
    # The median must come to 0 itself, which a stack's final forest may split on.
    return make("multiply", make("sign", make("subtract", share, 0.5)), make("absolute", size))


@cache
def _polynomial() -> tuple[float, float, Doubles]:
    from scipy.special import ndtri

    ends = np.log(-np.log([0.5, _LEAST_SHARE]))
    series = np.polynomial.Chebyshev.interpolate(lambda x: -ndtri(np.exp(-np.exp(x))), _DEGREE, ends)
    offset, scale = series.mapparms()
    return offset, scale, np.polynomial.chebyshev.cheb2poly(series.coef).astype(np.float64)
