"""The sizes of vectors, bitmaps and tables, which plans and kernels must agree on."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.engines.cpu.simd.target import TARGET

NARROW_ROWS, BROAD_ROWS = 64, 512
"""The rows in a bitmap."""
BITMAP_BYTES = BROAD_ROWS // 8

LANES, SPAN = TARGET.lanes, TARGET.span
CHUNK_BYTES = 4 * SPAN
ADDS_CHUNKS = SPAN == 16
"""An instruction with so short a table gives 0 for a negative index, so chunks are added up and not chosen from."""
MOST_ENTRIES = 128 if ADDS_CHUNKS else 256
IN_HALVES = LANES == 32
"""Such a register is two halves of 16 bytes, which its fast shuffles do not cross."""

PERMUTES_WORDS = "avx512f" in TARGET.features
WORD_LANES, WORD_SPAN = 16, 32
"""Such a processor looks up so many 32-bit words at once, in a table of so many."""


def pack_chunks(words: NDArray[Any], continues: NDArray[np.bool_]) -> NDArray[np.uint8]:
    """(chunks, SPAN) words as (chunks, 4, SPAN) bytes. Some continue the table of the one before."""
    planes = np.stack([(words >> shift).astype(np.uint8) for shift in (0, 8, 16, 24)], axis=1)
    return np.where(continues[:, None, None] & ADDS_CHUNKS, planes - np.roll(planes, 1, axis=0), planes)
