"""The nanoseconds for each thing that `work.py` counts, as `qa.benchmarks.choices --fit` found on an Ice Lake core."""

from typing import NamedTuple

from filbert.engines.cpu.simd import target
from filbert.engines.cpu.work import Abreast, Block, Sliced, Walked


class Prices(NamedTuple):
    walked: Walked
    abreast: Abreast
    sliced: Sliced
    narrow: Block
    broad: Block


PRICES = {
    target.AVX512_VBMI: Prices(
        Walked(5.6, 1.2, 1.5, 0.84, 0, 0.85, 0.051),
        Abreast(0, 5.6, 5.8, 0.92, 0.58, 0, 0, 2.3, 0.033, 2),
        Sliced(0.12, 1.5, 0, 0.013, 0.43),
        Block(640, 0, 1.2, 1.2, 0.29),
        Block(720, 2.2, 2.6, 1.2, 0.48),
    ),
    target.AVX512: Prices(
        Walked(5.4, 1.7, 1.7, 0.99, 0, 0.88, 0.054),
        Abreast(0, 6.2, 6, 1, 0.6, 0, 0, 2.1, 0.19, 2.6),
        Sliced(0.14, 1.6, 0, 0.01, 0.43),
        Block(820, 0, 1.2, 1.2, 0.25),
        Block(1200, 6.5, 2.7, 0.99, 0.38),
    ),
    target.AVX2: Prices(
        Walked(9.5, 1.9, 3.9, 1.4, 0, 1.2, 0.11),
        Abreast(1.1, 13, 8.9, 2, 1.1, 0, 0.27, 1.2, 0.51, 6.4),
        Sliced(0.34, 4.6, 0.33, 0.12, 0.59),
        Block(930, 0, 1.6, 1.8, 0.51),
        Block(770, 9.9, 4, 2.8, 1.3),
    ),
    target.SSSE3: Prices(
        Walked(18, 1.6, 3, 0.85, 0, 0.8, 0.059),
        Abreast(0, 9.2, 8, 1, 0.97, 0, 5.4, 1.1, 0.32, 5.4),
        Sliced(0.4, 7.6, 0.23, 0.13, 0.41),
        Block(880, 0.024, 1.5, 1.5, 0.27),
        Block(1100, 14, 6.5, 2.9, 1.2),
    ),
    target.PORTABLE: Prices(
        Walked(8.9, 1.9, 3.6, 0.93, 0, 0.82, 0.052),
        Abreast(0, 11, 7.2, 1.3, 0.87, 0, 3.2, 2.9, 7.3, 6.6),
        Sliced(2, 8.2, 0, 0, 0.17),
        Block(1400, 0, 1.4, 1.6, 0.19),
        Block(4700, 9.1, 6.3, 4, 0),
    ),
}
PRICES[target.NEON] = PRICES[target.SSSE3]
