"""Finds the columns that so few rows store that the sparse walk leaves their splits out of its trees.

For a rare word, it is quicker to go from the few rows that have it to the splits that read it, than to ask every row
that reaches one of those splits.
"""

from typing import NamedTuple

import numpy as np

from filbert.model.ensemble import Bools, Doubles, Ensemble

STEP_WORK, LOOK_WORK, TREE_WORK = 1.2, 18.0, 4.0
"""In nanoseconds. The price of a look is a few times its own, since more rows store a column than the trees show."""
COMMON_COLUMN_WORK = 0.1
"""What each column that is not rare adds to a row, by crowding the cache."""
MOST_COMMON_COLUMNS = 2046
"""The places of their keys must fit in 16 bits."""


class Rarity(NamedTuple):
    is_rare: Bools
    """Per column."""
    absent_right: Bools
    """Per node, whether an absent cell goes right."""
    share: Doubles
    """Per node, that of training's rows that reached it."""
    absent_is_missing: bool
    row_work: float
    """About the nanoseconds that the trees take for a row."""


def find_rare_columns(ensemble: Ensemble, absent: float) -> Rarity:
    nodes, n_columns = ensemble.nodes, len(ensemble.columns.feature)
    is_missing = bool(np.isnan(absent) or ensemble.reading.missing_value == 0 or ensemble.columns.zero_is_missing[0])
    absent_right = nodes.missing_right if is_missing else nodes.threshold <= 0
    weight = ensemble.leaf_ranges()[1] if nodes.weight is None else nodes.weight
    with np.errstate(all="ignore"):
        share = np.nan_to_num(weight / weight[ensemble.trees.start[ensemble.node_trees()]]).clip(0, 1)
    splits = np.flatnonzero(nodes.column >= 0)
    column, stored = nodes.column[splits], np.zeros(n_columns)
    # At least so many of training's rows stored a column as turned off at any one of its splits.
    np.maximum.at(stored, column, share[nodes.child[splits] + ~absent_right[splits]])
    by_steps = STEP_WORK * np.bincount(column, share[splits], n_columns) + COMMON_COLUMN_WORK
    by_looks = LOOK_WORK * np.bincount(column, minlength=n_columns) * stored
    is_rare = by_looks < by_steps
    is_rare[np.argsort(by_steps - by_looks)[MOST_COMMON_COLUMNS:]] = True
    row_work = np.where(is_rare, by_looks, by_steps).sum() + TREE_WORK * ensemble.n_trees * ensemble.leaf_width
    return Rarity(is_rare, absent_right, share, is_missing, float(row_work))
