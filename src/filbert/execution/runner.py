"""Takes a caller's rows, wherever they lie and whatever holds them, through the Program for a question."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from filbert.engines import EngineChoice
from filbert.engines.placement import device_of, is_on_device
from filbert.engines.protocol import Array, Engine
from filbert.errors import EngineUnusableError, InputError
from filbert.execution.error_bounds import RoundingBound
from filbert.execution.executions import Execution
from filbert.execution.lowering import Lowering, threshold_input
from filbert.execution.questions import Question, Source
from filbert.inputs import Rows, read_base_margin, read_rows
from filbert.inputs.blocks import block_slices, in_step
from filbert.inputs.faults import RowError, located
from filbert.inputs.frame_traits import check_traits
from filbert.inputs.records import record_blocks
from filbert.inputs.sparse import is_sparse
from filbert.inputs.streams import answer_stream, is_stream
from filbert.model import Model
from filbert.model.answers import Threshold
from filbert.model.categories import UNSEEN_COUNTS
from filbert.model.derivation import CellError
from filbert.model.ensemble import Doubles
from filbert.model.features import FLOATS
from filbert.model.forests import forests_in
from filbert.model.linear import is_linear_model
from filbert.process.first_use import PREPARING, Cache

if TYPE_CHECKING:
    from filbert.engines.cpu.intake import Intake
    from filbert.engines.cpu.shortcuts import Shortcuts
    from filbert.engines.gpu.card_programs import CardShortcuts

_CLASSES_ABOVE = Question("classes above")
_FEW_LEAVES = 1 << 12
"""For so few, a wrapper's exact totals cost about what the bounds do that tell when they are needed."""

Sources = tuple[Source, ...]


class Runner:
    """A model, with each of its forests on the first engine of a choice that works."""

    cpu: "Intake | None"

    def __init__(self, model: Model, choice: EngineChoice) -> None:
        self.model, self.choice, self._forests = model, choice, forests_in(model)
        self._on_engines = (*self._forests, *model.answers.finals)
        self._bounds = list(map(RoundingBound, self._on_engines))
        ways: dict[Any, int] = {}
        self._source_of = [ways.setdefault(_way_of_reading(each), len(ways)) for each in model.members] or [0]
        self._readers = list(dict(zip(self._source_of, self._forests, strict=True)).values())
        self.n_readers = len(self._readers)
        self._looks_up = any(reader.features.looks_up_matrices for reader in self._readers)
        features = self._readers[0].features
        self._plain_features = features if self.n_readers == 1 and features.takes_matrices_as_they_are else None
        self._widest = max(forest.features.widest for forest in self._forests)
        leaves = max(forest.ensemble.n_trees * forest.ensemble.leaf_width for forest in self._forests)
        self._few_rows = _FEW_LEAVES // max(1, leaves) if model.members else 0
        self._lowerings, self._thresholds = Cache[Any, Lowering](), Cache[float, Doubles]()
        self._shortcuts: Cache[Question, Shortcuts] = Cache()
        self._start([choice.start(forest.ensemble) for forest in self._on_engines])

    @property
    def engine(self) -> Engine:
        return self._engines[0]

    def answer(self, question: Question, X: Any, base_margin: Any = None, threshold: Doubles | None = None) -> Array:
        """A matrix, which lies where the rows do."""
        shortcuts = self._shortcuts.get(question) if base_margin is None and UNSEEN_COUNTS.get() is None else None
        if shortcuts and (answer := shortcuts.answer(X, threshold)) is not None:
            return answer
        on_card = self._card_shortcuts.get(question) if base_margin is None else None
        if on_card and (answer := on_card.answer(X, threshold)) is not None:
            return answer
        if is_stream(X):
            answering = partial(self.answer, question, threshold=threshold)
            return answer_stream(answering, X, base_margin, self.model.features.n_inputs)
        way = self._answer_on_device if is_on_device(X) else self._answer
        return self.attempt(way, question, X, base_margin, threshold)

    def asker(self) -> Callable[[Question, Any, Any, bool], Array]:
        """As `answer` with no threshold, and flattened if the last is True. A shortcut then runs no Python at all."""

        def ask(question: Question, X: Any, base_margin: Any, is_flat: bool) -> Array:
            answer = self.answer(question, X, base_margin)
            return answer.ravel() if is_flat else answer

        return self.cpu.with_shortcuts(self._shortcuts, UNSEEN_COUNTS.get, ask) if self.cpu else ask

    def classes_above(self, threshold: Threshold, X: Any, base_margin: Any) -> Array:
        if (given := self._thresholds.get(threshold.boundary)) is None:
            given = self._thresholds.keep(threshold.boundary, threshold_input(self.model, self._bounds[0], threshold))
        return self.answer(_CLASSES_ABOVE, X, base_margin, given)

    def answer_read_records(self, question: Question, matrices: Sequence[Array]) -> Array:
        """For records that the runtime has read: a matrix for each of `sources_of_records`."""
        sources = self.sources_of_records()
        blocks = ([matrix[rows] for matrix in matrices] for rows in block_slices(len(matrices[0]), self._widest))
        return np.concatenate([self.attempt(self._run, question, sources, own, False) for own in blocks])

    def attempt(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """A GPU's kernels are compiled as calls need them, so an engine that started can still turn out unusable."""
        engines = self._engines
        try:
            return function(*arguments)
        except EngineUnusableError as error:
            with PREPARING:
                if self._engines is engines:
                    failed = min((engine.name for engine in engines), key=self.choice.names.index)
                    self._start([self.choice.fall_back(each.ensemble, failed, error) for each in self._on_engines])
        return self.attempt(function, *arguments)

    def warm_up(self, dtype: np.dtype[Any], shap: bool) -> None:
        def warm_up() -> None:
            for engine, forest in zip(self._engines, self._on_engines, strict=True):
                is_final = forest in self.model.answers.finals
                reads_rows = forest.features.derivation is None and not is_final
                # A wrapper's linear models are explained by the Program.
                is_explained = shap and not (self.model.members and (is_final or is_linear_model(forest.ensemble)))
                engine.warm_up(dtype if reads_rows else FLOATS[1], is_explained)
                if forest.ensemble.leaves.linear is not None:
                    # Near ties are settled from doubles.
                    engine.warm_up(FLOATS[1], False)

        self.attempt(warm_up)

    def execution(
        self, question: Question, sources: Sources, has_base: bool = False, is_narrow: bool = False
    ) -> Execution:
        """`is_narrow` is for the rows of the sparse readers, which only their own engines can read."""
        executions, form = self._executions, (sources, has_base, is_narrow, question.widens)
        if execution := executions.get((question, form)):
            return execution
        source_of = range(len(self._forests)) if is_narrow else self._source_of
        lowering = self._lowerings.get(form) or self._lowerings.keep(
            form, Lowering(self.model, self._bounds, sources, source_of, has_base, question.widens)
        )
        engines = [reader.engine for reader in self.cpu.sparse_readers] if is_narrow and self.cpu else self._engines
        execution = Execution(lowering.program_for(question), engines, self._few_rows, bool(self.cpu))
        return executions.keep((question, form), execution)

    def sources_of_matrices(self, dtype: np.dtype[Any]) -> Sources | None:
        """None if categories must first be looked up in them."""
        if self._looks_up:
            return None
        rows = np.empty((0, self.model.features.n_inputs), dtype)
        return tuple(_source(read, rows) for read in self._read(rows))

    def sources_on_card(self, dtype: np.dtype[Any]) -> Sources | None:
        """For a matrix that the host does not read first. None if it must: for text, hashes or integer categories."""
        rows, sources = np.empty((0, self.model.features.n_inputs), dtype), []
        for read in self._read(rows):
            own, looks_up = read.features, read.features.looks_up_matrices
            if looks_up and (own.n_readings or dtype not in FLOATS or not all(coder.known for coder in own.coders)):
                return None
            sources.append(Source(own, own.matrix_as_floats(rows).dtype, read.dtypes, has_categories=looks_up))
        return tuple(sources)

    def sources_of_records(self) -> Sources:
        readers = self.cpu.readers if self.cpu else self._readers
        return tuple(Source(reader.for_untyped_rows.features, FLOATS[1]) for reader in readers)

    def _start(self, engines: list[Engine]) -> None:
        self.cpu = None
        if all(engine.name != "numpy" for engine in engines):
            # A GPU engine also runs where there is no library.
            with PREPARING, suppress(EngineUnusableError):
                from filbert.engines.cpu.intake import Intake

                # Calls import this and all that it needs too, but without the lock.
                import_module("filbert.engines.cpu.shortcuts")
                self.cpu = Intake(self.model, self._readers, engines, self.choice)
        self._engines, self._executions = engines, Cache[Any, Execution]()
        self._shortcuts.clear()
        self._card_shortcuts: Cache[Question, CardShortcuts] = Cache()

    def _read(self, X: Any) -> list[Rows]:
        for forest in self._forests:
            check_traits(X, forest.features)
        if self.cpu is None:
            return [read_rows(X, reader) for reader in self._readers]
        return [read_rows(X, reader, self.cpu.gatherer) for reader in self.cpu.readers]

    def _answer(self, question: Question, X: Any, base_margin: Any, threshold: Doubles | None) -> Array:
        cpu, is_narrow, sources = self.cpu, False, None
        if cpu and type(X) is list and X and type(X[0]) is dict and UNSEEN_COUNTS.get() is None and cpu.schema:
            count, stream, sources = len(X), self._read_dicts(cpu, X), self.sources_of_records()
            has_shortcut, is_plain = True, False
        else:
            is_narrow = cpu is not None and is_sparse(X) and not question.explains and bool(cpu.sparse_readers)
            read = [reader.read(X) for reader in cpu.sparse_readers] if cpu and is_narrow else self._read(X)
            count, stream = read[0].count, in_step([rows.blocks for rows in read])
            has_shortcut = type(X) is np.ndarray and X.dtype in FLOATS and not self._looks_up
            # What has been read is then a matrix like any other, and may take the shortcut for those.
            is_plain = read[0].features is self._plain_features and base_margin is None and not is_narrow
        further = [] if base_margin is None else [self._read_base_margin(base_margin, count)]
        if threshold is not None:
            further.append(_repeated(threshold, count))
        answer, start = None, 0
        for blocks in stream:
            if is_plain and len(blocks[0]) == count and blocks[0] is not X:
                return self.answer(question, blocks[0], None, threshold)
            sources, stop = sources or tuple(map(_source, read, blocks)), start + len(blocks[0])
            inputs = [*blocks, *(each[start:stop] for each in further)] if further else blocks
            try:
                part = self._run(question, sources, inputs, is_narrow)
            except InputError as error:
                run = partial(self._run_part, question, sources, inputs, is_narrow, start)
                raise located(error, run, slice(start, stop)) if error.__cause__ else error from None
            if len(part) == count:
                if cpu and has_shortcut and count and (base_margin is None or self._is_plain_base(X, base_margin)):
                    self._offer_shortcut(cpu, question, X, sources, base_margin is not None)
                return part
            answer = np.empty((count, part.shape[1]), part.dtype) if answer is None else answer
            answer[start:stop], start = part, stop
        if start != count:
            raise InputError(f"there were {count} rows at first, but only {start} by the time they were read")
        return answer

    def _read_dicts(self, cpu: "Intake", dicts: list[Any]) -> Iterator[Sequence[Array]]:
        """Python reads each block that the runtime declines, and words any error."""
        for rows in block_slices(len(dicts), self.n_readers * self._widest):
            if (matrices := cpu.read_dicts(dicts[rows])) is not None:
                yield list(matrices)
                continue
            try:
                yield from in_step([record_blocks(dicts[rows], reader.for_untyped_rows) for reader in cpu.readers])
            except RowError as error:
                raise RowError(rows.start + error.row, error.fault) from None

    def _run_part(
        self, question: Question, sources: Sources, inputs: Sequence[Array], is_narrow: bool, start: int, rows: slice
    ) -> Array:
        part = slice(rows.start - start, rows.stop - start)
        return self._run(question, sources, [each[part] for each in inputs], is_narrow)

    def _run(self, question: Question, sources: Sources, inputs: Sequence[Array], is_narrow: bool) -> Array:
        has_base = len(inputs) > len(sources) + (question is _CLASSES_ABOVE)
        try:
            return self.execution(question, sources, has_base, is_narrow).run(inputs)
        except CellError as error:
            raise self.model.features.fault_in(error.place, error) from error

    def _is_plain_base(self, X: Any, base_margin: Any) -> bool:
        return type(X) is type(base_margin) is np.ndarray and not self.model.answers.adds_base_margin

    def _offer_shortcut(self, cpu: "Intake", question: Question, X: Any, sources: Sources, has_base: bool) -> None:
        """The next rows of this form can then be answered in one native call, if they are as few."""
        from filbert.engines.cpu.shortcuts import Shortcuts

        natives = self.execution(question, sources, has_base).natives
        if natives and (native := natives.for_rows(len(X))) and len(X) <= native.most_rows:
            names, base_width = self.model.features.column_names, self.model.ensemble.n_outputs * has_base
            shortcuts = self._shortcuts.get(question) or self._shortcuts.keep(question, Shortcuts.for_columns(names))
            shortcuts.offer(native, cpu.schema if type(X) is list else None, sources[0].dtype, base_width)
        elif type(X) is np.ndarray and self.engine.name == "gpu":
            self._offer_card_shortcut(question, X.dtype, sources)

    def _offer_card_shortcut(self, question: Question, dtype: np.dtype[Any], sources: Sources) -> None:
        if program := self.execution(question, sources).on_card:
            from filbert.engines.gpu.card_programs import CardShortcuts

            shortcuts = self._card_shortcuts.get(question) or self._card_shortcuts.keep(
                question, CardShortcuts(self.engine, self.model.features.n_inputs, self.n_readers)
            )
            shortcuts.programs[dtype] = program

    def _answer_on_device(self, question: Question, X: Any, base_margin: Any, threshold: Doubles | None) -> Array:
        engine = device_of(self.engine)
        with engine.activate():
            rows, shortcuts = engine.adopt(X), self._card_shortcuts.get(question) if base_margin is None else None
            if shortcuts and rows is not X and (answer := shortcuts.answer(rows, threshold)) is not None:
                return answer
            # The host reads what the card cannot, and words the error for a wrong shape or a refused cell.
            with suppress(InputError):
                if (answer := self._answer_in_place(question, rows, base_margin, threshold)) is not None:
                    return answer
            return engine.to_device(self._answer(question, engine.to_host(rows), base_margin, threshold))

    def _answer_in_place(self, question: Question, rows: Array, base_margin: Any, threshold: Doubles | None) -> Array:
        if rows.shape[1:] != (self.model.features.n_inputs,) or not (sources := self.sources_on_card(rows.dtype)):
            return None
        is_plain = all(source.features.takes_matrices_as_they_are for source in sources)
        if not (is_plain or self.execution(question, sources, base_margin is not None).on_card):
            return None
        inputs = [rows if rows.dtype in FLOATS else source.features.matrix_as_floats(rows) for source in sources]
        if base_margin is not None:
            inputs.append(device_of(self.engine).to_device(self._read_base_margin(base_margin, len(rows))))
        elif rows.dtype in FLOATS:
            self._offer_card_shortcut(question, rows.dtype, sources)
        if threshold is not None:
            inputs.append(_repeated(threshold, len(rows)))
        return self._run(question, sources, inputs, False)

    def _read_base_margin(self, given: Any, n_rows: int) -> Array:
        """What replaces the model's base, on the host."""
        if self.model.members:
            raise InputError("base_margin cannot be given to a model inside a calibrator or another wrapper")
        if is_on_device(given):
            engine = device_of(self.engine)
            with engine.activate():
                given = engine.to_host(engine.adopt(given))
        return read_base_margin(given, n_rows, self.model)


def _repeated(row: Doubles, n_rows: int) -> Doubles:
    """As `np.broadcast_to` gives it, in a fifth of the time."""
    return np.ndarray((n_rows, len(row)), row.dtype, row, 0, (0, row.itemsize))


def _source(rows: Rows, block: Array) -> Source:
    return Source(rows.features, block.dtype, rows.dtypes, rows.is_sparse)


def _way_of_reading(model: Model) -> Any:
    """Equal for forests that make the same matrix of any rows, as folds with no steps of their own do."""
    features = model.features
    if features.derivation is not None or (features.categories and features.categories.coders):
        return id(model)
    return repr(features), bool(model.ensemble.columns.zero_is_missing.any())
