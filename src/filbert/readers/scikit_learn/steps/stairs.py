"""Logarithms, power and quantile transforms as steps that change just where a split can tell.

Their last bit differs between releases and processors, so they are not computed again. The fitted step is asked
instead, by bisection over the ordered floats, where its result crosses each threshold.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.errors import UnsupportedModelError
from filbert.model.ensemble import Doubles
from filbert.model.steps.dtypes import FLOAT16, FLOAT64, PRECISIONS, Dtype, Promotion, precision_of, resolve
from filbert.model.steps.operations import Operation, rounded
from filbert.model.steps.recipe_book import dtype_of, follow
from filbert.model.steps.recipes import Recipe

_WAYS = 8
"""How many parts each round cuts an interval into. A call of the step costs more than a cell does."""
_NEIGHBOURS = 16
"""Rounding can make a monotone function step back, so this many floats on each side of a cut are asked too."""
_MOST_CUTS = 1 << 20


class Surveyor:
    def __init__(self, n_inputs: int, promotions: Sequence[Promotion]) -> None:
        self._least, self._most = (resolve(promotions, [dtype] * n_inputs) for dtype in (FLOAT16, FLOAT64))
        self._measured: dict[tuple[Operation, bytes], Operation] = {}

    def measured(self, operations: Sequence[Operation], thresholds: Doubles) -> list[Operation]:
        """The operations with no fitted step left in them, and the same result for every test `x >= threshold`."""
        done = list(operations)
        for place in reversed(range(len(done))):
            if (stairs := done[place]).curve is not None:
                cuts = [self._cuts(stairs, own, done[place + 1 :], thresholds) for own in PRECISIONS]
                if (key := (stairs, b"|".join(own.tobytes() for own in cuts))) not in self._measured:
                    arrays = [self._measure(stairs, *pair) for pair in zip(PRECISIONS, cuts, strict=True)]
                    self._measured[key] = replace(stairs, arrays=sum(arrays, ()), curve=None)
                done[place] = self._measured[key]
        return done

    def _precisions(self, dtype: int | None) -> Sequence[Dtype]:
        least, most = (FLOAT64, FLOAT64) if dtype is None else (self._least[dtype], self._most[dtype])
        return PRECISIONS[PRECISIONS.index(precision_of(least)) : PRECISIONS.index(precision_of(most)) + 1]

    def _cuts(self, stairs: Operation, precision: Dtype, later: list[Operation], thresholds: Doubles) -> Doubles:
        """Those that matter to the later operations, in whichever dtypes they may then compute."""
        if precision not in self._precisions(stairs.dtype):
            return np.empty(0)
        others = sorted({op.dtype for op in later if op.dtype is not None and op.dtype != stairs.dtype})
        choices = [
            [own for own in self._precisions(other) if own >= precision] or self._precisions(other) for other in others
        ]
        found = []
        for chosen in itertools.product(*choices):
            dtypes = dict(zip(others, chosen, strict=True)) | {-1 if stairs.dtype is None else stairs.dtype: precision}
            found.append(cuts_before(later, thresholds, dtypes))
        return np.unique(np.concatenate(found))

    def _measure(self, stairs: Operation, precision: Dtype, cuts: Doubles) -> tuple[Doubles, Doubles]:
        assert stairs.curve is not None
        if precision not in self._precisions(stairs.dtype):
            return np.empty(0), np.full(1, np.nan)
        starts = changes_of(stairs.curve, cuts, precision, stairs.step)
        return starts[1:].astype(np.float64), stairs.curve(starts).astype(np.float64)


def cuts_before(operations: Sequence[Operation], cuts: Doubles, dtypes: Any) -> Doubles:
    """Ascending numbers between which the operations' result stays between the same two cuts."""
    for operation in reversed(operations):
        dtype, kind = dtype_of(operation, dtypes), operation.kind
        first = np.array(operation.numbers[:1])
        first = np.append(first, first.astype(precision_of(dtype)))
        if kind in ("equals", "one hot", "above"):
            cuts = around(first)
        elif kind == "bins":
            cuts = operation.arrays[0]
        elif kind == "look up":
            cuts = around(operation.arrays[0])
        elif kind == "refuse rounded":
            cuts = np.append(cuts, around(rounded(operation.arrays[0], precision_of(dtype))))
        elif kind == "stairs" and operation.curve is None:
            cuts = operation.arrays[2 * PRECISIONS.index(precision_of(dtype))]
        elif kind.startswith("refuse") or kind in ("replace", "absent as missing"):
            special = {"refuse infinite": [-np.inf, np.inf], "absent as missing": [0.0]}.get(kind, first)
            cuts = np.append(cuts, around(special))
        else:
            recipe = Recipe(0, (replace(operation, skips_absent=False),))
            result = lambda cells: follow(recipe, cells, dtypes)  # noqa: B023, E731
            cuts = changes_of(result, cuts, FLOAT64, operation.step)[1:]
        cuts = np.append(cuts, around([0.0])) if operation.skips_absent else cuts
        cuts = np.unique(cuts[~np.isnan(cuts)])
    return cuts


def around(values: Any) -> Doubles:
    return np.append(values, np.nextafter(values, np.inf))


def changes_of(function: Callable[[Any], Any], cuts: Doubles, precision: Dtype, step: str) -> NDArray[Any]:
    """Minus infinity, then each float at which the function passes a cut, or starts or stops being NaN."""

    def stair_of(keys: NDArray[np.int64]) -> NDArray[Any]:
        values = function(_floats(keys.ravel(), precision)).astype(np.float64)
        return np.where(np.isnan(values), -1, cuts.searchsorted(values, "right")).reshape(keys.shape)

    # Between these, every function that is compiled is monotone or NaN throughout.
    seeds = np.array([0, 1, np.inf], precision).view(f"i{precision.itemsize}").astype(np.int64)
    end = seeds[-1]
    seeds = np.concatenate([seeds - 1, seeds, seeds + 1]).clip(0, end)
    points = np.unique(np.concatenate([-seeds, seeds]))[None]
    found = []
    while len(points):
        stairs = stair_of(points)
        differ = stairs[:, 1:] != stairs[:, :-1]
        low, high = points[:, :-1][differ], points[:, 1:][differ]
        if len(low) > _MOST_CUTS:
            raise UnsupportedModelError(f"{step} is too far from monotone to be compiled")
        found.append(high[high - low == 1])
        low, high = low[high - low > 1, None], high[high - low > 1, None]
        points = low + np.minimum(np.arange(_WAYS + 1) * -((low - high) // _WAYS), high - low)
    near = np.concatenate(found)[:, None] + np.arange(-_NEIGHBOURS, _NEIGHBOURS + 1)
    keys = np.unique(np.append(near.clip(-end, end), -end))
    stairs = stair_of(keys)
    return _floats(keys[np.append(True, stairs[1:] != stairs[:-1])], precision)


def _floats(keys: NDArray[np.int64], precision: Dtype) -> NDArray[Any]:
    """Floats in the order of their keys, which count from zero."""
    magnitudes = np.abs(keys).astype(f"i{precision.itemsize}").view(precision)
    return np.where(keys < 0, -magnitudes, magnitudes)
