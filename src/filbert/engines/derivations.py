"""Gives a model's derivation the kernel that it may have. The `numpy` engine, which compiles nothing, goes without."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace

from filbert.errors import EngineUnusableError
from filbert.model import Model
from filbert.model.counters import Counters
from filbert.model.derivation import Chain, Derivation, Dtypes
from filbert.model.ensemble import Doubles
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
    if features.derivation is None or engine_name == "numpy":
        return model
    return replace(model, features=replace(features, derivation=_compiled(features.derivation, features.n_inputs)))


def _compiled(derivation: Derivation, n_inputs: int) -> Derivation:
    if isinstance(derivation, Chain):
        return Chain(_compiled(derivation.first, n_inputs), _compiled(derivation.second, derivation.first.n_features))
    if not isinstance(derivation, Counters):
        return derivation
    with PREPARING:
        from filbert.engines.cpu.counters.plan import compiled_derive
    try:
        kernel = compiled_derive(derivation, n_inputs)
    except EngineUnusableError as error:
        logger.warning("looking up categories with NumPy, not with their kernel: %s", error)
        return derivation
    return _CompiledCounters(derivation.numbers, derivation.lookups, derivation.n_features, kernel)
