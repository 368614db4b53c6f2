"""The way from a caller's array or dicts to their answer in one native call. For few rows, Python would cost more."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from filbert.engines.cpu.native.library import runtime
from filbert.engines.cpu.native_programs import NativeProgram
from filbert.engines.cpu.plans import PackedPlan, aligned_zeros
from filbert.engines.cpu.schema import Schema

FLOAT32_ROWS, FLOAT64_ROWS, DICTS, WITH_BASE = range(4)
"""The last is added to either of the first two."""
MOST_DICTS = 4096
"""They are all read before any is answered."""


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
    base_width: int
    is_busy: bool = False


class Shortcuts(NamedTuple):
    """One question's. The runtime reads the first two fields."""

    addresses: NDArray[np.int64]
    """Of a Shortcut, or 0, for each form of rows."""
    names: tuple[str, ...]
    programs: dict[int, NativeProgram]
    kept: list[Any]
    """Also those that were replaced, which another thread may still be running."""

    @staticmethod
    def for_columns(names: tuple[str, ...]) -> "Shortcuts":
        return Shortcuts(np.zeros(WITH_BASE + 2, np.int64), names, {}, [])

    def answer(self, X: Any, threshold: NDArray[np.float64] | None) -> Any:
        """None for rows that take the long way."""
        return runtime().answer_at_once(self, X, threshold)

    def offer(self, native: NativeProgram, schema: Schema | None, dtype: np.dtype[Any], base_width: int) -> None:
        """For a schema's dicts, or else matrices of that dtype. It is taken if it serves more rows than the last."""
        form = (
            DICTS if schema else (FLOAT32_ROWS if dtype == np.float32 else FLOAT64_ROWS) + WITH_BASE * (base_width > 0)
        )
        if (known := self.programs.get(form)) is not None and known.most_rows >= native.most_rows:
            return
        scratch = aligned_zeros(native.scratch_bytes)
        shortcut = Shortcut(
            plan=native.address,
            schema=schema.address if schema else 0,
            scratch=scratch.ctypes.data,
            most_rows=min(native.most_rows, MOST_DICTS) if schema else native.most_rows,
            rows_under_gil=native.rows_under_gil,
            n_columns=len(self.names),
            answer_type=native.dtype.num,
            answer_width=native.width,
            base_width=base_width,
        )
        self.kept.append((packed := PackedPlan(shortcut), native, schema, scratch))
        self.programs[form], self.addresses[form] = native, packed.words.ctypes.data
