from filbert.engines.numpy.engine import NumpyEngine

__all__ = ["NumpyEngine"]
