"""Takes a caller's rows, wherever they lie and whatever holds them, to an engine and back."""

import logging
from collections.abc import Callable, Iterator
from functools import partial
from itertools import starmap
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from filbert.engines import EngineChoice
from filbert.engines.derivations import gatherer_for, with_kernels
from filbert.engines.placement import device_of, is_on_device, to_float64
from filbert.engines.protocol import Array, Engine
from filbert.errors import EngineUnusableError
from filbert.inputs import read_base_margin, row_blocks
from filbert.inputs.blocks import Blocks, joined_answers
from filbert.inputs.sparse import is_sparse
from filbert.model import Model
from filbert.model.features import FLOATS
from filbert.process.preparing import PREPARING, prepared_property

if TYPE_CHECKING:
    from filbert.engines.cpu.sparse.reader import SparseReader

BlockFunction = Callable[[Engine, Array, Array | None], Array]
"""Answers one block of engine-ready rows, given their base margins."""

Result = TypeVar("Result")

logger = logging.getLogger("filbert")


class Runner:
    """A model on the first engine of a choice that works."""

    def __init__(self, model: Model, choice: EngineChoice) -> None:
        self.model, self.choice = model, choice
        self.engine = choice.start(model.ensemble)
        self._compiled_model = with_kernels(model, self.engine.name)
        self._gatherer = gatherer_for(model, self.engine.name, choice.threads)
        self.direct_shape = (model.features.n_inputs,) if model.features.takes_matrices_as_they_are else None
        """The shape of a row that an engine can read as it is, if any can."""

    def run(self, X: Any, base_margin: Any, function: BlockFunction, explains: bool = False) -> Array:
        """A function that `explains` answers for every feature, and so always gets whole rows."""
        if is_on_device(X):
            return self._run_on_device(X, base_margin, function)
        if type(X) is not np.ndarray and is_sparse(X) and not explains and (reader := self.sparse_reader):
            try:
                return self._gather(reader.blocks(X), base_margin, partial(function, reader.engine))
            except EngineUnusableError as error:
                self.give_up_on_sparse_kernels(error)
        return self._gather(self.blocks(X), base_margin, partial(self.attempt, function))

    def _gather(self, read: tuple[int, Blocks], base_margin: Any, answer: Callable[[Array, Any], Array]) -> Array:
        n_rows, blocks = read
        if base_margin is None:
            return joined_answers(n_rows, (answer(rows, None) for rows in blocks))
        return joined_answers(
            n_rows, starmap(answer, _with_shares(blocks, self._read_base_margin(base_margin, n_rows)))
        )

    def blocks(self, X: Any) -> tuple[int, Iterator[Array]]:
        """The number of rows on the host, and the rows as blocks that an engine can read."""
        return row_blocks(X, self._compiled_model, self._gatherer)

    def attempt(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Calls the function with the engine and the arguments, and again with the next if that one is unusable."""
        engine = self.engine
        try:
            return function(engine, *arguments)
        except EngineUnusableError as error:
            self.fall_back(engine, error)
        return self.attempt(function, *arguments)

    def fall_back(self, failed: Engine, error: EngineUnusableError) -> None:
        """Kernels are compiled as calls need them, so an engine that started can still turn out to be unusable."""
        with PREPARING:
            if self.engine is failed:
                self.engine = self.choice.fall_back(self.model.ensemble, failed.name, error)
                self._gatherer = gatherer_for(self.model, self.engine.name, self.choice.threads)

    def widened(self, rows: Array) -> Array:
        """A matrix as float64 that reaches the same leaves, and so gives an answer with all its digits."""
        return self.model.features.keep_missing(to_float64(self.engine, rows), rows.dtype)

    @prepared_property
    def sparse_reader(self) -> "SparseReader | None":
        return self.sparse_reader_for(self.model)

    def sparse_reader_for(self, model: Model) -> "SparseReader | None":
        """For a model of this engine's Ensemble. Even beside a GPU, which would have to be sent every absent cell."""
        ensemble, has_kernels = model.ensemble, "cpu" in self.choice.names and self.engine.name != "numpy"
        is_plain = model.features.takes_matrices_as_they_are and ensemble.leaves.linear is None
        if has_kernels and is_plain and ensemble.max_depth:
            from filbert.engines.cpu.sparse.reader import SparseReader

            try:
                return SparseReader(model, self.engine, self.choice.threads)
            except EngineUnusableError as error:
                self.give_up_on_sparse_kernels(error)
        return None

    def give_up_on_sparse_kernels(self, error: EngineUnusableError) -> None:
        logger.warning("reading sparse rows at their full width: %s", error)
        self.sparse_reader = None

    def _run_on_device(self, X: Any, base_margin: Any, function: BlockFunction) -> Array:
        engine = device_of(self.engine)
        with engine.activate():
            rows = engine.adopt(X)
            if rows.shape[1:] != self.direct_shape:
                # The host path re-codes categories, or words the error for a wrong shape.
                answers = self.run(engine.to_host(rows), base_margin, function)
                return engine.to_device(answers) if answers.dtype.kind in "biuf" else answers
            base = None if base_margin is None else engine.to_device(self._read_base_margin(base_margin, len(rows)))
            return function(engine, rows if rows.dtype in FLOATS else self.model.features.matrix_as_floats(rows), base)

    def _read_base_margin(self, given: Any, n_rows: int) -> Array:
        """What replaces the model's base, on the host."""
        if is_on_device(given):
            engine = device_of(self.engine)
            with engine.activate():
                given = engine.to_host(engine.adopt(given))
        return read_base_margin(given, n_rows, self.model)


def _with_shares(blocks: Blocks, base: Array) -> Iterator[tuple[Array, Array]]:
    done = 0
    for rows in blocks:
        yield rows, base[done : (done := done + len(rows))]
