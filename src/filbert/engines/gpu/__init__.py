from filbert.engines.gpu.engine import GpuEngine

__all__ = ["GpuEngine"]
