"""Gives a model's derivation the kernel that it may have. The `numpy` engine, which compiles nothing, goes without."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from filbert.model import Model
from filbert.model.counters import Counters
from filbert.model.derivation import Chain, Derivation, Dtypes
from filbert.model.ensemble import Doubles
from filbert.process.preparing import prepared_property

logger = logging.getLogger("filbert")


@dataclass(frozen=True, eq=False)
class _CompiledCounters(Counters):
    n_inputs: int

    def derive(self, rows: Doubles, dtypes: Dtypes) -> Doubles:
        return self._derive(rows)

    @prepared_property
    def _derive(self) -> Callable[[Doubles], Doubles]:
        try:
            from filbert.engines.cpu.counters.plan import compiled_derive

            return compiled_derive(self, self.n_inputs)
        except Exception as error:  # Whatever Numba raises, NumPy's answers are whole.
            logger.warning("looking up categories with NumPy, since their kernel cannot start: %s", error)
            return partial(Counters.derive, self, dtypes=None)


def with_kernels(model: Model, engine_name: str) -> Model:
    """A model that reads rows just as this one does."""
    features = model.features
    if features.derivation is None or engine_name == "numpy":
        return model
    return replace(model, features=replace(features, derivation=_compiled(features.derivation, features.n_inputs)))


def _compiled(derivation: Derivation, n_inputs: int) -> Derivation:
    if isinstance(derivation, Chain):
        return Chain(_compiled(derivation.first, n_inputs), _compiled(derivation.second, derivation.first.n_features))
    if isinstance(derivation, Counters):
        return _CompiledCounters(derivation.numbers, derivation.lookups, derivation.n_features, n_inputs)
    return derivation
