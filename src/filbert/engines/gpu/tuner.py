"""Times the launch variants on the card at hand, and the card against the CPU. What it finds is cached."""

import hashlib
import json
import logging
import math
import os
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.engines.gpu.card_forests import LaunchTable
from filbert.engines.gpu.cuda import Card
from filbert.engines.gpu.launcher import Launch, Wanted, launchers_of
from filbert.engines.protocol import Array
from filbert.process import cache

TUNE_VARIABLE = "FILBERT_GPU_TUNE"
TUNING_SECONDS, CROSSOVER_SECONDS = 1.5, 0.4
TIMED_SIZES = (1, 16, 128, 1024, 8192, 65536, 524288)
UNTIMED_CROSSOVER = 64

_LARGEST_BATCH_BYTES = 128 << 20
_LONGEST_CALL_SECONDS = 0.03
_REPEATS, _SECONDS_PER_TIMING = 9, 0.002
_CLEAR_GAIN = 0.97
"""A variant replaces the best so far only if it takes less than this share of its time."""

logger = logging.getLogger("filbert")


def remembered(kind: str, identity: tuple[Any, ...], measure: Callable[[], Any]) -> Any:
    """What `measure` gives, from the cache if it has run before for this identity. None if timing is turned off."""
    if os.environ.get(TUNE_VARIABLE) == "0":
        return None
    entry = f"gpu-{kind.replace(' ', '-')}-{hashlib.sha256(repr(identity).encode()).hexdigest()[:16]}.json"
    if (stored := cache.read_entry(entry)) is None:
        stored = json.dumps(measure()).encode()
        cache.write_entry(entry, stored)
    logger.info("GPU %s, in rows: %s", kind, stored.decode())
    return json.loads(stored)


def timing_rows(question: Wanted, n_features: int, dtype: np.dtype[Any]) -> int:
    """How many rows the largest timed batch has."""
    row_bytes = (n_features + math.prod(question.row_shape)) * dtype.itemsize
    return min(TIMED_SIZES[-1], 1 << (max(1, _LARGEST_BATCH_BYTES // row_bytes).bit_length() - 1))


def fastest_variants(card: Card, variants: LaunchTable, question: Wanted, rows: Array) -> dict[int, str]:
    """For device rows, each timed batch size's best variant. Those that did best at one size go first at the next."""
    deadline, sizes = time.perf_counter() + TUNING_SECONDS, sorted({min(size, len(rows)) for size in TIMED_SIZES})
    fastest: dict[int, str] = {}
    earlier: dict[str, float] = {}
    for place, n_rows in enumerate(sizes):
        now, launches = time.perf_counter(), variants.at(n_rows)
        stop, best = now + (deadline - now) / (len(sizes) - place), "default"
        seconds: dict[str, float] = {}
        for name in sorted(launches, key=lambda name: (name != "default", _standing(name, earlier))):
            seconds[name] = time_launch(card, launches[name], question, rows[:n_rows], seconds.get(best, math.inf))
            if seconds[name] < _CLEAR_GAIN * seconds[best]:
                best = name
            if time.perf_counter() > stop:
                break
        fastest[n_rows], earlier = best, {name: taken / seconds[best] for name, taken in seconds.items()}
        if seconds[best] > _LONGEST_CALL_SECONDS or time.perf_counter() > deadline:
            # Larger batches keep the untuned choice.
            return fastest | {8 * n_rows: "default"} if n_rows < len(rows) else fastest
    return fastest


def _standing(name: str, earlier: dict[str, float]) -> float:
    """A variant's time over the best at the size before. One that was not distinct there is worth a look."""
    return earlier.get(name, 1.2)


def time_launch(card: Card, launch: Launch, question: Wanted, rows: Array, to_beat: float = math.inf) -> float:
    launchers = launchers_of(card)
    return best_seconds(lambda: launchers.run(lambda _: launch, question, rows, None), to_beat)


def best_seconds(call: Callable[[], object], to_beat: float = math.inf) -> float:
    """The first run may have to allocate, so there is a second, unless the first was long and hopeless."""
    times: list[float] = []
    while len(times) < 2 or (len(times) < _REPEATS and sum(times) < _SECONDS_PER_TIMING):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
        if times[0] > 2 * to_beat + _SECONDS_PER_TIMING:
            break
    return min(times)


def crossover(on_cpu: Callable[[Any], object], on_gpu: Callable[[Any], object], rows: NDArray[Any]) -> int:
    """The most host rows that the CPU answers sooner than the card, trip included."""
    deadline, most, n_rows = time.perf_counter() + CROSSOVER_SECONDS, 0, 1
    # The CPU changes kernels as batches grow, so it can win again after losing once.
    while n_rows <= min(len(rows), 8 * max(1, most)) and time.perf_counter() < deadline:
        batch = rows[:n_rows]
        gpu_seconds = best_seconds(partial(on_gpu, batch))
        if best_seconds(partial(on_cpu, batch), gpu_seconds) < gpu_seconds:
            most = n_rows
        n_rows *= 2
    return int(most * math.sqrt(2))
