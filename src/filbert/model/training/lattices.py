"""What a number's last bits say of the precision that it was once held in.

Evidence is counted in bits against each precision: 10 more against one than another makes it 1,000 times less likely.
"""

from typing import Any, NamedTuple

import numpy as np

from filbert.model.ensemble import Doubles

Evidence = Doubles
"""Bits against float16, float32 and float64, along the last axis."""

HALF, SINGLE, DOUBLE = range(3)
DECISIVE = 12.0
SUSPICIOUS = 7.0
"""Too little to act on, and too much to ignore."""
PROOF = 1e6
SOME_INPUT = -1
"""In place of an input's number, for a sign that at least one of them was float64."""
LARGEST = 1e30
"""Libraries write larger thresholds to mean infinity, and ones below its inverse to mean zero."""


class _Lattice(NamedTuple):
    digits: int
    least_exponent: int
    largest: float
    slack: int
    """Midway between values of different sizes, a number may take this many more digits."""


_LATTICES = {HALF: _Lattice(11, -13, 65504.0, 4), SINGLE: _Lattice(24, -125, LARGEST, 8)}
_ROUND_FRACTION = 1 / 16


def proof_of(precision: int) -> Evidence:
    return np.where(np.arange(3) == precision, 0.0, PROOF)


def spacing(numbers: Doubles, precision: int) -> Doubles:
    """The gap between the floats of that precision, around each number."""
    digits, least_exponent = _LATTICES[precision][:2] if precision in _LATTICES else (53, -1021)
    return np.ldexp(1.0, np.maximum(np.frexp(numbers)[1], least_exponent) - digits)


def last_bit(numbers: Doubles, noise: Any = 0.0) -> tuple[Doubles, Doubles]:
    """The value of each number's lowest bit, and the least that this could be once its noise is rounded off."""
    least = np.ldexp(4.0, np.frexp(np.maximum(noise, spacing(numbers, DOUBLE)))[1])
    counts = np.rint(np.abs(numbers) / least).astype(np.int64)
    return (counts & -counts) * least, least


def on_lattices(numbers: Doubles, noise: Any = 0.0, are_computed: bool = False) -> Evidence:
    """For each number that is a column's value, or lies midway between two.

    Raw data is often round, and so fits a narrow dtype by nature. What a logarithm has computed is not.
    """
    evidence, size = np.zeros((len(numbers), 3)), np.abs(numbers)
    is_usable = (size > 1 / LARGEST) & (size < LARGEST) & np.isfinite(noise)
    size = np.where(is_usable, size, 1.0)
    bit, least = last_bit(size, np.where(is_usable, noise, 0.0))
    for precision, lattice in _LATTICES.items():
        step = spacing(size, precision)
        # Noise must leave room to tell.
        room = np.log2(step / least)
        can_tell = is_usable & (bit > 0) & (room >= lattice.slack + 4)
        fits, nearly = (size <= lattice.largest) & (2 * bit >= step), bit * 2**lattice.slack >= step
        evidence[:, precision] += can_tell * np.where(fits, 0, np.where(nearly, 3, DECISIVE + 1))
        if are_computed:
            worth = fits * (bit < _ROUND_FRACTION) * np.minimum(room - 1, DECISIVE + 1)
        elif precision == HALF:
            worth = 3.0 * (fits & (bit < 0.5) & (bit <= 2 * step))
        else:
            # Integers fit by nature where the dtype counts in ones, and so do round ones beyond that.
            is_coarse = fits & ((bit < 0.5) | (step > 2)) & (np.fmod(np.rint(size / least) * least, 2.5) != 0)
            is_fraction = nearly & (bit < _ROUND_FRACTION)
            worth = np.where(is_fraction, np.minimum(20, room + np.log2(bit / step)), is_coarse * 2.0)
            # One that leaves many last digits unused could as well be a round number in any dtype.
            worth = worth * (bit <= step * np.where(is_fraction, 128, 16))
        evidence[:, precision + 1 :] += (can_tell * worth)[:, None]
    return evidence


def in_a_mean(mean: float, deviation: float, counts: Doubles) -> Evidence:
    """For a mean that was taken in doubles, over one of these numbers of values. Their sum keeps their last bits."""
    evidence, sums = np.zeros(3), mean * counts
    if not (1 / LARGEST < abs(mean) < LARGEST and deviation < LARGEST):
        return evidence
    size, tries = abs(mean) + deviation, np.log2(len(counts))
    bit, least = last_bit(sums)
    if (bit >= _ROUND_FRACTION).any():
        return evidence
    step, noise = spacing(np.array(size), SINGLE), spacing(np.abs(sums) + deviation * np.sqrt(counts), DOUBLE)
    # Each addition of a decimal fraction rounds.
    tolerance = noise * (4 + np.sqrt(counts))
    for places in range(1, 7):
        if (np.abs(sums - np.round(sums, places)) <= tolerance).any():
            # Rounding each value to float32 would have moved the sum by about this much.
            drift = step * np.sqrt(counts) / 4
            evidence[:DOUBLE] = max(0, np.log2(np.minimum(drift, 10.0**-places) / tolerance).min() - tries)
            return evidence
    unused = np.log2(np.maximum(bit, least) / np.maximum(2 * noise, least)) * (bit <= 4 * step)
    if unused.max() - tries > 3:
        evidence[DOUBLE] = unused.max() - tries
    elif len(counts) == 1:
        # Only a float32 that is very near zero has so low a bit. Some columns abound in those, hence the limit.
        evidence[:DOUBLE] = np.clip(-np.log2(counts * np.maximum(bit, least) / step)[0], 0, SUSPICIOUS)
    return evidence
