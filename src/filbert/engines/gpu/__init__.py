from filbert.engines.gpu.engine import GpuEngine
from filbert.engines.gpu.router import RoutingEngine

__all__ = ["GpuEngine", "RoutingEngine"]
