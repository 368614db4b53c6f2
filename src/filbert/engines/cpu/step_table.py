"""Lays a Program out as the table of steps that the runtime takes. `runtime/steps.h` says what each field means."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from filbert.engines.cpu.bound_kernel import BoundKernel as BoundKernel
from filbert.engines.cpu.counters.layout import BY_COLUMN as COUNTERS_BY_COLUMN
from filbert.engines.cpu.counters.plan import counters_kernel
from filbert.engines.cpu.engine import CpuEngine
from filbert.engines.cpu.libm import in_libm, is_as_good
from filbert.engines.cpu.linear.layout import PER_TREE as EACH_TREE
from filbert.engines.cpu.plans import CACHE_LINE, Callee, PackedPlan, address_of, round_up
from filbert.engines.cpu.response.layout import LEAVES
from filbert.engines.cpu.shap.layout import VALUES as SHAP_VALUES
from filbert.engines.cpu.simd.shapes import BROAD_ROWS
from filbert.engines.protocol import MARGIN
from filbert.ir import program as ir
from filbert.ir.operations import C_FUNCTIONS, doubt
from filbert.ir.values import Value

KINDS = (
    *("copy", "kernel", "of_leaves", "totals", "search", "look_up", "pick", "spread", "total", "largest"),
    *("first_largest", "leaders", "ranking", "strongest", "guard", "doubt", "select", "add", "subtract", "multiply"),
    *("divide", "minimum", "maximum", "fmax"),
    *("logaddexp", "bitwise_and", "bitwise_or", "less", "less_equal", "greater", "greater_equal", "equal", "not_equal"),
    *("positive", "invert", "negative", "absolute", "sqrt", "floor", "ceil", "trunc", "rint", "sign", "signbit"),
    *("isnan", "isinf", "isfinite", "exp", "expm1", "log", "log1p", "floor_divide", "remainder", "in_c"),
)
INEXACT = ("logaddexp", "exp", "expm1", "log", "log1p")
"""The C library's last bits differ from NumPy's."""
NOWHERE, CONSTANT, BY_COLUMN, BY_ROW, ANSWER, FIRST_INPUT = range(6)
_TYPES = {np.dtype(name): code for code, name in enumerate(("float64", "float32", "int32", "int64", "float16"))}
_DOUBLES, _LEAVES = np.dtype(np.float64), np.dtype(np.int32)
MOST_VALUE_BYTES = 1 << 24
"""Of a block's values. Wide rows make shorter blocks."""
_MOST_RANKED = 256
"""The runtime ranks by insertion. For more, NumPy's sort is faster."""


class NeedsNumpyError(Exception):
    """The Program has an operation that only NumPy does."""


@dataclass(eq=False)
class Place:
    space: int = NOWHERE
    dtype: np.dtype[Any] = _DOUBLES
    width: int = 0
    at: int = 0

    def words(self) -> tuple[int, ...]:
        return self.space, _TYPES[self.dtype], self.width, self.at


@dataclass
class Step:
    kind: str
    places: Sequence[Place]
    """Its result's, and then its operands'."""
    precision: int = 0
    number: int = 0
    tables: Sequence[int] = field(default_factory=tuple)
    """The addresses of its starts, places, numbers and kernel."""

    def words(self) -> list[int]:
        places = [*self.places, *[Place()] * (4 - len(self.places))]
        located = (word for each in places for word in each.words())
        return [KINDS.index(self.kind), self.precision, *located, self.number, *(*self.tables, 0, 0, 0, 0)[:4]]


Refusal = tuple[Value, int]
"""A guard, and one of its columns."""


class KernelCall(NamedTuple):
    by_row: Callee
    sliced: Callee
    is_sliced: int
    form: int
    adds_to_zeros: bool


class StepTable:
    """With `slices`, each block goes to whichever kernel suits its size. Otherwise the bit-sliced one is not packed.

    It adds each column of each guard to `refusals`, by whose places the runtime says why it declines. One that
    `is_alone` has no NumPy to leave anything to.
    """

    def __init__(
        self, program: ir.Program, engines: Sequence[CpuEngine], slices: bool, refusals: list[Refusal], is_alone: bool
    ) -> None:
        self._engines, self._slices, self._refusals, self._is_alone = engines, slices, refusals, is_alone
        self._wants_numpys_bits = program.is_exact and not is_alone
        self._steps: list[Step] = []
        self._made: dict[Value, Place] = {}
        self._copies: dict[tuple[Place, int, np.dtype[Any]], Place] = {}
        self._scratch_at: dict[BoundKernel, int] = {}
        self.kernel_bytes = 0
        self.read_in_place: set[int] = set()
        """The inputs that must be contiguous."""
        self._add_all(program)
        answer = self._by_row(program.answer, program.answer.dtype, may_be_input=False)
        answer.space = ANSWER
        self.row_bytes = self._allocate()
        self.block_rows = max(1, min(BROAD_ROWS, MOST_VALUE_BYTES // max(1, self.row_bytes)))
        self.n_steps, self.address = len(self._steps), address_of([step.words() for step in self._steps], np.int64)

    def _add_all(self, program: ir.Program) -> Place:
        for value in program.values:
            if value not in self._made:
                self._made[value] = self._add(value)
        return self._made[program.answer]

    def _add(self, value: Value) -> Place:
        kind, facts, (first, *_) = value.kind, value.attributes, value.operands or (None,)
        match kind:
            case ir.INPUT:
                return Place(FIRST_INPUT + facts["number"], value.dtype, value.shape[1])
            case ir.CLASSES:
                return self._add_classes(value)
            case ir.SCORES | ir.TOTALS | ir.SHAP | ir.LEAVES | ir.PER_TREE:
                return self._add_forest(value, self._engines[facts["forest"]])
            case ir.COUNTERS:
                kernel = counters_kernel(facts["counters"], first.shape[1])
                return self._call(lambda _: kernel, None, COUNTERS_BY_COLUMN, value, self._by_column(first))
            case "columns":
                chosen = address_of(np.arange(first.shape[1])[facts["places"]], np.int64)
                return self._copy(self._made[first], Place(BY_COLUMN, width=value.shape[1]), value.shape[1], 0, chosen)
            case "join":
                joined, start = Place(BY_COLUMN, width=value.shape[1]), 0
                for part in value.operands:
                    self._copy(self._made[part], joined, part.shape[1], start)
                    start += part.shape[1]
                return joined
            case "pick" | "leaders" if first.dtype.kind == self._made[first].dtype.kind == "f":
                out = Place(BY_COLUMN, width=value.shape[1])
                self._steps.append(Step(kind, [out, self._made[first], *map(self._by_column, value.operands[1:])]))
                return out
            case "guard" | "doubt":
                places = [Place(), self._by_column(value.operands[1])]
                self._steps.append(Step(kind, places, number=len(self._refusals)))
                self._refusals += [(value, column) for column in range(places[1].width) if kind == "guard"]
                return self._made[first]
            case "cast" if np.can_cast(first.dtype, value.dtype) or (first.dtype.kind == value.dtype.kind == "i"):
                return self._made[first]
            case "cast":
                kind = "positive" if value.dtype.kind == "f" else "trunc"
            case "in_c" if facts["name"] in KINDS:
                kind = facts["name"]
            case "strongest" if facts["count"] <= _MOST_RANKED or self._is_alone:
                out, others = Place(BY_COLUMN, width=value.shape[1]), map(self._by_column, value.operands[1:])
                self._steps.append(Step(kind, [out, self._made[first], *others], number=facts["width"]))
                return out
            case "in_numpy" | "power" if self._is_alone:
                if not is_as_good(function := facts.get("function", np.power), value.dtype):
                    raise NeedsNumpyError(f"np.{function.__name__} of {value.dtype}")
                return self._add_all(ir.Program(in_libm(function, value.dtype, *value.operands)))
            case "ranking" | "strongest" if value.shape[1] > _MOST_RANKED and not self._is_alone:
                raise NeedsNumpyError(kind)
            case "look_up" if value.dtype.kind in "iu" and (np.abs(facts["lists"].cells * 1.0) >= 2**53).any():
                raise NeedsNumpyError("labels that a double cannot hold")
            case _ if kind not in KINDS or (self._wants_numpys_bits and kind in INEXACT):
                raise NeedsNumpyError(kind)
        out, step = Place(BY_COLUMN, width=value.shape[1]), Step(kind, [], _precision(value.dtype))
        # A constant is first rounded to the dtype that NumPy would compute in.
        dtype = np.result_type(*(each.empty if isinstance(each, Value) else each for each in value.operands))
        step.places = [out, *(self._by_column(operand, dtype) for operand in value.operands)]
        step.number = facts.get("side") == "right" or facts.get("in_order", False)
        step.number = C_FUNCTIONS.index(facts["name"]) if kind == "in_c" else step.number
        if (lists := facts.get("lists")) is not None:
            step.tables = address_of(lists.starts, np.int64), 0, address_of(lists.cells, np.float64)
        if (weights := facts.get("weights")) is not None:
            tables = (weights.starts, np.int64), (weights.source, np.int64), (weights.weight, np.float64)
            step.tables = [address_of(*table) for table in tables]
        self._steps.append(step)
        return out

    def _add_classes(self, value: Value) -> Place:
        """As the forest's margins, and then the operations of its rule."""
        (rows, base, sides), facts = value.operands, value.attributes
        if facts["labels"] is not None:
            raise NeedsNumpyError("labels")
        rule = facts["rule"] if sides is None else replace(facts["rule"], low=sides[:, :1], high=sides[:, 1:])
        given, width = (rows,) if base is None else (rows, base), self._engines[facts["forest"]].ensemble.n_outputs
        margins = Value.of(ir.SCORES, width, rows.dtype, *given, forest=facts["forest"], form=MARGIN)
        return self._add_all(ir.Program(doubt(*rule.decide(margins, rows, base))))

    def _add_forest(self, value: Value, engine: CpuEngine) -> Place:
        given, *others = value.operands
        ensemble, dtype, facts = engine.ensemble, given.dtype, value.attributes
        is_linear = ensemble.leaves.linear is not None
        if is_linear and value.kind == ir.PER_TREE:
            raise NeedsNumpyError("linear leaves")
        if is_linear and value.kind == ir.TOTALS and dtype != _DOUBLES:
            wide = ensemble.reading.keep_missing(given.astype(_DOUBLES), dtype)
            return self._add_all(ir.Program(replace(value, operands=(wide, *others))))
        rows = self._by_row(given, dtype)
        if value.kind == ir.SHAP:
            return self._call(lambda _: engine.explainer(dtype), None, SHAP_VALUES, value, rows)
        base = self._by_row(others[0], _DOUBLES) if others and value.kind != ir.TOTALS else Place()

        def scorer(sliced: bool) -> BoundKernel:
            return engine.scorer(dtype, sliced)

        if value.kind == ir.SCORES and not is_linear:
            return self._call(scorer, engine, facts["form"], value, rows, base)
        leaves = self._call(scorer, engine, LEAVES, Value.of(ir.LEAVES, ensemble.n_trees, _LEAVES), rows)
        if value.kind == ir.SCORES:
            return self._call(lambda _: engine.linear(dtype), None, facts["form"], value, rows, base, leaves)
        if value.kind != ir.TOTALS:
            is_number, out = value.kind == ir.LEAVES, Place(BY_ROW, value.dtype, value.shape[1])
            table = (
                address_of(ensemble.leaves.number, np.int32)
                if is_number
                else address_of(ensemble.leaves.value, np.float64)
            )
            self._steps.append(
                Step(
                    "of_leaves", [out, leaves], number=value.shape[1] // max(1, ensemble.n_trees), tables=(0, 0, table)
                )
            )
            return out
        if is_linear:
            each_tree = Value.of(ir.PER_TREE, ensemble.n_trees, _DOUBLES)
            leaves = self._call(lambda _: engine.linear(dtype), None, EACH_TREE, each_tree, rows, base, leaves)
        trees, within = np.divmod(np.arange(ensemble.n_trees * ensemble.leaf_width), ensemble.leaf_width)
        order = np.argsort(outputs := ensemble.trees.output[trees] + within, kind="stable")
        tables = (
            address_of(outputs[order].searchsorted(np.arange(ensemble.n_outputs + 1)), np.int64),
            address_of(np.column_stack([trees, within])[order], np.int64),
            0 if is_linear else address_of(ensemble.leaves.value, np.float64),
        )
        places = [Place(BY_COLUMN, width=value.shape[1]), leaves, self._by_column(others[0], value.dtype)]
        self._steps.append(Step("totals", places, _precision(value.dtype), ensemble.leaf_width, tables))
        return places[0]

    def _call(
        self, kernel: Callable[[bool], BoundKernel], engine: CpuEngine | None, form: int, value: Value, *given: Place
    ) -> Place:
        """Given an engine, the kernel also has a bit-sliced form."""
        is_sliced = engine.costs.slicing if engine and self._slices else np.zeros(1, bool)
        by_row, sliced = (self._callee(kernel(each)) for each in (False, bool(is_sliced.any())))
        choices = address_of(is_sliced, np.uint8) if is_sliced.any() else 0
        call = PackedPlan(KernelCall(by_row, sliced, choices, form, value.kind == ir.SHAP))
        out = Place(BY_ROW, value.dtype, value.shape[1])
        self._steps.append(Step("kernel", [out, *given], tables=(0, 0, 0, call.address)))
        return out

    def _callee(self, kernel: BoundKernel) -> Callee:
        if kernel not in self._scratch_at:
            self._scratch_at[kernel] = self.kernel_bytes
            self.kernel_bytes += round_up(kernel.scratch_bytes, CACHE_LINE)
        return kernel.as_callee(self._scratch_at[kernel])

    def _by_column(self, operand: Any, dtype: Any = _DOUBLES) -> Place:
        if not isinstance(operand, Value):
            with np.errstate(over="ignore"):
                cells = np.ravel(operand).astype(dtype)
            return Place(CONSTANT, width=len(cells), at=address_of(cells, np.float64))
        made = self._made[operand]
        return made if made.space == BY_COLUMN else self._converted(made, BY_COLUMN, _DOUBLES)

    def _by_row(self, value: Value, dtype: np.dtype[Any], may_be_input: bool = True) -> Place:
        made = self._made[value]
        if dtype not in _TYPES or dtype == np.float16:
            raise NeedsNumpyError(str(dtype))
        if made.dtype == dtype and made.space >= FIRST_INPUT and may_be_input:
            self.read_in_place.add(made.space - FIRST_INPUT)
            return made
        is_ready = made.dtype == dtype and made.space == BY_ROW
        return made if is_ready else self._converted(self._by_column(value), BY_ROW, dtype)

    def _converted(self, made: Place, space: int, dtype: np.dtype[Any]) -> Place:
        if (made, space, dtype) not in self._copies:
            self._copies[made, space, dtype] = self._copy(made, Place(space, dtype, made.width), made.width, 0)
        return self._copies[made, space, dtype]

    def _copy(self, source: Place, target: Place, width: int, start: int, places: int = 0) -> Place:
        self._steps.append(Step("copy", [target, source, Place(width=width)], number=start, tables=(0, places)))
        return target

    def _allocate(self) -> int:
        """Gives each place its share of a row's bytes, which passes to another once no later step reads it."""
        in_scratch = [[each for each in step.places if each.space in (BY_COLUMN, BY_ROW)] for step in self._steps]
        last_use = {place: number for number, places in enumerate(in_scratch) for place in places}
        free: dict[Any, list[int]] = defaultdict(list)
        placed: set[Place] = set()
        row_bytes = 0
        for number, places in enumerate(in_scratch):
            sizes = {place: round_up(place.width * place.dtype.itemsize, 8) for place in places}
            for place, size in sizes.items():
                if place not in placed:
                    placed.add(place)
                    spare = free[self._slot(place)]
                    place.at, row_bytes = (spare.pop(), row_bytes) if spare else (row_bytes, row_bytes + size)
            for place in sizes:
                if last_use[place] == number:
                    free[self._slot(place)].append(place.at)
        return row_bytes

    def _slot(self, place: Place) -> Any:
        """Equal for places that can take each other's bytes."""
        return round_up(place.width * place.dtype.itemsize, 8)


def _precision(dtype: np.dtype[Any]) -> int:
    return _TYPES[dtype] if dtype.kind == "f" else _TYPES[_DOUBLES]
