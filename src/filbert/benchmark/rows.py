"""Rows to time a model on when there are no real ones."""

import numpy as np
from numpy.typing import NDArray

from filbert.ensemble import Ensemble


def plausible_rows(ensemble: Ensemble, n_rows: int) -> NDArray[np.float32]:
    """Each cell lies between two neighbouring thresholds, which training puts where the data is."""
    rng, nodes, columns = np.random.default_rng(0), ensemble.nodes, ensemble.columns
    rows = np.zeros((n_rows, ensemble.n_features), np.float32)
    by_column = np.argsort(nodes.column, kind="stable")
    bounds = np.searchsorted(nodes.column[by_column], np.arange(len(columns.feature) + 1))
    largest_member = np.maximum.reduceat(
        np.append(ensemble.category_sets.members, 0), ensemble.category_sets.start[:-1]
    )
    for column, feature in enumerate(columns.feature):
        splits = by_column[bounds[column] : bounds[column + 1]]
        cuts = np.unique(nodes.threshold[splits])
        cuts = cuts[np.abs(cuts) < 1e30]
        if columns.categorical[column]:
            rows[:, feature] = rng.integers(largest_member[nodes.category_set[splits]].max() + 1, size=n_rows)
        elif len(cuts):
            margin = (cuts[-1] - cuts[0]) / len(cuts) or 1
            cuts = np.concatenate([[cuts[0] - margin], cuts, [cuts[-1] + margin]])
            rows[:, feature] = np.interp(rng.uniform(0, len(cuts) - 1, n_rows), np.arange(len(cuts)), cuts)
    return rows
