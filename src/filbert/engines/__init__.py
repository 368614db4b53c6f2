"""The engines, and the one fallback between them. Each is imported only when asked for."""

import logging
from dataclasses import dataclass

from filbert.engines.protocol import Engine
from filbert.errors import ConfigError, EngineAbsentError, EngineUnusableError
from filbert.model.ensemble import Ensemble
from filbert.process.first_use import PREPARING

ENGINES = ("gpu", "cpu", "numpy")
HOST_ENGINES = ENGINES[1:]

logger = logging.getLogger("filbert")


@dataclass(frozen=True)
class EngineChoice:
    """The engines that may run a forest, best first."""

    names: tuple[str, ...]
    threads: int | None = None
    device: int | None = None
    transfer_threshold: int | None = None
    """The most host rows that a GPU leaves to the CPU. Unset, it is measured, unless the GPU is the only choice."""

    def start(self, ensemble: Ensemble) -> Engine:
        try:
            with PREPARING:
                return self._start_first(ensemble)
        except EngineUnusableError as error:
            return self.fall_back(ensemble, self.names[0], error)

    def fall_back(self, ensemble: Ensemble, failed: str, error: EngineUnusableError) -> Engine:
        """The next engine that starts. If there is none, the error stands."""
        if not (rest := self.names[self.names.index(failed) + 1 :]):
            raise error
        level = logging.DEBUG if isinstance(error, EngineAbsentError) else logging.WARNING
        logger.log(level, "using the %s engine, not the %s engine: %s", rest[0], failed, error)
        return EngineChoice(rest, self.threads, self.device).start(ensemble)

    def _start_first(self, ensemble: Ensemble) -> Engine:
        name = self.names[0]
        try:
            if name == "gpu":
                from filbert.engines.gpu import GpuEngine, RoutingEngine

                if self.transfer_threshold or (self.transfer_threshold is None and len(self.names) > 1):
                    return RoutingEngine(ensemble, self.device, self.threads, self.transfer_threshold)
                return GpuEngine(ensemble, self.device, self.threads)
            if name == "cpu":
                from filbert.engines.cpu import CpuEngine

                return CpuEngine(ensemble, self.threads)
        except EngineUnusableError:
            raise
        except Exception as error:  # Whatever CuPy or a driver raises, the answers of the next engine are whole.
            raise EngineUnusableError(f"the {name} engine cannot start: {str(error) or repr(error)}") from error
        from filbert.engines.numpy import NumpyEngine

        return NumpyEngine(ensemble)


def choose_engines(name: str, threads: int | None = None, device: int | None = None) -> EngineChoice:
    """The named engine alone or, for "auto", all of them."""
    if name != "auto" and name not in ENGINES:
        raise ConfigError(f"engine is {name!r}; expected one of auto, {', '.join(ENGINES)}")
    for option, value, least in (("threads", threads, 1), ("device", device, 0)):
        if value is not None and not (hasattr(value, "__index__") and value >= least):
            raise ConfigError(f"{option} is {value!r}; expected None or a whole number from {least} up")
    return EngineChoice(ENGINES if name == "auto" else (name,), threads, device)
