"""The trees of an XGBoost document as a NodeTable."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from filbert.errors import UnsupportedModelError
from filbert.model.assembly import NodeTable, check_dimensions, require
from filbert.model.ensemble import CategorySets, starts_of
from filbert.readers.checks import joined

Tree = dict[str, Any]

_CATEGORICAL = 1
_LISTS_READ = {
    *("left_children", "right_children", "split_indices", "split_conditions", "default_left", "sum_hessian"),
    *("split_type", "categories", "categories_nodes", "categories_sizes"),
    *("base_weights", "leaf_weights"),
}
_READ = {*_LISTS_READ, "id", "tree_param"}


def compact_tree(parsed: Tree) -> Tree:
    """Turns a tree's lists into arrays as soon as it is parsed, so that only one tree is ever Python numbers."""
    if "left_children" not in parsed:
        return parsed
    return {key: np.asarray(value) if key in _LISTS_READ else value for key, value in parsed.items() if key in _READ}


def node_table(
    trees: list[Tree], tree_output: NDArray[Any], tree_weights: NDArray[np.float32], n_features: int, n_outputs: int
) -> tuple[NodeTable, NDArray[Any]]:
    """The table, and the number of entries in each tree that pruning has deleted."""
    require([tree["id"] for tree in trees] == list(range(len(trees))), "its trees are not numbered in order")
    sizes = np.array([int(tree["tree_param"]["num_nodes"]) for tree in trees], np.int64)
    widths = {max(1, int(tree["tree_param"].get("size_leaf_vector", 1))) for tree in trees}
    if len(widths) > 1:
        raise UnsupportedModelError("it mixes trees that have vector leaves with trees that do not")
    width = max(widths, default=1)
    require(width in (1, n_outputs), f"its leaves hold {width} values for {n_outputs} outputs")
    check_dimensions(n_features, n_outputs, sum(sizes.tolist()), width)

    left, right = (_field(trees, name, sizes, np.int32) for name in ("left_children", "right_children"))
    condition = _field(trees, "split_conditions", sizes, np.float32)
    value = condition[:, None] if width == 1 else _vector_leaves(trees, sizes, left, right, width)
    if len(tree_weights):
        with np.errstate(over="ignore", invalid="ignore"):
            value = value * np.repeat(tree_weights, sizes)[:, None]
    category_set, category_sets = _category_sets(trees, sizes, left)
    # Vector leaves came without weights before 3.2.
    has_weights = all("sum_hessian" in tree for tree in trees)
    with np.errstate(invalid="ignore"):
        table = NodeTable(
            tree_size=sizes,
            tree_output=tree_output,
            left=left,
            right=right,
            feature=_field(trees, "split_indices", sizes, np.int64),
            # No number is less than NaN, which early releases wrote after training on infinities.
            threshold=np.where(np.isnan(condition), -np.inf, condition.astype(np.float64)),
            missing_right=~_field(trees, "default_left", sizes, np.bool_),
            value=value,
            weight=_field(trees, "sum_hessian", sizes, np.float32).astype(np.float64) if has_weights else None,
            category_set=category_set,
            category_sets=category_sets,
        )
    return table, _deleted_nodes(table, trees)


def _field(trees: list[Tree], name: str, sizes: Any, dtype: DTypeLike) -> NDArray[Any]:
    return joined([np.asarray(tree[name]) for tree in trees], sizes, dtype, name)


def _deleted_nodes(table: NodeTable, trees: list[Tree]) -> NDArray[Any]:
    if all("num_deleted" in tree["tree_param"] for tree in trees):
        return np.array([int(tree["tree_param"]["num_deleted"]) for tree in trees], np.int64)
    # The earliest JSON files do not count them, but mark each with the largest feature.
    marked = starts_of(table.feature == np.iinfo(np.int32).max)
    return np.diff(marked[starts_of(table.tree_size)])


def _vector_leaves(
    trees: list[Tree], sizes: NDArray[Any], left: NDArray[Any], right: NDArray[Any], width: int
) -> NDArray[np.float32]:
    if not any("leaf_weights" in tree for tree in trees):
        require((right[left == -1] == -1).all(), "its vector leaves have no values")
        return _field(trees, "base_weights", sizes * width, np.float32).reshape(-1, width)
    # From 3.2 on leaves have a list of their own, and a leaf's right child is its place there.
    is_leaf = left == -1
    first_leaf = starts_of(is_leaf)[starts_of(sizes)]
    n_leaves = np.diff(first_leaf)
    weights = _field(trees, "leaf_weights", n_leaves * width, np.float32).reshape(-1, width)
    place = right[is_leaf] + np.repeat(first_leaf[:-1], n_leaves)
    require(np.array_equal(np.sort(place), np.arange(len(weights))), "its leaves and their values do not pair up")
    value = np.zeros((len(left), width), np.float32)
    value[is_leaf] = weights[place]
    return value


def _category_sets(trees: list[Tree], sizes: NDArray[Any], left: NDArray[Any]) -> tuple[NDArray[Any], CategorySets]:
    """Each entry's set, or -1. A category in the set goes right."""
    category_set = np.full(len(left), -1, np.int32)
    if not any("split_type" in tree or len(tree.get("categories", ())) for tree in trees):
        return category_set, CategorySets(starts_of([]), np.empty(0, np.int32))
    kind = _field(trees, "split_type", sizes, np.uint8)
    if (kind > _CATEGORICAL).any():
        raise UnsupportedModelError(f"XGBoost's split type {kind.max()} is not supported")
    # Releases before 1.5 write the kinds, all numeric, but none of these lists.
    trees = [{"categories_nodes": (), "categories_sizes": (), "categories": (), **tree} for tree in trees]
    n_sets = [len(tree["categories_nodes"]) for tree in trees]
    node = _field(trees, "categories_nodes", n_sets, np.int64)
    set_sizes = _field(trees, "categories_sizes", n_sets, np.int64)
    require(((node >= 0) & (node < np.repeat(sizes, n_sets))).all(), "a category set belongs to no node")
    require((set_sizes >= 0).all(), "a category set has a negative size")
    start = starts_of(set_sizes)
    n_members = np.diff(start[starts_of(n_sets)])
    category_set[node + np.repeat(starts_of(sizes)[:-1], n_sets)] = np.arange(len(node))
    require(
        ((category_set >= 0) == (kind == _CATEGORICAL))[left != -1].all(),
        "its categorical splits and their sets do not pair up",
    )
    return category_set, CategorySets(start, _field(trees, "categories", n_members, np.int32))
