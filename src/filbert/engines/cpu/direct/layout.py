"""The plan of a direct call."""

from typing import NamedTuple

from filbert.engines.cpu.plans import Bytes, Callee


class Direct(NamedTuple):
    by_row: Callee
    sliced: Callee
    most_rows: int
    is_sliced: Bytes
    """By the number of rows."""
