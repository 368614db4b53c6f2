"""The way from a caller's array or dicts to their answer in one native call. For few rows, Python would cost more."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from filbert.engines.cpu.native.library import runtime
from filbert.engines.cpu.native_programs import NativeProgram
from filbert.engines.cpu.plans import PackedPlan, aligned_zeros
from filbert.engines.cpu.schema import Schema

FLOAT32_ROWS, FLOAT64_ROWS, DICTS = range(3)


class Shortcut(NamedTuple):
    """As in `runtime/answers.c`."""

    plan: int
    schema: int
    scratch: int
    most_rows: int
    rows_under_gil: int
    n_columns: int
    answer_type: int
    answer_width: int
    is_busy: bool = False


class Shortcuts:
    """One question's, for each form of rows. `answer` gives None for rows that take the long way."""

    def __init__(self, names: tuple[str, ...]) -> None:
        self._addresses, self._n_columns = np.zeros(3, np.int64), len(names)
        self._programs: dict[int, NativeProgram] = {}
        self._kept: list[Any] = []
        """Also those that were replaced, which another thread may still be running."""
        self.answer = partial(runtime().answer_at_once, self._addresses, names, self._kept)

    def offer(self, native: NativeProgram, schema: Schema | None, dtype: np.dtype[Any]) -> None:
        """For a schema's dicts, or else matrices of that dtype. It is taken if it serves more rows than the last."""
        form = DICTS if schema else FLOAT32_ROWS if dtype == np.float32 else FLOAT64_ROWS
        if (known := self._programs.get(form)) is not None and known.most_rows >= native.most_rows:
            return
        scratch = aligned_zeros(native.scratch_bytes)
        shortcut = Shortcut(
            plan=native.address,
            schema=schema.address if schema else 0,
            scratch=scratch.ctypes.data,
            most_rows=native.most_rows,
            rows_under_gil=native.rows_under_gil,
            n_columns=self._n_columns,
            answer_type=native.dtype.num,
            answer_width=native.width,
        )
        self._kept.append((packed := PackedPlan(shortcut), native, schema, scratch))
        self._programs[form], self._addresses[form] = native, packed.words.ctypes.data
