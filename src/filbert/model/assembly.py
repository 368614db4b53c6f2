"""Validates a reader's loose table of nodes and arranges it as an Ensemble."""

from dataclasses import dataclass, fields, is_dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.errors import ModelError
from filbert.model import limits
from filbert.model.ensemble import (
    Bools,
    CategorySets,
    Columns,
    Doubles,
    Ensemble,
    Ints,
    Leaves,
    LinearTerms,
    Nodes,
    Offsets,
    Reading,
    Response,
    Trees,
    ragged_take,
    starts_of,
)

Integers = NDArray[np.integer[Any]]


@dataclass(frozen=True, eq=False)
class NodeTable:
    """Trees as a reader finds them: `tree_size[t]` entries each, root first, the rest in any order.

    `left` and `right` count from the tree's first entry; a leaf has `left == -1`. Entries that the
    root does not reach are dropped. Splits already follow the rule stated on `Nodes`.
    """

    tree_size: Integers
    tree_output: Integers
    left: Integers
    right: Integers
    feature: Integers
    threshold: Doubles
    missing_right: Bools
    value: NDArray[np.floating[Any]]
    """(entries, width); only the leaves' rows are read."""
    leaf_number: Integers | None = None
    """What `apply` reports. By default, the entry's place in its tree."""
    weight: Doubles | None = None
    zero_is_missing: Bools | None = None
    category_set: Integers | None = None
    """An index into `category_sets`, or -1 for a numeric split."""
    category_sets: CategorySets | None = None
    """Members may come in any order."""
    linear: LinearTerms | None = None
    """One model per entry; only the leaves' are read."""


def assemble(table: NodeTable, n_features: int, reading: Reading, response: Response) -> Ensemble:
    """The Ensemble for a table, or a ModelError that says what is unsound about it."""
    _check_sizes(table, n_features, response)
    entry_start = starts_of(table.tree_size)
    entries, tree, depth = _breadth_first(table, entry_start)
    is_leaf = table.left[entries] == -1
    inner, leaf_entries = entries[~is_leaf], entries[is_leaf]

    start = np.searchsorted(tree, np.arange(len(entry_start))).astype(np.int64)
    trees = Trees(start, table.tree_output.astype(np.int32), depth[start[1:] - 1])
    set_of_inner, category_sets = _category_sets(table, inner)
    column_of_inner, columns = _columns(table, inner, set_of_inner >= 0, n_features)

    def on_inner(values: NDArray[Any], on_leaves: float, dtype: type) -> NDArray[Any]:
        spread: NDArray[Any] = np.full(len(entries), on_leaves, dtype)
        spread[~is_leaf] = values
        return spread

    # Breadth first, the k-th inner node's children come after 2k earlier children and the roots so far.
    child = on_inner(2 * np.arange(len(inner)) + tree[~is_leaf] + 1, 0, np.int32)
    child[is_leaf] = np.arange(len(leaf_entries))
    nodes = Nodes(
        column=on_inner(column_of_inner, -1, np.int32),
        threshold=on_inner(np.where(set_of_inner >= 0, np.nan, table.threshold[inner]), np.nan, np.float64),
        category_set=on_inner(set_of_inner, -1, np.int32),
        missing_right=on_inner(table.missing_right[inner], False, np.bool_),
        child=child,
        depth=depth,
        weight=None if table.weight is None else table.weight[entries].astype(np.float64),
    )
    number = leaf_entries - entry_start[tree[is_leaf]] if table.leaf_number is None else table.leaf_number[leaf_entries]
    leaves = Leaves(
        table.value[leaf_entries].astype(np.float64), number.astype(np.int32), _linear(table, leaf_entries, n_features)
    )
    ensemble = Ensemble(int(n_features), reading, columns, trees, nodes, leaves, category_sets, response)
    _freeze(ensemble)
    return ensemble


def require(condition: bool | np.bool_, fault: str) -> None:
    if not condition:
        raise ModelError(fault)


def check_dimensions(n_features: int, n_outputs: int, n_nodes: int = 0, leaf_width: int = 1) -> None:
    """Refuses sizes past the limits before anything is allocated for them."""
    for count, least, most, what in (
        (n_features, 1, limits.MAX_FEATURES, "features"),
        (n_outputs, 1, limits.MAX_OUTPUTS, "outputs"),
        (n_nodes, 0, limits.MAX_NODES, "nodes"),
        (n_nodes * leaf_width // 2, 0, limits.MAX_LEAF_VALUES, "leaf values"),
    ):
        require(least <= count <= most, f"the model has {count:,} {what}; the limits are {least} to {most:,}")


def _require_within(values: NDArray[Any], stop: int, what: str) -> None:
    outside = values[(values < 0) | (values >= stop)]
    if len(outside):
        raise ModelError(f"{what} {outside[0]} lies outside 0 to {stop - 1}")


def _check_sizes(table: NodeTable, n_features: int, response: Response) -> None:
    n_entries, n_outputs = len(table.left), len(response.base)
    check_dimensions(n_features, n_outputs, n_entries, table.value.shape[1])
    require((table.tree_size > 0).all(), "a tree has no nodes")
    require(table.tree_size.sum() == n_entries, "the trees' sizes do not add up to the number of nodes")
    require(len(table.tree_output) == len(table.tree_size), "the trees and their outputs differ in number")
    for field in fields(table):
        values = getattr(table, field.name)
        if isinstance(values, np.ndarray) and not field.name.startswith("tree_"):
            require(len(values) == n_entries, f"'{field.name}' has {len(values)} entries for {n_entries} nodes")
    width = table.value.shape[1]
    require(1 <= width <= n_outputs, f"leaves hold {width} values, but the model has {n_outputs} outputs")
    _require_within(table.tree_output, n_outputs - width + 1, "a tree's output")
    require(
        response.divisor.shape == response.base.shape and (response.divisor > 0).all(),
        "every output needs a positive divisor",
    )


def _breadth_first(table: NodeTable, entry_start: Offsets) -> tuple[Offsets, Ints, Ints]:
    """The reachable entries in Ensemble order, with each one's tree and depth."""
    level, tree = entry_start[:-1], np.arange(len(table.tree_size), dtype=np.int32)
    levels, level_trees, reached = [level], [tree], len(level)
    while (inner := table.left[level] != -1).any():
        require(len(levels) <= limits.MAX_DEPTH, f"a tree is deeper than the limit of {limits.MAX_DEPTH:,}")
        children = np.stack([table.left[level[inner]], table.right[level[inner]]], axis=1).ravel().astype(np.int64)
        tree = np.repeat(tree[inner], 2)
        outside = (children < 1) | (children >= table.tree_size[tree])
        if outside.any():
            raise ModelError(f"tree {tree[outside][0]} has a node whose child, {children[outside][0]}, is not in it")
        level = entry_start[tree] + children
        reached += len(level)
        require(reached <= len(table.left), "a tree has a cycle or a node with two parents")
        levels.append(level)
        level_trees.append(tree)
    entries, tree = np.concatenate(levels), np.concatenate(level_trees)
    seen = np.zeros(len(table.left), np.bool_)
    seen[entries] = True
    require(seen.sum() == len(entries), "a tree has a node with two parents")
    depth = np.repeat(np.arange(len(levels), dtype=np.int32), [len(level) for level in levels])
    order = np.argsort(tree, kind="stable")
    return entries[order], tree[order], depth[order]


def _category_sets(table: NodeTable, inner: Offsets) -> tuple[Ints, CategorySets]:
    """Each inner node's set, and the sets in use: sorted, and each stored once."""
    set_of_inner = np.full(len(inner), -1, np.int32)
    distinct: dict[bytes, int] = {}
    if table.category_set is not None and table.category_sets is not None:
        start, members = table.category_sets.start, table.category_sets.members
        given = table.category_set[inner]
        used, place = np.unique(given[given != -1], return_inverse=True)
        _require_within(used, len(start) - 1, "category set")
        _require_within(start, len(members) + 1, "a category set's start")
        _require_within(members, limits.MAX_CATEGORY + 1, "category")
        require((start[used] <= start[used + 1]).all(), "a category set ends before it starts")
        _, items = ragged_take(start, used)
        owner = np.repeat(np.arange(len(used)), start[used + 1] - start[used])
        pairs = np.sort(owner << 32 | members[items].astype(np.int64))
        pairs = pairs[np.diff(pairs, prepend=-1) != 0]
        packed, bounds = pairs.astype(np.int32).tobytes(), 4 * np.searchsorted(pairs >> 32, np.arange(len(used) + 1))
        keys = (packed[begin:end] for begin, end in pairwise(bounds.tolist()))
        set_of_inner[given != -1] = np.array([distinct.setdefault(key, len(distinct)) for key in keys], np.int32)[place]
    start = starts_of([len(key) // 4 for key in distinct])
    return set_of_inner, CategorySets(start, np.frombuffer(b"".join(distinct), np.int32))


def _columns(table: NodeTable, inner: Offsets, categorical: Bools, n_features: int) -> tuple[Ints, Columns]:
    feature = table.feature[inner]
    _require_within(feature, n_features, "feature")
    key = feature.astype(np.int32) * 4 + categorical * np.int32(2)
    if table.zero_is_missing is not None:
        key += table.zero_is_missing[inner]
    used = np.zeros(4 * n_features, np.bool_)
    used[key] = True
    keys = np.flatnonzero(used)
    column_of_key = np.zeros(len(used), np.int32)
    column_of_key[keys] = np.arange(len(keys))
    return column_of_key[key], Columns((keys // 4).astype(np.int32), keys & 2 > 0, keys & 1 > 0)


def _linear(table: NodeTable, leaf_entries: Offsets, n_features: int) -> LinearTerms | None:
    terms = table.linear
    if terms is None:
        return None
    require(table.value.shape[1] == 1, "linear leaves must hold one value each")
    require(
        len(terms.constant) == len(table.left) == len(terms.start) - 1
        and terms.start[0] == 0
        and (np.diff(terms.start) >= 0).all()
        and terms.start[-1] == len(terms.feature) == len(terms.coefficient),
        "the linear leaves' terms do not match the nodes",
    )
    _require_within(terms.feature, n_features, "a linear leaf's feature")
    start, items = ragged_take(terms.start, leaf_entries)
    return LinearTerms(
        terms.constant[leaf_entries], start, terms.feature[items].astype(np.int32), terms.coefficient[items]
    )


def _freeze(part: Any) -> None:
    if isinstance(part, np.ndarray):
        part.flags.writeable = False
    elif is_dataclass(part):
        for field in fields(part):
            _freeze(getattr(part, field.name))
