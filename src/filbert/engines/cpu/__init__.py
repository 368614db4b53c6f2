from filbert.engines.cpu.engine import CpuEngine, precompile

__all__ = ["CpuEngine", "precompile"]
