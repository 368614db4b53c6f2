"""Bitmaps hold one bit for each row of a block: row `r` is bit `r // W` of byte `r % W`, for W bytes.

Kernels learn W from `none`, the bitmap with no row set, so one source serves every block size.
"""

from typing import Any

from filbert.engines.cpu.simd.jit import as_int, inline
from filbert.engines.cpu.simd.vectors import load_like, size_of, store


@inline
def get(bitmaps: Any, index: int, none: Any) -> Any:
    return load_like(bitmaps + index * size_of(none), none)


@inline
def get_eight(bitmaps: Any, none: Any) -> Any:
    step = size_of(none)
    return (
        *(load_like(bitmaps, none), load_like(bitmaps + step, none)),
        *(load_like(bitmaps + 2 * step, none), load_like(bitmaps + 3 * step, none)),
        *(load_like(bitmaps + 4 * step, none), load_like(bitmaps + 5 * step, none)),
        *(load_like(bitmaps + 6 * step, none), load_like(bitmaps + 7 * step, none)),
    )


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
    return transpose_by(vectors, as_int(1))


@inline
def transpose_by(vectors: Any, size: int) -> Any:
    """Run `j` of vector `i` trades places with run `i` of vector `j`, in each eight runs of 1 bit or of 8."""
    v0, v1, v2, v3, v4, v5, v6, v7 = vectors
    ones = 0x5555555555555555 if size == 1 else 0x00FF00FF00FF00FF
    twos = 0x3333333333333333 if size == 1 else 0x0000FFFF0000FFFF
    fours = 0x0F0F0F0F0F0F0F0F if size == 1 else 0x00000000FFFFFFFF
    (v0, v1), (v2, v3) = _exchange(v0, v1, size, ones), _exchange(v2, v3, size, ones)
    (v4, v5), (v6, v7) = _exchange(v4, v5, size, ones), _exchange(v6, v7, size, ones)
    (v0, v2), (v1, v3) = _exchange(v0, v2, 2 * size, twos), _exchange(v1, v3, 2 * size, twos)
    (v4, v6), (v5, v7) = _exchange(v4, v6, 2 * size, twos), _exchange(v5, v7, 2 * size, twos)
    (v0, v4), (v1, v5) = _exchange(v0, v4, 4 * size, fours), _exchange(v1, v5, 4 * size, fours)
    (v2, v6), (v3, v7) = _exchange(v2, v6, 4 * size, fours), _exchange(v3, v7, 4 * size, fours)
    return v0, v1, v2, v3, v4, v5, v6, v7
