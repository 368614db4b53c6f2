"""Runs the members of a wrapper, each on an engine of its own, over the same rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from filbert.engines.class_rule import ClassRule
from filbert.engines.derivations import with_kernels
from filbert.engines.placement import device_of, is_on_device, like, to_float64, to_host
from filbert.engines.protocol import MARGIN, Array, Engine
from filbert.engines.rounding import RoundingBound
from filbert.engines.runner import Runner
from filbert.engines.ties import TieBreaker
from filbert.errors import EngineUnusableError
from filbert.inputs import row_blocks
from filbert.inputs.blocks import Blocks, joined_answers
from filbert.inputs.sparse import is_sparse
from filbert.model import Decision, Model
from filbert.model.calibration import Estimate
from filbert.model.features import FLOATS
from filbert.model.members import Indexes, Member
from filbert.process.preparing import prepared_property

if TYPE_CHECKING:
    from filbert.engines.cpu.sparse.reader import SparseReader

_BLOCK_CELLS = 1 << 18
_FEW_LEAVES = 1 << 12
"""For so few, exact totals cost less than the bounds that tell when they are needed."""
_NEGLIGIBLE_ERRORS = {4: 2.0**-17, 8: 1e-10}
"""By the size of the answers' floats. These bound the worst case, which is over ten times the usual one."""
_ON_MARGIN = Decision(on_margin=True)


class MemberRunner:
    """One member on its engine. Its methods take that engine and rows that are ready for it."""

    def __init__(self, model: Model, runner: Runner) -> None:
        self.model, self.attempt, self._tie_breaker = model, runner.attempt, TieBreaker(model)
        self._rule: Callable[..., ClassRule] = lru_cache(RoundingBound(model).class_rule)

    def warm_up(self, engine: Engine, dtype: np.dtype[Any], shap: bool) -> None:
        engine.warm_up(dtype, shap)
        # Exact totals may be taken from doubles.
        engine.warm_up(FLOATS[1], False)
        for each in {dtype, FLOATS[1]}:
            engine.per_tree(np.zeros((1, self.model.ensemble.n_features), each))
        if self.model.answers.classes:
            self._tie_breaker.warm_up(engine, dtype)

    def class_indexes(self, engine: Engine, rows: Array) -> Indexes:
        return to_host(engine, self._tie_breaker.class_indexes(engine, rows, None, self.model.answers.decision))

    def error(self, dtype: np.dtype[Any]) -> float:
        """Of its margins, apart from any linear leaves."""
        return self._rule(_ON_MARGIN, dtype).error

    def totals(self, engine: Engine, rows: Array) -> Estimate:
        response, rule = self.model.ensemble.response, self._rule(_ON_MARGIN, rows.dtype)
        error: Any = rule.error
        if rule.error_per_cell is not None:
            error += np.nansum(np.abs(to_host(engine, rows)) * rule.error_per_cell, axis=1, keepdims=True)
        totals = to_host(engine, engine.scores(rows, MARGIN, None)) * response.divisor
        return Estimate(
            totals.astype(np.float32) if response.sums_in_float32 else totals, error * response.divisor.max()
        )

    def exact_totals(self, engine: Engine, rows: Array, member: Member) -> Estimate:
        ensemble = self.model.ensemble
        if rows.dtype != np.float64 and not ensemble.response.sums_in_float32:
            rows = self._widened(engine, rows)
        step = max(1, _BLOCK_CELLS // (ensemble.n_trees * ensemble.leaf_width + 1))
        if len(rows) <= step:
            return Estimate(member.added_in_order(ensemble, to_host(engine, engine.per_tree(rows))))
        parts = (self.exact_totals(engine, rows[start : start + step], member) for start in range(0, len(rows), step))
        return Estimate(np.concatenate([part.values for part in parts]))

    def _widened(self, engine: Engine, rows: Array) -> Array:
        return self.model.features.keep_missing(to_float64(engine, rows), rows.dtype)


class _SparseMemberRunner(MemberRunner):
    def __init__(self, model: Model, runner: Runner, reader: "SparseReader") -> None:
        super().__init__(model, runner)
        self.reader, self.attempt = reader, lambda function, *arguments: function(reader.engine, *arguments)

    def _widened(self, engine: Engine, rows: Array) -> Array:
        return self.reader.widened(rows)


@dataclass(slots=True)
class MemberBlock:
    """The `Block` of `model.members`: some rows, as each member's engine reads them."""

    models: tuple[Model, ...]
    runners: Sequence[MemberRunner]
    rows: Sequence[Array]
    picked: NDArray[Any] | None = None
    """The numbers of those that it stands for, if not all."""
    is_exact: bool = False

    @property
    def tolerance(self) -> float:
        errors = (runner.error(rows.dtype) for runner, rows in zip(self.runners, self.rows, strict=True))
        return max(_NEGLIGIBLE_ERRORS[self.dtype.itemsize], *errors)

    @property
    def dtype(self) -> np.dtype[Any]:
        """Of its answers."""
        return FLOATS[any(rows.itemsize == 8 for rows in self.rows)]

    def totals(self, member: Member) -> Estimate:
        runner = self.runners[member.index]
        if self.is_exact:
            return self.ask(member.index, lambda engine, rows: runner.exact_totals(engine, rows, member))
        return self.ask(member.index, runner.totals)

    def class_indexes(self, member: Member) -> Indexes:
        return self.ask(member.index, self.runners[member.index].class_indexes)

    def exactly(self, rows: NDArray[Any]) -> "MemberBlock":
        return replace(self, picked=rows if self.picked is None else self.picked[rows], is_exact=True)

    def ask(self, index: int, function: Callable[[Engine, Array], Any]) -> Any:
        """Calls the function with one member's engine and rows."""
        rows, picked = self.rows[index], self.picked
        if picked is None:
            return self.runners[index].attempt(function, rows)
        return self.runners[index].attempt(lambda engine: function(engine, rows[like(engine, rows, picked)]))


class MembersRunner:
    """What a Runner is to one forest. The first member takes over the engine that the wrapper's Runner started."""

    def __init__(self, runner: Runner) -> None:
        self._runner, self._models = runner, runner.model.members
        self._runners = runners = [runner, *(Runner(model, runner.choice) for model in self._models[1:])]
        self._members = [MemberRunner(*pair) for pair in zip(self._models, runners, strict=True)]
        self._is_direct = all(model.features.takes_matrices_as_they_are for model in self._models)
        self._few_rows = _FEW_LEAVES // max(1, *(m.ensemble.n_trees * m.ensemble.leaf_width for m in self._models))
        self._compiled = [with_kernels(model, runner.engine.name) for model in self._models]
        first_of: dict[Any, int] = {}
        self._reader = [first_of.setdefault(_way_of_reading(model), i) for i, model in enumerate(self._models)]
        """For each member, the first that makes the same of a caller's rows."""

    def warm_up(self, dtype: np.dtype[Any], shap: bool) -> None:
        for member, model in zip(self._members, self._compiled, strict=True):
            # A derivation may have a kernel of its own, and decides the dtype.
            _, blocks = row_blocks(np.empty((0, model.features.n_inputs), dtype), model)
            member.attempt(member.warm_up, next(blocks).dtype, shap)

    def run(self, X: Any, function: Callable[[MemberBlock], NDArray[Any]], explains: bool = False) -> Array:
        """The function answers on the host. Answers that are numbers are then moved to where the rows are."""
        if is_sparse(X) and not explains and (members := self._sparse_members):
            try:
                opened = dict(enumerate(member.reader.blocks(X) for member in members))
                return self._gather(opened, range(len(members)), members, function)
            except EngineUnusableError as error:
                self._runner.give_up_on_sparse_kernels(error)
                self._sparse_members = []
        if not is_on_device(X):
            return self._run_on_host(X, function)
        engine = device_of(self._runner.engine)
        with engine.activate():
            rows = engine.adopt(X)
            if self._is_direct and rows.dtype in FLOATS and rows.shape[1:] == (self._models[0].features.n_inputs,):
                answers = function(self._block(self._members, [rows] * len(self._members)))
            else:
                answers = self._run_on_host(engine.to_host(rows), function)
            return engine.to_device(answers) if answers.dtype.kind in "biuf" else answers

    @prepared_property
    def _sparse_members(self) -> list[_SparseMemberRunner]:
        """None, unless each has a reader of its own columns."""
        members = []
        for model, runner in zip(self._models, self._runners, strict=True):
            if (reader := runner.sparse_reader_for(model)) is None:
                return []
            members.append(_SparseMemberRunner(model, runner, reader))
        return members

    def _block(self, members: Sequence[MemberRunner], rows: list[Array]) -> MemberBlock:
        return MemberBlock(self._models, members, rows, is_exact=len(rows[0]) <= self._few_rows)

    def _run_on_host(self, X: Any, function: Callable[[MemberBlock], NDArray[Any]]) -> NDArray[Any]:
        opened = {reader: row_blocks(X, self._compiled[reader]) for reader in dict.fromkeys(self._reader)}
        return self._gather(opened, self._reader, self._members, function)

    def _gather(
        self,
        opened: dict[int, tuple[int, Blocks]],
        reader_of: Sequence[int],
        members: Sequence[MemberRunner],
        function: Callable[[MemberBlock], NDArray[Any]],
    ) -> NDArray[Any]:
        steps = _in_step({reader: blocks for reader, (_, blocks) in opened.items()})
        parts = (function(self._block(members, [blocks[reader] for reader in reader_of])) for blocks in steps)
        return joined_answers(opened[0][0], parts)


def _in_step(streams: dict[int, Iterator[Array]]) -> Iterator[dict[int, Array]]:
    """Blocks of the same rows from every stream, though each may cut them at other places."""
    held = {key: next(stream) for key, stream in streams.items()}
    while all(block is not None for block in held.values()):
        size = min(map(len, held.values()))
        yield {key: block[:size] for key, block in held.items()}
        held = {key: block[size:] if len(block) > size else next(streams[key], None) for key, block in held.items()}


def _way_of_reading(model: Model) -> Any:
    """Equal for members that make the same blocks of any rows, as folds with no steps of their own do."""
    features = model.features
    if features.derivation is not None or (features.categories and features.categories.coders):
        return id(model)
    return repr(features), bool(model.ensemble.columns.zero_is_missing.any())
