"""A Program in the native runtime: its table of steps, its scratch, and the threads that share a batch."""

import sys
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from filbert.engines.cpu.costs import Costs
from filbert.engines.cpu.engine import CpuEngine
from filbert.engines.cpu.native.library import runtime
from filbert.engines.cpu.plans import PackedPlan, aligned_zeros, carve
from filbert.engines.cpu.step_table import NeedsNumpyError, Refusal, StepTable
from filbert.ir import program as ir
from filbert.process.first_use import Prepared
from filbert.process.threads import share

_EXACT_BLOCK_ROWS = 16
_ALIGNED, _READABLE = 0x100, 0x101
"""NumPy's flags for an aligned array, and one that is also C-contiguous."""
_NO_ROWS = np.empty(0, np.intp)


class Plan(NamedTuple):
    """As in `runtime/program.h`."""

    n_steps: int
    steps: int
    n_inputs: int
    block_rows: int
    out_row_bytes: int
    doubts_at: int
    values_at: int
    exact: int = 0
    exact_at: int = 0
    few_rows: int = 0


class NativeProgram:
    """Raises NeedsNumpyError for a Program that it cannot run. So many `few_rows` go to the exact Program at once."""

    def __init__(
        self,
        program: ir.Program,
        engines: Sequence[CpuEngine],
        slices: bool,
        few_rows: int,
        limits: tuple[int, int],
        is_alone: bool = False,
    ) -> None:
        self.most_rows, self.rows_under_gil = limits
        """The most that are worth one call on one thread, and the most that are not worth releasing the GIL for."""
        self.dtype, self.width = program.answer.dtype, program.answer.shape[1]
        self._read_in_place: set[int] = set()
        self._spare_scratch: list[NDArray[np.uint8]] = []
        self.refusals: list[Refusal] = []
        plan, self.scratch_bytes = self._planned(StepTable(program, engines, slices, self.refusals, is_alone), program)
        if program.has_doubts or few_rows:
            with nullcontext() if is_alone else suppress(NeedsNumpyError):
                table = StepTable(program.exact, engines, False, self.refusals, is_alone)
                exact, exact_bytes = self._planned(table, program, _EXACT_BLOCK_ROWS)
                plan = plan._replace(exact=PackedPlan(exact).address, exact_at=self.scratch_bytes, few_rows=few_rows)
                self.scratch_bytes += exact_bytes
        self._leaves_doubts, self.address = program.has_doubts and not plan.exact, PackedPlan(plan).address

    def run(
        self, inputs: Sequence[NDArray[Any]], block_rows: int, n_threads: int, rows_per_call: int
    ) -> tuple[NDArray[Any], NDArray[Any]] | None:
        """The answer and the rows that it leaves in doubt; or None if a cell is refused."""
        matrices, n_rows = tuple(inputs), len(inputs[0])
        out, doubts = (
            np.empty((n_rows, self.width), self.dtype),
            np.zeros(n_rows, bool) if self._leaves_doubts else None,
        )
        for number, rows in enumerate(inputs):
            if (flags := rows.flags.num) & _READABLE != _READABLE and (
                number in self._read_in_place or ~flags & _ALIGNED
            ):
                matrices = (*matrices[:number], rows.copy(), *matrices[number + 1 :])
        declined: list[bool] = []
        if n_threads == 1 and n_rows <= rows_per_call:
            self._run(declined, matrices, out, doubts, None, block_rows)
        else:
            for part in (slice(start, start + rows_per_call) for start in range(0, n_rows, rows_per_call)):
                arguments = tuple(rows[part] for rows in matrices), out[part], None if doubts is None else doubts[part]
                if not declined:
                    share(partial(self._run, declined, *arguments, np.zeros(1, np.int64), block_rows), n_threads)
        return None if declined else (out, _NO_ROWS if doubts is None else doubts.nonzero()[0])

    def _run(self, declined: list[bool], *arguments: Any) -> None:
        try:
            scratch = self._spare_scratch.pop()
        except IndexError:
            scratch = aligned_zeros(self.scratch_bytes)
        if runtime().run_plan(self.address, scratch, *arguments):
            declined.append(True)
        self._spare_scratch.append(scratch)

    def _planned(self, table: StepTable, program: ir.Program, most_rows: int | None = None) -> tuple[Plan, int]:
        self._read_in_place |= table.read_in_place
        block_rows = min(table.block_rows, most_rows or table.block_rows)
        _, doubts_at, values_at, size = carve(table.kernel_bytes, block_rows, block_rows * table.row_bytes)
        n_inputs = 1 + max(value.attributes["number"] for value in program.values if value.kind == ir.INPUT)
        row_bytes = self.width * self.dtype.itemsize
        return Plan(table.n_steps, table.address, n_inputs, block_rows, row_bytes, doubts_at, values_at), size


class NativePrograms:
    """One Program, with and without the bit-sliced kernels, which take long to pack. It takes up to `limit` rows."""

    def __init__(self, program: ir.Program, engines: Sequence[CpuEngine], few_rows: int, limit: int) -> None:
        scored, explained, cells = list[Costs](), list[Costs](), 0
        for value in program.values:
            if "forest" in value.attributes:
                (explained if value.kind == ir.SHAP else scored).append(engines[value.attributes["forest"]].costs)
            elif value.kind != ir.INPUT:
                cells += value.shape[1]
        self._costs = costs = Costs.together(scored, explained, cells)

        def made(slices: bool) -> NativeProgram | None:
            with suppress(NeedsNumpyError):
                limits = min(limit, costs.most_short_rows(slices)), costs.rows_under_gil
                return NativeProgram(program, engines, slices, few_rows, limits)
            return None

        self._made, self._limit = Prepared(made), limit
        self.alone = partial(NativeProgram, program, engines, costs.ever_slices, few_rows, (0, 0), is_alone=True)
        """Makes one for any rows that leaves nothing to NumPy, as an exported model's must."""

    def for_rows(self, n_rows: int) -> NativeProgram | None:
        return self._made[self._costs.choose(n_rows)[0]] if n_rows <= self._limit else None

    def for_any_rows(self) -> NativeProgram | None:
        return self._made[self._costs.ever_slices]

    def run(self, inputs: Sequence[NDArray[Any]]) -> tuple[NDArray[Any], NDArray[Any]] | None:
        slices, (n_threads, rows_per_call, block_rows) = self._costs.choose(n_rows := len(inputs[0]))
        native = self._made[slices] if n_rows <= self._limit else None
        return None if native is None else native.run(inputs, block_rows, n_threads, rows_per_call)


def native_programs(program: ir.Program, engines: Sequence[Any], few_rows: int) -> NativePrograms | None:
    """None unless it asks a forest, and each engine is the CPU's, or leaves small batches to that."""
    asked = [value for value in program.values if "forest" in value.attributes]
    if not (asked and all(hasattr(engine, "on_cpu") for engine in engines)):
        return None
    explains, hosts, limit = any(value.kind == ir.SHAP for value in asked), list(engines), sys.maxsize
    for value in asked:
        number = value.attributes["forest"]
        hosts[number], most_rows = engines[number].on_cpu(value.operands[0].dtype, explains)
        limit = min(limit, most_rows)
    return NativePrograms(program, hosts, few_rows, limit) if limit else None
