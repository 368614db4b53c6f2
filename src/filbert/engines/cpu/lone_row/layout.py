"""The plan of a lone row's call. Python's objects and functions are given by their addresses."""

from typing import NamedTuple

from filbert.engines.cpu.program import Callee

SCRATCH_AT = 64
"""Before the callee's scratch lies a count of the calls that want it."""


class LoneRow(NamedTuple):
    callee: Callee
    form: int
    scratch: int
    releases_gil: bool
    array_type: int
    n_features: int
    type_character: int
    empty: int
    empty_arguments: int
    none: int
    call_object: int
    add_reference: int
    drop_reference: int
    save_thread: int
    restore_thread: int
