"""One Program on one set of engines: in the native runtime where that can run it, and otherwise by NumPy."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from filbert.engines.interpreter import interpret
from filbert.engines.placement import like
from filbert.engines.protocol import Array, Engine
from filbert.ir import program as ir
from filbert.model.counters import Counters
from filbert.model.ensemble import Doubles
from filbert.process.first_use import prepared_property

if TYPE_CHECKING:
    from filbert.engines.cpu.native_programs import NativePrograms
    from filbert.engines.gpu.card_programs import CardProgram


class Execution:
    """So many `few_rows` go to the exact Program at once, which for them costs less than the bounds do."""

    def __init__(self, program: ir.Program, engines: Sequence[Engine], few_rows: int, has_library: bool) -> None:
        self.program, self._engines, self._few_rows = program, engines, few_rows
        self._count: Callable[[Counters, Doubles], Doubles] = lambda counters, rows: counters.derive(rows, None)
        self.natives: NativePrograms | None = None
        if has_library:
            from filbert.engines.cpu.counters.plan import derive
            from filbert.engines.cpu.native_programs import native_programs

            self._count, self.natives = derive, native_programs(program, engines, few_rows)
        if not all(getattr(engine, "runtime", None) for engine in engines):
            self.on_card = None

    @prepared_property
    def on_card(self) -> "CardProgram | None":
        """Made only when needed, since under `auto` small batches stay on the CPU."""
        from filbert.engines.gpu.card_programs import card_program

        return card_program(self.program, self._engines)

    def run(self, inputs: Sequence[Array]) -> Array:
        """Raises what a guard raises."""
        n_rows, is_on_host = len(inputs[0]), isinstance(inputs[0], np.ndarray)
        answered = self.natives.run(inputs) if self.natives and is_on_host else None
        if answered is None and self.on_card:
            answered = self.on_card.run(inputs)
        if answered is None:
            answered = self._interpret(self.program.exact if 0 < n_rows <= self._few_rows else self.program, inputs)
        answer, doubts = answered
        if len(doubts):
            beside = like(self._engines[0], answer, doubts)
            doubtful = [rows[doubts if isinstance(rows, np.ndarray) else beside] for rows in inputs]
            answer[beside] = self._interpret(self.program.exact, doubtful)[0]
        return answer

    def _interpret(self, program: ir.Program, inputs: Sequence[Array]) -> tuple[Array, Any]:
        return interpret(program, inputs, self._engines, self._count)
