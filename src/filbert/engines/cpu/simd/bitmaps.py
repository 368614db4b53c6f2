"""Bitmaps hold one bit for each row of a block: row `r` is bit `r // W` of byte `r % W`, for W bytes.

Kernels learn W from `none`, the bitmap with no row set, so one source serves every block size.
"""

from typing import Any

from filbert.engines.cpu.simd.jit import inline
from filbert.engines.cpu.simd.vectors import load_like, size_of, store


@inline
def get(bitmaps: Any, index: int, none: Any) -> Any:
    return load_like(bitmaps + index * size_of(none), none)


@inline
def put(bitmaps: Any, index: int, bitmap: Any) -> None:
    store(bitmaps + index * size_of(bitmap), bitmap)


@inline
def in_row_order(bitmap: int) -> int:
    """A narrow bitmap with row `r` at bit `r`."""
    for shift, mask in ((7, 0x00AA00AA00AA00AA), (14, 0x0000CCCC0000CCCC), (28, 0x00000000F0F0F0F0)):
        differing = (bitmap ^ (bitmap >> shift)) & mask
        bitmap ^= differing ^ (differing << shift)
    return bitmap


@inline
def _exchange(low: Any, high: Any, shift: int, mask: int) -> tuple[Any, Any]:
    differing = ((low >> shift) ^ high) & mask
    return low ^ (differing << shift), high ^ differing


@inline
def transpose(vectors: Any) -> Any:
    """Turns eight bitmaps into a byte per row, in row order, whose bit `i` comes from bitmap `i`; and back."""
    v0, v1, v2, v3, v4, v5, v6, v7 = vectors
    ones, twos, fours = 0x5555555555555555, 0x3333333333333333, 0x0F0F0F0F0F0F0F0F
    (v0, v1), (v2, v3) = _exchange(v0, v1, 1, ones), _exchange(v2, v3, 1, ones)
    (v4, v5), (v6, v7) = _exchange(v4, v5, 1, ones), _exchange(v6, v7, 1, ones)
    (v0, v2), (v1, v3) = _exchange(v0, v2, 2, twos), _exchange(v1, v3, 2, twos)
    (v4, v6), (v5, v7) = _exchange(v4, v6, 2, twos), _exchange(v5, v7, 2, twos)
    (v0, v4), (v1, v5) = _exchange(v0, v4, 4, fours), _exchange(v1, v5, 4, fours)
    (v2, v6), (v3, v7) = _exchange(v2, v6, 4, fours), _exchange(v3, v7, 4, fours)
    return v0, v1, v2, v3, v4, v5, v6, v7
