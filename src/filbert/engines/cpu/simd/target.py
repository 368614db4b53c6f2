"""The vector instructions that Numba will compile for, which `NUMBA_CPU_FEATURES` can restrict."""

import platform
from dataclasses import dataclass

import numba
from numba.core.codegen import get_host_cpu_features


@dataclass(frozen=True)
class InstructionSet:
    name: str
    lanes: int
    """Bytes in a vector register."""
    span: int
    """Entries in the table of one byte look-up."""


AVX512_VBMI = InstructionSet("AVX-512 VBMI", 64, 64)
AVX512 = InstructionSet("AVX-512", 64, 16)
AVX2 = InstructionSet("AVX2", 32, 16)
SSSE3 = InstructionSet("SSSE3", 16, 16)
NEON = InstructionSet("NEON", 16, 64)
PORTABLE = InstructionSet("portable", 16, 64)


def _detect() -> InstructionSet:
    if platform.machine() in ("aarch64", "arm64"):
        return NEON
    features = getattr(numba.config, "CPU_FEATURES", None)
    enabled = (get_host_cpu_features() if features is None else features).split(",")
    by_feature = {"+avx512vbmi": AVX512_VBMI, "+avx512bw": AVX512, "+avx2": AVX2, "+ssse3": SSSE3}
    return next((found for feature, found in by_feature.items() if feature in enabled), PORTABLE)


TARGET = _detect()
