"""CityHash64, as it was in release 1.0.2, for a whole column of texts."""

from typing import Any

import numpy as np

from filbert.engines.cpu.simd.jit import inline
from filbert.engines.cpu.simd.memory import pointer_to

_K0, _K1 = np.uint64(0xC3A5C85C97CB3127), np.uint64(0xB492B66FBE98F273)
_K2, _K3 = np.uint64(0x9AE16A3B2F90404F), np.uint64(0xC949D7C7509E6557)
_MULTIPLIER = np.uint64(0x9DDFEA08EB382D69)


@inline
def _word(place: Any) -> Any:
    return np.uint64(pointer_to(np.int64, place)[0])


@inline
def _rotated(word: Any, bits: int) -> Any:
    return word >> np.uint64(bits) | word << np.uint64(64 - bits)


@inline
def _folded(word: Any) -> Any:
    return word ^ word >> np.uint64(47)


@inline
def _mixed(first: Any, second: Any) -> Any:
    return _folded((second ^ _folded((first ^ second) * _MULTIPLIER)) * _MULTIPLIER) * _MULTIPLIER


@inline
def _half(seed: Any, middle: Any, last: Any) -> Any:
    """Of a text of over 32 bytes."""
    after_one = seed + _word(middle)
    after_two = after_one + _word(middle + 8)
    return after_two + last, _rotated(seed + last, 52) + _rotated(seed, 37) + _rotated(after_one, 7) + _rotated(
        after_two, 31
    )


@inline
def _weak(text: Any, first: Any, second: Any) -> Any:
    """Of 32 bytes, from two seeds."""
    start, last = first + _word(text), _word(text + 24)
    total = start + _word(text + 8) + _word(text + 16)
    return total + last, _rotated(second + start + last, 21) + _rotated(total, 44) + start


@inline
def _long_hash(text: Any, length: int) -> Any:
    """The last 64 bytes seed a state, through which the text then passes 64 bytes at a time."""
    size, end = np.uint64(length), text + length
    y = _word(end + -16) ^ _K1
    v, w = _weak(end + -64, size, y), _weak(end + -32, size * _K1, _K0)
    z = (_word(end + -56) ^ _K0) + _folded(v[1]) * _K1
    x, y = _rotated(z + _word(text), 39) * _K1, _rotated(y, 33) * _K1
    for start in range(0, length - 64, 64):
        mixed = _rotated(x + y + v[0] + _word(text + (start + 16)), 37) * _K1 ^ w[1]
        y = _rotated(y + v[1] + _word(text + (start + 48)), 42) * _K1 ^ v[0]
        x, z = _rotated(z ^ w[0], 33), mixed
        v, w = _weak(text + start, v[1] * _K1, z + w[0]), _weak(text + (start + 32), x + w[1], y)
    return _mixed(_mixed(v[0], w[0]) + _folded(y) * _K1 + z, _mixed(v[1], w[1]) + x)


@inline
def _hash(text: Any, length: int) -> Any:
    size, end = np.uint64(length), text + length
    if length > 64:
        return _long_hash(text, length)
    if length > 32:
        front = _half(_word(text) + (size + _word(end + -16)) * _K0, text + 8, _word(text + 24))
        back = _half(_word(text + 16) + _word(end + -32), end + -24, _word(end + -8))
        both = _folded((front[0] + back[1]) * _K2 + (back[0] + front[1]) * _K0)
        return _folded(both * _K0 + front[1]) * _K2
    if length > 16:
        first, second, last = _word(text) * _K1, _word(text + 8), _word(end + -8) * _K2
        left = _rotated(first - second, 43) + _rotated(last, 30) + _word(end + -16) * _K0
        return _mixed(left, first + _rotated(second ^ _K3, 20) - last + size)
    if length > 8:
        return _mixed(_word(text), _rotated(_word(end + -8) + size, length)) ^ _word(end + -8)
    if length >= 4:
        head, tail = pointer_to(np.uint32, text)[0], pointer_to(np.uint32, end + -4)[0]
        return _mixed(np.uint64(length + (head << 3)), np.uint64(tail))
    if length > 0:
        early, late = text[0] + (text[length >> 1] << 8), length + (text[length - 1] << 2)
        return _folded(np.uint64(early) * _K2 ^ np.uint64(late) * _K3) * _K2
    return _K2


def hashes_kernel(starts: Any, data: Any, n_texts: int, out: Any) -> int:
    """Writes the low 32 bits of each hash, signed, as a float64."""
    bounds, codes = pointer_to(np.int64, starts), pointer_to(np.float64, out)
    for row in range(n_texts):
        codes[row] = np.int32(_hash(data + bounds[row], bounds[row + 1] - bounds[row]))
    return 1
