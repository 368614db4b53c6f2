"""Says which column and which row a fault is in."""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from filbert.errors import InputError
from filbert.model import Features
from filbert.model.derivation import Dtypes


class RowError(InputError):
    """The row counts from 0, among those of one call."""

    def __init__(self, row: int, fault: str) -> None:
        super().__init__(row, fault)
        self.row, self.fault = row, fault

    def __str__(self) -> str:
        return f"row {self.row}: {self.fault}"


def located(error: InputError, read: Callable[[slice], Any], rows: slice, column: Any = None) -> InputError:
    """For an error that reading these rows raised. Halving finds the first at fault, so sound rows cost nothing."""
    start, stop = rows.start, rows.stop
    while stop - start > 1:
        middle = (start + stop) // 2
        start, stop = (start, middle) if _fault_in(read, slice(start, middle)) else (middle, stop)
    error = _fault_in(read, slice(start, stop)) or error
    fault = str(error) if column is None else f"column {column!r} {error}"
    return RowError(start, fault) if stop > start else InputError(fault)


def derived(
    features: Features, block: NDArray[Any], dtypes: Dtypes, first_row: int, is_sparse: bool = False
) -> NDArray[Any]:
    """What the splits read, for a block of numbers and codes."""
    try:
        return features.derived(block, dtypes, is_sparse)
    except InputError as error:

        def derive(rows: slice) -> NDArray[Any]:
            return features.derived(block[rows.start - first_row : rows.stop - first_row], dtypes, is_sparse)

        raise located(error, derive, slice(first_row, first_row + len(block))) from None


def _fault_in(read: Callable[[slice], Any], rows: slice) -> InputError | None:
    try:
        read(rows)
    except InputError as error:
        return error
    return None
