"""Tabulates the engine's choice of kernel for every batch that a host may run by itself."""

from collections.abc import Callable

from filbert.engines.cpu.costs import Costs
from filbert.engines.cpu.direct.layout import Direct
from filbert.engines.cpu.native import kernels
from filbert.engines.cpu.native.loading import load_kernel
from filbert.engines.cpu.plans import PackedPlan, carve
from filbert.engines.cpu.program import Program
from filbert.engines.cpu.simd.shapes import BROAD_ROWS
from filbert.engines.protocol import DirectCall

MOST_ROWS = 4096
"""Beside a larger batch, a call into Python costs next to nothing."""
MOST_STAGED_BYTES = 1 << 20
"""For a block's widened rows and linear leaves. Where that is less than a whole block, it limits the batch."""


def plan_direct_call(costs: Costs, staged_row_bytes: int, program_for: Callable[[bool, int], Program]) -> DirectCall:
    """`program_for` gives the answers program, sliced or not, for batches of at most so many rows."""
    staged_rows = max(1, MOST_STAGED_BYTES // max(1, staged_row_bytes))
    is_sliced = costs.short_choices(MOST_ROWS if staged_rows >= BROAD_ROWS else staged_rows)
    most_rows = len(is_sliced) - 1
    by_row = program_for(False, most_rows)
    sliced = program_for(True, most_rows) if any(is_sliced) else None
    by_row_at, sliced_at, scratch_bytes = carve(by_row.scratch_bytes, sliced.scratch_bytes if sliced else 0)
    callee = by_row.as_callee(by_row_at)
    plan = PackedPlan(Direct(callee, sliced.as_callee(sliced_at) if sliced else callee, most_rows, is_sliced))
    address = load_kernel(kernels.DIRECT).address
    return DirectCall(address, plan.words.ctypes.data, scratch_bytes, most_rows, owner=(plan, by_row, sliced))
