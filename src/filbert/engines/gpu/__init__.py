from filbert.engines.gpu.engine import GpuEngine
from filbert.engines.gpu.routing import RoutingEngine

__all__ = ["GpuEngine", "RoutingEngine"]
