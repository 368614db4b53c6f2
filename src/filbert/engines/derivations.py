"""Gives the features stage the kernels that it may have. The `numpy` engine, which compiles nothing, goes without."""

import copy
import logging
from collections.abc import Callable
from dataclasses import dataclass, replace

from filbert.errors import EngineUnusableError
from filbert.inputs.grids import Gatherer
from filbert.model import Model
from filbert.model.categories import Coder
from filbert.model.counters import Counters
from filbert.model.derivation import Chain, Derivation, Dtypes
from filbert.model.ensemble import Doubles
from filbert.model.hashing import HashCoder
from filbert.process.preparing import PREPARING

logger = logging.getLogger("filbert")


@dataclass(frozen=True, eq=False)
class _CompiledCounters(Counters):
    kernel: Callable[[Doubles], Doubles]

    def derive(self, rows: Doubles, dtypes: Dtypes) -> Doubles:
        return self.kernel(rows)


def with_kernels(model: Model, engine_name: str) -> Model:
    """A model that reads rows just as this one does."""
    features = model.features
    if engine_name == "numpy" or not _has_counters(features.derivation):
        return model
    assert features.derivation is not None
    try:
        with PREPARING:
            derivation, categories = _compiled(features.derivation, features.n_inputs), features.categories
            if categories is not None:
                categories = replace(categories, coders=tuple(map(_with_hashing, features.coders)))
    except EngineUnusableError as error:
        logger.warning("looking up categories with NumPy, not with their kernels: %s", error)
        return model
    return replace(model, features=replace(features, derivation=derivation, categories=categories))


def gatherer_for(model: Model, engine_name: str, threads: int | None) -> Gatherer | None:
    """Its blocks are sized for a processor's cache, and have only the columns that this model's own trees read."""
    if engine_name != "cpu" or model.features.derivation is not None or model.members:
        return None
    from filbert.engines.cpu.gathering.gatherer import CpuGatherer

    return CpuGatherer(model.ensemble, threads)


def _has_counters(derivation: Derivation | None) -> bool:
    return _has_counters(derivation.second) if isinstance(derivation, Chain) else isinstance(derivation, Counters)


def _compiled(derivation: Derivation, n_inputs: int) -> Derivation:
    from filbert.engines.cpu.counters.plan import compiled_derive

    if isinstance(derivation, Chain):
        return Chain(derivation.first, _compiled(derivation.second, derivation.first.n_features))
    assert isinstance(derivation, Counters)
    kernel = compiled_derive(derivation, n_inputs)
    return _CompiledCounters(derivation.numbers, derivation.lookups, derivation.n_features, kernel)


def _with_hashing(coder: Coder) -> Coder:
    from filbert.engines.cpu.counters.plan import compiled_hashing

    if isinstance(coder, HashCoder):
        coder = copy.copy(coder)
        coder.code_texts = compiled_hashing()
    return coder
