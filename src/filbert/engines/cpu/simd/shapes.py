"""The sizes of vectors, bitmaps and tables, which plans and kernels must agree on."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.engines.cpu.simd.target import TARGET

NARROW_ROWS, BROAD_ROWS = 64, 512
"""The rows in a bitmap."""

LANES, SPAN = TARGET.lanes, TARGET.span
CHUNK_BYTES = 4 * SPAN
MOST_ENTRIES = 128


def pack_chunks(words: NDArray[Any], continues: NDArray[np.bool_]) -> NDArray[np.uint8]:
    """(chunks, SPAN) words as (chunks, 4, SPAN) bytes. One that `continues` a table is XORed with the one before."""
    words = words.view(np.uint32)
    words = np.where(continues[:, None], words ^ np.roll(words, 1, axis=0), words)
    return np.stack([(words >> shift).astype(np.uint8) for shift in (0, 8, 16, 24)], axis=1)
