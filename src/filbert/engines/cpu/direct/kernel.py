"""The function behind a `DirectCall`."""

from typing import Any

from filbert.engines.cpu.direct.layout import Direct
from filbert.engines.cpu.simd.blocks import at_address, call
from filbert.engines.cpu.simd.jit import as_int
from filbert.engines.cpu.simd.memory import open_plan


def direct_kernel(words: Any, scratch: Any, rows: Any, n_rows: int, out: Any) -> int:
    plan, nothing = open_plan(Direct, words), at_address(0)
    if not 0 <= n_rows <= plan.most_rows:
        return -1
    answers = plan.sliced if plan.is_sliced[n_rows] else plan.by_row
    return call(answers, scratch, rows, n_rows, as_int(0), nothing, out, nothing)
