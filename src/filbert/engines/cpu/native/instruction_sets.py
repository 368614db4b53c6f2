"""The instruction sets that kernels can be compiled for."""

import platform
from collections.abc import Collection
from dataclasses import dataclass


@dataclass(frozen=True)
class InstructionSet:
    name: str
    """As variables, messages and the library's symbols spell it."""
    lanes: int
    """Bytes in a vector register."""
    span: int
    """Entries in the table of one byte look-up."""
    cpu: str
    """LLVM's name for a level of the architecture. A model's would let in instructions that others lack."""
    features: tuple[str, ...] = ()
    """All that the code may use, by LLVM's names, which `runtime/processor.c` gives too."""


_SSSE3 = ("sse3", "ssse3")
_V2 = (*_SSSE3, "cx16", "sahf", "popcnt", "sse4.1", "sse4.2")
_V3 = (*_V2, "xsave", "movbe", "lzcnt", "bmi", "bmi2", "f16c", "fma", "avx", "avx2")
_V4 = (*_V3, "avx512f", "avx512cd", "avx512dq", "avx512vl", "avx512bw")

AVX512_VBMI = InstructionSet("avx512vbmi", 64, 64, "x86-64-v4", (*_V4, "avx512vbmi"))
AVX512 = InstructionSet("avx512", 64, 16, "x86-64-v4", _V4)
AVX2 = InstructionSet("avx2", 32, 16, "x86-64-v3", _V3)
SSSE3 = InstructionSet("ssse3", 16, 16, "x86-64", _SSSE3)
PORTABLE = InstructionSet("portable", 16, 64, "x86-64")
NEON = InstructionSet("neon", 16, 64, "generic", ("neon",))

X86_SETS = (AVX512_VBMI, AVX512, AVX2, SSSE3, PORTABLE)
"""Best first. Each has all the features of those after it."""
OWN_SETS = {isa.name: isa for isa in (X86_SETS if platform.machine() == "x86_64" else (NEON,))}
"""Those of this machine's architecture."""


def sets_within(features: Collection[str]) -> list[InstructionSet]:
    """Those that a processor with these features can run, best first."""
    return [isa for isa in OWN_SETS.values() if set(isa.features).issubset(features)]
