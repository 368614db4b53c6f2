"""Reads lists of Python's own numbers. It is called with the GIL held, so nothing changes under it."""

from typing import Any

import numpy as np

from filbert.engines.cpu.gathering.layout import Interpreter
from filbert.engines.cpu.simd.blocks import at_address, call_address
from filbert.engines.cpu.simd.jit import inline
from filbert.engines.cpu.simd.memory import local_integers, open_plan, pointer_to, prefetch

_EXACT_IN_FLOAT32 = 1 << 24
_AHEAD_BYTES = 2048


@inline
def _body(python: Interpreter, address: int) -> Any:
    return pointer_to(np.int64, at_address(address)) + python.header_words


@inline
def _is_sequence(python: Interpreter, body: Any, length: int) -> bool:
    return bool((body[-1] == python.list_type or body[-1] == python.tuple_type) and body[0] == length)


@inline
def _items(python: Interpreter, body: Any) -> Any:
    if body[-1] == python.list_type:
        return pointer_to(np.int64, at_address(body[1]))
    return body + (python.tuple_words - python.header_words)


def lists_kernel(words: Any, source: int, n_rows: int, width: int, matrix: Any) -> int:
    """Whether it has filled the float64 matrix. It declines whatever could be read otherwise in NumPy's own dtype."""
    python, out, overflow = open_plan(Interpreter, words), pointer_to(np.float64, matrix), local_integers(1)
    if not _is_sequence(python, _body(python, source), n_rows):
        return 0
    rows, has_floats, has_large_integers = _items(python, _body(python, source)), False, False
    overflow[0] = 0
    for row in range(n_rows):
        if not _is_sequence(python, _body(python, rows[row]), width):
            return 0
        cells = _items(python, _body(python, rows[row]))
        for place in range(width):
            cell = _body(python, cells[place])
            # Numbers that were made in turn mostly lie in turn.
            prefetch(at_address(cells[place] + _AHEAD_BYTES))
            if cell[-1] == python.float_type:
                value, has_floats = pointer_to(np.float64, cell)[0], True
            elif cell[-1] == python.int_type:
                value = np.float64(call_address(python.read_int, (cells[place], overflow)))
                has_large_integers |= bool(abs(value) > _EXACT_IN_FLOAT32)
                if overflow[0]:
                    return 0
            elif cells[place] == python.none:
                value = np.nan
            else:
                return 0
            out[row * width + place] = value
    return 1 if has_floats or not has_large_integers else 0
