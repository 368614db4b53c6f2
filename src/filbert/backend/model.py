"""Where installed backends find their class. Every release keeps this module."""

from filbert.backend.isolated.model import TritonPythonModel

__all__ = ["TritonPythonModel"]
