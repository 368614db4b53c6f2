"""CatBoost's two kinds of tree as a NodeTable. A row goes right where it is above the border, or has the category."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.model.assembly import NodeTable, check_dimensions, require
from filbert.model.ensemble import Bools, Doubles, starts_of, thresholds_above
from filbert.readers.catboost.layout import FeatureLayout, ObliviousSplits


def count_nodes(depths: NDArray[Any]) -> int:
    """Of symmetric trees, once they are laid out in full. Refuses too many."""
    require((depths >= 0).all(), "a tree's depth is negative")
    count = sum((2 << depth) - 1 for depth in depths.clip(max=64).tolist())
    check_dimensions(1, 1, count)
    return count


def symmetric_table(
    layout: FeatureLayout, depths: NDArray[Any], splits: ObliviousSplits, value: Doubles, weight: Doubles | None
) -> NodeTable:
    """A tree has one split a level, listed from the leaves up. It is laid out in full, level by level."""
    n_leaves, sizes = 1 << depths, (2 << depths) - 1
    tree = np.repeat(np.arange(len(depths)), sizes)
    place = np.arange(len(tree)) - starts_of(sizes)[tree]
    level = np.frexp(place + 1)[1] - 1
    is_leaf = level == depths[tree]
    split = (starts_of(depths)[tree + 1] - 1 - level)[~is_leaf]
    left = np.where(is_leaf, -1, 2 * place + 1)
    return _table(layout, sizes, left, level, splits.take(split), (value, weight), place - (n_leaves - 1)[tree])


class Levels:
    """The shapes of trees that are not symmetric, from which nodes split at each level of all of them together."""

    def __init__(self, has_split: list[Bools]) -> None:
        owners = [np.arange(len(has_split[0]))]
        for level in has_split[:-1]:
            owners.append(np.repeat(owners[-1][level], 2))
        self.order = np.argsort(np.concatenate(owners), kind="stable")
        """From level after level to tree after tree."""
        self.tree, self.is_split = np.concatenate(owners)[self.order], np.concatenate(has_split)[self.order]
        self._level = np.repeat(np.arange(len(has_split)), list(map(len, has_split)))[self.order]
        self._sizes = np.bincount(self.tree, minlength=len(has_split[0]))

    def table(
        self,
        layout: FeatureLayout,
        splits: ObliviousSplits,
        value: Doubles,
        weight: Doubles | None,
        number: NDArray[Any] | None = None,
    ) -> NodeTable:
        """From what the splits and the leaves hold, in `order`."""
        sizes, level, splits_before = self._sizes, self._level, starts_of(self.is_split)
        # Breadth first, the children of a tree's k-th split follow its root and 2k earlier children.
        left = np.where(self.is_split, 2 * (splits_before[:-1] - splits_before[starts_of(sizes)[self.tree]]) + 1, -1)
        leaf_number = _leaf_numbers(sizes, left, level)
        if number is not None:
            leaf_number[~self.is_split] = number
        return _table(layout, sizes, left, level, splits, (value, weight), leaf_number)


def _table(
    layout: FeatureLayout,
    sizes: NDArray[Any],
    left: NDArray[Any],
    level: NDArray[Any],
    splits: ObliviousSplits,
    leaves: tuple[Doubles, Doubles | None],
    leaf_number: NDArray[Any],
) -> NodeTable:
    """From the splits, and the leaves' values and weights."""
    require(not np.isnan(splits.border).any(), "a border is not a number")
    is_leaf, (leaf_value, leaf_weight) = left == -1, leaves
    feature, border, category_set = np.zeros(len(left), np.int32), np.zeros(len(left)), np.full(len(left), -1, np.int32)
    feature[~is_leaf], border[~is_leaf], category_set[~is_leaf] = splits
    value = np.zeros((len(left), leaf_value.shape[1]))
    value[is_leaf] = leaf_value
    return NodeTable(
        tree_size=sizes,
        tree_output=np.zeros(len(sizes), np.int32),
        left=left,
        right=left + 1,
        feature=feature,
        threshold=thresholds_above(border),
        missing_right=layout.nan_is_above[feature] & (border < np.inf),
        value=value,
        leaf_number=leaf_number,
        weight=None if leaf_weight is None else _totals_below(leaf_weight, sizes, left, level),
        category_set=category_set,
        category_sets=layout.category_sets,
    )


def _split_levels(sizes: NDArray[Any], left: NDArray[Any], level: NDArray[Any]) -> list[tuple[Any, Any]]:
    """From the roots down, each level's splits and their left children, as indexes over all trees."""
    splits = np.flatnonzero(left != -1)
    splits = splits[np.argsort(level[splits], kind="stable")]
    child = left + np.repeat(starts_of(sizes)[:-1], sizes)
    return [(part, child[part]) for part in np.split(splits, np.flatnonzero(np.diff(level[splits])) + 1)]


def _totals_below(on_leaves: Any, sizes: NDArray[Any], left: NDArray[Any], level: NDArray[Any]) -> Doubles:
    totals = np.zeros(len(left))
    totals[left == -1] = on_leaves
    with np.errstate(over="ignore", invalid="ignore"):
        for splits, child in reversed(_split_levels(sizes, left, level)):
            totals[splits] = totals[child] + totals[child + 1]
    return totals


def _leaf_numbers(sizes: NDArray[Any], left: NDArray[Any], level: NDArray[Any]) -> NDArray[Any]:
    """CatBoost numbers leaves from left to right, except that a leaf comes before a sibling that splits again."""
    n_leaves = _totals_below(1, sizes, left, level).astype(np.int64)
    first = np.zeros(len(left), np.int64)
    for splits, child in _split_levels(sizes, left, level):
        right_is_first = (n_leaves[child] > 1) & (n_leaves[child + 1] == 1)
        first[child] = first[splits] + right_is_first
        first[child + 1] = first[splits] + np.where(right_is_first, 0, n_leaves[child])
    return first
