"""The engines, and the choice between them. Each is imported only when asked for."""

import logging

from filbert.engines.protocol import Engine
from filbert.ensemble import Ensemble
from filbert.errors import ConfigError, EngineError

ENGINES = ("gpu", "cpu", "numpy")

logger = logging.getLogger("filbert")


def create_engine(ensemble: Ensemble, name: str, threads: int | None, device: int | None) -> Engine:
    """The named engine or, for "auto", the first that starts on this machine."""
    if name != "auto" and name not in ENGINES:
        raise ConfigError(f"engine is {name!r}; expected one of auto, {', '.join(ENGINES)}")
    for option, value, least in (("threads", threads, 1), ("device", device, 0)):
        if value is not None and not (hasattr(value, "__index__") and value >= least):
            raise ConfigError(f"{option} is {value!r}; expected None or a whole number from {least} up")
    if name == "auto":
        for candidate, level in (("gpu", logging.DEBUG), ("cpu", logging.WARNING)):
            try:
                return _start(ensemble, candidate, threads, device)
            except EngineError as error:
                logger.log(level, "not using the %s engine: %s", candidate, error)
        name = "numpy"
    return _start(ensemble, name, threads, device)


def _start(ensemble: Ensemble, name: str, threads: int | None, device: int | None) -> Engine:
    try:
        if name == "gpu":
            from filbert.engines.gpu import GpuEngine

            return GpuEngine(ensemble, device)
        if name == "cpu":
            from filbert.engines.cpu import CpuEngine

            return CpuEngine(ensemble, threads)
    except ImportError as error:
        raise EngineError(f"the {name} engine cannot start: {error}") from error
    from filbert.engines.numpy import NumpyEngine

    return NumpyEngine(ensemble)
