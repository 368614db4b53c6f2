"""Says which column and which row a fault is in."""

from collections.abc import Callable
from typing import Any

from filbert.errors import InputError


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


def _fault_in(read: Callable[[slice], Any], rows: slice) -> InputError | None:
    try:
        read(rows)
    except InputError as error:
        return error
    return None
