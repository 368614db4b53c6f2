"""The one description of a forest that every reader produces and every engine consumes.

It knows no training library and no device. `assemble` is the only way to make one, and
guarantees every index, so kernels need no bounds checks.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from filbert.model.links import Link
from filbert.process.first_use import prepared_property

if TYPE_CHECKING:
    from filbert.model.population import Population

Ints = NDArray[np.int32]
Offsets = NDArray[np.int64]
Doubles = NDArray[np.float64]
Bools = NDArray[np.bool_]

ZERO_BAND = float(np.float32(1e-35))
"""Where zero means missing, so does every value of at most this magnitude."""


@dataclass(frozen=True)
class Reading:
    """How a cell of a row becomes the value that splits see.

    The cell is first rounded to float32 if `float32` is set. It is missing if it is NaN, or equals
    `missing_value` once that is rounded to the cell's precision. As a category it is truncated
    toward zero; below `category_floor` it belongs to no set.
    """

    float32: bool = False
    missing_value: float = float("nan")
    category_floor: float = 0.0

    def keep_missing(self, wide: Any, dtype: np.dtype[Any]) -> Any:
        """For cells just widened from `dtype`: with NaN where one was missing in its own precision."""
        if self.missing_value != self.missing_value:
            return wide
        # The float32 nearest to 0.1, say, stops being equal to 0.1 once it is a float64.
        with np.errstate(over="ignore"):
            return np.where(wide == float(dtype.type(self.missing_value)), np.nan, wide)


@dataclass(frozen=True, eq=False)
class Response:
    """How leaves become an answer: `link(link_scale * (base + sum of leaves / divisor))`, per output.

    The last two fields record the training library's own arithmetic, which settles near ties between classes.
    """

    base: Doubles
    divisor: Doubles
    link: Link = Link.IDENTITY
    link_scale: float = 1.0
    sums_in_float32: bool = False
    adds_base_last: bool = False


@dataclass(frozen=True, eq=False)
class Columns:
    """Each distinct way that splits read a feature, ordered by feature. Unused features have none."""

    feature: Ints
    categorical: Bools
    zero_is_missing: Bools


@dataclass(frozen=True, eq=False)
class CategorySets:
    """Set `s` holds the ascending categories `members[start[s]:start[s + 1]]`."""

    start: Offsets
    members: Ints


@dataclass(frozen=True, eq=False)
class LinearTerms:
    """A linear model for each entry, over the terms `start[i]:start[i + 1]`.

    It replaces the leaf's plain value unless one of its features is missing.
    """

    constant: Doubles
    start: Offsets
    feature: Ints
    coefficient: Doubles


@dataclass(frozen=True, eq=False)
class Nodes:
    """All trees' nodes, tree after tree, each breadth first, so children follow their parent.

    An inner node sends a row to `child` or, going right, to `child + 1`. A missing value goes right
    if `missing_right`. Any other goes right if it is in `category_set` (on a categorical column) or
    is at least `threshold` (so never, where that is NaN).

    A leaf has `column == -1`, and its `child` is its index in `Leaves`.
    """

    column: Ints
    threshold: Doubles
    category_set: Ints
    missing_right: Bools
    child: Ints
    depth: Ints
    weight: Doubles | None


@dataclass(frozen=True, eq=False)
class Leaves:
    """All trees' leaves in node order: (leaves, width) values, and the training library's numbers."""

    value: Doubles
    number: Ints
    linear: LinearTerms | None


@dataclass(frozen=True, eq=False)
class Trees:
    """Tree `t` owns nodes `start[t]:start[t + 1]`, and adds its leaf to the outputs from `output[t]` on."""

    start: Offsets
    output: Ints
    depth: Ints


@dataclass(frozen=True, eq=False)
class Ensemble:
    n_features: int
    """The width of the matrix that splits read."""
    reading: Reading
    columns: Columns
    trees: Trees
    nodes: Nodes
    leaves: Leaves
    category_sets: CategorySets
    response: Response
    players: Ints | None = None
    """Features with the same number count as one in SHAP values, of which only their sum then has a meaning."""
    population: "Population | None" = None
    """What SHAP values are measured against, in place of the nodes' weights."""

    @property
    def n_trees(self) -> int:
        return len(self.trees.output)

    @property
    def n_nodes(self) -> int:
        return len(self.nodes.column)

    @property
    def n_outputs(self) -> int:
        return len(self.response.base)

    @property
    def leaf_width(self) -> int:
        return self.leaves.value.shape[1]

    @property
    def max_depth(self) -> int:
        return int(self.trees.depth.max(initial=0))

    @prepared_property
    def leaf_start(self) -> Offsets:
        """Tree `t` owns leaves `leaf_start[t]:leaf_start[t + 1]`: one more than it has inner nodes."""
        return (self.trees.start + np.arange(self.n_trees + 1)) // 2

    def node_trees(self) -> Ints:
        """The tree that each node belongs to."""
        return np.repeat(np.arange(self.n_trees, dtype=np.int32), np.diff(self.trees.start))

    def split_levels(self) -> Iterator[tuple[NDArray[Any], Ints]]:
        """From the roots down, all trees' inner nodes at one depth, and their left children."""
        level: NDArray[Any] = self.trees.start[:-1]
        while len(level := level[self.nodes.column[level] >= 0]):
            left = self.nodes.child[level]
            yield level, left
            level = np.stack([left, left + 1], axis=1).ravel()

    def leaf_ranges(self, right_first: Bools | None = None) -> tuple[Ints, Ints]:
        """For each node, its first leaf and how many it has.

        A tree's leaves are counted from left to right, except beneath the nodes that are `right_first`.
        """
        levels = list(self.split_levels())
        n_leaves, first_leaf = np.ones(self.n_nodes, np.int32), np.zeros(self.n_nodes, np.int32)
        for parents, left in reversed(levels):
            n_leaves[parents] = n_leaves[left] + n_leaves[left + 1]
        for parents, left in levels:
            first = left if right_first is None else left + right_first[parents]
            first_leaf[first] = first_leaf[parents]
            first_leaf[2 * left + 1 - first] = first_leaf[parents] + n_leaves[first]
        return first_leaf, n_leaves

    def largest_leaves(self) -> Doubles:
        """Per tree, the largest magnitude among its leaves' values."""
        return np.maximum.reduceat(np.abs(self.leaves.value).max(axis=1), self.leaf_start[:-1])


def float32_thresholds(thresholds: Doubles) -> NDArray[np.float32]:
    """Thresholds that send every float32 the same way as the given ones: each rounded up."""
    with np.errstate(over="ignore"):
        nearest = thresholds.astype(np.float32)
        return np.where(nearest < thresholds, np.nextafter(nearest, np.float32(np.inf)), nearest)


def thresholds_above(values: NDArray[Any]) -> Doubles:
    """The thresholds `t` for which `x >= t` means `x > value`."""
    values = values.astype(np.float64)
    with np.errstate(over="ignore"):
        return np.where(values == np.inf, np.nan, np.nextafter(values, np.inf))


def starts_of(sizes: Any) -> Offsets:
    """Where each of a run of lists begins, and where the last one ends."""
    return np.concatenate([np.zeros(1, np.int64), np.cumsum(sizes, dtype=np.int64)])


def ragged_take(start: Offsets, chosen: NDArray[Any]) -> tuple[Offsets, Offsets]:
    """For the chosen lists of a ragged array: their new starts, and the old position of each item."""
    sizes = start[chosen + 1] - start[chosen]
    new_start = starts_of(sizes)
    return new_start, np.repeat(start[chosen] - new_start[:-1], sizes) + np.arange(new_start[-1])
