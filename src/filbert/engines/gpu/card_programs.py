"""A whole Program on a card, so that rows which start there never visit the host."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.engines.cpu.step_table import NeedsNumpyError
from filbert.engines.gpu.card_plans import ANSWERED, CardPlan
from filbert.engines.gpu.card_table import CardTable
from filbert.engines.gpu.cuda import FAILURES
from filbert.engines.gpu.last_bits import safe_from_last_bits
from filbert.engines.gpu.launcher import launchers_of
from filbert.engines.protocol import Array
from filbert.ir import program as ir
from filbert.ir.values import Value

_WRITTEN = tuple(map(np.dtype, ("float32", "float64", "int32", "int64")))
_FEW_ROWS = 64
"""Among more, one is too often doubtful, and then a shortcut's work is done again."""


class CardProgram:
    """Raises NeedsNumpyError if any of its operations needs the host. Each engine is a GPU's, and has its runtime."""

    def __init__(self, program: ir.Program, engines: Sequence[Any]) -> None:
        self._dtype, self._n_threads = program.answer.dtype, engines[0].threads
        program = ir.Program(_as_written(safe_from_last_bits(program), engines))
        table, asked = CardTable(program, engines), [value for value in program.values if "forest" in value.attributes]
        explains = any(value.kind == ir.SHAP for value in asked)
        limits = (
            engines[each.attributes["forest"]].transfer_threshold(each.operands[0].dtype, explains) for each in asked
        )
        self.plan: CardPlan = engines[0].on_card(table.plan, engines[0].runtime, 1 + min(limits, default=0))
        most_rows = min(_FEW_ROWS, self.plan.most_rows) if _has_doubt(program) else self.plan.most_rows
        self.most_at_once = most_rows if self.plan.dtype == self._dtype else 0

    def run(self, inputs: Sequence[Array]) -> tuple[Array, NDArray[Any]] | None:
        """The answer, and the rows that are doubtful or refused; or None if the runtime declines."""
        answered = self.plan.run(inputs, self._n_threads)
        if answered is None or self.plan.dtype == self._dtype:
            return answered
        return answered[0].astype(self._dtype), answered[1]


def card_program(program: ir.Program, engines: Sequence[Any]) -> CardProgram | None:
    """A calibrator can leave most float32 rows in doubt, so a Program with doubts gives way to its exact twin."""
    for each in (program.exact, program) if _has_doubt(program) else (program,):
        with suppress(NeedsNumpyError):
            return CardProgram(each, engines)
    return None


def _has_doubt(program: ir.Program) -> bool:
    """Besides those of a forest's classes, which its kernel settles."""
    return any(value.kind == "doubt" for value in program.values)


def _as_written(answer: Value, engines: Sequence[Any]) -> Value:
    """Classes in another dtype are labels, which saves a launch. Steps write other narrow labels as doubles."""
    if answer.kind == "cast" and (classes := answer.operands[0]).kind == ir.CLASSES:
        n_classes = max(2, engines[classes.attributes["forest"]].ensemble.n_outputs)
        labels = np.tile(np.arange(n_classes), (answer.shape[1], 1)).astype(answer.dtype)
        if classes.attributes["labels"] is None:
            return replace(classes, empty=answer.empty, attributes={**classes.attributes, "labels": labels})
    return answer if answer.kind == ir.CLASSES or answer.dtype in _WRITTEN else answer.astype(np.float64)


class CardShortcuts:
    """One question's way from a caller's matrix to its answer in one native call. For few rows, Python costs more."""

    def __init__(self, engine: Any, n_columns: int, n_readers: int) -> None:
        self._card, self._borrow = engine.card, launchers_of(engine.card).borrow
        self._n_columns, self._n_readers = n_columns, n_readers
        self.programs: dict[np.dtype[Any], CardProgram] = {}
        """By the dtype of the rows."""

    def answer(self, X: Any, threshold: NDArray[np.float64] | None) -> Array | None:
        """None for rows that take the long way, as a batch does that has a doubtful or refused one."""
        card, is_on_host = self._card, type(X) is np.ndarray
        is_ready = X.flags.c_contiguous if is_on_host else card.is_ready(X) and card.is_current()
        if not is_ready or (program := self.programs.get(X.dtype)) is None or len(shape := X.shape) != 2:
            return None
        (n_rows, n_columns), plan = shape, program.plan
        if n_columns != self._n_columns or not 0 < n_rows <= program.most_at_once:
            return None
        if is_on_host and not plan.fewest_host_rows <= n_rows <= plan.most_host_rows:
            return None
        inputs = (X if is_on_host else X.data.ptr,) * self._n_readers + (threshold,)
        try:
            out = (np.empty if is_on_host else card.empty)((n_rows, plan.width), plan.dtype)
            return out if self._borrow(plan.launch, inputs, n_rows, out) == ANSWERED else None
        except FAILURES:
            return None
