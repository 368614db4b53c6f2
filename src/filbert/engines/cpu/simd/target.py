"""`TARGET` is the instruction set that kernels and plans are shaped for.

The compiler's process sets it before it imports a kernel. In any other, it is the set that the library runs with.
"""

from typing import Any

from filbert.engines.cpu.native.instruction_sets import InstructionSet
from filbert.engines.cpu.native.library import running_set

TARGET: InstructionSet


def __getattr__(name: str) -> Any:
    if name != "TARGET":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return running_set()
