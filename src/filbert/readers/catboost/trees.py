"""CatBoost's two kinds of tree as a NodeTable. A row goes right where it is above the border."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.errors import UnsupportedModelError
from filbert.model import limits
from filbert.model.assemble import NodeTable, check_dimensions, require
from filbert.model.ensemble import Bools, Doubles, starts_of, thresholds_above
from filbert.readers.checks import joined, numbers

Node = dict[str, Any]


@dataclass(frozen=True, eq=False)
class FloatFeatures:
    nan_right: Bools
    of_float: dict[int, int]
    """The feature for each number that CatBoost gives among its float features alone."""

    @property
    def count(self) -> int:
        return len(self.nan_right)

    def read_splits(self, splits: list[Node]) -> tuple[NDArray[Any], Doubles]:
        """Each split's feature and threshold."""
        if others := {split["split_type"] for split in splits} - {"FloatFeature"}:
            kind = (
                "categorical features" if others <= {"OneHotFeature", "OnlineCtr"} else f"{others.pop()!s:.80} splits"
            )
            raise UnsupportedModelError(f"CatBoost's {kind} are not supported")
        feature = np.array([self.of_float.get(split["float_feature_index"], -1) for split in splits], np.int32)
        border = numbers([split["border"] for split in splits], np.float32, "border")
        require((feature >= 0).all(), "a split's feature is not in the model")
        require(not np.isnan(border).any(), "a border is not a number")
        return feature, thresholds_above(border)


def symmetric_table(trees: list[Node], features: FloatFeatures) -> NodeTable:
    """A tree has one split a level, listed from the leaves up. It is laid out in full, level by level."""
    depths = np.array([len(tree["splits"] or ()) for tree in trees], np.int64)
    check_dimensions(features.count, 1, sum((2 << depth) - 1 for depth in depths.clip(max=64).tolist()))
    n_leaves, sizes = 1 << depths, (2 << depths) - 1
    width = max(1, len(trees[0]["leaf_values"]) // int(n_leaves[0])) if trees else 1
    check_dimensions(features.count, width, int(sizes.sum()), width)
    leaf_value = joined([np.asarray(tree["leaf_values"]) for tree in trees], n_leaves * width, float, "leaf_values")
    split_feature, split_threshold = features.read_splits([split for tree in trees for split in tree["splits"] or ()])

    tree = np.repeat(np.arange(len(trees)), sizes)
    place = np.arange(len(tree)) - starts_of(sizes)[tree]
    level = np.frexp(place + 1)[1] - 1
    is_leaf = level == depths[tree]
    split = (starts_of(depths)[tree + 1] - 1 - level)[~is_leaf]
    left = np.where(is_leaf, -1, 2 * place + 1)
    weights = [np.asarray(tree.get("leaf_weights") or ()) for tree in trees]
    leaf_weight = joined(weights, n_leaves, float, "leaf_weights") if all(map(len, weights)) else None
    return _table(
        features,
        sizes,
        left,
        level,
        (split_feature[split], split_threshold[split]),
        (leaf_value.reshape(-1, width), leaf_weight),
        place - (n_leaves - 1)[tree],
    )


def nested_table(trees: list[Node], features: FloatFeatures) -> NodeTable:
    """A node holds its children. All trees are taken apart together, a level at a time."""
    levels, owners = [trees], [np.arange(len(trees))]
    has_split = [np.array(["split" in node for node in trees], np.bool_)]
    while has_split[-1].any():
        require(len(levels) <= limits.MAX_DEPTH, f"a tree is deeper than the limit of {limits.MAX_DEPTH:,}")
        levels.append([child for node in levels[-1] if "split" in node for child in (node["left"], node["right"])])
        owners.append(np.repeat(owners[-1][has_split[-1]], 2))
        has_split.append(np.array(["split" in node for node in levels[-1]], np.bool_))
    order = np.argsort(np.concatenate(owners), kind="stable")
    tree, is_split = np.concatenate(owners)[order], np.concatenate(has_split)[order]
    level = np.repeat(np.arange(len(levels)), list(map(len, levels)))[order]
    nodes = np.fromiter((node for nodes in levels for node in nodes), object, len(order))[order]
    sizes = np.bincount(tree, minlength=len(trees))

    # Breadth first, the children of a tree's k-th split follow its root and 2k earlier children.
    splits_before = starts_of(is_split)
    left = np.where(is_split, 2 * (splits_before[:-1] - splits_before[starts_of(sizes)[tree]]) + 1, -1)
    leaves = nodes[~is_split].tolist()
    values = np.array([leaf["value"] for leaf in leaves])
    width = values.shape[1] if values.ndim == 2 else 1
    check_dimensions(features.count, width, len(nodes), width)
    has_weights = all("weight" in leaf for leaf in leaves)
    return _table(
        features,
        sizes,
        left,
        level,
        features.read_splits([node["split"] for node in nodes[is_split].tolist()]),
        (
            numbers(values.ravel(), float, "value").reshape(len(leaves), width),
            numbers([leaf["weight"] for leaf in leaves], float, "weight") if has_weights else None,
        ),
        _leaf_numbers(sizes, left, level),
    )


def _table(
    features: FloatFeatures,
    sizes: NDArray[Any],
    left: NDArray[Any],
    level: NDArray[Any],
    splits: tuple[NDArray[Any], Doubles],
    leaves: tuple[Doubles, Doubles | None],
    leaf_number: NDArray[Any],
) -> NodeTable:
    """From the splits' features and thresholds, and the leaves' values and weights."""
    is_leaf, (leaf_value, leaf_weight) = left == -1, leaves
    feature, threshold = np.zeros(len(left), np.int32), np.zeros(len(left))
    feature[~is_leaf], threshold[~is_leaf] = splits
    value = np.zeros((len(left), leaf_value.shape[1]))
    value[is_leaf] = leaf_value
    return NodeTable(
        tree_size=sizes,
        tree_output=np.zeros(len(sizes), np.int32),
        left=left,
        right=left + 1,
        feature=feature,
        threshold=threshold,
        missing_right=features.nan_right[feature],
        value=value,
        leaf_number=leaf_number,
        weight=None if leaf_weight is None else _totals_below(leaf_weight, sizes, left, level),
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
