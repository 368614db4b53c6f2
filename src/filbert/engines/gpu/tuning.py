"""Times the kernel variants on the card at hand."""

import logging
import time
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.engines.gpu.cuda import Card
from filbert.engines.gpu.lanes import Job, lanes_of
from filbert.engines.gpu.plans import Recipe
from filbert.engines.gpu.programs import Predictor
from filbert.engines.protocol import VALUE, Array
from filbert.ensemble import Ensemble

BATCH_SIZES = (1, 64, 1024, 16384, 262144)
_BATCH_BYTES = 128 << 20
_SAMPLE_CELLS = 1 << 20
_REPEATS, _SECONDS_PER_VARIANT = 15, 0.005

logger = logging.getLogger("filbert")


def tune(card: Card, ensemble: Ensemble, predictor: Predictor, dtype: np.dtype[Any]) -> None:
    """Has the predictor use the fastest variant at each batch size."""
    most_rows = max(1, _BATCH_BYTES // ((ensemble.n_features + ensemble.n_outputs) * dtype.itemsize))
    fastest = {}
    for n_rows in sorted({min(size, most_rows) for size in BATCH_SIZES}):
        rows = card.upload(sample_rows(ensemble, n_rows, dtype))
        seconds = time_variants(card, ensemble, predictor, rows)
        fastest[n_rows] = min(seconds, key=seconds.__getitem__)
    predictor.prefer(fastest)
    logger.info("fastest GPU kernels: %s", ", ".join(f"{recipe} at {n} rows" for n, recipe in fastest.items()))


def time_variants(card: Card, ensemble: Ensemble, predictor: Predictor, rows: Array) -> dict[Recipe, float]:
    """Each variant's best seconds for a whole call on device rows."""
    lanes, shape = lanes_of(card), (len(rows), ensemble.n_outputs)

    def seconds(job: Job) -> float:
        times: list[float] = []
        # The first run may have to allocate, so there is always a second.
        while len(times) < 2 or (len(times) < _REPEATS and sum(times) < _SECONDS_PER_VARIANT):
            start = time.perf_counter()
            lanes.run(lambda _: job, VALUE, rows, None, shape, rows.dtype)
            times.append(time.perf_counter() - start)
        return min(times)

    return {recipe: seconds(job) for recipe, job in predictor.variants(len(rows)).items()}


def sample_rows(ensemble: Ensemble, n_rows: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Rows beside the forest's own thresholds and in its categories, which lie where its training data did."""
    rng, nodes, columns = np.random.default_rng(0), ensemble.nodes, ensemble.columns
    n_distinct = min(n_rows, max(1, _SAMPLE_CELLS // ensemble.n_features))
    inner = np.flatnonzero(nodes.column >= 0)
    by_column = inner[np.argsort(nodes.column[inner])]
    counts = np.bincount(nodes.column[inner], minlength=len(columns.feature))
    shape = (n_distinct, len(counts))
    thresholds = nodes.threshold[by_column[np.cumsum(counts) - 1 - (rng.random(shape) * counts).astype(np.int64)]]
    categories = rng.choice(np.append(ensemble.category_sets.members, 0), shape)
    rows = np.zeros((n_distinct, ensemble.n_features), dtype)
    with np.errstate(over="ignore"):
        beside = np.nextafter(thresholds.astype(dtype), rng.choice([-np.inf, np.inf], shape).astype(dtype))
    rows[:, columns.feature] = np.where(columns.categorical, categories, beside)
    return np.resize(rows, (n_rows, ensemble.n_features))
