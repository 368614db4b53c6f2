"""What a step does to one column. Every operation here gives the same bits on any machine.

Cells are carried as doubles, and rounded after each operation to the dtype that the step computes in, which for
the four basic operations gives just what computing in that dtype does. What a sparse matrix leaves out is carried
as 0.0, and a zero that it stores as -0.0.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.ir.operations import Lists, clip, guard, in_numpy, look_up, search
from filbert.ir.values import Cells
from filbert.model.derivation import FOREIGN_FLOAT32, CellError
from filbert.model.ensemble import Bools, Doubles
from filbert.model.steps.dtypes import FLOAT32, FLOAT64, PRECISIONS, UNKNOWN, Dtype, precision_of

SIZES = {
    **dict.fromkeys(("add", "subtract", "multiply", "divide"), (1, 0)),
    "clip": (2, 0),  # Lowest, highest.
    "round": (0, 0),
    "replace": (2, 0),  # Old, new. NaN equals NaN, here and below.
    "equals": (1, 0),
    "one hot": (1, 0),  # As "equals", after an operation that gives the place of the hot column.
    "above": (1, 0),
    "absent as missing": (0, 0),
    "refuse infinite": (0, 0),
    "refuse missing": (0, 0),
    "refuse up to": (1, 0),
    "refuse rounded": (0, 1),  # Categories, which the dtype may be too narrow for.
    "bins": (0, 1),  # The inner edges.
    "table": (0, 1),  # Only as the first. The values for a missing cell, an unseen one, and each code.
    "look up": (2, 2),  # The value for other cells, and whether they are refused; ascending keys and their values.
    "stairs": (0, 2 * len(PRECISIONS)),  # For each precision, ascending cuts and the value before, between and after.
}
"""Each kind of operation, with how many numbers and arrays it takes."""

EXACT_FUNCTIONS = ("sqrt", "negative", "positive", "floor", "ceil", "trunc", "rint", "sign")
FUNCTIONS = (
    *EXACT_FUNCTIONS,
    *("log", "log2", "log10", "log1p", "exp", "exp2", "expm1", "cbrt", "deg2rad", "rad2deg", "radians", "degrees"),
    *("sinh", "tanh", "arcsin", "arccos", "arctan", "arcsinh", "arccosh", "arctanh"),
)
"""NumPy's monotone functions, which are kinds too. Only linear leaves make it worth calling the inexact ones."""
SIZES |= dict.fromkeys(FUNCTIONS, (0, 0))


@dataclass(frozen=True, eq=False)
class Operation:
    kind: str
    numbers: tuple[float, ...] = ()
    arrays: tuple[Doubles, ...] = ()
    dtype: int | None = None
    """The number of the dtype that it computes in, if that matters."""
    rounds_numbers: bool = False
    """Whether its own numbers are first rounded to that dtype."""
    skips_absent: bool = False
    """Whether it works on a sparse matrix, and so on stored cells alone."""
    step: str = ""
    """Named in errors."""
    curve: Callable[[NDArray[Any]], NDArray[Any]] | None = None
    """The fitted step itself, in "stairs" that have yet to be measured."""


class RefusedCellsError(CellError):
    """Also says which of the (inputs, rows) cells were refused."""

    def __init__(self, place: int, message: str, inputs: Sequence[int], refused: Bools) -> None:
        super().__init__(place, message)
        self.inputs, self.refused = inputs, refused


def apply(
    alike: Sequence[Operation], dtype: Dtype, inputs: Sequence[int], given: Cells, is_used: Cells = None
) -> Cells:
    """One operation for each of several columns, which differ only in their numbers and arrays.

    With `is_used`, the results of all other cells will be dropped, so none of those is refused.
    """
    first, precision = alike[0], FLOAT32 if dtype == FOREIGN_FLOAT32 else precision_of(dtype)
    numbers = np.array([operation.numbers for operation in alike]).T
    if dtype == UNKNOWN and not _ignores_precision(first.kind, numbers):
        fault = f"is a narrow column that NumPy does not hold, and {first.step} may round it or not"
        raise CellError(inputs[0], f"{fault}; pass float64, or a pandas column with a NumPy dtype")
    if first.rounds_numbers:
        numbers = numbers.astype(precision).astype(np.float64)

    def refuse(cells: Cells, is_refused: Cells, what: str) -> Cells:
        def fault(refused: Bools) -> CellError:
            column = int(refused.any(axis=0).argmax())
            return RefusedCellsError(inputs[column], f"gives {alike[column].step} {what}", inputs, refused.T)

        return guard(cells, is_refused if is_used is None else is_refused & is_used, fault=fault)

    cells = _result(alike, numbers, precision, refuse, given).astype(precision, copy=False)
    cells = cells.astype(np.float64, copy=False)
    if dtype.kind in "iu":
        overflows = (cells < float(np.iinfo(dtype).min)) | (cells > float(np.iinfo(dtype).max))
        cells = np.trunc(refuse(cells, overflows, f"a value that overflows {dtype}"))
    if first.skips_absent and cells is not given:
        return np.where(is_absent(given), 0.0, np.where(cells == 0, -0.0, cells))
    return cells


def _ignores_precision(kind: str, numbers: Doubles) -> bool:
    is_exact = np.array_equal(numbers.astype(np.float32), numbers, equal_nan=True)
    return is_exact and kind in ("replace", "equals", "round", "refuse infinite", "refuse up to")


def _result(
    alike: Sequence[Operation], numbers: Doubles, precision: Dtype, refuse: Callable[..., Cells], cells: Cells
) -> Cells:
    def lists(place: int) -> Lists:
        return Lists([operation.arrays[place] for operation in alike])

    match kind := alike[0].kind:
        case "round":
            return cells
        case "add" | "subtract" | "multiply" | "divide":
            return getattr(np, kind)(cells, numbers[0])
        case "clip":
            return clip(cells, *numbers)
        case "replace":
            return np.where(_equals(cells, numbers[0]), numbers[1], cells)
        case "equals" | "one hot":
            return _equals(cells, numbers[0])
        case "above":
            return cells > numbers[0]
        case "absent as missing":
            return np.where(is_absent(cells), np.nan, cells)
        case "refuse infinite":
            return refuse(cells, np.isinf(cells), "an infinite value, which it refuses")
        case "refuse missing":
            return refuse(cells, np.isnan(cells), "a missing value, which it refuses")
        case "refuse up to":
            return refuse(cells, cells <= numbers[0], "a value that is too low, which it refuses")
        case "refuse rounded" if precision == FLOAT64:
            return cells
        case "refuse rounded":
            keys = [np.append(rounded(operation.arrays[0], precision), np.nan) for operation in alike]
            is_rounded = look_up(search(cells, lists=Lists(keys), side="left"), lists=Lists(keys)) == cells
            return refuse(cells, is_rounded, f"a category rounded to {precision}, which it refuses")
        case "bins":
            return search(cells, lists=lists(0), side="right")
        case "table":
            # The larger of NaN and -2 is -2, just before the code of an unseen value.
            return look_up(np.fmax(cells, -2.0) + 2, lists=lists(0))
        case "look up":
            places = search(cells, lists=Lists([operation.arrays[0][:-1] for operation in alike]), side="left")
            keys = look_up(places, lists=lists(0))
            is_other = (keys != cells) & ~(np.isnan(cells) & np.isnan(keys))
            values = np.where(is_other, numbers[0], look_up(places, lists=lists(1)))
            what = "a value that it refuses since training never saw it"
            return refuse(values, is_other & (numbers[1] != 0), what) if numbers[1].any() else values
        case "stairs" if alike[0].curve is not None:
            return _measured(alike, cells.astype(precision))
        case "stairs":
            at = 2 * PRECISIONS.index(precision)
            values = look_up(search(cells, lists=lists(at), side="right"), lists=lists(at + 1))
            return np.where(np.isnan(cells), np.nan, values)
    function = getattr(np, kind)
    cells = cells.astype(precision)
    return function(cells) if kind in EXACT_FUNCTIONS else in_numpy(cells, function=function)


def rounded(values: Doubles, precision: Dtype) -> Doubles:
    """What the values that rounding changes become, unless that is one of them too."""
    return np.setdiff1d(values.astype(precision).astype(np.float64), values)


def is_absent(cells: Cells) -> Cells:
    return (cells == 0) & ~np.signbit(cells)


def _equals(cells: Cells, values: Doubles) -> Cells:
    is_nan = np.isnan(values)
    if is_nan.all():
        return np.isnan(cells)
    return (cells == values) | (np.isnan(cells) & is_nan) if is_nan.any() else cells == values


def _measured(alike: Sequence[Operation], cells: NDArray[Any]) -> Doubles:
    """By the fitted steps themselves, while a pipeline is being read."""
    return np.array([each.curve(own.copy()) for each, own in zip(alike, cells.T, strict=True) if each.curve], float).T
