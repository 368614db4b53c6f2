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

from filbert.model.derivation import FOREIGN_FLOAT32, CellError
from filbert.model.ensemble import Bools, Doubles
from filbert.model.steps.dtypes import FLOAT32, FLOAT64, PRECISIONS, UNKNOWN, Dtype, precision_of

Pass = Callable[[Doubles], Doubles]
"""Takes (columns, rows) cells, which it may overwrite."""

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
    """Also says which of the (inputs, rows) cells of a pass were refused."""

    def __init__(self, place: int, message: str, inputs: Sequence[int], refused: Bools) -> None:
        super().__init__(place, message)
        self.inputs, self.refused = inputs, refused


def bind(alike: Sequence[Operation], dtype: Dtype, inputs: Sequence[int]) -> list[Pass]:
    """The passes for one operation of each of several columns, which differ only in their numbers and arrays."""
    first, precision = alike[0], FLOAT32 if dtype == FOREIGN_FLOAT32 else precision_of(dtype)
    numbers = np.array([operation.numbers for operation in alike]).T[:, :, None]
    if dtype == UNKNOWN and not _ignores_precision(first.kind, numbers):
        fault = f"is a narrow column that NumPy does not hold, and {first.step} may round it or not"
        raise CellError(inputs[0], f"{fault}; pass float64, or a pandas column with a NumPy dtype")
    if first.rounds_numbers:
        numbers = numbers.astype(precision).astype(np.float64)

    def refuse(refused: Bools, what: str) -> None:
        if np.count_nonzero(refused):
            column = int(refused.any(axis=1).argmax())
            raise RefusedCellsError(inputs[column], f"gives {alike[column].step} {what}", inputs, refused)

    def as_integers(cells: Doubles) -> Doubles:
        refuse((cells < np.iinfo(dtype).min) | (cells > np.iinfo(dtype).max), f"a value that overflows {dtype}")
        return np.trunc(cells)

    is_idle = first.kind == "round" or (first.kind == "refuse rounded" and precision == FLOAT64)
    passes = [] if is_idle else [_work(alike, numbers, precision, refuse)]
    if precision != FLOAT64:
        passes.append(lambda cells: cells.astype(precision).astype(np.float64))
    elif dtype.kind in "iu":
        passes.append(as_integers)
    return [_on_stored(passes)] if first.skips_absent and passes else passes


def _ignores_precision(kind: str, numbers: Doubles) -> bool:
    is_exact = np.array_equal(numbers.astype(np.float32), numbers, equal_nan=True)
    return is_exact and kind in ("replace", "equals", "round", "refuse infinite", "refuse up to")


def _work(alike: Sequence[Operation], numbers: Doubles, precision: Dtype, refuse: Callable[[Bools, str], None]) -> Pass:
    def checking(is_refused: Callable[[Doubles], Bools], what: str) -> Pass:
        def check(cells: Doubles) -> Doubles:
            refuse(is_refused(cells), f"{what}, which it refuses")
            return cells

        return check

    def by_column(work: Callable[[Operation, Doubles], Any]) -> Pass:
        return lambda cells: np.array([work(*pair) for pair in zip(alike, cells, strict=True)], np.float64)

    def look_up(cells: Doubles) -> Doubles:
        values, is_other = np.array([_look_up(*pair) for pair in zip(alike, cells, strict=True)]).swapaxes(0, 1)
        refuse(is_other * numbers[1] != 0, "a value that it refuses since training never saw it")
        return np.where(is_other, numbers[0], values)

    number = numbers[0] if len(numbers) else None
    match kind := alike[0].kind:
        case "add" | "subtract" | "multiply" | "divide":
            arithmetic = getattr(np, kind)
            return lambda cells: arithmetic(cells, number, cells)
        case "clip":
            return lambda cells: np.clip(cells, numbers[0], numbers[1], out=cells)
        case "replace":
            is_old, new = _equality(numbers[0]), numbers[1]
            return lambda cells: np.where(is_old(cells), new, cells)
        case "equals" | "one hot":
            is_equal = _equality(numbers[0])
            return lambda cells: is_equal(cells).astype(np.float64)
        case "above":
            return lambda cells: (cells > numbers[0]).astype(np.float64)
        case "absent as missing":
            return lambda cells: np.where(is_absent(cells), np.nan, cells)
        case "refuse infinite":
            return checking(np.isinf, "an infinite value")
        case "refuse missing":
            return checking(np.isnan, "a missing value")
        case "refuse up to":
            return checking(lambda cells: cells <= numbers[0], "a value that is too low")
        case "refuse rounded":
            is_rounded = by_column(lambda operation, cells: np.isin(cells, rounded(operation.arrays[0], precision)))
            return checking(lambda cells: is_rounded(cells) > 0, f"a category rounded to {precision}")
        case "bins":
            return by_column(lambda operation, cells: operation.arrays[0].searchsorted(cells, "right"))
        case "table":
            return _tables([operation.arrays[0] for operation in alike])
        case "look up":
            return look_up
        case "stairs":
            return by_column(lambda operation, cells: _climb(operation, cells, precision))
    return lambda cells: getattr(np, kind)(cells.astype(precision)).astype(np.float64)


def rounded(values: Doubles, precision: Dtype) -> Doubles:
    """What the values that rounding changes become, unless that is one of them too."""
    return np.setdiff1d(values.astype(precision).astype(np.float64), values)


def is_absent(cells: Doubles) -> Bools:
    return cells.view(np.int64) == 0


def _equality(values: Doubles) -> Callable[[Doubles], Bools]:
    is_nan = np.isnan(values)
    if is_nan.all():
        return np.isnan
    return (lambda cells: (cells == values) | (is_nan & np.isnan(cells))) if is_nan.any() else values.__eq__


def _tables(tables: list[Doubles]) -> Pass:
    joined = np.concatenate(tables)
    first_code = np.cumsum([2.0, *map(len, tables[:-1])])[:, None]
    # The larger of NaN and -2 is -2, just before the code of an unseen value.
    return lambda codes: joined.take(np.add(np.fmax(codes, -2.0, codes), first_code, codes).astype(np.intp))


def _look_up(operation: Operation, cells: Doubles) -> tuple[Doubles, Bools]:
    keys, values = operation.arrays
    place = keys.searchsorted(cells).clip(max=len(keys) - 1)
    return values[place], (keys[place] != cells) & ~(np.isnan(cells) & np.isnan(keys[place]))


def _climb(stairs: Operation, cells: Doubles, precision: Dtype) -> NDArray[Any]:
    if stairs.curve is not None:
        return stairs.curve(cells.astype(precision))
    cuts, values = stairs.arrays[2 * PRECISIONS.index(precision) :][:2]
    return np.where(np.isnan(cells), np.nan, values.take(cuts.searchsorted(cells, "right")))


def _on_stored(passes: list[Pass]) -> Pass:
    def on_stored(cells: Doubles) -> Doubles:
        absent = is_absent(cells)
        for one in passes:
            cells = one(cells)
        return np.where(absent, 0.0, np.where(cells == 0, -0.0, cells))

    return on_stored
