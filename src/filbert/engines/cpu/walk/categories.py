"""Packs categorical splits for the walk, which knows a category by its rank among its column's edges."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from filbert.engines.cpu.keys import set_edges, sets_by_rank
from filbert.errors import EngineUnusableError
from filbert.model.ensemble import Bools, Ensemble, Ints, Offsets, ragged_take

SETS_A_MASK = 32
MOST_MEMBERSHIP_BITS = 1 << 33


class CategoricalColumn(NamedTuple):
    """One categorical column. Sets that differ only in the way of missing values count as two."""

    splits: Offsets
    set_of_split: Offsets
    takes_missing: Bools
    edges: NDArray[np.int64]
    """The ascending keys of all its sets' edges."""
    edge_set: Offsets
    edge_rank: Offsets

    @property
    def n_ranks(self) -> int:
        """A category reaches from none to all of the edges. One more rank is for missing values."""
        return len(self.edges) + 2

    @property
    def n_masks(self) -> int:
        return -(-len(self.takes_missing) // SETS_A_MASK)

    def members(self, word: type[np.unsignedinteger]) -> NDArray[np.unsignedinteger]:
        return sets_by_rank(self.edge_set, self.edge_rank, self.takes_missing, self.n_ranks, word)


def categorical_columns(ensemble: Ensemble, wide_keys: bool) -> list[CategoricalColumn]:
    nodes, columns = ensemble.nodes, []
    all_splits = np.flatnonzero(nodes.category_set >= 0)
    if not len(all_splits):
        return []
    set_start, edge_keys = set_edges(ensemble, wide_keys)
    for on_column in _splits_by_column(nodes.column[all_splits]):
        splits = all_splits[on_column]
        kinds = 2 * nodes.category_set[splits].astype(np.int64) + nodes.missing_right[splits]
        sets, set_of_split = np.unique(kinds, return_inverse=True)
        edge_start, picked_edges = ragged_take(set_start, sets // 2)
        edges, edge_rank = np.unique(edge_keys[picked_edges], return_inverse=True)
        edge_set = np.repeat(np.arange(len(sets)), np.diff(edge_start))
        columns.append(CategoricalColumn(splits, set_of_split, sets % 2 == 1, edges, edge_set, edge_rank))
    if sum(column.n_ranks * len(column.takes_missing) for column in columns) > MOST_MEMBERSHIP_BITS:
        raise EngineUnusableError("the model's category sets need more than the cpu engine's 1 GiB")
    return columns


def _splits_by_column(split_column: Ints) -> list[Offsets]:
    """For each distinct column in ascending order, where in `split_column` it occurs."""
    order = np.argsort(split_column, kind="stable")
    _, column_start = np.unique(split_column[order], return_index=True)
    return np.split(order, column_start)[1:]
