"""How leaf values lie in a plan."""

from typing import NamedTuple

from filbert.engines.cpu.plans import Bytes, Int32s

GROUP = 12
"""So many trees are walked together, and their leaves then added."""


class LeafValues(NamedTuple):
    width: int
    """Padded with zeros."""
    in_float32: bool
    values: Bytes
    """(entries, width) floats or doubles."""
    entry: Int32s
    """Each leaf's, from a width of SUM_LANES on: those that vote for one class share one. Else it is the leaf."""
