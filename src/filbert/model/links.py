"""Link functions, which turn a margin into the model's value."""

from enum import IntEnum
from functools import partial

import numpy as np

from filbert.ir.operations import in_c, largest, total
from filbert.ir.values import Cells


class Link(IntEnum):
    """Applied to `link_scale * margin`. Kernels switch on these numbers."""

    IDENTITY = 0
    SIGMOID = 1
    SOFTMAX = 2
    EXP = 3
    SOFTPLUS = 4
    SIGNED_SQUARE = 5
    STEP = 6


def apply_link(link: Link, scale: float, margins: Cells, is_exact: bool = False) -> Cells:
    """The values for (rows, outputs) margins, in the margins' own precision. If exact, as a library in C has them."""
    x = margins if scale == 1 else margins * margins.dtype.type(scale)
    exp = partial(in_c, name="exp") if is_exact else np.exp
    with np.errstate(over="ignore", invalid="ignore"):
        match link:
            case Link.IDENTITY:
                return x
            case Link.SIGMOID:
                return 1 / (1 + exp(-x))
            case Link.SOFTMAX:
                powers = exp(x - largest(x))
                sums = total(powers.astype(np.float64), in_order=True).astype(x.dtype) if is_exact else total(powers)
                return powers / sums
            case Link.EXP:
                return exp(x)
            case Link.SOFTPLUS:
                return np.logaddexp(0, x)
            case Link.SIGNED_SQUARE:
                return x * np.abs(x)
            case Link.STEP:
                return (x > 0).astype(x.dtype)


def invert_link(link: Link, value: float) -> float:
    """The input at which a link other than softmax passes the value: infinite if it never does."""
    y = np.float64(value)
    with np.errstate(divide="ignore", invalid="ignore"):
        match link:
            case Link.SIGMOID:
                y = np.log(y.clip(0, 1) / (1 - y.clip(0, 1)))
            case Link.EXP:
                y = np.log(y.clip(0))
            case Link.SOFTPLUS:
                y += np.log(-np.expm1(-y.clip(0)))
            case Link.SIGNED_SQUARE:
                y = np.sign(y) * np.sqrt(np.abs(y))
            case Link.STEP:
                y = np.float64(0) if 0 <= y < 1 else y * np.inf
    return float(y)
