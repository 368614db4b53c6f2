"""scikit-learn's two kinds of tree, as the arrays of a Treelite checkpoint."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.errors import UnsupportedModelError
from filbert.model.ensemble import Bools, CategorySets, Doubles, starts_of
from filbert.readers.draft import sets_from_bits
from filbert.readers.estimators import installed_release
from filbert.readers.treelite import layout
from filbert.readers.treelite.layout import Tree

_NUMERIC, _BIT_SET, _HASHED = range(3)


def exact_tree(estimator: Any, value: Doubles, feature: NDArray[Any]) -> Tree:
    """The tree of a DecisionTree or ExtraTree, with the given (nodes, width) values and features."""
    tree = estimator.tree_
    is_leaf = tree.children_left == -1
    # Categorical splits came with scikit-learn 1.10.
    kind = np.where(is_leaf, _NUMERIC, getattr(tree, "split_kind", _NUMERIC))
    if kind.max() > _HASHED:
        raise UnsupportedModelError(f"scikit-learn's split kind {kind.max()} is not supported")
    categorical = kind != _NUMERIC
    sets = _exact_sets(estimator, kind) if categorical.any() else _bit_sets(np.empty((0, 8), np.uint32))
    return {
        **_splits(is_leaf, tree.children_left, tree.children_right, feature, tree.threshold, categorical, sets),
        **_leaves(is_leaf, value),
        "default_left": tree.missing_go_to_left != 0,
        "data_count": tree.n_node_samples,
        "data_count_present": np.ones_like(is_leaf),
        "sum_hess": tree.weighted_n_node_samples,
        "sum_hess_present": np.ones_like(is_leaf),
    }


def class_shares(value: Doubles) -> Doubles:
    """(nodes, targets, classes) probabilities. Release 1.3 stores weights, and divides them as it predicts."""
    totals = value.sum(axis=2, keepdims=True)
    if installed_release("sklearn") == (1, 3):
        return value / np.where(totals == 0, 1, totals)
    if not (np.isclose(totals, 1) | (totals == 0)).all():
        raise UnsupportedModelError(
            "its leaves hold counts, so it was pickled by scikit-learn 1.3 or earlier, and this release misreads it; "
            "load it under scikit-learn 1.3, or train it again"
        )
    return value


def histogram_tree(predictor: Any, features: NDArray[Any], bit_sets: NDArray[np.uint32] | None = None) -> Tree:
    """A tree of HistGradientBoosting, whose own feature `f` is the user's `features[f]`."""
    nodes = predictor.nodes
    is_leaf = nodes["is_leaf"] != 0
    categorical = (nodes["is_categorical"] != 0) & ~is_leaf
    sets = _bit_sets(
        (predictor.raw_left_cat_bitsets if bit_sets is None else bit_sets)[nodes["bitset_idx"][categorical]]
    )
    left, right = nodes["left"].astype(np.int64), nodes["right"].astype(np.int64)
    return {
        **_splits(is_leaf, left, right, features[nodes["feature_idx"]], nodes["num_threshold"], categorical, sets),
        **_leaves(is_leaf, nodes["value"][:, None]),
        "default_left": nodes["missing_go_to_left"],
        "data_count": nodes["count"],
        "data_count_present": np.ones_like(is_leaf),
    }


def unencoded_histogram_tree(predictor: Any, known: NDArray[np.uint32], row_of_feature: NDArray[Any]) -> Tree:
    """The same from release 1.3, where a category is its own code, and an unknown one goes where missing values do."""
    nodes, bit_sets = predictor.nodes, predictor.raw_left_cat_bitsets.copy()
    lists_right = (nodes["is_categorical"] != 0) & (nodes["is_leaf"] == 0) & (nodes["missing_go_to_left"] != 0)
    flipped = nodes[lists_right]
    bit_sets[flipped["bitset_idx"]] = known[row_of_feature[flipped["feature_idx"]]] & ~bit_sets[flipped["bitset_idx"]]
    return {
        **histogram_tree(predictor, np.arange(len(row_of_feature)), bit_sets),
        "category_list_right_child": lists_right,
    }


def lone_leaf(value: float) -> Tree:
    is_leaf, no_sets = np.ones(1, bool), _bit_sets(np.empty((0, 8), np.uint32))
    splits = _splits(is_leaf, -1, -1, -1, 0, ~is_leaf, no_sets)
    return {**splits, **_leaves(is_leaf, np.array([[value]])), "default_left": is_leaf}


def _splits(
    is_leaf: Bools, left: Any, right: Any, feature: Any, threshold: Any, categorical: Bools, going_left: CategorySets
) -> Tree:
    set_sizes = np.zeros(len(is_leaf), np.int64)
    set_sizes[categorical] = np.diff(going_left.start)
    set_start = starts_of(set_sizes)
    return {
        "node_type": np.where(is_leaf, layout.LEAF, np.where(categorical, layout.CATEGORICAL, layout.NUMERIC)),
        "cleft": np.where(is_leaf, -1, left),
        "cright": np.where(is_leaf, -1, right),
        "split_index": np.where(is_leaf, -1, feature),
        "threshold": np.where(is_leaf | categorical, 0, threshold),
        "cmp": np.where(is_leaf | categorical, 0, layout.LESS_EQUAL),
        "category_list_right_child": np.zeros_like(is_leaf),
        "category_list": going_left.members,
        "category_list_begin": set_start[:-1],
        "category_list_end": set_start[1:],
    }


def _leaves(is_leaf: Bools, value: Doubles) -> Tree:
    is_vector = value.shape[1] > 1
    start = starts_of(is_leaf * value.shape[1] * is_vector)
    return {
        "leaf_value": np.where(is_leaf & (not is_vector), value[:, 0], 0),
        "leaf_vector": value[is_leaf & is_vector],
        "leaf_vector_begin": start[:-1],
        "leaf_vector_end": start[1:],
    }


def _bit_sets(words: NDArray[np.uint32]) -> CategorySets:
    return sets_from_bits(words.ravel(), np.arange(len(words) + 1) * words.shape[1])


def _exact_sets(estimator: Any, kind: NDArray[Any]) -> CategorySets:
    """The categories that go left at each categorical split: those in a bit set, or those whose hash is odd."""
    nodes = estimator.tree_.__getstate__()["nodes"][kind != _NUMERIC]
    n_categories = estimator._categorical_counts[nodes["feature"]]
    node = np.repeat(np.arange(len(nodes)), n_categories)
    category = (np.arange(len(node)) - starts_of(n_categories)[node]).astype(np.uint32)
    words = nodes["left_cat_bitset"]
    in_set = words[node, category // 32 % words.shape[1]] >> category % 32
    bits = np.where(nodes["split_kind"][node] == _HASHED, _lowbias32(words[node, 0] ^ category), in_set)
    goes_left = bits & 1 == 1
    return CategorySets(starts_of(np.bincount(node[goes_left], minlength=len(nodes))), category[goes_left])


def _lowbias32(keys: NDArray[Any]) -> NDArray[Any]:
    """The integer hash, due to Chris Wellons, that scikit-learn's random categorical splits use."""
    for shift, multiplier in ((16, 0x7FEB352D), (15, 0x846CA68B), (16, 1)):
        keys = (keys ^ keys >> np.uint32(shift)) * np.uint32(multiplier)
    return keys
