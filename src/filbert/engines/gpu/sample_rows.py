"""Made-up rows, for checking and timing a forest before it has seen any."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.ensemble import Ensemble

_SAMPLE_CELLS = 1 << 18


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


def probe_rows(ensemble: Ensemble, n_rows: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Sample rows, with a share of the cells that a card is likeliest to misread."""
    rng, rows = np.random.default_rng(1), sample_rows(ensemble, n_rows, dtype)
    with np.errstate(over="ignore"):
        odd = np.array([np.nan, ensemble.reading.missing_value, 0.0, -0.0, 1e-45, -1e-45, -1.0]).astype(dtype)
    cells = rng.integers(rows.size, size=rows.size // 8)
    rows.flat[cells] = rng.choice(odd, len(cells))
    return rows
