"""Times several predictors on the same batches."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np

Predictor = Callable[[Any], Any]

FEWEST_TURNS, TURN_SECONDS = 5, 0.05
MOST_BATCHES = 512


@dataclass(frozen=True)
class Timing:
    """Seconds a call."""

    p50: float
    p99: float


@dataclass(frozen=True)
class Particular:
    """A predictor that is fastest on rows of one memory order or dtype. Making them so is not timed."""

    predict: Predictor
    arrange: Callable[[Any], Any]

    def __call__(self, rows: Any) -> Any:
        return self.predict(self.arrange(rows))


def time_in_turns(predictors: Mapping[str, Predictor], rows: Any, batch_size: int, seconds: float) -> dict[str, Timing]:
    """Gives each about `seconds`, in short turns so that a machine's drift touches all alike.

    Calls cycle through different batches, so that no branch predictor learns the answers.
    """
    if len(rows) < batch_size:
        places = np.arange(batch_size) % len(rows)
        rows = rows[places] if isinstance(rows, np.ndarray) else rows.take(places)
    batches = [
        rows[start : start + batch_size] for start in range(0, len(rows) - batch_size + 1, batch_size)[:MOST_BATCHES]
    ]
    return time_on_batches(predictors, batches, seconds)


def time_on_batches(
    predictors: Mapping[str, Predictor], batches: Sequence[Any], seconds: float, fewest_turns: int = FEWEST_TURNS
) -> dict[str, Timing]:
    samples: dict[str, list[float]] = {name: [] for name in predictors}
    calls, upcoming = {}, {}
    for name, predict in predictors.items():
        predict(batches[-1])
        if isinstance(predict, Particular):
            calls[name], upcoming[name] = predict.predict, itertools.cycle(list(map(predict.arrange, batches)))
        else:
            calls[name], upcoming[name] = predict, itertools.cycle(batches)
    turns = max(fewest_turns, round(seconds / TURN_SECONDS))
    for _, (name, predict) in itertools.product(range(turns), calls.items()):
        deadline = perf_counter() + seconds / turns
        for batch in upcoming[name]:
            began = perf_counter()
            predict(batch)
            ended = perf_counter()
            samples[name].append(ended - began)
            if ended >= deadline:
                break
    return {name: Timing(*np.percentile(taken, [50, 99]).tolist()) for name, taken in samples.items()}
