"""The native ways to read one model's rows. The `numpy` engine, which runs no compiled code, goes without."""

import copy
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.engines import EngineChoice
from filbert.engines.cpu.counters.plan import compiled_hashing
from filbert.engines.cpu.gather.gatherer import CpuGatherer
from filbert.engines.cpu.native.library import runtime
from filbert.engines.cpu.schema import NoSchemaError, Schema, TextReader
from filbert.engines.cpu.sparse.reader import SparseReader
from filbert.engines.protocol import Engine
from filbert.model import Model
from filbert.model.categories import Coder
from filbert.model.forests import forests_in
from filbert.model.hash_coder import HashCoder
from filbert.process.first_use import prepared_property


class Intake:
    """`readers` are those of its forests that each make a matrix of their own."""

    def __init__(self, model: Model, readers: Sequence[Model], engines: Sequence[Engine], choice: EngineChoice) -> None:
        self._model, self._engines, self._choice = model, engines, choice
        self.readers = [_with_texts(_with_hashing(reader)) for reader in readers]
        self.with_shortcuts = runtime().with_shortcuts
        # Its blocks are sized for a processor's cache, and have only the columns that this model's own trees read.
        gathers = engines[0].name == "cpu" and model.features.derivation is None and not model.members
        self.gatherer = CpuGatherer(model.ensemble, choice.threads) if gathers else None

    @prepared_property
    def sparse_readers(self) -> list[SparseReader]:
        """One for each forest, or none. Even beside a GPU, which would have to be sent every absent cell."""
        forests = forests_in(self._model)
        if (
            "cpu" not in self._choice.names
            or self._model.answers.finals
            or not all(map(SparseReader.can_read_for, forests))
        ):
            return []
        return [SparseReader(*pair, self._choice.threads) for pair in zip(forests, self._engines, strict=True)]

    @prepared_property
    def schema(self) -> Schema | None:
        readers = [reader.for_untyped_rows for reader in self.readers]
        if any(reader.features.cast and reader.features.unknown_dtypes for reader in readers):
            return None
        with suppress(NoSchemaError):
            return Schema(self._model, readers)
        return None

    def read_dicts(self, dicts: list[Any]) -> NDArray[np.float64] | None:
        """A matrix for each reader, unless there is any cell or key that only Python can read."""
        if (schema := self.schema) is None:
            return None
        matrices = np.empty((len(self.readers), len(dicts), schema.width))
        return matrices if runtime().read_dicts(schema.address, schema.names, dicts, matrices) else None


def _with_texts(model: Model) -> Model:
    if not (formulas := model.features.formulas) or not formulas.readings:
        return model
    return replace(model, features=replace(model.features, native_texts=TextReader(formulas)))


def _with_hashing(model: Model) -> Model:
    def hashing(coder: Coder) -> Coder:
        if isinstance(coder, HashCoder):
            coder = copy.copy(coder)
            coder.code_texts = compiled_hashing()
        return coder

    features = model.features
    if features.categories is None or not any(isinstance(coder, HashCoder) for coder in features.coders):
        return model
    categories = replace(features.categories, coders=tuple(map(hashing, features.coders)))
    return replace(model, features=replace(features, categories=categories))
