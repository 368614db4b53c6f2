"""A built-in function of one argument, which checks that it is a row, makes the answer's array and fills it.

It reads the fields of an array and of its dtype where the ABIs of NumPy 1 and 2 both put them.
"""

from typing import Any

import numpy as np

from filbert.engines.cpu.lone_row.layout import LoneRow
from filbert.engines.cpu.simd.blocks import at_address, call, call_address
from filbert.engines.cpu.simd.jit import as_int, inline
from filbert.engines.cpu.simd.memory import fetch_add, open_plan, pointer_to

_HEADER = object.__basicsize__ // 8
_TYPE, _DATA, _N_DIMENSIONS, _SHAPE, _DTYPE, _FLAGS = (_HEADER + word for word in (-1, 0, 1, 2, 5, 6))
_TYPE_CHARACTER, _BYTE_ORDER, _NATIVE = 8 * _HEADER + 9, 8 * _HEADER + 10, ord("=")
_READABLE = 0x101
"""NumPy's flags for a C-contiguous array and an aligned one."""


@inline
def _data_of(array: Any) -> Any:
    return at_address(pointer_to(np.int64, array)[_DATA])


@inline
def _is_row(plan: LoneRow, given: Any) -> bool:
    words, halves = pointer_to(np.int64, given), pointer_to(np.int32, given)
    if words[_TYPE] != plan.array_type or halves[2 * _N_DIMENSIONS] != 2 or halves[2 * _FLAGS] & _READABLE != _READABLE:
        return False
    shape, dtype = pointer_to(np.int64, at_address(words[_SHAPE])), at_address(words[_DTYPE])
    is_float = dtype[_TYPE_CHARACTER] == plan.type_character and dtype[_BYTE_ORDER] == _NATIVE
    return is_float and shape[0] == 1 and shape[1] == plan.n_features


@inline
def _fill(plan: LoneRow, row: Any, out: Any) -> bool:
    scratch, nothing, is_done = at_address(plan.scratch), at_address(0), False
    if fetch_add(pointer_to(np.int64, scratch), 1) == 0:
        thread = call_address(plan.save_thread, (nothing,)) if plan.releases_gil else 0
        is_done = call(plan.callee, scratch, row, as_int(1), plan.form, nothing, out, nothing) == 0
        if plan.releases_gil:
            call_address(plan.restore_thread, (thread,))
    fetch_add(pointer_to(np.int64, scratch), -1)
    return is_done


def lone_row_kernel(plan_array: Any, given: Any) -> int:
    """The answer; or None for anything but such a row, for a near tie, and while another thread has the scratch."""
    plan = open_plan(LoneRow, _data_of(plan_array))
    if _is_row(plan, given):
        out = call_address(plan.call_object, (plan.empty, plan.empty_arguments, as_int(0)))
        if out == 0 or _fill(plan, _data_of(given), _data_of(at_address(out))):
            return out
        call_address(plan.drop_reference, (out,))
    call_address(plan.add_reference, (plan.none,))
    return plan.none
