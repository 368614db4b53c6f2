"""The tree blocks of a LightGBM file as a NodeTable. A tree's entries are its splits, then its leaves."""

from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.model.assembly import NodeTable, check_dimensions, require
from filbert.model.ensemble import ZERO_BAND, Bools, CategorySets, Doubles, LinearTerms, starts_of, thresholds_above
from filbert.readers.checks import check_lengths, numbers
from filbert.readers.draft import sets_from_bits

Fields = dict[bytes, bytes]

# The bits of `decision_type`: two flags, then what counts as missing.
_CATEGORICAL, _DEFAULT_LEFT = 1, 2
_NOTHING_MISSING, _ZERO_MISSING, _NAN_MISSING = range(3)


def read_fields(text: bytes) -> Fields:
    return {key: value for key, _, value in (line.partition(b"=") for line in text.split(b"\n"))}


def node_table(blocks: list[bytes], n_features: int, n_outputs: int) -> NodeTable:
    trees = [read_fields(block) for block in blocks]
    n_leaves = np.array([int(tree[b"num_leaves"]) for tree in trees], np.int64)
    require((n_leaves >= 1).all(), "a tree has no leaves")
    check_dimensions(n_features, n_outputs, 2 * sum(n_leaves.tolist()) - len(trees))
    n_splits = n_leaves - 1
    leaf_value = _numbers(trees, "leaf_value", n_leaves, float)
    is_leaf = np.repeat(np.tile([False, True], len(trees)), np.stack([n_splits, n_leaves], axis=1).ravel())

    kind = _numbers(trees, "decision_type", n_splits, int)
    categorical, missing_kind = kind & _CATEGORICAL > 0, kind >> 2
    require(((kind >= 0) & (missing_kind <= _NAN_MISSING)).all(), "a split has an unknown decision_type")
    threshold = _numbers(trees, "threshold", n_splits, float)
    # Where nothing counts as missing, NaN is read as zero.
    missing_right = np.where(missing_kind == _NOTHING_MISSING, ~(threshold >= 0), kind & _DEFAULT_LEFT == 0)
    left, right = (_children(trees, name, n_splits) for name in ("left_child", "right_child"))
    category_set, category_sets = _category_sets(trees, n_splits, categorical, threshold)

    # LightGBM sends a set's members left, and all else, NaN included, right: so those children change places.
    return NodeTable(
        tree_size=n_splits + n_leaves,
        tree_output=np.arange(len(trees)) % n_outputs,
        left=_spread(is_leaf, np.where(categorical, right, left), -1),
        right=_spread(is_leaf, np.where(categorical, left, right), -1),
        feature=_spread(is_leaf, _numbers(trees, "split_feature", n_splits, int), 0),
        threshold=_spread(is_leaf, first_values_right(threshold), 0.0),
        missing_right=_spread(is_leaf, missing_right & ~categorical, False),
        value=_spread(is_leaf, 0.0, leaf_value)[:, None],
        leaf_number=_spread(is_leaf, 0, np.arange(len(leaf_value)) - np.repeat(starts_of(n_leaves)[:-1], n_leaves)),
        weight=_counts(trees, n_leaves, is_leaf),
        zero_is_missing=_spread(is_leaf, (missing_kind == _ZERO_MISSING) & ~categorical, False),
        category_set=_spread(is_leaf, category_set, -1),
        category_sets=category_sets,
        linear=_linear_terms(trees, n_leaves, is_leaf),
    )


def first_values_right(threshold: Doubles) -> Doubles:
    """The least value that fails each `x <= threshold`, where every value in the zero band is read as zero."""
    in_band = np.abs(threshold) <= ZERO_BAND
    above = thresholds_above(np.where(in_band, ZERO_BAND, threshold))
    return np.select([np.isnan(threshold), in_band & (threshold < 0)], [-np.inf, -ZERO_BAND], above)


def _numbers(trees: list[Fields], name: str, counts: Any, kind: type[int] | type[float]) -> NDArray[Any]:
    key, lengths = name.encode(), []

    def words(tree: Fields) -> list[bytes]:
        found = tree.get(key, b"").split()
        lengths.append(len(found))
        return found

    values = np.fromiter(map(kind, chain.from_iterable(map(words, trees))), kind)
    check_lengths(lengths, counts, name)
    return values


def _spread(is_leaf: Bools, on_splits: Any, on_leaves: Any) -> NDArray[Any]:
    entries = np.empty(len(is_leaf), np.result_type(np.asarray(on_splits).dtype, np.asarray(on_leaves).dtype))
    entries[~is_leaf], entries[is_leaf] = on_splits, on_leaves
    return entries


def _children(trees: list[Fields], name: str, n_splits: NDArray[Any]) -> NDArray[Any]:
    """A child is a split's number, or a leaf's with its bits inverted."""
    child, first_leaf = _numbers(trees, name, n_splits, int), np.repeat(n_splits, n_splits)
    require(((child < first_leaf) & (~child <= first_leaf)).all(), f"a '{name}' is not in its tree")
    return np.where(child < 0, first_leaf + ~child, child)


def _counts(trees: list[Fields], n_leaves: NDArray[Any], is_leaf: Bools) -> Doubles | None:
    """The training rows through each node, which LightGBM's SHAP values weigh by. A lone leaf may have no count."""
    trees = [tree if size > 1 else {b"leaf_count": b"1"} for tree, size in zip(trees, n_leaves, strict=True)]
    if not all(tree.get(b"leaf_count") for tree in trees):
        return None
    on_splits = _numbers(trees, "internal_count", n_leaves - 1, int)
    return _spread(is_leaf, on_splits, _numbers(trees, "leaf_count", n_leaves, int)).astype(np.float64)


def _category_sets(
    trees: list[Fields], n_splits: NDArray[Any], categorical: Bools, threshold: Doubles
) -> tuple[NDArray[Any], CategorySets]:
    """Each split's set, or -1. A categorical split's threshold is the number of a bit set in its tree."""
    n_sets = np.array([int(tree[b"num_cat"]) for tree in trees], np.int64)
    tree_of_split = np.repeat(np.arange(len(trees)), n_splits)[categorical]
    check_lengths(np.bincount(tree_of_split, minlength=len(trees)), n_sets, "its categorical splits")
    n_bounds = n_sets + (n_sets > 0)
    bounds, first_bound = _numbers(trees, "cat_boundaries", n_bounds, int), starts_of(n_bounds)[:-1][n_sets > 0]
    n_words = np.delete(np.diff(bounds, prepend=0), first_bound)
    require((n_words >= 0).all() and not bounds[first_bound].any(), "'cat_boundaries' is out of order")
    word_start = starts_of(n_words)
    words = _numbers(trees, "cat_threshold", np.diff(word_start[starts_of(n_sets)]), int)

    number = threshold[categorical]
    require(((number >= 0) & (number < n_sets[tree_of_split])).all(), "a categorical split has no set")
    category_set = np.full(len(categorical), -1, np.int64)
    category_set[categorical] = starts_of(n_sets)[tree_of_split] + number.astype(np.int64)
    return category_set, sets_from_bits(numbers(words, np.uint32, "cat_threshold"), word_start)


def _linear_terms(trees: list[Fields], n_leaves: NDArray[Any], is_leaf: Bools) -> LinearTerms | None:
    is_linear = [int(tree.get(b"is_linear", 0)) != 0 for tree in trees]
    require(is_linear == [b"leaf_const" in tree for tree in trees], "'is_linear' disagrees with a tree's leaves")
    if not any(is_linear):
        return None
    trees = [
        tree if linear else {b"leaf_const": tree[b"leaf_value"], b"num_features": b"0 " * size}
        for tree, linear, size in zip(trees, is_linear, n_leaves.tolist(), strict=True)
    ]
    n_terms = _numbers(trees, "num_features", n_leaves, int)
    terms_in_tree = np.diff(starts_of(n_terms)[starts_of(n_leaves)])
    return LinearTerms(
        _spread(is_leaf, 0.0, _numbers(trees, "leaf_const", n_leaves, float)),
        starts_of(_spread(is_leaf, 0, n_terms)),
        _numbers(trees, "leaf_features", terms_in_tree, int),
        _numbers(trees, "leaf_coeff", terms_in_tree, float),
    )
