"""Lays a Program out for a card: a launch for each operation on a forest, and one for each run of other steps."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from filbert.engines.cpu.plans import Address
from filbert.engines.cpu.step_table import BY_ROW, FIRST_INPUT, NeedsNumpyError, Place, Step, StepTable
from filbert.engines.gpu.card_forests import CLASSES, LEAF_NUMBERS, LEAF_VALUES, LaunchTable
from filbert.engines.gpu.card_plans import MOST_INPUTS, CardPlan, CardRuntime, CardStage
from filbert.engines.gpu.cuda import Card
from filbert.engines.gpu.holdings import Buffer
from filbert.engines.gpu.launch_configs import configure_steps
from filbert.engines.gpu.launcher import Launch
from filbert.engines.gpu.structs import STEPS
from filbert.engines.gpu.tables import Tables
from filbert.ir import program as ir
from filbert.ir.operations import C_FUNCTIONS, Lists, Weights, join, look_up, spread, total
from filbert.ir.values import Value
from filbert.model.ensemble import Ensemble

_LONGEST_SUM = 128
"""NumPy halves a longer row again and again, which would take a kernel's thread a stack."""


class CardTable(StepTable):
    """Raises NeedsNumpyError for a Program that the card cannot run. Its engines are the GPU's."""

    def __init__(self, program: ir.Program, engines: Sequence[Any]) -> None:
        self._stages: list[CardStage] = []
        self._answer, self._inputs = program.answer, dict[int, Place]()
        self._sides = {value.operands[2] for value in program.values if value.kind == ir.CLASSES}
        super().__init__(program, engines, False, [], False)

    def plan(self, native: CardRuntime, fewest_host_rows: int = 1) -> CardPlan:
        if max(self._inputs) >= MOST_INPUTS or not self._answer.shape[1]:
            raise NeedsNumpyError("its inputs or its answer")
        stages, answer = [], Place(dtype=self._answer.dtype, width=self._answer.shape[1])
        for is_forest, run in groupby(self._steps, lambda step: step.kind == "kernel"):
            steps = list(run)
            stages += [self._stages[step.number] for step in steps] if is_forest else [_stage_of(native, steps)]
        read = {place for step in self._steps for place in step.places}
        inputs = {number: place if place in read else Place() for number, place in self._inputs.items()}
        return CardPlan(native, stages, inputs, answer, self.row_bytes, fewest_host_rows)

    def _add(self, value: Value) -> Place:
        kind, facts = value.kind, value.attributes
        if value in self._sides:
            return Place()
        is_long = kind == "total" and not facts.get("in_order") and value.operands[0].shape[1] > _LONGEST_SUM
        if is_long or kind in (ir.COUNTERS, "leaders"):
            raise NeedsNumpyError(kind)
        place = super()._add(value)
        if kind == "in_c":
            # On a card, `exp` and `log` as kinds of their own are not the C library's.
            self._steps[-1].kind, self._steps[-1].number = kind, C_FUNCTIONS.index(facts["name"])
        return self._inputs.setdefault(facts["number"], place) if kind == ir.INPUT else place

    def _add_classes(self, value: Value) -> Place:
        """The kernel that scores applies the rule, and writes any labels as they are."""
        (rows, base, sides), facts = value.operands, value.attributes
        engine: Any = self._engines[facts["forest"]]
        rule = engine.class_question(rows.dtype, facts["rule"], facts["labels"]).rule
        out = Place(BY_ROW, np.dtype(np.int64), value.shape[1])
        return self._launch(engine.scorer(rows.dtype).scores, CLASSES, out, rows, base, rule, sides is not None)

    def _add_forest(self, value: Value, engine: Any) -> Place:
        rows, out = value.operands[0], Place(BY_ROW, value.dtype, value.shape[1])
        match value.kind:
            case ir.TOTALS:
                return self._add_all(ir.Program(_totals(value, engine.ensemble)))
            case ir.SCORES:
                return self._launch(engine.scorer(rows.dtype).scores, value.attributes["form"], out, *value.operands)
            case ir.SHAP if engine.ensemble.population is not None:
                raise NeedsNumpyError("a background")
            case ir.SHAP:
                return self._launch(engine.explainer(rows.dtype).shap, 0, out, rows)
        form = LEAF_NUMBERS if value.kind == ir.LEAVES else LEAF_VALUES
        return self._launch(engine.scorer(rows.dtype).each_tree, form, out, rows)

    def _launch(self, table: LaunchTable, form: int, out: Place, rows: Value, base: Any = None, *rest: Any) -> Place:
        if not table.is_native:
            raise NeedsNumpyError("a kernel that only CuPy launches")
        places = out, self._by_row(rows, rows.dtype), Place() if base is None else self._by_row(base, base.dtype)
        self._steps.append(Step("kernel", places, number=len(self._stages)))
        self._stages.append(CardStage(table, places, form, *rest))
        return out

    def _by_row(self, value: Value, dtype: np.dtype[Any], may_be_input: bool = True) -> Place:
        is_labels = value.kind == ir.CLASSES and value is self._answer
        return self._made[value] if is_labels else super()._by_row(value, dtype, may_be_input)

    def _slot(self, place: Place) -> Any:
        """Blocks of threads do not wait for each other, so a slot's bytes must stay with the same rows."""
        return place.space, place.width * place.dtype.itemsize


def _totals(value: Value, ensemble: Ensemble) -> Value:
    """As other operations: each output's start, and then its leaves in the order of the trees."""
    (rows, start), forest, leaves = value.operands, value.attributes["forest"], ensemble.leaves
    if leaves.linear is None:
        found = Value.of(ir.LEAVES, ensemble.n_trees, np.int32, rows, forest=forest)
    else:
        wide = rows if rows.dtype == np.float64 else ensemble.reading.keep_missing(rows.astype(np.float64), rows.dtype)
        found = Value.of(ir.PER_TREE, ensemble.n_trees, np.float64, wide, forest=forest)
    starts = spread(found, weights=Weights([], [], [], ensemble.n_outputs)).astype(value.dtype) + start

    def terms(output: int) -> Iterator[Value]:
        within = output - ensemble.trees.output
        if len(trees := np.flatnonzero((within >= 0) & (within < ensemble.leaf_width))):
            cells = found[:, trees]
            if leaves.linear is None:
                own = (slice(*ensemble.leaf_start[tree : tree + 2]) for tree in trees)
                tables = map(lambda at, k: np.bincount(leaves.number[at], leaves.value[at, k]), own, within[trees])
                cells = look_up(cells, lists=Lists(list(tables)))
            yield cells.astype(value.dtype)

    return join(*(total(join(starts[:, [at]], *terms(at)), in_order=True) for at in range(ensemble.n_outputs)))


def _stage_of(native: CardRuntime, steps: list[Step]) -> CardStage:
    if native.steps is None:
        raise NeedsNumpyError("steps")
    tables = _StepsOnCard(native.card, [word for step in steps for word in step.words()], len(steps))
    input_reads = sum(place.space >= FIRST_INPUT for step in steps for place in step.places)
    return CardStage(
        lambda n_rows: Launch(native.steps, tables, configure_steps(native.card.capacity, n_rows, input_reads))
    )


class _StepsOnCard(Tables):
    """With all the constants and lists that they point to, whose entries take 8 bytes each."""

    def __init__(self, card: Card, words: list[int], count: int) -> None:
        arrays: dict[int, Any] = {int(word): word.target for word in words if isinstance(word, Address)}
        parts = [array.ravel().view(np.int64) for array in arrays.values()]
        self._lists = Buffer.copy_of(card, np.concatenate([*parts, np.zeros(1, np.int64)]))
        moved = dict(zip(arrays, self._lists.address + 8 * np.cumsum([0, *map(len, parts)]), strict=False))
        steps = np.array([moved[word] if isinstance(word, Address) else word for word in words], np.int64)
        super().__init__(card, STEPS, {"first": steps, "count": count})
