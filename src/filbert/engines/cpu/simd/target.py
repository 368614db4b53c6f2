"""The instruction set that kernels are compiled for: the best that the processor has and Numba's variables allow."""

import os
import platform
from collections.abc import Mapping
from dataclasses import dataclass

import llvmlite.binding as llvm


@dataclass(frozen=True)
class InstructionSet:
    name: str
    lanes: int
    """Bytes in a vector register."""
    span: int
    """Entries in the table of one byte look-up."""
    cpu: str
    """LLVM's name for a level of the architecture. A model's would let in instructions that others lack."""
    features: tuple[str, ...] = ()
    """All that the code may use."""
    signs: tuple[str, ...] = ()
    """Any of these in `NUMBA_CPU_FEATURES` stands for the whole set."""


_IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
_SSSE3 = ("sse3", "ssse3")
_V2 = (*_SSSE3, "cx16", "sahf", "popcnt", "sse4.1", "sse4.2")
_V3 = (*_V2, "xsave", "movbe", "lzcnt", "bmi", "bmi2", "f16c", "fma", "avx", "avx2")
_V4 = (*_V3, "avx512f", "avx512cd", "avx512dq", "avx512vl", "avx512bw")

AVX512_VBMI = InstructionSet("AVX-512 VBMI", 64, 64, "x86-64-v4", (*_V4, "avx512vbmi"), ("avx512vbmi",))
AVX512 = InstructionSet("AVX-512", 64, 16, "x86-64-v4", _V4, ("avx512bw",))
AVX2 = InstructionSet("AVX2", 32, 16, "x86-64-v3", _V3, ("avx2", "avx512f"))
SSSE3 = InstructionSet("SSSE3", 16, 16, "x86-64", _SSSE3, ("ssse3", "sse4.1", "sse4.2", "avx"))
NEON = InstructionSet("NEON", 16, 64, "generic", ("neon",))
PORTABLE = InstructionSet("portable", 16, 64, "x86-64" if _IS_X86 else "generic")

X86_SETS = (AVX512_VBMI, AVX512, AVX2, SSSE3, PORTABLE)
"""Best first. Each has all the features of those after it."""
OWN_SETS = X86_SETS if _IS_X86 else (NEON,) if platform.machine() in ("aarch64", "arm64") else (PORTABLE,)
"""Those of this machine's architecture."""


def best_x86_set(present: Mapping[str, bool], environment: Mapping[str, str]) -> InstructionSet:
    """The variables can only take features away, so no setting runs code that the processor lacks."""
    usable = {feature for feature, is_present in present.items() if is_present}
    listed = environment.get("NUMBA_CPU_FEATURES", "" if environment.get("NUMBA_CPU_NAME") == "generic" else None)
    if listed is not None:
        flags = listed.replace(" ", "").split(",")
        asked = [isa for isa in X86_SETS if any(f"+{sign}" in flags for sign in isa.signs)]
        usable &= {feature for isa in asked for feature in isa.features if f"-{feature}" not in flags}
    if environment.get("NUMBA_ENABLE_AVX") == "0":
        usable.discard("avx")
    return next(isa for isa in X86_SETS if usable.issuperset(isa.features))


# LLVM reports a vector extension only if the operating system saves its registers too.
TARGET = best_x86_set(llvm.get_host_cpu_features(), os.environ) if _IS_X86 else OWN_SETS[0]
"""Fixed before kernels and plans are imported. The compiler's process sets it to the one that it is asked for."""
