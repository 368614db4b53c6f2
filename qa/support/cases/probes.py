"""Rows that reach each split of a forest with a value on, or just beside, its threshold."""

import numpy as np

from filbert.engines.numpy.splits import Splits
from filbert.model.ensemble import ZERO_BAND

TINY = [0.0, -0.0, ZERO_BAND, -ZERO_BAND, 1e-35, -1e-35, 1.1e-35, -1.1e-35, 1e-45, -1e-45]
STRANGE = [-0.5, -0.999, -1.0, 0.5, 1.5, 255.0, 256.0, 2.0**24, 2.0**31, 2.0**32 + 3, 1e30, -1e30]


def probing_rows(ensemble, training_rows, extra_values):
    """Float64 rows. `extra_values` are tried in every feature too."""
    rng = np.random.default_rng(0)
    nodes, columns = ensemble.nodes, ensemble.columns
    parts = [training_rows[:100]]

    def add(row, feature, values):
        part = np.repeat(row[None], len(values), axis=0)
        part[:, feature] = values
        parts.append(part)

    for node, row in _a_row_through_each_split(ensemble, training_rows, rng).items():
        feature = columns.feature[nodes.column[node]]
        if nodes.category_set[node] >= 0:
            seen = np.unique(training_rows[:, feature])
            add(row, feature, [*seen, *(seen[:2] + 0.5), np.nanmax(seen) + 1, -0.5])
        else:
            add(row, feature, [*_around(nodes.threshold[node]), 0.0, *extra_values[:1]])
    for feature in range(ensemble.n_features):
        for row in rng.choice(training_rows, 3):
            add(row, feature, [*TINY, *STRANGE, *extra_values])
    return np.concatenate(parts)


def _around(threshold):
    """Its neighbours among the doubles and the float32s, and the doubles where rounding to float32 tips over."""
    if not abs(threshold) < 1e38:
        return [1e38, -1e38]
    single, infinity = np.float32(threshold), np.float32(np.inf)
    singles = np.array([np.nextafter(single, -infinity), single, np.nextafter(single, infinity)], np.float64)
    doubles = np.array([threshold, *((singles[1:] + singles[:-1]) / 2)])
    return [*singles, *doubles, *np.nextafter(doubles, -np.inf), *np.nextafter(doubles, np.inf)]


def _a_row_through_each_split(ensemble, rows, rng):
    splits, nodes = Splits(ensemble), ensemble.nodes
    values = splits.read_columns(rows)
    row = np.repeat(rng.permutation(len(rows)), ensemble.n_trees)
    node = np.tile(ensemble.trees.start[:-1], len(rows))
    found = {}
    while (inner := nodes.column[node] >= 0).any():
        row, node = row[inner], node[inner]
        found.update(zip(node.tolist(), rows[row], strict=True))
        node = nodes.child[node] + splits.goes_right(node, values[row, nodes.column[node]])
    return found
