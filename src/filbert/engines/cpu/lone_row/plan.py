"""Binds a program to the built-in function that answers a lone row."""

import ctypes
from functools import cache
from typing import Any

import numpy as np

from filbert.engines.cpu.lone_row.layout import SCRATCH_AT, LoneRow
from filbert.engines.cpu.native import kernels
from filbert.engines.cpu.native.loading import load_kernel, new_function, python_address
from filbert.engines.cpu.plans import PackedPlan, aligned_zeros
from filbert.engines.cpu.program import Program
from filbert.engines.protocol import RowCall

_METH_O = 0x8


def row_call(program: Program, form: int, row: Any, answer: Any, releases_gil: bool) -> RowCall:
    """`row` and `answer` are arrays like those that it is to take and give."""
    scratch, arguments = aligned_zeros(SCRATCH_AT + program.scratch_bytes), (answer.shape, answer.dtype)
    plan = PackedPlan(
        LoneRow(
            callee=program.as_callee(SCRATCH_AT),
            form=form,
            scratch=scratch.ctypes.data,
            releases_gil=releases_gil,
            array_type=id(np.ndarray),
            n_features=row.shape[1],
            type_character=ord(row.dtype.char),
            empty=id(empty := np.empty),
            empty_arguments=id(arguments),
            none=id(None),
            call_object=python_address("PyObject_Call"),
            add_reference=python_address("Py_IncRef"),
            drop_reference=python_address("Py_DecRef"),
            save_thread=python_address("PyEval_SaveThread"),
            restore_thread=python_address("PyEval_RestoreThread"),
        )
    )
    definition = _method_definition(load_kernel(kernels.LONE_ROW).address)
    # A function keeps alive whatever is given as its module.
    return new_function(definition, plan.words, (plan, program, scratch, empty, arguments))


@cache
def _method_definition(function: int) -> int:
    """A PyMethodDef. It is never freed, since functions read it even as the interpreter exits."""
    name = ctypes.create_string_buffer(b"answer_row")
    fields = (ctypes.c_int64 * 4)(ctypes.addressof(name), function, _METH_O, 0)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((name, fields)))
    return ctypes.addressof(fields)
