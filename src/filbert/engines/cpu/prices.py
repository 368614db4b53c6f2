"""The nanoseconds for each thing that `work.py` counts, as `qa.benchmarks.choices --fit` found.

AVX2's are from a Zen 3 core, and the others from an Ice Lake. All take AVX2's price of a sprig.
"""

from typing import NamedTuple

from filbert.engines.cpu.native import instruction_sets
from filbert.engines.cpu.work import AbreastWork, BlockWork, SlicedWork, Walked


class Prices(NamedTuple):
    walked: Walked
    abreast: AbreastWork
    sliced: SlicedWork
    narrow: BlockWork
    broad: BlockWork


PRICES = {
    instruction_sets.AVX512_VBMI: Prices(
        Walked(33, 1.1, 1.1, 1.2, 0.51, 0.87, 0.056),
        AbreastWork(22, 6.1, 6, 1.2, 0.37, 0.14, 0, 2.1, 0, 1.9, 3.6),
        SlicedWork(0.14, 1.3, 0, 0.02, 0.53),
        BlockWork(750, 0.24, 0.98, 1, 0.4),
        BlockWork(1100, 0, 2.4, 1.5, 0.88),
    ),
    instruction_sets.AVX512: Prices(
        Walked(31, 1.2, 2.2, 1.1, 0.19, 0.95, 0.046),
        AbreastWork(55, 5.4, 6.3, 1.2, 0.39, 0.16, 0, 1.7, 0.26, 2, 3.6),
        SlicedWork(0.13, 1.2, 0.15, 0.031, 0.52),
        BlockWork(570, 0.8, 0.97, 1.2, 0.42),
        BlockWork(780, 0, 2.5, 1.7, 0.75),
    ),
    instruction_sets.AVX2: Prices(
        Walked(0, 1.1, 0, 1.1, 0.54, 0.71, 0.08),
        AbreastWork(80, 0, 3.3, 0.93, 0.42, 0.15, 2.4, 0.41, 0.29, 3.8, 3.6),
        SlicedWork(0.13, 2.1, 0.16, 0.046, 0.48),
        BlockWork(790, 1.8, 0.7, 0.66, 0.28),
        BlockWork(690, 3.9, 1.8, 1.3, 0.88),
    ),
    instruction_sets.SSSE3: Prices(
        Walked(32, 1.5, 3.3, 0.95, 0.41, 0.83, 0.044),
        AbreastWork(61, 0, 9.2, 0.6, 0.5, 0.17, 10, 1.1, 0.34, 5.7, 3.6),
        SlicedWork(0.41, 6.4, 0.27, 0.13, 0.42),
        BlockWork(870, 3.1, 1.2, 1.7, 0.26),
        BlockWork(1900, 15, 6.5, 2.7, 1.4),
    ),
    instruction_sets.PORTABLE: Prices(
        Walked(30, 2, 3.1, 1.1, 0.48, 0.88, 0.058),
        AbreastWork(0, 4.3, 8.9, 1.5, 0.7, 0.18, 8.3, 3.2, 7.4, 7.8, 3.6),
        SlicedWork(2.2, 9.5, 0, 0, 0.21),
        BlockWork(1300, 0, 1.3, 1.7, 0.73),
        BlockWork(3900, 2.3, 7.3, 3.6, 0),
    ),
}
PRICES[instruction_sets.NEON] = PRICES[instruction_sets.SSSE3]
